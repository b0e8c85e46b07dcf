package access

import (
	"fmt"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"quipu/core/base/apierr"
	"quipu/core/base/settings"
	"quipu/core/env"
	"quipu/core/protocol/auth"
	"quipu/core/protocol/wire"
)

var (
	errOutOfOrder = apierr.New(kerr.IllegalSaslState, "a connection logs in once, with SaslHandshake and then SaslAuthenticate")
	errNoSASL     = apierr.New(kerr.IllegalSaslState, "this listener does not use SASL")
	errNotOffered = apierr.New(kerr.UnsupportedSaslMechanism, "the mechanism is not in sasl.enabled.mechanisms")
)

// session is one connection's state of authentication. It implements [wire.Session].
type session struct {
	authenticator *Authenticator
	listener      *settings.Listener
	conn          env.AuthConn // nil if the transport has no part in authentication
	host          string
	loginTimer    env.Timer

	// caller is nil until the client has authenticated. user is its name, if it did so by SASL.
	caller *auth.Caller
	user   string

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
	s := &session{authenticator: a, listener: listener, host: wire.Host(conn.RemoteAddress()), mayLogIn: sasl}
	s.loginTimer = a.env.Clock.After(a.settings.LoginTimeout, closeConn)
	subject := ""
	if s.conn, _ = conn.(env.AuthConn); s.conn != nil {
		subject = s.conn.Subject()
	}
	if caller := a.callerWithoutPassword(listener, subject, s.host); caller != nil {
		s.setCaller(caller)
	}
	return s
}

func (s *session) setCaller(caller *auth.Caller) {
	s.caller = caller
	s.loginTimer.Stop()
	if s.conn != nil {
		s.conn.SetAuthenticated()
	}
}

func (s *session) Close() { s.loginTimer.Stop() }

// Identify closes the connection of a client that has not authenticated, as Kafka does:
// most replies have no place to say why.
func (s *session) Identify(call *wire.Call) {
	access := call.Access()
	if access.BeforeLogin {
		return
	}
	s.mayLogIn = false
	if s.user != "" && s.authenticator.cluster.Image().Access.User(s.user) == nil {
		s.caller = nil // a user who is deleted is out at once
	}
	if call.Caller = s.caller; s.caller == nil || access.Needs == "" {
		call.CloseConnection()
	}
}

// SASLHandshake is the handler with which a client picks its mechanism.
func SASLHandshake(call *wire.Call, req *kmsg.SASLHandshakeRequest) {
	s, _ := call.Session().(*session)
	if s == nil || !s.mayLogIn {
		call.Reply(&kmsg.SASLHandshakeResponse{ErrorCode: kerr.IllegalSaslState.Code})
		return
	}
	resp := &kmsg.SASLHandshakeResponse{SupportedMechanisms: s.listener.Mechanisms}
	s.mayLogIn, s.caller = false, nil
	if !slices.Contains(resp.SupportedMechanisms, req.Mechanism) {
		resp.ErrorCode = apierr.Code(errNotOffered)
		s.authenticator.failLogin("", s.host, errNotOffered, func() { call.ReplyAndClose(resp) })
		return
	}
	s.nextStep = s.handlePlain
	for _, m := range auth.Mechanisms {
		if m.String() == req.Mechanism {
			s.nextStep = func(call *wire.Call, message string) { s.beginSCRAM(call, m, message) }
		}
	}
	call.ExpectTokens(req.Version == 0)
	call.Reply(resp)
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
		s.finishLogin(call, "", "", errOutOfOrder)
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
		s.finishLogin(call, user, "", err)
		return
	}
	s.authenticator.checkPassword(user, password, call.Abandoned, func(err error) { s.finishLogin(call, user, "", err) })
}

func (s *session) beginSCRAM(call *wire.Call, m auth.Mechanism, message string) {
	exchange, err := auth.BeginSCRAM(message)
	if err != nil {
		s.finishLogin(call, "", "", err)
		return
	}
	s.authenticator.catchUp(func() {
		nonce := fmt.Sprintf("%016x%016x", s.authenticator.env.Rand.Uint64(), s.authenticator.env.Rand.Uint64())
		challenge := exchange.Challenge(s.authenticator.credential(exchange.User, m), nonce)
		s.nextStep = func(call *wire.Call, message string) {
			proof, err := exchange.Finish(message)
			s.finishLogin(call, exchange.User, proof, err)
		}
		call.Reply(&kmsg.SASLAuthenticateResponse{SASLAuthBytes: []byte(challenge)})
	})
}

// finishLogin ends a login. A connection gets one try.
func (s *session) finishLogin(call *wire.Call, user, lastMessage string, err error) {
	if err != nil {
		s.mayLogIn = false
		s.authenticator.failLogin(user, s.host, err, func() { call.ReplyAndClose(saslFailure(err)) })
		return
	}
	s.user = user
	call.ExpectTokens(false)
	s.setCaller(s.authenticator.policy.Caller(auth.UserPrefix+user, s.host))
	call.Reply(&kmsg.SASLAuthenticateResponse{SASLAuthBytes: []byte(lastMessage)})
}
