package quotas

import (
	"time"

	"quipu/invariants"
)

// The promises of quotas.
const (
	PromiseRate      = "a client gets no more than its quota, even if it ignores its throttle time"
	PromiseTold      = "a client that is over its quota is told for how long it is throttled"
	PromiseUnlimited = "a client without a quota is never throttled"
)

// rounding is what a throttle time in whole milliseconds may lack.
const rounding = 2 * time.Millisecond

// Exchange is a request and its answer, one of which carried records.
type Exchange struct {
	Sent, Answered time.Duration
	RecordBytes    int
	ThrottleTime   time.Duration
}

// Client is one client's use of one quota, in one process of a node.
type Client struct {
	// Rate is in bytes a second. Burst is the most that the client can have saved up, as a time at that rate.
	Rate  float64
	Burst time.Duration

	paidUntil time.Duration
	started   bool
}

// Judge takes the exchanges in the order of their answers.
func (c *Client) Judge(x Exchange) *invariants.Violation {
	if x.RecordBytes == 0 {
		return nil
	}
	if c.started && x.Answered+rounding < c.paidUntil {
		return invariants.Broken(PromiseRate, "%d bytes were let through by %v, and at %v bytes a second those before them take until %v", x.RecordBytes, x.Answered, c.Rate, c.paidUntil)
	}
	if earliest := x.Sent - c.Burst; !c.started || c.paidUntil < earliest {
		c.paidUntil, c.started = earliest, true
	}
	c.paidUntil += time.Duration(float64(x.RecordBytes) / c.Rate * float64(time.Second))
	if x.Answered+x.ThrottleTime+rounding < c.paidUntil {
		return invariants.Broken(PromiseTold, "the answer at %v has a throttle time of %v, and at %v bytes a second its %d bytes take until %v",
			x.Answered, x.ThrottleTime, c.Rate, x.RecordBytes, c.paidUntil)
	}
	return nil
}
