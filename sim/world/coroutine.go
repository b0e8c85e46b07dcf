package world

import (
	"fmt"
	"iter"
	"runtime/debug"
)

// Panic is a panic from a job or a task, with the stack on which it began.
type Panic struct {
	Value any
	Stack string
}

func (p *Panic) Error() string { return fmt.Sprintf("%v\n\n%s", p.Value, p.Stack) }

// killed is the panic that unwinds a thread whose process or world has ended.
type killed struct{}

// coroutine is a coroutine that runs one body after another. Threads are reused,
// since a run has thousands of jobs and a new stack costs more than most of them.
type coroutine struct {
	next  func() (struct{}, bool)
	stop  func()
	yield func(struct{}) bool
	// body is nil while the thread is idle.
	body    func()
	running bool
	// task is the task whose body this is, unless it is a job.
	task *Task
}

type coroutinePool struct {
	all, idle []*coroutine
	// current is the thread that has control, or nil if the world itself has.
	current *coroutine
}

// acquire gives body a thread. It begins at the first resume.
func (ts *coroutinePool) acquire(body func()) *coroutine {
	var t *coroutine
	if last := len(ts.idle) - 1; last >= 0 {
		t, ts.idle = ts.idle[last], ts.idle[:last]
	} else {
		t = &coroutine{}
		t.next, t.stop = iter.Pull(t.serve)
		ts.all = append(ts.all, t)
	}
	t.body, t.task = body, nil
	return t
}

func (t *coroutine) serve(yield func(struct{}) bool) {
	defer func() {
		switch value := recover().(type) {
		case nil, killed:
		default:
			panic(&Panic{Value: value, Stack: string(debug.Stack())})
		}
	}()
	t.yield = yield
	for {
		t.body()
		t.body = nil
		t.suspend()
	}
}

// resume runs the thread until it suspends itself, and reports whether its body has returned.
func (ts *coroutinePool) resume(t *coroutine) (finished bool) {
	outer := ts.current
	ts.current, t.running = t, true
	defer func() { ts.current, t.running = outer, false }()
	t.next()
	if t.body == nil {
		ts.idle = append(ts.idle, t)
	}
	return t.body == nil
}

// suspend hands control back to whoever resumed the thread.
func (t *coroutine) suspend() {
	if !t.yield(struct{}{}) {
		panic(killed{})
	}
}

// kill unwinds a suspended thread. A running one is left to finish.
func (ts *coroutinePool) kill(t *coroutine) {
	if t.running {
		return
	}
	outer := ts.current
	ts.current = t
	defer func() { ts.current = outer }()
	t.stop()
}

func (ts *coroutinePool) close() {
	// A task that is unwound may start another in a deferred call.
	for len(ts.all) > 0 {
		t := ts.all[0]
		ts.all, ts.idle = ts.all[1:], nil
		ts.kill(t)
	}
}
