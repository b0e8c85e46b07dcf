package loop

import (
	"runtime"
	"sync"

	"quipu/core/env"
)

// Loop runs functions one at a time. Post may be called from anywhere; the
// other methods belong on the loop.
type Loop struct {
	mu sync.Mutex
	// inbox is bounded by its senders: frames by the network's budgets, and
	// finished jobs by the number that core has started.
	inbox []func()
	// sleeping says that no goroutine has the loop. Then waiting, which counts those that
	// a signal on wake can give it to, is above zero.
	sleeping bool
	waiting  int
	wake     chan struct{}

	events  []func() // the inbox of this turn
	soon    []func()
	turnEnd []func()
	held    heldJob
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
	if sleeping {
		l.sleeping = false
		l.waiting--
	}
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

// Run takes turns until Stop is called, and waits for any job that one of its goroutines is running.
func (l *Loop) Run() {
	defer l.alarm.Stop()
	var spares sync.WaitGroup
	if l.held.disk != nil {
		l.mu.Lock()
		l.waiting = spareRunners
		l.mu.Unlock()
		for range spareRunners {
			spares.Go(func() { l.takeTurns(false) })
		}
	}
	l.takeTurns(true)
	spares.Wait() // not deferred, or a panic would wait for ever
}

// takeTurns is one of the goroutines that may have the loop. At most one has it at a time.
func (l *Loop) takeTurns(hasLoop bool) {
	var runHere func(func(env.FS))
	if l.held.disk != nil {
		runHere = l.held.disk.Worker()
	}
	for hasLoop || l.awaitWake() {
		if hasLoop = l.takeEvents(); !hasLoop {
			continue
		}
		l.readTime()
		runAll(&l.events)
		l.runTimers()
		runAll(&l.soon)
		if len(l.turnEnd) > maxSendsBeforeJob {
			l.held.handOver()
		}
		runAll(&l.turnEnd)
		l.setAlarm()
		if hasLoop = l.startHeldJob(runHere); hasLoop && l.stopped {
			close(l.wake)
			return
		}
	}
}

// awaitWake sleeps until this goroutine is given the loop, and reports false if that has stopped.
func (l *Loop) awaitWake() bool {
	_, running := <-l.wake
	// Go runs a woken goroutine ahead of all others, so the loop would handle one request
	// while the readers of fifty more are runnable. Yield, so that they post theirs to this turn.
	runtime.Gosched()
	return running
}

// takeEvents moves the inbox to this turn's events. If it is empty, the loop sleeps, and the caller no longer has it.
func (l *Loop) takeEvents() (hasLoop bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if len(l.inbox) == 0 {
		l.sleeping = true
		l.waiting++
		return false
	}
	l.inbox, l.events = l.events, l.inbox
	return true
}

// runAll empties a queue, to which the functions in it may add.
func runAll(queue *[]func()) {
	for i := 0; i < len(*queue); i++ {
		(*queue)[i]()
	}
	clear(*queue)
	*queue = (*queue)[:0]
}
