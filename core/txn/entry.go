package txn

import (
	"errors"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"quipu/core/env"
	"quipu/core/guard"
	"quipu/core/ids"
	"quipu/core/limit"
)

const (
	// holdTime is how long requests wait for their turn before they are told
	// CONCURRENT_TRANSACTIONS. Markers take a millisecond, unless a leader is down.
	holdTime = time.Second
	// maxHeld is how many may wait for one id. A producer has one for each leader.
	maxHeld = 1000
	// retryDelay follows a write that the journal refused.
	retryDelay = 100 * time.Millisecond
)

// durableTxnState: nobody hears of a change, neither client nor partition, until
// it is committed. Otherwise the next coordinator may not know of a partition, or
// may abort a transaction of which half has been told to commit.
var durableTxnState = guard.NewRule(17, "durable-txn-state", "Redpanda issue 6018")

var markHeld = guard.NewMark("txn: a request waits for the markers of the transaction before")

// request is something asked of an id.
type request struct {
	decide func(*draft) error
	// answer is called once, with who has the id after the decision.
	answer func(identity, error)
	// selfChecking says that the asker can tell a deposed coordinator's yes.
	selfChecking bool
	// partitions is how many it may add to the transaction.
	partitions int
}

type decision struct {
	request
	who identity
	err error
}

// entry runs one id. It has at most one write in flight. What is asked meanwhile
// is decided in one go afterwards, and shares the next write.
type entry struct {
	*shard
	id string
	// status is as the journal has committed it.
	status  status
	charge  limit.Charge
	queue   []request
	writing bool

	spare         ids.Producer
	fetchingSpare bool
	// overdue and delivered say that the next draft starts with a timeout, or with
	// the completion of a transaction.
	overdue, delivered    bool
	deadline, hold, retry env.Timer
	stopDelivery          func()
}

func (e *entry) submit(r request) {
	if len(e.queue) >= maxHeld {
		r.answer(nobody, kerr.ConcurrentTransactions)
		return
	}
	e.queue = append(e.queue, r)
	e.work()
}

// work decides what can be decided now.
func (e *entry) work() {
	if e.resigned {
		return
	}
	if e.writing {
		e.watchQueue()
		return
	}
	d := e.newDraft()
	var decisions []decision
	queue := e.queue
	e.queue = nil
	for _, r := range queue {
		if err := r.decide(d); errors.Is(err, errLater) {
			e.guard.Reach(markHeld)
			e.queue = append(e.queue, r)
		} else {
			decisions = append(decisions, decision{r, d.Current, err})
		}
	}
	e.spare = d.spare
	e.watchQueue()
	if d.changed {
		e.write(d.status, decisions)
	} else {
		e.confirm(decisions)
	}
	if d.wantsSpare {
		e.fetchSpare()
	}
	if e.status.Phase == absent && !e.writing && !e.fetchingSpare && len(e.queue) == 0 && e.entries[e.id] == e {
		stop(&e.retry)
		e.charge.Set(e.memory, 0)
		delete(e.entries, e.id)
	}
}

func (e *entry) newDraft() *draft {
	d := &draft{status: e.status, guard: e.guard, now: e.env.Clock.Wall(), spare: e.spare}
	switch {
	case e.delivered:
		d.complete()
	case e.overdue:
		d.timeOut()
	case e.idle(&e.status):
		d.status, d.changed = status{}, true
	}
	return d
}

func (e *entry) write(after status, decisions []decision) {
	written := func(err error) {
		e.writing = false
		if err == nil && !e.resigned {
			e.become(after)
			e.work()
		} else {
			e.retryLater()
		}
		for _, d := range decisions {
			if err != nil {
				d.err = err
			}
			d.answer(d.who, d.err)
		}
	}
	e.writing = true
	records := changes(e.id, &e.status, &after)
	if e.guard.Holds(durableTxnState) {
		e.log.Append(records, written)
	} else {
		e.log.Append(records, func(error) {})
		e.env.Clock.Soon(func() { written(nil) })
	}
}

// confirm answers requests that changed nothing. A write would have failed if
// the coordinator were deposed. Without one it must ask, or it could tell a
// producer that its commit is done, when that was the commit before.
func (e *entry) confirm(decisions []decision) {
	for _, d := range decisions {
		if d.selfChecking && d.err == nil {
			d.answer(d.who, nil)
			continue
		}
		e.log.Confirm(func(err error) {
			if err != nil {
				d.err = err
			}
			d.answer(d.who, d.err)
		})
	}
}

// become takes on a committed status, and starts what follows from it.
func (e *entry) become(after status) {
	e.status, e.delivered, e.stopDelivery = after, false, nil
	e.charge.Set(e.memory, int64(idBytes+len(e.id)+partitionBytes*len(after.partitions.all)))
	if after.Phase != ongoing {
		e.overdue = false
		stop(&e.deadline)
	} else if e.deadline == nil {
		// Only the wall clock is shared with earlier coordinators, and it may be wrong.
		timeout := int64(after.TimeoutMs)
		left := min(max(after.Began+timeout-e.env.Clock.Wall(), 0), timeout)
		e.deadline = e.env.Clock.After(time.Duration(left)*time.Millisecond, func() {
			e.overdue = true
			e.work()
		})
	}
	if after.Phase.ending() {
		m := marker{Who: after.Marker, Commit: after.Phase == prepareCommit, CoordinatorEpoch: e.log.Epoch()}
		e.stopDelivery = e.deliver(m, after.partitions.all, func() {
			e.delivered = true
			e.work()
		})
	}
}

func (e *entry) fetchSpare() {
	if e.fetchingSpare {
		return
	}
	e.fetchingSpare = true
	e.newProducer(func(producer ids.Producer, err error) {
		e.fetchingSpare = false
		if err != nil {
			e.retryLater()
			return
		}
		e.spare = producer
		e.work()
	})
}

func (e *entry) retryLater() {
	if e.retry == nil && !e.resigned {
		e.retry = e.env.Clock.After(retryDelay, func() {
			e.retry = nil
			e.work()
		})
	}
}

// watchQueue sees that nothing stays in the queue beyond holdTime.
func (e *entry) watchQueue() {
	if len(e.queue) == 0 {
		stop(&e.hold)
	} else if e.hold == nil {
		e.hold = e.env.Clock.After(holdTime, func() { e.refuseQueue(kerr.ConcurrentTransactions) })
	}
}

func (e *entry) refuseQueue(err error) {
	stop(&e.hold)
	queue := e.queue
	e.queue = nil
	for _, r := range queue {
		r.answer(nobody, err)
	}
}

func (e *entry) close() {
	e.charge.Set(e.memory, 0)
	stop(&e.deadline)
	stop(&e.retry)
	if e.stopDelivery != nil {
		e.stopDelivery()
	}
	e.refuseQueue(kerr.NotCoordinator)
}
