package txn

import (
	"errors"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"quipu/core/base/guard"
	"quipu/core/base/ids"
	"quipu/core/base/limit"
	"quipu/core/env"
)

const (
	// maxQueueTime is how long requests wait for their turn before they are told
	// CONCURRENT_TRANSACTIONS. Markers take a millisecond, unless a leader is down.
	maxQueueTime = time.Second
	// maxQueued bounds the operations that wait for one id. A producer causes one for each leader that it writes to.
	maxQueued = 1000
	// retryDelay follows a failed append to the transaction log, or a failure to get a producer id.
	retryDelay = 100 * time.Millisecond
)

// durableTxnState: neither a client nor a partition hears of a change until it is below the
// transaction log's high watermark. Otherwise the next coordinator may not know of a partition,
// or may abort a transaction of which half has been told to commit.
var durableTxnState = guard.NewRule(17, "durable-txn-state", "Redpanda issue 6018")

var markQueued = guard.NewMark("txn: a request waits for the markers of the transaction before")

// operation is one request's work on a transactional id.
type operation struct {
	apply func(*transition) error
	// respond is called once, with the id's producer and epoch as they were right after apply.
	respond func(producerEpoch, error)
	// checksCoordinatorEpoch says that the sender finds out for itself whether a success came
	// from a deposed coordinator, so leadership need not be confirmed first.
	checksCoordinatorEpoch bool
	// newPartitions is the most that it adds to the transaction, for the memory limit.
	newPartitions int
}

// result is an operation that has been applied, and whose response waits for the write.
type result struct {
	operation
	producer producerEpoch
	err      error
}

// entry runs one transactional id. It has at most one write to the transaction log in flight.
// Operations that come meanwhile are applied together afterwards, and share the next write.
type entry struct {
	*shard
	id string
	// committed is the last metadata below the transaction log's high watermark.
	committed txnMetadata
	charge    limit.Charge
	queue     []operation
	writing   bool

	spareID         ids.Producer
	fetchingSpareID bool
	// timedOut and markersWritten make the next transition start with an abort, or with
	// the completion of the prepared transaction.
	timedOut, markersWritten             bool
	timeoutTimer, queueTimer, retryTimer env.Timer
	cancelMarkers                        func()
}

func (e *entry) submit(op operation) {
	if len(e.queue) >= maxQueued {
		op.respond(noProducer, kerr.ConcurrentTransactions)
		return
	}
	e.queue = append(e.queue, op)
	e.processQueue()
}

// processQueue applies the queued operations to one transition, and writes it. Those that
// cannot be decided yet stay queued. An entry that is left dead and idle is removed.
func (e *entry) processQueue() {
	if e.resigned {
		return
	}
	if e.writing {
		e.updateQueueTimer()
		return
	}
	next := e.newTransition()
	var results []result
	queue := e.queue
	e.queue = nil
	for _, op := range queue {
		if err := op.apply(next); errors.Is(err, errNotYet) {
			e.guard.Cover(markQueued)
			e.queue = append(e.queue, op)
		} else {
			results = append(results, result{op, next.Current, err})
		}
	}
	e.spareID = next.spareID
	e.updateQueueTimer()
	if next.changed {
		next.checkEpochs(&e.committed)
		e.appendTransition(next.txnMetadata, results)
	} else {
		e.confirmAndRespond(results)
	}
	if next.needsSpareID {
		e.fetchSpareID()
	}
	if e.committed.State == dead && !e.writing && !e.fetchingSpareID && len(e.queue) == 0 && e.entries[e.id] == e {
		stopTimer(&e.retryTimer)
		e.charge.Set(e.memory, 0)
		delete(e.entries, e.id)
	}
}

// newTransition starts from the committed metadata, with any change that no client asks for.
func (e *entry) newTransition() *transition {
	next := &transition{txnMetadata: e.committed, guard: e.guard, now: e.env.Clock.Wall(), spareID: e.spareID, firstProducerID: e.firstProducerID}
	switch {
	case e.markersWritten:
		next.complete()
	case e.timedOut:
		next.abortOnTimeout()
	case e.isExpired(&e.committed):
		next.expire()
	}
	return next
}

