package offsets

import (
	"iter"
	"maps"
	"slices"

	"quipu/core/base/ids"
	"quipu/core/coordinator/group/grouprecord"
)

// OffsetAndMetadata is one committed offset.
type OffsetAndMetadata struct {
	Offset      ids.Offset      `cbor:"1,keyasint"`
	LeaderEpoch ids.LeaderEpoch `cbor:"2,keyasint"`
	Metadata    string          `cbor:"3,keyasint,omitempty"`
	// Time is when it was made, in Unix milliseconds.
	Time int64 `cbor:"4,keyasint"`
	// Retention is how many milliseconds an old client asked to have it kept, or 0.
	Retention int64 `cbor:"5,keyasint,omitempty"`
}

// None is what a partition without a commit shows.
var None = OffsetAndMetadata{Offset: ids.NoOffset, LeaderEpoch: ids.NoEpoch}

// Key is the key of a group's offset for a partition.
func Key(group string, p ids.Partition) grouprecord.Key {
	return grouprecord.Key{Kind: grouprecord.KindOffsetCommit, Group: group, Partition: &p}
}

// Store is the offsets of many groups.
type Store struct {
	groups map[string]*groupOffsets
	// openTransactions lists what each producer's transaction has written.
	openTransactions map[ids.Producer]map[groupPartition]struct{}
	// bytes is about the memory of all books.
	bytes int
}

type groupPartition struct {
	group     string
	partition ids.Partition
}

// groupOffsets is one group's offsets. It exists while any of its maps has an entry.
type groupOffsets struct {
	committed map[ids.Partition]OffsetAndMetadata
	// pending holds the transactional writes that are later in the log than
	// the committed one, in the log's order.
	pending map[ids.Partition][]pendingOffset
	// inFlight counts transactional writes that are on their way to the log.
	inFlight map[ids.Partition]int

	// offsets counts the committed and the pending, and metadata their metadata's bytes.
	offsets, metadata int
	// peak is the greatest number of offsets since the maps were made.
	peak int
}

type pendingOffset struct {
	producer ids.Producer
	commit   OffsetAndMetadata
}

// NewStore makes an empty store.
func NewStore() *Store {
	return &Store{groups: map[string]*groupOffsets{}, openTransactions: map[ids.Producer]map[groupPartition]struct{}{}}
}

// edit runs change on a group's book, which is made and dropped as needed.
func (s *Store) edit(group string, change func(*groupOffsets)) {
	b := s.groups[group]
	if b == nil {
		b = &groupOffsets{committed: map[ids.Partition]OffsetAndMetadata{}}
		s.groups[group] = b
	} else {
		s.bytes -= b.bytes(group)
	}
	change(b)
	if len(b.committed)+len(b.pending)+len(b.inFlight) == 0 {
		delete(s.groups, group)
		return
	}
	b.shrink()
	s.bytes += b.bytes(group)
}

// editPartition is edit for a change to one partition's offsets.
func (s *Store) editPartition(group string, p ids.Partition, change func(*groupOffsets)) {
	s.edit(group, func(b *groupOffsets) {
		b.adjustTotals(p, -1)
		change(b)
		b.adjustTotals(p, 1)
	})
}

// Put applies a commit from outside any transaction.
func (s *Store) Put(group string, p ids.Partition, commit OffsetAndMetadata) {
	s.editPartition(group, p, func(b *groupOffsets) {
		b.committed[p] = commit
		delete(b.pending, p)
	})
}

// Delete applies a tombstone.
func (s *Store) Delete(group string, p ids.Partition) {
	s.editPartition(group, p, func(b *groupOffsets) {
		delete(b.committed, p)
		delete(b.pending, p)
	})
}

