package divergence

import (
	"quipu/core/base/guard"
	"quipu/core/base/ids"
)

// The leader may never have seen the follower's last epoch. If it answered with
// only the offset at which its own next epoch begins, the follower would keep a
// tail from another history below that offset. So it names the largest epoch that
// it does have, and the follower truncates and asks again until they agree.
var epochLookup = guard.NewRule(2, "epoch-lookup", "KIP-279")

var markUnseenEpoch = guard.NewMark("replica: a follower has an epoch that the leader never saw")

// Log is a log's leader epochs, which Kafka keeps in its LeaderEpochFileCache.
type Log interface {
	// EndOffsetForEpoch gives the log's largest epoch at or below the one asked for, or
	// ids.NoEpoch, and the offset at which the next epoch begins or the log ends.
	EndOffsetForEpoch(ids.LeaderEpoch) (ids.LeaderEpoch, ids.Offset)
}

// EpochEnd is a leader epoch, and the offset that follows its last record in some log.
type EpochEnd struct {
	Epoch     ids.LeaderEpoch
	EndOffset ids.Offset
}

// Find is the leader's side. Given the last epoch and the end offset of a follower's log, it
// reports whether that log has diverged from the leader's, and if so gives the diverging epoch.
func Find(leader Log, follower EpochEnd, g *guard.Guard) (diverging EpochEnd, diverged bool) {
	if follower.Epoch == ids.NoEpoch { // an empty log agrees with any
		return EpochEnd{}, false
	}
	epoch, end := leader.EndOffsetForEpoch(follower.Epoch)
	if epoch != follower.Epoch {
		g.Cover(markUnseenEpoch)
		if g.DisabledBySimulator(epochLookup) {
			epoch = follower.Epoch
		}
	}
	if epoch == follower.Epoch && follower.EndOffset <= end {
		return EpochEnd{}, false
	}
	return EpochEnd{Epoch: epoch, EndOffset: end}, true
}

// TruncationOffset is the follower's side: the offset to which it truncates, given the
// leader's diverging epoch. That epoch may end sooner in the follower's log than in the leader's.
func TruncationOffset(follower Log, diverging EpochEnd) ids.Offset {
	_, ownEnd := follower.EndOffsetForEpoch(diverging.Epoch)
	return min(diverging.EndOffset, ownEnd)
}
