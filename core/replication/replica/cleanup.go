package replica

import (
	"slices"
	"time"

	"quipu/core/base/ids"
)

// cleanup is a leader's part in making old records go from every replica alike. Each
// replica runs retention and the log cleaner by itself; the leader passes on its
// log start offset, and how far all of them have compacted.
type cleanup struct {
	leader   *Leader
	logStart logStartAdvancer
	// promisedLogStart is the log start offset that a client may have been told is final. A
	// follower joins the ISR only once its own is there, or records could come back.
	promisedLogStart ids.Offset
	// publishedLogStart is the log start offset that followers are sent.
	publishedLogStart ids.Offset
	// minFirstDirty is the least first dirty offset of any replica. A tombstone or a transaction
	// marker above it must stay, since some replica still holds the records that it is about.
	minFirstDirty ids.Offset
	followers     []followerCleanup
}

type followerCleanup struct {
	firstDirtyOffset ids.Offset
	// ignored is set while the follower is stale by the metadata, and is not fetching.
	// Tombstones do not wait for it, so it has to discard its log when it returns.
	ignored bool
}

func newCleanup(l *Leader) cleanup {
	start := l.replica.log.LogStartOffset()
	c := cleanup{leader: l, promisedLogStart: start, publishedLogStart: start, followers: make([]followerCleanup, len(l.followers))}
	for i := range c.followers {
		c.followers[i].ignored = slices.Contains(l.replica.state.Stale, l.followers[i].Node)
	}
	return c
}

// DeleteRecords advances the log start offset to an offset at or below the high watermark
// (KIP-107). It completes the waiter when no electable replica can show the records again.
func (l *Leader) DeleteRecords(offset ids.Offset, deadline time.Duration, waiter Waiter) {
	l.cleanup.promisedLogStart = max(l.cleanup.promisedLogStart, offset)
	l.purgatory.add(untilDeleted, delayedOperation{offset: offset, deadline: deadline, waiter: waiter})
	l.cleanup.update()
}

// update works out how far all replicas have deleted and compacted, and tells those who wait for that.
func (c *cleanup) update() {
	l, r := c.leader, c.leader.replica
	c.logStart.advance(r, c.promisedLogStart)
	state := l.isrState()
	lowWatermark, minFirstDirty := c.logStart.durable, r.log.FirstDirtyOffset()
	for i, f := range c.followers {
		if state.InMaximalISR(l.followers[i].Node) {
			lowWatermark = min(lowWatermark, l.followers[i].LogStartOffset)
		}
		if !f.ignored {
			minFirstDirty = min(minFirstDirty, f.firstDirtyOffset)
		}
	}
	if minFirstDirty != c.minFirstDirty || r.log.LogStartOffset() != c.publishedLogStart {
		c.minFirstDirty, c.publishedLogStart = minFirstDirty, r.log.LogStartOffset()
		r.log.SetMinFirstDirtyOffset(minFirstDirty)
		l.publishOffsets()
	}
	// Under the minimum ISR, a replica outside it may be elected (KIP-966), and would show the records again.
	if !r.underMinISR() {
		l.purgatory.completeUpTo(untilDeleted, lowWatermark)
	}
}

func (c *cleanup) recordFetch(follower int, firstDirtyOffset ids.Offset) {
	c.followers[follower] = followerCleanup{firstDirtyOffset: firstDirtyOffset}
}

// recordDisconnect stops waiting for a stale follower that has left again before it joined the ISR.
func (c *cleanup) recordDisconnect(follower int) {
	state, node := c.leader.isrState(), c.leader.followers[follower].Node
	if !state.InMaximalISR(node) {
		c.followers[follower].ignored = slices.Contains(c.leader.replica.state.Stale, node)
	}
}

// isStale reports that tombstones are removed without waiting for a follower, so that it may hold deleted keys.
func (c *cleanup) isStale(follower int) bool { return c.followers[follower].ignored }

// logStartAdvancer advances a log's start offset, for a leader or a follower, and knows
// how much of that would survive a crash. Only so much may be promised to anyone.
type logStartAdvancer struct{ requested, durable ids.Offset }

func (a *logStartAdvancer) advance(r *Replica, offset ids.Offset) {
	if offset = min(offset, r.log.HighWatermark()); offset <= a.requested {
		return
	}
	a.requested = offset
	r.log.AdvanceLogStartOffset(offset, func(err error) {
		if err != nil {
			a.requested = a.durable
			r.manager.Env.Clock.After(retryDelay, r.reconcile)
			return
		}
		a.durable = max(a.durable, offset)
		r.manager.Env.Clock.Soon(r.reconcile)
	})
}
