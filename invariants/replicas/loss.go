package replicas

import (
	"maps"
	"slices"

	"quipu/core/base/ids"
	"quipu/invariants"
	"quipu/invariants/disklog"
)

// The promises about elections that may lose records.
const (
	PromiseCrashCostsNothing = "crashes and power cuts alone put no election in doubt"
	PromiseSetAside          = "a committed record that an election gives up is set aside, not destroyed"
)

// checkElection decides whether a partition's next state may lose committed records. If so it drops
// the committed log. If not, a loss shows up afterwards, as an electable replica that lacks records.
func (c *Checker) checkElection(p *partition, next PartitionState, m *Metadata) *invariants.Violation {
	if next.LossEpoch == p.LossEpoch { // The controller reports no possible loss.
		if next.LeaderEpoch != p.LeaderEpoch && next.Leader != ids.NoNode && c.isUndetectableLoss(p, next, m) {
			c.recordLoss(p, next.Leader, false)
			p.undetectableLoss = true
		}
		return nil
	}
	anyDamaged := slices.ContainsFunc(p.Replicas, func(node ids.Node) bool { return p.replicas[node].damagedSinceWhole })
	if p.Durable && !next.Unclean && !anyDamaged && !c.hadInitialLevel {
		return p.broken(PromiseCrashCostsNothing, next.Leader, "no replica has lost a byte that it had synced, but the election of epoch %d is reported as one that may have lost records", next.LossEpoch)
	}
	if reassigned := c.reassignedToDamagedReplicas(p, next); reassigned || p.noCompleteCopy || next.Unclean || c.completeCopiesLookDeposed(p, next.Leader) {
		if !reassigned {
			c.recordBatchesToKeep(p)
		}
		c.recordLoss(p, next.Leader, true)
		p.allowedLossEpoch, p.committed = next.LossEpoch, committedLog{inheritedEnd: ids.NoOffset}
	}
	return nil
}

// completeCopiesLookDeposed reports that every complete copy left the ISR before the winner's last
// epoch, and does not know that its tail was committed. Those that committed the tail have lost it.
// Had they truncated it instead, and committed the winner's, every disk would look the same.
func (c *Checker) completeCopiesLookDeposed(p *partition, leader ids.Node) bool {
	winner := p.replicas[leader]
	if winner == nil {
		return false
	}
	c.readDisk(p, winner)
	copies := c.completeCopies(p, ids.NoNode)
	return len(copies) > 0 && !slices.ContainsFunc(copies, func(node ids.Node) bool {
		r := p.replicas[node]
		epoch := r.lastElectableEpoch
		if n := len(r.log.Batches); n > 0 {
			epoch = max(epoch, r.log.Batches[n-1].LeaderEpoch)
		}
		later := slices.IndexFunc(winner.log.Batches, func(b disklog.Batch) bool { return b.LeaderEpoch > epoch })
		return later < 0 || r.state.HighWatermark > winner.log.Batches[later].BaseOffset
	})
}

// reassignedToDamagedReplicas reports whether a reassignment has just ended, and all the replicas that it
// left were damaged after they had caught up. The cluster could not know that when it removed the others.
func (c *Checker) reassignedToDamagedReplicas(p *partition, next PartitionState) bool {
	intact := func(node ids.Node) bool {
		r := p.replicas[node]
		return r == nil || !r.damaged || c.isCompleteCopy(p, r)
	}
	return len(next.Replicas) < len(p.Replicas) && !slices.ContainsFunc(next.Replicas, intact)
}

// isUndetectableLoss reports the one loss that no broker can see. An electable replica has lost its latest
// recovery point and then the records below that too, and no complete copy takes part in the election.
func (c *Checker) isUndetectableLoss(p *partition, next PartitionState, m *Metadata) bool {
	shortWithoutKnowing := slices.ContainsFunc(p.Replicas, func(node ids.Node) bool {
		r := p.replicas[node]
		c.readDisk(p, r)
		return r.undetectable && p.Electable(node) && r.log.EndOffset < p.committed.end
	})
	return shortWithoutKnowing && !slices.ContainsFunc(c.completeCopies(p, ids.NoNode), func(node ids.Node) bool {
		return node == next.Leader || c.latest.IsAvailable(node) && m.IsAvailable(node)
	})
}

