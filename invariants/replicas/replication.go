package replicas

import (
	"cmp"
	"slices"

	"quipu/core/base/ids"
	"quipu/invariants"
	"quipu/invariants/disklog"
)

// The promises of the replication protocol.
const (
	PromiseElectable    = "every replica that could be elected holds every committed record"
	PromiseAgreement    = "replicas agree below their high watermarks"
	PromiseOneLeader    = "an epoch has one leader"
	PromiseLeaderWaits  = "a leader waits for every replica that could be elected"
	PromiseEnoughCopies = "a committed record is on min.insync.replicas replicas"
)

// ObserveReplicas checks what a node believes of its replicas, at its time of day. Call it after
// [Checker.MetadataApplied], at the end of each turn of the node's loop and before others hear from it.
func (c *Checker) ObserveReplicas(node ids.Node, wallMs int64, states []ReplicaState) *invariants.Violation {
	c.ObserveClock(wallMs)
	disk := c.disks[node]
	for i := range states {
		state := &states[i]
		p := c.partitions[state.Partition]
		if p == nil || p.replicas[node] == nil {
			continue // The topic has been deleted, and this node has yet to hear.
		}
		r := p.replicas[node]
		r.onReplicaState(state)
		r.maxLogStartOffset = max(r.maxLogStartOffset, state.LogStartOffset)
		inputs := checkInputs{c.latest.Applied, disk.Changes(p.ID), r.damageState}
		if inputs == r.checkedWith && state.equal(&r.state) {
			continue
		}
		// A replica may advance its high watermark and expire records in the very turn in
		// which it is closed. After that turn, its offsets say nothing of its files.
		offsetsKnown := state.Ready || state.Closed && !r.state.Closed && !r.mayHaveHoles()
		if !state.Ready {
			c.countOutage(r)
		}
		if !offsetsKnown && r.state.Ready && r.state.Leading {
			p.unseenEnd = max(p.unseenEnd, r.state.NextOffset)
		}
		waitsFor := append(r.state.WaitsFor[:0], state.WaitsFor...) // The caller reuses its slice.
		r.state, r.checkedWith = *state, inputs
		r.state.WaitsFor = waitsFor

		if v := c.checkLeader(p, r); v != nil {
			return v
		}
		p.noteProposedReplicas(state)
		// A log that has lost synced data, and that nobody trusts, may be from any time and have gaps.
		if p.undetectableLoss || r.lostSyncedData && !p.Electable(node) {
			continue
		}
		if offsetsKnown {
			if v := c.checkOffsets(p, r); v != nil {
				return v
			}
		}
		if v := cmp.Or(c.checkElectable(p, r), p.checkLastStableOffset(r)); v != nil {
			return v
		}
	}
	return nil
}

// checkLeader requires that no other process has led the replica's epoch, and that the leader waits for the whole ISR.
func (c *Checker) checkLeader(p *partition, r *replica) *invariants.Violation {
	state := &r.state
	if !state.Leading {
		return nil
	}
	self := process{r.node, c.stops[r.node]}
	if first, ok := p.leaders[state.LeaderEpoch]; !ok {
		p.leaders[state.LeaderEpoch] = self
	} else if first != self {
		return p.broken(PromiseOneLeader, r.node, "it leads epoch %d, which another process, on node %d, has led", state.LeaderEpoch, first.node)
	}
	for _, member := range p.ISR {
		if state.LeaderEpoch == p.LeaderEpoch && member != r.node && !slices.Contains(state.WaitsFor, member) {
			return p.broken(PromiseLeaderWaits, r.node, "node %d is in the ISR, but the leader waits only for %v", member, state.WaitsFor)
		}
	}
	return nil
}

