package replicas

import (
	"slices"

	"quipu/core/base/ids"
	"quipu/invariants/disklog"
)

// Damage is a kind of fault by which a replica can lose data.
type Damage uint8

// The kinds of damage. Those from Wipe on take synced data, and those from LostFiles
// on are found only when the log is recovered.
const (
	// PowerCut loses what was not synced.
	PowerCut Damage = iota
	// FailedSync is a failed fsync. It loses what was not synced, while the process goes on.
	FailedSync
	// Wipe takes all of a stopped node's logs, or puts older ones in their place.
	Wipe
	// LostFiles takes some of a log's bytes while its node is stopped.
	LostFiles
	// Repair is an operator's repair of a log that has lost some bytes.
	Repair
)

func (d Damage) takesSyncedData() bool { return d >= Wipe }

func (d Damage) foundByRecovery() bool { return d >= LostFiles }

// losesAckedData reports whether the damage can take records that a replica has acknowledged.
func (p *partition) losesAckedData(d Damage) bool { return d.takesSyncedData() || !p.Durable }

// damageState is what faults have done to one replica, and how much of it the cluster can know.
type damageState struct {
	// damagedSinceWhole lasts from the damage until all replicas of the partition are undamaged and in the ISR.
	damagedSinceWhole bool

	// These four last from the damage until the replica has rejoined the ISR.
	damaged bool
	// lostSyncedData says that the node cannot know whether what is left of its log is of any worth.
	lostSyncedData       bool
	repaired, syncFailed bool

	// The metadata cannot know of the damage before the node has registered again; after a failed
	// fsync, before the replica has resigned; or after files were lost, before the log is recovered.
	// Until then the replica may be electable without holding the whole committed log.
	awaitsRegistration, awaitsResignation, awaitsRecovery bool
	// syncFailedInEpoch is the leader epoch of the failed fsync. Until that epoch has ended, its
	// leader may still have the replica added to the ISR, for what it held before.
	syncFailedInEpoch ids.LeaderEpoch
	// failureSeen is set once the replica has been observed as failed after that fsync.
	failureSeen bool

	// recoveryPointMayBeStale is set from when the node may have lost its latest recovery point, until the log
	// is recovered. undetectable says that bytes were lost or damaged in that time, which looks like a torn tail.
	recoveryPointMayBeStale, undetectable bool
}

// excused reports whether the replica may lack committed records without the cluster knowing.
func (d *damageState) excused() bool {
	return d.awaitsRegistration || d.awaitsResignation || d.awaitsRecovery || d.undetectable
}

// mayHaveHoles reports whether a failed fsync may have taken bytes that the running replica still counts on.
func (d *damageState) mayHaveHoles() bool { return d.awaitsResignation }

func (d *damageState) onDamage(damage Damage, epoch ids.LeaderEpoch) {
	d.damaged, d.damagedSinceWhole = true, true
	if damage == FailedSync {
		d.awaitsResignation, d.syncFailed, d.syncFailedInEpoch, d.failureSeen = true, true, epoch, false
		return
	}
	d.awaitsRegistration = true
	d.lostSyncedData = d.lostSyncedData || damage.takesSyncedData()
	d.repaired = d.repaired || damage == Repair
	d.awaitsRecovery = d.awaitsRecovery || damage.foundByRecovery()
	d.undetectable = d.undetectable || damage.foundByRecovery() && d.recoveryPointMayBeStale
}

// onProcessEnded leaves a failed fsync for the next process to report, when it registers.
func (d *damageState) onProcessEnded() {
	if d.syncFailed {
		d.awaitsResignation, d.awaitsRegistration = false, true
	}
}

// onReplicaState ends the excuses that last until the replica serves again, whatever the metadata has made of it.
func (d *damageState) onReplicaState(state *ReplicaState) {
	d.failureSeen = d.failureSeen || state.Failed
	if d.failureSeen && state.Ready {
		d.awaitsResignation = false
	}
	if state.Ready {
		d.awaitsRecovery, d.recoveryPointMayBeStale = false, false
	}
}

