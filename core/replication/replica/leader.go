package replica

import (
	"container/list"
	"fmt"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"quipu/core/base/assert"
	"quipu/core/base/guard"
	"quipu/core/base/ids"
	"quipu/core/replication/isr"
	"quipu/core/storage/record"
)

var (
	markLeads         = guard.NewMark("replica: a replica starts to lead")
	markLeadsWithTail = guard.NewMark("replica: a new leader has records above its high watermark")
)

// Leader is a replica's role for the length of one leader epoch. When the epoch
// ends it resigns for good; if the replica leads again, that is a new Leader.
//
// Invariants, checked in checkInvariants before anyone is told of new offsets:
//   - log start offset <= last stable offset <= high watermark <= log end offset.
//   - The high watermark only rises.
type Leader struct {
	replica *Replica
	manager *Manager
	epoch   ids.LeaderEpoch
	// epochStartOffset is where the log ended at the election. An earlier leader
	// may have committed anything below it, and nothing above.
	epochStartOffset ids.Offset
	electedAt        time.Duration
	resigned         bool

	// logEndOffset is the log's, as of the last handleLogChange.
	logEndOffset ids.Offset
	// checkedHighWatermark is the log's, as of the last checkInvariants.
	checkedHighWatermark ids.Offset

	// followers does not change in length, since a reassignment raises the leader epoch. What
	// else is kept for each follower, here and in the parts below, has the same index.
	followers []isr.Follower
	// fetches holds each follower's latest fetch, or nil if it is not Fetching.
	fetches []*followerFetch
	// sentHighWatermarks holds the last that each follower was sent, or ids.NoOffset.
	sentHighWatermarks []ids.Offset

	proposer  isrProposer
	purgatory purgatory
	cleanup   cleanup
	stall     stallDetector

	watchers list.List // of Watcher
	onAppend func(record.Batch)
	traffic  *Traffic
}

func (r *Replica) becomeLeader() {
	m, now := r.manager, r.manager.Env.Clock.Now()
	if r.log.Repaired() { // the election found no better log
		r.log.AcceptRepair()
	}
	if start := r.state.LogStartOffset; start > r.log.LogStartOffset() {
		r.log.AdvanceHighWatermark(start) // another replica has deleted up to there, so that much was committed
		r.log.AdvanceLogStartOffset(start, nil)
	}
	r.log.SetMinFirstDirtyOffset(0) // until the followers say how far they have compacted

	l := &Leader{replica: r, manager: m, epoch: r.state.LeaderEpoch, epochStartOffset: r.log.NextOffset(), logEndOffset: r.log.LogEndOffset(), electedAt: now}
	for _, node := range r.state.Replicas {
		if node != m.Self {
			l.followers = append(l.followers, isr.NewFollower(node, r.inISR(node), now))
		}
	}
	l.fetches = make([]*followerFetch, len(l.followers))
	l.sentHighWatermarks = slices.Repeat([]ids.Offset{ids.NoOffset}, len(l.followers))
	l.proposer, l.purgatory, l.cleanup, l.stall = isrProposer{leader: l}, purgatory{clock: m.Env.Clock}, newCleanup(l), newStallDetector(l)
	r.leader = l
	m.Guard.Cover(markLeads)
	if l.HighWatermark() < l.epochStartOffset {
		m.Guard.Cover(markLeadsWithTail)
	}

	for _, listener := range m.onBecomeLeader {
		listener(l)
	}
	// Followers that applied the election before this node did are already waiting.
	for i := range l.followers {
		if link := m.followerLinks[l.followers[i].Node]; link != nil && link.fetches[r.id] != nil {
			l.handleFetch(link.fetches[r.id])
		}
	}
	if l.HighWatermark() < l.epochStartOffset {
		l.stall.start()
	}
	l.reevaluate()
}

// resign ends the role. Writes that still wait have an unknown outcome: the next leader may commit them.
func (l *Leader) resign() {
	l.resigned = true
	l.proposer.stop()
	l.stall.stop()
	for _, fetch := range l.fetches {
		fetch.detach()
	}
	l.purgatory.failAll(kerr.NotLeaderForPartition)
	notifyWatchers(&l.watchers)
}

// handleLogChange runs when the log has written or synced more, or the metadata has
// changed. It sends new records to the followers, and answers writes with acks=1.
func (l *Leader) handleLogChange() {
	if end := l.replica.log.LogEndOffset(); end != l.logEndOffset {
		previousEnd, now := l.logEndOffset, l.manager.Env.Clock.Now()
		l.logEndOffset = end
		for i, fetch := range l.fetches {
			l.followers[i].RecordLeaderAppend(previousEnd, now)
			if fetch != nil {
				fetch.maybeQueueRead()
			}
		}
		l.purgatory.completeUpTo(untilWritten, end)
	}
	l.reevaluate()
}

// reevaluate draws every conclusion from the log, the followers' progress and
// the metadata. Whatever changes one of them calls it.
func (l *Leader) reevaluate() {
	if l.resigned {
		return
	}
	l.maybeStepDownWhenCutOff()
	l.proposer.maybeShrinkOrExpandISR()
	l.maybeAdvanceHighWatermark()
	l.cleanup.update()
}

// isrState gathers the input of package isr's rules. It is good until the next callback.
func (l *Leader) isrState() isr.State {
	r, m := l.replica, l.manager
	return isr.State{
		ISR: r.state.ISR, MinISR: r.minISR, PendingAdds: l.proposer.pendingAdds, Followers: l.followers,
		LogEndOffset: l.logEndOffset, DurableEndOffset: r.log.DurableEndOffset(), HighWatermark: r.log.HighWatermark(),
		EpochStartOffset: l.epochStartOffset, PromisedLogStartOffset: l.cleanup.promisedLogStart,
		Now: m.Env.Clock.Now(), MaxLag: m.Settings.ReplicaLagTimeMax, Nodes: m.Cluster.Image(), Guard: m.Guard,
	}
}

// followerIndex is -1 for a node that has no replica of the partition.
func (l *Leader) followerIndex(node ids.Node) int {
	return slices.IndexFunc(l.followers, func(f isr.Follower) bool { return f.Node == node })
}

func (l *Leader) checkInvariants() {
	bounds := l.Bounds()
	if err := checkBounds(bounds, l.checkedHighWatermark); err != nil && l.manager.Guard.AllEnabled() {
		assert.Failf("%s in leader epoch %d: %v", l.replica.name(), l.epoch, err)
	}
	l.checkedHighWatermark = bounds.HighWatermark
}

// checkBounds names the invariant of [Leader] that a log's offsets break.
func checkBounds(b Bounds, earlierHighWatermark ids.Offset) error {
	switch {
	case b.LogStartOffset > b.LastStableOffset || b.LastStableOffset > b.HighWatermark || b.HighWatermark > b.LogEndOffset:
		return fmt.Errorf("log start offset %d, last stable offset %d, high watermark %d and log end offset %d are out of order",
			b.LogStartOffset, b.LastStableOffset, b.HighWatermark, b.LogEndOffset)
	case b.HighWatermark < earlierHighWatermark:
		return fmt.Errorf("the high watermark falls from %d to %d", earlierHighWatermark, b.HighWatermark)
	}
	return nil
}
