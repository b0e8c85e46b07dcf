package replica

import (
	"math"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"quipu/core/base/ids"
	"quipu/core/env"
)

// Acks is how safe a write must be before it is acknowledged.
type Acks uint8

// The levels. A client's acks=0 is AcksLeader with nobody waiting.
const (
	// AcksLeader: in the leader's log. The next election may undo it.
	AcksLeader Acks = iota
	// AcksAll: committed, which is to say synced on every in-sync replica.
	AcksAll
	// deleted is what a deletion waits for: every in-sync replica's start has moved.
	deleted
)

// NoDeadline lets a waiter wait for as long as the epoch lasts.
const NoDeadline = time.Duration(math.MaxInt64)

// expiryStep is the least time between two sweeps for overdue waiters, which
// bounds their cost however many deadlines there are.
const expiryStep = 10 * time.Millisecond

// Waiter is a write that waits for its acknowledgement.
type Waiter interface {
	// Complete is called once, with nil or with a refusal.
	Complete(error)
}

type wait struct {
	next     ids.Offset
	deadline time.Duration
	waiter   Waiter
}

// waiters holds a leader's unacknowledged writes, with one timer for them all.
// A waiter that is told may add another, so each is taken out before it is told.
type waiters struct {
	clock  env.Clock
	queues [3][]wait // by Acks; each in order of offset
	timer  env.Timer
	due    time.Duration
}

func (w *waiters) add(acks Acks, item wait) {
	queue := w.queues[acks]
	at := len(queue)
	for at > 0 && queue[at-1].next > item.next { // only a repeated batch comes out of order
		at--
	}
	w.queues[acks] = slices.Insert(queue, at, item)
	w.wakeBy(item.deadline)
}

func (w *waiters) wakeBy(deadline time.Duration) {
	if deadline == NoDeadline || w.timer != nil && w.due <= deadline {
		return
	}
	if w.timer != nil {
		w.timer.Stop()
	}
	w.due, w.timer = deadline, w.clock.After(max(deadline-w.clock.Now(), expiryStep), w.expire)
}

// release acknowledges the writes that end at or below an offset.
func (w *waiters) release(acks Acks, reached ids.Offset) {
	for queue := &w.queues[acks]; len(*queue) > 0 && (*queue)[0].next <= reached; {
		waiter := (*queue)[0].waiter
		(*queue)[0] = wait{}
		*queue = (*queue)[1:]
		waiter.Complete(nil)
	}
}

func (w *waiters) fail(acks Acks, err error) {
	queue := w.queues[acks]
	w.queues[acks] = nil
	for _, item := range queue {
		item.waiter.Complete(err)
	}
}

func (w *waiters) failAll(err error) {
	if w.timer != nil {
		w.timer.Stop()
	}
	for acks := range w.queues {
		w.fail(Acks(acks), err)
	}
}

func (w *waiters) expire() {
	w.timer = nil
	now, earliest := w.clock.Now(), NoDeadline
	var overdue []Waiter
	for acks := range w.queues {
		w.queues[acks] = slices.DeleteFunc(w.queues[acks], func(item wait) bool {
			if item.deadline <= now {
				overdue = append(overdue, item.waiter)
				return true
			}
			earliest = min(earliest, item.deadline)
			return false
		})
	}
	w.wakeBy(earliest)
	for _, waiter := range overdue {
		waiter.Complete(kerr.RequestTimedOut)
	}
}