// recordBatchesToKeep notes which committed batches each replica has as an election gives them up, for CheckSetAside.
func (c *Checker) recordBatchesToKeep(p *partition) {
	for _, node := range p.Replicas {
		r := p.replicas[node]
		r.outOfISRSinceLoss = true
		if p.Compacted || r.excused() || c.hasBitFlip(p, r) {
			continue
		}
		c.readDisk(p, r)
		for _, b := range r.log.Batches {
			if committed := disklog.From(p.committed.batches, b.BaseOffset); len(committed) > 0 && committed[0].SameAs(b) {
				r.mustKeep = append(r.mustKeep, b)
			}
		}
	}
}

// noteProposedReplicas counts the replicas that the present leader waits for as back in the ISR. They have caught up, and
// the metadata never shows one there if the record that admits it also ends a reassignment away from it.
func (p *partition) noteProposedReplicas(leader *ReplicaState) {
	if !leader.Leading || leader.LeaderEpoch != p.LeaderEpoch {
		return
	}
	for _, node := range leader.WaitsFor {
		if r := p.replicas[node]; r != nil {
			r.outOfISRSinceLoss = false
		}
	}
}

// CheckSetAside is for the end of a run. Whatever was committed and then given up by an
// election must still be on each node that had it, in its log or among what it has set aside.
func (c *Checker) CheckSetAside() *invariants.Violation {
	for _, state := range c.latest.Partitions {
		p := c.partitions[state.ID]
		for _, node := range slices.Sorted(maps.Keys(p.replicas)) {
			r := p.replicas[node]
			if len(r.mustKeep) == 0 {
				continue
			}
			var kept []disklog.Batch
			for _, s := range slices.Concat(c.disks[node].Segments(p.ID), c.disks[node].SetAside(p.ID)) {
				for _, b := range disklog.Batches(s.Bytes) {
					kept = append(kept, b)
				}
			}
			for _, b := range r.mustKeep {
				if b.BaseOffset >= r.maxLogStartOffset && !slices.ContainsFunc(kept, b.SameAs) {
					return p.broken(PromiseSetAside, node, "it had the committed %v, and has it no more", b)
				}
			}
		}
	}
	return nil
}

// AwaitsOperator names a node whose damaged log keeps a partition without a leader, now
// that no complete copy is left. Only an operator can give up on the records that it had.
func (c *Checker) AwaitsOperator() (ids.Node, bool) {
	for _, state := range c.latest.Partitions {
		p := c.partitions[state.ID]
		for _, node := range p.Replicas {
			r := p.replicas[node]
			noCopyLeft := p.noCompleteCopy || len(p.Replicas) == 1 && r.damagedSinceWhole
			if noCopyLeft && p.Leader == ids.NoNode && r.state.Failed && slices.Contains(p.Stale, node) {
				return node, true
			}
		}
	}
	return ids.NoNode, false
}

// LossReported reports whether records may have been lost where that was allowed.
// Clients' histories then need not be linearizable.
func (c *Checker) LossReported() bool { return len(c.losses) > 0 }

// Loss is an election that was allowed to lose committed records.
type Loss struct {
	Partition string `json:"partition"`
	// Records counts the committed offsets that the winner lacked. A deposed leader may yet have committed more.
	Records int64 `json:"records"`
	// Reported is false for the loss that no broker can see.
	Reported bool `json:"reported"`
}

// Losses lists the elections that were allowed to lose records.
func (c *Checker) Losses() []Loss { return c.losses }

// MayHaveLost reports whether the partition of that name has had such an election.
func (c *Checker) MayHaveLost(partition string) bool {
	return slices.ContainsFunc(c.losses, func(l Loss) bool { return l.Partition == partition })
}

func (c *Checker) recordLoss(p *partition, leader ids.Node, reported bool) {
	if p.undetectableLoss && !reported {
		return // The committed log has not been followed since the first.
	}
	loss := Loss{Partition: p.Name, Reported: reported}
	if winner := p.replicas[leader]; winner != nil {
		c.readDisk(p, winner)
		for _, b := range disklog.From(p.committed.batches, max(p.logStartOffset, winner.log.StartOffset)) {
			rest := disklog.From(winner.log.Batches, b.BaseOffset)
			replaced := len(rest) > 0 && rest[0].BaseOffset <= b.BaseOffset && rest[0].LeaderEpoch != b.LeaderEpoch
			if replaced || b.BaseOffset >= winner.log.EndOffset {
				loss.Records += int64(b.NextOffset - b.BaseOffset)
			}
		}
	}
	c.losses = append(c.losses, loss)
}

// HadInitialLevel reports whether the cluster is, or once was, at the first feature level.
func (c *Checker) HadInitialLevel() bool { return c.hadInitialLevel }
