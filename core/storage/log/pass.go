package log

import (
	"errors"

	"quipu/core/base/ids"
	"quipu/core/base/settings"
	"quipu/core/env"
	"quipu/core/storage/producerstate"
	"quipu/core/storage/record"
)

// One job of a pass ends when it has read passStep of the log, or decompressed passInflation.
const passStep, passInflation = 4 << 20, 64 << 20

// errNoRoom stops a pass before its output takes the last of the disk.
var errNoRoom = errors.New("the disk has no room for a compacted copy")

// pass is one compaction of a log's first segments. First it reads the dirty
// part, and notes each key's latest offset until the map is full. Then it copies
// the log from its start to there, leaving out what the sieve does not keep.
//
// Segments are replaced oldest first, a group at a time. So after a crash a
// tombstone is never gone while the value that it deleted is still there.
//
// A pass belongs to the loop and to a job by turns.
type pass struct {
	config  *settings.Topic
	sources []source
	// dirty is where the last pass ended.
	dirty, gapsBelow ids.Offset
	transactions     []producerstate.AbortedTxn
	// liveSince is the wall time before which a silent producer has expired.
	liveSince int64
	sieve     sieve

	// step is the next job, or nil at the end.
	step func(folder) error
	// current is the source that is being read, and seen how far.
	current int
	seen    summary
	output  output
}

type source struct {
	base ids.Offset
	summary
}

// output is the new segment that replaces a group of sources.
type output struct {
	base ids.Offset
	index
	// last is the place of the group's last source.
	last int
	// changed says that it differs from its one source. Until it does, nothing
	// is written.
	changed  bool
	complete bool
	buffer   []byte
}

func (p *pass) end() ids.Offset { return p.sources[len(p.sources)-1].End.Offset }

func (p *pass) begin(f folder) error {
	p.sieve.keys.reset()
	for _, t := range p.transactions {
		p.sieve.aborted[t.Producer] = append(p.sieve.aborted[t.Producer], t)
	}
	// The log's own state will not do here: its last batches may be truncated.
	state, err := f.readSnapshot(p.end())
	if err == nil {
		p.sieve.needed = neededBy(state.Producers.Producers, p.liveSince)
	} else if !isDamage(err) {
		return err
	}
	first := 0
	for first < len(p.sources) && p.sources[first].End.Offset <= p.dirty {
		first++
	}
	p.seek(first)
	p.step = p.mapKeys
	return nil
}

func neededBy(all []producerstate.Entry, liveSince int64) map[ids.Offset]bool {
	needed := map[ids.Offset]bool{}
	for _, producer := range all {
		if producer.LastSeen >= liveSince {
			needed[producer.LastMarkerOffset] = true
			for _, batch := range producer.Batches {
				needed[batch.BaseOffset] = true
			}
		}
	}
	return needed
}

func (p *pass) seek(source int) {
	if p.current = source; source < len(p.sources) {
		p.seen = summary{End: firstBoundary(p.sources[source].base)}
	}
}

// read shows one step's worth of the current source's batches to take, and
// moves to the next source at its end.
func (p *pass) read(f folder, take func(*scanner, *record.Batch) error) error {
	s, from := p.sources[p.current], p.seen.End
	in := p.sieve.inflater
	inflated := in.DecompressedBytes()
	defer in.Release()
	return f.with(s.base, func(file env.File) error {
		scan := f.scan(file, s.base, from, s.End.Position, p.gapsBelow)
		for b, err := range scan.batches() {
			if err != nil || scan.at.Position-from.Position >= passStep || in.DecompressedBytes()-inflated >= passInflation {
				return err
			}
			if err := take(scan, b); err != nil {
				return err
			}
			p.seen.End, p.seen.Chain = p.seen.End.after(&b.Header), hash(p.seen.Chain, &b.Header)
		}
		if p.seen.Chain != s.Chain {
			return &Damage{File: scan.name, Offset: s.base, Cause: chainBroken}
		}
		p.seek(p.current + 1)
		return nil
	})
}

// mapKeys reads on in the dirty part. When the map is full it still reads the
// segment to its end, so that no offset is trusted before its chain is checked.
func (p *pass) mapKeys(f folder) error {
	if p.current == len(p.sources) || p.sources[p.current].base >= p.sieve.upTo {
		p.seek(0)
		p.step = p.beginGroup
		return nil
	}
	return p.read(f, func(scan *scanner, b *record.Batch) error {
		if b.NextOffset() <= p.dirty || b.BaseOffset >= p.sieve.upTo || b.Control() || p.sieve.isAborted(b) {
			return nil
		}
		err := p.sieve.inflater.ScanKeys(b, func(r *record.Record) bool {
			full := r.Offset >= p.dirty && r.Key != nil && !p.sieve.keys.put(r.Key, r.Offset)
			if full {
				p.sieve.upTo = r.Offset
			}
			return !full
		})
		if err != nil {
			return scan.damage("%v", err)
		}
		return nil
	})
}

