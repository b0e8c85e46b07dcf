package replica

import (
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"

	"quipu/core/guard"
	"quipu/core/ids"
	"quipu/core/meta"
)

// While a proposal is on its way, the controller may already have accepted it,
// and may elect its new member at any moment. If the leader went on committing
// by the old ISR alone, that member could lead without those records.
var maximalISR = guard.NewRule(6, "maximal-isr", "KIP-497")

var markWatermarkHeld = guard.NewMark("replica: the watermark stands still under the minimum ISR")

// HighWatermark is the end of the committed records.
func (l *Leader) HighWatermark() ids.Offset { return l.replica.log.Committed() }

func (l *Leader) inISR(node ids.Node) bool { return slices.Contains(l.replica.state.ISR, node) }

func (l *Leader) underMinimum() bool { return len(l.replica.state.ISR) < l.replica.minISR }

// mustWaitFor reports whether the controller could elect the follower.
func (l *Leader) mustWaitFor(node ids.Node) bool {
	return l.inISR(node) || slices.Contains(l.isr.mayJoin, node) && l.replica.set.Guard.Holds(maximalISR)
}

// reachedByAll is the least log end among the replicas that are waited for.
func (l *Leader) reachedByAll() ids.Offset {
	reached := l.end
	for _, p := range l.followers {
		// A follower must reach the watermark to join. Under steady load it never
		// would, unless the watermark waited for one that is nearly there.
		if l.mustWaitFor(p.node) || len(l.isr.mayJoin) == 0 && l.isCandidate(p) && !l.lags(p) {
			reached = min(reached, p.end)
		}
	}
	return reached
}

func (l *Leader) advanceWatermark() {
	r := l.replica
	reached := l.reachedByAll()
	if l.underMinimum() {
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
	r.log.Commit(reached)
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
