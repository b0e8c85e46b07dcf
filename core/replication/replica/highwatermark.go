package replica

import "github.com/twmb/franz-go/pkg/kerr"

// maybeAdvanceHighWatermark is where records become committed, like Kafka's maybeIncrementLeaderHW.
// [Leader.reevaluate] calls it when the leader has synced, when a follower has fetched, and when the
// ISR has changed. The rule is [isr.State.NextHighWatermark]. Followers only copy the result, in
// [follower.maybeFetch]. The only other place where replication raises it is [Replica.becomeLeader],
// to the log start offset in the metadata.
func (l *Leader) maybeAdvanceHighWatermark() {
	r := l.replica
	if r.underMinISR() { // the high watermark stands still, so these would only time out
		l.purgatory.fail(untilCommitted, kerr.NotEnoughReplicasAfterAppend)
	}
	state := l.isrState()
	next := state.NextHighWatermark()
	if next == state.HighWatermark {
		return
	}
	r.log.AdvanceHighWatermark(next)
	r.failures = 0
	l.publishOffsets()
	l.purgatory.completeUpTo(untilCommitted, next)
}

// publishOffsets tells followers and delayed fetches that the high watermark, the log
// start offset or the replicas' least first dirty offset has moved.
func (l *Leader) publishOffsets() {
	l.checkInvariants()
	for _, fetch := range l.fetches {
		if fetch != nil {
			fetch.scheduleOffsetUpdate()
		}
	}
	notifyWatchers(&l.watchers)
}
