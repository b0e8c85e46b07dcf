package offline

import (
	"errors"
	"slices"

	"quipu/core/base/ids"
	"quipu/core/env"
	"quipu/core/storage/logstate"
	"quipu/core/storage/record"
	"quipu/core/storage/segment"
)

// Finding is something wrong with a log's files.
type Finding struct {
	segment.Damage
	// NextOffset follows the last offset that is lost. It equals Offset if none is.
	NextOffset ids.Offset
	// TornTail says that this is only the unsynced end, which recovery will truncate.
	TornTail bool

	// rewrite is the base offset of the segment that repair has to rewrite, or NoOffset.
	rewrite ids.Offset
}

// Visitor is shown a batch, with its file and position. The batch is valid only
// during the call, and an error ends the walk.
type Visitor func(b *record.Batch, file string, position int64) error

// Walk shows visit every sound batch, and returns all that is wrong. After damage
// it goes on at the next batch that it can trust.
func (l *Log) Walk(visit Visitor) ([]Finding, error) {
	w, err := l.newWalker()
	for i := 0; err == nil && i < len(w.segments) && !w.torn; i++ {
		err = w.walkSegment(w.segments[i], visit)
	}
	return w.findings, err
}

// segmentFile is a segment as it will be once any interrupted swap is finished.
type segmentFile struct {
	segment.Files
	name string
	// end is the next segment's base offset, or MaxOffset.
	end ids.Offset
}

// walker reads a log's files in order.
type walker struct {
	*Log
	segments                      []segmentFile
	newestSnapshot, recoveryPoint ids.Offset
	// history is the newest sound snapshot. It knows the leader epoch of each offset before it.
	history logstate.State
	// epoch is the leader epoch of the last sound batch.
	epoch    ids.LeaderEpoch
	findings []Finding
	// torn says that the walk has ended at a torn tail.
	torn bool
}

func (l *Log) newWalker() (*walker, error) {
	w := &walker{Log: l, epoch: ids.NoEpoch}
	found, err := l.dir.List()
	if err != nil {
		return w, err
	}
	logStart := l.saved.LogStartOffset
	for _, s := range found.Segments[found.CountExpired(logStart):] {
		w.addSegment(s, found.Swaps)
	}
	w.recoveryPoint = max(w.newestSnapshot, l.saved.RecoveryPoint)
	oldest := l.saved.RecoveryPoint
	if len(w.segments) > 0 {
		oldest = w.segments[0].Base
	}
	if l.saved.RecoveryPoint > 0 && (oldest > logStart || len(w.segments) == 0) {
		w.report(&segment.Damage{File: l.Path, Offset: logStart, Cause: "segments are missing"}, oldest, ids.NoOffset)
	}
	for _, s := range slices.Backward(w.segments) {
		if s.Base > w.newestSnapshot {
			continue
		}
		if state, err := l.dir.ReadSnapshot(s.Base); !segment.IsDamage(err) {
			if err == nil {
				w.history = state.Restore()
			}
			return w, err
		}
	}
	return w, nil
}

func (w *walker) addSegment(files segment.Files, swaps []segment.Swap) {
	s := segmentFile{files, w.dir.File(files.Base, segment.LogSuffix), segment.MaxOffset}
	for _, swap := range swaps {
		if s.Base > swap.Base && s.Base < swap.End {
			return
		}
		if s.Base == swap.Base {
			s.name, s.HasIndex = w.dir.Join(swap.FileName()), false
		}
	}
	if n := len(w.segments); n > 0 {
		w.segments[n-1].end = s.Base
	}
	if w.segments = append(w.segments, s); s.HasSnapshot {
		w.newestSnapshot = s.Base
	}
}

func (w *walker) report(damage *segment.Damage, nextOffset, rewrite ids.Offset) {
	w.findings = append(w.findings, Finding{Damage: *damage, NextOffset: nextOffset, rewrite: rewrite})
}

func (w *walker) walkSegment(s segmentFile, visit Visitor) error {
	if s.Base <= w.newestSnapshot {
		_, err := w.dir.ReadSnapshot(s.Base)
		if damage, is := errors.AsType[*segment.Damage](err); is {
			w.report(damage, s.Base, ids.NoOffset)
		} else if err != nil {
			return err
		}
	}
	scanner := &segment.Scanner{Name: s.name, At: segment.FirstEntry(s.Base), MinEpoch: w.epoch, GapsBelow: w.saved.GapsBelow, ReadAhead: segment.LongRead}
	file, err := w.dir.FS.Open(s.name)
	if err == nil {
		defer file.Release()
		scanner.File = file
		scanner.Size, err = file.Size()
	}
	if err != nil && !errors.Is(err, env.ErrNotExist) {
		return segment.WrapError("opening", s.name, err)
	}
	return w.walkBatches(s, scanner, visit)
}

