package image

import (
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"

	"quipu/core/base/apierr"
	"quipu/core/base/feature"
	"quipu/core/base/guard"
	"quipu/core/base/ids"
)

var (
	markReassignmentStarted    = guard.NewMark("meta: a move begins")
	markReassignmentCompleted  = guard.NewMark("meta: a move ends")
	markReassignmentRedirected = guard.NewMark("meta: a move is cancelled or given another goal")
	markLeaderReassignedAway   = guard.NewMark("meta: a move takes away the leader's replica")
	markFormerReplicaReturns   = guard.NewMark("meta: a node is given a replica that it once had")
)

// Reassignment is a change of a partition's replicas that is in progress (KIP-455). It is replaced, never
// changed in place.
//
// The partition first gains the adding replicas, which fetch the log and join the ISR like any lagging
// follower. It loses the removing replicas in the same record that makes the target safe, so a controller has
// no last step to remember. Cancelling is a reassignment back to From under the same rule, since by then an
// adding replica may have the best copy.
type Reassignment struct {
	From []ids.Node `cbor:"1,keyasint"`
	To   []ids.Node `cbor:"2,keyasint"`
}

// ReplicationFactor changes only when a reassignment completes. Otherwise replicas that are still empty would
// raise the default min.insync.replicas, and block writes.
func (p *Partition) ReplicationFactor() int {
	if p.Reassignment != nil {
		return len(p.Reassignment.From)
	}
	return len(p.Replicas)
}

// TargetReplicas is the assignment that the partition has, or will have when its reassignment completes.
func (p *Partition) TargetReplicas() []ids.Node {
	if p.Reassignment != nil {
		return p.Reassignment.To
	}
	return p.Replicas
}

// AddingReplicas lists the target replicas that the partition did not have before its reassignment.
func (p *Partition) AddingReplicas() []ids.Node {
	if p.Reassignment == nil {
		return nil
	}
	return without(p.Reassignment.To, p.Reassignment.From...)
}

// RemovingReplicas lists the replicas that will go when the reassignment completes.
func (p *Partition) RemovingReplicas() []ids.Node { return without(p.Replicas, p.TargetReplicas()...) }

// ReassignPartition starts or cancels a reassignment, or changes the target of one in progress.
type ReassignPartition struct {
	Partition ids.Partition `cbor:"1,keyasint"`
	// Replicas is the target. It is ignored with Cancel, whose target is the original assignment.
	Replicas []ids.Node `cbor:"2,keyasint,omitempty"`
	Cancel   bool       `cbor:"3,keyasint,omitempty"`
	// KeepReplicationFactor refuses a target with another number of replicas (KIP-860).
	KeepReplicationFactor bool `cbor:"4,keyasint,omitempty"`
}

// Check says why the record would be refused now, if it would.
func (r *ReassignPartition) Check(im *Image) error {
	p := im.Partition(r.Partition)
	switch {
	case p == nil:
		return apierr.New(kerr.UnknownTopicOrPartition, "the topic has no partition %d", r.Partition.Index)
	case r.Cancel && p.Reassignment == nil:
		return apierr.New(kerr.NoReassignmentInProgress, "the partition is not being moved")
	case r.Cancel:
		return nil
	case len(r.Replicas) == 0:
		return apierr.New(kerr.InvalidReplicaAssignment, "a partition needs at least one replica")
	}
	if err := checkReplicas(assignableNodes(im), r.Replicas); err != nil {
		return err
	}
	if r.KeepReplicationFactor && len(r.Replicas) != len(p.TargetReplicas()) {
		return apierr.New(kerr.InvalidReplicationFactor, "the replication factor would change from %d to %d, which the request does not allow",
			len(p.TargetReplicas()), len(r.Replicas))
	}
	if drained := filter(without(r.Replicas, p.Replicas...), im.Cordoned); len(drained) > 0 {
		return apierr.New(kerr.InvalidReplicaAssignment, "node %d is being drained, and takes no new replica", drained[0])
	}
	return nil
}

