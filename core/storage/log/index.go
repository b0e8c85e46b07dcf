package log

import (
	"encoding/binary"
	"errors"
	"slices"
	"sort"

	"quipu/core/base/codec"
	"quipu/core/base/ids"
	"quipu/core/env"
	"quipu/core/storage/record"
)

// boundary is a place in a segment between two batches. It serves as the entry
// of both the offset index and the time index, as all its fields only rise.
type boundary struct {
	// Offset follows the batch before the boundary. The batch after it begins
	// there, or later if compaction has left a gap.
	Offset   ids.Offset `cbor:"1,keyasint"`
	Position int64      `cbor:"2,keyasint"`
	// MaxTimestamp is the latest in the segment before the boundary.
	MaxTimestamp int64 `cbor:"3,keyasint"`
}

const boundaryBytes = 24

func firstBoundary(base ids.Offset) boundary {
	return boundary{Offset: base, MaxTimestamp: record.NoTimestamp}
}

// after is the boundary on the other side of a batch.
func (b boundary) after(h *record.Header) boundary {
	b.Offset, b.Position = h.NextOffset(), b.Position+int64(h.Size)
	if h.Count > 0 {
		b.MaxTimestamp = max(b.MaxTimestamp, h.MaxTimestamp)
	}
	return b
}

// lastWhere is the place of the last boundary that passes a test, which holds
// up to some point and not after it. It is -1 if none does.
func lastWhere(boundaries []boundary, test func(boundary) bool) int {
	return sort.Search(len(boundaries), func(i int) bool { return !test(boundaries[i]) }) - 1
}

// summary describes a segment's batches up to some boundary.
type summary struct {
	End boundary `cbor:"1,keyasint"`
	// Chain is a hash of their base offsets and leader epochs, which no batch's
	// own checksum covers.
	Chain uint64 `cbor:"2,keyasint"`
	// Began is the wall time at which the first of them came.
	Began int64 `cbor:"3,keyasint"`
}

// hash mixes a batch's unchecked fields into the chain. Each step can be undone,
// so a change to any one field changes the result.
func hash(chain uint64, h *record.Header) uint64 {
	const odd = 0x9e3779b97f4a7c15
	return ((chain^uint64(h.BaseOffset))*odd^uint64(h.LeaderEpoch))*odd + 1
}

// index is a summary with some of the boundaries that lead up to it. Entries are
// only ever added at the end, so a job may hold a copy while the loop goes on.
type index struct {
	summary
	// entries begins with the segment's first boundary. It is nil if the index
	// is not in memory.
	entries []boundary
}

func newIndex(base ids.Offset) index {
	return index{summary{End: firstBoundary(base)}, []boundary{firstBoundary(base)}}
}

// add takes note of the segment's next batch.
func (x *index) add(h *record.Header, interval int, now int64) {
	if x.End.Position == 0 {
		x.Began = now
	} else if x.End.Position-x.entries[len(x.entries)-1].Position >= int64(interval) {
		x.entries = append(x.entries, x.End)
	}
	x.End, x.Chain = x.End.after(h), hash(x.Chain, h)
}

// addStored is add for a batch whose time of arrival is no longer known.
func (x *index) addStored(h *record.Header, interval int, now int64) {
	if h.MaxTimestamp >= 0 {
		now = min(now, h.MaxTimestamp)
	}
	x.add(h, interval, now)
}

// last returns the last known boundary that passes the test, or else the first.
func (x *index) last(test func(boundary) bool) boundary {
	if test(x.End) {
		return x.End
	}
	return x.entries[max(0, lastWhere(x.entries, test))]
}

// floor returns the last known boundary at or before an offset.
func (x *index) floor(offset ids.Offset) boundary {
	return x.last(func(b boundary) bool { return b.Offset <= offset })
}

// bookmark is an index together with the log's state at its end: a place from
// which to go on reading a segment, in place of its start.
type bookmark struct {
	index
	state *snapshot
}

func (b *bookmark) base() ids.Offset { return b.entries[0].Offset }

// indexFile is a bookmark as stored. That of a closed segment has no state,
// since the next segment's snapshot has it.
type indexFile struct {
	Summary summary `cbor:"1,keyasint"`
	// Entries holds each boundary as three varints: its rise over the one before.
	Entries []byte    `cbor:"2,keyasint"`
	State   *snapshot `cbor:"3,keyasint,omitempty"`
}

func (f folder) writeIndex(b bookmark) error {
	stored := indexFile{Summary: b.summary, State: b.state}
	var before boundary
	for _, entry := range b.entries {
		stored.Entries = binary.AppendVarint(stored.Entries, int64(entry.Offset-before.Offset))
		stored.Entries = binary.AppendVarint(stored.Entries, entry.Position-before.Position)
		stored.Entries = binary.AppendVarint(stored.Entries, entry.MaxTimestamp-before.MaxTimestamp)
		before = entry
	}
	return codec.WriteFile(f.fs, f.guard, f.file(b.base(), indexSuffix), stored)
}

// readIndex reads a segment's index file. It gives nil if there is no sound one.
func (f folder) readIndex(base ids.Offset) (*bookmark, error) {
	var stored indexFile
	if err := codec.ReadFile(f.fs, f.file(base, indexSuffix), &stored); unusable(err) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	b := &bookmark{index: index{summary: stored.Summary}, state: stored.State}
	var fields [3]int64
	for i, rest := 0, stored.Entries; len(rest) > 0; i = (i + 1) % len(fields) {
		rise, n := binary.Varint(rest)
		if n <= 0 {
			return nil, nil
		}
		fields[i], rest = fields[i]+rise, rest[n:]
		if i == len(fields)-1 {
			b.entries = append(b.entries, boundary{ids.Offset(fields[0]), fields[1], fields[2]})
		}
	}
	if len(b.entries) == 0 || b.base() != base {
		return nil, nil
	}
	b.entries = slices.Clip(b.entries)
	return b, nil
}

// unusable tells a file that is missing or damaged from one that could not be read.
func unusable(err error) bool {
	return errors.Is(err, env.ErrNotExist) || errors.Is(err, codec.ErrDamaged)
}

// rebuildIndex reads a closed segment through, which must end at the offset.
func rebuildIndex(s *scanner, end ids.Offset, interval int, now int64) (index, error) {
	x := newIndex(s.at.Offset)
	for b, err := range s.batches() {
		if err != nil {
			return x, err
		}
		x.addStored(&b.Header, interval, now)
	}
	if x.End.Offset != end {
		return x, s.damage("the next segment begins at offset %d", end)
	}
	return x, nil
}
