package image

import (
	"slices"

	"quipu/core/base/feature"
	"quipu/core/base/ids"
)

// ReportReplicaFailures says that some of the sender's replicas have failed, as on a disk error, and may have
// lost records. Each leaves the leadership and the ISR.
type ReportReplicaFailures struct {
	Failures []ReplicaFailure `cbor:"1,keyasint"`
}

// ReplicaFailure is one failed replica.
type ReplicaFailure struct {
	Partition ids.Partition `cbor:"1,keyasint"`
	// Damaged says that synced data is wrong, so opening the log again will not help.
	Damaged bool `cbor:"2,keyasint,omitempty"`
	// Synced says that the replica had synced all that it acknowledged. Unless it is damaged, it has then lost
	// none of that.
	Synced bool `cbor:"3,keyasint,omitempty"`
}

func (r *ReportReplicaFailures) apply(t *transition) error {
	for _, failure := range r.Failures {
		if p := t.image.Partition(failure.Partition); p == nil || !slices.Contains(p.Replicas, t.sender) {
			continue
		}
		t.changePartition(failure.Partition, func(pc *partitionChange) {
			pc.removeFromISR(t.sender)
			// The broker epoch does not change, so it takes a new leader epoch to make the leader forget this
			// replica's fetch offset.
			pc.bumpLeaderEpoch = true
			pc.handleReplicaFailure(t.sender, failure)
		})
	}
	return nil
}

// handleReplicaFailure decides whether a failed replica, already out of the ISR, can still be elected.
func (pc *partitionChange) handleReplicaFailure(node ids.Node, failure ReplicaFailure) {
	initial := pc.image.Level() < feature.Durability
	if failure.Synced && !failure.Damaged && !initial {
		pc.requireLogComparison(node)
		return
	}
	pc.removeFromELR(node)
	if failure.Damaged && initial {
		pc.setStaleAtInitialLevel(node)
	} else if failure.Damaged {
		pc.setStale(node)
	}
}

func (pc *partitionChange) setStale(node ids.Node) {
	if !slices.Contains(pc.ISR, node) && !slices.Contains(pc.Stale, node) {
		// The new leader epoch keeps the replica from fetching until it has learnt that it is stale.
		pc.Stale, pc.bumpLeaderEpoch = pc.inReplicaOrder(pc.Stale, node), true
	}
}

func (pc *partitionChange) addUnaccounted(nodes ...ids.Node) {
	if pc.image.Level() >= feature.Durability {
		pc.Unaccounted = append(without(pc.Unaccounted, nodes...), nodes...)
	}
}

// MarkStale says that replicas have been out of the ISR for replica.stale.time.ms. Compaction no longer keeps
// tombstones for them, so they must discard their logs.
type MarkStale struct {
	Partitions []StaleReplicas `cbor:"1,keyasint"`
}

// StaleReplicas names those of one partition. It is ignored if the partition epoch has changed, since they may
// have rejoined the ISR meanwhile.
type StaleReplicas struct {
	Partition      ids.Partition      `cbor:"1,keyasint"`
	PartitionEpoch ids.PartitionEpoch `cbor:"2,keyasint"`
	Nodes          []ids.Node         `cbor:"3,keyasint"`
}

// StaleCandidates lists the replicas that could be made stale. While the ISR is under its minimum there are
// none, since no copy can be spared. A replica that a reassignment is adding is exempt while its node runs,
// however long the copy takes.
func (im *Image) StaleCandidates(id ids.Partition) []ids.Node {
	p := im.Partition(id)
	if p == nil || p.Leader == ids.NoNode || len(p.ISR) < im.MinISR(id) {
		return nil
	}
	copying := filter(p.AddingReplicas(), func(n ids.Node) bool { return im.Node(n).Available() })
	return without(p.Replicas, slices.Concat(p.ISR, p.Stale, copying)...)
}

func (r *MarkStale) apply(t *transition) error {
	for _, stale := range r.Partitions {
		nodes := filter(t.image.StaleCandidates(stale.Partition), func(n ids.Node) bool { return slices.Contains(stale.Nodes, n) })
		if len(nodes) == 0 || t.image.Partition(stale.Partition).PartitionEpoch != stale.PartitionEpoch {
			continue
		}
		t.changePartition(stale.Partition, func(pc *partitionChange) {
			for _, node := range nodes {
				pc.setStale(node)
			}
		})
	}
	return nil
}
