package replica

import (
	"slices"

	"quipu/core/base/guard"
	"quipu/core/base/ids"
	"quipu/core/env"
	"quipu/core/replication/isr"
)

var (
	markExcludesSlow = guard.NewMark("replica: a follower that holds up writes is put out of the ISR")
	markDiskStalls   = guard.NewMark("replica: a leader's disk takes no writes")
	markPausing      = guard.NewMark("replica: a leader is paused again and again")
)

const (
	// stallChecks is how often a busy partition is checked within the stall timeout.
	// Checks are counted, not timed, so that a leader which was paused blames nobody.
	stallChecks = 4
	// diskStallChecks is how many a leader waits for its own disk, which is about a broker session.
	// A busy disk takes seconds over an fsync now and then, and an election would not make it quicker.
	diskStallChecks = stallChecks * 3 / 2
)

// stallDetector finds out who holds up a partition's writes, and has the partition go on without
// that node. A node that is only half broken is never fenced: its disk hangs, or some of its
// packets are lost, and the controller still hears it.
//
// When records have waited for the stall timeout, the first of these that fits is done:
//
//	The leader's own disk has not moved.        It steps down.
//	It rejects writes for want of disk space.   It hands over.
//	The ISR can spare the followers at fault.   They are excluded from it.
//	No follower has copied anything.            The leader hands over.
//
// A leader that is itself paused most of the time hands over too. Its writes do end, but
// later than producers wait, and their retries then pile up faster than it can serve them.
type stallDetector struct {
	leader *Leader
	// timer is the next check, while anything waits.
	timer env.Timer
	// acksAllEnd is the end of the writes that have asked for acks=all. Others are no reason
	// to hand over: they succeed here, and would be lost by it.
	acksAllEnd ids.Offset
	// handingOver is set while a successor is being sought.
	handingOver bool

	// The rest describes one wait: for the records below waitEnd, of which
	// those below waitAcksAllEnd had asked for acks=all when it began.
	waitEnd, waitAcksAllEnd ids.Offset
	checks                  int
	// checksWithEnoughCopies counts those at which min.insync.replicas had the records, and only
	// slower replicas were waited for. Where all are slow, it is the load that is at fault.
	checksWithEnoughCopies int
	// checksSinceRejection counts from the last write that lacked replicas or disk space.
	checksSinceRejection int
	disk                 idleCounter
	followers            []idleCounter
}

// idleCounter counts the checks in a row at which an offset has not moved.
type idleCounter struct {
	offset ids.Offset
	checks int
}

func (c *idleCounter) observe(offset ids.Offset) {
	if c.checks++; offset != c.offset {
		*c = idleCounter{offset: offset}
	}
}

func (c *idleCounter) stalled() bool { return c.checks >= stallChecks }

func newStallDetector(l *Leader) stallDetector {
	return stallDetector{leader: l, followers: make([]idleCounter, len(l.followers))}
}

// NoteBlockedOnEpochStart is for a caller that turns requests away until the high watermark reaches
// the epoch's start. That counts as a write that waits, since no real one is offered meanwhile.
func (l *Leader) NoteBlockedOnEpochStart() { l.stall.noteWrite(l.epochStartOffset, AcksAll) }

// noteWrite hears of each write that is appended or awaited.
func (d *stallDetector) noteWrite(next ids.Offset, acks Acks) {
	if acks == AcksAll {
		d.acksAllEnd = max(d.acksAllEnd, next)
	}
	d.start()
}

func (d *stallDetector) noteRejectedWrite() {
	d.start()
	d.checksSinceRejection = 0
}

// start begins a wait for all that is in the log now, unless one is under way.
func (d *stallDetector) start() {
	if d.timer != nil {
		return
	}
	l := d.leader
	d.waitEnd, d.waitAcksAllEnd = l.replica.log.NextOffset(), d.acksAllEnd
	d.checks, d.checksWithEnoughCopies, d.checksSinceRejection = 0, 0, stallChecks
	d.disk = idleCounter{offset: l.replica.log.DurableEndOffset()}
	for i := range d.followers {
		d.followers[i] = idleCounter{offset: l.followers[i].DurableEndOffset}
	}
	d.scheduleCheck()
}

func (d *stallDetector) scheduleCheck() {
	m := d.leader.manager
	d.timer = m.Env.Clock.After(m.Settings.StallTimeout()/stallChecks, d.checkProgress)
}

