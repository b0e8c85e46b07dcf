package replica

import (
	"slices"

	"quipu/core/base/guard"
	"quipu/core/base/ids"
	"quipu/core/env"
	"quipu/core/replication/divergence"
	"quipu/core/replication/replicafetch"
	"quipu/core/storage/log"
)

// A follower hears of a commit one fetch after it happens, so records above its own
// high watermark may well be committed. If it truncated there whenever it met a new
// leader, and were then elected before fetching them again, they would be lost.
// It truncates only where the leader says that their logs diverge.
var epochTruncation = guard.NewRule(1, "epoch-truncation", "KIP-101")

var (
	markTruncates       = guard.NewMark("replica: a follower cuts its tail")
	markTruncatesAgain  = guard.NewMark("replica: a follower needs a second truncation to agree with its leader")
	markDamagedResponse = guard.NewMark("replica: a follower refuses damaged records")
)

// follower is a replica's role while it copies one leader, for one leader epoch. It is the
// loop of Kafka's ReplicaFetcherThread, for one partition:
//
//  1. maybeFetch sends a fetch from the log end offset, once all before that is synced.
//  2. handleFetchResponse appends the records, or truncates, or discards the log.
//  3. When the log has done that, [Replica.reconcile] calls maybeFetch again.
type follower struct {
	replica *Replica
	manager *Manager
	fetcher *fetcher
	epoch   ids.LeaderEpoch
	// lastRequest is the latest fetch. The fetcher sets correlationID while that awaits its response.
	lastRequest   replicafetch.Request
	correlationID uint64

	// The leader's offsets, from a response that found no divergence. Before
	// one, the records below them need not be the leader's.
	leaderLogStartOffset, leaderHighWatermark ids.Offset
	logStart                                  *logStartAdvancer

	// matchesLeader says that there has been such a response, and no truncation since.
	matchesLeader bool
	// reader is nil until a consumer comes.
	reader *followerReader

	throttling   followerThrottling
	hasTruncated bool
	// damagedResponses counts those in a row.
	damagedResponses int
	// retryTimer runs after a damaged response, and while the disk is full.
	retryTimer env.Timer
}

func (r *Replica) becomeFollower() {
	m := r.manager
	f := &follower{replica: r, manager: m, fetcher: m.fetcherFor(r.state.Leader), epoch: r.state.LeaderEpoch, logStart: new(logStartAdvancer)}
	r.follower = f
	f.fetcher.add(f)
	r.log.SetMinFirstDirtyOffset(0) // until this leader says how far all have compacted
	if m.Guard.DisabledBySimulator(epochTruncation) && r.log.HighWatermark() < r.log.NextOffset() {
		r.log.TruncateTo(r.log.HighWatermark(), log.Delete)
	}
	f.maybeFetch()
}

func (f *follower) stop() {
	if f.retryTimer != nil {
		f.retryTimer.Stop()
	}
	f.fetcher.remove(f)
	f.publishOffsets()
}

// maybeFetch applies the leader's offsets to the log, and sends a fetch unless the leader already
// has the same one. A fetch also says that all below its offset is synced, so it waits for the fsync.
func (f *follower) maybeFetch() {
	r := f.replica
	if !r.online() {
		f.publishOffsets()
		return
	}
	if highWatermark := min(f.leaderHighWatermark, r.log.DurableEndOffset()); highWatermark > r.log.HighWatermark() {
		r.log.AdvanceHighWatermark(highWatermark)
		r.failures = 0
	}
	f.logStart.advance(r, f.leaderLogStartOffset)
	f.publishOffsets()

	syncing := r.log.DurableEndOffset() < r.log.NextOffset()
	backingOff := f.damagedResponses > 0 && f.retryTimer != nil
	if syncing || backingOff || f.mustWaitForThrottle() {
		return
	}
	request := replicafetch.Request{
		Topic: r.id.Topic, Index: r.id.Index, CurrentLeaderEpoch: f.epoch,
		FetchOffset: r.log.LogEndOffset(), LastFetchedEpoch: r.log.LatestEpoch(),
		LogStartOffset: f.logStart.durable, FirstDirtyOffset: r.log.FirstDirtyOffset(),
		Empty: r.log.OldestBaseOffset() == r.log.LogEndOffset(), WasReset: r.wasReset,
		DiskFull: r.checkDiskSpace() != nil, GotDamage: f.damagedResponses > 0,
		ReadableFrom: f.readableFrom(), HasReaders: f.reader != nil,
	}
	if f.correlationID == 0 || request != f.lastRequest {
		f.lastRequest = request
		f.fetcher.send(f, request)
	}
	if request.DiskFull {
		f.retryLater()
	}
}

