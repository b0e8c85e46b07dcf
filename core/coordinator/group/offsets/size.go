package offsets

import (
	"maps"

	"quipu/core/base/ids"
)

// About what a group and each of its offsets take in memory, beside their text. An offset also
// counts its group's id, which is in the key of its tombstone: deleting a group queues all of those
// at once.
const (
	groupBytes  = 768
	offsetBytes = 144
)

func (g *groupOffsets) bytes(group string) int {
	return groupBytes + len(group) + g.offsets*(offsetBytes+len(group)) + g.metadata
}

// adjustTotals adds one partition's offsets to the group's totals, or with a step of -1 subtracts
// them.
func (g *groupOffsets) adjustTotals(p ids.Partition, step int) {
	if commit, ok := g.committed[p]; ok {
		g.offsets, g.metadata = g.offsets+step, g.metadata+step*len(commit.Metadata)
	}
	for _, w := range g.pending[p] {
		g.offsets, g.metadata = g.offsets+step, g.metadata+step*len(w.commit.Metadata)
	}
}

// shrink makes the maps anew once most offsets are gone, since a map keeps its largest size.
func (g *groupOffsets) shrink() {
	const fewOffsets = 8
	if g.peak = max(g.peak, g.offsets); g.peak > 3*g.offsets+fewOffsets {
		g.committed, g.pending, g.peak = maps.Collect(maps.All(g.committed)), maps.Collect(maps.All(g.pending)), g.offsets
	}
}

// Bytes is about the memory of all offsets.
func (s *Store) Bytes() int { return s.bytes }

// GroupBytes is about the memory of one group's offsets.
func (s *Store) GroupBytes(group string) int {
	if g := s.groups[group]; g != nil {
		return g.bytes(group)
	}
	return 0
}

// Growth is about how much lasting memory a commit adds. Metadata has the length of each
// partition's. A transaction's offset will replace the committed one, so it counts in full only
// beside that of another open transaction.
func (s *Store) Growth(group string, partitions []ids.Partition, metadata []int, transactional bool) (bytes int) {
	if !s.Has(group) {
		bytes = groupBytes + len(group)
	}
	for i, p := range partitions {
		if old, ok := s.Get(group, p); ok && (!transactional || !s.Unstable(group, p)) {
			bytes += max(0, metadata[i]-len(old.Metadata))
		} else {
			bytes += offsetBytes + len(group) + metadata[i]
		}
	}
	return bytes
}