func (d *stallDetector) stop() {
	if d.timer != nil {
		d.timer.Stop()
	}
}

// checkProgress ends the wait if its records have got through, and otherwise notes who has not moved.
func (d *stallDetector) checkProgress() {
	l, r := d.leader, d.leader.replica
	if d.acksAllEnd > l.epochStartOffset && d.leaderKeepsPausing() {
		l.manager.Guard.Cover(markPausing)
		d.handOver("its process is paused most of the time")
	}
	rejecting := d.checksSinceRejection < stallChecks && (r.underMinISR() || r.checkDiskSpace() != nil)
	// Under the minimum, records wait for as long as the ISR does. Only a new write makes that urgent.
	uncommitted := l.HighWatermark() < d.waitEnd && (!r.underMinISR() || d.checks < stallChecks)
	unsynced := r.log.DurableEndOffset() < d.waitEnd
	if !rejecting && !uncommitted && !unsynced {
		if d.timer = nil; l.HighWatermark() < r.log.NextOffset() && !r.underMinISR() {
			d.start() // for the records that have come since
		}
		return
	}
	d.scheduleCheck()
	d.checksSinceRejection++
	d.disk.observe(r.log.DurableEndOffset())
	copies := 1
	for i := range l.followers {
		f := &l.followers[i]
		if d.followers[i].observe(f.DurableEndOffset); r.inISR(f.Node) && f.DurableEndOffset >= d.waitAcksAllEnd {
			copies++
		}
	}
	if copies >= r.minISR && r.log.DurableEndOffset() >= d.waitAcksAllEnd {
		d.checksWithEnoughCopies++
	}
	if d.checks++; d.checks >= stallChecks {
		d.endStall(rejecting)
	}
}

// leaderKeepsPausing counts only from the election, or a cluster whose every node pauses would do nothing but elect.
func (d *stallDetector) leaderKeepsPausing() bool {
	m := d.leader.manager
	return min(m.Cluster.PausingFor(), m.Env.Clock.Now()-d.leader.electedAt) >= m.Settings.StallTimeout()
}

// endStall carries out the table on [stallDetector].
func (d *stallDetector) endStall(rejecting bool) {
	l, r, m := d.leader, d.leader.replica, d.leader.manager
	switch {
	case d.disk.stalled() && d.disk.offset < d.waitEnd:
		if d.disk.checks >= diskStallChecks {
			m.Guard.Cover(markDiskStalls)
			m.noteStalledDisk(r)
			r.stepDown("its disk takes no writes")
		}
	case rejecting && r.checkDiskSpace() != nil:
		d.handOver("its disk is full")
	case d.excludeSlowFollowers():
	case !rejecting && d.acksAllEnd <= l.HighWatermark(): // no producer is held up
	case slices.ContainsFunc(d.followers, func(c idleCounter) bool { return !c.stalled() }): // some follower does copy
	case m.Cluster.CutOff():
		r.stepDown("its followers copy nothing, and it is cut off from the controller")
	default:
		d.handOver("its followers copy nothing")
	}
}

// excludeSlowFollowers keeps the followers that hold back the high watermark out
// of the ISR for a while, if min.insync.replicas can spare them. It reports whether it did.
func (d *stallDetector) excludeSlowFollowers() bool {
	l, m := d.leader, d.leader.manager
	state := l.isrState()
	var slow []*isr.Follower
	remaining := len(state.ISR)
	for i := range l.followers {
		f := &l.followers[i]
		slowerThanOthers := f.DurableEndOffset < d.waitAcksAllEnd && d.checksWithEnoughCopies >= stallChecks
		stuck := f.DurableEndOffset < d.waitEnd && d.followers[i].stalled()
		if (slowerThanOthers || stuck) && state.WaitsFor(f) {
			if slow = append(slow, f); state.InISR(f.Node) {
				remaining--
			}
		}
	}
	if len(slow) == 0 || remaining < state.MinISR || m.Cluster.CutOff() {
		return false
	}
	for _, f := range slow {
		if !state.IsExcluded(f) {
			duration := f.Exclude(state.Nodes.BrokerEpoch(f.Node), state.Now, m.Settings.StallTimeout())
			m.Guard.Cover(markExcludesSlow)
			m.Env.Clock.After(duration, l.reevaluate)
		}
	}
	l.reevaluate()
	return true
}
