package replica

import (
	"math"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"quipu/core/base/ids"
	"quipu/core/env"
)

// NoDeadline lets a waiter wait for as long as the leader epoch lasts.
const NoDeadline = time.Duration(math.MaxInt64)

// expiryStep is the least time between two scans for overdue operations, which
// bounds their cost however many deadlines there are.
const expiryStep = 10 * time.Millisecond

// Waiter is a write or a deletion that waits for its acknowledgement.
type Waiter interface {
	// Complete is called once, with nil or with an API error.
	Complete(error)
}

// condition is which offset of the partition has to reach that of a delayed operation.
type condition uint8

const (
	untilWritten   condition = iota // the leader's log end offset, for acks=1
	untilCommitted                  // the high watermark, for acks=all
	untilDeleted                    // the least log start offset in the ISR, for DeleteRecords
	conditions
)

type delayedOperation struct {
	offset   ids.Offset
	deadline time.Duration
	waiter   Waiter
}

// purgatory, as Kafka calls it, holds a leader's delayed produces and deletions, with one timer
// for them all. A waiter may add another as it completes, so each is taken out first.
type purgatory struct {
	clock    env.Clock
	queues   [conditions][]delayedOperation // each in order of offset
	timer    env.Timer
	timerDue time.Duration
}

func (p *purgatory) add(until condition, op delayedOperation) {
	queue := p.queues[until]
	at := len(queue)
	for at > 0 && queue[at-1].offset > op.offset { // a retried batch comes out of order
		at--
	}
	p.queues[until] = slices.Insert(queue, at, op)
	p.scheduleExpiry(op.deadline)
}

// completeUpTo acknowledges the operations that wait for an offset at or below the one reached.
func (p *purgatory) completeUpTo(until condition, reached ids.Offset) {
	for queue := &p.queues[until]; len(*queue) > 0 && (*queue)[0].offset <= reached; {
		waiter := (*queue)[0].waiter
		(*queue)[0] = delayedOperation{}
		*queue = (*queue)[1:]
		waiter.Complete(nil)
	}
}

func (p *purgatory) fail(until condition, err error) {
	queue := p.queues[until]
	p.queues[until] = nil
	for _, op := range queue {
		op.waiter.Complete(err)
	}
}

func (p *purgatory) failAll(err error) {
	if p.timer != nil {
		p.timer.Stop()
	}
	for until := range conditions {
		p.fail(until, err)
	}
}

func (p *purgatory) scheduleExpiry(deadline time.Duration) {
	if deadline == NoDeadline || p.timer != nil && p.timerDue <= deadline {
		return
	}
	if p.timer != nil {
		p.timer.Stop()
	}
	p.timerDue, p.timer = deadline, p.clock.After(max(deadline-p.clock.Now(), expiryStep), p.expireOverdue)
}

func (p *purgatory) expireOverdue() {
	p.timer = nil
	now, earliest := p.clock.Now(), NoDeadline
	var overdue []Waiter
	for until := range conditions {
		p.queues[until] = slices.DeleteFunc(p.queues[until], func(op delayedOperation) bool {
			if op.deadline <= now {
				overdue = append(overdue, op.waiter)
				return true
			}
			earliest = min(earliest, op.deadline)
			return false
		})
	}
	p.scheduleExpiry(earliest)
	for _, waiter := range overdue {
		waiter.Complete(kerr.RequestTimedOut)
	}
}
