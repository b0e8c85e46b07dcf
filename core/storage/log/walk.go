package log

import (
	"errors"
	"slices"

	"quipu/core/base/ids"
	"quipu/core/env"
	"quipu/core/storage/record"
)

// piece is a segment as a walk finds it.
type piece struct {
	stored
	name string
	// end is the next segment's base, or Everything.
	end ids.Offset
}

// walk reads a log's files in order.
type walk struct {
	*Folder
	pieces []piece
	// sealed is the newest snapshot's offset, and history the newest sound one.
	sealed, synced ids.Offset
	history        state
	epoch          ids.LeaderEpoch
	findings       []Finding
	torn           bool
}

func (f *Folder) newWalk() (*walk, error) {
	w := &walk{Folder: f, epoch: ids.NoEpoch}
	found, err := f.folder.list()
	if err != nil {
		return w, err
	}
	for _, s := range found.segments[found.expired(f.progress.LogStartOffset):] {
		w.addPiece(s, found.swaps)
	}
	w.synced = max(w.sealed, f.progress.RecoveryPoint)
	oldest := f.progress.RecoveryPoint
	if len(w.pieces) > 0 {
		oldest = w.pieces[0].base
	}
	if f.progress.RecoveryPoint > 0 && (oldest > f.progress.LogStartOffset || len(w.pieces) == 0) {
		w.findings = append(w.findings, Finding{Damage{f.Path, f.progress.LogStartOffset, 0, "segments are missing"}, oldest, false, ids.NoOffset})
	}
	for _, p := range slices.Backward(w.pieces) {
		if p.base > w.sealed {
			continue
		}
		if s, err := f.folder.readSnapshot(p.base); !isDamage(err) {
			if err == nil {
				w.history = s.restore()
			}
			return w, err
		}
	}
	return w, nil
}

// addPiece adds a segment, as it will be once an unfinished swap is finished.
func (w *walk) addPiece(s stored, swaps []swap) {
	p := piece{s, w.folder.file(s.base, logSuffix), MaxOffset}
	for _, swap := range swaps {
		if s.base > swap.base && s.base < swap.end {
			return
		}
		if s.base == swap.base {
			p.name, p.hasIndex = w.folder.join(swap.name()), false
		}
	}
	if n := len(w.pieces); n > 0 {
		w.pieces[n-1].end = s.base
	}
	if w.pieces = append(w.pieces, p); s.hasSnapshot {
		w.sealed = s.base
	}
}

func (w *walk) segment(p piece, see func(*record.Batch, string, int64) error) error {
	if p.base <= w.sealed {
		_, err := w.folder.readSnapshot(p.base)
		if damage, is := errors.AsType[*Damage](err); is {
			w.findings = append(w.findings, Finding{*damage, p.base, false, ids.NoOffset})
		} else if err != nil {
			return err
		}
	}
	s := &scanner{name: p.name, at: firstBoundary(p.base), epoch: w.epoch, gapsBelow: w.progress.GapsBelow, readAhead: longRead}
	file, err := w.folder.fs.Open(p.name)
	if err == nil {
		defer file.Release()
		s.file = file
		s.size, err = file.Size()
	}
	if err != nil && !errors.Is(err, env.ErrNotExist) {
		return describe("opening", p.name, err)
	}
	return w.batches(p, s, see)
}

func (w *walk) batches(p piece, s *scanner, see func(*record.Batch, string, int64) error) error {
	want, err := w.vouched(p, s.size)
	before, chain := len(w.findings), uint64(0)
	for err == nil && !s.done() && !w.torn {
		var b record.Batch
		if b, err = w.trusted(s, p.end); err != nil {
			if damage, is := errors.AsType[*Damage](err); is {
				err = w.skip(p, s, damage)
			}
			continue
		}
		err = see(&b, p.name, s.at.Position)
		s.pass(&b.Header)
		w.epoch, chain = b.LeaderEpoch, hash(chain, &b.Header)
		if s.at.Offset == want.End.Offset && want.Chain != 0 && chain != want.Chain && len(w.findings) == before {
			w.findings = append(w.findings, Finding{Damage{p.name, p.base, 0, chainBroken}, p.base, false, p.base})
		}
	}
	if end := min(p.end, max(w.synced, s.at.Offset)); err == nil && !w.torn && s.at.Offset < end {
		w.findings = append(w.findings, Finding{*s.damage("the file is missing, or ends early"), end, false, p.base})
		s.at.Offset = end
	}
	if err == nil && !w.torn && p.end != MaxOffset && s.at.Offset < p.end {
		return w.skip(p, s, s.damage("the next segment begins at offset %d", p.end))
	}
	return err
}

