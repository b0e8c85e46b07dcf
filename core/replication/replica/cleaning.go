package replica

import (
	"slices"
	"time"

	"quipu/core/base/guard"
	"quipu/core/base/ids"
)

var (
	markBehindStart = guard.NewMark("replica: a follower has fallen behind the leader's oldest segment")
	markStaleReturn = guard.NewMark("replica: a stale replica returns, and must discard its log")
)

// cleaning is a leader's part in making old records go from every replica alike.
// Each replica runs retention and compaction by itself; the leader passes on its
// start, and how far all of them have compacted.
type cleaning struct {
	leader *Leader
	// start is the log's start as last announced.
	start ids.Offset
	// promised is the start that a client may have been told is final. A follower
	// joins the ISR only once its own is there, or records could come back.
	promised ids.Offset
	trimmer  trimmer
	// byAll is the least that any replica has compacted. A tombstone or a marker
	// above it must stay, since some replica still holds what it cancels.
	byAll ids.Offset
}

// trimmer moves a log's start, and knows how much of the move is durable.
type trimmer struct{ asked, durable ids.Offset }

func (t *trimmer) trim(r *Replica, offset ids.Offset) {
	if offset = min(offset, r.log.HighWatermark()); offset <= t.asked {
		return
	}
	t.asked = offset
	r.log.AdvanceLogStartOffset(offset, func(err error) {
		if err != nil {
			t.asked = t.durable
			r.set.Env.Clock.After(retryDelay, r.act)
			return
		}
		t.durable = max(t.durable, offset)
		r.set.Env.Clock.Soon(r.act)
	})
}

// DeleteRecords moves the start up to an offset at or below the high watermark.
// It tells the waiter when no in-sync replica can show the records again.
func (l *Leader) DeleteRecords(offset ids.Offset, deadline time.Duration, waiter Waiter) {
	l.cleaning.promised = max(l.cleaning.promised, offset)
	l.waiters.add(deleted, wait{next: offset, deadline: deadline, waiter: waiter})
	l.cleaning.review()
}

func (c *cleaning) review() {
	l, r := c.leader, c.leader.replica
	c.trimmer.trim(r, c.promised)
	start, byAll := c.trimmer.durable, r.log.FirstDirtyOffset()
	for _, p := range l.followers {
		if l.isr.mustWaitFor(p.node) {
			start = min(start, p.start)
		}
		if !p.excused {
			byAll = min(byAll, p.cleaned)
		}
	}
	if byAll != c.byAll || r.log.LogStartOffset() != c.start {
		c.byAll, c.start = byAll, r.log.LogStartOffset()
		r.log.SetMinFirstDirtyOffset(byAll)
		l.announce()
	}
	l.waiters.release(deleted, start)
}

// lost notes that a follower's link is gone.
func (c *cleaning) lost(node ids.Node) {
	l := c.leader
	for _, p := range l.followers {
		if p.node == node && !l.isr.mustWaitFor(node) {
			p.excused = slices.Contains(l.replica.state.Stale, node)
		}
	}
}

// mustStartOver reports whether a follower cannot go on from where it is.
func (c *cleaning) mustStartOver(p *progress, at position) bool {
	r := c.leader.replica
	if oldest := r.log.OldestBaseOffset(); at.End < oldest || at.LastEpoch == ids.NoEpoch && at.End != oldest {
		r.set.Guard.Reach(markBehindStart)
		return true
	}
	// Tombstones did not wait for an excused replica, so it may hold values that
	// nothing will ever cancel. Where there are none, one fresh start is enough.
	compacted := r.settings.Compact || r.log.FirstDirtyOffset() > 0 || r.log.GapsBelow() > 0
	if p.excused && !at.Empty && (compacted || !at.StartedOver) {
		r.set.Guard.Reach(markStaleReturn)
		return true
	}
	return false
}

// sendOrigin answers a fetch with the place at which to begin again.
func (c *cleaning) sendOrigin(f *fetch) {
	l := c.leader
	f.busy = true
	l.replica.log.OldestSnapshot(func(base ids.Offset, snapshot []byte, err error) {
		wanted := func() bool { return !l.resigned && f.feed.fetches[l.replica.id] == f }
		if !wanted() {
			return
		}
		if err == nil {
			f.feed.send(reply{Serial: f.Serial, StartOver: &origin{Base: base, Snapshot: snapshot}})
			return
		}
		l.replica.set.Env.Clock.After(retryDelay, func() {
			if wanted() {
				c.sendOrigin(f)
			}
		})
	})
}
