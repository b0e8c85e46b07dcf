package grouprecord

import (
	"errors"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"quipu/core/base/apierr"
	"quipu/core/base/assert"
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
	// maxBacklogBytes bounds the queues of all of a node's writers together. It is above the largest
	// rebalance of one group.
	maxBacklogBytes = 128 << 20
	// commitTimeout is how long replies wait for one chunk. Past it a client does better to find the
	// coordinator again, since this one may have been deposed.
	commitTimeout = 5 * time.Second
	// retryBackoff is the wait before a failed append is retried.
	retryBackoff = 100 * time.Millisecond
)

var (
	errStalled = apierr.New(kerr.CoordinatorNotAvailable, "the group's partition of the offsets topic takes no writes now")

	markRefused = guard.NewMark("group: a write was refused and offered again")
	markSlow    = guard.NewMark("group: replies gave up on a slow write")
)

// Log is the part of the coordinator runtime's Log that a writer needs.
type Log interface {
	Append(records []record.Record, done func(error))
}

// Writer queues one shard's records, and appends them in order.
type Writer struct {
	log   Log
	clock env.Clock
	guard *guard.Guard

	// queue holds the chunks that are not yet committed. Only the first is ever in flight.
	queue []*chunk
	// backlog is the memory of the queue.
	//
	// Invariant: 0 <= backlog <= shared.bytes.
	backlog int
	shared  *Backlog
	timer   env.Timer
	// failure, unless nil, is what WhenCommitted gives at once: the queue is stalled, or closed.
	failure error
	closed  bool
}

// Backlog is the memory of the queues of all of a node's writers.
type Backlog struct{ bytes int }

// chunk is the records of one append, and the replies that wait for it.
type chunk struct {
	records  []record.Record
	size     int
	inFlight bool
	waiters  []func(error)
}

// NewWriter makes a writer that appends to log.
func NewWriter(log Log, clock env.Clock, g *guard.Guard, shared *Backlog) *Writer {
	return &Writer{log: log, clock: clock, guard: g, shared: shared}
}

// Write queues records that are committed atomically, and after all that were written before. They
// must be within MaxWriteBytes.
func (w *Writer) Write(records ...record.Record) {
	if w.closed || len(records) == 0 {
		return
	}
	size := Size(records)
	if len(w.queue) == 0 {
		w.clock.Soon(w.appendHead)
	}
	if len(w.queue) == 0 || w.last().inFlight || w.last().size+size > chunkBytes {
		w.queue = append(w.queue, &chunk{})
	}
	last := w.last()
	last.records = append(last.records, records...)
	last.size += size
	w.addBacklog(size + len(records)*recordBytes)
}

func (w *Writer) addBacklog(bytes int) {
	w.backlog += bytes
	w.shared.bytes += bytes
	if w.backlog < 0 || w.backlog > w.shared.bytes {
		assert.Failf("a group shard's backlog is %d bytes, and the node's is %d", w.backlog, w.shared.bytes)
	}
}

func (w *Writer) last() *chunk { return w.queue[len(w.queue)-1] }

// WhenCommitted calls done once all that has been written so far is committed in the log and
// replayed: at once, if it is already. An error leaves the outcome unknown: the writes may still
// take effect, in their order.
func (w *Writer) WhenCommitted(done func(error)) {
	switch {
	case w.failure != nil || len(w.queue) == 0:
		done(w.failure)
	default:
		w.last().waiters = append(w.last().waiters, done)
	}
}

// CheckWritable fails if the queue is stalled, closed or too long, so that a request does not add a
// write that it cannot wait for.
func (w *Writer) CheckWritable() error {
	if w.failure != nil {
		return w.failure
	}
	return w.CheckBacklog()
}

// CheckBacklog fails if the queue is too long to take more.
func (w *Writer) CheckBacklog() error { return w.CheckRoom(0) }

// CheckRoom is CheckBacklog for a write of known size. A short queue takes small writes whatever
// the other shards hold, or one stalled partition would stop all groups.
func (w *Writer) CheckRoom(bytes int) error {
	if w.shared.bytes > maxBacklogBytes && w.backlog+bytes > chunkBytes {
		return errStalled
	}
	return nil
}

// Close drops what is queued and fails all waiters, when the shard is unloaded.
func (w *Writer) Close() {
	w.closed = true
	w.stopTimer()
	w.failWaiters(kerr.NotCoordinator)
	w.queue = nil
	w.addBacklog(-w.backlog)
}

// appendHead appends the first chunk of the queue.
func (w *Writer) appendHead() {
	if w.closed {
		return
	}
	head := w.queue[0]
	head.inFlight = true
	w.timer = w.clock.After(commitTimeout, func() {
		w.guard.Cover(markSlow)
		w.failWaiters(errStalled)
	})
	w.log.Append(head.records, w.handleAppendResult)
}

// handleAppendResult answers the first chunk's waiters and goes on to the next, or retries it.
// Skipping it would leave a hole in the log that memory does not have.
func (w *Writer) handleAppendResult(err error) {
	w.stopTimer()
	switch {
	case w.closed:
	case errors.Is(err, kerr.NotCoordinator):
		w.Close()
	case err != nil:
		w.guard.Cover(markRefused)
		w.timer = w.clock.After(retryBackoff, w.appendHead)
		w.failWaiters(errStalled)
	default:
		head := w.queue[0]
		w.queue[0] = nil
		w.queue, w.failure = w.queue[1:], nil
		w.addBacklog(-head.size - len(head.records)*recordBytes)
		if len(w.queue) > 0 {
			w.clock.Soon(w.appendHead)
		}
		for _, done := range head.waiters {
			done(nil)
		}
	}
}

// failWaiters fails all who wait, and all who come to wait until a chunk is committed.
func (w *Writer) failWaiters(err error) {
	w.failure = err
	var waiters []func(error)
	for _, c := range w.queue {
		waiters, c.waiters = append(waiters, c.waiters...), nil
	}
	for _, done := range waiters {
		done(err)
	}
}

func (w *Writer) stopTimer() {
	if w.timer != nil {
		w.timer.Stop()
		w.timer = nil
	}
}
