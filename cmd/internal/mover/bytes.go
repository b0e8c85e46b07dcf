package mover

import (
	"cmp"
	"slices"
)

// Two nodes hold alike if they are within minByteGap, or within a tenth of the fuller one's bytes. Sizes drift
// with traffic and retention, and a closer match would not last.
const (
	minByteGap       = 1 << 20
	toleratedDivisor = 10
	// partnersTried bounds the search for a replica to trade, which keeps planning near linear in the partitions.
	partnersTried = 16
)

// evenOutBytes has fuller nodes give replicas to emptier ones, or trade large ones for small. It leaves the
// counts as even as they are. It reports whether anything changed.
func (p *plan) evenOutBytes() (changed bool) {
	ranked := slices.SortedStableFunc(slices.Values(p.open), func(a, b int32) int { return cmp.Compare(p.bytes[a], p.bytes[b]) })
	for _, full := range slices.Backward(ranked) {
		for _, empty := range ranked {
			if p.byteGap(full, empty) > 0 && p.trade(full, empty) {
				changed = true
			}
		}
	}
	return changed
}

// byteGap is how much more one node holds than another, or 0 if that is too little to matter.
func (p *plan) byteGap(full, empty int32) int64 {
	if gap := p.bytes[full] - p.bytes[empty]; gap > max(minByteGap, p.bytes[full]/toleratedDivisor) {
		return gap
	}
	return 0
}

// trade goes through one node's replicas, the largest first, until the other holds alike.
func (p *plan) trade(full, empty int32) (changed bool) {
	// A replica can be traded for one of its own topic. It can also be traded across topics, if each
	// node has more of the topic that it gives than the other has.
	const anyTopic = ""
	offers := map[string][]*plannedPartition{}
	for _, s := range p.movable(empty, full) {
		if offers[s.Topic] = append(offers[s.Topic], s); p.hasMoreOf(s.Topic, empty, full) {
			offers[anyTopic] = append(offers[anyTopic], s)
		}
	}
	for _, given := range slices.Backward(p.movable(full, empty)) {
		gap := p.byteGap(full, empty)
		if gap == 0 {
			break
		}
		surplus := p.hasMoreOf(given.Topic, full, empty)
		if surplus && p.replicas.all[full] > p.replicas.all[empty] && gain(gap, given.bytes, 0) > 0 {
			p.replace(given, full, empty)
			changed = true
			continue
		}
		partners := nearest(offers[given.Topic], given.bytes-gap/2)
		if surplus {
			partners = slices.Concat(partners, nearest(offers[anyTopic], given.bytes-gap/2))
		}
		var taken *plannedPartition
		var best int64
		for _, s := range partners {
			if g := gain(gap, given.bytes, s.bytes); g > best && slices.Contains(s.nodes, empty) && (s.Topic == given.Topic || p.hasMoreOf(s.Topic, empty, full)) {
				taken, best = s, g
			}
		}
		if taken != nil {
			p.replace(given, full, empty)
			p.replace(taken, empty, full)
			changed = true
		}
	}
	return changed
}

// gain is by how much a trade narrows the gap between two nodes. It is 0 if that is not worth the copying.
func gain(gap, given, taken int64) int64 {
	left := gap - 2*(given-taken)
	if narrowed := gap - max(left, -left); narrowed > (given+taken)/toleratedDivisor {
		return narrowed
	}
	return 0
}

func (p *plan) hasMoreOf(topic string, node, other int32) bool {
	return p.replicas.inTopic[topic][node] > p.replicas.inTopic[topic][other]
}

// movable lists the partitions whose replica one node could give another, the smallest first.
func (p *plan) movable(from, to int32) (partitions []*plannedPartition) {
	for s, held := range p.held[from] {
		if held && p.canMove(s, from, to) {
			partitions = append(partitions, s)
		}
	}
	slices.SortFunc(partitions, func(a, b *plannedPartition) int {
		return cmp.Or(cmp.Compare(a.bytes, b.bytes), cmp.Compare(a.Topic, b.Topic), cmp.Compare(a.Index, b.Index))
	})
	return partitions
}

// nearest gives a few of the sorted partitions, around that size.
func nearest(sorted []*plannedPartition, bytes int64) []*plannedPartition {
	i, _ := slices.BinarySearchFunc(sorted, bytes, func(s *plannedPartition, bytes int64) int { return cmp.Compare(s.bytes, bytes) })
	return sorted[max(i-partnersTried/2, 0):min(i+partnersTried/2, len(sorted))]
}
