package invariants

import (
	"slices"

	"quipu/core/base/ids"
)

// Damage is a way in which a replica can lose data.
type Damage uint8

// The harms.
const (
	// PowerCut loses what was not synced.
	PowerCut Damage = iota
	// FailedSync loses what was not synced, while the process goes on.
	FailedSync
	// Wipe takes all of a stopped node's logs, or puts older ones in their place.
	Wipe
	// LostFiles takes some of a log's bytes while its node is stopped.
	LostFiles
	// Repair is a repair of a log that has lost some.
	Repair
)

// damage is what has been done to one replica.
type damage struct {
	// lost is set from the harm until the replica has rejoined the ISR. So is spoiled, if the
	// harm was to synced data: the node can then not know that what is left is of any worth.
	lost, spoiled bool
	// repaired is set for as long, after a repair.
	repaired bool
	// The metadata cannot know of the harm before the node has registered again, after a
	// failed sync has resigned, or after files were lost has examined the log. Until then the
	// replica may be listed as electable without holding everything.
	unregistered, unresigned, unexamined bool
	// unrecorded is set from when the node may have lost its note of the last syncs, until
	// the log is recovered. undetectable says that bytes were lost or damaged in that time.
	unrecorded, undetectable bool
	// failedIn is the leader epoch of the failed sync. Until that has ended, its leader
	// may have the replica added to the ISR for what it held before.
	failedIn ids.LeaderEpoch
	// noticed is set once the replica has been seen out of service after that sync.
	noticed bool
	// syncFailed is set from a failed sync until the replica has rejoined. If the
	// process ends first, the next one's registration tells of the harm.
	syncFailed bool
	everHit    bool
}

func (d *damage) excused() bool {
	return d.unregistered || d.unresigned || d.unexamined || d.undetectable
}

func (d *damage) unreadable() bool { return d.unresigned }

func (d *damage) processEnded() {
	if d.syncFailed {
		d.unresigned, d.unregistered = false, true
	}
}

// observed ends the excuses that last until the replica is in service,
// whatever the metadata has made of it.
func (d *damage) observed(state *ReplicaState) {
	d.noticed = d.noticed || state.Failed
	if d.noticed && state.Ready {
		d.unresigned = false
	}
	if state.Ready {
		d.unexamined, d.unrecorded = false, false
	}
}

func (h *watchedCopy) listed(state *PartitionState) {
	if !state.electable(h.node) && state.LeaderEpoch > h.failedIn {
		h.unresigned = false
	}
	if !state.electable(h.node) && !h.unregistered {
		h.unexamined = false
	}
	if !h.unregistered && !h.unrecorded && !slices.Contains(state.Restarted, h.node) {
		h.undetectable = false
	}
	if slices.Contains(state.ISR, h.node) && !h.excused() {
		h.lost, h.spoiled, h.repaired, h.syncFailed = false, false, false, false
	}
}

// NodeRegistered says that a node's present process has applied its own
// registration. Call it after Applied.
func (c *Replicas) NodeRegistered(node ids.Node) {
	delete(c.wiped, node)
	c.eachCopy(node, func(p *watchedPartition, held *watchedCopy) {
		held.unregistered = false
		held.listed(&p.PartitionState)
	})
}

// RecoveryPointsMayBeLost says that a node has stopped in a way that may have cost it its note of
// the last syncs: by a power cut, or after errors of its disk.
func (c *Replicas) RecoveryPointsMayBeLost(node ids.Node) {
	c.eachCopy(node, func(_ *watchedPartition, held *watchedCopy) {
		// It comes to the same if the files were harmed first, while the node was down.
		held.unrecorded, held.undetectable = true, held.undetectable || held.unexamined
	})
}

// hurts reports whether the harm can take what a replica has acknowledged.
func (p *watchedPartition) hurts(harm Damage) bool { return harm >= Wipe || !p.Durable }

// isWhole reports whether a copy has every committed record, and an election would hear of that.
func (c *Replicas) isWhole(p *watchedPartition, held *watchedCopy) bool {
	if held.spoiled || held.unresigned || slices.Contains(p.Stale, held.node) || c.isFlipped(p, held) {
		return false
	}
	held.log.refresh(c.storage[held.node], p)
	if held.unrecorded && !p.Durable && hasHole(c.storage[held.node].Segments(p.ID)) {
		return false
	}
	return p.ledger.compare(&held.log, p.ledger.end, p.Compacted) == ""
}

// wholeCopies lists the replicas that are whole, but for one.
func (c *Replicas) wholeCopies(p *watchedPartition, except ids.Node) []ids.Node {
	return slices.DeleteFunc(slices.Clone(p.Replicas), func(node ids.Node) bool { return node == except || !c.isWhole(p, p.copies[node]) })
}

