package access

import (
	"fmt"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"quipu/core/api/audit"
	"quipu/core/base/apierr"
	"quipu/core/base/settings"
	"quipu/core/env"
	"quipu/core/protocol/auth"
	"quipu/core/protocol/wire"
)

var (
	errOutOfOrder     = apierr.New(kerr.IllegalSaslState, "a connection logs in with SaslHandshake and then SaslAuthenticate")
	errNoSASL         = apierr.New(kerr.IllegalSaslState, "this listener does not use SASL")
	errNotOffered     = apierr.New(kerr.UnsupportedSaslMechanism, "the mechanism is not in sasl.enabled.mechanisms")
	errOtherMechanism = apierr.New(kerr.SaslAuthenticationFailed, "a connection must re-authenticate by the mechanism that it logged in by")
	errOtherPrincipal = apierr.New(kerr.SaslAuthenticationFailed, "a connection must re-authenticate as the user that it logged in as")
)

// session is one connection's state of authentication. It implements [wire.Session].
type session struct {
	authenticator *Authenticator
	listener      *settings.Listener
	conn          env.AuthConn // nil if the transport has no part in authentication
	host          string
	closeConn     func()
	// timer closes a connection that stays without a login. It is nil once the connection has closed.
	timer env.Timer

	// caller is nil until the client has authenticated, and once it is shut out. user is its name, if it showed a password.
	caller *auth.Caller
	user   string
	// mechanism is that of the first handshake.
	mechanism string
	// lifetime is nil unless the session has an end. Only then can the client re-authenticate.
	lifetime *lifetime

	// mayLogIn holds until a handshake, or any request that needs an identity.
	mayLogIn bool
	// nextStep takes the next SASL message, and is nil if none is due.
	nextStep func(call *wire.Call, message string)
}

// NewSession implements [wire.Authenticator].
//
// A certificate alone is an identity, unless the listener requires both that and
// SASL. A client with a certificate that goes on to log in becomes that user.
func (a *Authenticator) NewSession(conn env.Conn, listener *settings.Listener, closeConn func()) wire.Session {
	sasl := len(listener.Mechanisms) > 0
	s := &session{authenticator: a, listener: listener, host: wire.Host(conn.RemoteAddress()), closeConn: closeConn, mayLogIn: sasl}
	s.timer = a.env.Clock.After(a.settings.LoginTimeout, closeConn)
	subject := ""
	if s.conn, _ = conn.(env.AuthConn); s.conn != nil {
		subject = s.conn.Subject()
	}
	attempt := audit.Event{Host: s.host, Listener: listener.Name}
	if caller, err := a.loginWithoutSASL(listener, subject, &attempt); err == nil {
		s.setCaller(caller)
	} else if !sasl {
		a.failLogin(attempt, err, closeConn)
	}
	return s
}

func (s *session) setCaller(caller *auth.Caller) {
	s.caller = caller
	if s.timer != nil {
		s.timer.Stop()
	}
	if s.conn != nil {
		s.conn.SetAuthenticated()
	}
}

func (s *session) Close() {
	if s.timer != nil {
		s.timer.Stop()
		s.timer = nil
	}
}

// Identify closes the connection of a client that has not authenticated, or whose session has
// ended, as Kafka does: most replies have no place to say why.
func (s *session) Identify(call *wire.Call) {
	access := call.Access()
	if s.lifetime != nil && !s.admit(call) {
		s.shutOut("a request came after the session's end")
		call.CloseConnection()
		return
	}
	if access.BeforeLogin {
		return
	}
	s.mayLogIn = false
	if s.user != "" && s.authenticator.cluster.Image().Access.User(s.user) == nil {
		s.shutOut("the user was deleted")
	}
	if call.Caller = s.caller; s.caller == nil || access.Needs == "" {
		call.CloseConnection()
	}
}

// shutOut ends a login for good. The requests that wait on the connection are not served.
func (s *session) shutOut(cause string) {
	if s.caller != nil {
		s.authenticator.record(audit.Event{
			Kind: audit.SessionEnded, Principal: s.caller.Principal(), Host: s.host, Listener: s.listener.Name, Mechanism: s.mechanism, Cause: cause,
		})
	}
	s.caller, s.nextStep = nil, nil
}

// SASLHandshake is the handler with which a client picks its mechanism, to log in or to re-authenticate (KIP-368).
// While it re-authenticates, what is left of its session still counts.
func SASLHandshake(call *wire.Call, req *kmsg.SASLHandshakeRequest) {
	s, _ := call.Session().(*session)
	again := s != nil && s.lifetime != nil && s.caller != nil && s.nextStep == nil && req.Version > 0
	if s == nil || !s.mayLogIn && !again {
		call.Reply(&kmsg.SASLHandshakeResponse{ErrorCode: kerr.IllegalSaslState.Code})
		return
	}
	resp := &kmsg.SASLHandshakeResponse{SupportedMechanisms: s.listener.Mechanisms}
	if !slices.Contains(resp.SupportedMechanisms, req.Mechanism) {
		resp.ErrorCode = apierr.Code(errNotOffered)
		s.refuse(call, "", errNotOffered, func() { call.ReplyAndClose(resp) })
		return
	}
	if again {
		s.closeWhenIdle()
	} else {
		s.mayLogIn, s.caller, s.mechanism = false, nil, req.Mechanism
		call.ExpectSASL(req.Version == 0, req.Mechanism == settings.OAuthBearer)
	}
	s.nextStep = s.firstStep(req.Mechanism)
	call.Reply(resp)
}

