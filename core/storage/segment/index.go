package segment

import (
	"encoding/binary"
	"slices"
	"sort"

	"quipu/core/base/codec"
	"quipu/core/base/guard"
	"quipu/core/base/ids"
	"quipu/core/env"
	"quipu/core/storage/logstate"
	"quipu/core/storage/record"
)

// IndexEntry is a place in a segment between two batches. It is the entry of
// both the offset index and the time index, since all its fields only rise.
type IndexEntry struct {
	// Offset follows the batch before this place. The batch after it begins
	// there, or later if compaction has left a gap.
	Offset   ids.Offset `cbor:"1,keyasint"`
	Position int64      `cbor:"2,keyasint"`
	// MaxTimestamp is the largest in the segment before this place.
	MaxTimestamp int64 `cbor:"3,keyasint"`
}

const indexEntryBytes = 24

// FirstEntry is the place before a segment's first batch.
func FirstEntry(base ids.Offset) IndexEntry {
	return IndexEntry{Offset: base, MaxTimestamp: record.NoTimestamp}
}

// after is the place on the other side of a batch.
func (e IndexEntry) after(h *record.Header) IndexEntry {
	e.Offset, e.Position = h.NextOffset(), e.Position+int64(h.Size)
	if h.Count > 0 {
		e.MaxTimestamp = max(e.MaxTimestamp, h.MaxTimestamp)
	}
	return e
}

// lastWhere finds the last entry that passes a test, which must hold up to some
// entry and not after it. It gives -1 if none does.
func lastWhere(entries []IndexEntry, test func(IndexEntry) bool) int {
	return sort.Search(len(entries), func(i int) bool { return !test(entries[i]) }) - 1
}

// Summary describes a segment's batches from its start up to End.
type Summary struct {
	End IndexEntry `cbor:"1,keyasint"`
	// HeaderHash covers their base offsets and leader epochs, which lie outside
	// each batch's own CRC. Without it a flipped bit there could go unseen.
	HeaderHash uint64 `cbor:"2,keyasint"`
	// FirstAppendTime is the wall time at which the first of them came.
	FirstAppendTime int64 `cbor:"3,keyasint"`
}

// NextHeaderHash mixes a batch into a [Summary.HeaderHash]. Each step can be
// undone, so a change to any one field changes the result.
func NextHeaderHash(hash uint64, h *record.Header) uint64 {
	const odd = 0x9e3779b97f4a7c15
	return ((hash^uint64(h.BaseOffset))*odd^uint64(h.LeaderEpoch))*odd + 1
}

// Extend makes the summary cover the next batch too.
func (s *Summary) Extend(h *record.Header) {
	s.End, s.HeaderHash = s.End.after(h), NextHeaderHash(s.HeaderHash, h)
}

// LargestTimestamp is the time by which a segment's age is judged. If no record
// has a timestamp, it is when the first batch came.
func (s Summary) LargestTimestamp() int64 {
	if s.End.MaxTimestamp < 0 {
		return s.FirstAppendTime
	}
	return s.End.MaxTimestamp
}

// Index is a sparse index of a segment: a Summary, and an entry for about every
// index.interval.bytes before its end. Entries are only ever added at the end, so
// a job may hold a copy while the loop goes on appending.
type Index struct {
	Summary
	// entries begins with the segment's FirstEntry. It is nil if the index is not in memory.
	entries []IndexEntry
}

// NewIndex is the index of an empty segment.
func NewIndex(base ids.Offset) Index {
	return Index{Summary{End: FirstEntry(base)}, []IndexEntry{FirstEntry(base)}}
}

// Base is the segment's base offset.
func (x *Index) Base() ids.Offset { return x.entries[0].Offset }

func (x *Index) add(h *record.Header, interval int, now int64) {
	if x.End.Position == 0 {
		x.FirstAppendTime = now
	} else if x.End.Position-x.entries[len(x.entries)-1].Position >= int64(interval) {
		x.entries = append(x.entries, x.End)
	}
	x.Extend(h)
}

