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

// killed is the panic that unwinds a coroutine whose process or world has ended.
type killed struct{}

// coroutine runs one body after another. Coroutines are reused,
// since a run has thousands of jobs and a new stack costs more than most of them.
type coroutine struct {
	next  func() (struct{}, bool)
	stop  func()
	yield func(struct{}) bool
	// body is nil while the coroutine is idle.
	body    func()
	running bool
	// task is the task whose body this is, unless it is a job.
	task *Task
}

type coroutinePool struct {
	all, idle []*coroutine
	// current is the coroutine that has control, or nil if the world itself has.
	current *coroutine
}

// acquire gives body a coroutine. It begins at the first resume.
func (pool *coroutinePool) acquire(body func()) *coroutine {
	var c *coroutine
	if last := len(pool.idle) - 1; last >= 0 {
		c, pool.idle = pool.idle[last], pool.idle[:last]
	} else {
		c = &coroutine{}
		c.next, c.stop = iter.Pull(c.serve)
		pool.all = append(pool.all, c)
	}
	c.body, c.task = body, nil
	return c
}

func (c *coroutine) serve(yield func(struct{}) bool) {
	defer func() {
		switch value := recover().(type) {
		case nil, killed:
		default:
			panic(&Panic{Value: value, Stack: string(debug.Stack())})
		}
	}()
	c.yield = yield
	for {
		c.body()
		c.body = nil
		c.suspend()
	}
}

// resume runs the coroutine until it suspends itself, and reports whether its body has returned.
func (pool *coroutinePool) resume(c *coroutine) (finished bool) {
	outer := pool.current
	pool.current, c.running = c, true
	defer func() { pool.current, c.running = outer, false }()
	c.next()
	if c.body == nil {
		pool.idle = append(pool.idle, c)
	}
	return c.body == nil
}

// suspend hands control back to whoever resumed the coroutine.
func (c *coroutine) suspend() {
	if !c.yield(struct{}{}) {
		panic(killed{})
	}
}

// kill unwinds a suspended coroutine. A running one is left to finish.
func (pool *coroutinePool) kill(c *coroutine) {
	if c.running {
		return
	}
	outer := pool.current
	pool.current = c
	defer func() { pool.current = outer }()
	c.stop()
}

func (pool *coroutinePool) close() {
	// A task that is unwound may start another in a deferred call.
	for len(pool.all) > 0 {
		c := pool.all[0]
		pool.all, pool.idle = pool.all[1:], nil
		pool.kill(c)
	}
}