// handleFetchResponse does what the leader says. A response with only offsets leaves the fetch open.
func (f *follower) handleFetchResponse(response *replicafetch.Response, message *replicafetch.Responses) {
	f.matchesLeader = response.DivergingEpoch == nil && response.Reset == nil
	switch {
	case !f.replica.online(): // the log has just failed, and the replica is about to hear of it
		f.fetcher.stopWaiting(f)
	case response.DivergingEpoch != nil:
		f.fetcher.stopWaiting(f)
		f.truncate(divergence.EpochEnd(*response.DivergingEpoch))
	case response.Reset != nil:
		f.fetcher.stopWaiting(f)
		f.truncateFully(response.Reset)
	default:
		f.leaderLogStartOffset, f.leaderHighWatermark = response.LogStartOffset, response.HighWatermark
		f.replica.log.SetMinFirstDirtyOffset(response.MinFirstDirtyOffset)
		if response.RecordBytes > 0 {
			f.fetcher.stopWaiting(f)
			f.chargeThrottle(response)
			f.appendRecords(response, message)
		}
	}
	f.maybeFetch()
}

// appendRecords writes the leader's batches as they are, from the message's buffer.
func (f *follower) appendRecords(response *replicafetch.Response, message *replicafetch.Responses) {
	batches, err := response.Batches(f.replica.log.NextOffset())
	if err == nil {
		message.Retain()
		err = f.replica.log.AppendAsFollower(batches, message.Release)
	}
	if err != nil {
		f.rejectDamagedResponse(err)
	} else {
		f.damagedResponses = 0
	}
}

// truncate removes the tail that the leader does not have. A follower does so only when a
// fetch is answered with a diverging epoch, and never merely because the leader has changed.
// The whole log is dropped in two other places: truncateFully, for the reasons in
// [Leader.followerNeedsReset], and [Replica.replaceDamagedLog].
func (f *follower) truncate(diverging divergence.EpochEnd) {
	if f.hasTruncated {
		f.manager.Guard.Cover(markTruncatesAgain)
	}
	f.manager.Guard.Cover(markTruncates)
	f.hasTruncated = true
	offset := divergence.TruncationOffset(f.replica.log, diverging)
	f.replica.log.TruncateTo(offset, f.disposalOfTail(offset))
}

// disposalOfTail decides whether the records from an offset on are deleted or set aside. Records
// that the leader lacks are normally uncommitted, and are deleted. They are set aside if they are below
// this replica's high watermark, or older than an election that may have lost records (PossibleLossEpoch)
// or that did not hear from every eligible replica (PartialElectionEpoch).
func (f *follower) disposalOfTail(from ids.Offset) log.Disposal {
	r := f.replica
	switch epoch := r.log.EpochForOffset(from); {
	case from >= r.log.NextOffset(): // there are none
		return log.Delete
	case from < r.log.HighWatermark() || epoch < r.state.PossibleLossEpoch:
		f.manager.lossyTruncations++
		f.manager.Env.Log.Warn("truncating records that the elected leader does not have: acknowledged records may have been lost",
			"topic", r.topic, "partition", r.id.Index, "from", from, "to", r.log.NextOffset(), "known_committed_to", r.log.HighWatermark())
		return log.SetAside
	case epoch < r.state.PartialElectionEpoch:
		return log.SetAside
	}
	return log.Delete
}

// truncateFully discards the log, and begins it again at the leader's oldest segment. The old one
// is set aside if it may hold committed records that the leader lacks: it is older than one of the
// elections that disposalOfTail names, or the metadata lists this node as Unaccounted.
func (f *follower) truncateFully(reset *replicafetch.Reset) {
	r, disposal := f.replica, log.Delete
	if r.log.LatestEpoch() < max(r.state.PossibleLossEpoch, r.state.PartialElectionEpoch) || slices.Contains(r.state.Unaccounted, f.manager.Self) {
		disposal = log.SetAside
	}
	if err := r.log.TruncateFullyAndStartAt(reset.BaseOffset, reset.Snapshot, disposal); err != nil {
		f.rejectDamagedResponse(err)
		return
	}
	f.manager.Env.Log.Info("a replica starts over from its leader's oldest record", "topic", r.topic, "partition", r.id.Index, "offset", reset.BaseOffset)
	r.wasReset, f.logStart = true, new(logStartAdvancer)
}

// rejectDamagedResponse takes nothing from a response. The next fetch has the leader check its own log.
func (f *follower) rejectDamagedResponse(err error) {
	r := f.replica
	f.manager.Guard.Cover(markDamagedResponse)
	if f.damagedResponses++; f.damagedResponses == 1 {
		f.manager.Env.Log.Warn("the leader sent damaged records", "topic", r.topic, "partition", r.id.Index, "leader", r.state.Leader, "cause", err)
	}
	f.retryLater()
}

func (f *follower) retryLater() {
	if f.retryTimer == nil {
		f.retryTimer = f.manager.Env.Clock.After(retryDelay, func() {
			f.retryTimer = nil
			f.maybeFetch()
		})
	}
}
