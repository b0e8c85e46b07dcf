package access

import (
	"fmt"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"quipu/core/base/apierr"
	"quipu/core/env"
	"quipu/core/protocol/auth"
	"quipu/core/protocol/wire"
)

var (
	errOutOfOrder = apierr.New(kerr.IllegalSaslState, "a connection logs in once, with SaslHandshake and then SaslAuthenticate")
	errNoSASL     = apierr.New(kerr.IllegalSaslState, "this node does not use SASL")
	errNotOffered = apierr.New(kerr.UnsupportedSaslMechanism, "the mechanism is not in sasl.enabled.mechanisms")
)

// session is one connection's way from stranger to principal.
type session struct {
	authenticator *Authenticator
	conn          env.AuthConn // nil if the transport does not vet
	host          string
	loginTimer    env.Timer

	// caller is nil for a stranger. User is its name, if it came by SASL.
	caller *auth.Caller
	user   string

	// mayLogIn holds until a handshake, or any request that needs an identity.
	mayLogIn bool
	// nextStep takes the next SASL message, and is nil if none is due.
	nextStep func(call *wire.Call, message string)
}

// NewSession implements [wire.Gate].
//
// A certificate alone is an identity, unless the node requires both that and
// SASL. A client with a certificate that goes on to log in becomes that user.
func (g *Authenticator) NewSession(conn env.Conn, hangUp func()) wire.Session {
	sasl := len(g.settings.Mechanisms) > 0
	v := &session{authenticator: g, host: wire.Host(conn.RemoteAddress()), mayLogIn: sasl}
	v.loginTimer = g.env.Clock.After(g.settings.LoginTimeout, hangUp)
	subject := ""
	if v.conn, _ = conn.(env.AuthConn); v.conn != nil {
		subject = v.conn.Subject()
	}
	if caller := g.callerWithoutPassword(subject, v.host); caller != nil {
		v.setCaller(caller)
	}
	return v
}

func (v *session) setCaller(caller *auth.Caller) {
	v.caller = caller
	v.loginTimer.Stop()
	if v.conn != nil {
		v.conn.SetAuthenticated()
	}
}

func (v *session) Close() { v.loginTimer.Stop() }

// Identify hangs up on a stranger, as Kafka does: most replies have no place to say why.
func (v *session) Identify(call *wire.Call) {
	access := call.Access()
	if access.BeforeLogin {
		return
	}
	v.mayLogIn = false
	if v.user != "" && v.authenticator.cluster.Image().Access.User(v.user) == nil {
		v.caller = nil // a user who is deleted is out at once
	}
	if call.Caller = v.caller; v.caller == nil || access.Needs == "" {
		call.CloseConnection()
	}
}

// SASLHandshake is the handler with which a client picks its mechanism.
func SASLHandshake(call *wire.Call, req *kmsg.SASLHandshakeRequest) {
	v, _ := call.Session().(*session)
	if v == nil || !v.mayLogIn {
		call.Reply(&kmsg.SASLHandshakeResponse{ErrorCode: kerr.IllegalSaslState.Code})
		return
	}
	resp := &kmsg.SASLHandshakeResponse{SupportedMechanisms: v.authenticator.settings.Mechanisms}
	v.mayLogIn, v.caller = false, nil
	if !slices.Contains(resp.SupportedMechanisms, req.Mechanism) {
		resp.ErrorCode = apierr.Code(errNotOffered)
		v.authenticator.failLogin("", v.host, errNotOffered, func() { call.ReplyAndClose(resp) })
		return
	}
	v.nextStep = v.handlePlain
	for _, m := range auth.Mechanisms {
		if m.String() == req.Mechanism {
			v.nextStep = func(call *wire.Call, message string) { v.beginSCRAM(call, m, message) }
		}
	}
	call.ExpectTokens(req.Version == 0)
	call.Reply(resp)
}

// SASLAuthenticate is the handler that carries the mechanism's messages.
func SASLAuthenticate(call *wire.Call, req *kmsg.SASLAuthenticateRequest) {
	v, _ := call.Session().(*session)
	switch {
	case v == nil:
		call.Reply(saslFailure(errNoSASL))
	case v.nextStep == nil && v.caller != nil:
		call.Reply(saslFailure(errOutOfOrder))
	case v.nextStep == nil:
		v.finishLogin(call, "", "", errOutOfOrder)
	default:
		step := v.nextStep
		v.nextStep = nil
		step(call, string(req.SASLAuthBytes))
	}
}

func saslFailure(err error) *kmsg.SASLAuthenticateResponse {
	return &kmsg.SASLAuthenticateResponse{ErrorCode: apierr.Code(err), ErrorMessage: apierr.Message(err)}
}

func (v *session) handlePlain(call *wire.Call, message string) {
	user, password, err := auth.ReadPlain(message)
	if err != nil {
		v.finishLogin(call, user, "", err)
		return
	}
	v.authenticator.checkPassword(user, password, call.Abandoned, func(err error) { v.finishLogin(call, user, "", err) })
}

func (v *session) beginSCRAM(call *wire.Call, m auth.Mechanism, message string) {
	exchange, err := auth.BeginSCRAM(message)
	if err != nil {
		v.finishLogin(call, "", "", err)
		return
	}
	v.authenticator.catchUp(func() {
		nonce := fmt.Sprintf("%016x%016x", v.authenticator.env.Rand.Uint64(), v.authenticator.env.Rand.Uint64())
		challenge := exchange.Challenge(v.authenticator.credential(exchange.User, m), nonce)
		v.nextStep = func(call *wire.Call, message string) {
			proof, err := exchange.Finish(message)
			v.finishLogin(call, exchange.User, proof, err)
		}
		call.Reply(&kmsg.SASLAuthenticateResponse{SASLAuthBytes: []byte(challenge)})
	})
}

// finishLogin ends a login. A connection gets one try.
func (v *session) finishLogin(call *wire.Call, user, lastMessage string, err error) {
	if err != nil {
		v.mayLogIn = false
		v.authenticator.failLogin(user, v.host, err, func() { call.ReplyAndClose(saslFailure(err)) })
		return
	}
	v.user = user
	call.ExpectTokens(false)
	v.setCaller(v.authenticator.policy.Caller(auth.UserPrefix+user, v.host))
	call.Reply(&kmsg.SASLAuthenticateResponse{SASLAuthBytes: []byte(lastMessage)})
}
