package budget

import (
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"quipu/core/base/apierr"
	"quipu/core/env"
)

const (
	// smallWork is the number of items up to which work costs about as much as decoding a request
	// does, and is neither charged nor throttled.
	smallWork = 1024
	// costPerItem is the time charged for a topic, a partition or a member. It is several times the
	// real cost, which leaves the rest for other requests.
	costPerItem = 4 * time.Microsecond
	// maxDebt is how far charges may run ahead of the clock. It lets a quarter of a million items
	// through at once.
	maxDebt = time.Second
)

// ErrBusy asks a client to send a costly request again.
var ErrBusy = apierr.New(kerr.CoordinatorLoadInProgress, "the coordinator is busy with large groups: try again")

// Throttle limits the rate of work whose cost follows from a group's size, and not from the
// request's. Without it, a few bytes from each of many connections would make the event loop go
// through the largest group that many times in one turn.
type Throttle struct {
	clock     env.Clock
	busyUntil time.Duration
}

// NewThrottle makes a throttle with nothing charged.
func NewThrottle(clock env.Clock) *Throttle { return &Throttle{clock: clock} }

// Busy reports whether large work must wait.
func (t *Throttle) Busy() bool { return t.busyUntil-t.clock.Now() > maxDebt }

// Allow reports whether work on so many items may be done now, and if so charges for it.
func (t *Throttle) Allow(items int) bool {
	if items > smallWork && t.Busy() {
		return false
	}
	t.Charge(items)
	return true
}

// Charge counts work that is done whether or not the throttle is busy.
func (t *Throttle) Charge(items int) {
	if items > smallWork {
		t.busyUntil = max(t.busyUntil, t.clock.Now()) + time.Duration(items)*costPerItem
	}
}

const (
	// bytesPerItem converts the memory that a request reads to items of work.
	bytesPerItem = 128
	// maxReadBytes bounds the groups that one request reads, by their memory. The reply is smaller.
	maxReadBytes = 128 << 20
)

// ReadBudget charges one request that reads any number of groups. It asks the throttle only at the
// start, or a request for many groups would be cut short at each of its retries.
type ReadBudget struct {
	throttle *Throttle
	busy     bool
	bytes    int
}

// NewReadBudget starts the count for one request.
func (t *Throttle) NewReadBudget() *ReadBudget { return &ReadBudget{throttle: t, busy: t.Busy()} }

// Charge counts one group, or fails with ErrBusy. No group is too large to be read alone.
func (r *ReadBudget) Charge(bytes int) error {
	total := r.bytes + bytes
	if r.busy && total > smallWork*bytesPerItem || r.bytes > 0 && total > maxReadBytes {
		return ErrBusy
	}
	// Charge in steps that are too large for Throttle.Charge to ignore as small work.
	const step = 2 * smallWork * bytesPerItem
	r.throttle.Charge((total/step - r.bytes/step) * step / bytesPerItem)
	r.bytes = total
	return nil
}
