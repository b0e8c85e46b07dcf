package replica

import (
	"slices"
	"time"

	"quipu/core/base/guard"
	"quipu/core/base/ids"
	"quipu/core/env"
	"quipu/core/storage/log"
)

// A follower hears of a commit one round after it happens, so records above its
// own watermark may well be committed. If it cut there whenever it met a new
// leader, and were then elected before fetching them again, they would be lost.
// It cuts only where the leader says that their epochs part.
var epochTruncation = guard.NewRule(1, "epoch-truncation", "KIP-101")

var (
	markTruncates      = guard.NewMark("replica: a follower cuts its tail")
	markTruncatesAgain = guard.NewMark("replica: a follower needs a second cut to agree with its leader")
	markDamagedReply   = guard.NewMark("replica: a follower refuses damaged records")
)

// follower is a replica that copies one leader, for one leader epoch. It has one
// request out at a time, and makes it when all that it got is synced: the
// request is also its word that it holds that much.
type follower struct {
	replica *Replica
	source  *source
	epoch   ids.LeaderEpoch
	serial  uint64   // of the request that is out, or zero
	sent    position // that request

	// The leader's bounds, from a reply that found no divergence. Before one, the
	// records below them need not be the leader's.
	leaderStart, leaderWatermark ids.Offset
	trimmer                      *trimmer

	pace   pace
	hasCut bool
	// refusals counts the damaged replies in a row.
	refusals int
	// timer looks again after a damaged reply, or at a full disk.
	timer env.Timer
}

func follow(r *Replica) {
	f := &follower{replica: r, source: r.set.sourceFor(r.state.Leader), epoch: r.state.LeaderEpoch, trimmer: new(trimmer)}
	r.follower, f.source.followers[r.id] = f, f
	r.log.SetMinFirstDirtyOffset(0)
	if !r.set.Guard.Holds(epochTruncation) && r.log.HighWatermark() < r.log.NextOffset() {
		r.log.TruncateTo(r.log.HighWatermark(), log.Delete)
	}
	f.proceed()
}

func (f *follower) stop() {
	if f.timer != nil {
		f.timer.Stop()
	}
	f.source.remove(f)
}

// proceed tells the leader where the log is, if it is at rest and that is news.
func (f *follower) proceed() {
	r := f.replica
	if !r.usable() {
		return
	}
	if committed := min(f.leaderWatermark, r.log.DurableEndOffset()); committed > r.log.HighWatermark() {
		r.log.AdvanceHighWatermark(committed)
		r.failures = 0
	}
	f.trimmer.trim(r, f.leaderStart)
	if r.log.DurableEndOffset() < r.log.NextOffset() || f.refusals > 0 && f.timer != nil || f.heldBack() {
		return
	}
	at := position{
		Topic: r.id.Topic, Index: r.id.Index, LeaderEpoch: f.epoch, End: r.log.LogEndOffset(), LastEpoch: r.log.LatestEpoch(),
		Start: f.trimmer.durable, Cleaned: r.log.FirstDirtyOffset(), Empty: r.log.OldestBaseOffset() == r.log.LogEndOffset(), StartedOver: r.startedOver,
		Full: r.room() != nil, Suspect: f.refusals > 0,
	}
	if f.serial == 0 || at != f.sent {
		f.sent = at
		f.source.request(f, at)
	}
	if at.Full {
		f.proceedAfter(retryDelay)
	}
}

func (f *follower) proceedAfter(d time.Duration) {
	if f.timer == nil {
		f.timer = f.replica.set.Env.Clock.After(d, func() {
			f.timer = nil
			f.proceed()
		})
	}
}

func (f *follower) received(answer *reply, message *replyMessage) {
	switch {
	case !f.replica.usable(): // its log has just failed, and it is about to hear
		f.source.settle(f)
	case answer.Diverged != nil:
		f.source.settle(f)
		f.cut(*answer.Diverged)
	case answer.StartOver != nil:
		f.source.settle(f)
		f.startOver(answer.StartOver)
	default:
		f.leaderStart, f.leaderWatermark = answer.Start, answer.HighWatermark
		f.replica.log.SetMinFirstDirtyOffset(answer.CleanedByAll)
		if answer.RecordBytes > 0 {
			f.source.settle(f)
			f.charge(answer)
			f.write(answer, message)
		}
	}
	f.proceed()
}

// cut drops the tail that the leader does not have. The epoch that the leader
// names may end sooner here than there.
func (f *follower) cut(parted divergence) {
	r, g := f.replica, f.replica.set.Guard
	if f.hasCut {
		g.Reach(markTruncatesAgain)
	}
	g.Reach(markTruncates)
	_, ownEnd := r.log.EndOffsetForEpoch(parted.Epoch)
	keep := min(parted.End, ownEnd)
	f.hasCut = true
	r.log.TruncateTo(keep, f.dispose(keep, keep < r.log.HighWatermark()))
}

// dispose decides what becomes of the records from an offset on, which the leader does not
// have. They were never committed, unless an election since may have overlooked them.
func (f *follower) dispose(from ids.Offset, committed bool) log.Disposal {
	r := f.replica
	epoch := r.log.EpochForOffset(from)
	switch {
	case from >= r.log.NextOffset():
		return log.Delete
	case committed || epoch < r.state.PossibleLossEpoch:
		r.set.doubtfulCuts++
		r.set.Env.Log.Warn("cutting records that the elected leader does not have: acknowledged records may have been lost",
			"topic", r.topic, "partition", r.id.Index, "from", from, "to", r.log.NextOffset(), "known_committed_to", r.log.HighWatermark())
		return log.SetAside
	}
	return log.Disposal(epoch < r.state.PartialElectionEpoch)
}

func (f *follower) startOver(at *origin) {
	r := f.replica
	// The leader has all that is of worth in this log, unless it was elected in doubt since, or the log is of another history.
	overlooked := r.log.LatestEpoch() < max(r.state.PossibleLossEpoch, r.state.PartialElectionEpoch) || slices.Contains(r.state.Unaccounted, r.set.Self)
	if err := r.log.TruncateFullyAndStartAt(at.Base, at.Snapshot, log.Disposal(overlooked)); err != nil {
		f.refuse(err)
		return
	}
	r.set.Env.Log.Info("a replica starts over from its leader's oldest record", "topic", r.topic, "partition", r.id.Index, "offset", at.Base)
	r.startedOver, f.trimmer = true, new(trimmer)
}

func (f *follower) write(answer *reply, message *replyMessage) {
	err := answer.check(f.replica.log.NextOffset())
	if err == nil {
		message.holds++
		err = f.replica.log.AppendAsFollower(answer.batches, message.drop)
	}
	if err != nil {
		f.refuse(err)
	} else {
		f.refusals = 0
	}
}

// refuse takes nothing of a damaged reply. The next request has the leader check its log.
func (f *follower) refuse(err error) {
	r := f.replica
	r.set.Guard.Reach(markDamagedReply)
	if f.refusals++; f.refusals == 1 {
		r.set.Env.Log.Warn("the leader sent damaged records", "topic", r.topic, "partition", r.id.Index, "leader", r.state.Leader, "cause", err)
	}
	f.proceedAfter(retryDelay)
}
