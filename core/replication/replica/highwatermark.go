package replica

import (
	"github.com/twmb/franz-go/pkg/kerr"

	"quipu/core/base/guard"
	"quipu/core/base/ids"
	"quipu/core/cluster/meta"
)

var markWatermarkHeld = guard.NewMark("replica: the watermark stands still under the minimum ISR")

// HighWatermark is the end of the committed records.
func (l *Leader) HighWatermark() ids.Offset { return l.replica.log.HighWatermark() }

// reachedByAll is the least durable end among the replicas that are waited for. The
// followers copy while the leader syncs, so a write waits for about one sync.
func (l *Leader) reachedByAll() ids.Offset {
	reached := min(l.end, l.replica.log.DurableEndOffset())
	for _, p := range l.followers {
		// A follower must reach the watermark to join. Under steady load it never
		// would, unless the watermark waited for one that is nearly there.
		if l.isr.mustWaitFor(p.node) || l.isr.nearlyIn(p) {
			reached = min(reached, p.end)
		}
	}
	return reached
}

func (l *Leader) maybeAdvanceHighWatermark() {
	r := l.replica
	reached := l.reachedByAll()
	if l.isr.underMinimum() {
		l.waiters.fail(AcksAll, kerr.NotEnoughReplicasAfterAppend)
		// Replicas that left the ISR last are still electable, which is safe only
		// if nothing is committed without them.
		if reached > l.HighWatermark() && r.set.Guard.Holds(meta.EligibleLeaders) {
			r.set.Guard.Reach(markWatermarkHeld)
			return
		}
	}
	if reached <= l.HighWatermark() {
		return
	}
	r.log.AdvanceHighWatermark(reached)
	r.failures = 0
	l.announce()
	l.waiters.release(AcksAll, reached)
}

// announce tells readers and followers that the log's bounds have moved.
func (l *Leader) announce() {
	for _, p := range l.followers {
		if p.fetch != nil {
			p.fetch.remind()
		}
	}
	l.notify()
}