// beginGroup chooses the sources for the next output.
func (p *pass) beginGroup(f folder) error {
	if p.current == len(p.sources) || p.sources[p.current].base >= p.sieve.upTo {
		p.step = nil
		return nil
	}
	first, last := p.sources[p.current], p.current
	for size := first.End.Position; last+1 < len(p.sources); last++ {
		next := p.sources[last+1]
		if size += next.End.Position; size > p.config.SegmentBytes || next.base >= p.sieve.upTo || !p.expireTogether(first, next) {
			break
		}
	}
	p.output = output{base: first.base, index: newIndex(first.base), last: last}
	p.step = p.copy
	if err := p.noteOpen(f, first.base); err != nil {
		return err
	}
	if last > p.current {
		return p.output.create(f, nil)
	}
	return nil
}

// noteOpen keeps the markers of the transactions that a snapshot shows as open,
// even if none of their records is left. A replica that starts from the snapshot
// would otherwise wait for those markers for ever.
func (p *pass) noteOpen(f folder, base ids.Offset) error {
	state, err := f.readSnapshot(base)
	if isDamage(err) {
		return nil // nothing can start from it
	} else if err != nil {
		return err
	}
	for _, producer := range state.Producers.Producers {
		if producer.TxnFirstOffset != ids.NoOffset {
			p.sieve.unfinished[producer.ID] = true
		}
	}
	return nil
}

// expireTogether reports whether two segments are close enough in age to merge.
// Retention goes by a segment's newest record, so merging old with new at every
// pass would keep the old for ever.
func (p *pass) expireTogether(a, b source) bool {
	if !p.config.Delete || p.config.RetentionMs < 0 {
		return true
	}
	period := p.config.RetentionMs/8 + 1
	return a.newest()/period == b.newest()/period
}

// copy sifts one step's worth of batches into the output.
func (p *pass) copy(f folder) error {
	out, source := &p.output, p.sources[p.current]
	end := p.sources[out.last].End.Offset
	err := p.read(f, func(scan *scanner, b *record.Batch) error {
		kept, stays, err := p.sieve.sift(b, b.NextOffset() == end)
		if err != nil {
			return scan.damage("%v", err)
		}
		if !out.changed && (!stays || kept.CRC != b.CRC || kept.Size != b.Size) {
			if err := out.create(f, scan.file); err != nil {
				return err
			}
		}
		if stays {
			return out.append(f, &kept, p.config.IndexIntervalBytes, source.Began)
		}
		return nil
	})
	if err != nil || p.current <= out.last {
		return err
	}
	p.step = p.beginGroup
	if !out.changed {
		return nil
	}
	if err := out.flush(f, true); err != nil {
		return err
	}
	out.complete = true
	return nil
}

// create makes the output's file, with the part of its source that has passed
// unchanged so far.
func (o *output) create(f folder, source env.File) error {
	name := f.file(o.base, cleaningSuffix)
	if err := errors.Join(f.remove(name), f.checkRoom(o.End.Position)); err != nil {
		return err
	}
	file, err := f.fs.Create(name)
	if err != nil {
		return describe("creating", name, err)
	}
	defer file.Release()
	o.changed = true
	return describe("writing", name, copyRange(file, 0, source, 0, o.End.Position))
}

// checkRoom leaves half of the reserve to the node's other needs.
func (f folder) checkRoom(bytes int64) error {
	free, total, err := f.fs.Space()
	if err == nil && free-bytes < reserveOf(total)/2 {
		return errNoRoom
	}
	return err
}

func (o *output) append(f folder, b *record.Batch, interval int, began int64) error {
	o.add(&b.Header, interval, began)
	if !o.changed {
		return nil
	}
	if o.buffer = append(o.buffer, b.Bytes...); len(o.buffer) < longRead {
		return nil
	}
	return o.flush(f, false)
}

// flush writes what is buffered. It syncs now and then as well as at the end, so
// that the appends' syncs never queue behind a whole segment.
func (o *output) flush(f folder, last bool) error {
	name, length := f.file(o.base, cleaningSuffix), int64(len(o.buffer))
	if err := f.checkRoom(length); err != nil {
		return err
	}
	file, err := f.fs.Open(name)
	if err != nil {
		return describe("opening", name, err)
	}
	defer file.Release()
	position := o.End.Position - length
	err = file.WriteAt(position, o.buffer)
	o.buffer = o.buffer[:0]
	if err == nil && (last || position/passStep != o.End.Position/passStep) {
		err = file.Sync()
	}
	return describe("writing", name, err)
}

// install replaces the sources' files with the complete output.
func (o *output) install(f folder) error {
	s := swap{o.base, o.End.Offset}
	if err := f.fs.Rename(f.file(o.base, cleaningSuffix), f.join(s.name())); err != nil {
		return describe("renaming", f.file(o.base, cleaningSuffix), err)
	}
	if err := s.finish(f); err != nil {
		return err
	}
	return f.writeIndex(bookmark{index: o.index})
}
