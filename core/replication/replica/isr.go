package replica

import (
	"slices"
	"time"

	"quipu/core/base/guard"
	"quipu/core/base/ids"
	"quipu/core/cluster/meta"
	"quipu/core/env"
)

// A new leader's watermark trails its predecessor's, so reaching it is not
// enough: a follower could join without records that are already committed, and
// then be elected. Everything committed before this epoch lies below its start.
var joinAtEpochStart = guard.NewRule(4, "join-at-epoch-start", "KAFKA-7128")

// While a proposal is on its way, the controller may already have accepted it,
// and may elect its new member at any moment. If the leader went on committing
// by the old ISR alone, that member could lead without those records.
var maximalISR = guard.NewRule(6, "maximal-isr", "KIP-497")

var (
	markProposesGrowth  = guard.NewMark("replica: a leader proposes a larger ISR")
	markProposesShrink  = guard.NewMark("replica: a leader proposes a smaller ISR")
	markProposalRefused = guard.NewMark("replica: an ISR proposal is refused")
	markProposalInDoubt = guard.NewMark("replica: an ISR proposal times out")
	markJoinHeldBack    = guard.NewMark("replica: a follower is at the watermark but short of the epoch's start")
)

// proposalBackoff is the pause after a proposal that was refused or got no answer.
const proposalBackoff = 100 * time.Millisecond

// isrKeeper forms a leader's opinion of who is in sync, and asks the controller
// to make it so. The ISR itself is the metadata's.
type isrKeeper struct {
	leader *Leader
	change isrChange
	// timer is the next look for lagging followers, if any is behind.
	timer env.Timer
}

// isrChange is an attempt to change the ISR of one partition epoch. The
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
}

func (k *isrKeeper) stop() {
	if k.timer != nil {
		k.timer.Stop()
	}
}

// committed is for when the metadata has a higher partition epoch.
func (k *isrKeeper) committed() { k.change = isrChange{} }

func (k *isrKeeper) has(node ids.Node) bool { return slices.Contains(k.leader.replica.state.ISR, node) }

func (k *isrKeeper) underMinimum() bool {
	r := k.leader.replica
	return len(r.state.ISR) < r.minISR
}

// mustWaitFor reports whether the controller could elect the follower.
func (k *isrKeeper) mustWaitFor(node ids.Node) bool {
	return k.has(node) || slices.Contains(k.change.mayJoin, node) && k.leader.replica.set.Guard.Holds(maximalISR)
}

// nearlyIn reports that a follower is next to be proposed, once it reaches the watermark.
func (k *isrKeeper) nearlyIn(p *progress) bool {
	return len(k.change.mayJoin) == 0 && k.isCandidate(p) && !k.lags(p)
}

// lags reports whether a follower has been behind for too long.
func (k *isrKeeper) lags(p *progress) bool {
	end, set := k.leader.end, k.leader.replica.set
	if p.fetch != nil && p.fetch.Full && p.end < end {
		return true // it has said that it will not catch up
	}
	return p.lag(end, set.Env.Clock.Now()) > set.Settings.ReplicaLagTimeMax
}

// isCandidate reports whether a follower outside the ISR is fetching, and is one
// that the controller would let in. The controller checks again.
func (k *isrKeeper) isCandidate(p *progress) bool {
	if p.fetch == nil || p.fetch.Full || p.dropped || k.keptOut(p) && !k.underMinimum() {
		return false
	}
	set := k.leader.replica.set
	node := set.Cluster.Image().Node(p.node)
	if node == nil || node.Epoch != p.fetch.feed.brokerEpoch {
		return false
	}
	return !node.Fenced && !node.InControlledShutdown || !set.Guard.Holds(meta.FencedStayOut)
}

// belongsInISR is the leader's own opinion of a follower.
func (k *isrKeeper) belongsInISR(p *progress) bool {
	l := k.leader
	if k.has(p.node) {
		return !k.lags(p) && (!k.keptOut(p) || p.end >= l.end || len(l.replica.state.ISR) <= l.replica.minISR)
	}
	if !k.isCandidate(p) || p.end < l.HighWatermark() || p.start < l.cleaning.promised {
		return false
	}
	if g := l.replica.set.Guard; p.end < l.epochStart {
		g.Reach(markJoinHeldBack)
		return !g.Holds(joinAtEpochStart)
	}
	return true
}

// revise proposes a new ISR if the leader's opinion differs from the
// metadata. After a proposal in doubt it proposes even an unchanged one, since
// only a higher partition epoch can end the doubt.
func (k *isrKeeper) revise() {
	l := k.leader
	differs, behind := k.change.inDoubt, false
	for _, p := range l.followers {
		differs = differs || !k.change.busy && k.belongsInISR(p) != k.has(p.node)
		behind = behind || p.end < l.end && !k.lags(p)
	}
	if differs && !k.change.busy {
		k.propose()
	}
	if set := l.replica.set; behind && k.timer == nil {
		k.timer = set.Env.Clock.After(set.Settings.ReplicaLagTimeMax/4, func() {
			k.timer = nil
			l.review()
		})
	}
}

func (k *isrKeeper) propose() {
	l := k.leader
	r, set := l.replica, l.replica.set
	proposal := meta.ISRProposal{
		Partition: r.id, LeaderEpoch: l.epoch, PartitionEpoch: r.state.PartitionEpoch,
		ISR: []meta.ISRMember{{Node: set.Self, BrokerEpoch: set.BrokerEpoch}},
	}
	for _, p := range l.followers {
		if !k.belongsInISR(p) {
			if k.has(p.node) {
				set.Guard.Reach(markProposesShrink)
				p.dropped = true
			}
			continue
		}
		// For a newcomer this is the run that sent the fetch: isCandidate saw to it.
		proposal.ISR = append(proposal.ISR, meta.ISRMember{Node: p.node, BrokerEpoch: set.Cluster.Image().Node(p.node).Epoch})
		if !k.has(p.node) && !slices.Contains(k.change.mayJoin, p.node) {
			set.Guard.Reach(markProposesGrowth)
			k.change.mayJoin, p.caughtUp = append(k.change.mayJoin, p.node), set.Env.Clock.Now()
		}
	}
	k.change.busy = true
	set.Cluster.AlterPartition(proposal, func(outcome meta.ISROutcome) { k.answered(proposal.PartitionEpoch, outcome) })
}

func (k *isrKeeper) answered(epoch ids.PartitionEpoch, outcome meta.ISROutcome) {
	l, set := k.leader, k.leader.replica.set
	current := func() bool { return !l.resigned && l.replica.state.PartitionEpoch == epoch }
	if !current() || outcome == meta.ISRAccepted {
		return
	}
	if outcome == meta.ISROutcomeUnknown {
		set.Guard.Reach(markProposalInDoubt)
		k.change.inDoubt = true
	} else {
		set.Guard.Reach(markProposalRefused)
		if !k.change.inDoubt {
			k.change.mayJoin = nil
		}
	}
	set.Env.Clock.After(proposalBackoff, func() {
		if current() {
			k.change.busy = false
			l.review()
		}
	})
}
