package log

import (
	"quipu/core/base/ids"
	"quipu/core/storage/record"
)

// TimestampAndOffset is the record that a look-up by time arrived at.
type TimestampAndOffset struct {
	// Offset is NoOffset if there is no such record.
	Offset      ids.Offset
	Timestamp   int64
	LeaderEpoch ids.LeaderEpoch
}

var notFound = TimestampAndOffset{ids.NoOffset, record.NoTimestamp, ids.NoEpoch}

// OffsetForTimestamp finds the first record from Start up to limit whose timestamp is at
// least the given one. done may be called before it returns.
func (l *Log) OffsetForTimestamp(ms int64, limit ids.Offset, done func(TimestampAndOffset, error)) {
	l.reader.search(&timeSearch{from: l.start, limit: min(limit, l.end), atLeast: ms, found: notFound}, done)
}

// OffsetOfMaxTimestamp finds the first of the records from Start up to limit that have
// the latest timestamp. done may be called before it returns.
func (l *Log) OffsetOfMaxTimestamp(limit ids.Offset, done func(TimestampAndOffset, error)) {
	l.reader.search(&timeSearch{from: l.start, limit: min(limit, l.end), latest: true, found: notFound}, done)
}

// timeSearch is a look-up that goes through the segments in order. It belongs to
// the loop and to a job by turns.
type timeSearch struct {
	from, limit ids.Offset
	// atLeast is the timestamp that a record needs to be of interest.
	atLeast int64
	// latest says to go on after a match, for a later one.
	latest bool
	found  TimestampAndOffset
	// inflater is nil until the search has to read a segment.
	inflater *record.Decompressor
}

func (t *timeSearch) over() bool {
	return t.from >= t.limit || !t.latest && t.found.Offset != ids.NoOffset
}

func (r reader) search(t *timeSearch, done func(TimestampAndOffset, error)) {
	l := r.log
	failed := func(err error) { done(notFound, err) }
	for ; l.serving && t.from >= l.OldestBaseOffset(); t.from = l.segments[l.find(t.from)].End.Offset {
		if t.over() {
			done(t.found, nil)
			return
		}
		s := l.segments[l.find(t.from)]
		if s.known && s.End.MaxTimestamp < t.atLeast {
			continue
		}
		if t.inflater == nil {
			r.withInflater(func(in *record.Decompressor, end func(error)) {
				t.inflater = in
				r.search(t, func(_ TimestampAndOffset, err error) { end(err) })
			}, func(err error) {
				if err != nil {
					failed(err)
				} else {
					done(t.found, nil)
				}
			})
			return
		}
		r.withLoaded(s, failed, func() {
			x := s.index
			r.scan(s, x.floor(t.from), shortRead, func(scan *scanner) error { return t.within(scan, &x) }, func(err error) {
				if err != nil {
					failed(err)
					return
				}
				t.from = x.End.Offset
				r.search(t, done)
			})
		})
		return
	}
	failed(ErrStale)
}

// within searches one segment.
func (t *timeSearch) within(s *scanner, x *index) error {
	// If the latest time before the limit's entry first occurs in the part that
	// is searched, nothing earlier than that can be the answer.
	if t.latest {
		before := x.last(func(b boundary) bool { return b.Offset <= t.limit })
		reached := x.last(func(b boundary) bool { return b.MaxTimestamp < before.MaxTimestamp })
		if reached.Offset >= t.from {
			t.atLeast = max(t.atLeast, before.MaxTimestamp)
		}
	}
	for !s.done() && s.at.Offset < t.limit && !t.over() {
		if near := x.last(func(b boundary) bool { return b.MaxTimestamp < t.atLeast }); near.Position > s.at.Position {
			s.at = near
			continue
		}
		h, err := s.header()
		if err == nil && h.MaxTimestamp >= t.atLeast && h.NextOffset() > t.from {
			err = t.consider(s, &h)
		}
		if err != nil {
			return err
		}
		s.pass(&h)
	}
	return nil
}

// consider looks at the records of the scanner's next batch, which has that header.
func (t *timeSearch) consider(s *scanner, h *record.Header) error {
	return s.skim(h, t.inflater, func(r *record.Record) bool {
		better := r.Timestamp >= t.atLeast && (t.found.Offset == ids.NoOffset || t.latest && r.Timestamp > t.found.Timestamp)
		if better && r.Offset >= t.from && r.Offset < t.limit {
			t.found = TimestampAndOffset{r.Offset, r.Timestamp, h.LeaderEpoch}
			t.atLeast = max(r.Timestamp, r.Timestamp+1) // the sum may wrap
		}
		return !t.over() && t.atLeast <= h.MaxTimestamp
	})
}