// onMetadata ends the excuses that last until the metadata has stopped trusting the replica
// on the node, and forgets the damage once the replica is in the ISR with no excuse left.
func (d *damageState) onMetadata(node ids.Node, state *PartitionState) {
	if !state.Electable(node) && state.LeaderEpoch > d.syncFailedInEpoch {
		d.awaitsResignation = false
	}
	if !state.Electable(node) && !d.awaitsRegistration {
		d.awaitsRecovery = false
	}
	if !d.awaitsRegistration && !d.recoveryPointMayBeStale && !slices.Contains(state.Restarted, node) {
		d.undetectable = false
	}
	if slices.Contains(state.ISR, node) && !d.excused() {
		d.damaged, d.lostSyncedData, d.repaired, d.syncFailed = false, false, false, false
	}
}

// NodeRegistered records that a node's present process has applied its own registration.
// Call it after [Checker.MetadataApplied].
func (c *Checker) NodeRegistered(node ids.Node) {
	delete(c.wiped, node)
	c.eachReplicaOn(node, func(p *partition, r *replica) {
		r.awaitsRegistration = false
		r.onMetadata(node, &p.PartitionState)
	})
}

// RecoveryPointsMayBeLost records that a node has stopped in a way that may have cost it its
// latest recovery points: by a power cut, or after errors of its disk.
func (c *Checker) RecoveryPointsMayBeLost(node ids.Node) {
	c.eachReplicaOn(node, func(_ *partition, r *replica) {
		r.recoveryPointMayBeStale = true
		// It comes to the same if the files were damaged first, while the node was down.
		r.undetectable = r.undetectable || r.awaitsRecovery
	})
}

// Damaged records damage to the given partitions of a node, or to all if none are given. Call it
// after the damage, but before a failed fsync. If no complete copy is left, a partition may lose
// committed records, though only in an election that reports it.
func (c *Checker) Damaged(node ids.Node, damage Damage, only ...ids.Partition) {
	c.wiped[node] = c.wiped[node] || damage.takesSyncedData() && len(only) == 0
	c.eachReplicaOn(node, func(p *partition, r *replica) {
		if !p.losesAckedData(damage) && p.Electable(node) || len(only) > 0 && !slices.Contains(only, p.ID) {
			return
		}
		r.mustKeep = nil
		if p.losesAckedData(damage) {
			r.onDamage(damage, p.LeaderEpoch)
		}
		c.updateNoCompleteCopy(p)
	})
}

// updateNoCompleteCopy runs after damage, and after the cluster has discarded a replica while it could
// not yet know of damage to the others. It must run at no other time, or a broker that destroyed the
// last complete copy would be excused for that.
func (c *Checker) updateNoCompleteCopy(p *partition) {
	p.noCompleteCopy = p.noCompleteCopy || p.anyDamaged() && len(c.completeCopies(p, ids.NoNode)) == 0
}

func (p *partition) anyDamaged() bool {
	return slices.ContainsFunc(p.Replicas, func(node ids.Node) bool { return p.replicas[node].damaged })
}

// completeCopies lists the replicas that are complete copies, other than the one on the node except.
func (c *Checker) completeCopies(p *partition, except ids.Node) []ids.Node {
	return slices.DeleteFunc(slices.Clone(p.Replicas), func(node ids.Node) bool { return node == except || !c.isCompleteCopy(p, p.replicas[node]) })
}

// isCompleteCopy reports whether a replica has every committed record, and an election would hear of that.
func (c *Checker) isCompleteCopy(p *partition, r *replica) bool {
	if r.lostSyncedData || r.awaitsResignation || slices.Contains(p.Stale, r.node) || c.hasBitFlip(p, r) {
		return false
	}
	c.readDisk(p, r)
	if r.recoveryPointMayBeStale && !p.Durable && disklog.HasHole(c.disks[r.node].Segments(p.ID)) {
		return false
	}
	return p.committed.compare(&r.log, p.committed.end, p.Compacted) == ""
}

// MustSurvive reports whether the cluster has promised to lose nothing by this damage now, done to the
// given partitions of a node, or to all if none are given. It has while a complete copy of each is left.
// The simulator asks before it injects a fault, so that most runs stay inside the promise.
func (c *Checker) MustSurvive(node ids.Node, damage Damage, only ...ids.Partition) bool {
	must := true
	c.eachReplicaOn(node, func(p *partition, r *replica) {
		if slices.Contains(p.Replicas, node) && (len(only) == 0 || slices.Contains(only, p.ID)) {
			must = must && c.partitionMustSurvive(p, r, damage)
		}
	})
	return must
}

