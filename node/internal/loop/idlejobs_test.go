package loop_test

import (
	"runtime"
	"sync/atomic"
	"testing"
	"testing/synctest"

	"quipu/core/env"
	"quipu/node/internal/loop"
)

func (*countingDisk) Worker() func(func(env.FS)) { return func(job func(env.FS)) { job(nil) } }

func TestAnIdleLoopRunsItsJobsItself(t *testing.T) {
	l := loop.New()
	below := &countingDisk{loop: l}
	disk, runs := l.RunJobsWhenIdle(below), 0
	job := func(env.FS) { runs++ }
	l.Post(func() { disk.Run(job, func() { disk.Run(job, l.Stop) }) })
	if l.Run(); runs != 2 || below.jobs != 0 {
		t.Errorf("%d jobs ran, and %d on the disk's workers; want 2 and 0", runs, below.jobs)
	}
}

func TestJobsThatHangNeverHoldUpTheLoop(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const jobs = 10
		l := loop.New()
		disk, hang := l.RunJobsWhenIdle(&countingDisk{loop: l}), make(chan struct{})
		var started, ended atomic.Int32
		go l.Run()
		for i := range int32(jobs) {
			l.Post(func() { disk.Run(func(env.FS) { started.Add(1); <-hang }, func() { ended.Add(1) }) })
			if synctest.Wait(); started.Load() != i+1 {
				t.Errorf("job %d did not start while the others hung", i)
			}
		}
		close(hang)
		if synctest.Wait(); ended.Load() != jobs {
			t.Errorf("%d of %d jobs were done", ended.Load(), jobs)
		}
		l.Post(l.Stop)
	})
}

func TestOneGoroutineHasTheLoopAtATime(t *testing.T) {
	const chains, jobs = 3, 20_000
	l := loop.New()
	disk := l.RunJobsWhenIdle(&countingDisk{loop: l})
	var inside atomic.Int32
	var next func()
	calls := 0
	next = func() {
		if inside.Add(1) != 1 {
			t.Error("two events ran at once")
		}
		runtime.Gosched()
		if calls++; calls <= jobs {
			disk.Run(func(env.FS) { runtime.Gosched() }, next)
		} else if calls == jobs+chains {
			l.Stop()
		}
		inside.Add(-1)
	}
	for range chains {
		l.Post(next)
	}
	l.Run() // never returns if an event is lost
}
