package settings

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"
)

// Security is a node's settings for who gets in. None of them is a secret:
// those are in files, and a setting gives the path.
type Security struct {
	Mechanisms, SuperUsers []string
	OpenWithoutACLs        bool
	// LoginTimeout is how long a connection may take to authenticate.
	LoginTimeout, FailedLoginDelay time.Duration

	FirstAdmin, FirstAdminPasswordFile string

	Tokens Tokens
	// MaxReauth is the longest that a SASL session lasts, or 0 for no limit.
	MaxReauth time.Duration
	// PrincipalRules is text that package principalmap reads.
	PrincipalRules string

	ClientTLS, PeerTLS TLSFiles
	// ClientAuth is "none", "requested" or "required".
	ClientAuth     string
	PeerSecretFile string
	// PeerTLSMode is "allow", "prefer" or "require".
	PeerTLSMode string
}

// TLSFiles are the paths of one port's PEM files.
type TLSFiles struct{ Keystore, Key, Truststore string }

// Authenticates reports whether a listener's clients have identities.
func (s *Security) Authenticates() bool { return len(s.Mechanisms) > 0 || s.ClientAuth != "none" }

// AuthenticatesPeers reports whether other nodes have to prove themselves.
func (s *Security) AuthenticatesPeers() bool { return s.hasPeerKeys() && s.PeerTLSMode == "require" }

func (s *Security) hasPeerKeys() bool { return s.PeerSecretFile != "" || s.PeerTLS.Truststore != "" }

// principals are separated by semicolons, since a certificate's subject has commas.
var principals = Values{String, "a list such as User:alice;User:bob", func(text string) (string, bool) {
	items := splitPrincipals(text)
	return strings.Join(items, ";"), !slices.ContainsFunc(items, func(item string) bool {
		name, isUser := strings.CutPrefix(item, "User:")
		return !isUser || name == "" || strings.Contains(strings.ReplaceAll(name, " ", ""), ",User:")
	})
}}