// PutPending applies a commit in a producer's open transaction.
func (s *Store) PutPending(producer ids.Producer, group string, p ids.Partition, commit OffsetAndMetadata) {
	s.editPartition(group, p, func(b *groupOffsets) {
		if b.pending == nil {
			b.pending = map[ids.Partition][]pendingOffset{}
		}
		others := slices.DeleteFunc(b.pending[p], func(w pendingOffset) bool { return w.producer == producer })
		b.pending[p] = append(others, pendingOffset{producer, commit})
	})
	if s.openTransactions[producer] == nil {
		s.openTransactions[producer] = map[groupPartition]struct{}{}
	}
	s.openTransactions[producer][groupPartition{group, p}] = struct{}{}
}

// CompleteTransaction applies the marker of a producer's transaction.
func (s *Store) CompleteTransaction(producer ids.Producer, commit bool) {
	for at := range s.openTransactions[producer] {
		s.editPartition(at.group, at.partition, func(b *groupOffsets) { b.completeTransaction(at.partition, producer, commit) })
	}
	delete(s.openTransactions, producer)
}

func (b *groupOffsets) completeTransaction(p ids.Partition, producer ids.Producer, commit bool) {
	writes := b.pending[p]
	i := slices.IndexFunc(writes, func(w pendingOffset) bool { return w.producer == producer })
	switch {
	case i < 0: // A later write has overtaken it.
		return
	case commit:
		b.committed[p], writes = writes[i].commit, writes[i+1:]
	default:
		writes = slices.Delete(writes, i, i+1)
	}
	if b.pending[p] = writes; len(writes) == 0 {
		delete(b.pending, p)
	}
}

// TrackInFlight makes partitions unstable until release is called. It covers the time
// between accepting a transactional commit and finding it in the log.
func (s *Store) TrackInFlight(group string, partitions []ids.Partition) (release func()) {
	count := func(step int) {
		s.edit(group, func(b *groupOffsets) {
			if b.inFlight == nil {
				b.inFlight = map[ids.Partition]int{}
			}
			for _, p := range partitions {
				if b.inFlight[p] += step; b.inFlight[p] == 0 {
					delete(b.inFlight, p)
				}
			}
		})
	}
	count(1)
	return func() { count(-1) }
}

// Get gives a group's committed offset, or None.
func (s *Store) Get(group string, p ids.Partition) (OffsetAndMetadata, bool) {
	if b := s.groups[group]; b != nil {
		if commit, ok := b.committed[p]; ok {
			return commit, true
		}
	}
	return None, false
}

// Unstable reports whether an open transaction may yet change the offset.
func (s *Store) Unstable(group string, p ids.Partition) bool {
	b := s.groups[group]
	return b != nil && (len(b.pending[p]) > 0 || b.inFlight[p] > 0)
}

// Partitions lists, in order, those for which a group has an offset, committed or not.
func (s *Store) Partitions(group string) []ids.Partition {
	b := s.groups[group]
	if b == nil {
		return nil
	}
	all := slices.Collect(maps.Keys(b.committed))
	all = slices.AppendSeq(all, maps.Keys(b.pending))
	all = slices.AppendSeq(all, maps.Keys(b.inFlight))
	slices.SortFunc(all, ids.Partition.Compare)
	return slices.Compact(all)
}

// Select lists, in order, the partitions of a group's committed or pending offsets that pass a test.
func (s *Store) Select(group string, test func(ids.Partition) bool) (selected []ids.Partition) {
	b := s.groups[group]
	if b == nil {
		return nil
	}
	for _, partitions := range []iter.Seq[ids.Partition]{maps.Keys(b.committed), maps.Keys(b.pending)} {
		for p := range partitions {
			if test(p) {
				selected = append(selected, p)
			}
		}
	}
	slices.SortFunc(selected, ids.Partition.Compare)
	return slices.Compact(selected)
}

// Has reports whether the group has any offset, committed or not.
func (s *Store) Has(group string) bool { return s.groups[group] != nil }

// Len is the number of groups that have offsets.
func (s *Store) Len() int { return len(s.groups) }

// Groups lists the groups that have offsets, in order.
func (s *Store) Groups() []string { return slices.Sorted(maps.Keys(s.groups)) }
