package compact

import (
	"quipu/core/base/guard"
	"quipu/core/base/ids"
	"quipu/core/base/settings"
	"quipu/core/env"
	"quipu/core/storage/producerstate"
	"quipu/core/storage/record"
	"quipu/core/storage/segment"
)

// One step of a pass ends when it has read stepBytes, or decompressed stepDecompressedBytes.
// So a truncation or a shutdown never waits long for one.
const stepBytes, stepDecompressedBytes = 4 << 20, 64 << 20

// Source is a sealed segment that a pass reads.
type Source struct {
	Base ids.Offset
	segment.Summary
}

// Input is all that a pass knows of its log.
type Input struct {
	Config *settings.Topic
	Guard  *guard.Guard
	// Sources are the log's first segments, as far as they may be compacted.
	Sources []Source
	// FirstDirtyOffset is where the last pass ended.
	FirstDirtyOffset ids.Offset
	// RemovableBelow is the offset below which tombstones and markers may go.
	RemovableBelow ids.Offset
	// GapsBelow is as in [segment.Scanner].
	GapsBelow ids.Offset
	// AbortedTxns are those that overlap the sources.
	AbortedTxns []producerstate.AbortedTxn
	// Now is the wall time, and LiveSince the one before which a silent producer has expired.
	Now, LiveSince int64
	// OffsetMap is emptied and used again.
	OffsetMap *OffsetMap
}

// Pass is one compaction of a log's first segments. If the dirty part has more keys
// than fit in the offset map, the pass ends early, and another has to follow.
//
// Segments are replaced oldest first, a group at a time. So after a crash a
// tombstone is never gone while the value that it deleted is still there.
//
// A pass belongs to the loop and to a job by turns. Until it is Finished, call Step in
// a job, and install what TakeReplacement gives.
type Pass struct {
	in     Input
	filter recordFilter
	// step is the next one, or nil at the end.
	step func(segment.Dir) error
	// current is the place of the source that is being read, and read how far it has been.
	current int
	read    segment.Summary

	// output replaces the group of sources that ends with the one at groupLast.
	output         *segment.Replacement
	groupLast      int
	outputFinished bool
}

// NewPass prepares a pass. It does no I/O.
func NewPass(in Input) *Pass {
	p := &Pass{in: in}
	p.filter = recordFilter{
		guard: in.Guard, decompressor: record.NewLargeDecompressor(), offsets: in.OffsetMap, upTo: p.EndOffset(),
		aborted: map[ids.Producer][]producerstate.AbortedTxn{}, txnHasData: map[ids.Producer]bool{},
		removableBelow: in.RemovableBelow, now: in.Now, deleteRetentionMs: in.Config.DeleteRetentionMs, epoch: ids.NoEpoch,
	}
	p.step = p.loadProducers
	return p
}

// EndOffset is where the last source ends.
func (p *Pass) EndOffset() ids.Offset { return p.in.Sources[len(p.in.Sources)-1].End.Offset }

// Finished reports whether no step remains.
func (p *Pass) Finished() bool { return p.step == nil }

// Step does a bounded amount of the work. It belongs in a job.
func (p *Pass) Step(d segment.Dir) error { return p.step(d) }

// TakeReplacement gives the segment that the last step finished, or nil. It must be
// installed before the next step.
func (p *Pass) TakeReplacement() *segment.Replacement {
	if !p.outputFinished {
		return nil
	}
	finished := p.output
	p.output, p.outputFinished = nil, false
	return finished
}

// Abort removes the unfinished output of a pass that will not go on. It belongs in a job.
func (p *Pass) Abort(d segment.Dir) error {
	var base ids.Offset
	if p.output != nil {
		base = p.output.Base()
	}
	return d.RemoveReplacement(base)
}

// Result gives a finished pass's new first dirty offset, and what it had to leave for later.
func (p *Pass) Result() (ids.Offset, Pending) { return p.filter.upTo, p.filter.pending }

// loadProducers is the first step. It finds the batches that live producers still need.
func (p *Pass) loadProducers(d segment.Dir) error {
	p.filter.offsets.reset()
	for _, t := range p.in.AbortedTxns {
		p.filter.aborted[t.Producer] = append(p.filter.aborted[t.Producer], t)
	}
	// The live log's producer state will not do here: its last batches may yet be truncated.
	state, err := d.ReadSnapshot(p.EndOffset())
	if err == nil {
		p.filter.lastBatches = lastBatchesOf(state.Producers.Producers, p.in.LiveSince)
	} else if !segment.IsDamage(err) {
		return err
	}
	first := 0
	for first < len(p.in.Sources) && p.in.Sources[first].End.Offset <= p.in.FirstDirtyOffset {
		first++
	}
	p.seek(first)
	p.step = p.buildOffsetMap
	return nil
}

func lastBatchesOf(producers []producerstate.Entry, liveSince int64) map[ids.Offset]bool {
	bases := map[ids.Offset]bool{}
	for _, producer := range producers {
		if producer.LastSeen >= liveSince {
			bases[producer.LastMarkerOffset] = true
			for _, batch := range producer.Batches {
				bases[batch.BaseOffset] = true
			}
		}
	}
	return bases
}