func (r *ReassignPartition) apply(t *transition) error {
	if err := r.Check(t.image); err != nil {
		return err
	}
	t.changePartition(r.Partition, func(pc *partitionChange) {
		from, to, mark := pc.Replicas, r.Replicas, markReassignmentStarted
		if pc.Reassignment != nil {
			from, mark = pc.Reassignment.From, markReassignmentRedirected
		}
		if r.Cancel {
			to = from
		}
		if !slices.Equal(to, pc.TargetReplicas()) {
			t.guard.Cover(mark)
			pc.Reassignment, pc.bumpPartitionEpoch = &Reassignment{From: from, To: to}, true
			// An unclean election may follow in this record, and must find the adding replicas among the
			// replicas.
			pc.advanceReassignment(t.image.byID[r.Partition.Topic].policy)
		}
	})
	return nil
}

// advanceReassignment completes the reassignment if that is safe. Otherwise it sets the replicas to the target,
// the original ones, and any other that is still needed.
func (pc *partitionChange) advanceReassignment(policy electionPolicy) {
	from, to := pc.Reassignment.From, pc.Reassignment.To
	// Only these replicas can have the sole copy of a record below the high watermark.
	needed := slices.Concat(pc.ISR, pc.ELR, pc.LastKnownELR)
	unchanged := len(to) == len(from) && len(without(slices.Concat(from, needed), to...)) == 0
	if !unchanged && !pc.canCompleteReassignment(policy.minISR(len(to))) {
		pc.setReplicas(slices.Concat(to, filter(without(pc.Replicas, to...), func(n ids.Node) bool {
			return slices.Contains(from, n) || slices.Contains(needed, n)
		})))
		return
	}
	pc.guard.Cover(markReassignmentCompleted)
	pc.Reassignment, pc.minISR, pc.bumpPartitionEpoch = nil, policy.minISR(len(to)), true
	pc.setReplicas(to)
	if len(pc.ISR) >= pc.minISR {
		pc.setISR(pc.ISR) // under a lower minimum the high watermark advances again, so the ELR must be emptied
	}
	if pc.Leader != ids.NoNode && !slices.Contains(to, pc.Leader) {
		pc.guard.Cover(markLeaderReassignedAway)
		pc.Leader = ids.NoNode
		pc.electLeader()
	}
}

// canCompleteReassignment reports whether the target replicas can stand alone. Every adding replica must be in
// the ISR, and the ISR that remains must reach the minimum, and be no smaller than it would be without the
// reassignment.
func (pc *partitionChange) canCompleteReassignment(minISR int) bool {
	inSync := func(nodes []ids.Node) int { return len(nodes) - len(without(nodes, pc.ISR...)) }
	from, to := pc.Reassignment.From, pc.Reassignment.To
	return len(without(pc.AddingReplicas(), pc.ISR...)) == 0 && inSync(to) >= max(minISR, min(len(to), inSync(from)))
}

// setReplicas changes the assignment, and drops the removed replicas from the other lists.
func (pc *partitionChange) setReplicas(replicas []ids.Node) {
	added, removed := without(replicas, pc.Replicas...), without(pc.Replicas, replicas...)
	pc.Replicas = replicas
	pc.ISR, pc.ELR, pc.LastKnownELR, pc.Stale = pc.inReplicaOrder(pc.ISR), pc.inReplicaOrder(pc.ELR), pc.inReplicaOrder(pc.LastKnownELR), pc.inReplicaOrder(pc.Stale)
	if pc.image.Level() >= feature.Durability {
		pc.RestartedELR = pc.inReplicaOrder(pc.RestartedELR)
		pc.forgetDepartures(removed...)
		for _, node := range removed {
			pc.forgetLogInfo(node)
		}
	}
	// A leader has one set of followers for a whole leader epoch. The new epoch rejects its pending ISR
	// proposals, and makes compaction keep tombstones for the added replicas.
	pc.bumpLeaderEpoch = pc.bumpLeaderEpoch || len(added)+len(removed) > 0
	for _, node := range added {
		// The node may have been down since its removal, and still have its old log. That has missed tombstones
		// which are gone by now, and would bring deleted keys back.
		if slices.Contains(pc.FormerReplicas, node) {
			pc.guard.Cover(markFormerReplicaReturns)
			pc.Stale = pc.inReplicaOrder(pc.Stale, node)
		}
	}
	pc.FormerReplicas = append(without(pc.FormerReplicas, added...), removed...)
}

// replicasAddingLast lists the replicas with the adding ones last, since those may be empty.
func (pc *partitionChange) replicasAddingLast() []ids.Node {
	return slices.Concat(without(pc.Replicas, pc.AddingReplicas()...), pc.AddingReplicas())
}