// appendTransition writes the new metadata, and responds once that is committed or has failed.
func (e *entry) appendTransition(after txnMetadata, results []result) {
	written := func(err error) {
		e.writing = false
		if err == nil && !e.resigned {
			e.completeTransition(after)
			e.processQueue()
		} else {
			e.retryLater()
		}
		for _, r := range results {
			if err != nil {
				r.err = err
			}
			r.respond(r.producer, r.err)
		}
	}
	e.writing = true
	records := transitionRecords(e.id, &e.committed, &after)
	if e.guard.Enabled(durableTxnState) {
		e.log.Append(records, written)
	} else {
		e.log.Append(records, func(error) {})
		e.env.Clock.Soon(func() { written(nil) })
	}
}

// confirmAndRespond answers operations that changed nothing. A write would have failed if the
// coordinator were deposed. Without one it must confirm that it leads, or it could take a
// producer's commit for a retry of the one before, and report success.
func (e *entry) confirmAndRespond(results []result) {
	for _, r := range results {
		if r.checksCoordinatorEpoch && r.err == nil {
			r.respond(r.producer, nil)
			continue
		}
		e.log.ConfirmLeadership(func(err error) {
			if err != nil {
				r.err = err
			}
			r.respond(r.producer, r.err)
		})
	}
}

// completeTransition adopts metadata that has been committed or loaded. It starts the timeout of
// an open transaction, or sends the markers of a prepared one.
func (e *entry) completeTransition(after txnMetadata) {
	e.committed, e.markersWritten, e.cancelMarkers = after, false, nil
	e.charge.Set(e.memory, int64(idBytes+len(e.id)+partitionBytes*len(after.partitions.all)))
	if after.State != ongoing {
		e.timedOut = false
		stopTimer(&e.timeoutTimer)
	} else if e.timeoutTimer == nil {
		// Only the wall clock is shared with earlier coordinators, and it may be wrong.
		timeout := int64(after.TimeoutMs)
		left := min(max(after.StartTimestamp+timeout-e.env.Clock.Wall(), 0), timeout)
		e.timeoutTimer = e.env.Clock.After(time.Duration(left)*time.Millisecond, func() {
			e.timedOut = true
			e.processQueue()
		})
	}
	if after.State.isPrepared() {
		m := marker{Producer: after.MarkerProducer, Commit: after.State == prepareCommit, CoordinatorEpoch: e.log.Epoch()}
		e.cancelMarkers = e.sendMarkers(m, after.partitions.all, func() {
			e.markersWritten = true
			e.processQueue()
		})
	}
}

func (e *entry) fetchSpareID() {
	if e.fetchingSpareID {
		return
	}
	e.fetchingSpareID = true
	e.newProducerID(func(producer ids.Producer, err error) {
		e.fetchingSpareID = false
		if err != nil {
			e.retryLater()
			return
		}
		e.spareID = producer
		e.processQueue()
	})
}

func (e *entry) retryLater() {
	if e.retryTimer == nil && !e.resigned {
		e.retryTimer = e.env.Clock.After(retryDelay, func() {
			e.retryTimer = nil
			e.processQueue()
		})
	}
}

// updateQueueTimer runs the timer that fails the queue after maxQueueTime, while anything is queued.
func (e *entry) updateQueueTimer() {
	if len(e.queue) == 0 {
		stopTimer(&e.queueTimer)
	} else if e.queueTimer == nil {
		e.queueTimer = e.env.Clock.After(maxQueueTime, func() { e.failQueue(kerr.ConcurrentTransactions) })
	}
}

func (e *entry) failQueue(err error) {
	stopTimer(&e.queueTimer)
	queue := e.queue
	e.queue = nil
	for _, op := range queue {
		op.respond(noProducer, err)
	}
}

func (e *entry) close() {
	e.charge.Set(e.memory, 0)
	stopTimer(&e.timeoutTimer)
	stopTimer(&e.retryTimer)
	if e.cancelMarkers != nil {
		e.cancelMarkers()
	}
	e.failQueue(kerr.NotCoordinator)
}
