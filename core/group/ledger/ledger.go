package ledger

import (
	"errors"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"quipu/core/env"
	"quipu/core/guard"
	"quipu/core/record"
	"quipu/core/refusal"
)

const (
	// MaxWriteBytes bounds the keys and values of one atomic write. It holds a
	// commit of 100,000 partitions, or a member that has all of a cluster's.
	MaxWriteBytes = 8 << 20
	// chunkBytes is the size up to which separate writes share a batch.
	chunkBytes = 256 << 10
	// recordBytes is about the memory of a queued record, its key and value apart.
	recordBytes = 128
	// maxBacklogBytes bounds what waits in memory for all of a node's logs.
	// It is above the largest rebalance of one group.
	maxBacklogBytes = 128 << 20
	// patience is how long a reply waits for one chunk. Past it the client does
	// better to look for the coordinator again: this one may have been deposed.
	patience = 5 * time.Second
	// retryPause is the wait before a refused chunk is offered again.
	retryPause = 100 * time.Millisecond
)

var (
	errStalled = refusal.New(kerr.CoordinatorNotAvailable, "the group's partition of the offsets topic takes no writes now")

	markRefused = guard.NewMark("group: a write was refused and offered again")
	markSlow    = guard.NewMark("group: replies gave up on a slow write")
)

// Log is the part of a journal that a ledger writes to.
type Log interface {
	Append(records []record.Record, done func(error))
}

// Ledger is the queue of one coordinator partition's writes.
type Ledger struct {
	log   Log
	clock env.Clock
	guard *guard.Guard

	// queue[0] is under way, or about to be.
	queue []*chunk
	// backlog is the memory of the queue, and its part of shared.
	backlog int
	shared  *Backlog
	timer   env.Timer
	// failure is why nobody should wait: the queue is stalled, or closed.
	failure error
	closed  bool
}

// Backlog is the memory of the queues of all of a node's ledgers.
type Backlog struct{ bytes int }

type chunk struct {
	records []record.Record
	size    int
	sent    bool
	waiters []func(error)
}

// New makes a ledger that writes to log.
func New(log Log, clock env.Clock, g *guard.Guard, shared *Backlog) *Ledger {
	return &Ledger{log: log, clock: clock, guard: g, shared: shared}
}

// Write queues records that become durable together, and after all that were
// written before. They must be within MaxWriteBytes.
func (l *Ledger) Write(records ...record.Record) {
	if l.closed || len(records) == 0 {
		return
	}
	size := Size(records)
	if len(l.queue) == 0 {
		l.clock.Soon(l.send)
	}
	if len(l.queue) == 0 || l.last().sent || l.last().size+size > chunkBytes {
		l.queue = append(l.queue, &chunk{})
	}
	last := l.last()
	last.records = append(last.records, records...)
	last.size += size
	l.addBacklog(size + len(records)*recordBytes)
}

func (l *Ledger) addBacklog(bytes int) {
	l.backlog += bytes
	l.shared.bytes += bytes
}

func (l *Ledger) last() *chunk { return l.queue[len(l.queue)-1] }

// Settled calls done once all that has been written so far is committed and
// applied: at once, if it is already. An error says only that the wait was given
// up. The writes may still take effect, in their order.
func (l *Ledger) Settled(done func(error)) {
	switch {
	case l.failure != nil || len(l.queue) == 0:
		done(l.failure)
	default:
		l.last().waiters = append(l.last().waiters, done)
	}
}

// Stalled is the refusal for a request that could only wait in vain, or nil.
func (l *Ledger) Stalled() error {
	if l.failure != nil {
		return l.failure
	}
	return l.Full()
}

// Full is the refusal for any request that might add to an overlong queue, or nil.
func (l *Ledger) Full() error { return l.CheckRoom(0) }

// CheckRoom is Full for a write of known size. A short queue takes small writes
// whatever the others hold, or one stalled partition would stop all groups.
func (l *Ledger) CheckRoom(bytes int) error {
	if l.shared.bytes > maxBacklogBytes && l.backlog+bytes > chunkBytes {
		return errStalled
	}
	return nil
}

// Close drops what is queued, for a coordinator that has resigned.
func (l *Ledger) Close() {
	l.closed = true
	l.stopTimer()
	l.fail(kerr.NotCoordinator)
	l.queue = nil
	l.addBacklog(-l.backlog)
}

func (l *Ledger) send() {
	if l.closed {
		return
	}
	head := l.queue[0]
	head.sent = true
	l.timer = l.clock.After(patience, func() {
		l.guard.Reach(markSlow)
		l.fail(errStalled)
	})
	l.log.Append(head.records, l.sent)
}

func (l *Ledger) sent(err error) {
	l.stopTimer()
	switch {
	case l.closed:
	case errors.Is(err, kerr.NotCoordinator):
		l.Close()
	case err != nil:
		l.guard.Reach(markRefused)
		l.timer = l.clock.After(retryPause, l.send)
		l.fail(errStalled)
	default:
		head := l.queue[0]
		l.queue[0] = nil
		l.queue, l.failure = l.queue[1:], nil
		l.addBacklog(-head.size - len(head.records)*recordBytes)
		if len(l.queue) > 0 {
			l.clock.Soon(l.send)
		}
		for _, done := range head.waiters {
			done(nil)
		}
	}
}

// fail ends every wait, and refuses new ones until a chunk gets through.
func (l *Ledger) fail(err error) {
	l.failure = err
	var waiters []func(error)
	for _, c := range l.queue {
		waiters, c.waiters = append(waiters, c.waiters...), nil
	}
	for _, done := range waiters {
		done(err)
	}
}

func (l *Ledger) stopTimer() {
	if l.timer != nil {
		l.timer.Stop()
		l.timer = nil
	}
}
