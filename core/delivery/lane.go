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

// lane is the work in one partition, for as long as this worker has it.
type lane[R, O any] struct {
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
	// suspect is set from when a careful attempt is announced until it has ended.
	suspect bool

	// Records below careful go one at a time, and those below wary under short leases.
	careful, wary int64

	sawEnd  bool
	window  int64
	run     *Run[R]
	outputs []O

	// stored is the last checkpoint known to be committed. inDoubt says that a
	// later one may be: it is on its way, or its commit failed.
	stored  Checkpoint
	inDoubt bool
	// haunted says that a commit which failed may yet land, at any time, and take the
	// checkpoint back. Only AtLeastOnce goes on committing after such a one.
	haunted bool
	// writing says that outputs of this lane are in the commit that is out.
	writing   bool
	releasing bool
}

func (m *Machine[R, O]) newLane(partition, source Partition, found Checkpoint) *lane[R, O] {
	l := &lane[R, O]{
		Machine: m, partition: partition, source: source, fetched: found.Offset, stored: found,
		attempts: found.Attempts, deaths: found.Deaths, careful: found.Careful, window: m.policy.leastWindow(),
	}
	// A process that finds its own lease has only been out of its group for a while.
	if found.Owner != m.owner {
		l.careful, l.wary = max(l.careful, min(found.Lease, found.Offset+maxCareful)), found.Lease
		if found.Running {
			l.deaths++
		}
		l.stored.Lease = found.Offset // that lease was not ours
	}
	if m.policy.Mode == AtMostOnce {
		l.careful, l.wary, l.attempts, l.deaths = 0, 0, 0, 0
	}
	return l
}

// position is the offset of the first record that is not finished.
func (l *lane[R, O]) position() int64 {
	if len(l.queue) > 0 {
		return l.records.Offset(l.queue[0])
	}
	return l.fetched
}

func (l *lane[R, O]) take(records []R, next, end int64) {
	before := l.position()
	l.queue, l.fetched = append(l.queue, records...), max(l.fetched, next)
	if l.position() != before {
		l.attempts, l.deaths = 0, 0 // they were about a record that is gone
	}
	if !l.sawEnd {
		// Nobody died of a record that did not exist yet.
		l.sawEnd, l.careful = true, min(l.careful, end)
	}
	if len(l.queue) > 0 && l.deaths >= l.policy.Attempts && l.run == nil && !l.suspect {
		l.giveUp(killedReason)
	}
}

const killedReason = "the worker's process ended each time that it ran this record"

// advance finishes the first n records.
func (l *lane[R, O]) advance(n int) {
	if n > 0 {
		clear(l.queue[:n])
		l.queue, l.attempts, l.deaths, l.retryAt = l.queue[n:], 0, 0, 0
	}
}

func (l *lane[R, O]) giveUp(reason string) {
	l.outputs = append(l.outputs, l.records.DeadLetter(l.queue[0], l.attempts, reason))
	l.advance(1)
}

func (l *lane[R, O]) finish(result Result[O], now time.Duration) {
	if l.suspect {
		l.suspect = false
		l.attempts-- // it was counted beforehand, and is counted below if it was made
	}
	if result.Done > 0 {
		l.window = l.policy.nextWindow(l.window, result.Done, now-l.run.started)
	}
	if l.position() < l.wary {
		l.window = min(l.window, maxCareful)
	}
	l.run, l.outputs = nil, append(l.outputs, result.Outputs...)
	l.advance(result.Done)
	if result.Failure == nil {
		return
	}
	l.attempts, l.deaths = l.attempts+1, 0
	if result.Failure.Permanent || l.attempts >= l.policy.Attempts || l.policy.Mode == AtMostOnce {
		l.giveUp(result.Failure.Reason)
	} else {
		l.retryAt = now + l.policy.pause(l.attempts)
	}
}

func (l *lane[R, O]) isCareful() bool { return l.position() < l.careful }

// isReady reports whether the first record could be started, as far as the lane
// itself is concerned.
func (l *lane[R, O]) isReady(now time.Duration) bool {
	// Records that are claimed must be processed, since nobody else ever will.
	wanted := !l.releasing || l.policy.Mode == AtMostOnce && !l.halted
	// Outputs pile up no further than one commit's worth behind another's.
	backedUp := l.writing && len(l.outputs) > 0
	return wanted && !backedUp && l.run == nil && len(l.queue) > 0 && now >= l.retryAt
}

// allowed is the records that what is stored lets this worker start.
func (l *lane[R, O]) allowed() []R {
	limit := l.stored.Lease
	if l.policy.Mode == AtMostOnce {
		limit = l.stored.Offset
	}
	n := sort.Search(len(l.queue), func(i int) bool { return l.records.Offset(l.queue[i]) >= limit })
	return l.queue[:n:n]
}

// checkpoint is what the lane would have stored now.
func (l *lane[R, O]) checkpoint() Checkpoint {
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
	c := Checkpoint{Offset: at, Lease: at, Attempts: l.attempts, Deaths: l.deaths, Running: l.suspect, Owner: l.owner}
	switch {
	case l.isCareful():
		c.Careful = l.careful
	case l.run != nil && l.releasing:
		c.Lease = l.stored.Lease
	case !l.releasing:
		c.Lease = max(l.stored.Lease, at+l.window)
	}
	return c
}

// need is how much a lane wants a commit.
type need uint8

const (
	none need = iota
	eventually
	atOnce
)

func (l *lane[R, O]) need() need {
	want, at := l.checkpoint(), l.position()
	untouched := !l.sawEnd && !l.inDoubt // whatever was found still says it all
	same := want.Offset == l.stored.Offset && want.Lease == l.stored.Lease && want.Attempts == l.stored.Attempts && want.Running == l.stored.Running
	switch {
	case len(l.outputs) > 0, l.inDoubt:
		return atOnce
	case untouched, same && !l.suspect, want == l.stored:
		return none
	case l.releasing, l.suspect, l.ownsMark():
		return atOnce
	case l.policy.Mode == AtMostOnce:
		if len(l.queue) > 0 && l.stored.Offset-at <= l.window/2 {
			return atOnce
		}
		if len(l.queue) > 0 {
			return none // claiming early would only put more at risk
		}
	case len(l.queue) > 0 && !l.isCareful() && l.stored.Lease-at <= l.window/2:
		return atOnce
	}
	return eventually
}

// ownsMark reports whether the stored checkpoint blames this process's death on a record.
func (l *lane[R, O]) ownsMark() bool { return l.stored.Running && l.stored.Owner == l.owner }
