package loop

import "quipu/core/env"

const (
	// spareRunners stand by for the goroutine that has the loop, so that an fsync and a write can both be run this way.
	spareRunners = 2
	// maxSendsBeforeJob is one for each of two followers. More take longer than waking a worker, which then runs beside them.
	maxSendsBeforeJob = 2
)

// WorkerDisk is a disk whose jobs can also run on a goroutine that is not its own.
type WorkerDisk interface {
	env.Disk
	// Worker returns a function with which one goroutine runs jobs.
	Worker() func(job func(env.FS))
}

// RunJobsWhenIdle returns a disk on which a turn's first job is run by the loop's own goroutine, if that would
// otherwise sleep. It spares a wake-up for the job and one for its result. The loop still never blocks:
// an event that comes meanwhile wakes a spare goroutine, which takes the loop over. Call it before Run.
func (l *Loop) RunJobsWhenIdle(disk WorkerDisk) env.Disk {
	l.held.disk = disk
	return &l.held
}

// heldJob keeps a turn's first job back until the turn ends.
type heldJob struct {
	disk WorkerDisk
	job  func(env.FS)
	done func()
}

// Run implements [env.Disk].
func (h *heldJob) Run(job func(env.FS), done func()) {
	if h.job == nil {
		h.job, h.done = job, done
	} else {
		h.disk.Run(job, done)
	}
}

// handOver gives the held job, if there is one, to the disk's own workers.
func (h *heldJob) handOver() {
	if h.job != nil {
		h.disk.Run(h.job, h.done)
		h.job, h.done = nil, nil
	}
}

// startHeldJob runs the held job here, or gives it to the disk if the loop has more to do or no
// goroutine to spare. It reports whether this goroutine still has the loop.
func (l *Loop) startHeldJob(runHere func(func(env.FS))) (hasLoop bool) {
	job, done := l.held.job, l.held.done
	if job == nil {
		return true
	}
	l.held.job, l.held.done = nil, nil
	l.mu.Lock()
	idle := len(l.inbox) == 0 && l.waiting > 0 && !l.stopped
	l.sleeping = idle
	l.mu.Unlock()
	if !idle {
		l.held.disk.Run(job, done)
		return true
	}
	runHere(job)
	l.mu.Lock()
	defer l.mu.Unlock()
	l.inbox = append(l.inbox, done)
	if hasLoop, l.sleeping = l.sleeping, false; !hasLoop {
		l.waiting++
	}
	return hasLoop
}
