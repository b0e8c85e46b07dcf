package delivery

import (
	"sort"
	"time"
)

// Partition names a partition.
type Partition struct {
	Topic string
	Index int32
}

// partitionState is the work in one partition, for as long as it is assigned to this worker.
type partitionState[R, O any] struct {
	*Machine[R, O]
	// source is the partition that the records first came from. That is partition itself, unless they
	// are replays.
	partition, source Partition

	// queue is the records not yet finished, and fetched the offset after all
	// that has been fetched, some of which may have been no records to process.
	queue   []R
	fetched int64
	// These are about the first record of the queue.
	attempts, deaths int
	retryAt          time.Duration
	// attemptAnnounced is set from when an isolated attempt is put in the checkpoint until it has
	// ended.
	attemptAnnounced bool

	// Records below isolateBelow run in isolation, and those below shortLeaseBelow under short leases.
	isolateBelow, shortLeaseBelow int64

	// fetchedOnce says that a fetch has told the log's end, and window is the size of the next lease
	// or claim.
	fetchedOnce bool
	window      int64
	run         *Run[R]
	outputs     []O

	// stored is the last checkpoint known to be committed. commitUnconfirmed says that a later one may
	// be too: its commit is in flight, or failed with an unknown outcome.
	stored            Checkpoint
	commitUnconfirmed bool
	// lateCommitPossible says that a failed commit may still arrive, at any time, and overwrite a
	// newer checkpoint. Only AtLeastOnce goes on committing after such a failure.
	lateCommitPossible bool
	// writing says that outputs of this partition are in the commit that is in flight.
	writing   bool
	releasing bool
}

// newPartitionState starts from a committed checkpoint. Another process's lease means that it died
// on one of those records, so they are isolated.
func (m *Machine[R, O]) newPartitionState(partition, source Partition, found Checkpoint) *partitionState[R, O] {
	ps := &partitionState[R, O]{
		Machine: m, partition: partition, source: source, fetched: found.Offset, stored: found,
		attempts: found.Attempts, deaths: found.Deaths, isolateBelow: found.IsolateBelow, window: m.policy.minWindow(),
	}
	// A process that finds its own lease did not die: it was only out of its group for a while.
	if found.Owner != m.owner {
		ps.isolateBelow, ps.shortLeaseBelow = max(ps.isolateBelow, min(found.Lease, found.Offset+maxIsolated)), found.Lease
		if found.Running {
			ps.deaths++
		}
		ps.stored.Lease = found.Offset // another process's lease does not let this one start records
	}
	if m.policy.Mode == AtMostOnce {
		ps.isolateBelow, ps.shortLeaseBelow, ps.attempts, ps.deaths = 0, 0, 0, 0
	}
	return ps
}

// position is the offset of the first record that is not finished.
func (ps *partitionState[R, O]) position() int64 {
	if len(ps.queue) > 0 {
		return ps.records.Offset(ps.queue[0])
	}
	return ps.fetched
}

// enqueue adds fetched records. If the first has killed as many processes as it has attempts, it
// becomes a dead letter without running again.
func (ps *partitionState[R, O]) enqueue(records []R, next, end int64) {
	before := ps.position()
	ps.queue, ps.fetched = append(ps.queue, records...), max(ps.fetched, next)
	if ps.position() != before {
		ps.attempts, ps.deaths = 0, 0 // the record that they counted has been deleted
	}
	if !ps.fetchedOnce {
		// A record that did not exist yet cannot have killed the last worker.
		ps.fetchedOnce, ps.isolateBelow = true, min(ps.isolateBelow, end)
	}
	if len(ps.queue) > 0 && ps.deaths >= ps.policy.Attempts && ps.run == nil && !ps.attemptAnnounced {
		ps.deadLetterFirst(KilledReason)
	}
}

// KilledReason is the reason in the dead letter of a record that kills its workers.
const KilledReason = "the worker's process ended each time that it ran this record"

// advance finishes the first n records.
func (ps *partitionState[R, O]) advance(n int) {
	if n > 0 {
		clear(ps.queue[:n])
		ps.queue, ps.attempts, ps.deaths, ps.retryAt = ps.queue[n:], 0, 0, 0
	}
}

// deadLetterFirst makes the first record a dead letter, and moves past it.
func (ps *partitionState[R, O]) deadLetterFirst(reason string) {
	ps.outputs = append(ps.outputs, ps.records.DeadLetter(ps.queue[0], ps.attempts, reason))
	ps.advance(1)
}

