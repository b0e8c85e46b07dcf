package log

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
	// cleanWithAllReplicas: tombstones and markers go only below the offset that
	// every replica has cleaned past. Otherwise a replica that was away never gets
	// them: it keeps the deleted key, or the aborted records, and may lead.
	cleanWithAllReplicas = guard.NewRule(21, "clean-with-all-replicas", "Redpanda's blog, June 2026")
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

// pending says when a log needs another pass for its tombstones and markers alone.
type pending struct {
	// Horizon is the first wall time at which one's time is up, or 0.
	Horizon int64 `cbor:"1,keyasint,omitempty"`
	// Held is the end of the first batch whose time is up, but which not all
	// replicas had cleaned past, or 0.
	Held ids.Offset `cbor:"2,keyasint,omitempty"`
}

// sieve decides what compaction keeps. It is shown a log's batches in order,
// from the oldest on.
type sieve struct {
	guard *guard.Guard
	// inflater is compaction's own, so that no client waits for it. A node compacts one log at a time.
	inflater *record.Decompressor
	// keys has the latest offset of each key in the dirty part, up to upTo. What
	// lies at or past upTo is not touched.
	keys *keyMap
	upTo ids.Offset
	// aborted has each producer's aborted transactions, in order.
	aborted map[ids.Producer][]producerstate.AbortedTxn
	// needed has the base offsets of live producers' last batches and markers. If
	// it is nil they are not known, and every producer's batch counts.
	needed map[ids.Offset]bool
	// cleanedByAll is where tombstones and markers can go no further.
	cleanedByAll      ids.Offset
	now, deleteWithin int64

	// unfinished has the producers of whose current transaction a batch was kept.
	unfinished map[ids.Producer]bool
	epoch      ids.LeaderEpoch
	pending    pending
}

func (s *sieve) isAborted(b *record.Batch) bool {
	if !b.Transactional() {
		return false
	}
	aborted := s.aborted[b.Producer]
	i := sort.Search(len(aborted), func(i int) bool { return aborted[i].MarkerOffset > b.BaseOffset })
	return i < len(aborted) && aborted[i].FirstOffset <= b.BaseOffset
}

// sift returns what is left of a batch, or false if it goes altogether. The last
// batch of a segment never does: it shows where the segment ends, and takes a
// reader across the gap before it.
func (s *sieve) sift(b *record.Batch, last bool) (record.Batch, bool, error) {
	if b.BaseOffset >= s.upTo {
		return *b, true, nil
	}
	// An epoch's first batch stays too, so all replicas agree where it began.
	needed := last || b.LeaderEpoch != s.epoch ||
		b.Producer >= 0 && s.guard.Holds(keepLastBatch) && (s.needed == nil || s.needed[b.BaseOffset])
	s.epoch = b.LeaderEpoch
	if b.Control() {
		return s.siftMarker(b, needed)
	}
	kept, err := s.siftRecords(b)
	if err != nil || kept.Count == 0 && !needed {
		return kept, false, err
	}
	if kept.Count == 0 {
		s.guard.Reach(markHeaderKept)
	}
	if b.Transactional() {
		s.unfinished[b.Producer] = true
	}
	return kept, true, nil
}

func (s *sieve) siftRecords(b *record.Batch) (record.Batch, error) {
	if s.isAborted(b) {
		s.guard.Reach(markAbortedGone)
		return s.inflater.Filter(b, func(record.Record) bool { return false }, record.NoTimestamp)
	}
	tombstones := false
	kept, err := s.inflater.Filter(b, func(r record.Record) bool {
		switch {
		case r.Offset >= s.upTo:
			return true
		case r.Key == nil:
			// Written before the topic was compacted. Nothing can supersede it.
			return true
		case s.keys.latest(r.Key) > r.Offset:
			return false
		case r.Value != nil:
			return true
		case s.canGo(b):
			s.guard.Reach(markTombstoneGone)
			return false
		}
		tombstones = true
		return true
	}, record.NoTimestamp)
	// The horizon is the whole batch's, so it waits until all of that is cleaned.
	if err != nil || !tombstones || b.NextOffset() > s.upTo {
		return kept, err
	}
	return s.stamp(kept)
}

func (s *sieve) siftMarker(b *record.Batch, needed bool) (record.Batch, bool, error) {
	hasData := s.unfinished[b.Producer]
	delete(s.unfinished, b.Producer)
	switch {
	case needed || hasData && s.guard.Holds(markerOutlivesData):
		return *b, true, nil
	case s.canGo(b):
		s.guard.Reach(markMarkerGone)
		return *b, false, nil
	}
	kept, err := s.stamp(*b)
	return kept, true, err
}

// horizon is the time after which a batch's tombstones, or a marker, may go.
func (s *sieve) horizon(h *record.Header) (int64, bool) {
	if !s.guard.Holds(tombstoneHorizon) {
		return later(h.MaxTimestamp, s.deleteWithin), true
	}
	return h.DeleteHorizon()
}

func (s *sieve) canGo(b *record.Batch) bool {
	horizon, has := s.horizon(&b.Header)
	return has && horizon <= s.now && b.NextOffset() <= s.cleanedByAll
}

// stamp gives a batch its horizon if it has none, and notes what it waits for.
func (s *sieve) stamp(b record.Batch) (_ record.Batch, err error) {
	horizon, has := s.horizon(&b.Header)
	if !has {
		horizon = later(s.now, s.deleteWithin)
		b, err = s.inflater.Filter(&b, func(record.Record) bool { return true }, horizon)
	}
	switch p := &s.pending; {
	case horizon > s.now:
		if p.Horizon == 0 || horizon < p.Horizon {
			p.Horizon = horizon
		}
	case p.Held == 0:
		s.guard.Reach(markHeldBack)
		p.Held = b.NextOffset()
	}
	return b, err
}

// later adds a delay to a time. A setting may be as large as an int64 can be, so
// the delay is first cut to some millions of years.
func later(time, delay int64) int64 { return max(time, 0) + min(delay, 1<<58) }