// AddStored indexes a batch that was read from disk. Its timestamp stands in for its time of arrival.
func (x *Index) AddStored(h *record.Header, interval int, now int64) {
	if h.MaxTimestamp >= 0 {
		now = min(now, h.MaxTimestamp)
	}
	x.add(h, interval, now)
}

// last returns the last entry that passes the test, or else the first.
func (x *Index) last(test func(IndexEntry) bool) IndexEntry {
	if test(x.End) {
		return x.End
	}
	return x.entries[max(0, lastWhere(x.entries, test))]
}

// Floor returns the last entry at or before an offset.
func (x *Index) Floor(offset ids.Offset) IndexEntry {
	return x.last(func(e IndexEntry) bool { return e.Offset <= offset })
}

// MidSnapshot is a mid-segment snapshot: an index together with the log's state at
// the index's end. Recovery can read on from there, in place of the segment's start.
type MidSnapshot struct {
	Index
	State *logstate.Snapshot
}

// indexFile is the content of an .index file.
type indexFile struct {
	Summary Summary `cbor:"1,keyasint"`
	// Entries holds each entry as three varints: its rise over the one before.
	Entries []byte `cbor:"2,keyasint"`
	// State makes the file a MidSnapshot. A closed segment's index has none, since
	// the next segment's snapshot holds that state.
	State *logstate.Snapshot `cbor:"3,keyasint,omitempty"`
}

// WriteIndex durably writes a segment's index. state is nil for a closed segment.
func (d Dir) WriteIndex(x Index, state *logstate.Snapshot) error {
	stored := indexFile{Summary: x.Summary, State: state}
	var before IndexEntry
	for _, entry := range x.entries {
		stored.Entries = binary.AppendVarint(stored.Entries, int64(entry.Offset-before.Offset))
		stored.Entries = binary.AppendVarint(stored.Entries, entry.Position-before.Position)
		stored.Entries = binary.AppendVarint(stored.Entries, entry.MaxTimestamp-before.MaxTimestamp)
		before = entry
	}
	return codec.WriteFile(d.FS, d.Guard, d.File(x.Base(), IndexSuffix), stored)
}

// ReadIndex reads what WriteIndex wrote. It gives nil if there is no sound index file.
func (d Dir) ReadIndex(base ids.Offset) (*MidSnapshot, error) {
	var stored indexFile
	if err := codec.ReadFile(d.FS, d.File(base, IndexSuffix), &stored); IsMissingOrDamaged(err) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	x := Index{Summary: stored.Summary}
	var fields [3]int64
	for i, rest := 0, stored.Entries; len(rest) > 0; i = (i + 1) % len(fields) {
		rise, n := binary.Varint(rest)
		if n <= 0 {
			return nil, nil
		}
		fields[i], rest = fields[i]+rise, rest[n:]
		if i == len(fields)-1 {
			x.entries = append(x.entries, IndexEntry{ids.Offset(fields[0]), fields[1], fields[2]})
		}
	}
	if len(x.entries) == 0 || x.Base() != base {
		return nil, nil
	}
	x.entries = slices.Clip(x.entries)
	return &MidSnapshot{x, stored.State}, nil
}

var markIndexRebuilt = guard.NewMark("log: an index was rebuilt")

// LoadIndex gives the index of a closed segment that ends at end. If the index file is
// missing, damaged or ends elsewhere, it reads the segment through and rebuilds the index.
func (d Dir) LoadIndex(file env.File, base ids.Offset, end IndexEntry, gapsBelow ids.Offset, interval int, now int64) (x Index, rebuilt bool, err error) {
	stored, err := d.ReadIndex(base)
	if err != nil {
		return x, false, err
	}
	if stored != nil && stored.End.Offset == end.Offset && stored.End.Position == end.Position {
		return stored.Index, false, nil
	}
	d.Guard.Cover(markIndexRebuilt)
	x = NewIndex(base)
	scanner := d.NewScanner(file, base, x.End, end.Position, gapsBelow)
	for b, err := range scanner.Batches() {
		if err != nil {
			return x, true, err
		}
		x.AddStored(&b.Header, interval, now)
	}
	if x.End.Offset != end.Offset {
		return x, true, scanner.Damagef("the next segment begins at offset %d", end.Offset)
	}
	return x, true, nil
}
