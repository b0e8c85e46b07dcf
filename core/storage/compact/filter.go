package compact

import (
	"sort"

	"quipu/core/base/guard"
	"quipu/core/base/ids"
	"quipu/core/storage/producerstate"
	"quipu/core/storage/record"
)

var (
	// keepLastBatch: the headers of a live producer's last batches stay, though
	// their records go. Otherwise a replica that is built from the compacted log
	// expects the wrong sequence number, or takes a retry for a new batch.
	keepLastBatch = guard.NewRule(18, "keep-last-batch", "KAFKA-5490")
	// markerOutlivesData: a marker stays while any batch of its transaction does.
	// Otherwise a new replica finds the transaction open, and the producer's next
	// marker decides it, whichever way that one goes.
	markerOutlivesData = guard.NewRule(19, "marker-outlives-data", "KAFKA-8351, KAFKA-13727, KAFKA-14055")
	// tombstoneHorizon: a tombstone's time starts when it is first cleaned, and is
	// written into its batch. Counted from its own timestamp, an old one would go
	// together with the value it deletes, and a reader who has just seen the value
	// would never learn of the deletion.
	tombstoneHorizon = guard.NewRule(22, "tombstone-horizon", "KIP-534")

	markTombstoneGone = guard.NewMark("log: a tombstone was removed")
	markMarkerGone    = guard.NewMark("log: a marker was removed")
	markAbortedGone   = guard.NewMark("log: aborted records were removed")
	markHeldBack      = guard.NewMark("log: a tombstone or marker waited for another replica")
	markHeaderKept    = guard.NewMark("log: an emptied batch was kept")
)

// Pending says when a log needs another pass for its tombstones and markers alone.
type Pending struct {
	// DeleteHorizon is the earliest that has not passed yet, as a wall time, or 0.
	DeleteHorizon int64 `cbor:"1,keyasint,omitempty"`
	// HeldBack is the end of the first batch whose delete horizon has passed, but
	// which not all replicas had cleaned past, or 0.
	HeldBack ids.Offset `cbor:"2,keyasint,omitempty"`
}

// Due reports whether a pass could now remove a tombstone or marker.
func (p Pending) Due(now int64, removableBelow ids.Offset) bool {
	return p.DeleteHorizon != 0 && p.DeleteHorizon <= now || p.HeldBack != 0 && p.HeldBack <= removableBelow
}

// recordFilter decides what compaction keeps. It is shown a log's batches in order,
// from the oldest on.
type recordFilter struct {
	guard *guard.Guard
	// decompressor is compaction's own, so that no client waits for it. A node compacts one log at a time.
	decompressor *record.Decompressor
	// offsets has the latest offset of each key in the dirty part, up to upTo. What
	// lies at or past upTo is not touched.
	offsets *OffsetMap
	upTo    ids.Offset
	// aborted has each producer's aborted transactions, in order.
	aborted map[ids.Producer][]producerstate.AbortedTxn
	// lastBatches has the base offsets of live producers' last batches and markers.
	// If it is nil they are not known, and every batch that has a producer counts.
	lastBatches            map[ids.Offset]bool
	removableBelow         ids.Offset
	now, deleteRetentionMs int64

	// txnHasData has the producers of whose current transaction a batch was kept.
	txnHasData map[ids.Producer]bool
	// epoch is the leader epoch of the last batch seen.
	epoch   ids.LeaderEpoch
	pending Pending
}

// filterBatch returns what is left of a batch, or false if it goes altogether. Three
// kinds of batch stay even when no record does, as a bare header:
//
//   - A segment's last. It shows where the segment ends, and takes a reader across the gap before it.
//   - A leader epoch's first, so that all replicas agree where the epoch began.
//   - A live producer's last ones, which hold its sequence numbers.
func (f *recordFilter) filterBatch(b *record.Batch, lastInSegment bool) (record.Batch, bool, error) {
	if b.BaseOffset >= f.upTo {
		return *b, true, nil
	}
	mustStay := lastInSegment || b.LeaderEpoch != f.epoch ||
		b.Producer >= 0 && f.guard.Enabled(keepLastBatch) && (f.lastBatches == nil || f.lastBatches[b.BaseOffset])
	f.epoch = b.LeaderEpoch
	if b.Control() {
		return f.filterMarker(b, mustStay)
	}
	kept, err := f.filterRecords(b)
	if err != nil || kept.Count == 0 && !mustStay {
		return kept, false, err
	}
	if kept.Count == 0 {
		f.guard.Cover(markHeaderKept)
	}
	if b.Transactional() {
		f.txnHasData[b.Producer] = true
	}
	return kept, true, nil
}

