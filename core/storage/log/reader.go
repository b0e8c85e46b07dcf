package log

import (
	"errors"
	"math"

	"github.com/twmb/franz-go/pkg/kerr"

	"quipu/core/base/apierr"
	"quipu/core/base/guard"
	"quipu/core/base/ids"
	"quipu/core/env"
	"quipu/core/storage/decompress"
	"quipu/core/storage/producerstate"
	"quipu/core/storage/record"
	"quipu/core/storage/segment"
)

var (
	markStaleRead      = guard.NewMark("log: the log changed under a reader")
	markEmptiedSkipped = guard.NewMark("log: a read passed over emptied batches")
)

// Slice is a run of whole batches in one segment.
type Slice struct {
	// Section has no File if its Length is 0.
	Section env.Section
	// NextOffset is where to go on reading.
	NextOffset ids.Offset
	// AbortedTxns are the aborted transactions that overlap the run.
	AbortedTxns []producerstate.AbortedTxn
}

// Discard lets go of a slice that will not be sent.
func (s Slice) Discard() {
	if s.Section.File != nil {
		s.Section.File.Release()
	}
}

// Read finds the batches that hold offsets in [from, limit) and do not pass limit, as
// many as fit in maxBytes, or with atLeastOne, the first even if it does not fit.
// It may stop short, at a segment's end or an index entry. It reads no records:
// those go from the file to the socket.
//
// Near the log's end, and wherever the index has the answer, done is called
// before Read returns.
func (l *Log) Read(from, limit ids.Offset, maxBytes int, atLeastOne bool, done func(Slice, error)) {
	l.reader.read(readRequest{Query: segment.Query{From: from, Limit: limit, MaxBytes: int64(maxBytes), AtLeastOne: atLeastOne}}, done)
}

// ReadNonEmpty is [Log.Read] for clients that cannot take the batches which
// compaction has emptied. It begins after any, and stops before the next. Only
// an emptied batch that ends at the limit is given, alone, since nothing else can
// bring a reader there. It costs a look at every header in the compacted part.
func (l *Log) ReadNonEmpty(from, limit ids.Offset, maxBytes int, atLeastOne bool, done func(Slice, error)) {
	l.reader.read(readRequest{Query: segment.Query{From: from, Limit: limit, MaxBytes: int64(maxBytes), AtLeastOne: atLeastOne}, nonEmpty: true}, done)
}

// reader finds batches in a log's segments, and loads the segments' files and indexes for that.
type reader struct{ log *Log }

type readRequest struct {
	segment.Query
	nonEmpty bool
	// decompressor is nil until a nonEmpty read has to look at a batch's records.
	decompressor *record.Decompressor
}

func (r *reader) read(q readRequest, done func(Slice, error)) {
	l := r.log
	q.Limit, q.MaxBytes = min(q.Limit, l.offsets.logEnd), min(max(q.MaxBytes, 0), math.MaxInt32) // a frame's length is an int32
	switch {
	case !l.Ready():
		done(Slice{}, ErrChanged)
	case q.From < l.OldestBaseOffset():
		done(Slice{}, apierr.New(kerr.OffsetOutOfRange, "offset %d has been deleted; the log starts at %d", q.From, l.offsets.logStart))
	case q.From >= q.Limit || q.MaxBytes < record.HeaderSize && !q.AtLeastOne:
		done(Slice{NextOffset: q.From}, nil)
	default:
		r.readSegment(l.segmentFor(q.From), q, done)
	}
}

// readSegment answers from memory if it can. The slower ways are functions of their
// own, so that their closures cost the fast way no allocation.
func (r *reader) readSegment(s *segment.Segment, q readRequest, done func(Slice, error)) {
	l := r.log
	if !s.Loaded() {
		r.readAfterLoad(s, q, done)
		return
	}
	l.manager.cache.Use(s, nil)
	if q.nonEmpty && q.From < l.GapsBelow() {
		r.readNonEmptyByScan(s, q, done)
		return
	}
	if first, last, ok := s.Locate(q.Query); ok {
		file := s.RetainFile()
		slice := r.newSlice(file, q.From, first, last)
		file.Release()
		done(slice, nil)
		return
	}
	r.readByScan(s, q, done)
}

