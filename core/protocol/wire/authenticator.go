package wire

import (
	"github.com/twmb/franz-go/pkg/kmsg"

	"quipu/core/base/settings"
	"quipu/core/env"
)

// Access is an API's authorization rule. Package access has one for each API.
type Access struct {
	// Needs says it in words, for the manual. It is empty if the row does not say.
	Needs string
	// BeforeLogin lets a client call before it has authenticated, as it must in order to do so.
	BeforeLogin bool
	// Check, unless it is nil, runs before the handler. It may take out of the
	// request what the caller must not touch, and [Call.Amend] the reply. If it
	// ends the call, the handler does not run.
	Check func(*Call, Authenticator)
}

// Needs says who may call the API. Where clients authenticate, a row without it is open to nobody.
func (a API) Needs(access Access) API {
	a.Access = access
	return a
}

// Authenticator identifies the clients of a node that requires it, before any handler runs.
type Authenticator interface {
	// NewSession starts to follow a new connection to a listener, which closeConn closes.
	NewSession(conn env.Conn, listener *settings.Listener, closeConn func()) Session
}

// Session is one connection's state of authentication.
type Session interface {
	// Identify sets the call's Caller, or else ends the call.
	Identify(*Call)
	// Close says that the connection has ended. Calls that were waiting may still come.
	Close()
}

// preAuthTable is the protocol of a port with an Authenticator. It implements [env.PreAuthLimiter].
type preAuthTable struct{ apiTable }

// maxPreAuthBytes is the largest frame before a login, but for OAUTHBEARER's. The
// longest is a SCRAM message of a few hundred bytes.
const maxPreAuthBytes = 4 << 10

func (t preAuthTable) LimitBeforeAuth(key uint16) int {
	if api := t.find(key); api != nil && api.Access.BeforeLogin {
		return min(api.MaxBytes, maxPreAuthBytes)
	}
	return 0
}

// dispatch has a call served, once it has passed authentication and its client's quotas.
func (c *connection) dispatch(call *Call) {
	if c.session != nil {
		c.session.Identify(call)
	}
	switch {
	case call.ended:
	case c.isMetered(call):
		c.admit(call)
	default:
		c.serve(call)
	}
}

// serve gives a call to its handler, once it has passed its API's rule.
func (c *connection) serve(call *Call) {
	if call.api.observe != nil {
		call.api.observe(call)
	}
	if c.session != nil && call.api.Access.Check != nil {
		if call.api.Access.Check(call, c.server.authenticator); call.ended {
			return
		}
	}
	call.api.handle(call)
}

// Request is what the client asked.
func (c *Call) Request() kmsg.Request { return c.request }

// Access is what the call's API asks of its callers.
func (c *Call) Access() *Access { return &c.api.Access }

// Session is that of the call's connection, or nil if the node does not authenticate.
func (c *Call) Session() Session {
	if conn, ok := c.connection.(*connection); ok {
		return conn.session
	}
	return nil
}

// Amend lets f change the response given to Reply, after any earlier amendment.
func (c *Call) Amend(f func(kmsg.Response)) { c.amendments = append(c.amendments, f) }

// OnReply shows f the response given to Reply, once it has been amended. A call has one such function.
func (c *Call) OnReply(f func(kmsg.Response)) { c.onReply = f }

// ReplyAndClose answers the call, and then closes its connection.
func (c *Call) ReplyAndClose(response kmsg.Response) {
	c.closeAfterReply = true
	c.Reply(response)
}

// The network finds these by type assertion, so only this makes the compiler check them.
var (
	_ env.PreAuthLimiter = preAuthTable{}
	_ env.DecodedSizer   = apiTable{}
)
