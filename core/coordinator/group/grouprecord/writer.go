package grouprecord

import (
	"errors"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"quipu/core/base/apierr"
	"quipu/core/base/guard"
	"quipu/core/env"
	"quipu/core/storage/record"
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
	// commitTimeout is how long a reply waits for one chunk. Past it the client does
	// better to look for the coordinator again: this one may have been deposed.
	commitTimeout = 5 * time.Second
	// retryBackoff is the wait before a refused chunk is offered again.
	retryBackoff = 100 * time.Millisecond
)

var (
	errStalled = apierr.New(kerr.CoordinatorNotAvailable, "the group's partition of the offsets topic takes no writes now")

	markRefused = guard.NewMark("group: a write was refused and offered again")
	markSlow    = guard.NewMark("group: replies gave up on a slow write")
)

// Log is the part of a journal that a ledger writes to.
type Log interface {
	Append(records []record.Record, done func(error))
}

// Writer is the queue of one coordinator partition's writes.
type Writer struct {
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
	records  []record.Record
	size     int
	inFlight bool
	waiters  []func(error)
}

// NewWriter makes a ledger that writes to log.
func NewWriter(log Log, clock env.Clock, g *guard.Guard, shared *Backlog) *Writer {
	return &Writer{log: log, clock: clock, guard: g, shared: shared}
}

// Write queues records that become durable together, and after all that were
// written before. They must be within MaxWriteBytes.
func (l *Writer) Write(records ...record.Record) {
	if l.closed || len(records) == 0 {
		return
	}
	size := Size(records)
	if len(l.queue) == 0 {
		l.clock.Soon(l.appendHead)
	}
	if len(l.queue) == 0 || l.last().inFlight || l.last().size+size > chunkBytes {
		l.queue = append(l.queue, &chunk{})
	}
	last := l.last()
	last.records = append(last.records, records...)
	last.size += size
	l.addBacklog(size + len(records)*recordBytes)
}

func (l *Writer) addBacklog(bytes int) {
	l.backlog += bytes
	l.shared.bytes += bytes
}

func (l *Writer) last() *chunk { return l.queue[len(l.queue)-1] }

// WhenCommitted calls done once all that has been written so far is committed and
// applied: at once, if it is already. An error says only that the wait was given
// up. The writes may still take effect, in their order.
func (l *Writer) WhenCommitted(done func(error)) {
	switch {
	case l.failure != nil || len(l.queue) == 0:
		done(l.failure)
	default:
		l.last().waiters = append(l.last().waiters, done)
	}
}

// CheckWritable is the refusal for a request that could only wait in vain, or nil.
func (l *Writer) CheckWritable() error {
	if l.failure != nil {
		return l.failure
	}
	return l.CheckBacklog()
}

// CheckBacklog is the refusal for any request that might add to an overlong queue, or nil.
func (l *Writer) CheckBacklog() error { return l.CheckRoom(0) }

// CheckRoom is Full for a write of known size. A short queue takes small writes
// whatever the others hold, or one stalled partition would stop all groups.
func (l *Writer) CheckRoom(bytes int) error {
	if l.shared.bytes > maxBacklogBytes && l.backlog+bytes > chunkBytes {
		return errStalled
	}
	return nil
}

// Close drops what is queued, for a coordinator that has resigned.
func (l *Writer) Close() {
	l.closed = true
	l.stopTimer()
	l.failWaiters(kerr.NotCoordinator)
	l.queue = nil
	l.addBacklog(-l.backlog)
}

func (l *Writer) appendHead() {
	if l.closed {
		return
	}
	head := l.queue[0]
	head.inFlight = true
	l.timer = l.clock.After(commitTimeout, func() {
		l.guard.Reach(markSlow)
		l.failWaiters(errStalled)
	})
	l.log.Append(head.records, l.handleAppendResult)
}

func (l *Writer) handleAppendResult(err error) {
	l.stopTimer()
	switch {
	case l.closed:
	case errors.Is(err, kerr.NotCoordinator):
		l.Close()
	case err != nil:
		l.guard.Reach(markRefused)
		l.timer = l.clock.After(retryBackoff, l.appendHead)
		l.failWaiters(errStalled)
	default:
		head := l.queue[0]
		l.queue[0] = nil
		l.queue, l.failure = l.queue[1:], nil
		l.addBacklog(-head.size - len(head.records)*recordBytes)
		if len(l.queue) > 0 {
			l.clock.Soon(l.appendHead)
		}
		for _, done := range head.waiters {
			done(nil)
		}
	}
}

// failWaiters ends every wait, and refuses new ones until a chunk gets through.
func (l *Writer) failWaiters(err error) {
	l.failure = err
	var waiters []func(error)
	for _, c := range l.queue {
		waiters, c.waiters = append(waiters, c.waiters...), nil
	}
	for _, done := range waiters {
		done(err)
	}
}

func (l *Writer) stopTimer() {
	if l.timer != nil {
		l.timer.Stop()
		l.timer = nil
	}
}
