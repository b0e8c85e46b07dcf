package replica

import (
	"quipu/core/base/guard"
	"quipu/core/base/ids"
	"quipu/core/replication/divergence"
	"quipu/core/replication/replicafetch"
	"quipu/core/storage/log"
)

// A follower truncates its log to fit one particular leader epoch. One that has missed
// an election may hold a tail that the leader has since dropped and written
// over, and its offset then says nothing about which records it has.
var fetchFencing = guard.NewRule(3, "fetch-fencing", "KIP-320")

// A follower whose log has diverged may well have a high offset, made of records
// that are about to be truncated. Counting it would commit records on too few copies.
var divergedFetch = guard.NewRule(10, "diverged-fetch", "KAFKA-13141")

var (
	markFetchOfOtherEpoch = guard.NewMark("replica: a fetch names another epoch than the leader's")
	markDiverged          = guard.NewMark("replica: a follower's log has diverged")
	markBehindLogStart    = guard.NewMark("replica: a follower has fallen behind the leader's oldest segment")
	markStaleReturn       = guard.NewMark("replica: a stale replica returns, and must discard its log")
)

// followerFetch is one follower's fetch of one partition, on the leader's node.
// It waits there until it is answered or replaced.
type followerFetch struct {
	replicafetch.Request
	link *followerLink
	// leader is set while a leader has accepted the fetch, and holds it in fetches[index].
	leader *Leader
	index  int

	// answering is set from when the fetch is due records, a diverging epoch or a reset. It gets only one of them.
	answering bool
	// offsetUpdateDue is set while the fetch is in its link's offsetUpdates.
	offsetUpdateDue bool
}

// handleFetch is the leader's side of replication. If the follower's log is a prefix of the
// leader's, the fetch offset counts as its progress, and it is sent whatever follows.
// Otherwise it is told to truncate, or to discard its log.
func (l *Leader) handleFetch(fetch *followerFetch) {
	g, index := l.manager.Guard, l.followerIndex(fetch.link.node)
	if index < 0 || fetch.answering {
		return
	}
	follower, sameEpoch := &l.followers[index], fetch.CurrentLeaderEpoch == l.epoch
	if !sameEpoch {
		g.Cover(markFetchOfOtherEpoch)
		if g.Enabled(fetchFencing) {
			return // it waits until the node that is behind has applied the metadata
		}
	}
	if l.followerNeedsReset(index, fetch) {
		l.respondWithReset(fetch)
		return
	}
	// A fetch of another epoch gets here only without fencing, and is then taken
	// for one from a follower that has already truncated its log to fit.
	followerEnd := divergence.EpochEnd{Epoch: fetch.LastFetchedEpoch, EndOffset: fetch.FetchOffset}
	if diverging, diverged := divergence.Find(l.replica.log, followerEnd, g); diverged && sameEpoch {
		g.Cover(markDiverged)
		fetch.answering = true
		fetch.link.respond(replicafetch.Response{CorrelationID: fetch.CorrelationID, DivergingEpoch: new(replicafetch.DivergingEpoch(diverging))})
		if g.DisabledBySimulator(divergedFetch) {
			follower.RecordFetch(fetch.FetchOffset)
			l.reevaluate()
		}
		return
	}

	l.fetches[index].detach()
	l.fetches[index], fetch.leader, fetch.index = fetch, l, index
	follower.Fetching, follower.DiskFull, follower.BrokerEpoch = true, fetch.DiskFull, fetch.link.brokerEpoch
	follower.LogStartOffset = fetch.LogStartOffset
	follower.RecordFetch(fetch.FetchOffset)
	l.cleanup.recordFetch(index, fetch.FirstDirtyOffset)
	if fetch.GotDamage {
		l.replica.log.ScrubSegmentAt(fetch.FetchOffset)
	}
	fetch.maybeQueueRead()
	fetch.scheduleOffsetUpdate()
	l.reevaluate()
}

// maybeQueueRead has the link call readAndRespond, if the leader has records for the follower.
func (f *followerFetch) maybeQueueRead() {
	if !f.answering && !f.DiskFull && f.FetchOffset < f.leader.logEndOffset {
		f.answering = true
		f.link.queueRead(f)
	}
}

