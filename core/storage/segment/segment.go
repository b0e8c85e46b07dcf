package segment

import (
	"slices"
	"sort"

	"quipu/core/base/assert"
	"quipu/core/base/ids"
	"quipu/core/env"
	"quipu/core/storage/logstate"
	"quipu/core/storage/record"
)

// maxRecent is how many of a segment's latest batches are all indexed, whatever
// index.interval.bytes says. A reader that is no further behind needs no job.
const maxRecent = 512

// Segment is what the loop knows of one .log file. It goes through four stages:
//
//	active    takes appends
//	closed    takes no more, since the log has rolled
//	sealed    is also synced, with its index and the next snapshot on disk
//	retired   is being deleted, or replaced by compaction
//
// Invariants: a sealed segment never grows, and Written is never past End.
type Segment struct {
	base ids.Offset
	// index covers every batch that was appended. Unless hasSummary, only the
	// offset and position of its end are known.
	index      Index
	hasSummary bool
	// written covers the batches that have reached the file.
	written Summary
	// recent has an entry for each of the latest batches.
	recent          []IndexEntry
	sealed, retired bool

	// file is nil unless the Cache holds it open.
	file env.File
	// waiting are the readers that need the file or the index to be loaded.
	waiting []func(error)
	cached  cacheEntry
}

// Closed is a segment that is not sealed yet, with the log's state at its end.
type Closed struct {
	Segment *Segment
	State   *logstate.Snapshot
}

// New makes an empty segment, which has no file until its first write.
func New(base ids.Offset) *Segment { return FromIndex(NewIndex(base)) }

// FromIndex describes a file that holds just the indexed batches.
func FromIndex(x Index) *Segment {
	return &Segment{base: x.Base(), index: x, hasSummary: true, written: x.Summary}
}

// FromListing describes a sealed segment by the names and sizes in its folder
// alone, so that opening a log costs nothing for each old segment.
func FromListing(files Files, nextBase ids.Offset) *Segment {
	summary := Summary{End: IndexEntry{Offset: nextBase, Position: files.Size}}
	return &Segment{base: files.Base, index: Index{Summary: summary}, written: summary, sealed: true}
}

// Base is the offset at which the segment before it ends.
func (s *Segment) Base() ids.Offset { return s.base }

// End follows the last batch that was appended, written or not.
func (s *Segment) End() IndexEntry { return s.index.End }

// HasSummary reports whether the segment's timestamps and header hash are known.
// Those of a segment made by FromListing are not, until SetIndex.
func (s *Segment) HasSummary() bool { return s.hasSummary }

// Summary covers every batch that was appended.
func (s *Segment) Summary() Summary { return s.index.Summary }

// Written covers the batches that have reached the file.
func (s *Segment) Written() Summary { return s.written }

// Index is a copy of the index, which a job may hold. The index must be in memory.
func (s *Segment) Index() Index { return Index{s.index.Summary, slices.Clip(s.index.entries)} }

// Sealed reports whether Seal has been called.
func (s *Segment) Sealed() bool { return s.sealed }

// Retired reports whether the segment is being deleted or replaced.
func (s *Segment) Retired() bool { return s.retired }

// Loaded reports whether the file is open and the index is in memory.
func (s *Segment) Loaded() bool { return s.file != nil && s.index.entries != nil }

// RetainFile gives a new reference to the file, or nil if it is not open.
func (s *Segment) RetainFile() env.File {
	if s.file != nil {
		s.file.Retain()
	}
	return s.file
}

// Append indexes the next batch. Writing it is the caller's job.
func (s *Segment) Append(h *record.Header, interval int, now int64) {
	if s.sealed {
		assert.Failf("a batch at offset %d is appended to the sealed segment %d", h.BaseOffset, s.base)
	}
	switch len(s.recent) {
	case 0:
		s.recent = append(s.recent, s.index.End)
	case maxRecent:
		s.recent = slices.Delete(s.recent, 0, maxRecent/2)
	}
	s.index.add(h, interval, now)
	s.recent = append(s.recent, s.index.End)
}

// SetWritten notes that the batches in an earlier Summary have reached the file.
func (s *Segment) SetWritten(written Summary) {
	if written.End.Position > s.index.End.Position {
		assert.Failf("segment %d is written up to byte %d, but has only %d", s.base, written.End.Position, s.index.End.Position)
	}
	s.written = written
}

// Seal notes that the segment is synced, and that its index and the next snapshot are on disk.
func (s *Segment) Seal() { s.sealed = true }

// SetIndex gives a sealed segment the index that was loaded for it.
func (s *Segment) SetIndex(x Index) { s.index, s.written, s.hasSummary = x, x.Summary, true }

// Floor returns the last index entry at or before an offset, or the segment's
// start if the index is not in memory.
func (s *Segment) Floor(offset ids.Offset) IndexEntry {
	if s.index.entries == nil {
		return FirstEntry(s.base)
	}
	return s.index.Floor(offset)
}

// BytesBelow is the size of the batches below an offset, or less if memory does not tell.
func (s *Segment) BytesBelow(offset ids.Offset) int64 {
	if s.index.End.Offset <= offset {
		return s.index.End.Position
	}
	for _, entries := range [][]IndexEntry{s.recent, s.index.entries} {
		if i := lastWhere(entries, func(e IndexEntry) bool { return e.Offset <= offset }); i >= 0 {
			return entries[i].Position
		}
	}
	return 0
}

// AddWaiter queues a reader until WakeWaiters. The first to wait has to start the load.
func (s *Segment) AddWaiter(done func(error)) (first bool) {
	s.waiting = append(s.waiting, done)
	return len(s.waiting) == 1
}

// WakeWaiters tells the waiting readers how the wait ended.
func (s *Segment) WakeWaiters(err error) {
	waiting := s.waiting
	s.waiting = nil
	for _, done := range waiting {
		done(err)
	}
}

// TotalSize is the number of bytes in the segments' files.
func TotalSize(segments []*Segment) (size int64) {
	for _, s := range segments {
		size += s.written.End.Position
	}
	return size
}

// Find returns the place of the segment that covers an offset, or -1.
func Find(segments []*Segment, offset ids.Offset) int {
	return sort.Search(len(segments), func(i int) bool { return segments[i].base > offset }) - 1
}
