package invariants

import (
	"bytes"
	"slices"

	"quipu/core/base/ids"
)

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

// FlipBit has invert damage a committed batch, at a place that follows from pick,
// unless the partition cannot spare that replica. The checker goes on reading
// the batch as it was, so the replica may not drop the batch while it is
// electable, nor pass the damage on. Only past its recovery point can it take the damage for a torn tail.
func (c *Replicas) FlipBit(node ids.Node, id ids.Partition, pick int, invert func(segment string, position int)) bool {
	p := c.partitions[id]
	if p == nil || p.copies[node] == nil || !c.canSpare(p, node) || c.latest.InitialFeatureLevel || p.unjudged {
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
	held.lost, held.everHit, held.owed = true, true, nil
	held.undetectable = held.undetectable || held.unrecorded
	return true
}
