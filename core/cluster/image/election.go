package image

import (
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"

	"quipu/core/base/apierr"
	"quipu/core/base/feature"
	"quipu/core/base/guard"
	"quipu/core/base/ids"
)

// EligibleLeaders is the rule of KIP-966: the high watermark does not advance while the ISR is under its
// minimum, and a replica that may have lost records cannot be elected. Without it, the last member of an ISR
// stays there whatever happens to it. It loses power and with that its unsynced tail, comes back, is elected,
// and the other replicas truncate their good logs to match.
var EligibleLeaders = guard.NewRule(9, "eligible-leaders", "KIP-966")

var (
	markEmptyISR         = guard.NewMark("meta: an ISR becomes empty")
	markElectedFromELR   = guard.NewMark("meta: an eligible replica is elected")
	markElectedUncleanly = guard.NewMark("meta: a leader is elected uncleanly")
)

// setISR shrinks or expands the ISR to exactly these nodes, and updates the ELR. Under the minimum ISR the high
// watermark cannot advance, so replicas that leave have every record below it, and join the ELR. At the minimum
// it advances again, so the ELR is emptied.
func (pc *partitionChange) setISR(isr []ids.Node) {
	defer pc.recordDepartures(pc.isrAndELR())
	if len(isr) >= pc.minISR || pc.guard.DisabledBySimulator(EligibleLeaders) {
		pc.ELR, pc.LastKnownELR = nil, nil
	} else {
		pc.ELR = without(pc.inReplicaOrder(pc.ELR, pc.ISR...), isr...)
		pc.LastKnownELR = without(pc.LastKnownELR, isr...)
	}
	pc.ISR, pc.Stale, pc.Unaccounted = pc.inReplicaOrder(isr), without(pc.Stale, isr...), without(pc.Unaccounted, isr...)
}

// isrAndELR lists the replicas that are known to have every record below the high watermark.
func (p *Partition) isrAndELR() []ids.Node { return slices.Concat(p.ISR, p.ELR) }

// recordDepartures adds a Departure for each replica that was in the ISR or the ELR before, and is now in
// neither.
func (pc *partitionChange) recordDepartures(before []ids.Node) {
	if pc.image.Level() < feature.Durability {
		return
	}
	now := pc.isrAndELR()
	pc.RestartedELR = filter(pc.RestartedELR, func(n ids.Node) bool { return slices.Contains(pc.ELR, n) })
	pc.forgetDepartures(slices.Concat(before, now)...)
	for _, node := range without(before, now...) {
		pc.Departures = append(pc.Departures, Departure{node, pc.LeaderEpoch})
	}
}

func (pc *partitionChange) forgetDepartures(nodes ...ids.Node) {
	pc.Departures = slices.DeleteFunc(slices.Clone(pc.Departures), func(left Departure) bool { return slices.Contains(nodes, left.Node) })
}

// removeFromISR takes a fenced, stopping or failed replica out of the ISR, and out of the leadership if it has
// it.
func (pc *partitionChange) removeFromISR(node ids.Node) {
	if pc.Leader == node {
		// A log that was reported while there was a leader may have grown since.
		pc.Leader, pc.LogInfos, pc.bumpLeaderEpoch = ids.NoNode, nil, true
	}
	if !slices.Contains(pc.ISR, node) {
		return
	}
	if len(pc.ISR) == 1 {
		if pc.guard.DisabledBySimulator(EligibleLeaders) {
			return
		}
		pc.guard.Cover(markEmptyISR)
	}
	pc.setISR(without(pc.ISR, node))
}

// removeFromELR is for a replica, already out of the ISR, that may have lost records. If it is in the ELR, it
// goes to LastKnownELR.
func (pc *partitionChange) removeFromELR(node ids.Node) {
	defer pc.recordDepartures(pc.isrAndELR())
	if slices.Contains(pc.ELR, node) {
		pc.ELR, pc.LastKnownELR = without(pc.ELR, node), pc.inReplicaOrder(pc.LastKnownELR, node)
	}
	pc.forgetLogInfo(node)
}

