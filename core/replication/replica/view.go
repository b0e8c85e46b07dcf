package replica

import (
	"slices"

	"quipu/core/base/ids"
)

// View is a replica's state as plain data, for checkers and for people.
type View struct {
	Partition ids.Partition
	// Ready is false while the log is being recovered or cut, or has failed. The
	// offsets are then unknown.
	Ready bool
	// Failed is true from a failure of the log until it is opened again.
	Failed bool
	// Closed is true once the node's stop has closed a sound log. It is not Ready
	// then, but the offsets are those at which it was left.
	Closed         bool
	Leading        bool
	LeaderEpoch    ids.LeaderEpoch
	PartitionEpoch ids.PartitionEpoch
	Bounds
	// EpochStartOffset is where a leader's own records begin. It is past End while
	// the last copies from the leader before are being written.
	EpochStartOffset ids.Offset
	// MaximalISR are the replicas without which a leader commits nothing.
	MaximalISR []ids.Node
}

// Views describes every replica, in order of partition. It writes over earlier, which may be nil.
func (s *Manager) Views(earlier []View) []View {
	views := slices.Grow(earlier[:0], len(s.replicas))[:len(s.replicas)]
	for i, r := range s.sorted() {
		views[i] = r.view(views[i].MaximalISR[:0])
	}
	return views
}

func (r *Replica) view(waitsFor []ids.Node) View {
	v := View{
		Partition: r.id, Ready: r.usable(), Failed: r.health == resigning || r.health == resigned || r.health == damaged,
		Leading: r.leader != nil, LeaderEpoch: r.state.LeaderEpoch, PartitionEpoch: r.state.PartitionEpoch, MaximalISR: waitsFor,
	}
	if v.Ready {
		v.Bounds = r.bounds()
	} else if r.leftAt != nil {
		v.Closed, v.Bounds = true, *r.leftAt
	}
	if v.Leading {
		v.EpochStartOffset = r.leader.EpochStartOffset()
	}
	for _, node := range r.state.Replicas {
		if v.Leading && r.leader.isr.mustWaitFor(node) {
			v.MaximalISR = append(v.MaximalISR, node)
		}
	}
	return v
}
