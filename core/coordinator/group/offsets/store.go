package offsets

import (
	"iter"
	"maps"
	"slices"

	"quipu/core/base/assert"
	"quipu/core/base/ids"
	"quipu/core/coordinator/group/grouprecord"
)

// OffsetAndMetadata is one committed offset. It is stored.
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
	// openTransactions lists the offsets that each producer's open transaction has written.
	openTransactions map[ids.Producer]map[groupPartition]struct{}
	// bytes is about the memory of all groups' offsets.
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
	// inFlight counts the transactional commits that are accepted, and not yet replayed.
	//
	// Invariant: each count is above 0.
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

// edit runs change on a group's offsets, which are made and dropped as needed, and keeps bytes in
// step.
func (s *Store) edit(group string, change func(*groupOffsets)) {
	g := s.groups[group]
	if g == nil {
		g = &groupOffsets{committed: map[ids.Partition]OffsetAndMetadata{}}
		s.groups[group] = g
	} else {
		s.bytes -= g.bytes(group)
	}
	change(g)
	if len(g.committed)+len(g.pending)+len(g.inFlight) == 0 {
		delete(s.groups, group)
		return
	}
	g.shrink()
	s.bytes += g.bytes(group)
}

// editPartition is edit for a change to one partition's offsets.
func (s *Store) editPartition(group string, p ids.Partition, change func(*groupOffsets)) {
	s.edit(group, func(g *groupOffsets) {
		g.adjustTotals(p, -1)
		change(g)
		g.adjustTotals(p, 1)
	})
}

// Put applies a commit from outside any transaction. It is later in the log than all that are
// pending, so it replaces them.
func (s *Store) Put(group string, p ids.Partition, commit OffsetAndMetadata) {
	s.editPartition(group, p, func(g *groupOffsets) {
		g.committed[p] = commit
		delete(g.pending, p)
	})
}

// Delete applies a tombstone.
func (s *Store) Delete(group string, p ids.Partition) {
	s.editPartition(group, p, func(g *groupOffsets) {
		delete(g.committed, p)
		delete(g.pending, p)
	})
}

// PutPending applies a commit in a producer's open transaction.
func (s *Store) PutPending(producer ids.Producer, group string, p ids.Partition, commit OffsetAndMetadata) {
	s.editPartition(group, p, func(g *groupOffsets) {
		if g.pending == nil {
			g.pending = map[ids.Partition][]pendingOffset{}
		}
		others := slices.DeleteFunc(g.pending[p], func(w pendingOffset) bool { return w.producer == producer })
		g.pending[p] = append(others, pendingOffset{producer, commit})
	})
	if s.openTransactions[producer] == nil {
		s.openTransactions[producer] = map[groupPartition]struct{}{}
	}
	s.openTransactions[producer][groupPartition{group, p}] = struct{}{}
}

// CompleteTransaction applies a producer's transaction marker: its pending offsets are committed,
// or dropped.
func (s *Store) CompleteTransaction(producer ids.Producer, commit bool) {
	for at := range s.openTransactions[producer] {
		s.editPartition(at.group, at.partition, func(g *groupOffsets) { g.completeTransaction(at.partition, producer, commit) })
	}
	delete(s.openTransactions, producer)
}

func (g *groupOffsets) completeTransaction(p ids.Partition, producer ids.Producer, commit bool) {
	writes := g.pending[p]
	i := slices.IndexFunc(writes, func(w pendingOffset) bool { return w.producer == producer })
	switch {
	case i < 0: // A later commit or tombstone has replaced it.
		return
	case commit:
		g.committed[p], writes = writes[i].commit, writes[i+1:]
	default:
		writes = slices.Delete(writes, i, i+1)
	}
	if g.pending[p] = writes; len(writes) == 0 {
		delete(g.pending, p)
	}
}

// TrackInFlight makes partitions unstable until release is called. It covers the time between
// accepting a transactional commit and replaying it.
func (s *Store) TrackInFlight(group string, partitions []ids.Partition) (release func()) {
	count := func(step int) {
		s.edit(group, func(g *groupOffsets) {
			if g.inFlight == nil {
				g.inFlight = map[ids.Partition]int{}
			}
			for _, p := range partitions {
				if g.inFlight[p] += step; g.inFlight[p] == 0 {
					delete(g.inFlight, p)
				} else if g.inFlight[p] < 0 {
					assert.Failf("group %q has %d transactional offset commits in flight for partition %v", group, g.inFlight[p], p)
				}
			}
		})
	}
	count(1)
	return func() { count(-1) }
}

// Get gives a group's committed offset, or None.
func (s *Store) Get(group string, p ids.Partition) (OffsetAndMetadata, bool) {
	if g := s.groups[group]; g != nil {
		if commit, ok := g.committed[p]; ok {
			return commit, true
		}
	}
	return None, false
}

// Unstable reports whether an open transaction may yet change the offset.
func (s *Store) Unstable(group string, p ids.Partition) bool {
	g := s.groups[group]
	return g != nil && (len(g.pending[p]) > 0 || g.inFlight[p] > 0)
}

// Partitions lists, in order, those for which a group has an offset, committed or not.
func (s *Store) Partitions(group string) []ids.Partition {
	g := s.groups[group]
	if g == nil {
		return nil
	}
	all := slices.Collect(maps.Keys(g.committed))
	all = slices.AppendSeq(all, maps.Keys(g.pending))
	all = slices.AppendSeq(all, maps.Keys(g.inFlight))
	slices.SortFunc(all, ids.Partition.Compare)
	return slices.Compact(all)
}

// Select lists, in order, the partitions of a group's committed or pending offsets that pass a test.
func (s *Store) Select(group string, test func(ids.Partition) bool) (selected []ids.Partition) {
	g := s.groups[group]
	if g == nil {
		return nil
	}
	for _, partitions := range []iter.Seq[ids.Partition]{maps.Keys(g.committed), maps.Keys(g.pending)} {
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
