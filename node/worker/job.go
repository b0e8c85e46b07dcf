package worker

import (
	"errors"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"quipu/core/delivery"
	"quipu/net/sharemember"
)

// A job is one delivery of a record from a queue, with all the attempts that are made under its lock.
//
// A failed record is not released, but keeps its lock through the backoff. The broker's backoff and delivery limit are
// settings of the group, which a worker may not change, and they would override Config.Backoff and Config.Attempts.
type job struct {
	*sharemember.Delivery
	// record is the one to process, which for a replay is the record that failed.
	record *kgo.Record
	replay bool
	// finished is closed when no more attempts will be made.
	finished chan struct{}
}

// An orderKey stands for the records that must not run side by side: those of a key or, without a key, one record's deliveries.
type orderKey struct {
	delivery.Partition
	key    string
	offset int64
}

func orderKeyOf(r *kgo.Record) orderKey {
	if r.Key == nil {
		return orderKey{Partition: partitionOf(r), offset: r.Offset}
	}
	return orderKey{Partition: partitionOf(r), key: string(r.Key), offset: -1}
}

func (q *queue) startJob(d *sharemember.Delivery) {
	j := &job{Delivery: d, record: d.Record, replay: q.isReplayTopic(d.Record.Topic), finished: make(chan struct{})}
	foreign := j.replay && len(q.onlyReplays([]*kgo.Record{d.Record})) == 0
	if !foreign {
		j.record = q.originalRecord(d.Record)
	}
	key := orderKeyOf(j.record)
	q.mutex.Lock()
	previous := q.latest[key]
	q.latest[key], q.unacknowledged[j] = j, false
	q.mutex.Unlock()
	q.jobs.Go(func() {
		status := kgo.AckAccept
		if !foreign {
			q.awaitPrevious(j, previous)
			status = q.processJob(j)
		}
		close(j.finished)
		if err := j.Acknowledge(status); err != nil && q.ctx.Err() == nil {
			q.config.Logger.Warn("a record could not be acknowledged, and may be delivered again",
				"topic", j.record.Topic, "partition", j.record.Partition, "offset", j.record.Offset, "cause", err)
		}
		q.mutex.Lock()
		defer q.mutex.Unlock()
		if delete(q.unacknowledged, j); q.latest[key] == j {
			delete(q.latest, key)
		}
	})
}

// awaitPrevious keeps a key's order where the broker cannot. It does not know of a handler that runs on after its lock
// is lost, and takes a replay for a record of another topic.
func (q *queue) awaitPrevious(j, previous *job) {
	if previous != nil && (previous.Context.Err() != nil || previous.replay || j.replay) {
		j.Park(sizeOf(j.record))
		<-previous.finished
		j.Resume()
	}
}

// processJob makes attempts until the record is done or a dead letter, and accepts it. If it has to stop sooner, it releases it.
func (q *queue) processJob(j *job) kgo.AckStatus {
	for attempt := max(j.Count, 1); ; attempt++ {
		select {
		case q.slots <- struct{}{}:
		case <-j.Context.Done():
			return kgo.AckRelease
		}
		status := q.runAttempt(j, attempt)
		if <-q.slots; status != kgo.AckRenew {
			return status
		}
		j.Park(sizeOf(j.record))
		select {
		case <-time.After(q.policy.BackoffAfter(attempt)):
		case <-j.Context.Done():
		case <-q.acquiring.Done():
		}
		if j.Resume(); q.acquiring.Err() != nil {
			return kgo.AckRelease
		}
	}
}

// runAttempt makes one attempt, and writes its outputs or its dead letter. It gives AckRenew if another is to follow.
func (q *queue) runAttempt(j *job, attempt int) kgo.AckStatus {
	// A record that arrives during a stop is still processed, since releasing it would count as a delivery. After a Halt it would only fail.
	q.mutex.Lock()
	halted := is[haltError](q.failure)
	q.unacknowledged[j] = true
	q.mutex.Unlock()
	defer q.endAttempt(j)
	if halted || j.Context.Err() != nil {
		return kgo.AckRelease
	}

	current := q.beginAttempt(j.record, attempt)
	var outputs []*kgo.Record
	err, returned := errExited, make(chan struct{})
	go func() { // a handler that calls runtime.Goexit must not end the job
		defer close(returned)
		outputs, err = q.attempt(j.Context, &current.state.message)
	}()
	<-returned
	if failed, ok := errors.AsType[workerError](err); ok && j.Context.Err() == nil {
		q.fail(failed.cause)
		return kgo.AckRelease
	} else if is[haltError](err) {
		q.fail(err)
		return kgo.AckRelease
	} else if j.Context.Err() != nil { // outputs written now could follow those of the key's next record
		return kgo.AckRelease
	}

	if q.report(j.Context, current, err); err != nil {
		failure := q.logFailure(j.record, attempt, err)
		if !q.policy.GivesUp(attempt, failure.Permanent) {
			return kgo.AckRenew
		}
		// The worker writes the letter, since the broker's would not have the reason.
		outputs = []*kgo.Record{q.newDeadLetter(j.record, attempt, failure.Reason)}
	}
	if err := q.writer.produce(q.ctx, outputs); err != nil {
		if q.ctx.Err() == nil {
			q.fail(err)
		}
		return kgo.AckRelease
	}
	return kgo.AckAccept
}

func (q *queue) endAttempt(j *job) {
	q.mutex.Lock()
	defer q.mutex.Unlock()
	if q.unacknowledged[j] {
		q.unacknowledged[j] = false
	}
}

// abandonJobOf keeps a stop from waiting for a handler that ignores its timeout.
func (q *queue) abandonJobOf(r *kgo.Record) {
	q.mutex.Lock()
	defer q.mutex.Unlock()
	for j := range q.unacknowledged {
		if j.record == r {
			delete(q.unacknowledged, j)
		}
	}
}
