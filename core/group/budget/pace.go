package budget

import (
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"quipu/core/env"
	"quipu/core/refusal"
)

const (
	// smallWork is the number of items up to which work costs about as much as
	// reading a request does, and is neither counted nor put off.
	smallWork = 1024
	// restPerItem is several times what a topic, a partition or a member takes to go through.
	restPerItem = 4 * time.Microsecond
	// maxRestOwed lets a burst of a quarter of a million items through at once.
	maxRestOwed = time.Second
)

// ErrBusy asks a client to send a costly request again.
var ErrBusy = refusal.New(kerr.CoordinatorLoadInProgress, "the coordinator is busy with large groups: try again")

// Pace spreads out work whose cost follows from a group's size, and not from the
// request's. Without it, a few bytes from each of many connections would have the
// loop go through the largest group that many times in one turn.
type Pace struct {
	clock     env.Clock
	restUntil time.Duration
}

// NewPace makes a pace that owes no rest.
func NewPace(clock env.Clock) *Pace { return &Pace{clock: clock} }

// Busy reports whether large work must wait.
func (p *Pace) Busy() bool { return p.restUntil-p.clock.Now() > maxRestOwed }

// Take reports whether work on so many items may be done now, and if so counts it.
func (p *Pace) Take(items int) bool {
	if items > smallWork && p.Busy() {
		return false
	}
	p.Count(items)
	return true
}

// Count notes work that is done in any case.
func (p *Pace) Count(items int) {
	if items > smallWork {
		p.restUntil = max(p.restUntil, p.clock.Now()) + time.Duration(items)*restPerItem
	}
}

const (
	// bytesPerItem turns the memory that a request reads into work.
	bytesPerItem = 128
	// maxReadBytes bounds the groups that one request reads, by their memory. The reply is smaller.
	maxReadBytes = 128 << 20
)

// Reading is the work of one request that reads any number of groups. The pace is
// asked once, or a request for many would be cut short at each of its retries.
type Reading struct {
	pace  *Pace
	busy  bool
	bytes int
}

// BeginReading starts the count for one request.
func (p *Pace) BeginReading() *Reading { return &Reading{pace: p, busy: p.Busy()} }

// Take counts one group, or refuses it with ErrBusy. No group is too large to be read alone.
func (r *Reading) Take(bytes int) error {
	total := r.bytes + bytes
	if r.busy && total > smallWork*bytesPerItem || r.bytes > 0 && total > maxReadBytes {
		return ErrBusy
	}
	// Count passes over small work, so it is given whole multiples of twice that.
	const step = 2 * smallWork * bytesPerItem
	r.pace.Count((total/step - r.bytes/step) * step / bytesPerItem)
	r.bytes = total
	return nil
}
