package replica

import (
	"slices"

	"quipu/core/guard"
	"quipu/core/ids"
	"quipu/core/meta"
)

var (
	markShrinksInVain = guard.NewMark("replica: a follower leaves the ISR, and the watermark still cannot move")
	markHandsOver     = guard.NewMark("replica: a leader that can take no writes hands over")
)

// handover lets a leader that can take no writes give way.
//
// A leader that only the controller can hear, or whose disk is full, is never
// fenced. It would fail writes for as long as its trouble lasts, though the other
// replicas could do without it. So a sign of such trouble starts a clock. If by its
// end the leader is still unable, no outsider has fetched anything, and enough
// others are alive and have room, it names an electable one to succeed it.
//
// A follower that can ask but gets no answer joins the ISR again and again, since
// it has all below the watermark. Two of them can take turns, so that the ISR is
// never too small and writes only time out. So a refusal is not the only sign, and
// the leader is judged by its watermark, whatever its ISR is at that moment.
//
// The clock runs for a session on top of the lag time: followers that are silent
// because they are dead have been fenced by then.
type handover struct {
	leader *Leader
	// owed is the end of the writes that have asked for AcksAll. Others are no reason
	// to hand over: they succeed here, and would be lost by it.
	owed ids.Offset
	// doubting is set while the clock runs.
	doubting bool
}

// owes hears of each write that is appended or awaited.
func (h *handover) owes(next ids.Offset, acks Acks) {
	if acks == AcksAll {
		h.owed = max(h.owed, next)
	}
}

// isrChanged compares the ISR with the one before. To drop a follower should free
// the writes that waited for it. If it frees none, the trouble may be the leader's.
func (h *handover) isrChanged(before []ids.Node) {
	l := h.leader
	dropped := slices.ContainsFunc(before, func(node ids.Node) bool { return !l.isr.has(node) })
	stuck := l.isr.underMinimum() || l.reachedByAll() <= l.HighWatermark()
	if dropped && stuck && h.owed > l.HighWatermark() {
		l.replica.set.Guard.Reach(markShrinksInVain)
		h.doubt()
	}
}

// NeedsItsTail is for one who turns requests away until the records of earlier
// epochs are committed. That counts as a refused write, since none is offered meanwhile.
func (l *Leader) NeedsItsTail() {
	if l.HighWatermark() < l.epochStart {
		l.handover.doubt()
	}
}

// doubt starts the clock. Each write that is refused for want of replicas or room calls it too.
func (h *handover) doubt() {
	l := h.leader
	if h.doubting || len(l.followers) < l.replica.minISR {
		return
	}
	h.doubting = true
	set, isr, watermark := l.replica.set, l.replica.state.ISR, l.HighWatermark()
	before, pending := h.endsOutside(isr), l.end > watermark
	set.Env.Clock.After(set.Settings.ReplicaLagTimeMax+set.Settings.BrokerSessionTimeout, func() {
		h.doubting = false
		if l.resigned {
			return
		}
		unable := l.HighWatermark() == watermark && (pending || l.isr.underMinimum())
		if l.replica.room() != nil || unable && slices.Equal(before, h.endsOutside(isr)) {
			h.handOver()
		}
	})
}

func (h *handover) endsOutside(isr []ids.Node) (ends []ids.Offset) {
	for _, p := range h.leader.followers {
		if !slices.Contains(isr, p.node) {
			ends = append(ends, p.end)
		}
	}
	return ends
}

func (h *handover) handOver() {
	l := h.leader
	r, set := l.replica, l.replica.set
	var able []ids.Node
	for _, p := range l.followers {
		if set.Cluster.Image().Node(p.node).Available() && (p.fetch == nil || !p.fetch.Full) {
			able = append(able, p.node)
		}
	}
	i := slices.IndexFunc(able, func(node ids.Node) bool { return l.isr.has(node) || slices.Contains(r.state.Eligible, node) })
	if i < 0 || len(able) < r.minISR {
		return
	}
	set.Guard.Reach(markHandsOver)
	set.Env.Log.Warn("handing over a partition that can take no writes here", "topic", r.topic, "partition", r.id.Index, "to", able[i])
	proposal := meta.ISRProposal{Partition: r.id, LeaderEpoch: l.epoch, PartitionEpoch: r.state.Epoch, Successor: &able[i], HighWatermark: l.HighWatermark()}
	for _, node := range r.state.ISR {
		proposal.ISR = append(proposal.ISR, meta.ISRMember{Node: node})
	}
	// It adds nobody to the ISR, so there is nothing to wait for. If it fails, the next sign starts over.
	set.Cluster.ProposeISR(proposal, func(meta.ISROutcome) {})
}
