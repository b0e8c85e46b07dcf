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

// partitionState is the work in one partition, for as long as this worker has it.
type partitionState[R, O any] struct {
	*Machine[R, O]
	// source is where its records first were. That is partition itself, unless they are replays.
	partition, source Partition

	// queue is the records not yet finished, and fetched the offset after all
	// that has been fetched, some of which may have been no records to process.
	queue   []R
	fetched int64
	// These are about the first record of the queue.
	attempts, deaths int
	retryAt          time.Duration
	// attemptAnnounced is set from when a careful attempt is announced until it has ended.
	attemptAnnounced bool

	// Records below careful go one at a time, and those below wary under short leases.
	isolateBelow, shortLeaseBelow int64

	fetchedOnce bool
	window      int64
	run         *Run[R]
	outputs     []O

	// stored is the last checkpoint known to be committed. commitUnconfirmed says that a
	// later one may be: it is on its way, or its commit failed.
	stored            Checkpoint
	commitUnconfirmed bool
	// lateCommitPossible says that a commit which failed may yet land, at any time, and take the
	// checkpoint back. Only AtLeastOnce goes on committing after such a one.
	lateCommitPossible bool
	// writing says that outputs of this lane are in the commit that is out.
	writing   bool
	releasing bool
}

func (m *Machine[R, O]) newPartitionState(partition, source Partition, found Checkpoint) *partitionState[R, O] {
	l := &partitionState[R, O]{
		Machine: m, partition: partition, source: source, fetched: found.Offset, stored: found,
		attempts: found.Attempts, deaths: found.Deaths, isolateBelow: found.IsolateBelow, window: m.policy.minWindow(),
	}
	// A process that finds its own lease has only been out of its group for a while.
	if found.Owner != m.owner {
		l.isolateBelow, l.shortLeaseBelow = max(l.isolateBelow, min(found.Lease, found.Offset+maxIsolated)), found.Lease
		if found.Running {
			l.deaths++
		}
		l.stored.Lease = found.Offset // that lease was not ours
	}
	if m.policy.Mode == AtMostOnce {
		l.isolateBelow, l.shortLeaseBelow, l.attempts, l.deaths = 0, 0, 0, 0
	}
	return l
}

// position is the offset of the first record that is not finished.
func (l *partitionState[R, O]) position() int64 {
	if len(l.queue) > 0 {
		return l.records.Offset(l.queue[0])
	}
	return l.fetched
}

func (l *partitionState[R, O]) enqueue(records []R, next, end int64) {
	before := l.position()
	l.queue, l.fetched = append(l.queue, records...), max(l.fetched, next)
	if l.position() != before {
		l.attempts, l.deaths = 0, 0 // they were about a record that is gone
	}
	if !l.fetchedOnce {
		// Nobody died of a record that did not exist yet.
		l.fetchedOnce, l.isolateBelow = true, min(l.isolateBelow, end)
	}
	if len(l.queue) > 0 && l.deaths >= l.policy.Attempts && l.run == nil && !l.attemptAnnounced {
		l.deadLetterFirst(killedReason)
	}
}

const killedReason = "the worker's process ended each time that it ran this record"

// advance finishes the first n records.
func (l *partitionState[R, O]) advance(n int) {
	if n > 0 {
		clear(l.queue[:n])
		l.queue, l.attempts, l.deaths, l.retryAt = l.queue[n:], 0, 0, 0
	}
}

func (l *partitionState[R, O]) deadLetterFirst(reason string) {
	l.outputs = append(l.outputs, l.records.DeadLetter(l.queue[0], l.attempts, reason))
	l.advance(1)
}

