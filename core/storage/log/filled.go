package log

import (
	"errors"

	"quipu/core/base/guard"
	"quipu/core/base/ids"
	"quipu/core/storage/record"
)

var markEmptiedSkipped = guard.NewMark("log: a read passed over emptied batches")

// errNeedsInflater sends a read back to the loop, to wait for an inflater.
var errNeedsInflater = errors.New("the read has to look at a batch's records")

// ReadNonEmpty is [Log.Read] for readers that cannot take the batches which
// compaction has emptied. It begins after any, and stops before the next. Only
// an emptied batch that ends at the limit is given, alone, since nothing else can
// bring a reader there. It costs a look at every header in the compacted part.
func (l *Log) ReadNonEmpty(from, limit ids.Offset, maxBytes int, atLeastOne bool, done func(Slice, error)) {
	l.reader.begin(request{from: from, limit: limit, maxBytes: int64(maxBytes), atLeastOne: atLeastOne, filled: true}, done)
}

func (r reader) readFilled(s *segment, q request, done func(Slice, error)) {
	var first, last boundary
	file := s.file
	file.Retain()
	r.scan(s, s.floor(q.from), shortRead, func(scan *scanner) (err error) {
		first, last, err = q.walkFilled(scan)
		return err
	}, func(err error) {
		defer file.Release()
		skipped := first.Offset > q.from
		if skipped {
			r.log.store.guard.Reach(markEmptiedSkipped)
		}
		switch {
		case errors.Is(err, errNeedsInflater):
			r.beginWithInflater(q, done)
		case err != nil:
			done(Slice{}, err)
		case skipped && first == last:
			q.from = first.Offset // most often the next segment's base
			r.begin(q, done)
		default:
			done(r.slice(file, q, first, last), nil)
		}
	})
}

func (r reader) beginWithInflater(q request, done func(Slice, error)) {
	var slice Slice
	r.withInflater(func(in *record.Decompressor, end func(error)) {
		q.inflater = in
		r.begin(q, func(found Slice, err error) {
			slice = found
			end(err)
		})
	}, func(err error) { done(slice, err) })
}

func (q request) walkFilled(s *scanner) (first, last boundary, err error) {
	for !s.done() {
		h, err := s.header()
		if err != nil {
			return first, last, err
		}
		if h.NextOffset() >= q.limit {
			break
		}
		if wanted, err := q.wants(s, &h); err != nil {
			return first, last, err
		} else if wanted {
			break
		}
		s.pass(&h)
	}
	first = s.at
	err = s.passWhile(func(h record.Header) bool {
		return (h.Count > 0 || s.at == first) && q.takes(first, s.at, &h)
	})
	return first, s.at, err
}

// wants reports whether the scanner's next batch has a record from q.from on. A
// reader that asks for the offset after a batch's last surviving record would
// otherwise be given that batch again, perhaps alone, and for ever.
func (q request) wants(s *scanner, h *record.Header) (bool, error) {
	switch {
	case h.Count == 0 || h.NextOffset() <= q.from:
		return false, nil
	case h.BaseOffset+ids.Offset(h.Count) > q.from:
		return true, nil
	case q.inflater == nil:
		return false, errNeedsInflater
	}
	wanted := false
	err := s.skim(h, q.inflater, func(r *record.Record) bool {
		wanted = r.Offset >= q.from
		return !wanted
	})
	return wanted, err
}
