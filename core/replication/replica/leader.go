package replica

import (
	"cmp"
	"container/list"
	"errors"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"quipu/core/base/apierr"
	"quipu/core/base/guard"
	"quipu/core/base/ids"
	"quipu/core/base/settings"
	"quipu/core/storage/record"
)

var (
	markLeads           = guard.NewMark("replica: a replica starts to lead")
	markLeadsWithTail   = guard.NewMark("replica: a new leader has records above its watermark")
	markDuplicateOfPast = guard.NewMark("replica: a repeated batch was first written under another leader")
	markOutlivedTopic   = guard.NewMark("replica: a producer outlives a topic that was made again")
	markWriteRefused    = guard.NewMark("replica: a write is refused under the minimum ISR")
)

// Leader is a replica for the length of one leader epoch. When the epoch ends
// it resigns for good; if the replica leads again, that is a new Leader.
type Leader struct {
	replica *Replica
	epoch   ids.LeaderEpoch
	// epochStart is the log's end at the election. An earlier leader may have
	// committed anything below it, and nothing above.
	epochStart ids.Offset
	electedAt  time.Duration
	// end is the log's end as last acted on.
	end      ids.Offset
	resigned bool

	followers []*progress
	isr       isrKeeper
	cleaning  cleaning
	stall     stallWatch
	waiters   waiters
	watchers  list.List // of Watcher
	tap       func(record.Batch)
	traffic   *Traffic
}

// Watcher hears when there may be more to read.
type Watcher interface {
	// PartitionChanged says that the high watermark or the log's start has moved, or that
	// the leader has resigned. It must not call Watch or Unwatch on this leader,
	// except to remove itself.
	PartitionChanged()
}

func lead(r *Replica) {
	if r.log.Repaired() {
		r.log.AcceptRepair()
	}
	if start := r.state.LogStartOffset; start > r.log.LogStartOffset() {
		r.log.AdvanceHighWatermark(start) // no replica's start is above the high watermark
		r.log.AdvanceLogStartOffset(start, nil)
	}
	l := &Leader{replica: r, epoch: r.state.LeaderEpoch, epochStart: r.log.NextOffset(), end: r.log.LogEndOffset(), electedAt: r.set.Env.Clock.Now()}
	l.waiters.clock = r.set.Env.Clock
	l.isr.leader, l.stall.leader = l, l
	l.cleaning = cleaning{leader: l, start: r.log.LogStartOffset(), promised: r.log.LogStartOffset()}
	r.log.SetMinFirstDirtyOffset(0)
	r.leader = l
	r.set.Guard.Reach(markLeads)
	if l.HighWatermark() < l.epochStart {
		r.set.Guard.Reach(markLeadsWithTail)
	}
	for _, node := range r.state.Replicas {
		if node != r.set.Self {
			p := newProgress(node, l.isr.has(node), r.set.Env.Clock.Now())
			p.excused = slices.Contains(r.state.Stale, node)
			l.followers = append(l.followers, p)
		}
	}
	for _, f := range r.set.onLead {
		f(l)
	}
	for _, p := range l.followers {
		if feed := r.set.feeds[p.node]; feed != nil && feed.fetches[r.id] != nil {
			l.handleFetch(feed.fetches[r.id])
		}
	}
	if l.HighWatermark() < l.epochStart {
		l.stall.start()
	}
	l.review()
}

func (l *Leader) resign() {
	l.resigned = true
	l.isr.stop()
	l.stall.stop()
	for _, p := range l.followers {
		p.detach()
	}
	l.waiters.failAll(kerr.NotLeaderForPartition)
	l.notify()
}

// Partition is what is led.
func (l *Leader) Partition() ids.Partition { return l.replica.id }

// Topic is the name of the partition's topic.
func (l *Leader) Topic() string { return l.replica.topic }

// Epoch is the leader epoch.
func (l *Leader) Epoch() ids.LeaderEpoch { return l.epoch }

// EpochStartOffset is where the log ended when the epoch began.
func (l *Leader) EpochStartOffset() ids.Offset { return l.epochStart }

// Settings are the topic's settings as they are now.
func (l *Leader) Settings() *settings.Topic { return l.replica.settings }

// Resigned reports whether the epoch is over, as far as this node knows. After
// that, the Leader's view of the log must not be asked for.
func (l *Leader) Resigned() bool { return l.resigned }

// AppendInfo says where a batch is in the log.
type AppendInfo struct {
	BaseOffset, NextOffset ids.Offset
	// LogAppendTime is the leader's time on the batch, or -1 if it kept the producer's.
	LogAppendTime int64
}