func (r *reader) readAfterLoad(s *segment.Segment, q readRequest, done func(Slice, error)) {
	r.loadSegment(s, func(err error) {
		if err != nil {
			done(Slice{}, err)
		} else {
			r.read(q, done)
		}
	})
}

func (r *reader) readByScan(s *segment.Segment, q readRequest, done func(Slice, error)) {
	var first, last segment.IndexEntry
	index, file := s.Index(), s.RetainFile()
	r.scanSegment(s, index.Floor(q.From), segment.ShortRead, func(scanner *segment.Scanner) (err error) {
		first, last, err = scanner.Locate(q.Query, &index)
		return err
	}, func(err error) {
		defer file.Release()
		if err != nil {
			done(Slice{}, err)
		} else {
			done(r.newSlice(file, q.From, first, last), nil)
		}
	})
}

func (r *reader) readNonEmptyByScan(s *segment.Segment, q readRequest, done func(Slice, error)) {
	var first, last segment.IndexEntry
	file := s.RetainFile()
	r.scanSegment(s, s.Floor(q.From), segment.ShortRead, func(scanner *segment.Scanner) (err error) {
		first, last, err = scanner.LocateNonEmpty(q.Query, q.decompressor)
		return err
	}, func(err error) {
		defer file.Release()
		skipped := first.Offset > q.From
		if skipped {
			r.log.manager.guard.Cover(markEmptiedSkipped)
		}
		switch {
		case errors.Is(err, segment.ErrNeedsDecompressor):
			r.readWithDecompressor(q, done)
		case err != nil:
			done(Slice{}, err)
		case skipped && first == last:
			q.From = first.Offset // most often the next segment's base
			r.read(q, done)
		default:
			done(r.newSlice(file, q.From, first, last), nil)
		}
	})
}

func (r *reader) readWithDecompressor(q readRequest, done func(Slice, error)) {
	var slice Slice
	r.withDecompressor(func(d *record.Decompressor, end func(error)) {
		q.decompressor = d
		r.read(q, func(found Slice, err error) {
			slice = found
			end(err)
		})
	}, func(err error) { done(slice, err) })
}

func (r *reader) newSlice(file env.File, from ids.Offset, first, last segment.IndexEntry) Slice {
	if last.Position == first.Position {
		return Slice{NextOffset: from}
	}
	file.Retain()
	return Slice{
		Section:     env.Section{File: file, Position: first.Position, Length: int(last.Position - first.Position)},
		NextOffset:  last.Offset,
		AbortedTxns: r.log.ProducerState().AbortedTxns(first.Offset, last.Offset),
	}
}

var notFound = TimestampAndOffset{Offset: ids.NoOffset, Timestamp: record.NoTimestamp, LeaderEpoch: ids.NoEpoch}

// OffsetForTimestamp finds the first record from the log start offset up to limit whose
// timestamp is at least the given one (KIP-79). done may be called before it returns.
func (l *Log) OffsetForTimestamp(ms int64, limit ids.Offset, done func(TimestampAndOffset, error)) {
	l.reader.searchByTimestamp(&segment.TimestampSearch{From: l.offsets.logStart, Limit: min(limit, l.offsets.logEnd), MinTimestamp: ms, Found: notFound}, nil, done)
}

// OffsetOfMaxTimestamp finds the first of the records from the log start offset up to limit
// that have the largest timestamp (KIP-734). done may be called before it returns.
func (l *Log) OffsetOfMaxTimestamp(limit ids.Offset, done func(TimestampAndOffset, error)) {
	l.reader.searchByTimestamp(&segment.TimestampSearch{From: l.offsets.logStart, Limit: min(limit, l.offsets.logEnd), WantMax: true, Found: notFound}, nil, done)
}

// searchByTimestamp takes a search through the segments. d is nil until one has to be read.
func (r *reader) searchByTimestamp(t *segment.TimestampSearch, d *record.Decompressor, done func(TimestampAndOffset, error)) {
	l := r.log
	finish := func(err error) {
		if err != nil {
			done(notFound, err)
		} else {
			done(t.Found, nil)
		}
	}
	for ; l.Ready() && t.From >= l.OldestBaseOffset(); t.From = l.segmentFor(t.From).End().Offset {
		if t.Finished() {
			finish(nil)
			return
		}
		s := l.segmentFor(t.From)
		if s.HasSummary() && s.End().MaxTimestamp < t.MinTimestamp {
			continue
		}
		if d == nil {
			r.withDecompressor(func(d *record.Decompressor, end func(error)) {
				r.searchByTimestamp(t, d, func(_ TimestampAndOffset, err error) { end(err) })
			}, finish)
			return
		}
		r.withLoadedSegment(s, finish, func() {
			index := s.Index()
			r.scanSegment(s, index.Floor(t.From), segment.ShortRead, func(scanner *segment.Scanner) error { return t.SearchSegment(scanner, &index, d) }, func(err error) {
				if err != nil {
					finish(err)
					return
				}
				t.From = index.End.Offset
				r.searchByTimestamp(t, d, done)
			})
		})
		return
	}
	finish(ErrChanged)
}