// readAndRespond sends the follower records up to the log end offset. They
// need not be synced here yet, so the follower's fsync overlaps the leader's.
func (f *followerFetch) readAndRespond() {
	l, m, link := f.leader, f.leader.manager, f.link
	leaderEnd, now := l.logEndOffset, m.Env.Clock.Now()
	if f.FetchOffset < l.replica.log.OldestBaseOffset() { // retention has overtaken the fetch in the queue
		f.detach()
		l.respondWithReset(f)
		return
	}
	maxBytes, reserved := f.reserveBytes()
	if maxBytes == 0 {
		return
	}
	link.beginRead()
	l.Read(f.FetchOffset, leaderEnd, maxBytes, true, func(slice log.Slice, err error) {
		if reserved > 0 {
			m.leaderThrottle.Charge(slice.Section.Length - reserved)
		}
		link.endRead()
		switch {
		case f.leader != l:
			slice.Discard()
		case err != nil || slice.Section.Length == 0:
			m.Env.Clock.After(retryDelay, func() { link.queueRead(f) })
		default:
			l.followers[f.index].RecordRead(leaderEnd, now)
			link.respond(f.recordsResponse(slice), slice.Section)
		}
	})
}

// recordsResponse describes a slice of the log, so that the follower can check what no CRC covers.
func (f *followerFetch) recordsResponse(slice log.Slice) replicafetch.Response {
	response, source := f.offsetsResponse(), f.leader.replica.log
	response.RecordBytes, response.NextOffset, response.GapsBelow = slice.Section.Length, slice.NextOffset, source.GapsBelow()
	response.FarBehind = f.farBehind()
	for from := f.FetchOffset; from < slice.NextOffset; {
		epoch := source.EpochForOffset(from)
		response.Epochs = append(response.Epochs, replicafetch.EpochStart{Epoch: epoch, StartOffset: from})
		_, end := source.EndOffsetForEpoch(epoch)
		from = max(end, from+1)
	}
	return response
}

// offsetsResponse has nothing in it but the leader's offsets.
func (f *followerFetch) offsetsResponse() replicafetch.Response {
	l := f.leader
	l.sentHighWatermarks[f.index] = l.HighWatermark()
	return replicafetch.Response{
		CorrelationID: f.CorrelationID, HighWatermark: l.HighWatermark(),
		LogStartOffset: l.cleanup.publishedLogStart, MinFirstDirtyOffset: l.cleanup.minFirstDirty,
	}
}

// scheduleOffsetUpdate sees that the follower hears of the leader's offsets before long,
// even if no records come to carry them.
func (f *followerFetch) scheduleOffsetUpdate() {
	if f.HasReaders {
		f.sendHighWatermarkSoon()
	}
	if !f.answering && !f.offsetUpdateDue {
		f.offsetUpdateDue = true
		f.link.queueOffsetUpdate(f)
	}
}

// detach takes a fetch, which may be nil, from the leader that holds it.
func (f *followerFetch) detach() {
	if f != nil && f.leader != nil {
		f.leader.fetches[f.index], f.leader.followers[f.index].Fetching = nil, false
		f.leader = nil
	}
}

// followerNeedsReset reports whether a follower cannot go on from its log, and has to discard it.
func (l *Leader) followerNeedsReset(index int, fetch *followerFetch) bool {
	r := l.replica
	oldest := r.log.OldestBaseOffset()
	if fetch.FetchOffset < oldest || fetch.LastFetchedEpoch == ids.NoEpoch && fetch.FetchOffset != oldest {
		l.manager.Guard.Cover(markBehindLogStart)
		return true
	}
	// Tombstones did not wait for a stale replica, so it may hold values that nothing
	// will ever delete. In a log that was never compacted, one reset is enough.
	compacted := r.settings.Compact || r.log.FirstDirtyOffset() > 0 || r.log.GapsBelow() > 0
	if l.cleanup.isStale(index) && !fetch.Empty && (compacted || !fetch.WasReset) {
		l.manager.Guard.Cover(markStaleReturn)
		return true
	}
	return false
}

// respondWithReset tells a follower to begin again at the leader's oldest segment.
func (l *Leader) respondWithReset(fetch *followerFetch) {
	fetch.answering = true
	stillWanted := func() bool { return !l.resigned && fetch.link.fetches[l.replica.id] == fetch }
	l.replica.log.OldestSnapshot(func(base ids.Offset, snapshot []byte, err error) {
		switch {
		case !stillWanted():
		case err == nil:
			fetch.link.respond(replicafetch.Response{CorrelationID: fetch.CorrelationID, Reset: &replicafetch.Reset{BaseOffset: base, Snapshot: snapshot}})
		default:
			l.manager.Env.Clock.After(retryDelay, func() {
				if stillWanted() {
					l.respondWithReset(fetch)
				}
			})
		}
	})
}
