package image

import (
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"

	"quipu/core/feature"
	"quipu/core/guard"
	"quipu/core/ids"
	"quipu/core/refusal"
)

var (
	moveBegins     = guard.NewMark("meta: a move begins")
	moveEnds       = guard.NewMark("meta: a move ends")
	moveRedirected = guard.NewMark("meta: a move is cancelled or given another goal")
	leaderMovedOff = guard.NewMark("meta: a move takes away the leader's replica")
	replicaReturns = guard.NewMark("meta: a node is given a replica that it once had")
)

// Move is a change of assignment that is under way. It is replaced, never
// changed in place.
//
// The partition first gains the new replicas, which copy the log and join the
// ISR like any follower that has been away. It loses the old ones in the very
// record that makes the new assignment safe. Cancelling is a move back to From,
// under the same rule, since by then a newcomer may hold the best copy.
type Move struct {
	From []ids.Node `cbor:"1,keyasint"`
	To   []ids.Node `cbor:"2,keyasint"`
}

// Factor is the replication factor. A move changes it only when it ends: replicas
// that are still empty must not raise the majority that a write needs.
func (p *Partition) Factor() int {
	if p.Move != nil {
		return len(p.Move.From)
	}
	return len(p.Replicas)
}

// Target is the assignment that the partition has, or is moving to.
func (p *Partition) Target() []ids.Node {
	if p.Move != nil {
		return p.Move.To
	}
	return p.Replicas
}

// Adding lists the replicas that a move brings.
func (p *Partition) Adding() []ids.Node {
	if p.Move == nil {
		return nil
	}
	return without(p.Move.To, p.Move.From...)
}

// Removing lists the replicas that will go when the move ends.
func (p *Partition) Removing() []ids.Node { return without(p.Replicas, p.Target()...) }

// Reassign starts a move, or gives one that is under way another goal.
type Reassign struct {
	Partition ids.Partition `cbor:"1,keyasint"`
	// Replicas is the assignment to reach. It does not count with Cancel, which
	// goes back to the one from before the move.
	Replicas []ids.Node `cbor:"2,keyasint,omitempty"`
	Cancel   bool       `cbor:"3,keyasint,omitempty"`
	// KeepFactor refuses an assignment with another number of replicas.
	KeepFactor bool `cbor:"4,keyasint,omitempty"`
}

// Check says why the record would be refused now, if it would.
func (r *Reassign) Check(im *Image) error {
	p := im.Partition(r.Partition)
	switch {
	case p == nil:
		return refusal.New(kerr.UnknownTopicOrPartition, "the topic has no partition %d", r.Partition.Index)
	case r.Cancel && p.Move == nil:
		return refusal.New(kerr.NoReassignmentInProgress, "the partition is not being moved")
	case r.Cancel:
		return nil
	case len(r.Replicas) == 0:
		return refusal.New(kerr.InvalidReplicaAssignment, "a partition needs at least one replica")
	}
	if err := checkReplicas(hosts(im), r.Replicas); err != nil {
		return err
	}
	if r.KeepFactor && len(r.Replicas) != len(p.Target()) {
		return refusal.New(kerr.InvalidReplicationFactor, "the replication factor would change from %d to %d, which the request does not allow",
			len(p.Target()), len(r.Replicas))
	}
	if drained := filter(without(r.Replicas, p.Replicas...), im.Cordoned); len(drained) > 0 {
		return refusal.New(kerr.InvalidReplicaAssignment, "node %d is being drained, and takes no new replica", drained[0])
	}
	return nil
}

func (r *Reassign) apply(t *transition) error {
	if err := r.Check(t.image); err != nil {
		return err
	}
	t.edit(r.Partition, func(d *draft) {
		from, to, mark := d.Replicas, r.Replicas, moveBegins
		if d.Move != nil {
			from, mark = d.Move.From, moveRedirected
		}
		if r.Cancel {
			to = from
		}
		if !slices.Equal(to, d.Target()) {
			t.guard.Reach(mark)
			d.Move, d.newEpoch = &Move{From: from, To: to}, true
			// An unclean election may follow in this record, and must find the newcomers among the replicas.
			d.advanceMove(t.image.byID[r.Partition.Topic].policy)
		}
	})
	return nil
}

// advanceMove gives a moving partition the replicas that it needs now.
func (d *draft) advanceMove(policy policy) {
	from, to := d.Move.From, d.Move.To
	// These may hold the only copy of a committed record. No other replica does.
	needed := slices.Concat(d.ISR, d.Eligible, d.LastKnown)
	unchanged := len(to) == len(from) && len(without(slices.Concat(from, needed), to...)) == 0
	if !unchanged && !d.arrived(policy.minISR(len(to))) {
		d.setReplicas(slices.Concat(to, filter(without(d.Replicas, to...), func(n ids.Node) bool {
			return slices.Contains(from, n) || slices.Contains(needed, n)
		})))
		return
	}
	d.guard.Reach(moveEnds)
	d.Move, d.minISR, d.newEpoch = nil, policy.minISR(len(to)), true
	d.setReplicas(to)
	if len(d.ISR) >= d.minISR {
		d.setISR(d.ISR) // a lower minimum sets the high watermark moving, and so ends eligibility
	}
	if d.Leader != ids.NoNode && !slices.Contains(to, d.Leader) {
		d.guard.Reach(leaderMovedOff)
		d.Leader = ids.NoNode
		d.elect()
	}
}

// arrived reports whether the new assignment can stand alone. Every newcomer is
// in sync, and so are enough others to commit, and no fewer than without the move.
func (d *draft) arrived(minISR int) bool {
	inSync := func(nodes []ids.Node) int { return len(nodes) - len(without(nodes, d.ISR...)) }
	from, to := d.Move.From, d.Move.To
	return len(without(d.Adding(), d.ISR...)) == 0 && inSync(to) >= max(minISR, min(len(to), inSync(from)))
}

// setReplicas changes who holds the partition, and in which order.
func (d *draft) setReplicas(replicas []ids.Node) {
	added, removed := without(replicas, d.Replicas...), without(d.Replicas, replicas...)
	d.Replicas = replicas
	d.ISR, d.Eligible, d.LastKnown, d.Stale = d.union(d.ISR), d.union(d.Eligible), d.union(d.LastKnown), d.union(d.Stale)
	if d.image.Level() >= feature.Durability {
		d.Restarted = d.union(d.Restarted)
		d.forgetDepartures(removed...)
		for _, node := range removed {
			d.forgetReport(node)
		}
	}
	// A leader has one set of followers for a whole epoch. A new one voids its
	// proposals, and has every replica's compaction wait for the newcomers.
	d.newLeaderEpoch = d.newLeaderEpoch || len(added)+len(removed) > 0
	for _, node := range added {
		// It may have slept through its removal, and still have its old log. No
		// tombstone has waited for that, so it could bring deleted keys back.
		if slices.Contains(d.Former, node) {
			d.guard.Reach(replicaReturns)
			d.Stale = d.union(d.Stale, node)
		}
	}
	d.Former = append(without(d.Former, added...), removed...)
}

// oldestFirst lists the replicas with a move's newcomers last, since those may be empty.
func (d *draft) oldestFirst() []ids.Node {
	return slices.Concat(without(d.Replicas, d.Adding()...), d.Adding())
}
