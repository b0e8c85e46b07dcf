package wire

import (
	"encoding/binary"
	"math/bits"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"quipu/core/base/guard"
	"quipu/core/env"
)

// A throttle time only asks a client to wait. One that is old, or that sends with acks=0 and
// so reads no replies, goes on at full speed unless its connection is muted for that time.
var muteThrottled = guard.NewRule(77, "mute-throttled", "KIP-219")

var (
	markMuted    = guard.NewMark("quota: a request waits for its connection's throttle time")
	markHeld     = guard.NewMark("quota: a request waits for what other connections have used")
	markRunEarly = guard.NewMark("quota: a request runs early, to free its memory")
)

const (
	// recheckInterval is how soon a waiting connection notices that its quota has been raised or removed.
	recheckInterval = time.Second
	// callOverheadBytes is the memory of a waiting call, besides its request.
	callOverheadBytes = 512
	// encodeTimePerByte stands for the work of making a reply, which may be spread over many turns of the loop.
	encodeTimePerByte = 10 * time.Nanosecond
)

// Quotas is what a server needs to throttle clients. Package clientquota has the arithmetic.
type Quotas interface {
	// InForce reports whether there is any quota. Until there is, no connection has a meter.
	InForce() bool
	NewMeter() Meter
	// Refused is told of a call whose connection is closed, since there is no memory in which its calls could wait.
	Refused(*Call)
}

// Meter counts one connection's calls against the quotas that apply to them.
type Meter interface {
	// Applies reports whether any quota counts the call. Only then is it given to the other methods.
	Applies(*Call) bool
	// Backlog is how long the call should wait for what has been counted before it. First says that the
	// connection is new to that quota, and may have been opened to escape a throttle time.
	Backlog(*Call) (wait time.Duration, first bool)
	// Start counts the request, Spend the time that it takes, and End a reply with that many bytes.
	Start(*Call)
	Spend(*Call, time.Duration)
	End(call *Call, bytes int)
	// ThrottleTime is for how much longer the connection is muted. It is 0 if it is not.
	ThrottleTime() time.Duration
}

// throttling is a server's part in holding clients to their quotas.
type throttling struct {
	quotas Quotas
	guard  *guard.Guard
	// stopwatch is nil if work takes no time.
	stopwatch env.Stopwatch
	// waitingBytes is the memory of the calls that wait because of a quota. It comes out of the same
	// requestBytes as every other client's requests, so a throttled client must not be able to fill that.
	waitingBytes, requestBytes int
}

// UseQuotas has the server throttle its clients. requestBytes is the transport's memory for requests.
func (s *Server) UseQuotas(quotas Quotas, g *guard.Guard, requestBytes int) {
	s.throttling = throttling{quotas: quotas, guard: g, requestBytes: requestBytes}
	s.throttling.stopwatch, _ = s.clock.(env.Stopwatch)
}

// throttle is one connection's state, once the cluster has a quota. A call can be made to wait in two ways:
//
//   - While the connection is muted, as in Kafka, none of its calls starts.
//   - A call whose quota others have used up is held between its authentication and its handler.
type throttle struct {
	meter Meter
	// held is nil, or the last call that was started. It runs at heldUntil.
	held      *Call
	heldUntil time.Duration
	// heldFirst is [Meter.Backlog]'s word on it.
	heldFirst bool
	// refusing says that the connection is to be closed after the calls that have started.
	refusing bool
	// produces says that the connection has carried records, so its next request may be large.
	produces bool
	// waitingBytes is its share of the server's.
	waitingBytes int

	timer   env.Timer
	timerAt time.Duration
}

// Size is the bytes of the request, with its header.
func (c *Call) Size() int { return c.size }

// LimitRecords has a fetch answered with at most that many bytes of records, or with one batch if that is
// larger. With 0 it is answered at once, and with none.
func (c *Call) LimitRecords(bytes int) { c.recordLimit, c.recordsLimited = bytes, true }