// buildOffsetMap reads on in the dirty part. When the map is full it still reads the
// segment to its end, so that no offset is trusted before the header hash is checked.
func (p *Pass) buildOffsetMap(d segment.Dir) error {
	if p.pastLastSource() {
		p.seek(0)
		p.step = p.chooseGroup
		return nil
	}
	dirty, filter := p.in.FirstDirtyOffset, &p.filter
	return p.readSource(d, func(scanner *segment.Scanner, b *record.Batch) error {
		if b.NextOffset() <= dirty || b.BaseOffset >= filter.upTo || b.Control() || filter.isAborted(b) {
			return nil
		}
		err := filter.decompressor.ScanKeys(b, func(r *record.Record) bool {
			full := r.Offset >= dirty && r.Key != nil && !filter.offsets.put(r.Key, r.Offset)
			if full {
				filter.upTo = r.Offset
			}
			return !full
		})
		if err != nil {
			return scanner.Damagef("%v", err)
		}
		return nil
	})
}

// chooseGroup picks the next sources that merge into one segment, or ends the pass.
func (p *Pass) chooseGroup(d segment.Dir) error {
	if p.pastLastSource() {
		p.step = nil
		return nil
	}
	sources := p.in.Sources
	first, last := sources[p.current], p.current
	for size := first.End.Position; last+1 < len(sources); last++ {
		next := sources[last+1]
		if size += next.End.Position; size > p.in.Config.SegmentBytes || next.Base >= p.filter.upTo || !p.expireTogether(first, next) {
			break
		}
	}
	p.output, p.groupLast = segment.NewReplacement(first.Base), last
	p.step = p.copyGroup
	if err := p.keepMarkersOfOpenTxns(d, first.Base); err != nil {
		return err
	}
	if last > p.current {
		return p.output.Create(d, nil)
	}
	return nil
}

// expireTogether reports whether two segments are close enough in age to merge.
// Retention goes by a segment's newest record, so merging old with new at every
// pass would keep the old for ever.
func (p *Pass) expireTogether(a, b Source) bool {
	config := p.in.Config
	if !config.Delete || config.RetentionMs < 0 {
		return true
	}
	period := config.RetentionMs/8 + 1
	return a.LargestTimestamp()/period == b.LargestTimestamp()/period
}

// keepMarkersOfOpenTxns keeps the markers of the transactions that a snapshot shows
// as open, even if none of their records is left. A replica that starts from the
// snapshot would otherwise wait for those markers for ever.
func (p *Pass) keepMarkersOfOpenTxns(d segment.Dir, base ids.Offset) error {
	state, err := d.ReadSnapshot(base)
	if segment.IsDamage(err) {
		return nil // nothing can start from it
	} else if err != nil {
		return err
	}
	for _, producer := range state.Producers.Producers {
		if producer.TxnFirstOffset != ids.NoOffset {
			p.filter.txnHasData[producer.ID] = true
		}
	}
	return nil
}

// copyGroup filters one step's worth of the group's batches into the output.
func (p *Pass) copyGroup(d segment.Dir) error {
	out, source := p.output, p.in.Sources[p.current]
	groupEnd := p.in.Sources[p.groupLast].End.Offset
	err := p.readSource(d, func(scanner *segment.Scanner, b *record.Batch) error {
		kept, stays, err := p.filter.filterBatch(b, b.NextOffset() == groupEnd)
		if err != nil {
			return scanner.Damagef("%v", err)
		}
		if changed := !stays || kept.CRC != b.CRC || kept.Size != b.Size; changed && !out.Created() {
			if err := out.Create(d, scanner.File); err != nil {
				return err
			}
		}
		if stays {
			return out.Append(d, &kept, p.in.Config.IndexIntervalBytes, source.FirstAppendTime)
		}
		return nil
	})
	if err != nil || p.current <= p.groupLast {
		return err
	}
	p.step = p.chooseGroup
	if !out.Created() {
		return nil // the one source stays as it is
	}
	if err := out.Finish(d); err != nil {
		return err
	}
	p.outputFinished = true
	return nil
}

func (p *Pass) pastLastSource() bool {
	return p.current == len(p.in.Sources) || p.in.Sources[p.current].Base >= p.filter.upTo
}

func (p *Pass) seek(source int) {
	if p.current = source; source < len(p.in.Sources) {
		p.read = segment.Summary{End: segment.FirstEntry(p.in.Sources[source].Base)}
	}
}

// readSource shows visit one step's worth of the current source's batches, and
// moves to the next source at its end.
func (p *Pass) readSource(d segment.Dir, visit func(*segment.Scanner, *record.Batch) error) error {
	source, from, decompressor := p.in.Sources[p.current], p.read.End, p.filter.decompressor
	before := decompressor.DecompressedBytes()
	defer decompressor.Release()
	return d.WithSegment(source.Base, func(file env.File) error {
		scanner := d.NewScanner(file, source.Base, from, source.End.Position, p.in.GapsBelow)
		for b, err := range scanner.Batches() {
			if err != nil || scanner.At.Position-from.Position >= stepBytes || decompressor.DecompressedBytes()-before >= stepDecompressedBytes {
				return err
			}
			if err := visit(scanner, b); err != nil {
				return err
			}
			p.read.Extend(&b.Header)
		}
		if p.read.HeaderHash != source.HeaderHash {
			return segment.HeaderHashMismatch(scanner.Name, source.Base)
		}
		p.seek(p.current + 1)
		return nil
	})
}
