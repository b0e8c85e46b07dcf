package replica

import (
	"cmp"
	"container/list"
	"errors"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"quipu/core/guard"
	"quipu/core/ids"
	"quipu/core/record"
	"quipu/core/refusal"
	"quipu/core/settings"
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
	// Moved says that the high watermark or the log's start has moved, or that
	// the leader has resigned. It must not call Watch or Unwatch on this leader,
	// except to remove itself.
	Moved()
}

func lead(r *Replica) {
	if r.log.Repaired() {
		r.log.Accept()
	}
	if start := r.state.LogStart; start > r.log.Start() {
		r.log.Commit(start) // no replica's start is above the high watermark
		r.log.DeleteBefore(start, nil)
	}
	l := &Leader{replica: r, epoch: r.state.LeaderEpoch, epochStart: r.log.Assigned(), end: r.log.End(), electedAt: r.set.Env.Clock.Now()}
	l.waiters.clock = r.set.Env.Clock
	l.isr.leader, l.stall.leader = l, l
	l.cleaning = cleaning{leader: l, start: r.log.Start(), promised: r.log.Start()}
	r.log.SetCleanedByAll(0)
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
			l.take(feed.fetches[r.id])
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

// EpochStart is where the log ended when the epoch began.
func (l *Leader) EpochStart() ids.Offset { return l.epochStart }

// Settings are the topic's settings as they are now.
func (l *Leader) Settings() *settings.Topic { return l.replica.settings }

// Resigned reports whether the epoch is over, as far as this node knows. After
// that, the Leader's view of the log must not be asked for.
func (l *Leader) Resigned() bool { return l.resigned }

// Appended says where a batch is in the log.
type Appended struct {
	Base, Next ids.Offset
	// AppendTime is the leader's time on the batch, or -1 if it kept the producer's.
	AppendTime int64
}

// Append adds a batch to the log, unless it repeats one that is there already.
// Either way it has yet to be written and copied: see Await. It calls written,
// if that is not nil, exactly once, when the batch's bytes are no longer needed.
// An error is a refusal, and means that nothing was appended.
func (l *Leader) Append(batch *record.Batch, acks Acks, written func()) (Appended, error) {
	r := l.replica
	first, err := l.admit(batch.Header, acks)
	if err != nil || first != nil {
		if written != nil {
			written()
		}
		if err != nil {
			return Appended{}, err
		}
		return *first, nil
	}
	appendTime := record.NoTimestamp
	if r.settings.LogAppendTime && !batch.Control() {
		appendTime = r.set.Env.Clock.Wall()
		batch.SetAppendTime(appendTime)
	}
	l.countAppend(batch)
	r.log.Append(batch, l.epoch, written)
	l.stall.written(batch.NextOffset(), acks)
	if l.tap != nil {
		l.tap(*batch)
	}
	return Appended{Base: batch.BaseOffset, Next: batch.NextOffset(), AppendTime: appendTime}, nil
}

// admit decides whether a batch is refused, repeats an earlier one, or is new.
func (l *Leader) admit(header record.Header, acks Acks) (first *Appended, err error) {
	r := l.replica
	if l.resigned {
		return nil, kerr.NotLeaderForPartition
	}
	if acks == AcksAll && l.isr.underMinimum() {
		r.set.Guard.Reach(markWriteRefused)
		l.stall.writeRefused()
		return nil, refusal.New(kerr.NotEnoughReplicas, "%d replicas are in sync, and min.insync.replicas is %d", len(r.state.ISR), r.minISR)
	}
	duplicate, err := r.log.Producers().Check(header, r.set.Guard)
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
		return nil, r.set.Store.RoomForBookkeeping()
	case duplicate == nil:
		if err = r.room(); err != nil {
			l.stall.writeRefused()
		}
		return nil, err
	}
	if duplicate.Base < l.epochStart {
		r.set.Guard.Reach(markDuplicateOfPast)
	}
	first = &Appended{Base: duplicate.Base, Next: duplicate.Next, AppendTime: record.NoTimestamp}
	if r.settings.LogAppendTime {
		first.AppendTime = duplicate.Timestamp
	}
	return first, nil
}

// Await tells the waiter, now or later, when everything below next is written
// here or, with AcksAll, committed. Any error leaves the outcome unknown.
func (l *Leader) Await(next ids.Offset, acks Acks, deadline time.Duration, waiter Waiter) {
	switch {
	case l.resigned:
		waiter.Settled(kerr.NotLeaderForPartition)
	case acks != AcksAll && next <= l.end, acks == AcksAll && next <= l.HighWatermark():
		waiter.Settled(nil)
	default:
		l.stall.written(next, acks)
		l.waiters.add(acks, wait{next: next, deadline: deadline, waiter: waiter})
	}
}

// Tap shows f every batch that is appended from now on. It is for a topic that
// only the broker writes to, whose batches' bytes are not reused.
func (l *Leader) Tap(f func(record.Batch)) { l.tap = f }

// Watch adds a watcher, and returns what Unwatch needs to remove it.
func (l *Leader) Watch(w Watcher) *list.Element { return l.watchers.PushBack(w) }

// Unwatch removes a watcher.
func (l *Leader) Unwatch(watch *list.Element) { l.watchers.Remove(watch) }

func (l *Leader) notify() {
	for watch := l.watchers.Front(); watch != nil; {
		next := watch.Next()
		watch.Value.(Watcher).Moved()
		watch = next
	}
}

// logChanged passes newly written records on to followers and waiters.
func (l *Leader) logChanged() {
	if end := l.replica.log.End(); end != l.end {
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
	l.advanceWatermark()
	l.cleaning.review()
}
