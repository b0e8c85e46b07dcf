package simtest

import (
	"errors"
	"fmt"
	"runtime/debug"
	"sync"
	"time"

	"quipu/sim/world"
)

const (
	// stepTime is the least time between two steps of the world, each of which runs all the events that are due.
	// Waking for every event would cost more than the events do. It is not a round number, so that a
	// program's timers seldom fall on a step, where Go would choose which comes first.
	stepTime = 997 * time.Microsecond
	// While the program sends and hears nothing, steps grow to a sixteenth of that silence, up to maxIdleStep.
	// So the brokers' heartbeats among themselves wake no goroutine, and a long sleep stays cheap.
	maxIdleStep = 200 * time.Millisecond
	// pollInterval is how often a task looks whether what it waits for has happened.
	pollInterval = 20 * time.Millisecond
	// awaitTimeout turns a wait for the cluster into a failure that says what was awaited.
	awaitTimeout = 5 * time.Minute
)

var (
	errEnded = errors.New("simtest: this cluster's seed has ended: use a Cluster, and its clients, " +
		"only inside the function that Explore gave it to")
	errOutside = errors.New("simtest: this goroutine is outside the seed's bubble: start it inside the function that Explore runs")
)

// loop runs the world in step with the bubble's clock. One goroutine in the bubble keeps the time, and waits
// while another, outside it, runs each step. The brokers keep zstd decoders in pools, and a decoder that was
// made inside one bubble would end the process when the next used its channel.
type loop struct {
	run   *seedRun
	world *world.World
	began time.Time
	// stopped is closed when the world has been.
	stopped chan struct{}

	// mutex guards what follows, and the connections. It is held during a step, and never while time passes.
	mutex sync.Mutex
	// posted waits for the next step.
	posted []func()
	// wakeUps wait for the end of this step, since only a goroutine of the bubble may wake another.
	wakeUps []func()
	timer   *time.Timer
	// wakeAt is the time of the next step, and activeAt that of the last in which the program had a part.
	wakeAt, activeAt time.Duration
	ended            bool
}

func newLoop(r *seedRun) *loop {
	l := &loop{run: r, world: world.New(r.seed), began: time.Now(), stopped: make(chan struct{}), timer: time.NewTimer(0)}
	l.world.SetWall(l.began.UnixMilli()) // or retention would find every record decades old
	return l
}

func (l *loop) serve() {
	for more := true; more; {
		<-l.timer.C
		l.run.steps.Add(1)
		if !l.isEnding() && l.run.isOutOfTime(time.Since(l.began)) {
			l.run.abandon(l.run.describeTimeLimit())
		}
		more = l.step()
		if l.run.abandoned.Load() {
			<-l.run.never // stops the clock, so that the program does not go on behind a test that has ended
		}
	}
	close(l.stopped)
}

func (l *loop) isEnding() bool {
	c := l.run.cluster.Load()
	return c != nil && c.ending.Load()
}

// step brings the world up to the bubble's time, and reports whether it goes on.
func (l *loop) step() bool {
	l.mutex.Lock()
	defer l.mutex.Unlock()
	now := time.Since(l.began)
	l.run.runOutside(func() { l.advanceWorld(now) })
	for _, wake := range l.wakeUps {
		wake()
	}
	if len(l.posted)+len(l.wakeUps) > 0 {
		l.posted, l.wakeUps, l.activeAt = nil, nil, now
	}
	if !l.ended {
		idleStep := min((now-l.activeAt)/16, maxIdleStep)
		l.wakeAfter(min(max(l.world.NextEvent(), now+idleStep), now+time.Minute))
	}
	return !l.ended
}

func (l *loop) advanceWorld(now time.Duration) {
	defer func() {
		if value := recover(); value != nil {
			l.run.abandon(fmt.Sprintf("the simulated cluster panicked, which is a bug in Quipu: %v\n\n%s", value, debug.Stack()))
		}
	}()
	l.world.RunFor(now - l.world.Now())
	for _, f := range l.posted {
		f()
	}
	if l.ended {
		l.world.Close()
	} else {
		l.world.RunFor(0)
	}
}

// afterStep has f called inside the bubble, for a caller inside the world.
func (l *loop) afterStep(f func()) { l.wakeUps = append(l.wakeUps, f) }

// wakeAfter has the next step be the first that comes after a time.
func (l *loop) wakeAfter(at time.Duration) {
	l.wakeAt = at.Truncate(stepTime) + stepTime
	l.timer.Reset(l.wakeAt - time.Since(l.began))
}

// post has the next step call f. The caller holds the mutex. A timer of a bubble must not be touched from
// outside it, which is why this may refuse.
func (l *loop) post(f func()) error {
	switch {
	case l.ended:
		return errEnded
	case outsideBubble():
		return errOutside
	}
	l.posted = append(l.posted, f)
	if now := time.Since(l.began); l.wakeAt > now+stepTime {
		l.wakeAfter(now)
	}
	return nil
}

// call runs straight-line code in the world, and waits for it.
func (l *loop) call(body func(*world.Task) error) error {
	result := make(chan error, 1)
	l.mutex.Lock()
	err := l.post(func() {
		l.spawn(func(task *world.Task) {
			err := body(task)
			l.afterStep(func() { result <- err })
		})
	})
	l.mutex.Unlock()
	if err != nil {
		return err
	}
	select {
	case err = <-result:
		return err
	case <-l.stopped:
		return errEnded
	}
}

// spawn starts a task, from inside the world.
func (l *loop) spawn(body func(*world.Task)) { l.world.Go("simtest", body) }

// stop has a last step call f and close the world, and waits for that.
func (l *loop) stop(f func()) {
	l.mutex.Lock()
	_ = l.post(f) // Only the bubble's main goroutine stops the loop, and only once.
	l.ended = true
	l.mutex.Unlock()
	<-l.stopped
}

// waitUntil waits for a condition, and reports false if the limit comes first.
func waitUntil(task *world.Task, limit time.Duration, condition func() bool) bool {
	for end := task.Now() + limit; !condition(); task.Sleep(pollInterval) {
		if task.Now() >= end {
			return false
		}
	}
	return true
}

// awaitIn waits for a condition that is sure to come in a sound cluster.
func awaitIn(task *world.Task, what string, condition func() bool) error {
	if !waitUntil(task, awaitTimeout, condition) {
		return fmt.Errorf("waited %v for %s", awaitTimeout, what)
	}
	return nil
}
