package isr

import (
	"math"
	"time"

	"quipu/core/base/ids"
)

// longAgo stands for a time before the node started. Durations can be added to it without overflow.
const longAgo = time.Duration(math.MinInt64 / 2)

// maxExclusionDoublings bounds how often the time of an exclusion doubles: see [Follower.Exclude].
const maxExclusionDoublings = 3

// Follower is what a leader knows of one follower's progress in the current leader epoch.
type Follower struct {
	Node ids.Node
	// DurableEndOffset is how far the follower has synced (under write.caching, written), by its latest fetch, or ids.NoOffset before its first.
	DurableEndOffset ids.Offset
	// LogStartOffset is how far the follower has durably deleted.
	LogStartOffset ids.Offset

	// Fetching is set while the leader holds a fetch from the follower. DiskFull and
	// BrokerEpoch are from that fetch, and mean nothing without it.
	Fetching    bool
	DiskFull    bool
	BrokerEpoch ids.BrokerEpoch

	// lastCaughtUp is the last moment at which the leader had nothing that the follower now
	// lacks. Lag is measured from it, in time and not in records, so that a burst of
	// writes does not put a healthy follower out of the ISR.
	lastCaughtUp time.Duration
	// The leader's log end offset when it last read records for the follower, and when that was.
	lastReadLeaderEnd ids.Offset
	lastReadTime      time.Duration

	// removed is set from a proposal to remove the follower until its next fetch. It may well be
	// at the high watermark, since it was holding that back, and would otherwise rejoin at once.
	removed bool

	// The follower's process of excludedEpoch stays out of the ISR until excludedUntil.
	excludedUntil time.Duration
	excludedEpoch ids.BrokerEpoch
	// repeatExclusions counts the exclusions that came soon after another.
	repeatExclusions int
}

// NewFollower describes a follower at the start of a leader epoch. A member of
// the ISR gets the whole of replica.lag.time.max.ms to find the new leader.
func NewFollower(node ids.Node, inISR bool, now time.Duration) Follower {
	f := Follower{Node: node, DurableEndOffset: ids.NoOffset, lastCaughtUp: longAgo, excludedUntil: longAgo, lastReadLeaderEnd: math.MaxInt64}
	if inISR {
		f.lastCaughtUp = now
	}
	return f
}

// RecordFetch notes the offset that the follower fetches from. Under steady load that is never
// the leader's log end offset, so reaching the end as of the last read counts as caught up then.
func (f *Follower) RecordFetch(offset ids.Offset) {
	f.DurableEndOffset, f.removed = offset, false
	if offset >= f.lastReadLeaderEnd {
		f.lastCaughtUp = max(f.lastCaughtUp, f.lastReadTime)
	}
}

// RecordRead notes where the leader's log ended when it read records for the follower.
func (f *Follower) RecordRead(leaderEnd ids.Offset, at time.Duration) {
	f.lastReadLeaderEnd, f.lastReadTime = leaderEnd, at
}

// RecordLeaderAppend notes that the leader's log has grown past previousEnd. A follower
// of an idle partition does not fetch again, yet it was caught up until now.
func (f *Follower) RecordLeaderAppend(previousEnd ids.Offset, now time.Duration) {
	if f.DurableEndOffset >= previousEnd {
		f.lastCaughtUp = now
	}
}

// RecordExpand notes a proposal to add the follower to the ISR, which starts its lag afresh.
func (f *Follower) RecordExpand(now time.Duration) { f.lastCaughtUp = now }

// RecordShrink notes a proposal to remove the follower from the ISR.
func (f *Follower) RecordShrink() { f.removed = true }

// Exclude keeps a follower that holds up writes out of the ISR, and returns for how long: the
// base time, doubled for each recent exclusion. The follower has all that is below the high
// watermark, so it would otherwise rejoin at its next fetch, and hold up the next write too.
func (f *Follower) Exclude(epoch ids.BrokerEpoch, now, base time.Duration) time.Duration {
	if f.repeatExclusions++; now > f.excludedUntil+base<<maxExclusionDoublings {
		f.repeatExclusions = 0
	}
	duration := base << min(f.repeatExclusions, maxExclusionDoublings)
	f.excludedUntil, f.excludedEpoch = now+duration, epoch
	return duration
}