// canSpare reports whether fewer than min.insync.replicas replicas are harmed, with that
// node's. Every record that is committed, now or later, is then on one that is not.
func (c *Replicas) canSpare(p *watchedPartition, node ids.Node) bool {
	lost := 0
	for _, other := range p.Replicas {
		if held := p.copies[other]; other == node || held.lost || c.isFlipped(p, held) {
			lost++
		}
	}
	return lost < p.MinISR
}

// survives reports whether a whole copy is left after the harm.
func (c *Replicas) survives(p *watchedPartition, held *watchedCopy, harm Damage) bool {
	switch {
	case !p.hurts(harm) && (p.electable(held.node) || !p.anyHarmed()):
		return true
	case c.latest.InitialFeatureLevel: // its elections do not hear every replica
		return !p.hurts(harm)
	case harm == LostFiles && held.unrecorded:
		return len(c.wholeCopies(p, held.node)) == len(p.Replicas)-1 && c.canSpare(p, held.node)
	case c.canSpare(p, held.node):
		return harm != Repair || p.ledger.end > 0
	case harm == Repair || harm == FailedSync && p.hurts(harm):
		return false
	}
	// A damaged replica that runs may be counted towards a commit, so a copy that is whole now need not stay so.
	return !slices.ContainsFunc(p.Replicas, func(node ids.Node) bool {
		other := p.copies[node]
		return other.unresigned || other.repaired || other.undetectable || c.isFlipped(p, other)
	}) && len(c.wholeCopies(p, held.node)) > 0
}

func (p *watchedPartition) anyHarmed() bool {
	return slices.ContainsFunc(p.Replicas, func(node ids.Node) bool { return p.copies[node].lost })
}

// MustSurvive reports whether the cluster has promised to survive this harm now, done to the given
// partitions of a node, or to all if none are given. It has while a whole copy of each is left.
func (c *Replicas) MustSurvive(node ids.Node, harm Damage, only ...ids.Partition) bool {
	survives := true
	c.eachReplica(node, only, func(p *watchedPartition, held *watchedCopy) { survives = survives && c.survives(p, held, harm) })
	return survives
}

// Damaged says that the harm has been done, or for a failed sync, is about to be. If it leaves no
// whole copy, a partition may lose committed records, but only in an election that reports it.
func (c *Replicas) Damaged(node ids.Node, harm Damage, only ...ids.Partition) {
	c.wiped[node] = c.wiped[node] || harm >= Wipe && len(only) == 0
	c.eachCopy(node, func(p *watchedPartition, held *watchedCopy) {
		if !p.hurts(harm) && p.electable(node) || len(only) > 0 && !slices.Contains(only, p.ID) {
			return
		}
		held.owed = nil
		if p.hurts(harm) {
			held.harmed(harm, p.LeaderEpoch)
		}
		c.lookForWholeCopy(p)
	})
}

func (d *damage) harmed(harm Damage, epoch ids.LeaderEpoch) {
	d.lost, d.everHit = true, true
	if harm == FailedSync {
		d.unresigned, d.syncFailed, d.failedIn, d.noticed = true, true, epoch, false
		return
	}
	d.unregistered = true
	d.spoiled, d.repaired = d.spoiled || harm >= Wipe, d.repaired || harm == Repair
	d.unexamined = d.unexamined || harm >= LostFiles
	d.undetectable = d.undetectable || harm >= LostFiles && d.unrecorded
}

// lookForWholeCopy is for after a harm, and after the cluster has given up a replica
// while it could not yet know of one. What a broker does to a whole copy excuses nothing.
func (c *Replicas) lookForWholeCopy(p *watchedPartition) {
	p.overdrawn = p.overdrawn || p.anyHarmed() && len(c.wholeCopies(p, ids.NoNode)) == 0
}

func (c *Replicas) eachReplica(node ids.Node, only []ids.Partition, visit func(*watchedPartition, *watchedCopy)) {
	c.eachCopy(node, func(p *watchedPartition, held *watchedCopy) {
		if slices.Contains(p.Replicas, node) && (len(only) == 0 || slices.Contains(only, p.ID)) {
			visit(p, held)
		}
	})
}

// AwaitsOperator names a node whose damaged log keeps a partition without a leader, now
// that no whole copy is left. Only an operator can give up on the records that it had.
func (c *Replicas) AwaitsOperator() (ids.Node, bool) {
	for _, state := range c.latest.Partitions {
		p := c.partitions[state.ID]
		for _, node := range p.Replicas {
			if (p.overdrawn || len(p.Replicas) == 1 && p.copies[node].everHit) && p.Leader == ids.NoNode && p.copies[node].state.Failed && slices.Contains(p.Stale, node) {
				return node, true
			}
		}
	}
	return ids.NoNode, false
}

// LossReported tells whether records may have been lost where that was allowed.
// Clients' histories then need not be linearizable.
func (c *Replicas) LossReported() bool { return c.lossReported }
