package fetch

import (
	"errors"
	"maps"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"quipu/core/base/guard"
	"quipu/core/base/ids"
	"quipu/core/cluster/meta"
	"quipu/core/env"
	"quipu/core/replication/replica"
)

// A consumer comes to a follower with an offset from the leader, which the follower may not have reached or
// may have deleted. OFFSET_OUT_OF_RANGE would have it reset its position, and skip or repeat records.
var followerLagIsNotOutOfRange = guard.NewRule(78, "follower-lag-is-not-out-of-range", "redpanda-data/redpanda#16146")

var (
	markRedirected     = guard.NewMark("fetch: a leader sends a consumer to a follower")
	markRedirectFailed = guard.NewMark("fetch: a consumer keeps coming back from its preferred replica")
)

const (
	// firstRackVersion is the first Fetch that has a rack, and whose clients can read from a follower (KIP-392).
	firstRackVersion = 11

	// A consumer that has come back redirectTries times over redirectPatience, and has not moved on, cannot use its
	// preferred replica. The leader serves it for leaderTime, and then lets it try again.
	redirectTries, redirectPatience, leaderTime = 5, 5 * time.Second, 20 * time.Second
	// A redirect is remembered for at least redirectMemory, and MaxRedirects of them at a time.
	redirectMemory = time.Minute
	// MaxRedirects bounds the pairs of a connection and a partition whose last redirect is remembered.
	MaxRedirects = 100_000
)

// checkReplica checks the client's position at the replica that it has come to, and whether it should read elsewhere.
func (f *delayedFetch) checkReplica(p *sessionPartition, source replica.ConsumerReader) partitionResult {
	h, from := f.handler, ids.Offset(p.request.FetchOffset)
	result := checkFetchOffset(source, from, ids.LeaderEpoch(p.request.LastFetchedEpoch))
	leader, leads := source.(*replica.Leader)
	switch {
	case !leads && h.guard.DisabledBySimulator(followerLagIsNotOutOfRange) && from > result.bounds.HighWatermark:
		return partitionResult{err: kerr.OffsetOutOfRange}
	case !leads && result.needsClientAction(): // only the leader can say that a position is wrong
		return partitionResult{err: kerr.NotLeaderForPartition}
	case !leads || f.rack == "" || result.needsClientAction():
		return result
	}
	node := leader.PreferredReadReplica(f.rack, from, f.canReach)
	if h.redirects.allow(redirectKey{f.call.RemoteAddress(), leader.Partition()}, node, from) {
		result.preferredReplica = new(node)
	}
	return result
}

// canReach reports whether a node has the listener that the client came by.
func (f *delayedFetch) canReach(node *meta.Node) bool { return f.call.CanReach(node) }

// sendBackToLeader adds the leader as the preferred replica to a follower's error. Most clients go back to the
// leader on the error, but franz-go only refreshes its metadata, and stays if the leader is the one that it knew.
func (f *delayedFetch) sendBackToLeader(p *sessionPartition, err error, answer *kmsg.FetchResponseTopicPartition) {
	if f.rack == "" || !errors.Is(err, kerr.NotLeaderForPartition) {
		return
	}
	topic, err := f.findTopic(p)
	if err != nil {
		return
	}
	leader, epoch := f.handler.replicas.LeaderHint(ids.Partition{Topic: topic.ID, Index: p.index})
	if leader.Available() && leader.ID != f.handler.self && epoch == ids.LeaderEpoch(p.request.CurrentLeaderEpoch) && f.canReach(leader) {
		answer.PreferredReadReplica = int32(leader.ID)
	}
}

// redirects remembers where a leader has sent consumers. Their way to a follower may be blocked while the
// leader's is not, and they would then be sent there for ever, and get no records.
type redirects struct {
	env    env.Env
	guard  *guard.Guard
	recent map[redirectKey]redirect
	count  int64
}

type redirectKey struct {
	client    string // its connection's address
	partition ids.Partition
}

// redirect is a run of redirects to the same follower, at the same offset.
type redirect struct {
	to          ids.Node
	offset      ids.Offset
	tries       int
	first, last time.Duration
	// failed says that the run ended at last, and that the leader serves the consumer from then on.
	failed bool
}

// allow reports whether to send a consumer to a follower, which may be ids.NoNode.
func (r *redirects) allow(key redirectKey, to ids.Node, offset ids.Offset) bool {
	if to == ids.NoNode {
		delete(r.recent, key)
		return false
	}
	now := r.env.Clock.Now()
	run, known := r.recent[key]
	switch {
	case run.failed && run.to == to && now-run.last < leaderTime:
		return false
	case !known || run.failed || run.to != to || run.offset != offset || now-run.last > redirectMemory:
		run = redirect{to: to, offset: offset, first: now}
	case run.tries >= redirectTries && now-run.first >= redirectPatience:
		r.guard.Cover(markRedirectFailed)
		run.failed = true
	}
	run.tries, run.last = run.tries+1, now
	if r.recent == nil {
		r.recent = map[redirectKey]redirect{}
		r.env.Clock.After(redirectMemory, r.forgetOld)
	}
	if known || len(r.recent) < MaxRedirects {
		r.recent[key] = run
	}
	if !run.failed {
		r.guard.Cover(markRedirected)
		r.count++
	}
	return !run.failed
}

func (r *redirects) forgetOld() {
	now := r.env.Clock.Now()
	if maps.DeleteFunc(r.recent, func(_ redirectKey, run redirect) bool { return now-run.last > redirectMemory }); len(r.recent) == 0 {
		r.recent = nil
	} else {
		r.env.Clock.After(redirectMemory, r.forgetOld)
	}
}

// Redirects counts the times that a consumer has been sent to a follower in its rack.
func (h *Handler) Redirects() int64 { return h.redirects.count }