// Append adds a batch to the log, unless it repeats one that is there already.
// Either way it has yet to be written and copied: see Await. It calls written,
// if that is not nil, exactly once, when the batch's bytes are no longer needed.
// An error is a refusal, and means that nothing was appended.
func (l *Leader) Append(batch *record.Batch, acks Acks, written func()) (AppendInfo, error) {
	r := l.replica
	first, err := l.admit(batch.Header, acks)
	if err != nil || first != nil {
		if written != nil {
			written()
		}
		if err != nil {
			return AppendInfo{}, err
		}
		return *first, nil
	}
	appendTime := record.NoTimestamp
	if r.settings.LogAppendTime && !batch.Control() {
		appendTime = r.set.Env.Clock.Wall()
		batch.SetAppendTime(appendTime)
	}
	l.countAppend(batch)
	r.log.AppendAsLeader(batch, l.epoch, written)
	l.stall.written(batch.NextOffset(), acks)
	if l.tap != nil {
		l.tap(*batch)
	}
	return AppendInfo{BaseOffset: batch.BaseOffset, NextOffset: batch.NextOffset(), LogAppendTime: appendTime}, nil
}

// admit decides whether a batch is refused, repeats an earlier one, or is new.
func (l *Leader) admit(header record.Header, acks Acks) (first *AppendInfo, err error) {
	r := l.replica
	if l.resigned {
		return nil, kerr.NotLeaderForPartition
	}
	if acks == AcksAll && l.isr.underMinimum() {
		r.set.Guard.Reach(markWriteRefused)
		l.stall.writeRefused()
		return nil, apierr.New(kerr.NotEnoughReplicas, "%d replicas are in sync, and min.insync.replicas is %d", len(r.state.ISR), r.minISR)
	}
	duplicate, err := r.log.ProducerState().CheckBatch(header, r.set.Guard)
	if errors.Is(err, kerr.UnknownProducerID) && header.Producer < r.inheritedBelow {
		// Its earlier batches went with a deleted topic of this name, so it counts as
		// expired. No refusal would do: librdkafka dies of any that follows a retry.
		r.set.Guard.Reach(markOutlivedTopic)
		err = nil
	}
	switch {
	case errors.Is(err, kerr.UnknownProducerID), errors.Is(err, kerr.OutOfOrderSequenceNumber):
		// On a full disk the gap is a batch that found no room. This one is retried behind it,
		// where an error about sequences would cost the producer its epoch or its transaction.
		return nil, cmp.Or(r.room(), err)
	case err != nil:
		return nil, err
	case duplicate == nil && header.Control(): // without its marker, a transaction would hold up readers
		return nil, r.set.Logs.CheckSpaceForInternalTopics()
	case duplicate == nil:
		if err = r.room(); err != nil {
			l.stall.writeRefused()
		}
		return nil, err
	}
	if duplicate.BaseOffset < l.epochStart {
		r.set.Guard.Reach(markDuplicateOfPast)
	}
	first = &AppendInfo{BaseOffset: duplicate.BaseOffset, NextOffset: duplicate.NextOffset, LogAppendTime: record.NoTimestamp}
	if r.settings.LogAppendTime {
		first.LogAppendTime = duplicate.MaxTimestamp
	}
	return first, nil
}

// Await tells the waiter, now or later, when everything below next is written
// here or, with AcksAll, committed. Any error leaves the outcome unknown.
func (l *Leader) Await(next ids.Offset, acks Acks, deadline time.Duration, waiter Waiter) {
	switch {
	case l.resigned:
		waiter.Complete(kerr.NotLeaderForPartition)
	case acks != AcksAll && next <= l.end, acks == AcksAll && next <= l.HighWatermark():
		waiter.Complete(nil)
	default:
		l.stall.written(next, acks)
		l.waiters.add(acks, wait{next: next, deadline: deadline, waiter: waiter})
	}
}

// OnAppend shows f every batch that is appended from now on. It is for a topic that
// only the broker writes to, whose batches' bytes are not reused.
func (l *Leader) OnAppend(f func(record.Batch)) { l.tap = f }

// Watch adds a watcher, and returns what Unwatch needs to remove it.
func (l *Leader) Watch(w Watcher) *list.Element { return l.watchers.PushBack(w) }

// Unwatch removes a watcher.
func (l *Leader) Unwatch(watch *list.Element) { l.watchers.Remove(watch) }

func (l *Leader) notify() {
	for watch := l.watchers.Front(); watch != nil; {
		next := watch.Next()
		watch.Value.(Watcher).PartitionChanged()
		watch = next
	}
}

// logChanged passes newly written records on to followers and waiters.
func (l *Leader) logChanged() {
	if end := l.replica.log.LogEndOffset(); end != l.end {
		before, now := l.end, l.replica.set.Env.Clock.Now()
		l.end = end
		for _, p := range l.followers {
			p.leaderGrew(before, now)
		}
		l.waiters.release(AcksLeader, end)
	}
	l.review()
}

// review acts on any change to the followers' progress or to the metadata.
func (l *Leader) review() {
	if l.resigned {
		return
	}
	if r := l.replica; r.set.Cluster.CutOff() && l.deserted() {
		r.set.Env.Clock.Soon(func() { // not in the middle of whatever called
			if !l.resigned && r.set.Cluster.CutOff() && l.deserted() {
				r.stepDown("it is cut off from the controller, and from a replica that could be elected")
			}
		})
	}
	l.isr.revise()
	l.maybeAdvanceHighWatermark()
	l.cleaning.review()
}
