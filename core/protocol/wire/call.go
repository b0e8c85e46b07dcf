package wire

import (
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"quipu/core/base/assert"
	"quipu/core/base/limit"
	"quipu/core/env"
	"quipu/core/protocol/auth"
)

// Call is one request on its way to a reply.
//
// Invariant: its handler ends it exactly once, now or later, with Reply, ReplyAndClose,
// ReplySpliced, NoReply or CloseConnection. Until then no later reply leaves its connection.
type Call struct {
	// ClientID is what the client calls itself.
	ClientID string
	// Prepared is the result of the API's off-loop step, if it has one.
	Prepared any
	// Caller is who the client is. It is nil if the node does not authenticate.
	Caller *auth.Caller

	api                *API
	request            kmsg.Request
	correlationID      int32
	unsupportedVersion bool // an ApiVersions request of a version that is not served
	bareToken          bool // a SASL message without a header, which is answered likewise
	// weight is what a large request counts for in Server.largeCalls, and 0 for any other.
	weight int64
	size   int

	// metered says that a quota counts the call. For the other two, see [Call.LimitRecords].
	metered, recordsLimited bool
	recordLimit             int

	connection callSource
	// weightHeldIn is where that weight is counted now, or nil.
	weightHeldIn      *limit.Semaphore
	received          time.Duration
	frame             env.Frame
	frameRefs         int  // the frame is released with the last
	handlerHoldsFrame bool // one of those is the handler's own
	nextMayStart      bool
	lookedAhead       bool // see [API.WithLookahead]
	ended             bool
	onAbandon         func()
	amendments        []func(kmsg.Response) // see [Call.Amend]
	onReply           func(kmsg.Response)

	// The reply, while it waits for earlier ones: a response, or a body with splices.
	response        kmsg.Response
	body            []byte
	splices         []Splice
	closeAfterReply bool
}

// callSource is a call's connection, or the stand-in that [NewCall] gives it.
type callSource interface {
	callProgressed()
	isClosed() bool
	acceptedBy() *Listener
	localAddress() string
	remoteAddress() string
}

// Splice is a file section that belongs in a reply's body, before byte At.
type Splice struct {
	At      int
	Section env.Section
}

// Reply answers the call, at the request's version.
func (c *Call) Reply(response kmsg.Response) {
	for _, amend := range c.amendments {
		amend(response)
	}
	if c.onReply != nil {
		c.onReply(response)
	}
	response.SetVersion(c.request.GetVersion())
	c.response = response
	c.end()
}

// ReplySpliced answers with an encoded body, into which the sections go without
// being copied. It takes over their references. The body must begin with its throttle time.
func (c *Call) ReplySpliced(body []byte, splices []Splice) {
	c.body, c.splices = body, splices
	c.end()
}

// NoReply ends a call whose client expects no answer.
func (c *Call) NoReply() { c.end() }

// CloseConnection ends the call by closing its connection, after the replies before it.
func (c *Call) CloseConnection() {
	c.closeAfterReply = true
	c.end()
}

func (c *Call) end() {
	if c.ended {
		assert.Failf("a call to %s was ended twice", c.api.Key.Name())
	}
	c.ended, c.nextMayStart, c.onAbandon = true, true, nil
	c.DoneReading()
	c.connection.callProgressed()
	if c.weightHeldIn != nil {
		c.weightHeldIn.Release(c.weight)
	}
}

// LetNextStart says that a pipelined call has had its effect, so the next may start.
func (c *Call) LetNextStart() {
	c.nextMayStart = true
	c.connection.callProgressed()
}

// DoneReading says that the handler needs the request's byte slices no longer.
// Ending the call says so too; a call that waits long should say it sooner.
func (c *Call) DoneReading() {
	if c.handlerHoldsFrame {
		c.handlerHoldsFrame = false
		c.Release()
	}
}

// Retain keeps the request's byte slices valid until a matching Release, even
// if the call ends first.
func (c *Call) Retain() { c.frameRefs++ }

// Release undoes one Retain.
func (c *Call) Release() {
	if c.frameRefs--; c.frameRefs == 0 {
		c.frame.Release()
		c.frame = nil
	}
}

// OnAbandon runs f if the client goes away before the call has ended, so that a
// call need not wait out its time for nobody. It must still be ended.
func (c *Call) OnAbandon(f func()) { c.onAbandon = f }

// Abandoned reports whether the client has gone away.
func (c *Call) Abandoned() bool { return c.connection.isClosed() }