func (l *partitionState[R, O]) finishRun(result Result[O], now time.Duration) {
	if l.attemptAnnounced {
		l.attemptAnnounced = false
		l.attempts-- // it was counted beforehand, and is counted below if it was made
	}
	if result.Done > 0 {
		l.window = l.policy.nextWindow(l.window, result.Done, now-l.run.started)
	}
	if l.position() < l.shortLeaseBelow {
		l.window = min(l.window, maxIsolated)
	}
	l.run, l.outputs = nil, append(l.outputs, result.Outputs...)
	l.advance(result.Done)
	if result.Failure == nil {
		return
	}
	l.attempts, l.deaths = l.attempts+1, 0
	if result.Failure.Permanent || l.attempts >= l.policy.Attempts || l.policy.Mode == AtMostOnce {
		l.deadLetterFirst(result.Failure.Reason)
	} else {
		l.retryAt = now + l.policy.backoffAfter(l.attempts)
	}
}

func (l *partitionState[R, O]) needsIsolation() bool { return l.position() < l.isolateBelow }

// isReady reports whether the first record could be started, as far as the lane
// itself is concerned.
func (l *partitionState[R, O]) isReady(now time.Duration) bool {
	// Records that are claimed must be processed, since nobody else ever will.
	wanted := !l.releasing || l.policy.Mode == AtMostOnce && !l.halted
	// Outputs pile up no further than one commit's worth behind another's.
	backedUp := l.writing && len(l.outputs) > 0
	return wanted && !backedUp && l.run == nil && len(l.queue) > 0 && now >= l.retryAt
}

// startableRecords is the records that what is stored lets this worker start.
func (l *partitionState[R, O]) startableRecords() []R {
	limit := l.stored.Lease
	if l.policy.Mode == AtMostOnce {
		limit = l.stored.Offset
	}
	n := sort.Search(len(l.queue), func(i int) bool { return l.records.Offset(l.queue[i]) >= limit })
	return l.queue[:n:n]
}

// checkpoint is what the lane would have stored now.
func (l *partitionState[R, O]) checkpoint() Checkpoint {
	at := l.position()
	if l.policy.Mode == AtMostOnce {
		if !l.releasing {
			at = min(at+l.window, l.fetched)
		}
		if !l.halted || l.run != nil { // a halted worker gives back what it claimed and never started
			at = max(at, l.stored.Offset)
		}
		return Checkpoint{Offset: at, Lease: at}
	}
	c := Checkpoint{Offset: at, Lease: at, Attempts: l.attempts, Deaths: l.deaths, Running: l.attemptAnnounced, Owner: l.owner}
	switch {
	case l.needsIsolation():
		c.IsolateBelow = l.isolateBelow
	case l.run != nil && l.releasing:
		c.Lease = l.stored.Lease
	case !l.releasing:
		c.Lease = max(l.stored.Lease, at+l.window)
	}
	return c
}

// urgency is how much a lane wants a commit.
type urgency uint8

const (
	commitNever urgency = iota
	commitEventually
	commitNow
)

func (l *partitionState[R, O]) commitUrgency() urgency {
	want, at := l.checkpoint(), l.position()
	untouched := !l.fetchedOnce && !l.commitUnconfirmed // whatever was found still says it all
	same := want.Offset == l.stored.Offset && want.Lease == l.stored.Lease && want.Attempts == l.stored.Attempts && want.Running == l.stored.Running
	switch {
	case len(l.outputs) > 0, l.commitUnconfirmed:
		return commitNow
	case untouched, same && !l.attemptAnnounced, want == l.stored:
		return commitNever
	case l.releasing, l.attemptAnnounced, l.storedAsRunning():
		return commitNow
	case l.policy.Mode == AtMostOnce:
		if len(l.queue) > 0 && l.stored.Offset-at <= l.window/2 {
			return commitNow
		}
		if len(l.queue) > 0 {
			return commitNever // claiming early would only put more at risk
		}
	case len(l.queue) > 0 && !l.needsIsolation() && l.stored.Lease-at <= l.window/2:
		return commitNow
	}
	return commitEventually
}

// storedAsRunning reports whether the stored checkpoint blames this process's death on a record.
func (l *partitionState[R, O]) storedAsRunning() bool {
	return l.stored.Running && l.stored.Owner == l.owner
}
