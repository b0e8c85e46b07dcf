package replicas

import (
	"slices"

	"quipu/core/base/ids"
	"quipu/invariants/disklog"
)

// Log is what the checker knows of a partition, and of one node's replica of it.
type Log struct {
	*PartitionState
	// Committed has the batches that have been below a high watermark, and End is the highest of those.
	Committed []disklog.Batch
	End       ids.Offset
	// HighestStart is the highest log start offset that any replica has had.
	HighestStart ids.Offset
	// Replica is what the node last believed. It is zero while the node is down, and has no WaitsFor.
	Replica ReplicaState
	// LastOutage is what [Checker.Outages] became when the replica last went out of service. In that turn it may have
	// advanced its offsets and told a client so, and End and HighestStart then lag until another replica does the same.
	LastOutage int
}

// UnseenEnd is an offset below which batches may have been committed before [Checker.CommittedLog] had them. A leader
// that fails, or is removed, shows no offsets after its last turn, and may have acted on a new high watermark in that.
func (c *Checker) UnseenEnd(id ids.Partition) (end ids.Offset) {
	p := c.partitions[id]
	if p == nil {
		return 0
	}
	for node, r := range p.replicas {
		if r.state.Leading && !slices.Contains(p.Replicas, node) {
			end = max(end, r.state.NextOffset)
		}
	}
	return max(end, p.unseenEnd)
}

// Outages counts the times that any replica has gone out of service.
func (c *Checker) Outages() int { return c.outages }

func (c *Checker) countOutage(r *replica) {
	if r.state.Ready {
		c.outages++
		r.lastOutage = c.outages
	}
}

// IntactLog returns a partition's log, unless that is deleted or has been allowed to lose records,
// or the node has no replica of it or has a damaged one.
func (c *Checker) IntactLog(node ids.Node, id ids.Partition) (log Log, ok bool) {
	p := c.partitions[id]
	if p == nil || p.undetectableLoss || p.allowedLossEpoch != ids.NoEpoch || p.replicas[node] == nil || p.replicas[node].damagedSinceWhole {
		return log, false
	}
	log = Log{PartitionState: &p.PartitionState, Committed: p.committed.batches, End: p.committed.end, HighestStart: p.logStartOffset, Replica: p.replicas[node].state}
	log.Replica.WaitsFor, log.LastOutage = nil, p.replicas[node].lastOutage
	return log, true
}