// checkOffsets checks a replica's high watermark and log start offset. A high watermark
// above all earlier ones extends the committed log, which every electable replica must then hold.
func (c *Checker) checkOffsets(p *partition, r *replica) *invariants.Violation {
	state := &r.state
	// After an allowed loss, only a leader since then has a high watermark that counts.
	highWatermarkCounts := p.allowedLossEpoch == ids.NoEpoch || state.Leading && state.LeaderEpoch >= p.allowedLossEpoch
	// An electable follower has truncated what was lost. It is ahead of the committed log
	// if it advanced its high watermark in the turn in which it ceased to lead.
	followsSinceLoss := state.LeaderEpoch >= p.allowedLossEpoch && p.Electable(r.node) && !p.committed.awaitsLeader()
	highWatermarkCounts = highWatermarkCounts || followsSinceLoss && state.HighWatermark > max(p.committed.end, p.committed.inheritedEnd)
	if !highWatermarkCounts && !followsSinceLoss {
		return nil
	}
	c.readDisk(p, r)
	if !highWatermarkCounts {
		return c.checkLogStartOffset(p, r)
	}

	if p.committed.awaitsLeader() {
		p.committed.end, p.committed.inheritedEnd = r.log.StartOffset, max(state.LogEndOffset, state.EpochStartOffset)
		p.logStartOffset = state.LogStartOffset
	}
	advanced := state.HighWatermark > p.committed.end
	if advanced {
		added := slices.Concat(c.commitDeletedBatches(p, r), p.committed.extend(c.logWithoutHoles(p, r), state.HighWatermark, c.wallMs))
		p.committed.limitInherited(added, p.allowedLossEpoch)
		if v := p.checkSequences(r.node, added); v != nil {
			return v
		}
	}
	// A log that has started over at its high watermark may have no file yet.
	if !r.mayHaveHoles() && state.HighWatermark > state.LogStartOffset {
		if difference := p.committed.compare(&r.log, state.HighWatermark, p.Compacted); difference != "" {
			return p.broken(PromiseAgreement, r.node, "below its high watermark of %d, %s", state.HighWatermark, difference)
		}
	}
	if v := c.checkLogStartOffset(p, r); v != nil || !advanced {
		return v
	}
	if v := c.checkAllElectable(p); v != nil {
		return v
	}
	return c.checkEnoughCopies(p, r.node)
}

// commitDeletedBatches covers batches that went below a replica's high watermark and were deleted by its
// retention, both since it was last observed. It takes them from another electable replica, and returns them.
func (c *Checker) commitDeletedBatches(p *partition, r *replica) []disklog.Batch {
	deletedEnd := min(r.log.StartOffset, r.state.HighWatermark)
	if deletedEnd <= p.committed.end {
		return nil
	}
	for _, node := range p.Replicas {
		other := p.replicas[node]
		if !p.Electable(node) || other.excused() {
			continue
		}
		c.readDisk(p, other)
		if other.log.StartOffset <= p.committed.end && other.log.EndOffset >= deletedEnd {
			return p.committed.extend(&other.log, deletedEnd, c.wallMs)
		}
	}
	return nil
}

// logWithoutHoles returns the leader's log or, if a failed fsync may have left holes in that,
// the log of a follower that the leader waited for.
func (c *Checker) logWithoutHoles(p *partition, leader *replica) *replicaLog {
	for _, node := range leader.state.WaitsFor {
		if follower := p.replicas[node]; leader.mayHaveHoles() && !follower.excused() {
			c.readDisk(p, follower)
			return &follower.log
		}
	}
	return &leader.log
}

func (c *Checker) checkAllElectable(p *partition) *invariants.Violation {
	for _, node := range p.Replicas {
		if v := c.checkElectable(p, p.replicas[node]); v != nil {
			return v
		}
	}
	return nil
}

// checkElectable requires a replica that could be elected to hold the whole committed log,
// less what retention and compaction may remove.
func (c *Checker) checkElectable(p *partition, r *replica) *invariants.Violation {
	if !p.Electable(r.node) || r.excused() || p.undetectableLoss || p.committed.end <= p.logStartOffset {
		return nil
	}
	c.readDisk(p, r)
	if difference := p.committed.compare(&r.log, p.committed.end, p.Compacted); difference != "" {
		return p.broken(PromiseElectable, r.node, "%s", difference)
	}
	if r.log.StartOffset > p.logStartOffset {
		if early := p.describeEarlyDeletion(r, r.log.StartOffset, c.wallMs); early != "" {
			return p.broken(PromiseElectable, r.node, "%s", early)
		}
	}
	return c.checkCompaction(p, r)
}

// checkEnoughCopies counts the replicas that hold what has just gone below the high watermark.
func (c *Checker) checkEnoughCopies(p *partition, leader ids.Node) *invariants.Violation {
	if p.committed.end <= p.committed.inheritedEnd {
		return nil
	}
	copies := 0
	for _, node := range p.Replicas {
		r := p.replicas[node]
		c.readDisk(p, r)
		// A damaged replica may have told the leader that it had the records, just before it lost them.
		if r.damagedSinceWhole || r.log.EndOffset >= p.committed.end {
			copies++
		}
	}
	if copies < p.MinISR {
		return p.broken(PromiseEnoughCopies, leader, "min.insync.replicas is %d, but it commits offset %d, which is on only %d", p.MinISR, p.committed.end-1, copies)
	}
	return nil
}
