package access

import (
	"cmp"
	"strings"

	"github.com/twmb/franz-go/pkg/kerr"

	"quipu/core/api/audit"
	"quipu/core/base/apierr"
	"quipu/core/base/principalmap"
	"quipu/core/base/settings"
	"quipu/core/protocol/auth"
)

// A listener and a mechanism, as the audit log names them.
const (
	HTTPListener  = "http"
	ByCertificate = "certificate"
)

var (
	errNoPassword = apierr.New(kerr.SaslAuthenticationFailed, "this node wants a user name and a password")
	errNoToken    = apierr.New(kerr.SaslAuthenticationFailed, "this node wants a token")
	errNoSubject  = apierr.New(kerr.SaslAuthenticationFailed, "this node wants a certificate that has a subject")
	errNoRule     = apierr.New(kerr.SaslAuthenticationFailed, "no rule in ssl.principal.mapping.rules gives the certificate's subject a user's name")
)

// Credentials is what a caller shows at the HTTP port.
type Credentials struct {
	// User is empty if there is no password.
	User, Password string
	Token          string
	// Subject is that of a certificate that the transport has checked, or empty.
	Subject, Host string
}

// Login authenticates by the rules of [settings.Node.HTTPListener]. The caller is a snapshot, so it may
// be used off the loop.
func (a *Authenticator) Login(credentials Credentials, done func(*auth.Caller, error)) {
	listener, attempt := a.settings.HTTPListener(), audit.Event{Host: credentials.Host, Listener: HTTPListener}
	finish := func(mechanism, principal string, err error) {
		if attempt.Mechanism, attempt.Principal = mechanism, principal; err != nil {
			a.failLogin(attempt, err, func() { done(nil, err) })
			return
		}
		attempt.Kind = audit.Login
		a.record(attempt)
		done(a.policy.Caller(principal, credentials.Host).Snapshot(a.recordDenial), nil)
	}
	switch {
	case credentials.Token != "" && listener.TakesTokens():
		a.checkToken(listener.Tokens, credentials.Token, func(principal string, _ auth.Claims, err error) { finish(settings.OAuthBearer, principal, err) })
	case credentials.User != "" && listener.TakesPasswords():
		deadline := a.env.Clock.Now() + a.settings.LoginTimeout
		a.checkPassword(credentials.User, credentials.Password, func() bool { return a.env.Clock.Now() > deadline }, func(err error) {
			if err != nil {
				finish("PLAIN", a.principalIfUser(credentials.User), err)
			} else {
				finish("PLAIN", auth.UserPrefix+credentials.User, nil)
			}
		})
	default:
		caller, err := a.loginWithoutSASL(listener, credentials.Subject, &attempt)
		switch {
		case err == nil:
			done(caller.Snapshot(a.recordDenial), nil)
		case attempt.Principal != "" || credentials.User != "" || credentials.Token != "":
			finish(attempt.Mechanism, attempt.Principal, err)
		default: // a browser's first request is no attempt
			done(nil, err)
		}
	}
}

// loginWithoutSASL gives the caller for a client that has shown only a certificate of this subject, or
// nothing, if that is enough for the listener. It adds to the attempt what the certificate says.
func (a *Authenticator) loginWithoutSASL(listener *settings.Listener, subject string, attempt *audit.Event) (*auth.Caller, error) {
	switch sasl, required := len(listener.Mechanisms) > 0, listener.ClientAuth == "required"; {
	case subject != "" && (!sasl || !required):
	case !sasl && !required:
		return a.policy.Caller(auth.Anonymous, attempt.Host), nil
	case !sasl:
		return nil, errNoSubject
	case !listener.TakesPasswords():
		return nil, errNoToken
	default:
		return nil, errNoPassword
	}
	attempt.Mechanism, attempt.Principal = ByCertificate, audit.Cut(auth.UserPrefix+subject)
	var caller *auth.Caller
	switch name, _ := a.principalRules(listener).Apply(subject); {
	case name == subject:
		caller = a.policy.CertificateCaller(subject, attempt.Host)
	case auth.CheckUserName(name) == nil:
		caller = a.policy.Caller(auth.UserPrefix+name, attempt.Host)
		attempt.Principal, attempt.Subject = caller.Principal(), audit.Cut(subject)
	default:
		return nil, errNoRule
	}
	attempt.Kind = audit.Login
	a.record(*attempt)
	return caller, nil
}

func (a *Authenticator) principalRules(listener *settings.Listener) principalmap.Rules {
	text := listener.PrincipalRules
	if a.rules[text] == nil {
		a.rules[text], _ = principalmap.Parse(text) // the node would not have started with an error
	}
	return a.rules[text]
}

// principalIfUser gives no principal for a name that is no user's, since that may be a password in the wrong field.
func (a *Authenticator) principalIfUser(name string) string {
	if a.cluster.Image().Access.User(name) == nil {
		return ""
	}
	return auth.UserPrefix + name
}

// failLogin logs a failure, and runs reply after the delay that slows guessing.
func (a *Authenticator) failLogin(attempt audit.Event, cause error, reply func()) {
	attempt.Kind, attempt.Cause = audit.LoginRefused, cause.Error()
	a.record(attempt)
	if a.failedLogins.shouldLog(a.env.Clock) {
		user := cmp.Or(strings.TrimPrefix(attempt.Principal, auth.UserPrefix), "(unknown)")
		a.env.Log.Warn("refused a login", "user", user, "host", attempt.Host, "cause", cause, "failures_so_far", a.failedLogins.count)
	}
	a.env.Clock.After(a.settings.FailedLoginDelay, reply)
}

func (a *Authenticator) record(e audit.Event) {
	if a.Audit != nil {
		a.Audit.Record(e)
	}
}

// recordDenial may be called off the loop.
func (a *Authenticator) recordDenial(c *auth.Caller, operation auth.Operation, r auth.Resource) {
	if a.Audit != nil {
		a.Audit.Record(audit.Event{
			Kind: audit.Denied, Principal: c.Principal(), Host: c.Host(), Operation: operation.String(), ResourceType: r.Kind.String(), Resource: audit.Cut(r.Name),
		})
	}
}
