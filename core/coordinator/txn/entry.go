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
	// maxQueued is how many may wait for one id. A producer has one for each leader.
	maxQueued = 1000
	// retryDelay follows a write that the journal refused.
	retryDelay = 100 * time.Millisecond
)

// durableTxnState: nobody hears of a change, neither client nor partition, until
// it is committed. Otherwise the next coordinator may not know of a partition, or
// may abort a transaction of which half has been told to commit.
var durableTxnState = guard.NewRule(17, "durable-txn-state", "Redpanda issue 6018")

var markQueued = guard.NewMark("txn: a request waits for the markers of the transaction before")

// operation is something asked of an id.
type operation struct {
	apply func(*transition) error
	// respond is called once, with who has the id after the decision.
	respond func(producerEpoch, error)
	// checksCoordinatorEpoch says that the asker can tell a deposed coordinator's yes.
	checksCoordinatorEpoch bool
	// newPartitions is how many it may add to the transaction.
	newPartitions int
}

type result struct {
	operation
	producer producerEpoch
	err      error
}

// entry runs one id. It has at most one write in flight. What is asked meanwhile
// is decided in one go afterwards, and shares the next write.
type entry struct {
	*shard
	id string
	// committed is as the journal has committed it.
	committed txnMetadata
	charge    limit.Charge
	queue     []operation
	writing   bool

	spareID         ids.Producer
	fetchingSpareID bool
	// timedOut and delivered say that the next draft starts with a timeout, or with
	// the completion of a transaction.
	timedOut, markersWritten             bool
	timeoutTimer, queueTimer, retryTimer env.Timer
	cancelMarkers                        func()
}

func (e *entry) submit(r operation) {
	if len(e.queue) >= maxQueued {
		r.respond(noProducer, kerr.ConcurrentTransactions)
		return
	}
	e.queue = append(e.queue, r)
	e.processQueue()
}

// processQueue decides what can be decided now.
func (e *entry) processQueue() {
	if e.resigned {
		return
	}
	if e.writing {
		e.updateQueueTimer()
		return
	}
	d := e.newTransition()
	var decisions []result
	queue := e.queue
	e.queue = nil
	for _, r := range queue {
		if err := r.apply(d); errors.Is(err, errNotYet) {
			e.guard.Reach(markQueued)
			e.queue = append(e.queue, r)
		} else {
			decisions = append(decisions, result{r, d.Current, err})
		}
	}
	e.spareID = d.spareID
	e.updateQueueTimer()
	if d.changed {
		e.appendTransition(d.txnMetadata, decisions)
	} else {
		e.confirmAndRespond(decisions)
	}
	if d.needsSpareID {
		e.fetchSpareID()
	}
	if e.committed.State == dead && !e.writing && !e.fetchingSpareID && len(e.queue) == 0 && e.entries[e.id] == e {
		stopTimer(&e.retryTimer)
		e.charge.Set(e.memory, 0)
		delete(e.entries, e.id)
	}
}

func (e *entry) newTransition() *transition {
	d := &transition{txnMetadata: e.committed, guard: e.guard, now: e.env.Clock.Wall(), spareID: e.spareID}
	switch {
	case e.markersWritten:
		d.complete()
	case e.timedOut:
		d.abortOnTimeout()
	case e.isExpired(&e.committed):
		d.txnMetadata, d.changed = txnMetadata{}, true
	}
	return d
}

func (e *entry) appendTransition(after txnMetadata, decisions []result) {
	written := func(err error) {
		e.writing = false
		if err == nil && !e.resigned {
			e.completeTransition(after)
			e.processQueue()
		} else {
			e.retryLater()
		}
		for _, d := range decisions {
			if err != nil {
				d.err = err
			}
			d.respond(d.producer, d.err)
		}
	}
	e.writing = true
	records := transitionRecords(e.id, &e.committed, &after)
	if e.guard.Holds(durableTxnState) {
		e.log.Append(records, written)
	} else {
		e.log.Append(records, func(error) {})
		e.env.Clock.Soon(func() { written(nil) })
	}
}

// confirmAndRespond answers requests that changed nothing. A write would have failed if
// the coordinator were deposed. Without one it must ask, or it could tell a
// producer that its commit is done, when that was the commit before.
func (e *entry) confirmAndRespond(decisions []result) {
	for _, d := range decisions {
		if d.checksCoordinatorEpoch && d.err == nil {
			d.respond(d.producer, nil)
			continue
		}
		e.log.ConfirmLeadership(func(err error) {
			if err != nil {
				d.err = err
			}
			d.respond(d.producer, d.err)
		})
	}
}

// completeTransition takes on a committed status, and starts what follows from it.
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

// updateQueueTimer sees that nothing stays in the queue beyond maxQueueTime.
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
	for _, r := range queue {
		r.respond(noProducer, err)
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
