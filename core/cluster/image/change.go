package image

import (
	"reflect"
	"slices"

	"quipu/core/base/ids"
)

// partitionChange builds a partition's next state, as PartitionChangeBuilder does in KRaft. Its slices are
// shared with the previous state, so they are replaced and never changed in place.
type partitionChange struct {
	Partition
	*transition
	topic          ids.Topic
	minISR         int
	uncleanAllowed bool

	// These ask for a higher epoch even if nothing else has changed.
	bumpLeaderEpoch, bumpPartitionEpoch bool
	// possibleLoss says that the new leader may lack records below the high watermark.
	possibleLoss bool
	// partialElection says that it was elected without a report from every member of the ELR.
	partialElection bool
}

func (t *transition) newPartitionChange(topic *Topic, p Partition) *partitionChange {
	return &partitionChange{
		Partition: p, transition: t, topic: topic.ID,
		minISR: topic.policy.minISR(p.ReplicationFactor()), uncleanAllowed: topic.policy.unclean,
	}
}

// changePartition is the only way in which an existing partition changes. After calling change, it holds an
// election if there is no leader, completes a reassignment if it can, and bumps the epochs. So no kind of
// record can forget one of those steps.
func (t *transition) changePartition(id ids.Partition, change func(*partitionChange)) {
	topic := t.image.byID[id.Topic]
	old := topic.Partitions[id.Index]
	pc := t.newPartitionChange(topic, *old)
	change(pc)
	if pc.Leader == ids.NoNode {
		pc.electLeader()
	}
	if pc.Reassignment != nil {
		pc.advanceReassignment(topic.policy)
	}
	if pc.bumpLeaderEpoch || pc.Leader != old.Leader {
		pc.LeaderEpoch++
	}
	if pc.possibleLoss {
		pc.PossibleLossEpoch = pc.LeaderEpoch
		pc.addUnaccounted(without(old.Replicas, pc.ISR...)...)
	}
	if pc.partialElection {
		pc.PartialElectionEpoch = pc.LeaderEpoch
	}
	if pc.bumpPartitionEpoch || pc.LeaderEpoch != old.LeaderEpoch || !sameReplicaSets(&pc.Partition, old) {
		pc.PartitionEpoch++
		t.delta.Partitions = append(t.delta.Partitions, id)
	} else if reflect.DeepEqual(pc.LogInfos, old.LogInfos) && slices.Equal(pc.Departures, old.Departures) {
		return
	}
	pc.assertValid(id)
	pc.assertFollows(id, old)
	topic.Partitions[id.Index] = new(pc.Partition)
	if !slices.Equal(old.TargetReplicas(), pc.TargetReplicas()) {
		t.image.load.add(old.TargetReplicas(), -1)
		t.image.load.add(pc.TargetReplicas(), 1)
	}
}

// sameReplicaSets compares the lists whose change needs a new partition epoch.
func sameReplicaSets(a, b *Partition) bool {
	return slices.Equal(a.ISR, b.ISR) && slices.Equal(a.ELR, b.ELR) &&
		slices.Equal(a.LastKnownELR, b.LastKnownELR) && slices.Equal(a.Stale, b.Stale) && slices.Equal(a.Unaccounted, b.Unaccounted) &&
		slices.Equal(a.RestartedELR, b.RestartedELR)
}

// inReplicaOrder gives the replicas that are in list or in more, in assignment order.
func (pc *partitionChange) inReplicaOrder(list []ids.Node, more ...ids.Node) []ids.Node {
	return filter(pc.Replicas, func(n ids.Node) bool { return slices.Contains(list, n) || slices.Contains(more, n) })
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
