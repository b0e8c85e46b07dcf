package invariants

import (
	"bytes"
	"slices"

	"quipu/core/ids"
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

// doubt notes the bytes that a sync which fails now may keep from the disk.
func (h *watchedCopy) doubt(segments []Segment) {
	if h.doubted == nil {
		h.doubted = map[string]int{}
	}
	for _, s := range segments {
		h.doubted[s.Name] = max(h.doubted[s.Name], len(s.Bytes))
	}
}

// CutPower calls cut, which cuts a node's power. Where a sync failed unknown to the next process,
// that may leave holes in what was written before it. In a closed segment they are damage like
// any other, and judged as a flip is.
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
				held.log.flips = append(held.log.flips, holes(before[s.Name], slices.Clone(s.Bytes), held.doubted[s.Name])...)
			}
		})
	})
	cut()
	for _, f := range compare {
		f()
	}
}

// holes lists the batches that begin below limit and differ in two readings of a file of one length.
// Since one run of zeros is like another, each is told by all that follows it, up to the last difference.
func holes(before, after []byte, limit int) (found []flip) {
	if len(before) != len(after) {
		return nil
	}
	end := len(after)
	for end > 0 && before[end-1] == after[end-1] {
		end--
	}
	for position := 0; position < min(end, limit); {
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