// finishRun applies a run's result. A failed record is retried after a backoff, or becomes a dead
// letter if it has no attempts left.
func (ps *partitionState[R, O]) finishRun(result Result[O], now time.Duration) {
	if ps.attemptAnnounced {
		ps.attemptAnnounced = false
		ps.attempts-- // the announcement counted it, and a failure is counted again below
	}
	if result.Done > 0 {
		ps.window = ps.policy.nextWindow(ps.window, result.Done, now-ps.run.started)
	}
	if ps.position() < ps.shortLeaseBelow {
		ps.window = min(ps.window, maxIsolated)
	}
	ps.run, ps.outputs = nil, append(ps.outputs, result.Outputs...)
	ps.advance(result.Done)
	if result.Failure == nil {
		return
	}
	ps.attempts, ps.deaths = ps.attempts+1, 0
	if ps.policy.GivesUp(ps.attempts, result.Failure.Permanent) {
		ps.deadLetterFirst(result.Failure.Reason)
	} else {
		ps.retryAt = now + ps.policy.BackoffAfter(ps.attempts)
	}
}

func (ps *partitionState[R, O]) needsIsolation() bool { return ps.position() < ps.isolateBelow }

// isReady reports whether the first record could be started, leaving aside the lease and other
// partitions.
func (ps *partitionState[R, O]) isReady(now time.Duration) bool {
	// Records that are claimed must be processed, since nobody else ever will.
	wanted := !ps.releasing || ps.policy.Mode == AtMostOnce && !ps.halted
	// While one commit writes outputs, only one more run's outputs may wait behind it. That bounds
	// their memory.
	backedUp := ps.writing && len(ps.outputs) > 0
	return wanted && !backedUp && ps.run == nil && len(ps.queue) > 0 && now >= ps.retryAt
}

// startableRecords gives the queued records that the stored checkpoint lets this worker start:
// those within its lease, or in AtMostOnce those below the committed offset.
func (ps *partitionState[R, O]) startableRecords() []R {
	limit := ps.stored.Lease
	if ps.policy.Mode == AtMostOnce {
		limit = ps.stored.Offset
	}
	n := sort.Search(len(ps.queue), func(i int) bool { return ps.records.Offset(ps.queue[i]) >= limit })
	return ps.queue[:n:n]
}

// checkpoint is what a commit would store for the partition now.
func (ps *partitionState[R, O]) checkpoint() Checkpoint {
	at := ps.position()
	if ps.policy.Mode == AtMostOnce {
		if !ps.releasing {
			at = min(at+ps.window, ps.fetched)
		}
		if !ps.halted || ps.run != nil { // a halted worker gives back what it claimed and never started
			at = max(at, ps.stored.Offset)
		}
		return Checkpoint{Offset: at, Lease: at}
	}
	c := Checkpoint{Offset: at, Lease: at, Attempts: ps.attempts, Deaths: ps.deaths, Running: ps.attemptAnnounced, Owner: ps.owner}
	switch {
	case ps.needsIsolation():
		c.IsolateBelow = ps.isolateBelow
	case ps.run != nil && ps.releasing:
		c.Lease = ps.stored.Lease
	case !ps.releasing:
		c.Lease = max(ps.stored.Lease, at+ps.window)
	}
	return c
}

// urgency says how soon a partition needs a commit.
type urgency uint8

const (
	commitNever urgency = iota
	commitEventually
	commitNow
)

// commitUrgency asks for a commit at once if outputs, a release or an isolated attempt wait for it,
// or the lease or claim is half used. Plain progress can wait for CommitInterval.
func (ps *partitionState[R, O]) commitUrgency() urgency {
	want, at := ps.checkpoint(), ps.position()
	// Nothing has happened since the checkpoint was loaded. But one that this process left as running must be
	// replaced, or the next owner would count a death against a record that was not running.
	untouched := !ps.fetchedOnce && !ps.commitUnconfirmed && !ps.storedAsRunning()
	same := want.Offset == ps.stored.Offset && want.Lease == ps.stored.Lease && want.Attempts == ps.stored.Attempts && want.Running == ps.stored.Running
	switch {
	case len(ps.outputs) > 0, ps.commitUnconfirmed:
		return commitNow
	case untouched, same && !ps.attemptAnnounced, want == ps.stored:
		return commitNever
	case ps.releasing, ps.attemptAnnounced, ps.storedAsRunning():
		return commitNow
	case ps.policy.Mode == AtMostOnce:
		if len(ps.queue) > 0 && ps.stored.Offset-at <= ps.window/2 {
			return commitNow
		}
		if len(ps.queue) > 0 {
			return commitNever // a crash loses what is claimed, so claim no earlier than needed
		}
	case len(ps.queue) > 0 && !ps.needsIsolation() && ps.stored.Lease-at <= ps.window/2:
		return commitNow
	}
	return commitEventually
}

// storedAsRunning reports whether the stored checkpoint says that this process is running an
// isolated record. A crash now would be counted against that record.
func (ps *partitionState[R, O]) storedAsRunning() bool {
	return ps.stored.Running && ps.stored.Owner == ps.owner
}
