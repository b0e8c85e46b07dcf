package invariants

import (
	"maps"
	"slices"

	"quipu/core/base/ids"
)

// The promises about elections that may lose records.
const (
	PromiseCrashCostsNothing = "crashes and power cuts alone put no election in doubt"
	PromiseSetAside          = "a committed record that an election gives up is set aside, not destroyed"
)

// followElection takes a partition's next state, and decides whether records may be lost by it.
func (c *Replicas) followElection(p *watchedPartition, state PartitionState, m *Metadata) *Violation {
	if state.LeaderEpoch != p.LeaderEpoch && state.Leader != ids.NoNode && state.LossEpoch == p.LossEpoch && c.cannotKnow(p, state, m) {
		p.unjudged, c.lossReported = true, true
	}
	if state.LossEpoch == p.LossEpoch {
		return nil
	}
	harmed := slices.ContainsFunc(p.Replicas, func(node ids.Node) bool { return p.copies[node].everHit })
	if p.Durable && !state.Unclean && !harmed && !c.beganInitial {
		return p.broken(PromiseCrashCostsNothing, state.Leader, "the election of epoch %d is reported as one that may have lost records", state.LossEpoch)
	}
	if moved := c.movedToHarmedCopies(p, state); moved || p.overdrawn || state.Unclean {
		// The loss has been reported, and nobody was promised otherwise.
		if !moved {
			c.noteOwed(p)
		}
		p.lostAt, p.ledger, c.lossReported = state.LossEpoch, ledger{inherited: ids.NoOffset}, true
	}
	return nil
}

// movedToHarmedCopies reports that a move has just ended, and that all the copies which it left
// were harmed after they had caught up. The cluster could not know that when it let the others go.
func (c *Replicas) movedToHarmedCopies(p *watchedPartition, state PartitionState) bool {
	sound := func(node ids.Node) bool {
		held := p.copies[node]
		return held == nil || !held.lost || c.isWhole(p, held)
	}
	return len(state.Replicas) < len(p.Replicas) && !slices.ContainsFunc(state.Replicas, sound)
}

// cannotKnow reports the one loss that no broker can see: an eligible replica has lost the note
// of its last syncs and then those records too, and no replica that has them takes part.
func (c *Replicas) cannotKnow(p *watchedPartition, state PartitionState, m *Metadata) bool {
	blind := slices.ContainsFunc(p.Replicas, func(node ids.Node) bool {
		held := p.copies[node]
		held.log.refresh(c.storage[node], p)
		return held.undetectable && p.electable(node) && held.log.end < p.ledger.end
	})
	return blind && !slices.ContainsFunc(c.wholeCopies(p, ids.NoNode), func(node ids.Node) bool {
		return node == state.Leader || c.latest.available(node) && m.available(node)
	})
}

func (m *Metadata) available(node ids.Node) bool {
	return slices.ContainsFunc(m.Nodes, func(n NodeState) bool { return n.ID == node && !n.Fenced && !n.Stopping })
}

// noteOwed notes the committed batches that each replica has as they are given up.
func (c *Replicas) noteOwed(p *watchedPartition) {
	for _, node := range p.Replicas {
		held := p.copies[node]
		held.passedOver = true
		if p.Compacted || held.excused() || c.isFlipped(p, held) {
			continue
		}
		held.log.refresh(c.storage[node], p)
		for _, b := range held.log.batches {
			if committed := from(p.ledger.batches, b.base); len(committed) > 0 && committed[0].sameAs(b) {
				held.owed = append(held.owed, b)
			}
		}
	}
}

func (b storedBatch) sameAs(other storedBatch) bool {
	return b.base == other.base && b.epoch == other.epoch && b.crc == other.crc
}

// CheckSetAside is for the end of a run. Whatever was committed and then given up by an
// election must still be on each node that had it, in its log or among what it has set aside.
func (c *Replicas) CheckSetAside() *Violation {
	for _, state := range c.latest.Partitions {
		p := c.partitions[state.ID]
		for _, node := range slices.Sorted(maps.Keys(p.copies)) { // also those that a move has since taken it from
			held := p.copies[node]
			if len(held.owed) == 0 {
				continue
			}
			var kept []storedBatch
			for _, s := range slices.Concat(c.storage[node].Segments(p.ID), c.storage[node].SetAside(p.ID)) {
				for b, ok := parseBatch(s.Bytes); ok; b, ok = parseBatch(s.Bytes) {
					kept, s.Bytes = append(kept, b), s.Bytes[b.size:]
				}
			}
			for _, b := range held.owed {
				if b.base >= held.trimmed && !slices.ContainsFunc(kept, b.sameAs) {
					return p.broken(PromiseSetAside, node, "it had the committed %v, and has it no more", b)
				}
			}
		}
	}
	return nil
}
