package world

import (
	"math/rand/v2"
	"slices"
	"time"

	"quipu/net/simnet"
)

// Task is a client written as straight-line code. Whenever it waits, the rest
// of the world runs.
type Task struct {
	*clientHost
	coroutine *coroutine
	finished  bool
}

// clientHost is what the tasks on one host share. Its loop takes no time.
type clientHost struct {
	world *World
	name  string
	rand  *rand.Rand
	stack *simnet.Stack
}

func (h *clientHost) Post(f func())      { h.world.After(0, f) }
func (h *clientHost) AfterTurn(f func()) { h.world.After(0, f) }

// Go starts a task on the host of that name, which must not be a machine's.
func (w *World) Go(name string, body func(*Task)) *Task {
	h := w.clients[name]
	if h == nil {
		h = &clientHost{world: w, name: name, rand: w.Rand("client " + name)}
		h.stack = w.network.Host(name).Attach(h)
		w.clients[name] = h
	}
	t := &Task{clientHost: h}
	t.coroutine = w.coroutines.acquire(func() {
		body(t)
		t.finished = true
	})
	t.coroutine.task = t
	w.After(0, t.resume)
	return t
}

// Go starts another task on the same host.
func (t *Task) Go(body func(*Task)) *Task { return t.world.Go(t.name, body) }

// ShowCertificate has the task's host show a certificate of that subject on its connections.
func (t *Task) ShowCertificate(subject string) { t.stack.Subject = subject }

// World is the world that the task lives in.
func (t *Task) World() *World { return t.world }

// Name is the name of the task's host.
func (t *Task) Name() string { return t.name }

// Now is the time since the world began.
func (t *Task) Now() time.Duration { return t.world.now }

// Wall is the time of day in Unix milliseconds.
func (t *Task) Wall() int64 { return t.world.Wall() }

// Rand is the random stream of the task's host.
func (t *Task) Rand() *rand.Rand { return t.rand }

// Done reports whether the task has returned.
func (t *Task) Done() bool { return t.finished }

func (t *Task) resume() { t.world.coroutines.resume(t.coroutine) }

// Sleep waits for d.
func (t *Task) Sleep(d time.Duration) {
	t.world.After(d, t.resume)
	t.coroutine.suspend()
}

// Signal wakes the tasks that wait for it. The zero value is ready for use.
type Signal struct{ waiters []*waiter }

type waiter struct {
	task     *Task
	notified bool
}

// Wait waits for the signal's next Notify, and reports false if timeout passes first.
func (t *Task) Wait(s *Signal, timeout time.Duration) bool {
	w := &waiter{task: t}
	s.waiters = append(s.waiters, w)
	t.world.After(timeout, func() {
		if !w.notified {
			s.waiters = slices.DeleteFunc(s.waiters, func(other *waiter) bool { return other == w })
			t.resume()
		}
	})
	t.coroutine.suspend()
	return w.notified
}

// Notify wakes every task that is waiting now.
func (s *Signal) Notify() {
	for _, w := range s.waiters {
		w.notified = true
		w.task.world.After(0, w.task.resume)
	}
	s.waiters = s.waiters[:0]
}
