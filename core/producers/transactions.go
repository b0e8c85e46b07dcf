package producers

import (
	"container/list"
	"slices"
	"sort"

	"quipu/core/ids"
	"quipu/core/record"
)

// Transaction is a run of one producer's batches that a marker has ended.
type Transaction struct {
	Producer ids.Producer `cbor:"1,keyasint"`
	// First is the offset of its first record, and Marker that of its marker.
	First  ids.Offset `cbor:"2,keyasint"`
	Marker ids.Offset `cbor:"3,keyasint"`
	// Stable is where the oldest transaction began that was open just before the
	// marker. No transaction that ends later begins below it.
	Stable ids.Offset `cbor:"4,keyasint"`
}

// Aborted is a transaction whose records a reader must skip.
type Aborted = Transaction

func (s *State) applyMarker(e *list.Element, b *record.Batch) {
	if b.Count == 0 {
		return
	}
	p := producerAt(e)
	p.LastMarker, p.CoordinatorEpoch = b.BaseOffset, b.Marker.CoordinatorEpoch
	if p.OpenAt == ids.NoOffset {
		return
	}
	ended := Transaction{Producer: p.ID, First: p.OpenAt, Marker: b.BaseOffset, Stable: producerAt(s.open.Front()).OpenAt}
	s.unsettled = append(s.unsettled, ended)
	if !b.Marker.Commit {
		s.aborted = append(s.aborted, ended)
	}
	s.open.Remove(e)
	p.OpenAt = ids.NoOffset
	s.insert(p)
}

// FirstOpen is where the oldest undecided transaction begins, if there is one.
// A transaction is undecided until [State.Settle] has passed its marker, since
// a marker that is not committed may yet be truncated.
func (s *State) FirstOpen() (ids.Offset, bool) {
	switch {
	case len(s.unsettled) > 0:
		return s.unsettled[0].Stable, true
	case s.open.Len() > 0:
		return producerAt(s.open.Front()).OpenAt, true
	}
	return ids.NoOffset, false
}

// Settle hears that all below the high watermark is committed.
func (s *State) Settle(highWatermark ids.Offset) {
	s.unsettled = endingFrom(s.unsettled, highWatermark)
}

// Aborted lists the aborted transactions that overlap the offsets from from up
// to, but not including, to.
func (s *State) Aborted(from, to ids.Offset) []Aborted {
	var overlapping []Aborted
	for _, t := range endingFrom(s.aborted, from) {
		if t.Stable >= to {
			break
		}
		if t.First < to {
			overlapping = append(overlapping, t)
		}
	}
	return overlapping
}

// ForgetAborted drops the aborted transactions that end below the offset, once
// none of their records is left.
func (s *State) ForgetAborted(below ids.Offset) {
	if rest := endingFrom(s.aborted, below); len(rest) < len(s.aborted) {
		s.aborted = slices.Clone(rest)
	}
}

// endingFrom is the part of a list whose markers are at or after the offset.
func endingFrom(ended []Transaction, offset ids.Offset) []Transaction {
	i := sort.Search(len(ended), func(i int) bool { return ended[i].Marker >= offset })
	if i == len(ended) {
		return nil
	}
	return ended[i:]
}