// scanSegment runs a job over a loaded segment's written batches, from an index entry on.
func (r *reader) scanSegment(s *segment.Segment, from segment.IndexEntry, readAhead int, job func(*segment.Scanner) error, done func(error)) {
	l := r.log
	file, base, size, gapsBelow, generation := s.RetainFile(), s.Base(), s.Written().End.Position, l.GapsBelow(), l.lifecycle.generation
	l.lifecycle.runJob(func(d segment.Dir) error {
		defer file.Release()
		scanner := d.NewScanner(file, base, from, size, gapsBelow)
		scanner.ReadAhead = readAhead
		return job(scanner)
	}, func(err error) {
		if s.Retired() || generation != l.lifecycle.generation {
			l.manager.guard.Cover(markStaleRead)
			err = ErrChanged
		}
		l.lifecycle.failIfDamaged(err)
		done(err)
	})
}

// loadSegment opens a segment, and reads its index if it is sealed. Readers of a retired
// segment wait until it is gone, and are then sent to look again.
func (r *reader) loadSegment(s *segment.Segment, done func(error)) {
	l := r.log
	if first := s.AddWaiter(done); !first || s.Retired() {
		return
	}
	base, end, sealed := s.Base(), s.End(), s.Sealed()
	gapsBelow, interval, now, generation := l.GapsBelow(), l.config.IndexIntervalBytes, l.now(), l.lifecycle.generation
	var file env.File
	var index segment.Index
	var rebuilt bool
	l.lifecycle.runJob(func(d segment.Dir) (err error) {
		if file, err = d.OpenSegment(base); err == nil && sealed {
			index, rebuilt, err = d.LoadIndex(file, base, end, gapsBelow, interval, now)
		}
		return err
	}, func(err error) {
		stale := generation != l.lifecycle.generation
		if file != nil && (err != nil || stale || s.Retired()) {
			file.Release()
		}
		switch {
		case s.Retired():
			return
		case stale:
			err = ErrChanged
		case err == nil:
			if sealed {
				s.SetIndex(index)
			}
			l.manager.cache.Use(s, file)
			if rebuilt && !l.changingSealed {
				// If this fails, the index is only rebuilt once more.
				l.changeSealedFiles(func(d segment.Dir) error { return d.WriteIndex(index, nil) }, func(error) {})
			}
		}
		l.lifecycle.failIfDamaged(err)
		s.WakeWaiters(err)
	})
}

// withLoadedSegment calls use once the segment is loaded, or else failed.
func (r *reader) withLoadedSegment(s *segment.Segment, failed func(error), use func()) {
	l := r.log
	switch {
	case !l.Ready():
		failed(ErrChanged)
	case s.Loaded():
		l.manager.cache.Use(s, nil)
		use()
	default:
		r.loadSegment(s, func(err error) {
			if err != nil {
				failed(err)
			} else {
				r.withLoadedSegment(s, failed, use)
			}
		})
	}
}

// withDecompressor does work when one of the node's decompressors is free, unless the log has
// changed by then. The wait is not in flight, so a truncation does not wait for other logs' readers.
func (r *reader) withDecompressor(work decompress.Work, done func(error)) {
	l := r.log
	generation := l.lifecycle.generation
	l.manager.Decompressors.ForRead(func(d *record.Decompressor, end func(error)) {
		if generation != l.lifecycle.generation {
			end(ErrChanged)
		} else {
			work(d, end)
		}
	}, done)
}

// wakeRetiredReaders sends the readers who wait for retired segments to look again.
func wakeRetiredReaders(segments []*segment.Segment) {
	for _, s := range segments {
		s.WakeWaiters(ErrChanged)
	}
}
