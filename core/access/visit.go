package access

import (
	"fmt"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"quipu/core/auth"
	"quipu/core/env"
	"quipu/core/refusal"
	"quipu/core/wire"
)

var (
	errOutOfTurn  = refusal.New(kerr.IllegalSaslState, "a connection logs in once, with SaslHandshake and then SaslAuthenticate")
	errNoSASL     = refusal.New(kerr.IllegalSaslState, "this node does not use SASL")
	errNotOffered = refusal.New(kerr.UnsupportedSaslMechanism, "the mechanism is not in sasl.enabled.mechanisms")
)

// visit is one connection's way from stranger to principal.
type visit struct {
	gate     *Gate
	vetted   env.Vetted // nil if the transport does not vet
	host     string
	deadline env.Timer

	// caller is nil for a stranger. User is its name, if it came by SASL.
	caller *auth.Caller
	user   string

	// mayLogIn holds until a handshake, or any request that needs an identity.
	mayLogIn bool
	// step takes the next SASL message, and is nil if none is due.
	step func(call *wire.Call, message string)
}

// Arrive implements [wire.Gate].
//
// A certificate alone is an identity, unless the node requires both that and
// SASL. A client with a certificate that goes on to log in becomes that user.
func (g *Gate) Arrive(conn env.Conn, hangUp func()) wire.Visit {
	sasl := len(g.settings.Mechanisms) > 0
	v := &visit{gate: g, host: wire.Host(conn.RemoteAddress()), mayLogIn: sasl}
	v.deadline = g.env.Clock.After(g.settings.LoginTimeout, hangUp)
	subject := ""
	if v.vetted, _ = conn.(env.Vetted); v.vetted != nil {
		subject = v.vetted.Subject()
	}
	if caller := g.withoutPassword(subject, v.host); caller != nil {
		v.become(caller)
	}
	return v
}

func (v *visit) become(caller *auth.Caller) {
	v.caller = caller
	v.deadline.Stop()
	if v.vetted != nil {
		v.vetted.Trust()
	}
}

func (v *visit) Leave() { v.deadline.Stop() }

// Admit hangs up on a stranger, as Kafka does: most replies have no place to say why.
func (v *visit) Admit(call *wire.Call) {
	access := call.Access()
	if access.Open {
		return
	}
	v.mayLogIn = false
	if v.user != "" && v.gate.cluster.Image().Access.User(v.user) == nil {
		v.caller = nil // a user who is deleted is out at once
	}
	if call.Caller = v.caller; v.caller == nil || access.Needs == "" {
		call.HangUp()
	}
}

// SASLHandshake is the handler with which a client picks its mechanism.
func SASLHandshake(call *wire.Call, req *kmsg.SASLHandshakeRequest) {
	v, _ := call.Visit().(*visit)
	if v == nil || !v.mayLogIn {
		call.Reply(&kmsg.SASLHandshakeResponse{ErrorCode: kerr.IllegalSaslState.Code})
		return
	}
	resp := &kmsg.SASLHandshakeResponse{SupportedMechanisms: v.gate.settings.Mechanisms}
	v.mayLogIn, v.caller = false, nil
	if !slices.Contains(resp.SupportedMechanisms, req.Mechanism) {
		resp.ErrorCode = refusal.Code(errNotOffered)
		v.gate.refuseLogin("", v.host, errNotOffered, func() { call.ReplyLast(resp) })
		return
	}
	v.step = v.plain
	for _, m := range auth.Mechanisms {
		if m.String() == req.Mechanism {
			v.step = func(call *wire.Call, message string) { v.beginSCRAM(call, m, message) }
		}
	}
	call.ExpectTokens(req.Version == 0)
	call.Reply(resp)
}

// SASLAuthenticate is the handler that carries the mechanism's messages.
func SASLAuthenticate(call *wire.Call, req *kmsg.SASLAuthenticateRequest) {
	v, _ := call.Visit().(*visit)
	switch {
	case v == nil:
		call.Reply(failure(errNoSASL))
	case v.step == nil && v.caller != nil:
		call.Reply(failure(errOutOfTurn))
	case v.step == nil:
		v.conclude(call, "", "", errOutOfTurn)
	default:
		step := v.step
		v.step = nil
		step(call, string(req.SASLAuthBytes))
	}
}

func failure(err error) *kmsg.SASLAuthenticateResponse {
	return &kmsg.SASLAuthenticateResponse{ErrorCode: refusal.Code(err), ErrorMessage: refusal.Message(err)}
}

func (v *visit) plain(call *wire.Call, message string) {
	user, password, err := auth.ReadPlain(message)
	if err != nil {
		v.conclude(call, user, "", err)
		return
	}
	v.gate.checkPassword(user, password, call.Abandoned, func(err error) { v.conclude(call, user, "", err) })
}

func (v *visit) beginSCRAM(call *wire.Call, m auth.Mechanism, message string) {
	exchange, err := auth.BeginSCRAM(message)
	if err != nil {
		v.conclude(call, "", "", err)
		return
	}
	v.gate.freshen(func() {
		nonce := fmt.Sprintf("%016x%016x", v.gate.env.Rand.Uint64(), v.gate.env.Rand.Uint64())
		challenge := exchange.Challenge(v.gate.credential(exchange.User, m), nonce)
		v.step = func(call *wire.Call, message string) {
			proof, err := exchange.Finish(message)
			v.conclude(call, exchange.User, proof, err)
		}
		call.Reply(&kmsg.SASLAuthenticateResponse{SASLAuthBytes: []byte(challenge)})
	})
}

// conclude ends a login. A connection gets one try.
func (v *visit) conclude(call *wire.Call, user, lastMessage string, err error) {
	if err != nil {
		v.mayLogIn = false
		v.gate.refuseLogin(user, v.host, err, func() { call.ReplyLast(failure(err)) })
		return
	}
	v.user = user
	call.ExpectTokens(false)
	v.become(v.gate.policy.Caller(auth.UserPrefix+user, v.host))
	call.Reply(&kmsg.SASLAuthenticateResponse{SASLAuthBytes: []byte(lastMessage)})
}