// vouched is the part of a segment whose chain is known, and that chain.
func (w *walk) vouched(p piece, size int64) (summary, error) {
	if synced := w.progress.RecoveryPoint; synced > w.sealed && synced <= p.end {
		return summary{End: boundary{Offset: synced}, Chain: w.progress.Chain}, nil
	}
	if !p.hasIndex {
		return summary{}, nil
	}
	b, err := w.folder.readIndex(p.base)
	if b == nil || b.End.Position > size {
		return summary{}, err
	}
	return b.summary, nil
}

// trusted returns the next batch, unless there is reason to doubt its base
// offset or epoch. When those are too high it is the batches after it that would
// seem wrong, so the next one's header is asked too.
func (w *walk) trusted(s *scanner, end ids.Offset) (record.Batch, error) {
	h, err := s.header()
	if err != nil {
		return record.Batch{}, err
	}
	var raw [record.HeaderSize]byte
	ahead := raw[:0]
	if h.BaseOffset > s.at.Offset || h.LeaderEpoch > s.epoch {
		n, _ := s.file.ReadAt(raw[:], s.at.Position+int64(h.Size)) // there may be no next one
		ahead = raw[:n]
	}
	contradicted := false
	if len(ahead) > 0 {
		next, err := record.ParseHeader(ahead)
		contradicted = err == nil && (next.LeaderEpoch < h.LeaderEpoch && next.LeaderEpoch >= s.epoch && h.BaseOffset >= w.history.assigned ||
			next.BaseOffset < h.NextOffset() && next.BaseOffset > s.at.Offset && h.BaseOffset > s.at.Offset)
	}
	known := w.history.EpochForOffset(h.BaseOffset)
	if contradicted || h.NextOffset() > end || h.BaseOffset < w.history.assigned && known != ids.NoEpoch && h.LeaderEpoch != known {
		return record.Batch{}, s.damage("the batch claims offset %d and leader epoch %d", h.BaseOffset, h.LeaderEpoch)
	}
	return s.batch()
}

// skip notes damage, and moves the scanner to the next batch that is sound.
func (w *walk) skip(p piece, s *scanner, damage *Damage) error {
	if damage.Offset >= w.synced {
		w.findings, w.torn = append(w.findings, Finding{*damage, damage.Offset, true, ids.NoOffset}), true
		return nil
	}
	next, err := w.search(p, s)
	w.findings = append(w.findings, Finding{*damage, next, false, p.base})
	s.at.Offset = next
	return err
}

// search tries each later position, and returns the offset at which to go on.
func (w *walk) search(p piece, s *scanner) (ids.Offset, error) {
	const magicAt, magic = 16, 2
	gapsBelow := s.gapsBelow
	defer func() { s.gapsBelow = gapsBelow }()
	s.gapsBelow = MaxOffset
	// A record's value may itself hold a batch. So if the damaged batch still
	// says where it ends, and one begins there, what lies inside it is not tried.
	if h, err := s.header(); err == nil {
		s.at.Position += int64(h.Size)
		if b, err := w.trusted(s, p.end); err == nil {
			return b.BaseOffset, nil
		}
		s.at.Position -= int64(h.Size)
	}
	for s.at.Position++; s.at.Position+record.HeaderSize <= s.size; s.at.Position++ {
		raw, err := s.bytes(record.HeaderSize)
		if err == nil && raw[magicAt] != magic {
			continue
		}
		b, err := w.trusted(s, p.end)
		if !isDamage(err) {
			return b.BaseOffset, err
		}
	}
	s.at.Position = s.size
	return min(p.end, w.synced), nil
}