// requireLogComparison is for a replica, already out of the ISR, whose log has been through recovery but which
// had synced all that it acknowledged. It stays in the ELR, but leads only after logs have been compared.
func (pc *partitionChange) requireLogComparison(node ids.Node) {
	if slices.Contains(pc.ELR, node) && pc.guard.Enabled(compareAfterRestart) {
		pc.RestartedELR = pc.inReplicaOrder(pc.RestartedELR, node)
	}
	pc.forgetLogInfo(node)
}

func (pc *partitionChange) forgetLogInfo(node ids.Node) {
	pc.LogInfos = slices.DeleteFunc(slices.Clone(pc.LogInfos), func(r LogInfo) bool { return r.Node == node })
}

// electLeader gives the partition a leader if one can be chosen safely. It tries the ISR in assignment order,
// then the members of the ELR that have not restarted, and then a comparison of logs.
func (pc *partitionChange) electLeader() {
	if len(pc.ISR) > 0 && pc.guard.Enabled(EligibleLeaders) {
		// A node that is not available has left every ISR, so any member will do.
		pc.setLeader(pc.ISR[0])
	} else if node, ok := pc.firstAvailable(pc.ISR); ok {
		pc.setLeader(node)
	} else if node, ok := pc.firstAvailable(without(pc.ELR, pc.RestartedELR...)); ok {
		pc.guard.Cover(markElectedFromELR)
		pc.setLeader(node)
	} else if pc.image.Level() < feature.Durability {
		pc.electAtInitialLevel()
	} else {
		pc.electByComparingLogs()
	}
}

// setUncleanLeader ends an unclean election. The winner's log is now the partition's history, so no other
// replica is known to be complete.
func (pc *partitionChange) setUncleanLeader(node ids.Node) {
	pc.guard.Cover(markElectedUncleanly)
	before := pc.isrAndELR()
	pc.ISR, pc.ELR, pc.LastKnownELR, pc.possibleLoss = nil, nil, nil, true
	pc.recordDepartures(before)
	pc.setLeader(node)
}

// setLeader ends an election. A leader from outside the ISR becomes its only member.
func (pc *partitionChange) setLeader(node ids.Node) {
	pc.Leader, pc.LogInfos = node, nil
	if !slices.Contains(pc.ISR, node) {
		pc.setISR([]ids.Node{node})
	}
}

func (pc *partitionChange) firstAvailable(nodes []ids.Node) (ids.Node, bool) {
	for _, node := range nodes {
		if pc.image.Node(node).Available() {
			return node, true
		}
	}
	return ids.NoNode, false
}

// ElectLeaders asks for preferred or unclean elections (KIP-460), for an operator or for the controller.
type ElectLeaders struct {
	Partitions []ids.Partition `cbor:"1,keyasint"`
	// Unclean gives each partition that has no leader the best replica that runs now. Without it, each
	// partition's preferred replica takes over if it is in the ISR.
	Unclean bool `cbor:"2,keyasint,omitempty"`
}

func (r *ElectLeaders) apply(t *transition) error {
	elect := (*partitionChange).electPreferred
	if r.Unclean {
		elect = (*partitionChange).forceUncleanElection
	}
	for _, id := range r.Partitions {
		var err error = kerr.UnknownTopicOrPartition
		if t.image.Partition(id) != nil {
			t.changePartition(id, func(pc *partitionChange) { err = elect(pc) })
		}
		t.result.Codes = append(t.result.Codes, apierr.Code(err))
	}
	return nil
}

func (pc *partitionChange) electPreferred() error {
	preferred := pc.Replicas[0]
	if pc.Leader == preferred {
		return kerr.ElectionNotNeeded
	}
	if !slices.Contains(pc.ISR, preferred) || !pc.image.Node(preferred).Available() {
		return kerr.PreferredLeaderNotAvailable
	}
	pc.setLeader(preferred)
	return nil
}

func (pc *partitionChange) forceUncleanElection() error {
	if pc.Leader != ids.NoNode {
		return kerr.ElectionNotNeeded
	}
	if pc.image.Level() < feature.Durability {
		pc.electUncleanlyAtInitialLevel(slices.Concat(pc.LastKnownELR, pc.replicasAddingLast()))
	} else {
		pc.electUncleanly()
	}
	if pc.Leader == ids.NoNode {
		return kerr.EligibleLeadersNotAvailable
	}
	return nil
}