func (c *Checker) partitionMustSurvive(p *partition, r *replica, damage Damage) bool {
	switch {
	case !p.losesAckedData(damage) && (p.Electable(r.node) || !p.anyDamaged()):
		return true
	case c.latest.InitialFeatureLevel: // Its elections do not hear every replica.
		return !p.losesAckedData(damage)
	case damage == LostFiles && r.recoveryPointMayBeStale:
		return len(c.completeCopies(p, r.node)) == len(p.Replicas)-1 && c.fewerThanMinISRDamaged(p, r.node)
	case c.fewerThanMinISRDamaged(p, r.node):
		return damage != Repair || p.committed.end > 0
	case damage == Repair || damage == FailedSync && p.losesAckedData(damage):
		return false
	}
	// A damaged replica that runs may be counted towards the high watermark, so a copy that is complete now need not stay so.
	return !slices.ContainsFunc(p.Replicas, func(node ids.Node) bool {
		other := p.replicas[node]
		return other.awaitsResignation || other.repaired || other.undetectable || c.hasBitFlip(p, other)
	}) && len(c.completeCopies(p, r.node)) > 0
}

// fewerThanMinISRDamaged reports whether fewer than min.insync.replicas replicas are damaged, counting the
// one on the given node. Every record that is committed, now or later, is then also on an undamaged replica.
func (c *Checker) fewerThanMinISRDamaged(p *partition, including ids.Node) bool {
	damaged := 0
	for _, node := range p.Replicas {
		if r := p.replicas[node]; node == including || r.damaged || c.hasBitFlip(p, r) {
			damaged++
		}
	}
	return damaged < p.MinISR
}

// FlipBit calls invert to damage one byte of a committed batch on a node, at a place that follows from
// pick. It reports false, and does nothing, if the partition cannot spare that replica or has no such batch.
//
// The checker goes on reading the batch as it was. So the replica may not drop the batch while it is
// electable, nor pass the damage on. Only past its recovery point may it take the damage for a torn tail.
func (c *Checker) FlipBit(node ids.Node, id ids.Partition, pick int, invert func(segment string, position int)) bool {
	p := c.partitions[id]
	if p == nil || p.replicas[node] == nil || !c.fewerThanMinISRDamaged(p, node) || c.latest.InitialFeatureLevel || p.undetectableLoss {
		return false
	}
	type candidate struct {
		segment  string
		position int
		bytes    []byte // the file's own, so invert changes them
	}
	var candidates []candidate
	for _, s := range c.disks[node].Segments(id) {
		for position, b := range disklog.Batches(s.Stored()) {
			if b.NextOffset > p.committed.end {
				break
			}
			candidates = append(candidates, candidate{s.Name, position, s.Stored()[position:][:b.Size]})
		}
	}
	if len(candidates) == 0 {
		return false
	}
	target, r := candidates[pick%len(candidates)], p.replicas[node]
	original := slices.Clone(target.bytes)
	invert(target.segment, target.position+disklog.AtMagic+pick%(len(original)-disklog.AtMagic))
	r.log.AddBitFlip(original, slices.Clone(target.bytes))
	r.damaged, r.damagedSinceWhole, r.mustKeep = true, true, nil
	r.undetectable = r.undetectable || r.recoveryPointMayBeStale
	return true
}

func (c *Checker) hasBitFlip(p *partition, r *replica) bool {
	return r.log.HasBitFlip(c.disks[r.node], p.ID)
}

// forgetRepairedDamage ends the last excuses of a partition that is whole again. From then on it is
// promised as much as one that was never damaged.
func (c *Checker) forgetRepairedDamage(p *partition) {
	unsound := func(node ids.Node) bool {
		return p.replicas[node].damaged || p.replicas[node].excused() || c.wiped[node]
	}
	if len(p.ISR) == len(p.Replicas) && !p.undetectableLoss && !slices.ContainsFunc(p.Replicas, unsound) {
		for _, node := range p.Replicas {
			p.replicas[node].damagedSinceWhole = false
		}
	}
}
