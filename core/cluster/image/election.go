package image

import (
	"reflect"
	"slices"

	"quipu/core/base/feature"
	"quipu/core/base/guard"
	"quipu/core/base/ids"
)

// EligibleLeaders is the rule that the high watermark stops under the minimum
// ISR, and that a replica which restarted uncleanly is not trusted. Without it,
// the last member of an ISR stays there whatever happens to it. It loses power
// and with that its unsynced tail, comes back, is elected, and the other
// replicas cut their good copies to match.
var EligibleLeaders = guard.NewRule(9, "eligible-leaders", "KIP-966")

var (
	markEmptyISR         = guard.NewMark("meta: an ISR becomes empty")
	markElectedFromELR   = guard.NewMark("meta: an eligible replica is elected")
	markElectedUncleanly = guard.NewMark("meta: a leader is elected uncleanly")
)

// partitionChange is a partition's next state. Its lists are shared with the last state,
// so they are replaced and never changed in place.
type partitionChange struct {
	Partition
	*transition
	topic          ids.Topic
	minISR         int
	uncleanAllowed bool

	// These ask for a higher epoch even if all else ends up as it was.
	bumpLeaderEpoch, bumpPartitionEpoch bool
	// possibleLoss says that the new leader may lack committed records.
	possibleLoss bool
	// partialElection says that it was chosen without hearing every eligible replica.
	partialElection bool
}

func (t *transition) newPartitionChange(topic *Topic, p Partition) *partitionChange {
	return &partitionChange{Partition: p, transition: t, topic: topic.ID, minISR: topic.policy.minISR(p.ReplicationFactor()), uncleanAllowed: topic.policy.unclean}
}

// changePartition lets a function change a partition that exists. It then holds an
// election if there is no leader, takes a move as far as it can go, and raises
// the epochs as the changes require.
func (t *transition) changePartition(id ids.Partition, changePartition func(*partitionChange)) {
	topic := t.image.byID[id.Topic]
	old := topic.Partitions[id.Index]
	d := t.newPartitionChange(topic, *old)
	changePartition(d)
	if d.Leader == ids.NoNode {
		d.electLeader()
	}
	if d.Reassignment != nil {
		d.advanceReassignment(topic.policy)
	}
	if d.bumpLeaderEpoch || d.Leader != old.Leader {
		d.LeaderEpoch++
	}
	if d.possibleLoss {
		d.PossibleLossEpoch = d.LeaderEpoch
		d.addUnaccounted(without(old.Replicas, d.ISR...)...)
	}
	if d.partialElection {
		d.PartialElectionEpoch = d.LeaderEpoch
	}
	if d.bumpPartitionEpoch || d.LeaderEpoch != old.LeaderEpoch || !sameReplicaSets(&d.Partition, old) {
		d.PartitionEpoch++
		t.delta.Partitions = append(t.delta.Partitions, id)
	} else if reflect.DeepEqual(d.LogInfos, old.LogInfos) && slices.Equal(d.Departures, old.Departures) {
		return
	}
	topic.Partitions[id.Index] = new(d.Partition)
	if !slices.Equal(old.TargetReplicas(), d.TargetReplicas()) {
		t.image.load.add(old.TargetReplicas(), -1)
		t.image.load.add(d.TargetReplicas(), 1)
	}
}

func sameReplicaSets(a, b *Partition) bool {
	return slices.Equal(a.ISR, b.ISR) && slices.Equal(a.ELR, b.ELR) &&
		slices.Equal(a.LastKnownELR, b.LastKnownELR) && slices.Equal(a.Stale, b.Stale) && slices.Equal(a.Unaccounted, b.Unaccounted) &&
		slices.Equal(a.RestartedELR, b.RestartedELR)
}

// setISR makes the ISR exactly these nodes. Under the minimum the high watermark
// stands still, so those who leave miss nothing that is committed, and stay
// eligible. At the minimum it moves again, and leaves all outsiders behind.
func (d *partitionChange) setISR(isr []ids.Node) {
	defer d.recordDepartures(d.isrAndELR())
	if len(isr) >= d.minISR || !d.guard.Holds(EligibleLeaders) {
		d.ELR, d.LastKnownELR = nil, nil
	} else {
		d.ELR = without(d.inReplicaOrder(d.ELR, d.ISR...), isr...)
		d.LastKnownELR = without(d.LastKnownELR, isr...)
	}
	d.ISR, d.Stale, d.Unaccounted = d.inReplicaOrder(isr), without(d.Stale, isr...), without(d.Unaccounted, isr...)
}

// isrAndELR lists the replicas that are known to hold all that is committed.
func (p *Partition) isrAndELR() []ids.Node { return slices.Concat(p.ISR, p.ELR) }

