package budget

import (
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"quipu/core/base/apierr"
	"quipu/core/env"
)

const (
	// smallWork is the number of items up to which work costs about as much as
	// reading a request does, and is neither counted nor put off.
	smallWork = 1024
	// costPerItem is several times what a topic, a partition or a member takes to go through.
	costPerItem = 4 * time.Microsecond
	// maxDebt lets a burst of a quarter of a million items through at once.
	maxDebt = time.Second
)

// ErrBusy asks a client to send a costly request again.
var ErrBusy = apierr.New(kerr.CoordinatorLoadInProgress, "the coordinator is busy with large groups: try again")

// Throttle spreads out work whose cost follows from a group's size, and not from the
// request's. Without it, a few bytes from each of many connections would have the
// loop go through the largest group that many times in one turn.
type Throttle struct {
	clock     env.Clock
	busyUntil time.Duration
}

// NewThrottle makes a pace that owes no rest.
func NewThrottle(clock env.Clock) *Throttle { return &Throttle{clock: clock} }

// Busy reports whether large work must wait.
func (p *Throttle) Busy() bool { return p.busyUntil-p.clock.Now() > maxDebt }

// Allow reports whether work on so many items may be done now, and if so counts it.
func (p *Throttle) Allow(items int) bool {
	if items > smallWork && p.Busy() {
		return false
	}
	p.Charge(items)
	return true
}

// Charge notes work that is done in any case.
func (p *Throttle) Charge(items int) {
	if items > smallWork {
		p.busyUntil = max(p.busyUntil, p.clock.Now()) + time.Duration(items)*costPerItem
	}
}

const (
	// bytesPerItem turns the memory that a request reads into work.
	bytesPerItem = 128
	// maxReadBytes bounds the groups that one request reads, by their memory. The reply is smaller.
	maxReadBytes = 128 << 20
)

// ReadBudget is the work of one request that reads any number of groups. The pace is
// asked once, or a request for many would be cut short at each of its retries.
type ReadBudget struct {
	throttle *Throttle
	busy     bool
	bytes    int
}

// NewReadBudget starts the count for one request.
func (p *Throttle) NewReadBudget() *ReadBudget { return &ReadBudget{throttle: p, busy: p.Busy()} }

// Charge counts one group, or refuses it with ErrBusy. No group is too large to be read alone.
func (r *ReadBudget) Charge(bytes int) error {
	total := r.bytes + bytes
	if r.busy && total > smallWork*bytesPerItem || r.bytes > 0 && total > maxReadBytes {
		return ErrBusy
	}
	// Count passes over small work, so it is given whole multiples of twice that.
	const step = 2 * smallWork * bytesPerItem
	r.throttle.Charge((total/step - r.bytes/step) * step / bytesPerItem)
	r.bytes = total
	return nil
}
