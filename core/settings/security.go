package settings

import (
	"errors"
	"fmt"
	"strings"
	"time"
)

// Security is a node's settings for who gets in. None of them is a secret:
// those are in files, and a setting gives the path.
type Security struct {
	Mechanisms, SuperUsers []string
	OpenWithoutACLs        bool
	// LoginTimeout is how long a connection may stay a stranger.
	LoginTimeout, FailedLoginDelay time.Duration

	FirstAdmin, FirstAdminPasswordFile string

	ClientTLS, PeerTLS TLSFiles
	// ClientAuth is "none", "requested" or "required".
	ClientAuth     string
	PeerSecretFile string
}

// TLSFiles are the paths of one port's PEM files.
type TLSFiles struct{ Keystore, Key, Truststore string }

// Authenticates reports whether clients have identities, and so whether ACLs apply.
func (s *Security) Authenticates() bool { return len(s.Mechanisms) > 0 || s.ClientAuth != "none" }

// AuthenticatesPeers reports whether other nodes have to prove themselves.
func (s *Security) AuthenticatesPeers() bool {
	return s.PeerSecretFile != "" || s.PeerTLS.Truststore != ""
}

// principals are separated by semicolons, since a certificate's subject has commas.
var principals = Values{String, "a list such as User:alice;User:bob", func(text string) (string, bool) {
	var items []string
	for item := range strings.SplitSeq(text, ";") {
		item = strings.TrimSpace(item)
		name, isUser := strings.CutPrefix(item, "User:")
		if item == "" {
			continue
		} else if !isUser || name == "" || strings.Contains(strings.ReplaceAll(name, " ", ""), ",User:") {
			return "", false
		}
		items = append(items, item)
	}
	return strings.Join(items, ";"), true
}}

const (
	onlyPEM     = "Keys and certificates are read from PEM files."
	noPasswords = "A key is read from a PEM file without a password. Let only the node's user read that file."
)

var securityRows = []row[Node]{
	honoured("sasl.enabled.mechanisms", listOf("PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512"), "",
		func(n *Node) any { return func(list string) { n.Mechanisms = Items(list) } },
		"The ways in which clients may log in. With any, every client must, and ACLs apply."),
	honoured("sasl.login.timeout.ms", ints(1), "10000", func(n *Node) any { return &n.LoginTimeout },
		"Closes a connection that has not logged in after this long. A TLS handshake has as long again."),
	honoured("connection.failed.authentication.delay.ms", ints(0), "100", func(n *Node) any { return &n.FailedLoginDelay },
		"How long the answer to a failed login is held back."),
	honoured("super.users", principals, "", func(n *Node) any {
		return func(list string) { n.SuperUsers = strings.FieldsFunc(list, func(r rune) bool { return r == ';' }) }
	}, "The principals who may do everything, whatever the ACLs say."),
	honoured("allow.everyone.if.no.acl.found", booleans, "false", func(n *Node) any { return &n.OpenWithoutACLs },
		"Opens a resource that no ACL covers to every client that has logged in."),
	honoured("first.admin.name", texts, "admin", func(n *Node) any { return &n.FirstAdmin },
		"The user that first.admin.password.file makes."),
	honoured("first.admin.password.file", texts, "", func(n *Node) any { return &n.FirstAdminPasswordFile },
		"A file with a password. If the cluster has never had a user, the node makes one with it, who may do everything."),

	honoured("ssl.keystore.location", texts, "", func(n *Node) any { return &n.ClientTLS.Keystore },
		"A PEM file with the node's certificate chain, and usually its key. With it, the client port speaks only TLS."),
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

	defaultOnly[Node]("ssl.keystore.type", texts, "PEM", onlyPEM),
	defaultOnly[Node]("ssl.truststore.type", texts, "PEM", onlyPEM),
	defaultOnly[Node]("ssl.principal.mapping.rules", texts, "DEFAULT", "A certificate's principal is its whole subject."),
	defaultOnly[Node]("connections.max.reauth.ms", longs(0), "0", "A login lasts as long as its connection and its user."),
	refused[Node]("ssl.key.password", noPasswords),
	refused[Node]("ssl.keystore.password", noPasswords),
	refused[Node]("ssl.truststore.password", onlyPEM),
	refused[Node]("ssl.keystore.key", "Use ssl.keystore.location."),
	refused[Node]("sasl.jaas.config", "Users are kept in the cluster. Use first.admin.password.file and `quipu user`."),
	refused[Node]("authorizer.class.name", "ACLs apply whenever clients authenticate."),
	refused[Node]("security.inter.broker.protocol", "Use peer.secret.file or peer.ssl.truststore.location."),
}

// checkSecurity refuses settings that would seem to protect something and not do so.
func (s *Security) checkSecurity() error {
	certified := s.ClientAuth != "none"
	for _, need := range []struct {
		given, met bool
		what, also string
	}{
		{s.ClientTLS.Key != "", s.ClientTLS.Keystore != "", "ssl.key.location", "ssl.keystore.location"},
		{certified, s.ClientTLS.Keystore != "", "ssl.client.auth", "ssl.keystore.location"},
		{certified, s.ClientTLS.Truststore != "", "ssl.client.auth", "ssl.truststore.location"},
		{s.ClientTLS.Truststore != "", certified, "ssl.truststore.location", "ssl.client.auth=required or requested"},
		{s.PeerTLS.Key != "", s.PeerTLS.Keystore != "", "peer.ssl.key.location", "peer.ssl.keystore.location"},
		{s.PeerTLS.Keystore != "", s.PeerTLS.Truststore != "", "peer.ssl.keystore.location", "peer.ssl.truststore.location"},
		{s.PeerTLS.Truststore != "", s.PeerTLS.Keystore != "", "peer.ssl.truststore.location", "peer.ssl.keystore.location"},
		{s.FirstAdminPasswordFile != "", len(s.Mechanisms) > 0, "first.admin.password.file", "sasl.enabled.mechanisms"},
		{len(s.SuperUsers) > 0, s.Authenticates(), "super.users", "sasl.enabled.mechanisms or ssl.client.auth"},
	} {
		if need.given && !need.met {
			return fmt.Errorf("%s also needs %s", need.what, need.also)
		}
	}
	if s.PeerSecretFile != "" && s.PeerTLS.Truststore != "" {
		return errors.New("give peer.secret.file or peer.ssl.truststore.location, not both")
	}
	return nil
}
