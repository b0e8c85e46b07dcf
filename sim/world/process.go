package world

import (
	"math"
	"slices"
	"time"

	"quipu/core/base/assert"
	"quipu/core/env"
	"quipu/disk/simdisk"
	"quipu/net/simnet"
)

// maxSoon bounds the functions put off in one turn. More means that Soon is
// calling itself without end, which would hang a real node.
const maxSoon = 1_000_000

// process is one run of a program: its event loop, its clock and its jobs.
type process struct {
	machine *Machine
	world   *World
	stack   *simnet.Stack
	fs      env.FS
	dead    bool

	// These wait for a turn, which runs inbox and timers in either order, then soon, then afterTurn.
	inbox, timers, soon, afterTurn []func()
	// turnScheduled is set while a turn is scheduled or running.
	turnScheduled          bool
	busyUntil, pausedUntil time.Duration
	// runTurnFunc is the method runTurn, bound once to spare an allocation each time.
	runTurnFunc func()

	jobs []*job
	// unfinishedJobs also counts those whose result has yet to reach the loop.
	unfinishedJobs int
	// runningJob is the job that has control, if any.
	runningJob *job
}

func newProcess(m *Machine) *process {
	p := &process{machine: m, world: m.world}
	p.runTurnFunc = p.runTurn
	p.stack = m.host.Attach(p)
	p.fs = m.disk.Mount(p.awaitDisk)
	return p
}

func (p *process) end() {
	p.dead = true
	for _, j := range p.jobs {
		p.world.coroutines.kill(j.coroutine)
	}
}

func (p *process) Now() time.Duration { return p.world.now }
func (p *process) Wall() int64        { return p.machine.Wall() }
func (p *process) Post(f func())      { p.enqueue(&p.inbox, f) }
func (p *process) Soon(f func())      { p.enqueue(&p.soon, f) }
func (p *process) AfterTurn(f func()) { p.enqueue(&p.afterTurn, f) }

type timer struct{ run func() }

func (t *timer) Stop() { t.run = nil }

func (t *timer) fire() {
	if t.run != nil {
		t.run()
	}
}

func (p *process) After(d time.Duration, f func()) env.Timer {
	t := &timer{run: f}
	p.world.After(d, func() {
		if t.run != nil {
			p.enqueue(&p.timers, t.fire)
		}
	})
	return t
}

func (p *process) enqueue(list *[]func(), f func()) {
	if !p.dead {
		*list = append(*list, f)
		p.scheduleTurn()
	}
}

func (p *process) scheduleTurn() {
	if !p.turnScheduled {
		p.turnScheduled = true
		p.world.After(p.busyUntil-p.world.now, p.runTurnFunc)
	}
}

// deferIfPaused reschedules f and reports true if the process is paused.
func (p *process) deferIfPaused(f func()) bool {
	if p.pausedUntil > p.world.now {
		p.world.After(p.pausedUntil-p.world.now, f)
	}
	return p.pausedUntil > p.world.now
}

// runTurn is one turn of the event loop. The next can begin only after about TurnTime, and events pile up meanwhile.
func (p *process) runTurn() {
	if p.dead || p.deferIfPaused(p.runTurnFunc) {
		return
	}
	// After a pause it matters whether the timeouts or the late messages come first.
	first, second := &p.inbox, &p.timers
	if len(p.inbox) > 0 && len(p.timers) > 0 && p.machine.rand.IntN(2) == 0 {
		first, second = second, first
	}
	p.runWaiting(first)
	p.runWaiting(second)
	for count := 0; len(p.soon) > 0 && !p.dead; {
		if count += p.runWaiting(&p.soon); count > maxSoon {
			assert.Failf("a turn ends: over %d functions were put off with Soon in this one", maxSoon)
		}
	}
	p.runWaiting(&p.afterTurn)
	p.busyUntil = p.world.now + jitter(p.machine.rand, p.machine.TurnTime)
	p.turnScheduled = false
	if len(p.inbox)+len(p.soon)+len(p.afterTurn) > 0 {
		p.scheduleTurn()
	}
	if !p.dead && p.machine.AfterTurn != nil {
		p.machine.AfterTurn()
	}
}

// runWaiting runs the functions that are in the list now, and counts them.
func (p *process) runWaiting(list *[]func()) int {
	count := len(*list)
	for i := 0; i < count && !p.dead; i++ {
		(*list)[i]()
	}
	*list = slices.Delete(*list, 0, count)
	return count
}

type job struct {
	coroutine *coroutine
	// step runs the job up to its next file operation.
	step func()
	// due is when the operation that it sleeps in is over.
	due time.Duration
}

// Run implements [env.Disk]. The work runs on a coroutine, which sleeps before each file operation.
func (p *process) Run(work func(env.FS), done func()) {
	if p.dead {
		return
	}
	j := &job{coroutine: p.world.coroutines.acquire(func() { work(p.fs) })}
	j.step = func() {
		if p.dead || p.world.now < j.due || p.deferIfPaused(j.step) {
			return
		}
		p.runningJob = j
		finished := p.world.coroutines.resume(j.coroutine)
		p.runningJob = nil
		if finished {
			j.due = math.MaxInt64
			p.jobs = slices.DeleteFunc(p.jobs, func(other *job) bool { return other == j })
			p.world.After(jitter(p.machine.rand, p.machine.TurnTime), func() { p.Post(func() { p.unfinishedJobs--; done() }) })
		}
	}
	p.jobs = append(p.jobs, j)
	p.unfinishedJobs++
	p.world.After(jitter(p.machine.rand, p.machine.TurnTime), j.step)
}

// awaitDisk puts the running job to sleep for as long as an operation takes.
// The network reads sections outside any job, and does not wait.
func (p *process) awaitDisk(kind simdisk.Operation) {
	if p.runningJob == nil {
		return
	}
	usual := p.machine.DiskTime
	if kind == simdisk.Sync {
		usual *= 10
	}
	if p.machine.DiskFrozen && kind&(simdisk.Write|simdisk.Sync|simdisk.Name) != 0 {
		usual = time.Hour
	}
	j := p.runningJob
	if kind == simdisk.Sync && p.machine.SyncTime > 0 && !p.machine.DiskFrozen {
		p.resumeJobAfter(j, p.machine.SyncTime)
	} else {
		p.resumeJobAfter(j, jitter(p.machine.rand, usual))
	}
	j.coroutine.suspend()
}

func (p *process) resumeJobAfter(j *job, d time.Duration) {
	j.due = p.world.timeAfter(d)
	p.world.After(d, j.step)
}