func (s *session) firstStep(mechanism string) func(*wire.Call, string) {
	if mechanism != s.mechanism {
		return func(call *wire.Call, _ string) { s.failLogin(call, "", errOtherMechanism) }
	}
	if mechanism == settings.OAuthBearer {
		return s.handleBearer
	}
	for _, m := range auth.Mechanisms {
		if m.String() == mechanism {
			return func(call *wire.Call, message string) { s.beginSCRAM(call, m, message) }
		}
	}
	return s.handlePlain
}

// SASLAuthenticate is the handler that carries the mechanism's messages.
func SASLAuthenticate(call *wire.Call, req *kmsg.SASLAuthenticateRequest) {
	s, _ := call.Session().(*session)
	switch {
	case s == nil:
		call.Reply(saslFailure(errNoSASL))
	case s.nextStep == nil && s.caller != nil:
		call.Reply(saslFailure(errOutOfOrder))
	case s.nextStep == nil:
		s.failLogin(call, "", errOutOfOrder)
	default:
		step := s.nextStep
		s.nextStep = nil
		step(call, string(req.SASLAuthBytes))
	}
}

func saslFailure(err error) *kmsg.SASLAuthenticateResponse {
	return &kmsg.SASLAuthenticateResponse{ErrorCode: apierr.Code(err), ErrorMessage: apierr.Message(err)}
}

func (s *session) handlePlain(call *wire.Call, message string) {
	user, password, err := auth.ReadPlain(message)
	if err != nil {
		s.failLogin(call, "", err)
		return
	}
	s.authenticator.checkPassword(user, password, call.Abandoned, func(err error) { s.finishPassword(call, user, "", err) })
}

func (s *session) beginSCRAM(call *wire.Call, m auth.Mechanism, message string) {
	exchange, err := auth.BeginSCRAM(message)
	if err != nil {
		s.failLogin(call, "", err)
		return
	}
	s.authenticator.catchUp(func() {
		nonce := fmt.Sprintf("%016x%016x", s.authenticator.env.Rand.Uint64(), s.authenticator.env.Rand.Uint64())
		challenge := exchange.Challenge(s.authenticator.credential(exchange.User, m), nonce)
		s.nextStep = func(call *wire.Call, message string) {
			proof, err := exchange.Finish(message)
			s.finishPassword(call, exchange.User, proof, err)
		}
		call.Reply(&kmsg.SASLAuthenticateResponse{SASLAuthBytes: []byte(challenge)})
	})
}

func (s *session) finishPassword(call *wire.Call, user, lastMessage string, err error) {
	if err != nil {
		s.failLogin(call, s.authenticator.principalIfUser(user), err)
		return
	}
	s.user = user
	s.finishLogin(call, auth.UserPrefix+user, lastMessage, 0)
}

// finishLogin lets in a client that has proved who it is. tokenExpires is 0 unless it has shown a token.
func (s *session) finishLogin(call *wire.Call, principal, lastMessage string, tokenExpires int64) {
	if s.lifetime != nil && (s.caller == nil || s.caller.Principal() != principal) {
		s.failLogin(call, principal, errOtherPrincipal)
		return
	}
	login := s.attempt(call, principal)
	call.EndSASL()
	s.setCaller(s.authenticator.policy.Caller(principal, s.host))
	login.Kind, login.SessionMillis = audit.Login, s.beginLifetime(call, tokenExpires).Milliseconds()
	s.authenticator.record(login)
	call.Reply(&kmsg.SASLAuthenticateResponse{SASLAuthBytes: []byte(lastMessage), SessionLifetimeMillis: login.SessionMillis})
}

func (s *session) failLogin(call *wire.Call, principal string, err error) {
	s.refuse(call, principal, err, func() { call.ReplyAndClose(saslFailure(err)) })
}

// refuse ends a login, and any session before it. A connection gets one try.
func (s *session) refuse(call *wire.Call, principal string, err error, reply func()) {
	if principal == "" && s.lifetime != nil && s.caller != nil {
		principal = s.caller.Principal()
	}
	s.mayLogIn, s.caller = false, nil
	s.authenticator.failLogin(s.attempt(call, principal), err, reply)
}

// attempt describes the login in progress, for the logs.
func (s *session) attempt(call *wire.Call, principal string) audit.Event {
	return audit.Event{
		Principal: principal, Host: s.host, Listener: s.listener.Name, ClientID: audit.Cut(call.ClientID),
		Mechanism: s.mechanism, Reauthentication: s.lifetime != nil,
	}
}