// RecordLimit is what [Call.LimitRecords] has set, if it has been called.
func (c *Call) RecordLimit() (bytes int, limited bool) { return c.recordLimit, c.recordsLimited }

// isMetered reports whether a quota counts the call.
func (c *connection) isMetered(call *Call) bool {
	if c.throttle == nil {
		quotas := c.server.throttling.quotas
		if quotas == nil || !quotas.InForce() {
			return false
		}
		c.throttle = &throttle{meter: quotas.NewMeter()}
	}
	return c.throttle.meter.Applies(call)
}

// admit counts a call, and has it served now or when those before it are paid for.
func (c *connection) admit(call *Call) {
	t, s := c.throttle, &c.server.throttling
	call.metered, t.produces = true, t.produces || call.api.Key == kmsg.Produce
	wait, first := t.meter.Backlog(call)
	switch {
	case wait <= 0 || s.guard.DisabledBySimulator(muteThrottled):
		wait = 0
	case !first && c.lacksMemoryToWait(call.memory()):
		s.guard.Cover(markRunEarly)
		wait = 0
	case first && call.memory() > uncountedBytes && s.waitingBytes-t.waitingBytes > s.requestBytes/2:
		// To run it would let a client escape its quota by opening a connection for each request.
		c.refuseAfter(call)
		call.CloseConnection()
		return
	}
	if t.meter.Start(call); wait == 0 {
		c.serveMetered(call)
		return
	}
	s.guard.Cover(markHeld)
	t.held, t.heldUntil, t.heldFirst = call, c.server.clock.Now()+wait, first
	c.scheduleStart()
}

// refuseAfter drops all calls after one, and has the connection closed once that has ended.
func (c *connection) refuseAfter(last *Call) {
	c.server.throttling.quotas.Refused(last)
	c.throttle.refusing, last.closeAfterReply = true, true
	c.scheduleStart()
}

// boundHeldMemory acts on requests that were read before the pause took hold, and now wait behind a held call.
func (c *connection) boundHeldMemory() {
	t, s := c.throttle, &c.server.throttling
	if t.held == nil || t.refusing || c.started == len(c.calls) {
		return
	}
	bytes := c.waitingMemory()
	switch {
	case bytes <= t.waitingBytes:
	case !t.heldFirst && c.lacksMemoryToWait(0):
		s.guard.Cover(markRunEarly)
		t.heldUntil = 0
	case t.heldFirst && bytes > uncountedBytes && s.waitingBytes-t.waitingBytes+bytes > s.requestBytes/2:
		c.refuseAfter(t.held)
	}
}

func (c *connection) serveMetered(call *Call) {
	stopwatch := c.server.throttling.stopwatch
	if stopwatch == nil {
		c.serve(call)
		return
	}
	began := stopwatch.TurnTime()
	c.serve(call)
	c.throttle.meter.Spend(call, stopwatch.TurnTime()-began)
}

// writeMeteredReply counts a call's reply, and tells the client for how long its connection is now muted (KIP-219).
// As in Kafka, a client from before that KIP is treated alike. It does not wait by itself, so its next request does.
func (c *connection) writeMeteredReply(call *Call) {
	meter, bytes := c.throttle.meter, len(call.body)
	for _, splice := range call.splices {
		bytes += splice.Section.Length
	}
	meter.End(call, bytes)
	millis := int32((meter.ThrottleTime() + time.Millisecond - 1).Milliseconds())
	if response, ok := call.response.(kmsg.SetThrottleResponse); ok {
		response.SetThrottle(millis)
	} else if call.body != nil {
		binary.BigEndian.PutUint32(call.body, uint32(millis))
	}
	meter.Spend(call, time.Duration(c.writeReply(call))*encodeTimePerByte)
}

func (c *connection) isThrottled() bool {
	return c.throttle != nil && c.throttle.meter.ThrottleTime() > 0
}