// splitPrincipals leaves a subject's escaped semicolon in its principal. Before User:
// a semicolon always separates, since a user's name may end in a backslash.
func splitPrincipals(list string) []string {
	var items []string
	escaped := false
	for piece := range strings.SplitSeq(list, ";") {
		if next := strings.TrimSpace(piece); escaped && next != "" && !strings.HasPrefix(next, "User:") {
			items[len(items)-1] += ";" + piece
		} else {
			items = append(items, piece)
		}
		escaped = (len(piece)-len(strings.TrimRight(piece, `\`)))%2 == 1
	}
	for i := range items {
		items[i] = strings.TrimSpace(items[i])
	}
	return slices.DeleteFunc(items, func(item string) bool { return item == "" })
}

var securityRows = []row[Node]{
	honoured("sasl.enabled.mechanisms", listOf("PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512", OAuthBearer), "",
		func(n *Node) any { return func(list string) { n.Mechanisms = Items(list) } },
		"The ways in which clients may log in. With any, every client of --listen or of a SASL listener must, and ACLs apply."),
	honoured("sasl.login.timeout.ms", ints(1), "10000", func(n *Node) any { return &n.LoginTimeout },
		"Closes a connection that has not logged in after this long. A TLS handshake has as long again."),
	honoured("connection.failed.authentication.delay.ms", ints(0), "100", func(n *Node) any { return &n.FailedLoginDelay },
		"How long the answer to a failed login is held back."),
	honoured("super.users", principals, "", func(n *Node) any {
		return func(list string) { n.SuperUsers = splitPrincipals(list) }
	}, "The principals who may do everything, whatever the ACLs say."),
	honoured("allow.everyone.if.no.acl.found", booleans, "false", func(n *Node) any { return &n.OpenWithoutACLs },
		"Opens a resource that no ACL covers to every client that has logged in."),
	honoured("first.admin.name", texts, "admin", func(n *Node) any { return &n.FirstAdmin },
		"The user that first.admin.password.file makes."),
	honoured("first.admin.password.file", texts, "", func(n *Node) any { return &n.FirstAdminPasswordFile },
		"A file with a password. If the cluster has never had a user, the node makes one with it, who may do everything."),

	honoured("ssl.keystore.location", texts, "", func(n *Node) any { return &n.ClientTLS.Keystore },
		"A PEM file with the node's certificate chain, and usually its key. With it, --listen speaks only TLS. SSL and SASL_SSL listeners need it."),
	honoured("ssl.key.location", texts, "", func(n *Node) any { return &n.ClientTLS.Key },
		"A PEM file with the key, if that is not in ssl.keystore.location."),
	honoured("ssl.truststore.location", texts, "", func(n *Node) any { return &n.ClientTLS.Truststore },
		"A PEM file with the authorities that sign clients' certificates."),
	honoured("ssl.client.auth", oneOf("none", "requested", "required"), "none", func(n *Node) any { return &n.ClientAuth },
		"Whether clients show certificates. Unless it is none, ACLs apply."),

	honoured("peer.secret.file", texts, "", func(n *Node) any { return &n.PeerSecretFile },
		"A file with a secret that all nodes share. With it, the peer port is encrypted and takes only those who have it."),
	honoured("peer.ssl.keystore.location", texts, "", func(n *Node) any { return &n.PeerTLS.Keystore },
		"A PEM file with the certificate chain that the node shows its peers, and usually its key."),
	honoured("peer.ssl.key.location", texts, "", func(n *Node) any { return &n.PeerTLS.Key },
		"A PEM file with the key, if that is not in peer.ssl.keystore.location."),
	honoured("peer.ssl.truststore.location", texts, "", func(n *Node) any { return &n.PeerTLS.Truststore },
		"A PEM file with the authorities that sign nodes' certificates. Whoever has such a certificate can join the cluster."),
	honoured("peer.ssl.mode", oneOf("allow", "prefer", "require"), "require", func(n *Node) any { return &n.PeerTLSMode },
		"The steps by which a running cluster takes up a peer secret or peer certificates. With allow, a node accepts peers with or without them, and dials without. With prefer it dials with them. Only require keeps anyone out."),
}

// need notes a setting that is given without any of those that it needs.
func (p *Problems) need(given, met bool, name string, anyOf ...string) {
	if given && !met {
		p.Add(fmt.Errorf("%s also needs %s", name, strings.Join(anyOf, " or ")), append([]string{name}, anyOf...)...)
	}
}

// securityConflicts finds the settings of one listener that would seem to protect something and not do so.
func (s *Security) securityConflicts() (problems Problems) {
	need := problems.need
	certified := s.ClientAuth != "none"
	need(s.ClientTLS.Key != "", s.ClientTLS.Keystore != "", "ssl.key.location", "ssl.keystore.location")
	need(certified, s.ClientTLS.Keystore != "", "ssl.client.auth", "ssl.keystore.location")
	need(certified, s.ClientTLS.Truststore != "", "ssl.client.auth", "ssl.truststore.location")
	if s.ClientTLS.Truststore != "" && !certified {
		problems.Add(errors.New("ssl.truststore.location also needs ssl.client.auth=required or requested"), "ssl.truststore.location", "ssl.client.auth")
	}
	return append(problems, s.loginConflicts()...)
}

// nodeSecurityConflicts does the same for the settings of the whole node.
func (n *Node) nodeSecurityConflicts() (problems Problems) {
	s, need := &n.Security, problems.need
	need(s.PeerTLSMode != "require", s.hasPeerKeys(), "peer.ssl.mode", "peer.secret.file", "peer.ssl.truststore.location")
	need(s.PeerTLS.Key != "", s.PeerTLS.Keystore != "", "peer.ssl.key.location", "peer.ssl.keystore.location")
	need(s.PeerTLS.Keystore != "", s.PeerTLS.Truststore != "", "peer.ssl.keystore.location", "peer.ssl.truststore.location")
	need(s.PeerTLS.Truststore != "", s.PeerTLS.Keystore != "", "peer.ssl.truststore.location", "peer.ssl.keystore.location")
	if n.Listeners != nil {
		need(s.FirstAdminPasswordFile != "", n.UsesSASL(), "first.admin.password.file", "sasl.enabled.mechanisms")
		need(len(s.SuperUsers) > 0, n.Authenticates(), "super.users", "sasl.enabled.mechanisms", "ssl.client.auth")
	}
	if s.PeerSecretFile != "" && s.PeerTLS.Truststore != "" {
		problems.Add(errors.New("give peer.secret.file or peer.ssl.truststore.location, not both"), "peer.secret.file", "peer.ssl.truststore.location")
	}
	return problems
}
