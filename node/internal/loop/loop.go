package loop

import (
	"runtime"
	"sync"
)

// Loop runs functions one at a time. Post may be called from anywhere; the
// other methods belong on the loop.
type Loop struct {
	mu sync.Mutex
	// inbox is bounded by its senders: frames by the network's budgets, and
	// finished jobs by the number that core has started.
	inbox    []func()
	sleeping bool
	wake     chan struct{}

	events  []func() // the inbox of this turn
	soon    []func()
	turnEnd []func()
	stopped bool
	clock
}

// New makes a loop that has yet to run.
func New() *Loop {
	l := &Loop{wake: make(chan struct{}, 1)}
	l.start(func() { l.Post(l.onAlarm) })
	return l
}

// Post runs f in a coming turn. What one goroutine posts runs in that order.
func (l *Loop) Post(f func()) {
	l.mu.Lock()
	l.inbox = append(l.inbox, f)
	sleeping := l.sleeping
	l.sleeping = false
	l.mu.Unlock()
	if sleeping {
		l.wake <- struct{}{}
	}
}

// Soon implements [quipu/core/env.Clock].
func (l *Loop) Soon(f func()) { l.soon = append(l.soon, f) }

// AtTurnEnd runs f when all else in this turn is done.
func (l *Loop) AtTurnEnd(f func()) { l.turnEnd = append(l.turnEnd, f) }

// Stop makes this turn the last.
func (l *Loop) Stop() { l.stopped = true }

// Run takes turns until Stop is called.
func (l *Loop) Run() {
	defer l.alarm.Stop()
	for !l.stopped {
		l.awaitEvents()
		l.readTime()
		runAll(&l.events)
		l.runTimers()
		runAll(&l.soon)
		runAll(&l.turnEnd)
		l.setAlarm()
	}
}

// awaitEvents sleeps until something has been posted, and then moves the inbox to this turn's events.
func (l *Loop) awaitEvents() {
	l.mu.Lock()
	if len(l.inbox) == 0 {
		l.sleeping = true
		l.mu.Unlock()
		<-l.wake
		// Go runs a woken goroutine ahead of all others, so the loop would handle one request
		// while the readers of fifty more are runnable. Yield, so that they post theirs to this turn.
		runtime.Gosched()
		l.mu.Lock()
	}
	l.inbox, l.events = l.events, l.inbox
	l.mu.Unlock()
}

// runAll empties a queue, to which the functions in it may add.
func runAll(queue *[]func()) {
	for i := 0; i < len(*queue); i++ {
		(*queue)[i]()
	}
	clear(*queue)
	*queue = (*queue)[:0]
}
