package invariants

import (
	"slices"

	"quipu/core/ids"
)

// Harm is a way in which a replica can lose data.
type Harm uint8

// The harms.
const (
	// PowerCut loses what was not synced.
	PowerCut Harm = iota
	// FailedSync loses what was not synced, while the process goes on.
	FailedSync
	// Wipe loses everything.
	Wipe
)

// damage is what has been done to one replica. The promise is that committed
// records survive while fewer than min.insync.replicas replicas have lost data
// and not yet rejoined the ISR.
type damage struct {
	// lost is set from the harm until the replica has rejoined.
	lost bool
	// The metadata cannot know of the harm before the node has registered again,
	// or after a failed sync has resigned. Until then the replica may be listed
	// as electable without holding everything.
	unregistered, unresigned bool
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

func (d *damage) excused() bool    { return d.unregistered || d.unresigned }
func (d *damage) unreadable() bool { return d.unresigned }

func (d *damage) processEnded() {
	if d.syncFailed {
		d.unresigned, d.unregistered = false, true
	}
}

// observed ends a failed sync's excuse when the replica is back in service,
// whatever the metadata has made of its resignation.
func (d *damage) observed(state *ReplicaState) {
	d.noticed = d.noticed || state.Failed
	if d.noticed && state.Ready {
		d.unresigned = false
	}
}

func (h *watchedCopy) listed(state *PartitionState) {
	if !state.electable(h.node) && state.LeaderEpoch > h.failedIn {
		h.unresigned = false
	}
	if slices.Contains(state.ISR, h.node) && !h.excused() {
		h.lost, h.syncFailed = false, false
	}
}

// Registered says that a node's present process has applied its own
// registration. Call it after Applied.
func (c *Replicas) Registered(node ids.Node) {
	c.eachCopy(node, func(p *watchedPartition, held *watchedCopy) {
		held.unregistered = false
		held.listed(&p.PartitionState)
	})
}

// hurts reports whether the harm can take committed records from one of p's replicas.
func (p *watchedPartition) hurts(harm Harm) bool { return harm == Wipe || !p.Durable }

// canSpare reports whether the promise still holds with that node's replica lost.
func (c *Replicas) canSpare(p *watchedPartition, node ids.Node) bool {
	lost := 0
	for _, other := range p.Replicas {
		if held := p.copies[other]; other == node || held.lost || c.isFlipped(p, held) {
			lost++
		}
	}
	return lost < p.MinISR
}

// Survives reports whether the cluster has promised to survive this harm now,
// done to the given partitions of a node, or to all if none are given.
func (c *Replicas) Survives(node ids.Node, harm Harm, only ...ids.Partition) bool {
	survives := true
	c.eachHurt(node, harm, only, func(p *watchedPartition, _ *watchedCopy) { survives = survives && c.canSpare(p, node) })
	return survives
}

// Harmed says that the harm is being done. Beyond what was promised, a partition
// may lose committed records, but only in an election that reports it.
func (c *Replicas) Harmed(node ids.Node, harm Harm, only ...ids.Partition) {
	c.eachHurt(node, harm, only, func(p *watchedPartition, held *watchedCopy) {
		p.overdrawn = p.overdrawn || !c.canSpare(p, node)
		held.lost, held.everHit = true, true
		if harm == FailedSync {
			held.unresigned, held.syncFailed, held.failedIn, held.noticed = true, true, p.LeaderEpoch, false
		} else {
			held.unregistered = true
		}
	})
}

func (c *Replicas) eachHurt(node ids.Node, harm Harm, only []ids.Partition, visit func(*watchedPartition, *watchedCopy)) {
	c.eachCopy(node, func(p *watchedPartition, held *watchedCopy) {
		if p.hurts(harm) && (len(only) == 0 || slices.Contains(only, p.ID)) {
			visit(p, held)
		}
	})
}

// LossReported tells whether some election has reported a loss that was allowed.
// Clients' histories then need not be linearizable.
func (c *Replicas) LossReported() bool { return c.lossReported }
