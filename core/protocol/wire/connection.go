package wire

import (
	"container/list"
	"encoding/binary"
	"slices"

	"github.com/twmb/franz-go/pkg/kmsg"

	"quipu/core/env"
)

// maxInFlight is how many unanswered requests make a connection stop reading.
// Java clients keep 5 in flight; librdkafka keeps as many as it has.
const maxInFlight = 1024

// maxLookahead is how many waiting calls are shown to [API.WithLookahead]: the rest of a Java client's five.
const maxLookahead = 4

// maxReplyBuffer is the largest buffer that is kept from one reply to the next.
const maxReplyBuffer = 16 << 20

// connection runs one client's calls in order.
type connection struct {
	server   *Server
	conn     env.Conn
	listener *Listener
	session  Session // nil if the node does not authenticate
	// calls are the unanswered ones, oldest first. calls[:started] have been given to their handlers.
	calls   []*Call
	started int
	// paused says that the transport has been told to stop reading.
	paused bool
	closed bool
	// starting is set while startReadyCalls runs, and startScheduled while it is due to.
	starting       bool
	startScheduled bool

	// throttle is nil until the cluster has a quota.
	throttle *throttle

	redirection redirection
	// onDisconnect has the functions of [Call.OnDisconnect].
	onDisconnect list.List
}

func (c *connection) Received(frame env.Frame) {
	call, served := frame.Value().(*Call)
	if !served {
		c.server.logUnsupported(frame.Value().(unsupportedRequest), c.conn.RemoteAddress())
		frame.Release()
		c.close()
		c.startReadyCalls()
		return
	}
	call.connection, call.frame, call.frameRefs, call.handlerHoldsFrame = c, frame, 1, true
	call.received = c.server.clock.Now()
	c.calls = append(c.calls, call)
	c.startReadyCalls()
}

func (c *connection) isClosed() bool        { return c.closed }
func (c *connection) acceptedBy() *Listener { return c.listener }
func (c *connection) localAddress() string  { return c.conn.LocalAddress() }
func (c *connection) remoteAddress() string { return c.conn.RemoteAddress() }

func (c *connection) Drained() { c.startReadyCalls() }

// Closed leaves the waiting calls to run: a client that wants no
// acknowledgement may send its records and hang up at once.
func (c *connection) Closed(cause env.Cause) {
	if cause == env.Malformed {
		c.server.logMalformed(c.conn.RemoteAddress())
	}
	c.abandonCalls()
	c.startReadyCalls()
}

// abandonCalls notes that the connection is closed, and tells the handlers that asked: see [Call.OnAbandon].
func (c *connection) abandonCalls() {
	if !c.closed {
		c.listener.connections--
	}
	c.closed = true
	if c.session != nil {
		c.session.Close()
	}
	for _, call := range slices.Clone(c.calls[:c.started]) {
		if call.onAbandon != nil {
			call.onAbandon()
		}
	}
	c.maybeRunDisconnectHooks()
}

// startReadyCalls sends the replies that are due, and starts each call whose turn has come.
func (c *connection) startReadyCalls() {
	c.starting = true
	for c.sendReplies(); c.nextCanStart(); c.sendReplies() {
		call := c.calls[c.started]
		c.started++
		switch {
		case call.api.paced:
			c.startPaced(call)
		case call.weight > pacedWeight && !call.api.pipelined:
			c.server.pacer.Run(func() { c.dispatch(call) })
		default:
			c.dispatch(call)
		}
	}
	c.lookAhead()
	c.starting, c.startScheduled = false, false
	// The requests of a client that reads no replies would hold memory that others need.
	full := len(c.calls) >= maxInFlight || c.started < len(c.calls) && c.conn.Congested()
	if c.throttle != nil && c.updateThrottle() {
		full = true
	}
	if full != c.paused && !c.closed {
		c.paused = full
		c.conn.Pause(full)
	}
}

// startPaced starts a call of an [API.Paced] when the pacer lets it, and a large one only when there is
// room for its weight. It keeps its frame while it waits, so the transport's memory limit still counts it.
func (c *connection) startPaced(call *Call) {
	s := c.server
	start := func() { s.pacer.Run(func() { c.dispatch(call) }) }
	if call.weight == 0 {
		start()
		return
	}
	s.largeCalls.Acquire(call.weight, func() {
		call.weightHeldIn = &s.largeCalls
		s.clock.Soon(start) // another call's end may have made room, deep inside its handler
	})
}

