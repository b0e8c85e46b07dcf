package segment

import (
	"errors"

	"quipu/core/base/ids"
	"quipu/core/storage/record"
)

// ErrNeedsDecompressor says that a look-up cannot be answered from headers alone.
var ErrNeedsDecompressor = errors.New("the read has to look at a batch's records")

// Query asks for a run of whole batches in one segment: those that hold offsets from
// From on and end by Limit, as many as fit in MaxBytes. The answer is the two
// places between which the run lies. It may stop short, at an index entry.
type Query struct {
	From, Limit ids.Offset
	MaxBytes    int64
	// AtLeastOne asks for the first batch even if it does not fit (KIP-74).
	AtLeastOne bool
}

func (q Query) fits(first, last IndexEntry) bool {
	return last.Offset <= q.Limit && last.Position-first.Position <= q.MaxBytes
}

// includes reports whether a run from first to at may have the next batch too.
func (q Query) includes(first, at IndexEntry, h *record.Header) bool {
	return q.fits(first, at.after(h)) || q.AtLeastOne && at == first && h.NextOffset() <= q.Limit
}

// Locate answers a query from memory, if the entries there are close enough.
func (s *Segment) Locate(q Query) (first, last IndexEntry, ok bool) {
	if i := lastWhere(s.recent, func(e IndexEntry) bool { return e.Offset <= q.From }); i >= 0 {
		rest := s.recent[i:]
		j := lastWhere(rest, func(e IndexEntry) bool { return q.fits(rest[0], e) })
		if j == 0 && q.AtLeastOne && rest[1].Offset <= q.Limit {
			j = 1
		}
		return rest[0], rest[j], true
	}
	// A run that ends at an index entry makes the next begin at one. So a reader
	// that is far behind soon needs no job either.
	first = s.index.Floor(q.From)
	last = s.index.last(func(e IndexEntry) bool { return q.fits(first, e) })
	enough := last.Offset == min(q.Limit, s.index.End.Offset) || last.Position-first.Position > q.MaxBytes/2
	return first, last, first.Offset == q.From && enough
}

// Locate answers a query by reading the headers near the run's two ends.
func (s *Scanner) Locate(q Query, x *Index) (first, last IndexEntry, err error) {
	if err := s.SkipWhile(func(h record.Header) bool { return h.NextOffset() <= q.From }); err != nil {
		return first, last, err
	}
	first = s.At
	if near := x.last(func(e IndexEntry) bool { return q.fits(first, e) }); near.Position > first.Position {
		s.At = near
		if near.Position-first.Position > q.MaxBytes/2 {
			return first, near, nil
		}
	}
	err = s.SkipWhile(func(h record.Header) bool { return q.includes(first, s.At, &h) })
	return first, s.At, err
}

// LocateNonEmpty answers a query with a run that begins after any batches which
// compaction has emptied, and stops before the next. d may be nil, and the error is then
// [ErrNeedsDecompressor] if one turns out to be needed.
func (s *Scanner) LocateNonEmpty(q Query, d *record.Decompressor) (first, last IndexEntry, err error) {
	for !s.AtEnd() {
		h, err := s.PeekHeader()
		if err != nil {
			return first, last, err
		}
		if h.NextOffset() >= q.Limit {
			break
		}
		if wanted, err := s.hasRecordFrom(q.From, &h, d); err != nil {
			return first, last, err
		} else if wanted {
			break
		}
		s.Skip(&h)
	}
	first = s.At
	err = s.SkipWhile(func(h record.Header) bool {
		return (h.Count > 0 || s.At == first) && q.includes(first, s.At, &h)
	})
	return first, s.At, err
}

// hasRecordFrom reports whether the next batch has a record at or after an offset.
// A reader that asks for the offset after a batch's last surviving record would
// otherwise be given that batch again, perhaps alone, and for ever.
func (s *Scanner) hasRecordFrom(from ids.Offset, h *record.Header, d *record.Decompressor) (bool, error) {
	switch {
	case h.Count == 0 || h.NextOffset() <= from:
		return false, nil
	case h.BaseOffset+ids.Offset(h.Count) > from:
		return true, nil
	case d == nil:
		return false, ErrNeedsDecompressor
	}
	found := false
	err := s.peekRecords(h, d, func(r *record.Record) bool {
		found = r.Offset >= from
		return !found
	})
	return found, err
}

// TimestampAndOffset is the record that a look-up by time arrived at.
type TimestampAndOffset struct {
	// Offset is NoOffset if there is no such record.
	Offset      ids.Offset
	Timestamp   int64
	LeaderEpoch ids.LeaderEpoch
}

// TimestampSearch is a look-up by time, which is taken through segments in order.
type TimestampSearch struct {
	// The offsets from From up to Limit remain to be searched.
	From, Limit ids.Offset
	// MinTimestamp is the least that a record needs to be of interest.
	MinTimestamp int64
	// WantMax goes on after a match, to find the largest timestamp (KIP-734).
	WantMax bool
	// Found is the best record so far. Its Offset must begin as NoOffset.
	Found TimestampAndOffset
}

// Finished reports whether Found is the answer.
func (t *TimestampSearch) Finished() bool {
	return t.From >= t.Limit || !t.WantMax && t.Found.Offset != ids.NoOffset
}

// SearchSegment looks through the scanner's segment, which has that index.
func (t *TimestampSearch) SearchSegment(s *Scanner, x *Index, d *record.Decompressor) error {
	// The index knows the largest timestamp below the limit's entry. If that first
	// occurs in the part that is searched, no smaller one can be the answer.
	if t.WantMax {
		before := x.Floor(t.Limit)
		reached := x.last(func(e IndexEntry) bool { return e.MaxTimestamp < before.MaxTimestamp })
		if reached.Offset >= t.From {
			t.MinTimestamp = max(t.MinTimestamp, before.MaxTimestamp)
		}
	}
	for !s.AtEnd() && s.At.Offset < t.Limit && !t.Finished() {
		if near := x.last(func(e IndexEntry) bool { return e.MaxTimestamp < t.MinTimestamp }); near.Position > s.At.Position {
			s.At = near
			continue
		}
		h, err := s.PeekHeader()
		if err == nil && h.MaxTimestamp >= t.MinTimestamp && h.NextOffset() > t.From {
			err = t.searchBatch(s, &h, d)
		}
		if err != nil {
			return err
		}
		s.Skip(&h)
	}
	return nil
}

func (t *TimestampSearch) searchBatch(s *Scanner, h *record.Header, d *record.Decompressor) error {
	return s.peekRecords(h, d, func(r *record.Record) bool {
		better := r.Timestamp >= t.MinTimestamp && (t.Found.Offset == ids.NoOffset || t.WantMax && r.Timestamp > t.Found.Timestamp)
		if better && r.Offset >= t.From && r.Offset < t.Limit {
			t.Found = TimestampAndOffset{r.Offset, r.Timestamp, h.LeaderEpoch}
			t.MinTimestamp = max(r.Timestamp, r.Timestamp+1) // the sum may wrap
		}
		return !t.Finished() && t.MinTimestamp <= h.MaxTimestamp
	})
}