// isMuted reports whether the next call has to wait. If there is no memory for that, it runs early and mutes
// the connection for longer. Reading stays paused meanwhile, so that frees the memory and gains the client nothing.
func (c *connection) isMuted() bool {
	if c.throttle != nil && c.throttle.refusing {
		return true
	}
	if !c.isThrottled() || c.server.throttling.guard.DisabledBySimulator(muteThrottled) {
		return false
	}
	if c.lacksMemoryToWait(0) {
		c.server.throttling.guard.Cover(markRunEarly)
		return false
	}
	c.server.throttling.guard.Cover(markMuted)
	return true
}

func (c *connection) lacksMemoryToWait(more int) bool {
	s, bytes := &c.server.throttling, c.waitingMemory()+more
	return bytes > uncountedBytes && s.waitingBytes-c.throttle.waitingBytes+bytes > s.requestBytes/4
}

// memory is about what a call takes while it waits.
func (c *Call) memory() int {
	if c.api.decodedSize == nil && c.size > uncountedBytes {
		return typicalDecodedBytes * c.size
	}
	return 1<<bits.Len(uint(c.size)) + callOverheadBytes // buffers come in powers of two
}

func (c *connection) waitingMemory() (bytes int) {
	if held := c.throttle.held; held != nil {
		bytes = held.memory()
	}
	for _, call := range c.calls[c.started:] {
		bytes += call.memory()
	}
	return bytes
}

// updateThrottle counts what waits on a throttled connection, sees that it is woken, and reports whether
// reading should pause. A consumer's small requests are still read, or its hanging up would go unnoticed,
// and the fetch that it left behind would use the quota that its next connection is waiting for.
func (c *connection) updateThrottle() (pause bool) {
	t, s, now := c.throttle, &c.server.throttling, c.server.clock.Now()
	if c.boundHeldMemory(); t.refusing {
		c.dropWaitingCalls(func(*Call) bool { return true })
	}
	wait, bytes := t.meter.ThrottleTime(), 0
	if t.held != nil {
		wait = min(wait, t.heldUntil-now)
	}
	if (t.held != nil || wait > 0) && s.guard.Enabled(muteThrottled) {
		if c.closed { // the client will send those again that it wanted answered
			c.dropWaitingCalls(func(call *Call) bool {
				produce, ok := call.request.(*kmsg.ProduceRequest)
				return !ok || produce.Acks != 0
			})
		}
		bytes = c.waitingMemory()
		pause = !c.closed && (t.produces || bytes > uncountedBytes)
	}
	s.waitingBytes, t.waitingBytes = s.waitingBytes+bytes-t.waitingBytes, bytes
	if at := now + min(max(wait, 0), recheckInterval); (pause || bytes > 0) && (t.timer == nil || at < t.timerAt) {
		if t.timer != nil {
			t.timer.Stop()
		}
		t.timer, t.timerAt = c.server.clock.After(at-now, c.recheckThrottle), at
	}
	return pause
}

func (c *connection) recheckThrottle() {
	t := c.throttle
	t.timer = nil
	if call := t.held; call != nil && (c.server.clock.Now() >= t.heldUntil || !c.isThrottled()) {
		t.held = nil
		if c.session != nil {
			c.session.Identify(call) // its session may have ended while it was held
		}
		if !call.ended {
			c.serveMetered(call)
		}
	}
	c.startReadyCalls()
}

// dropWaitingCalls ends some of the calls that have not started, without running them.
func (c *connection) dropWaitingCalls(drop func(*Call) bool) {
	kept := slices.DeleteFunc(c.calls[c.started:], func(call *Call) bool {
		dropped := drop(call)
		if dropped {
			call.DoneReading()
		}
		return dropped
	})
	c.calls = c.calls[:c.started+len(kept)]
	c.maybeRunDisconnectHooks()
}
