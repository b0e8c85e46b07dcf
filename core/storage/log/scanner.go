package log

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
	// longRead is the buffer for reading a segment through. It fits in a
	// processor's cache, where the checksum then finds the bytes.
	longRead = 256 << 10
	// shortRead is the buffer for looking at a few headers.
	shortRead = 8 << 10
	// maxBatchBytes keeps a damaged length from asking for gigabytes. No stored
	// batch is larger than its records uncompressed, and some framing.
	maxBatchBytes = record.MaxDecompressedBytes + 1<<20
	// maxOrdinaryBatchBytes is the largest batch that is read into memory for an ordinary inflater.
	maxOrdinaryBatchBytes = 4 << 20
)

// scanner reads a segment's batches in order. It belongs to one job.
//
// A batch's base offset and leader epoch lie outside its checksum. So the
// scanner holds them to what it knows: neither goes back, and offsets skip only
// where compaction has been.
type scanner struct {
	file env.File
	name string
	// at is the boundary before the next batch, and size the last position.
	at        boundary
	size      int64
	epoch     ids.LeaderEpoch
	gapsBelow ids.Offset

	readAhead int
	buffer    []byte
	bufferAt  int64
}

func (f folder) scan(file env.File, base ids.Offset, from boundary, size int64, gapsBelow ids.Offset) *scanner {
	return &scanner{file: file, name: f.file(base, logSuffix), at: from, size: size, epoch: ids.NoEpoch, gapsBelow: gapsBelow, readAhead: longRead}
}

func (s *scanner) done() bool { return s.at.Position >= s.size }

// damage blames the next batch.
func (s *scanner) damage(format string, args ...any) *Damage {
	return &Damage{File: s.name, Offset: s.at.Offset, Position: s.at.Position, Cause: fmt.Sprintf(format, args...)}
}

// bytes returns the next n bytes, which stay valid until it is called again.
func (s *scanner) bytes(n int) ([]byte, error) {
	if int64(n) > s.size-s.at.Position || n > maxBatchBytes {
		return nil, s.damage("%v", record.ErrTruncated)
	}
	skip := s.at.Position - s.bufferAt
	if skip >= 0 && skip+int64(n) <= int64(len(s.buffer)) {
		return s.buffer[skip:][:n], nil
	}
	var kept []byte
	if skip >= 0 && skip < int64(len(s.buffer)) {
		kept = s.buffer[skip:]
	}
	want := int(min(int64(max(n, s.readAhead)), s.size-s.at.Position))
	if want > cap(s.buffer) {
		s.buffer = make([]byte, want)
	}
	s.buffer, s.bufferAt = s.buffer[:want], s.at.Position
	have := copy(s.buffer, kept)
	read, err := s.file.ReadAt(s.buffer[have:], s.bufferAt+int64(have))
	s.buffer = s.buffer[:have+read]
	switch {
	case err != nil && !errors.Is(err, io.EOF):
		return nil, describe("reading", s.name, err)
	case len(s.buffer) < n:
		return nil, s.damage("the file is shorter than it was")
	}
	return s.buffer[:n], nil
}

// header returns the next batch's header, and stays before the batch.
func (s *scanner) header() (record.Header, error) {
	raw, err := s.bytes(record.HeaderSize)
	if err != nil {
		return record.Header{}, err
	}
	h, err := record.ParseHeader(raw)
	switch {
	case err != nil:
		return h, s.damage("%v", err)
	case int64(h.Size) > s.size-s.at.Position:
		return h, s.damage("%v", record.ErrTruncated)
	case h.BaseOffset < s.at.Offset, h.BaseOffset > max(s.at.Offset, s.gapsBelow), h.NextOffset() <= h.BaseOffset:
		return h, s.damage("the batch claims to begin at offset %d", h.BaseOffset)
	case h.LeaderEpoch < s.epoch:
		return h, s.damage("the batch claims leader epoch %d, after one of epoch %d", h.LeaderEpoch, s.epoch)
	}
	return h, nil
}

// batch returns the next batch with its checksum checked, and stays before it.
func (s *scanner) batch() (record.Batch, error) {
	h, err := s.header()
	if err != nil {
		return record.Batch{}, err
	}
	raw, err := s.bytes(int(h.Size))
	if err != nil {
		return record.Batch{}, err
	}
	b, err := record.Parse(raw)
	if err != nil {
		return b, s.damage("%v", err)
	}
	return b, nil
}

// skim shows the records of the next batch, which has that header, as [record.Inflater.Skim] does.
// It stays before the batch.
func (s *scanner) skim(h *record.Header, in *record.Decompressor, visit func(*record.Record) bool) error {
	if h.Size > maxOrdinaryBatchBytes && !in.Large() {
		return record.ErrNeedsLargeDecompressor
	}
	b, err := s.batch()
	if err != nil {
		return err
	}
	if err = in.ScanRecords(&b, visit); err != nil && !errors.Is(err, record.ErrNeedsLargeDecompressor) {
		return s.damage("%v", err)
	}
	return err
}

// pass moves on over the batch with this header.
func (s *scanner) pass(h *record.Header) { s.at, s.epoch = s.at.after(h), h.LeaderEpoch }

// batches yields the remaining batches, and ends after the first error. Each is
// passed once the loop's body has taken it, and is then no longer valid.
func (s *scanner) batches() iter.Seq2[*record.Batch, error] {
	return func(yield func(*record.Batch, error) bool) {
		var b record.Batch
		var err error
		for !s.done() {
			if b, err = s.batch(); !yield(&b, err) || err != nil {
				return
			}
			s.pass(&b.Header)
		}
	}
}

// passWhile moves on, by headers alone, over the batches that the test accepts.
func (s *scanner) passWhile(test func(record.Header) bool) error {
	for !s.done() {
		h, err := s.header()
		if err != nil || !test(h) {
			return err
		}
		s.pass(&h)
	}
	return nil
}
