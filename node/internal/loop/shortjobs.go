package loop

import "quipu/core/env"

// maxGroupJobs bounds how long a short job waits for others, and lets a turn with many use several processors.
const maxGroupJobs = 64

// GroupShortJobs returns a disk that is an [env.ShortJobRunner]. It runs one turn's short jobs as one job.
//
// On workers of their own, the appends of one turn would end in different turns. The first would then start
// an fsync of the write-ahead log and a message to each follower, and the others would need a second of each.
func (l *Loop) GroupShortJobs(disk env.Disk) env.Disk { return &groupingDisk{Disk: disk, loop: l} }

type groupingDisk struct {
	env.Disk
	loop *Loop
	// filling takes this turn's short jobs. It is nil until there is one.
	filling *jobGroup
	// spare are groups that have ended, so that a steady stream of jobs allocates nothing.
	spare []*jobGroup
}

type jobGroup struct {
	disk  *groupingDisk
	jobs  []func(env.FS)
	dones []func()

	// Method values, made once.
	startFunc, doneFunc func()
	runFunc             func(env.FS)
}

// RunShort implements [env.ShortJobRunner].
func (d *groupingDisk) RunShort(job func(env.FS), done func()) {
	if d.filling == nil || len(d.filling.jobs) == maxGroupJobs {
		d.filling = d.emptyGroup()
		d.loop.Soon(d.filling.startFunc)
	}
	d.filling.jobs, d.filling.dones = append(d.filling.jobs, job), append(d.filling.dones, done)
}

func (d *groupingDisk) emptyGroup() (g *jobGroup) {
	if n := len(d.spare); n > 0 {
		g, d.spare = d.spare[n-1], d.spare[:n-1]
		return g
	}
	g = &jobGroup{disk: d}
	g.startFunc, g.runFunc, g.doneFunc = g.start, g.run, g.complete
	return g
}

func (g *jobGroup) start() {
	if g.disk.filling == g {
		g.disk.filling = nil
	}
	g.disk.Run(g.runFunc, g.doneFunc)
}

func (g *jobGroup) run(fs env.FS) {
	for _, job := range g.jobs {
		job(fs)
	}
}

func (g *jobGroup) complete() {
	runAll(&g.dones)
	clear(g.jobs)
	g.jobs, g.disk.spare = g.jobs[:0], append(g.disk.spare, g)
}
