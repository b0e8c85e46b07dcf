package loop_test

import (
	"testing"

	"github.com/google/go-cmp/cmp"

	"quipu/core/env"
	"quipu/node/internal/loop"
)

// countingDisk runs each job on a goroutine of its own.
type countingDisk struct {
	loop *loop.Loop
	jobs int
}

func (d *countingDisk) Run(job func(env.FS), done func()) {
	d.jobs++
	go func() {
		job(nil)
		d.loop.Post(done)
	}()
}

func TestATurnsShortJobsShareAJobUpToALimit(t *testing.T) {
	l := loop.New()
	below := &countingDisk{loop: l}
	disk := l.GroupShortJobs(below).(env.ShortJobRunner)
	var got []int
	var startTurn func(sizes ...int)
	startTurn = func(sizes ...int) {
		if len(sizes) == 0 {
			l.Stop()
			return
		}
		left := sizes[0]
		for range left {
			runs := 0
			disk.RunShort(func(env.FS) { runs++ }, func() {
				if runs != 1 {
					t.Errorf("a job had run %d times when it was done", runs)
				}
				if left--; left == 0 {
					got, below.jobs = append(got, below.jobs), 0
					startTurn(sizes[1:]...)
				}
			})
		}
	}
	l.Post(func() { startTurn(1, 64, 65, 200, 3) })
	l.Run()
	if diff := cmp.Diff([]int{1, 1, 2, 4, 1}, got); diff != "" {
		t.Error(diff)
	}
}