func (w *walker) walkBatches(s segmentFile, scanner *segment.Scanner, visit Visitor) error {
	want, err := w.expectedSummary(s, scanner.Size)
	findingsBefore, hash := len(w.findings), uint64(0)
	for err == nil && !scanner.AtEnd() && !w.torn {
		var b record.Batch
		if b, err = w.peekTrustedBatch(scanner, s.end); err != nil {
			if damage, is := errors.AsType[*segment.Damage](err); is {
				err = w.skipDamage(s, scanner, damage)
			}
			continue
		}
		err = visit(&b, s.name, scanner.At.Position)
		scanner.Skip(&b.Header)
		w.epoch, hash = b.LeaderEpoch, segment.NextHeaderHash(hash, &b.Header)
		if scanner.At.Offset == want.End.Offset && want.HeaderHash != 0 && hash != want.HeaderHash && len(w.findings) == findingsBefore {
			w.report(segment.HeaderHashMismatch(s.name, s.Base), s.Base, s.Base)
		}
	}
	if err != nil || w.torn {
		return err
	}
	if end := min(s.end, max(w.recoveryPoint, scanner.At.Offset)); scanner.At.Offset < end {
		w.report(scanner.Damagef("the file is missing, or ends early"), end, s.Base)
		scanner.At.Offset = end
	}
	if s.end != segment.MaxOffset && scanner.At.Offset < s.end {
		return w.skipDamage(s, scanner, scanner.Damagef("the next segment begins at offset %d", s.end))
	}
	return nil
}

// expectedSummary is the part of a segment whose header hash is on record, and that hash.
func (w *walker) expectedSummary(s segmentFile, size int64) (segment.Summary, error) {
	if point := w.saved.RecoveryPoint; point > w.newestSnapshot && point <= s.end {
		return segment.Summary{End: segment.IndexEntry{Offset: point}, HeaderHash: w.saved.HeaderHash}, nil
	}
	if !s.HasIndex {
		return segment.Summary{}, nil
	}
	stored, err := w.dir.ReadIndex(s.Base)
	if stored == nil || stored.End.Position > size {
		return segment.Summary{}, err
	}
	return stored.Summary, nil
}

// peekTrustedBatch returns the next batch, unless its base offset or leader epoch
// seems to have changed. When those are too high it is the batches after it that
// would seem wrong, so it is checked against the next one's header too.
func (w *walker) peekTrustedBatch(s *segment.Scanner, segmentEnd ids.Offset) (record.Batch, error) {
	h, err := s.PeekHeader()
	if err != nil {
		return record.Batch{}, err
	}
	inHistory, contradicted := h.BaseOffset < w.history.NextOffset(), false
	if h.BaseOffset > s.At.Offset || h.LeaderEpoch > s.MinEpoch {
		var raw [record.HeaderSize]byte
		n, _ := s.File.ReadAt(raw[:], s.At.Position+int64(h.Size)) // there may be no next batch
		if next, err := record.ParseHeader(raw[:n]); err == nil {
			epochTooHigh := next.LeaderEpoch < h.LeaderEpoch && next.LeaderEpoch >= s.MinEpoch && !inHistory
			offsetTooHigh := next.BaseOffset < h.NextOffset() && next.BaseOffset > s.At.Offset && h.BaseOffset > s.At.Offset
			contradicted = epochTooHigh || offsetTooHigh
		}
	}
	known := w.history.EpochForOffset(h.BaseOffset)
	if contradicted || h.NextOffset() > segmentEnd || inHistory && known != ids.NoEpoch && h.LeaderEpoch != known {
		return record.Batch{}, s.Damagef("the batch claims offset %d and leader epoch %d", h.BaseOffset, h.LeaderEpoch)
	}
	return s.PeekBatch()
}

// skipDamage reports damage, and moves the scanner to the next sound batch. Past the
// recovery point the damage is a torn tail, as it is to recovery, and the walk ends.
func (w *walker) skipDamage(s segmentFile, scanner *segment.Scanner, damage *segment.Damage) error {
	if damage.Offset >= w.recoveryPoint {
		w.findings, w.torn = append(w.findings, Finding{*damage, damage.Offset, true, ids.NoOffset}), true
		return nil
	}
	next, err := w.findNextBatch(scanner, s.end)
	w.report(damage, next, s.Base)
	scanner.At.Offset = next
	return err
}

// findNextBatch tries each later position, and returns the offset at which to go on.
func (w *walker) findNextBatch(s *segment.Scanner, segmentEnd ids.Offset) (ids.Offset, error) {
	const magicAt, magic = 16, 2
	gapsBelow := s.GapsBelow
	defer func() { s.GapsBelow = gapsBelow }()
	s.GapsBelow = segment.MaxOffset
	// A record's value may itself hold a batch. So if the damaged batch still
	// says where it ends, and one begins there, what lies inside it is not tried.
	// But a damaged length may lead past sound batches, which shows as a gap where none can be.
	if h, err := s.PeekHeader(); err == nil {
		s.At.Position += int64(h.Size)
		if b, err := w.peekTrustedBatch(s, segmentEnd); err == nil && b.BaseOffset <= max(h.NextOffset(), gapsBelow) {
			return b.BaseOffset, nil
		}
		s.At.Position -= int64(h.Size)
	}
	for s.At.Position++; s.At.Position+record.HeaderSize <= s.Size; s.At.Position++ {
		raw, err := s.PeekBytes(record.HeaderSize)
		if err == nil && raw[magicAt] != magic {
			continue
		}
		b, err := w.peekTrustedBatch(s, segmentEnd)
		if !segment.IsDamage(err) {
			return b.BaseOffset, err
		}
	}
	s.At.Position = s.Size
	return min(segmentEnd, w.recoveryPoint), nil
}
