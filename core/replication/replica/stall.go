package replica

import (
	"slices"

	"quipu/core/base/guard"
	"quipu/core/base/ids"
	"quipu/core/env"
)

var (
	markDropsSlow  = guard.NewMark("replica: a follower that holds up writes is put out of the ISR")
	markDiskStalls = guard.NewMark("replica: a leader's disk takes no writes")
	markPausing    = guard.NewMark("replica: a leader is paused again and again")
)

const (
	// stallLooks is how often a busy partition is looked at within the stall timeout.
	// Looks are counted, not timed, so that a leader which was paused blames nobody.
	stallLooks = 4
	// diskLooks is how many a leader waits for its own disk, which is about a session. A busy
	// disk takes seconds over a sync now and then, and an election would not make it quicker.
	diskLooks = stallLooks * 3 / 2
	// A follower that is put out again and again stays out twice as long each time, up to this many doublings.
	maxDoublings = 3
)

// stallWatch finds out who holds up a partition's writes, and has the partition go on without
// that node. A node that is only half broken is never fenced: its disk hangs, or some of its
// packets are lost, and the controller still hears it.
//
// When records have waited for the stall timeout, the first of these that fits is done:
//
//	The leader's own disk has not moved.        It steps down.
//	The ISR can spare the followers at fault.   They are put out of it.
//	No follower has copied anything.            The leader hands over.
//
// A leader that is itself paused most of the time hands over too. Its writes do end, but
// later than producers wait, and their retries then pile up faster than it can serve them.
type stallWatch struct {
	leader *Leader
	// timer is the next look, while anything waits.
	timer env.Timer
	// owed is the end of the writes that have asked for AcksAll. Others are no reason
	// to hand over: they succeed here, and would be lost by it.
	owed ids.Offset
	// The wait began this many looks ago, for the records below end. Those below awaited were owed then.
	looks        int
	end, awaited ids.Offset
	// needless counts the looks at which min.insync.replicas had those, and only slower ones were waited for.
	// Where all replicas are slow, it is the load that is at fault.
	needless int
	// sinceRefusal counts the looks since a write was refused for want of replicas or of room.
	sinceRefusal int
	disk         idleness
	// handingOver is set while a successor is being sought.
	handingOver bool
}

// idleness counts the looks in a row at which an offset has not moved.
type idleness struct {
	at    ids.Offset
	looks int
}

func (i *idleness) look(at ids.Offset) {
	if i.looks++; at != i.at {
		*i = idleness{at: at}
	}
}

func (i *idleness) stalled() bool { return i.looks >= stallLooks }

// written hears of each write that is appended or awaited.
func (w *stallWatch) written(next ids.Offset, acks Acks) {
	if acks == AcksAll {
		w.owed = max(w.owed, next)
	}
	w.start()
}

func (w *stallWatch) writeRefused() {
	w.start()
	w.sinceRefusal = 0
}

// NoteBlockedOnEpochStart is for one who turns requests away until the records of earlier
// epochs are committed. That counts as a write that waits, since none is offered meanwhile.
func (l *Leader) NoteBlockedOnEpochStart() { l.stall.written(l.epochStart, AcksAll) }

func (w *stallWatch) start() {
	if w.timer != nil {
		return
	}
	l := w.leader
	w.looks, w.end, w.awaited, w.sinceRefusal = 0, l.replica.log.NextOffset(), w.owed, stallLooks
	w.needless, w.disk = 0, idleness{at: l.replica.log.DurableEndOffset()}
	for _, p := range l.followers {
		p.idle = idleness{at: p.end}
	}
	w.planLook()
}

func (w *stallWatch) planLook() {
	set := w.leader.replica.set
	w.timer = set.Env.Clock.After(set.Settings.StallTimeout()/stallLooks, w.look)
}

func (w *stallWatch) stop() {
	if w.timer != nil {
		w.timer.Stop()
	}
}