// filterRecords drops the records that are aborted or superseded, and expired tombstones.
func (f *recordFilter) filterRecords(b *record.Batch) (record.Batch, error) {
	if f.isAborted(b) {
		f.guard.Cover(markAbortedGone)
		return f.decompressor.Filter(b, func(record.Record) bool { return false }, record.NoTimestamp)
	}
	hasTombstones := false
	kept, err := f.decompressor.Filter(b, func(r record.Record) bool {
		switch {
		case r.Offset >= f.upTo:
			return true
		case r.Key == nil:
			// Written before the topic was compacted. Nothing can supersede it.
			return true
		case f.offsets.latest(r.Key) > r.Offset:
			return false
		case r.Value != nil:
			return true
		case f.isRemovable(b):
			f.guard.Cover(markTombstoneGone)
			return false
		}
		hasTombstones = true
		return true
	}, record.NoTimestamp)
	// The delete horizon is the whole batch's, so it is set only once all of the batch is cleaned.
	if err != nil || !hasTombstones || b.NextOffset() > f.upTo {
		return kept, err
	}
	return f.setDeleteHorizon(kept)
}

func (f *recordFilter) filterMarker(b *record.Batch, mustStay bool) (record.Batch, bool, error) {
	hasData := f.txnHasData[b.Producer]
	delete(f.txnHasData, b.Producer)
	switch {
	case mustStay || hasData && f.guard.Enabled(markerOutlivesData):
		return *b, true, nil
	case f.isRemovable(b):
		f.guard.Cover(markMarkerGone)
		return *b, false, nil
	}
	kept, err := f.setDeleteHorizon(*b)
	return kept, true, err
}

func (f *recordFilter) isAborted(b *record.Batch) bool {
	if !b.Transactional() {
		return false
	}
	aborted := f.aborted[b.Producer]
	i := sort.Search(len(aborted), func(i int) bool { return aborted[i].MarkerOffset > b.BaseOffset })
	return i < len(aborted) && aborted[i].FirstOffset <= b.BaseOffset
}

// deleteHorizon is the time after which a batch's tombstones, or a marker, may go.
func (f *recordFilter) deleteHorizon(h *record.Header) (int64, bool) {
	if f.guard.DisabledBySimulator(tombstoneHorizon) {
		return addDelay(h.MaxTimestamp, f.deleteRetentionMs), true
	}
	return h.DeleteHorizon()
}

// isRemovable reports whether a batch's tombstones, or a marker, may go now.
func (f *recordFilter) isRemovable(b *record.Batch) bool {
	horizon, has := f.deleteHorizon(&b.Header)
	return has && horizon <= f.now && b.NextOffset() <= f.removableBelow
}

// setDeleteHorizon gives a batch its delete horizon if it has none, and notes what it waits for.
func (f *recordFilter) setDeleteHorizon(b record.Batch) (_ record.Batch, err error) {
	horizon, has := f.deleteHorizon(&b.Header)
	if !has {
		horizon = addDelay(f.now, f.deleteRetentionMs)
		b, err = f.decompressor.Filter(&b, func(record.Record) bool { return true }, horizon)
	}
	switch p := &f.pending; {
	case horizon > f.now:
		if p.DeleteHorizon == 0 || horizon < p.DeleteHorizon {
			p.DeleteHorizon = horizon
		}
	case p.HeldBack == 0:
		f.guard.Cover(markHeldBack)
		p.HeldBack = b.NextOffset()
	}
	return b, err
}

// addDelay adds without overflow. A setting may be as large as an int64 can be, so
// the delay is first cut to some millions of years.
func addDelay(ms, delay int64) int64 { return max(ms, 0) + min(delay, 1<<58) }
