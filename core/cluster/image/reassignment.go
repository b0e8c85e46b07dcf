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

// Reassignment is a change of assignment that is under way. It is replaced, never
// changed in place.
//
// The partition first gains the new replicas, which copy the log and join the
// ISR like any follower that has been away. It loses the old ones in the very
// record that makes the new assignment safe. Cancelling is a move back to From,
// under the same rule, since by then a newcomer may hold the best copy.
type Reassignment struct {
	From []ids.Node `cbor:"1,keyasint"`
	To   []ids.Node `cbor:"2,keyasint"`
}

// ReplicationFactor is the replication factor. A move changes it only when it ends: replicas
// that are still empty must not raise the majority that a write needs.
func (p *Partition) ReplicationFactor() int {
	if p.Reassignment != nil {
		return len(p.Reassignment.From)
	}
	return len(p.Replicas)
}

// TargetReplicas is the assignment that the partition has, or is moving to.
func (p *Partition) TargetReplicas() []ids.Node {
	if p.Reassignment != nil {
		return p.Reassignment.To
	}
	return p.Replicas
}

// AddingReplicas lists the replicas that a move brings.
func (p *Partition) AddingReplicas() []ids.Node {
	if p.Reassignment == nil {
		return nil
	}
	return without(p.Reassignment.To, p.Reassignment.From...)
}

// RemovingReplicas lists the replicas that will go when the move ends.
func (p *Partition) RemovingReplicas() []ids.Node { return without(p.Replicas, p.TargetReplicas()...) }

// ReassignPartition starts a move, or gives one that is under way another goal.
type ReassignPartition struct {
	Partition ids.Partition `cbor:"1,keyasint"`
	// Replicas is the assignment to reach. It does not count with Cancel, which
	// goes back to the one from before the move.
	Replicas []ids.Node `cbor:"2,keyasint,omitempty"`
	Cancel   bool       `cbor:"3,keyasint,omitempty"`
	// KeepReplicationFactor refuses an assignment with another number of replicas.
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
	t.changePartition(r.Partition, func(d *partitionChange) {
		from, to, mark := d.Replicas, r.Replicas, markReassignmentStarted
		if d.Reassignment != nil {
			from, mark = d.Reassignment.From, markReassignmentRedirected
		}
		if r.Cancel {
			to = from
		}
		if !slices.Equal(to, d.TargetReplicas()) {
			t.guard.Reach(mark)
			d.Reassignment, d.bumpPartitionEpoch = &Reassignment{From: from, To: to}, true
			// An unclean election may follow in this record, and must find the newcomers among the replicas.
			d.advanceReassignment(t.image.byID[r.Partition.Topic].policy)
		}
	})
	return nil
}

// advanceReassignment gives a moving partition the replicas that it needs now.
func (d *partitionChange) advanceReassignment(policy electionPolicy) {
	from, to := d.Reassignment.From, d.Reassignment.To
	// These may hold the only copy of a committed record. No other replica does.
	needed := slices.Concat(d.ISR, d.ELR, d.LastKnownELR)
	unchanged := len(to) == len(from) && len(without(slices.Concat(from, needed), to...)) == 0
	if !unchanged && !d.canCompleteReassignment(policy.minISR(len(to))) {
		d.setReplicas(slices.Concat(to, filter(without(d.Replicas, to...), func(n ids.Node) bool {
			return slices.Contains(from, n) || slices.Contains(needed, n)
		})))
		return
	}
	d.guard.Reach(markReassignmentCompleted)
	d.Reassignment, d.minISR, d.bumpPartitionEpoch = nil, policy.minISR(len(to)), true
	d.setReplicas(to)
	if len(d.ISR) >= d.minISR {
		d.setISR(d.ISR) // a lower minimum sets the high watermark moving, and so ends eligibility
	}
	if d.Leader != ids.NoNode && !slices.Contains(to, d.Leader) {
		d.guard.Reach(markLeaderReassignedAway)
		d.Leader = ids.NoNode
		d.electLeader()
	}
}

// canCompleteReassignment reports whether the new assignment can stand alone. Every newcomer is
// in sync, and so are enough others to commit, and no fewer than without the move.
func (d *partitionChange) canCompleteReassignment(minISR int) bool {
	inSync := func(nodes []ids.Node) int { return len(nodes) - len(without(nodes, d.ISR...)) }
	from, to := d.Reassignment.From, d.Reassignment.To
	return len(without(d.AddingReplicas(), d.ISR...)) == 0 && inSync(to) >= max(minISR, min(len(to), inSync(from)))
}

// setReplicas changes who holds the partition, and in which order.
func (d *partitionChange) setReplicas(replicas []ids.Node) {
	added, removed := without(replicas, d.Replicas...), without(d.Replicas, replicas...)
	d.Replicas = replicas
	d.ISR, d.ELR, d.LastKnownELR, d.Stale = d.inReplicaOrder(d.ISR), d.inReplicaOrder(d.ELR), d.inReplicaOrder(d.LastKnownELR), d.inReplicaOrder(d.Stale)
	if d.image.Level() >= feature.Durability {
		d.RestartedELR = d.inReplicaOrder(d.RestartedELR)
		d.forgetDepartures(removed...)
		for _, node := range removed {
			d.forgetLogInfo(node)
		}
	}
	// A leader has one set of followers for a whole epoch. A new one voids its
	// proposals, and has every replica's compaction wait for the newcomers.
	d.bumpLeaderEpoch = d.bumpLeaderEpoch || len(added)+len(removed) > 0
	for _, node := range added {
		// It may have slept through its removal, and still have its old log. No
		// tombstone has waited for that, so it could bring deleted keys back.
		if slices.Contains(d.FormerReplicas, node) {
			d.guard.Reach(markFormerReplicaReturns)
			d.Stale = d.inReplicaOrder(d.Stale, node)
		}
	}
	d.FormerReplicas = append(without(d.FormerReplicas, added...), removed...)
}

// replicasAddingLast lists the replicas with a move's newcomers last, since those may be empty.
func (d *partitionChange) replicasAddingLast() []ids.Node {
	return slices.Concat(without(d.Replicas, d.AddingReplicas()...), d.AddingReplicas())
}
