package producerstate

import (
	"container/list"
	"slices"
	"sort"

	"quipu/core/base/ids"
	"quipu/core/storage/record"
)

// CompletedTxn is a run of one producer's batches that a marker has ended.
type CompletedTxn struct {
	Producer ids.Producer `cbor:"1,keyasint"`
	// FirstOffset is the offset of its first record, and MarkerOffset that of its marker.
	FirstOffset  ids.Offset `cbor:"2,keyasint"`
	MarkerOffset ids.Offset `cbor:"3,keyasint"`
	// LastStableOffset is where the oldest transaction began that was open just before the
	// marker, this one included. No transaction that ends later begins below it.
	LastStableOffset ids.Offset `cbor:"4,keyasint"`
}

// AbortedTxn is a transaction whose records a reader must skip.
type AbortedTxn = CompletedTxn

func (s *State) applyMarker(e *list.Element, b *record.Batch) {
	if b.Count == 0 {
		return
	}
	p := entryAt(e)
	p.LastMarkerOffset, p.CoordinatorEpoch = b.BaseOffset, b.Marker.CoordinatorEpoch
	if p.TxnFirstOffset == ids.NoOffset {
		return
	}
	ended := CompletedTxn{Producer: p.ID, FirstOffset: p.TxnFirstOffset, MarkerOffset: b.BaseOffset, LastStableOffset: entryAt(s.open.Front()).TxnFirstOffset}
	s.unreplicated = append(s.unreplicated, ended)
	if !b.Marker.Commit {
		s.aborted = append(s.aborted, ended)
	}
	s.open.Remove(e)
	p.TxnFirstOffset = ids.NoOffset
	s.insert(p)
}

// FirstUnstableOffset is where the oldest undecided transaction begins, if there is one.
// A transaction is undecided until the high watermark has passed its marker, since
// a marker above it may yet be truncated.
func (s *State) FirstUnstableOffset() (ids.Offset, bool) {
	switch {
	case len(s.unreplicated) > 0:
		return s.unreplicated[0].LastStableOffset, true
	case s.open.Len() > 0:
		return entryAt(s.open.Front()).TxnFirstOffset, true
	}
	return ids.NoOffset, false
}

// OnHighWatermarkAdvanced decides the transactions whose markers are now below the high watermark.
func (s *State) OnHighWatermarkAdvanced(highWatermark ids.Offset) {
	s.unreplicated = endingFrom(s.unreplicated, highWatermark)
}

// AbortedTxns lists the aborted transactions that overlap the offsets [from, to).
func (s *State) AbortedTxns(from, to ids.Offset) []AbortedTxn {
	var overlapping []AbortedTxn
	for _, t := range endingFrom(s.aborted, from) {
		if t.LastStableOffset >= to {
			break
		}
		if t.FirstOffset < to {
			overlapping = append(overlapping, t)
		}
	}
	return overlapping
}

// RemoveAbortedTxnsBelow drops the aborted transactions that end below the offset, once
// none of their records is left.
func (s *State) RemoveAbortedTxnsBelow(below ids.Offset) {
	if rest := endingFrom(s.aborted, below); len(rest) < len(s.aborted) {
		s.aborted = slices.Clone(rest)
	}
}

// endingFrom is the part of a list whose markers are at or after the offset.
func endingFrom(ended []CompletedTxn, offset ids.Offset) []CompletedTxn {
	i := sort.Search(len(ended), func(i int) bool { return ended[i].MarkerOffset >= offset })
	if i == len(ended) {
		return nil
	}
	return ended[i:]
}
