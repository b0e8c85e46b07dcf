package invariants

import (
	"bytes"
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
	// syncFailed is set from a failed sync until the replica has rejoined. If the
	// process ends first, the harm is latent for good: the next process may trust
	// bytes in the cache that will never reach the disk.
	syncFailed, latent bool
	everHit            bool
}

func (d *damage) excused() bool    { return d.unregistered || d.unresigned }
func (d *damage) unreadable() bool { return d.unresigned }

func (d *damage) processEnded() {
	if d.syncFailed {
		d.unresigned, d.unregistered, d.latent = false, true, true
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
		if held := p.copies[other]; other == node || held.lost || held.latent || c.isFlipped(p, held) {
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
			held.unresigned, held.syncFailed, held.failedIn = true, true, p.LeaderEpoch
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

// flip is a batch before and after one of its bits was inverted.
type flip struct{ sound, damaged []byte }

// unflip gives the sound form of the damaged batch at the start of rest, or nil.
func unflip(flips []flip, rest []byte) []byte {
	for _, f := range flips {
		if bytes.HasPrefix(rest, f.damaged) {
			return f.sound
		}
	}
	return nil
}

// isFlipped reports whether a replica's files still have a damaged batch.
func (c *Replicas) isFlipped(p *watchedPartition, held *watchedCopy) bool {
	return slices.ContainsFunc(held.log.flips, func(f flip) bool {
		return slices.ContainsFunc(c.storage[held.node].Segments(p.ID), func(s Segment) bool { return bytes.Contains(s.Bytes, f.damaged) })
	})
}

// Flip has invert damage a committed batch, at a place that follows from pick,
// unless the partition cannot spare that replica. The checker goes on reading
// the batch as it was, so the replica is not excused from anything: it may not
// drop the batch while it is electable, nor pass the damage on.
func (c *Replicas) Flip(node ids.Node, id ids.Partition, pick int, invert func(segment string, position int)) bool {
	p := c.partitions[id]
	if p == nil || p.copies[node] == nil || !c.canSpare(p, node) {
		return false
	}
	type place struct {
		segment  string
		position int
		bytes    []byte
	}
	var places []place
	for _, s := range c.storage[node].Segments(id) {
		for position := 0; ; {
			b, ok := parseBatch(s.Bytes[position:])
			if !ok || b.next > p.ledger.end {
				break
			}
			places = append(places, place{s.Name, position, s.Bytes[position:][:b.size]})
			position += b.size
		}
	}
	if len(places) == 0 {
		return false
	}
	at, held := places[pick%len(places)], p.copies[node]
	sound := slices.Clone(at.bytes)
	invert(at.segment, at.position+atMagic+pick%(len(sound)-atMagic))
	held.log.flips = append(held.log.flips, flip{sound: sound, damaged: slices.Clone(at.bytes)})
	held.lost, held.everHit = true, true
	return true
}

// CutPower calls cut, which cuts a node's power. Where a sync failed unknown to the next process,
// that may leave holes in a closed segment. They are damage like any other, and judged as a flip is.
func (c *Replicas) CutPower(node ids.Node, cut func()) {
	var compare []func()
	c.eachCopy(node, func(p *watchedPartition, held *watchedCopy) {
		if !held.latent {
			return
		}
		before := map[string][]byte{}
		for _, s := range c.storage[node].Segments(p.ID) {
			before[s.Name] = slices.Clone(s.Bytes)
		}
		compare = append(compare, func() {
			after := c.storage[node].Segments(p.ID)
			for _, s := range after[:max(len(after)-1, 0)] {
				held.log.flips = append(held.log.flips, holes(before[s.Name], slices.Clone(s.Bytes))...)
			}
		})
	})
	cut()
	for _, f := range compare {
		f()
	}
}

// holes lists the batches that differ in two readings of a file of one length. Since one run
// of zeros is like another, each is told by all that follows it, up to the last difference.
func holes(before, after []byte) (found []flip) {
	if len(before) != len(after) {
		return nil
	}
	end := len(after)
	for end > 0 && before[end-1] == after[end-1] {
		end--
	}
	for position := 0; position < end; {
		b, ok := parseBatch(before[position:])
		if !ok {
			break
		}
		next := position + b.size
		if !bytes.Equal(before[position:next], after[position:next]) {
			found = append(found, flip{sound: before[position:next], damaged: after[position:max(end, next)]})
		}
		position = next
	}
	return found
}
