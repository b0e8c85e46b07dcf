package segment

import (
	"errors"
	"fmt"
	"io"
	"iter"

	"quipu/core/base/ids"
	"quipu/core/env"
	"quipu/core/storage/record"
)

const (
	// LongRead is the read-ahead for reading a segment through. It fits in a
	// processor's cache, where the CRC then finds the bytes.
	LongRead = 256 << 10
	// ShortRead is the read-ahead for looking at a few headers.
	ShortRead = 8 << 10
	// maxBatchBytes keeps a damaged length from asking for gigabytes. No stored
	// batch is larger than its records uncompressed, and some framing.
	maxBatchBytes = record.MaxDecompressedBytes + 1<<20
	// maxOrdinaryBatchBytes is the largest batch that is read into memory for an ordinary decompressor.
	maxOrdinaryBatchBytes = 4 << 20
)

// Scanner is a cursor over a segment's batches. It belongs to one job, which may move it.
//
// A batch's base offset and leader epoch lie outside its CRC. So the scanner checks
// them against what it knows: neither goes back, and offsets skip only where
// compaction has been. A batch that fails any check is [Damage].
type Scanner struct {
	File env.File
	// Name is the file's path, for errors.
	Name string
	// At is the place before the next batch, and Size the position at which to stop.
	At   IndexEntry
	Size int64
	// MinEpoch is the leader epoch of the batch before At, or NoEpoch.
	MinEpoch ids.LeaderEpoch
	// GapsBelow is the offset past which no batch may follow a gap.
	GapsBelow ids.Offset
	ReadAhead int

	buffer   []byte
	bufferAt int64
}

// NewScanner starts on an open segment, at an index entry.
func (d Dir) NewScanner(file env.File, base ids.Offset, from IndexEntry, size int64, gapsBelow ids.Offset) *Scanner {
	return &Scanner{File: file, Name: d.File(base, LogSuffix), At: from, Size: size, MinEpoch: ids.NoEpoch, GapsBelow: gapsBelow, ReadAhead: LongRead}
}

// AtEnd reports whether no bytes remain.
func (s *Scanner) AtEnd() bool { return s.At.Position >= s.Size }

// Damagef blames the next batch.
func (s *Scanner) Damagef(format string, args ...any) *Damage {
	return &Damage{File: s.Name, Offset: s.At.Offset, Position: s.At.Position, Cause: fmt.Sprintf(format, args...)}
}

// PeekBytes returns the next n bytes, which stay valid until the scanner reads again.
func (s *Scanner) PeekBytes(n int) ([]byte, error) {
	if int64(n) > s.Size-s.At.Position || n > maxBatchBytes {
		return nil, s.Damagef("%v", record.ErrTruncated)
	}
	skip := s.At.Position - s.bufferAt
	if skip >= 0 && skip+int64(n) <= int64(len(s.buffer)) {
		return s.buffer[skip:][:n], nil
	}
	var kept []byte
	if skip >= 0 && skip < int64(len(s.buffer)) {
		kept = s.buffer[skip:]
	}
	want := int(min(int64(max(n, s.ReadAhead)), s.Size-s.At.Position))
	if want > cap(s.buffer) {
		s.buffer = make([]byte, want)
	}
	s.buffer, s.bufferAt = s.buffer[:want], s.At.Position
	have := copy(s.buffer, kept)
	read, err := s.File.ReadAt(s.buffer[have:], s.bufferAt+int64(have))
	s.buffer = s.buffer[:have+read]
	switch {
	case err != nil && !errors.Is(err, io.EOF):
		return nil, WrapError("reading", s.Name, err)
	case len(s.buffer) < n:
		return nil, s.Damagef("the file is shorter than it was")
	}
	return s.buffer[:n], nil
}

// PeekHeader returns the next batch's header, without checking the CRC.
func (s *Scanner) PeekHeader() (record.Header, error) {
	raw, err := s.PeekBytes(record.HeaderSize)
	if err != nil {
		return record.Header{}, err
	}
	h, err := record.ParseHeader(raw)
	switch {
	case err != nil:
		return h, s.Damagef("%v", err)
	case int64(h.Size) > s.Size-s.At.Position:
		return h, s.Damagef("%v", record.ErrTruncated)
	case h.BaseOffset < s.At.Offset, h.BaseOffset > max(s.At.Offset, s.GapsBelow), h.NextOffset() <= h.BaseOffset:
		return h, s.Damagef("the batch claims to begin at offset %d", h.BaseOffset)
	case h.LeaderEpoch < s.MinEpoch:
		return h, s.Damagef("the batch claims leader epoch %d, after one of epoch %d", h.LeaderEpoch, s.MinEpoch)
	}
	return h, nil
}

// PeekBatch returns the next batch, with its CRC checked.
func (s *Scanner) PeekBatch() (record.Batch, error) {
	h, err := s.PeekHeader()
	if err != nil {
		return record.Batch{}, err
	}
	raw, err := s.PeekBytes(int(h.Size))
	if err != nil {
		return record.Batch{}, err
	}
	b, err := record.Parse(raw)
	if err != nil {
		return b, s.Damagef("%v", err)
	}
	return b, nil
}

// peekRecords shows the records of the next batch, which has that header, as
// [record.Decompressor.ScanRecords] does.
func (s *Scanner) peekRecords(h *record.Header, d *record.Decompressor, visit func(*record.Record) bool) error {
	if h.Size > maxOrdinaryBatchBytes && !d.Large() {
		return record.ErrNeedsLargeDecompressor
	}
	b, err := s.PeekBatch()
	if err != nil {
		return err
	}
	if err = d.ScanRecords(&b, visit); err != nil && !errors.Is(err, record.ErrNeedsLargeDecompressor) {
		return s.Damagef("%v", err)
	}
	return err
}

// Skip moves on over the next batch, which has this header.
func (s *Scanner) Skip(h *record.Header) { s.At, s.MinEpoch = s.At.after(h), h.LeaderEpoch }

// SkipWhile moves on, by headers alone, over the batches that the test accepts.
func (s *Scanner) SkipWhile(test func(record.Header) bool) error {
	for !s.AtEnd() {
		h, err := s.PeekHeader()
		if err != nil || !test(h) {
			return err
		}
		s.Skip(&h)
	}
	return nil
}

// Batches yields the remaining batches, and ends after the first error. The scanner
// moves past each one when the loop's body has run, and the batch is then no longer valid.
func (s *Scanner) Batches() iter.Seq2[*record.Batch, error] {
	return func(yield func(*record.Batch, error) bool) {
		var b record.Batch
		var err error
		for !s.AtEnd() {
			if b, err = s.PeekBatch(); !yield(&b, err) || err != nil {
				return
			}
			s.Skip(&b.Header)
		}
	}
}