// lookAhead passes the next waiting calls to their [API.WithLookahead] function. No login lies between
// them and the running call, so all have the same caller.
func (c *connection) lookAhead() {
	if c.started == 0 {
		return
	}
	previous := c.calls[c.started-1]
	if previous.api.lookahead == nil || previous.Caller == nil && c.session != nil {
		return
	}
	for _, call := range c.calls[c.started:min(c.started+maxLookahead, len(c.calls))] {
		if call.api != previous.api {
			return
		}
		if !call.lookedAhead {
			call.lookedAhead, call.Caller = true, previous.Caller
			call.api.lookahead(call)
		}
	}
}

// callProgressed follows a call's LetNextStart or its end. That may come from deep inside
// some other work, so the next handler is started later, and not from here.
func (c *connection) callProgressed() {
	if c.starting {
		return
	}
	c.sendReplies()
	if c.paused || c.isThrottled() || c.nextCanStart() {
		c.scheduleStart()
	}
}

func (c *connection) scheduleStart() {
	if !c.startScheduled && !c.starting {
		c.startScheduled = true
		c.server.clock.Soon(c.startReadyCalls)
	}
}

func (c *connection) sendReplies() {
	for c.started > 0 && c.calls[0].ended {
		c.finishCall(c.popOldest())
	}
	c.maybeRunDisconnectHooks()
}

func (c *connection) popOldest() *Call {
	call := c.calls[0]
	c.calls[0] = nil
	c.started--
	if len(c.calls) == 1 {
		c.calls = c.calls[:0]
	} else {
		c.calls = c.calls[1:]
	}
	return call
}

// nextCanStart reports whether the oldest waiting call may start: all before it have been
// answered, or it is pipelined and the one before it has had its effect.
func (c *connection) nextCanStart() bool {
	switch {
	case c.started == len(c.calls):
		return false
	case c.started > 0 && (!c.calls[c.started].api.pipelined || !c.calls[c.started-1].nextMayStart):
		return false
	default:
		// A client that reads no replies is given no more of them to hold.
		return (c.closed || !c.conn.Congested()) && !c.isMuted()
	}
}

// finishCall sends an ended call's reply, if it has one, and closes the connection if that is due.
func (c *connection) finishCall(call *Call) {
	c.server.latencies[call.api.Key].add(c.server.clock.Now() - call.received)
	switch {
	case call.bareToken && call.response != nil:
		c.writeToken(call.response.(*kmsg.SASLAuthenticateResponse))
	case call.response == nil && call.body == nil:
	case call.metered:
		c.writeMeteredReply(call)
	default:
		c.writeReply(call)
	}
	if c.redirection.shouldClose(call, c.server) {
		// The client will send the waiting requests again, so they must not run.
		for _, waiting := range c.calls[c.started:] {
			waiting.DoneReading()
		}
		c.calls = c.calls[:c.started]
		c.close()
	} else if call.closeAfterReply {
		c.close()
	}
}

// writeReply returns how many bytes the reply has, apart from its sections.
func (c *connection) writeReply(call *Call) int {
	head := append(c.server.replyBuffer[:0], 0, 0, 0, 0)
	head = binary.BigEndian.AppendUint32(head, uint32(call.correlationID))
	// A client must be able to read an ApiVersions reply of a version that it
	// did not expect, so that header alone never has tagged fields.
	if call.request.IsFlexible() && call.api.Key != kmsg.ApiVersions {
		head = append(head, 0)
	}
	if call.response != nil {
		head = call.response.AppendTo(head)
	}
	length := len(head) - 4 + len(call.body)
	for _, splice := range call.splices {
		length += splice.Section.Length
	}
	binary.BigEndian.PutUint32(head, uint32(length))
	c.conn.Write(head)
	if cap(head) <= maxReplyBuffer {
		c.server.replyBuffer = head
	}

	written := 0
	for _, splice := range call.splices {
		c.conn.Write(call.body[written:splice.At])
		c.conn.WriteSection(splice.Section)
		written = splice.At
	}
	if written < len(call.body) {
		c.conn.Write(call.body[written:])
	}
	return len(head) + len(call.body)
}

func (c *connection) close() {
	if !c.closed {
		c.conn.Close()
		c.abandonCalls()
	}
}
