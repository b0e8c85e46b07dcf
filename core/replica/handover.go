package replica

import (
	"slices"

	"quipu/core/guard"
	"quipu/core/ids"
	"quipu/core/meta"
)

var markHandsOver = guard.NewMark("replica: a leader that can take no writes hands over")

// handover lets a leader that can take no writes give way.
//
// A leader that only the controller can hear, or whose disk is full, is never
// fenced. It would refuse writes for as long as its trouble lasts, though the other
// replicas could do without it. So a refusal starts a clock. If by its end the
// leader is still unable, no outsider has fetched anything, and enough others are
// alive and have room, it names an electable one to succeed it.
//
// An outsider that can ask but gets no answer joins the ISR again and again, since
// it has all below the watermark. So a leader that has committed nothing of what it
// held at the refusal counts as unable too, whatever its ISR is at that moment.
//
// The clock runs for a session on top of the lag time: followers that are silent
// because they are dead have been fenced by then.
type handover struct {
	leader *Leader
	// doubting is set while the clock runs.
	doubting bool
}

// refused hears of each write that the leader refuses for want of replicas or room.
func (h *handover) refused() {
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
		unable := l.isr.underMinimum() || pending && l.HighWatermark() == watermark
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
	proposal := meta.ISRProposal{Partition: r.id, LeaderEpoch: l.epoch, PartitionEpoch: r.state.Epoch, Successor: &able[i]}
	for _, node := range r.state.ISR {
		proposal.ISR = append(proposal.ISR, meta.ISRMember{Node: node})
	}
	// It adds nobody to the ISR, so there is nothing to wait for. If it fails, the next refusal starts over.
	set.Cluster.ProposeISR(proposal, func(meta.ISROutcome) {})
}
