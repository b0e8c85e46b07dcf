package sim

import (
	"quipu/invariants/expiry"
	"quipu/sim/aging"
	"quipu/sim/world"
)

// age takes the cluster through whichever of old age, growth and the ends of its counters the plan has.
// One that authenticates also outlasts the time for a login.
func (r *run) age() {
	if p := r.plan; r.failed() || !p.Old && !p.Counters && p.Large == 0 && loginFor(r.settings).User == "" {
		return
	}
	if r.plan.Counters || r.plan.Large > 0 { // These put records in the files, or have too many groups to follow each.
		r.watcher.Coordinators.Stop()
	}
	task := aging.Start(aging.Run{
		Plan: r.plan, Cluster: r.cluster, Faults: r.faults, Watcher: r.watcher, Login: loginFor(r.settings), Observe: r.observeRequest,
		WhyNotConverged: r.whyNotConverged, Report: r.report, Counts: r.result.Counts,
	})
	r.world.RunUntil(func() bool { return r.failed() || task.Done() }, expiry.Never)
	r.checked(CheckAging, aging.PromiseAnswers, expiry.PromiseNotEarly, expiry.PromiseInTime, expiry.PromiseStaysGone)
}

// upgradeReleasedFolder starts one more node, on a folder that the first release wrote. That belongs
// to a cluster of its own, so it gets a world of its own, whose hash is added to the run's.
func (r *run) upgradeReleasedFolder() {
	if r.failed() || r.plan.Released == "" {
		return
	}
	w := world.New(r.plan.Seed)
	defer w.Close()
	if r.world.Tracing() {
		r.world.Tracef("checker", "a new node starts on the first release's folder %q", r.plan.Released)
		w.OnTrace(func(e world.TraceEntry) { r.world.Tracef("released", "%s: %s", e.Who, e.Text) })
	}
	task := aging.StartUpgrade(w, r.plan.Released, r.without, r.report)
	w.RunUntil(func() bool { return r.failed() || task.Done() }, expiry.Never)
	r.world.Digest([]byte(w.Hash()))
	r.result.Counts["released_folders_upgraded"]++
	r.checked(CheckReleased, aging.PromiseAnswers)
}
