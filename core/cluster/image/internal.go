package image

import (
	"cmp"
	"slices"

	"quipu/core/base/guard"
	"quipu/core/base/ids"
)

// The topics in which Quipu keeps its own state.
const (
	// OffsetsTopic has the groups, their offsets, and the state of share groups.
	OffsetsTopic      = "__consumer_offsets"
	TransactionsTopic = "__transaction_state"
	// ReplaysTopic is made and written by quipu dlq, as a client.
	ReplaysTopic = "__quipu_dlq_replays"
)

var markReplicasAdded = guard.NewMark("meta: an internal topic gains replicas")

// DefaultReplicationFactor is that of a new topic if no setting gives one: 3, unless there are fewer voters.
func (im *Image) DefaultReplicationFactor() int { return min(3, len(im.Voters)) }

// AddReplicas starts a reassignment of each partition of a topic that has too few replicas. The controller
// proposes it for the internal topics, as voters are added.
type AddReplicas struct {
	Topic             ids.Topic `cbor:"1,keyasint"`
	ReplicationFactor int       `cbor:"2,keyasint"`
}

// HasEffect reports whether the record would add any replica now.
func (r *AddReplicas) HasEffect(im *Image) bool {
	topic := im.byID[r.Topic]
	return topic != nil && slices.ContainsFunc(topic.Partitions, func(p *Partition) bool { return len(r.target(im, p)) > len(p.TargetReplicas()) })
}

func (r *AddReplicas) apply(t *transition) error {
	topic := t.image.byID[r.Topic]
	if topic == nil {
		return nil
	}
	for i, p := range topic.Partitions {
		if target := r.target(t.image, p); len(target) > len(p.TargetReplicas()) {
			t.guard.Cover(markReplicasAdded)
			reassignment := &ReassignPartition{Partition: ids.Partition{Topic: topic.ID, Index: int32(i)}, Replicas: target}
			_ = reassignment.apply(t) // it names only nodes that can take a replica
		}
	}
	return nil
}

// target adds running nodes to a partition's replicas: in the rack that has the fewest of them, and there the least loaded.
// Voters come before learners, which an operator may be about to remove again.
func (r *AddReplicas) target(im *Image, p *Partition) []ids.Node {
	target := slices.Clip(p.TargetReplicas())
	for len(target) < r.ReplicationFactor {
		candidates := filter(assignableNodes(im), func(n ids.Node) bool { return im.Node(n).Available() && !im.Cordoned(n) && !slices.Contains(target, n) })
		if len(candidates) == 0 {
			break
		}
		inRack := func(n ids.Node) int { return len(target) - len(without(target, nodesInSameRack(im, n)...)) }
		learners := func(n ids.Node) int { return len(without([]ids.Node{n}, im.Voters...)) }
		target = append(target, slices.MinFunc(candidates, func(a, b ids.Node) int {
			return cmp.Or(inRack(a)-inRack(b), learners(a)-learners(b), im.load.replicas[a]-im.load.replicas[b])
		}))
	}
	return target
}
