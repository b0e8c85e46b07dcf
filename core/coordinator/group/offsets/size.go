package offsets

import (
	"maps"

	"quipu/core/base/ids"
)

// What a group and each of its offsets take in memory, about, beside their text.
// An offset also counts its group's id, which is in the key of its tombstone:
// deleting a group queues them all at once.
const (
	groupBytes  = 768
	offsetBytes = 144
)

func (b *groupOffsets) bytes(group string) int {
	return groupBytes + len(group) + b.offsets*(offsetBytes+len(group)) + b.metadata
}

// adjustTotals takes one partition's offsets into the book's totals, or with a step of -1 out.
func (b *groupOffsets) adjustTotals(p ids.Partition, step int) {
	if commit, ok := b.committed[p]; ok {
		b.offsets, b.metadata = b.offsets+step, b.metadata+step*len(commit.Metadata)
	}
	for _, w := range b.pending[p] {
		b.offsets, b.metadata = b.offsets+step, b.metadata+step*len(w.commit.Metadata)
	}
}

// shrink makes the maps anew once most offsets are gone, since a map keeps its largest size.
func (b *groupOffsets) shrink() {
	const fewOffsets = 8
	if b.peak = max(b.peak, b.offsets); b.peak > 3*b.offsets+fewOffsets {
		b.committed, b.pending, b.peak = maps.Collect(maps.All(b.committed)), maps.Collect(maps.All(b.pending)), b.offsets
	}
}

// Bytes is about the memory of all offsets.
func (s *Store) Bytes() int { return s.bytes }

// GroupBytes is about the memory of one group's offsets.
func (s *Store) GroupBytes(group string) int {
	if b := s.groups[group]; b != nil {
		return b.bytes(group)
	}
	return 0
}

// Growth is about how much memory a commit adds for good. Metadata has the length
// of each partition's. A transaction's offset will replace the committed one, so
// it counts in full only beside that of another open transaction.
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
