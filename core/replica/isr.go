package replica

import (
	"slices"
	"time"

	"quipu/core/env"
	"quipu/core/guard"
	"quipu/core/ids"
	"quipu/core/meta"
)

// A new leader's watermark trails its predecessor's, so reaching it is not
// enough: a follower could join without records that are already committed, and
// then be elected. Everything committed before this epoch lies below its start.
var joinAtEpochStart = guard.NewRule(4, "join-at-epoch-start", "KAFKA-7128")

var (
	markProposesGrowth  = guard.NewMark("replica: a leader proposes a larger ISR")
	markProposesShrink  = guard.NewMark("replica: a leader proposes a smaller ISR")
	markProposalRefused = guard.NewMark("replica: an ISR proposal is refused")
	markProposalInDoubt = guard.NewMark("replica: an ISR proposal times out")
	markJoinHeldBack    = guard.NewMark("replica: a follower is at the watermark but short of the epoch's start")
)

// proposalBackoff is the pause after a proposal that was refused or got no answer.
const proposalBackoff = 100 * time.Millisecond

// isrChange is a leader's attempt to change the ISR of one partition epoch. The
// controller accepts at most one proposal for each, so all is forgotten when a
// higher one is applied.
type isrChange struct {
	// busy is set while a proposal is on its way, accepted but not yet applied
	// here, or being backed off from.
	busy bool
	// mayJoin are the followers that some proposal may have put in the ISR.
	mayJoin []ids.Node
	// inDoubt is set once a proposal has had no answer. It may be accepted at any
	// later time, so a refusal of the next one proves nothing.
	inDoubt bool
	// timer is the next look for lagging followers, if any is behind.
	timer env.Timer
}

func (c *isrChange) stop() {
	if c.timer != nil {
		c.timer.Stop()
	}
}

func (l *Leader) isrCommitted() { l.isr = isrChange{timer: l.isr.timer} }

// lags reports whether a follower has been behind for too long.
func (l *Leader) lags(p *progress) bool {
	if p.fetch != nil && p.fetch.Full && p.end < l.end {
		return true // it has said that it will not catch up
	}
	set := l.replica.set
	return p.lag(l.end, set.Env.Clock.Now()) > set.Settings.ReplicaLagTimeMax
}

// isCandidate reports whether a follower outside the ISR is fetching, and is one
// that the controller would let in. The controller checks again.
func (l *Leader) isCandidate(p *progress) bool {
	if p.fetch == nil || p.fetch.Full || p.dropped {
		return false
	}
	set := l.replica.set
	node := set.Cluster.Image().Node(p.node)
	if node == nil || node.Epoch != p.fetch.feed.brokerEpoch {
		return false
	}
	return !node.Fenced && !node.Stopping || !set.Guard.Holds(meta.FencedStayOut)
}

// belongsInISR is the leader's own opinion of a follower.
func (l *Leader) belongsInISR(p *progress) bool {
	if l.inISR(p.node) {
		return !l.lags(p)
	}
	if !l.isCandidate(p) || p.end < l.HighWatermark() || p.start < l.cleaning.promised {
		return false
	}
	if g := l.replica.set.Guard; p.end < l.epochStart {
		g.Reach(markJoinHeldBack)
		return !g.Holds(joinAtEpochStart)
	}
	return true
}

// reviseISR proposes a new ISR if the leader's opinion differs from the
// metadata. After a proposal in doubt it proposes even an unchanged one, since
// only a higher partition epoch can end the doubt.
func (l *Leader) reviseISR() {
	differs, behind := l.isr.inDoubt, false
	for _, p := range l.followers {
		differs = differs || !l.isr.busy && l.belongsInISR(p) != l.inISR(p.node)
		behind = behind || p.end < l.end && !l.lags(p)
	}
	if differs && !l.isr.busy {
		l.propose()
	}
	if set := l.replica.set; behind && l.isr.timer == nil {
		l.isr.timer = set.Env.Clock.After(set.Settings.ReplicaLagTimeMax/4, func() {
			l.isr.timer = nil
			l.review()
		})
	}
}

func (l *Leader) propose() {
	r, set := l.replica, l.replica.set
	proposal := meta.ISRProposal{
		Partition: r.id, LeaderEpoch: l.epoch, PartitionEpoch: r.state.Epoch,
		ISR: []meta.ISRMember{{Node: set.Self, BrokerEpoch: set.BrokerEpoch}},
	}
	for _, p := range l.followers {
		if !l.belongsInISR(p) {
			if l.inISR(p.node) {
				set.Guard.Reach(markProposesShrink)
				p.dropped = true
			}
			continue
		}
		// For a newcomer this is the run that sent the fetch: isCandidate saw to it.
		proposal.ISR = append(proposal.ISR, meta.ISRMember{Node: p.node, BrokerEpoch: set.Cluster.Image().Node(p.node).Epoch})
		if !l.inISR(p.node) && !slices.Contains(l.isr.mayJoin, p.node) {
			set.Guard.Reach(markProposesGrowth)
			l.isr.mayJoin, p.caughtUp = append(l.isr.mayJoin, p.node), set.Env.Clock.Now()
		}
	}
	l.isr.busy = true
	set.Cluster.ProposeISR(proposal, func(outcome meta.ISROutcome) { l.answered(proposal.PartitionEpoch, outcome) })
}

func (l *Leader) answered(epoch ids.PartitionEpoch, outcome meta.ISROutcome) {
	set := l.replica.set
	current := func() bool { return !l.resigned && l.replica.state.Epoch == epoch }
	if !current() || outcome == meta.Accepted {
		return
	}
	if outcome == meta.Unknown {
		set.Guard.Reach(markProposalInDoubt)
		l.isr.inDoubt = true
	} else {
		set.Guard.Reach(markProposalRefused)
		if !l.isr.inDoubt {
			l.isr.mayJoin = nil
		}
	}
	set.Env.Clock.After(proposalBackoff, func() {
		if current() {
			l.isr.busy = false
			l.review()
		}
	})
}
