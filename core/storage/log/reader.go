package log

import (
	"github.com/twmb/franz-go/pkg/kerr"

	"quipu/core/base/apierr"
	"quipu/core/base/guard"
	"quipu/core/base/ids"
	"quipu/core/base/limit"
	"quipu/core/env"
	"quipu/core/storage/producerstate"
	"quipu/core/storage/record"
)

var (
	markStaleRead    = guard.NewMark("log: the log changed under a reader")
	markIndexRebuilt = guard.NewMark("log: an index was rebuilt")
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

// Read finds the batches that hold offsets from from on and end by limit, as
// many as fit in maxBytes, or with atLeastOne, the first even if it does not fit.
// It may stop short, at a segment's end or an index entry. It reads no records:
// those go from the file to the socket.
//
// Near the log's end, and wherever the index has the answer, done is called
// before Read returns.
func (l *Log) Read(from, limit ids.Offset, maxBytes int, atLeastOne bool, done func(Slice, error)) {
	l.reader.begin(request{from: from, limit: limit, maxBytes: int64(maxBytes), atLeastOne: atLeastOne}, done)
}

// reader finds places in a log's segments, loading and scanning them if need be.
type reader struct{ log *Log }

type request struct {
	from, limit ids.Offset
	maxBytes    int64
	atLeastOne  bool
	// filled leaves emptied batches out. See [Log.ReadNonEmpty].
	filled bool
	// inflater is nil until such a read has to look at a batch's records.
	inflater *record.Decompressor
}

// allows reports whether a slice may run from one boundary to another.
func (q request) allows(first, last boundary) bool {
	return last.Offset <= q.limit && last.Position-first.Position <= q.maxBytes
}

func (r reader) begin(q request, done func(Slice, error)) {
	const longest = 1<<31 - 1 // a frame's length is an int32
	l := r.log
	q.limit, q.maxBytes = min(q.limit, l.end), min(max(q.maxBytes, 0), longest)
	switch {
	case !l.serving:
		done(Slice{}, ErrStale)
	case q.from < l.OldestBaseOffset():
		done(Slice{}, apierr.New(kerr.OffsetOutOfRange, "offset %d has been deleted; the log starts at %d", q.from, l.start))
	case q.from >= q.limit || q.maxBytes < record.HeaderSize && !q.atLeastOne:
		done(Slice{NextOffset: q.from}, nil)
	default:
		r.read(q, done)
	}
}

func (r reader) read(q request, done func(Slice, error)) {
	s := r.log.segments[r.log.find(q.from)]
	if !s.loaded() {
		r.readAfterLoad(s, q, done)
		return
	}
	r.log.store.cache.use(s, nil)
	if q.filled && q.from < r.log.GapsBelow() {
		r.readFilled(s, q, done)
		return
	}
	if first, last, ok := q.locate(s); ok {
		done(r.slice(s.file, q, first, last), nil)
		return
	}
	r.readByScan(s, q, done)
}

func (r reader) readAfterLoad(s *segment, q request, done func(Slice, error)) {
	r.load(s, func(err error) {
		if err != nil {
			done(Slice{}, err)
		} else {
			r.begin(q, done)
		}
	})
}

func (r reader) readByScan(s *segment, q request, done func(Slice, error)) {
	var first, last boundary
	x, file := s.index, s.file
	file.Retain()
	r.scan(s, x.floor(q.from), shortRead, func(scan *scanner) (err error) {
		first, last, err = q.walk(scan, &x)
		return err
	}, func(err error) {
		defer file.Release()
		if err != nil {
			done(Slice{}, err)
		} else {
			done(r.slice(file, q, first, last), nil)
		}
	})
}

// locate finds a slice's ends from what is in memory, if that is enough.
func (q request) locate(s *segment) (first, last boundary, ok bool) {
	if i := lastWhere(s.recent, func(b boundary) bool { return b.Offset <= q.from }); i >= 0 {
		rest := s.recent[i:]
		j := lastWhere(rest, func(b boundary) bool { return q.allows(rest[0], b) })
		if j == 0 && q.atLeastOne && rest[1].Offset <= q.limit {
			j = 1
		}
		return rest[0], rest[j], true
	}
	// A slice that ends at an index entry makes the next begin at one. So a reader
	// that is far behind soon needs no job either.
	first = s.floor(q.from)
	last = s.last(func(b boundary) bool { return q.allows(first, b) })
	enough := last.Offset == min(q.limit, s.End.Offset) || last.Position-first.Position > q.maxBytes/2
	return first, last, first.Offset == q.from && enough
}

// walk finds a slice's ends by reading the headers around them.
func (q request) walk(s *scanner, x *index) (first, last boundary, err error) {
	if err := s.passWhile(func(h record.Header) bool { return h.NextOffset() <= q.from }); err != nil {
		return first, last, err
	}
	first = s.at
	if near := x.last(func(b boundary) bool { return q.allows(first, b) }); near.Position > first.Position {
		s.at = near
		if near.Position-first.Position > q.maxBytes/2 {
			return first, near, nil
		}
	}
	err = s.passWhile(func(h record.Header) bool { return q.takes(first, s.at, &h) })
	return first, s.at, err
}

// takes reports whether a slice that runs from first to at may have the next batch too.
func (q request) takes(first, at boundary, h *record.Header) bool {
	return q.allows(first, at.after(h)) || q.atLeastOne && at == first && h.NextOffset() <= q.limit
}

func (r reader) slice(file env.File, q request, first, last boundary) Slice {
	if last.Position == first.Position {
		return Slice{NextOffset: q.from}
	}
	file.Retain()
	return Slice{
		Section:     env.Section{File: file, Position: first.Position, Length: int(last.Position - first.Position)},
		NextOffset:  last.Offset,
		AbortedTxns: r.log.producers.AbortedTxns(first.Offset, last.Offset),
	}
}

// scan runs a job over a loaded segment's written batches, from a boundary on.
func (r reader) scan(s *segment, from boundary, readAhead int, job func(*scanner) error, done func(error)) {
	l := r.log
	file, base, size, gapsBelow, generation := s.file, s.base, s.written.End.Position, l.progress.GapsBelow, l.generation
	file.Retain()
	l.run(func(f folder) error {
		defer file.Release()
		scan := f.scan(file, base, from, size, gapsBelow)
		scan.readAhead = readAhead
		return job(scan)
	}, func(err error) {
		if s.retired || generation != l.generation {
			l.store.guard.Reach(markStaleRead)
			err = ErrStale
		}
		l.noticed(err)
		done(err)
	})
}

// load opens a segment and reads its index. Readers of a retired segment wait
// until it is gone, and are then sent to look again.
func (r reader) load(s *segment, done func(error)) {
	l := r.log
	if s.waiting = append(s.waiting, done); len(s.waiting) > 1 || s.retired {
		return
	}
	job := &loading{base: s.base, end: s.End, needsIndex: s.sealed, gapsBelow: l.progress.GapsBelow, interval: l.config.IndexIntervalBytes, now: l.now()}
	generation := l.generation
	l.run(job.perform, func(err error) {
		stale := generation != l.generation
		if job.file != nil && (err != nil || stale || s.retired) {
			job.file.Release()
		}
		switch {
		case s.retired:
			return
		case stale:
			err = ErrStale
		case err == nil:
			r.adopt(s, job)
		}
		l.noticed(err)
		s.wake(err)
	})
}

func (r reader) adopt(s *segment, job *loading) {
	l := r.log
	if job.needsIndex {
		s.index, s.written, s.known = job.index, job.index.summary, true
	}
	l.store.cache.use(s, job.file)
	if job.rebuilt && !l.retention.tidying {
		// If this fails, the index is only rebuilt once more.
		l.retention.tidy(func(f folder) error { return f.writeIndex(bookmark{index: job.index}) }, func(error) {})
	}
}

// loading is the input and the result of the job that loads a segment.
type loading struct {
	base       ids.Offset
	end        boundary
	needsIndex bool
	gapsBelow  ids.Offset
	interval   int
	now        int64

	file    env.File
	index   index
	rebuilt bool
}

func (job *loading) perform(f folder) (err error) {
	if job.file, err = f.open(job.base); err != nil || !job.needsIndex {
		return err
	}
	stored, err := f.readIndex(job.base)
	if err != nil {
		return err
	}
	if stored != nil && stored.End.Offset == job.end.Offset && stored.End.Position == job.end.Position {
		job.index = stored.index
		return nil
	}
	f.guard.Reach(markIndexRebuilt)
	scan := f.scan(job.file, job.base, firstBoundary(job.base), job.end.Position, job.gapsBelow)
	job.index, err = rebuildIndex(scan, job.end.Offset, job.interval, job.now)
	job.rebuilt = true
	return err
}

// withLoaded calls use once the segment is loaded, or else failed.
func (r reader) withLoaded(s *segment, failed func(error), use func()) {
	switch {
	case !r.log.serving:
		failed(ErrStale)
	case s.loaded():
		r.log.store.cache.use(s, nil)
		use()
	default:
		r.load(s, func(err error) {
			if err != nil {
				failed(err)
			} else {
				r.withLoaded(s, failed, use)
			}
		})
	}
}

// withInflater does work when one of the node's inflaters is free, unless the log has changed
// by then. The log is not busy meanwhile, so a truncation does not wait for other logs' readers.
func (r reader) withInflater(work limit.Work, done func(error)) {
	l, generation := r.log, r.log.generation
	l.store.Decompressors.ForRead(func(in *record.Decompressor, end func(error)) {
		if generation != l.generation {
			end(ErrStale)
		} else {
			work(in, end)
		}
	}, done)
}
