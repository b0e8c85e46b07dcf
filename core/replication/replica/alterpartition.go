package replica

import (
	"slices"
	"time"

	"quipu/core/base/guard"
	"quipu/core/base/ids"
	"quipu/core/cluster/meta"
	"quipu/core/env"
)

var (
	markProposesExpand  = guard.NewMark("replica: a leader proposes a larger ISR")
	markProposesShrink  = guard.NewMark("replica: a leader proposes a smaller ISR")
	markProposalRefused = guard.NewMark("replica: an ISR proposal is refused")
	markProposalTimeout = guard.NewMark("replica: an ISR proposal times out")
)

// proposalBackoff is the pause after a proposal that was rejected or got no answer.
const proposalBackoff = 100 * time.Millisecond

// isrProposer asks the controller to shrink or expand the ISR, as Kafka's AlterPartition does
// (KIP-497). Who belongs in it is [isr.State.BelongsInISR]; the ISR itself is the metadata's.
type isrProposer struct {
	leader *Leader
	// lagTimer is the next check for lagging followers, while any is behind.
	lagTimer env.Timer

	// The rest is about the proposals of the current partition epoch.

	// inFlight is set while a proposal is on its way, accepted but not yet applied
	// here, or being backed off from.
	inFlight bool
	// pendingAdds are the followers that some proposal may have put in the ISR.
	pendingAdds []ids.Node
	// unknownOutcome is set once a proposal has had no answer. It may be accepted at
	// any later time, so a rejection of the next one proves nothing.
	unknownOutcome bool
}

// maybeShrinkOrExpandISR proposes a new ISR if the leader's opinion differs from the
// metadata. After an unknown outcome it proposes even an unchanged one, since only a
// higher partition epoch rules out that the earlier proposal is still accepted.
func (p *isrProposer) maybeShrinkOrExpandISR() {
	l, m := p.leader, p.leader.manager
	state := l.isrState()
	needsTimer := state.MayStartLagging()
	if !p.inFlight && (p.unknownOutcome || state.NeedsChange()) {
		p.propose()
	}
	if needsTimer && p.lagTimer == nil {
		p.lagTimer = m.Env.Clock.After(m.Settings.ReplicaLagTimeMax/4, func() {
			p.lagTimer = nil
			l.reevaluate()
		})
	}
}

func (p *isrProposer) propose() {
	l, m := p.leader, p.leader.manager
	state := l.isrState()
	proposal := meta.ISRProposal{
		Partition: l.replica.id, LeaderEpoch: l.epoch, PartitionEpoch: l.replica.state.PartitionEpoch,
		ISR: []meta.ISRMember{{Node: m.Self, BrokerEpoch: m.BrokerEpoch}},
	}
	for i := range l.followers {
		f := &l.followers[i]
		belongs, isMember := state.BelongsInISR(f), state.InISR(f.Node)
		if belongs { // for a new member, the rule has checked that this broker epoch sent the fetch
			proposal.ISR = append(proposal.ISR, meta.ISRMember{Node: f.Node, BrokerEpoch: m.Cluster.Image().Node(f.Node).Epoch})
		}
		switch {
		case isMember && !belongs:
			m.Guard.Cover(markProposesShrink)
			f.RecordShrink()
		case belongs && !isMember && !slices.Contains(p.pendingAdds, f.Node):
			m.Guard.Cover(markProposesExpand)
			f.RecordExpand(state.Now)
			p.pendingAdds = append(p.pendingAdds, f.Node)
		}
	}
	p.inFlight = true
	m.Cluster.AlterPartition(proposal, func(outcome meta.ISROutcome) { p.handleOutcome(proposal.PartitionEpoch, outcome) })
}

// handleOutcome prepares to try again if a proposal failed. One that was accepted arrives with the metadata.
func (p *isrProposer) handleOutcome(epoch ids.PartitionEpoch, outcome meta.ISROutcome) {
	l, m := p.leader, p.leader.manager
	isCurrent := func() bool { return !l.resigned && l.replica.state.PartitionEpoch == epoch }
	if !isCurrent() || outcome == meta.ISRAccepted {
		return
	}
	if outcome == meta.ISROutcomeUnknown {
		m.Guard.Cover(markProposalTimeout)
		p.unknownOutcome = true
	} else {
		m.Guard.Cover(markProposalRefused)
		if !p.unknownOutcome {
			p.pendingAdds = nil
		}
	}
	m.Env.Clock.After(proposalBackoff, func() {
		if isCurrent() {
			p.inFlight = false
			l.reevaluate()
		}
	})
}

// forgetProposals is for when the partition epoch has risen. The controller accepts
// only a proposal that names the current one, so no earlier proposal can take effect now.
func (p *isrProposer) forgetProposals() {
	p.inFlight, p.pendingAdds, p.unknownOutcome = false, nil, false
}

func (p *isrProposer) stop() {
	if p.lagTimer != nil {
		p.lagTimer.Stop()
	}
}
