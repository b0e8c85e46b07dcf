package settings

import (
	"fmt"
	"slices"
	"time"

	"quipu/core/base/principalmap"
)

// OAuthBearer is the name of the SASL mechanism that logs in with a token.
const OAuthBearer = "OAUTHBEARER"

const (
	jwksURL          = "sasl.oauthbearer.jwks.endpoint.url"
	expectedIssuer   = "sasl.oauthbearer.expected.issuer"
	expectedAudience = "sasl.oauthbearer.expected.audience"
	subjectClaim     = "sasl.oauthbearer.sub.claim.name"
	mappingRules     = "ssl.principal.mapping.rules"
	// maxMappingRulesBytes has room for a few hundred rules.
	maxMappingRulesBytes = 16 << 10
)

// Tokens says whose tokens OAUTHBEARER takes.
type Tokens struct {
	JWKS JWKS
	// Audiences is a list, for [Items]. A token must name one of them.
	Issuer, Audiences string
	SubjectClaim      string
	ClockSkew         time.Duration
}

// JWKS says where an issuer's public keys are, and how often to fetch them.
type JWKS struct {
	URL, Truststore                        string
	AllowHTTP                              bool
	Refresh, RetryBackoff, MaxRetryBackoff time.Duration
}

// TakesTokens reports whether clients may log in with a token.
func (s *Security) TakesTokens() bool { return slices.Contains(s.Mechanisms, OAuthBearer) }

// TakesPasswords reports whether clients may log in with a password.
func (s *Security) TakesPasswords() bool {
	return slices.ContainsFunc(s.Mechanisms, func(m string) bool { return m != OAuthBearer })
}

var loginRows = []row[Node]{
	honoured(jwksURL, texts, "", func(n *Node) any { return &n.Tokens.JWKS.URL },
		"The https: or file: URL of the keys that sign tokens. OAUTHBEARER needs it."),
	honoured(expectedIssuer, texts, "", func(n *Node) any { return &n.Tokens.Issuer },
		"What a token's iss claim must be. OAUTHBEARER needs it."),
	honoured(expectedAudience, textLists, "", func(n *Node) any { return &n.Tokens.Audiences },
		"A token's aud claim must name one of these. OAUTHBEARER needs it."),
	honoured(subjectClaim, texts, "sub", func(n *Node) any { return &n.Tokens.SubjectClaim },
		"The claim that names a token's user."),
	honoured("sasl.oauthbearer.clock.skew.seconds", ints(0), "30", func(n *Node) any { return &n.Tokens.ClockSkew },
		"A token is taken this long before its nbf claim. None is taken after its exp claim."),
	honoured("sasl.oauthbearer.jwks.endpoint.refresh.ms", longs(100), "3600000", func(n *Node) any { return &n.Tokens.JWKS.Refresh },
		"How often the keys are fetched again, and so how long a withdrawn key may go on working. A file is read every second."),
	honoured("sasl.oauthbearer.jwks.endpoint.retry.backoff.ms", longs(1), "100", func(n *Node) any { return &n.Tokens.JWKS.RetryBackoff },
		"The wait after a fetch of the keys has failed. It doubles with each failure."),
	honoured("sasl.oauthbearer.jwks.endpoint.retry.backoff.max.ms", longs(1), "10000", func(n *Node) any { return &n.Tokens.JWKS.MaxRetryBackoff },
		"The longest such wait."),
	honoured("sasl.oauthbearer.jwks.endpoint.truststore.location", texts, "", func(n *Node) any { return &n.Tokens.JWKS.Truststore },
		"A PEM file with the authorities that sign the JWKS address's certificate, in place of the system's."),
	honoured("sasl.oauthbearer.jwks.endpoint.allow.http", booleans, "false", func(n *Node) any { return &n.Tokens.JWKS.AllowHTTP },
		"Permits an http: URL beyond loopback, although whoever can change its answer can log in as anyone."),
	noEffect[Node]("sasl.oauthbearer.scope.claim.name", texts, "scope", "ACLs alone say what a token's user may do."),

	honoured("connections.max.reauth.ms", longs(0), "0", func(n *Node) any { return &n.MaxReauth },
		"Unless it is 0, a SASL session ends after this long, and the client must re-authenticate. A token's session ends with the token in any case."),
	honoured(mappingRules, texts, "DEFAULT", func(n *Node) any { return &n.PrincipalRules },
		"Rules that turn a certificate's subject into a user's name. The first that matches counts, and DEFAULT keeps the subject."),

	honoured("audit.log.file", texts, "", func(n *Node) any { return &n.AuditFile },
		"A file to which the node adds a line of JSON for each login, denial and change. It may be /dev/stdout."),
	honoured("audit.log.max.bytes", longs(1024), "104857600", func(n *Node) any { return &n.AuditFileBytes },
		"The size at which that file is renamed, and a new one begun."),
	honoured("audit.log.max.files", integers(Int, 2, 1000), "10", func(n *Node) any { return &n.AuditFiles },
		"How many such files are kept, the one being written among them."),
}

// loginConflicts finds what OAUTHBEARER lacks, and mapping rules that cannot be read. Kafka checks the issuer and
// the audience only if they are set, and so by default takes a token that was meant for any other service.
func (s *Security) loginConflicts() (problems Problems) {
	for _, needed := range [][2]string{
		{jwksURL, s.Tokens.JWKS.URL}, {expectedIssuer, s.Tokens.Issuer}, {expectedAudience, s.Tokens.Audiences}, {subjectClaim, s.Tokens.SubjectClaim},
	} {
		if s.TakesTokens() && needed[1] == "" {
			problems.Add(fmt.Errorf("OAUTHBEARER in sasl.enabled.mechanisms also needs %s", needed[0]), "sasl.enabled.mechanisms", needed[0])
		}
	}
	if s.TakesTokens() && slices.Contains(Items(s.Tokens.Audiences), "") {
		problems.Add(fmt.Errorf("%s has an empty item", expectedAudience), expectedAudience)
	}
	if s.Tokens.JWKS.URL != "" && !s.TakesTokens() {
		problems.Add(fmt.Errorf("%s also needs OAUTHBEARER in sasl.enabled.mechanisms", jwksURL), jwksURL, "sasl.enabled.mechanisms")
	}
	problems.need(s.PrincipalRules != "DEFAULT", s.ClientAuth != "none", mappingRules, "ssl.client.auth")
	if _, err := principalmap.Parse(s.PrincipalRules); err != nil {
		problems.Add(fmt.Errorf("%s: %w", mappingRules, err), mappingRules)
	}
	return problems
}
