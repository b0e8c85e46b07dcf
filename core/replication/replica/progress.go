package replica

import (
	"math"
	"time"

	"quipu/core/base/ids"
)

// longAgo is when a follower that has never caught up last did.
const longAgo = time.Duration(math.MinInt64 / 2)

// progress is what a leader knows of one follower.
type progress struct {
	node ids.Node
	// end is the follower's log end by its latest fetch in this epoch, or ids.NoOffset.
	end ids.Offset
	// fetch is that fetch, while its link is up.
	fetch *fetch
	// caughtUp is the last moment at which the leader had nothing that the
	// follower now lacks. Lag is measured from it, in time and not in records, so
	// that a burst does not put a healthy follower out of the ISR.
	caughtUp time.Duration
	// The leader's end at its latest reply, and when that was.
	offered   ids.Offset
	offeredAt time.Duration
	// dropped is set from when the follower is put out for lagging until its next
	// fetch. It may well be at the watermark, since it was holding that back.
	dropped bool

	// idle is for the stall watch, which keeps the run outRun out of the ISR until outUntil.
	idle     idleness
	outUntil time.Duration
	outRun   ids.BrokerEpoch
	timesOut int

	// start and cleaned are from the latest fetch too.
	start, cleaned ids.Offset
	// excused is set while the follower is stale, and is not fetching.
	excused bool
}

func newProgress(node ids.Node, inISR bool, now time.Duration) *progress {
	p := &progress{node: node, end: ids.NoOffset, caughtUp: longAgo, outUntil: longAgo, offered: math.MaxInt64}
	if inISR {
		p.caughtUp = now // it gets the whole lag time to find the new leader
	}
	return p
}

func (p *progress) fetched(end ids.Offset) {
	p.end, p.dropped = end, false
	if end >= p.offered {
		p.caughtUp = max(p.caughtUp, p.offeredAt)
	}
}

func (p *progress) leaderGrew(from ids.Offset, now time.Duration) {
	if p.end >= from {
		p.caughtUp = now
	}
	if p.fetch != nil {
		p.fetch.wake()
	}
}

// lag is how long the follower has been without the oldest record that it lacks.
func (p *progress) lag(leaderEnd ids.Offset, now time.Duration) time.Duration {
	if p.end >= leaderEnd {
		return 0
	}
	return now - p.caughtUp
}

func (p *progress) detach() {
	if p.fetch != nil {
		p.fetch.leader, p.fetch.progress = nil, nil
		p.fetch = nil
	}
}
