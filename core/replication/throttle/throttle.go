package throttle

import (
	"time"

	"quipu/core/base/settings"
	"quipu/core/env"
)

// step is the share of the rate that one fetch may take, and the longest
// that a fetch waits before it checks whether it is still throttled.
const step = 250 * time.Millisecond

// Throttle is one node's limit in one direction. Call SetRate first.
type Throttle struct {
	clock env.Clock
	rate  int64
	// debt is the bytes that time had not paid for at debtTime. It is never negative, so an idle time allows no burst.
	debt     float64
	debtTime time.Duration
	waiting  []func()
	timer    env.Timer
}

// SetRate sets the bytes a second, or settings.Never for no limit. A new rate forgives the debt.
func (t *Throttle) SetRate(clock env.Clock, rate int64) {
	if rate != t.rate {
		t.clock, t.rate, t.debt = clock, rate, 0
	}
}

// Enabled reports whether there is a limit.
func (t *Throttle) Enabled() bool { return t.rate != settings.Never }

// Reserve charges for one fetch of up to maxBytes, and returns the bytes that it may have.
// While there is a debt it returns 0, and calls retry later.
func (t *Throttle) Reserve(maxBytes int, retry func()) int {
	if t.Charge(0); t.debt >= 1 {
		if t.waiting = append(t.waiting, retry); t.timer == nil {
			t.scheduleRetries()
		}
		return 0
	}
	bytes := int(min(int64(maxBytes), t.rate/int64(time.Second/step)+1))
	t.Charge(bytes)
	return bytes
}

// Charge adds to the debt. A negative number gives back what was reserved and not used.
func (t *Throttle) Charge(bytes int) {
	now := t.clock.Now()
	unpaid := max(0, t.debt-(now-t.debtTime).Seconds()*float64(t.rate))
	t.debt, t.debtTime = max(0, unpaid+float64(bytes)), now
	if bytes < 0 {
		t.scheduleRetries()
	}
}

// scheduleRetries has the waiting fetches try again, in order, when the debt is paid.
func (t *Throttle) scheduleRetries() {
	if len(t.waiting) == 0 {
		return
	}
	if t.timer != nil {
		t.timer.Stop()
	}
	seconds := min(t.debt/float64(t.rate), step.Seconds())
	t.timer = t.clock.After(time.Duration(seconds*float64(time.Second))+time.Microsecond, func() {
		waiting := t.waiting
		t.waiting, t.timer = nil, nil
		for _, retry := range waiting {
			retry()
		}
	})
}
