package wire

import (
	"github.com/twmb/franz-go/pkg/kmsg"

	"quipu/core/env"
)

// Access is what a row of the table asks of its callers. Package access has one for each API.
type Access struct {
	// Needs says it in words, for the manual. It is empty if the row does not say.
	Needs string
	// Open lets strangers call, as they must in order to log in.
	Open bool
	// Check, unless it is nil, runs before the handler. It may take out of the
	// request what the caller must not touch, and [Call.Amend] the reply. If it
	// ends the call, the handler does not run.
	Check func(*Call, Gate)
}

// Needs says who may call the API. Where clients authenticate, a row without it is open to nobody.
func (a API) Needs(access Access) API {
	a.Access = access
	return a
}

// Gate stands before the handlers of a node that authenticates its clients.
type Gate interface {
	// Arrive begins a connection's visit. HangUp ends it from this side.
	Arrive(conn env.Conn, hangUp func()) Visit
}

// Visit is one connection as the gate sees it.
type Visit interface {
	// Admit sets the call's Caller, or else ends the call.
	Admit(*Call)
	// Leave says that the connection has ended. Calls that were waiting may still come.
	Leave()
}

// waryTable is the protocol of a port with a gate.
type waryTable struct{ table }

// strangerBytes is the largest frame before a login. The longest is a SCRAM
// message of a few hundred bytes.
const strangerBytes = 4 << 10

func (t waryTable) StrangerLimit(key uint16) int {
	if api := t.find(key); api != nil && api.Access.Open {
		return min(api.Limit, strangerBytes)
	}
	return 0
}

// start gives a call to its handler, if the gate lets it through.
func (c *connection) start(call *Call) {
	if c.visit != nil {
		if c.visit.Admit(call); !call.ended && call.api.Access.Check != nil {
			call.api.Access.Check(call, c.server.gate)
		}
		if call.ended {
			return
		}
	}
	call.api.handle(call)
}

// Request is what the client asked.
func (c *Call) Request() kmsg.Request { return c.request }

// Access is what the call's API asks of its callers.
func (c *Call) Access() *Access { return &c.api.Access }

// Visit is the gate's view of the call's connection, or nil if there is no gate.
func (c *Call) Visit() Visit {
	if conn, ok := c.connection.(*connection); ok {
		return conn.visit
	}
	return nil
}

// Amend lets f change the response given to Reply, after any earlier amendment.
func (c *Call) Amend(f func(kmsg.Response)) { c.amendments = append(c.amendments, f) }

// ReplyLast answers the call, and then closes its connection.
func (c *Call) ReplyLast(response kmsg.Response) {
	c.hangUp = true
	c.Reply(response)
}