// recordDepartures compares the complete replicas with those that were so before.
func (d *partitionChange) recordDepartures(before []ids.Node) {
	if d.image.Level() < feature.Durability {
		return
	}
	now := d.isrAndELR()
	d.RestartedELR = filter(d.RestartedELR, func(n ids.Node) bool { return slices.Contains(d.ELR, n) })
	d.forgetDepartures(slices.Concat(before, now)...)
	for _, node := range without(before, now...) {
		d.Departures = append(d.Departures, Departure{node, d.LeaderEpoch})
	}
}

func (d *partitionChange) forgetDepartures(nodes ...ids.Node) {
	d.Departures = slices.DeleteFunc(slices.Clone(d.Departures), func(left Departure) bool { return slices.Contains(nodes, left.Node) })
}

// removeFromISR takes a node that has gone out of the leadership and the ISR.
func (d *partitionChange) removeFromISR(node ids.Node) {
	if d.Leader == node {
		// What a restarted replica said while it followed is out of date.
		d.Leader, d.LogInfos, d.bumpLeaderEpoch = ids.NoNode, nil, true
	}
	if !slices.Contains(d.ISR, node) {
		return
	}
	if len(d.ISR) == 1 {
		if !d.guard.Holds(EligibleLeaders) {
			return
		}
		d.guard.Reach(markEmptyISR)
	}
	d.setISR(without(d.ISR, node))
}

// removeFromELR notes that a withdrawn node may have lost records.
func (d *partitionChange) removeFromELR(node ids.Node) {
	defer d.recordDepartures(d.isrAndELR())
	if slices.Contains(d.ELR, node) {
		d.ELR, d.LastKnownELR = without(d.ELR, node), d.inReplicaOrder(d.LastKnownELR, node)
	}
	d.forgetLogInfo(node)
}

// requireLogComparison notes that a withdrawn node has had to recover its log, but had synced all that it acknowledged.
func (d *partitionChange) requireLogComparison(node ids.Node) {
	if slices.Contains(d.ELR, node) && d.guard.Holds(compareAfterRestart) {
		d.RestartedELR = d.inReplicaOrder(d.RestartedELR, node)
	}
	d.forgetLogInfo(node)
}

func (d *partitionChange) forgetLogInfo(node ids.Node) {
	d.LogInfos = slices.DeleteFunc(slices.Clone(d.LogInfos), func(r LogInfo) bool { return r.Node == node })
}

// electLeader finds a leader if the rules allow one.
func (d *partitionChange) electLeader() {
	if len(d.ISR) > 0 && d.guard.Holds(EligibleLeaders) {
		// Whoever is fenced leaves every ISR and cannot come back, so any member will do.
		d.setLeader(d.ISR[0])
	} else if node, ok := d.firstAvailable(d.ISR); ok {
		d.setLeader(node)
	} else if node, ok := d.firstAvailable(without(d.ELR, d.RestartedELR...)); ok {
		d.guard.Reach(markElectedFromELR)
		d.setLeader(node)
	} else if d.image.Level() < feature.Durability {
		d.electAtInitialLevel()
	} else {
		d.electByComparingLogs()
	}
}

// setUncleanLeader makes a replica's log the truth, so what the others hold no longer makes them electable.
func (d *partitionChange) setUncleanLeader(node ids.Node) {
	d.guard.Reach(markElectedUncleanly)
	before := d.isrAndELR()
	d.ISR, d.ELR, d.LastKnownELR, d.possibleLoss = nil, nil, nil, true
	d.recordDepartures(before)
	d.setLeader(node)
}

func (d *partitionChange) setLeader(node ids.Node) {
	d.Leader, d.LogInfos = node, nil
	if !slices.Contains(d.ISR, node) {
		d.setISR([]ids.Node{node})
	}
}

func (d *partitionChange) firstAvailable(nodes []ids.Node) (ids.Node, bool) {
	for _, node := range nodes {
		if d.image.Node(node).Available() {
			return node, true
		}
	}
	return ids.NoNode, false
}

// inReplicaOrder gives the replicas that are in the list or among more, in assignment order.
func (d *partitionChange) inReplicaOrder(list []ids.Node, more ...ids.Node) []ids.Node {
	return filter(d.Replicas, func(n ids.Node) bool { return slices.Contains(list, n) || slices.Contains(more, n) })
}

func without(list []ids.Node, unwanted ...ids.Node) []ids.Node {
	return filter(list, func(n ids.Node) bool { return !slices.Contains(unwanted, n) })
}

func filter(list []ids.Node, keep func(ids.Node) bool) []ids.Node {
	var kept []ids.Node
	for _, node := range list {
		if keep(node) {
			kept = append(kept, node)
		}
	}
	return kept
}
