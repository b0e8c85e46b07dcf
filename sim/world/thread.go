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

// thread is a coroutine that runs one body after another. Threads are reused,
// since a run has thousands of jobs and a new stack costs more than most of them.
type thread struct {
	next  func() (struct{}, bool)
	stop  func()
	yield func(struct{}) bool
	// body is nil while the thread is idle.
	body    func()
	running bool
	// task is the task whose body this is, unless it is a job.
	task *Task
}

type threads struct {
	all, idle []*thread
	// current is the thread that has control, or nil if the world itself has.
	current *thread
}

// prepare gives body a thread. It begins at the first resume.
func (ts *threads) prepare(body func()) *thread {
	var t *thread
	if last := len(ts.idle) - 1; last >= 0 {
		t, ts.idle = ts.idle[last], ts.idle[:last]
	} else {
		t = &thread{}
		t.next, t.stop = iter.Pull(t.serve)
		ts.all = append(ts.all, t)
	}
	t.body, t.task = body, nil
	return t
}

func (t *thread) serve(yield func(struct{}) bool) {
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
func (ts *threads) resume(t *thread) (finished bool) {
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
func (t *thread) suspend() {
	if !t.yield(struct{}{}) {
		panic(killed{})
	}
}

// kill unwinds a suspended thread. A running one is left to finish.
func (ts *threads) kill(t *thread) {
	if t.running {
		return
	}
	outer := ts.current
	ts.current = t
	defer func() { ts.current = outer }()
	t.stop()
}

func (ts *threads) close() {
	// A task that is unwound may start another in a deferred call.
	for len(ts.all) > 0 {
		t := ts.all[0]
		ts.all, ts.idle = ts.all[1:], nil
		ts.kill(t)
	}
}