func (w *stallWatch) look() {
	l, r := w.leader, w.leader.replica
	if w.owed > l.epochStart && l.keepsPausing() {
		r.set.Guard.Reach(markPausing)
		w.handOver("its process is paused most of the time")
	}
	refusing := w.sinceRefusal < stallLooks && (l.isr.underMinimum() || r.room() != nil)
	// Under the minimum, records wait for as long as the ISR does. Only a new write makes that urgent.
	waiting := l.HighWatermark() < w.end && (!l.isr.underMinimum() || w.looks < stallLooks) || r.log.DurableEndOffset() < w.end
	if !waiting && !refusing {
		if w.timer = nil; l.HighWatermark() < r.log.NextOffset() && !l.isr.underMinimum() {
			w.start()
		}
		return
	}
	w.planLook()
	w.sinceRefusal++
	w.disk.look(r.log.DurableEndOffset())
	copies := 1
	for _, p := range l.followers {
		if p.idle.look(p.end); l.isr.has(p.node) && p.end >= w.awaited {
			copies++
		}
	}
	if copies >= r.minISR && r.log.DurableEndOffset() >= w.awaited {
		w.needless++
	}
	if w.looks++; w.looks >= stallLooks {
		w.endStall(refusing)
	}
}

// keepsPausing counts only from the election, or a cluster whose every node pauses would do nothing but elect.
func (l *Leader) keepsPausing() bool {
	set := l.replica.set
	return min(set.Cluster.PausingFor(), set.Env.Clock.Now()-l.electedAt) >= set.Settings.StallTimeout()
}

func (w *stallWatch) endStall(refusing bool) {
	l, r := w.leader, w.leader.replica
	switch {
	case w.disk.stalled() && w.disk.at < w.end:
		if w.disk.looks >= diskLooks {
			r.set.Guard.Reach(markDiskStalls)
			r.set.noteStalledDisk(r)
			r.stepDown("its disk takes no writes")
		}
	case refusing && r.room() != nil:
		w.handOver("its disk is full")
	case w.dropSlowFollowers():
	case !refusing && w.owed <= l.HighWatermark() || slices.ContainsFunc(l.followers, func(p *progress) bool { return !p.idle.stalled() }):
	case r.set.Cluster.CutOff():
		r.stepDown("its followers copy nothing, and it is cut off from the controller")
	default:
		w.handOver("its followers copy nothing")
	}
}

// dropSlowFollowers reports whether the followers that hold up the watermark are on their way out.
func (w *stallWatch) dropSlowFollowers() bool {
	l, r := w.leader, w.leader.replica
	var slow []*progress
	left := len(r.state.ISR)
	for _, p := range l.followers {
		late := p.end < w.awaited && w.needless >= stallLooks || p.end < w.end && p.idle.stalled()
		if late && (l.isr.mustWaitFor(p.node) || l.isr.nearlyIn(p)) {
			if slow = append(slow, p); l.isr.has(p.node) {
				left--
			}
		}
	}
	if len(slow) == 0 || left < r.minISR || r.set.Cluster.CutOff() {
		return false
	}
	for _, p := range slow {
		l.isr.keepOut(p)
	}
	l.review()
	return true
}

// keepOut puts a follower out of the ISR for a while. It has all below the watermark, so
// it would otherwise join again at its next fetch, and hold up the next write as well.
func (k *isrKeeper) keepOut(p *progress) {
	set := k.leader.replica.set
	now, rest := set.Env.Clock.Now(), set.Settings.StallTimeout()
	if k.keptOut(p) {
		return
	}
	if p.timesOut++; now > p.outUntil+rest<<maxDoublings {
		p.timesOut = 0
	}
	rest <<= min(p.timesOut, maxDoublings)
	p.outUntil, p.outRun = now+rest, set.Cluster.Image().BrokerEpoch(p.node)
	set.Guard.Reach(markDropsSlow)
	set.Env.Clock.After(rest, k.leader.review)
}

// keptOut reports that the ISR is to do without a follower, if it can. A restart ends that.
func (k *isrKeeper) keptOut(p *progress) bool {
	set := k.leader.replica.set
	return set.Env.Clock.Now() < p.outUntil && p.outRun == set.Cluster.Image().BrokerEpoch(p.node)
}
