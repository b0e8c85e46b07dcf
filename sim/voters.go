package sim

import (
	"quipu/core/base/guard"
	"quipu/invariants/expiry"
	"quipu/sim/voters"
	"quipu/sim/world"
)

// playRunbook grows or recovers another cluster, in a world of its own, whose hash is added to the run's.
func (r *run) playRunbook() {
	if r.failed() || r.plan.Runbook == "" {
		return
	}
	w := world.New(r.plan.Seed)
	defer w.Close()
	if r.world.Tracing() {
		r.world.Tracef("checker", "an operator follows the runbook %q on a new cluster", r.plan.Runbook)
		w.OnTrace(func(e world.TraceEntry) { r.world.Tracef("runbook", "%v %s: %s", w.Now(), e.Who, e.Text) })
	}
	marks := r.watcher.Counts().Marks
	task := voters.Start(w, r.plan.Runbook, r.without, func(mark *guard.Mark) { marks[mark.Name]++ }, r.report)
	w.RunUntil(func() bool { return r.failed() || task.Done() }, expiry.Never)
	r.world.Digest([]byte(w.Hash()))
	r.result.Counts["runbooks_"+r.plan.Runbook]++
	r.checked(CheckRunbook, voters.PromiseKeepsMajority, voters.PromiseGoesOn, voters.PromiseOneCluster, voters.PromiseKeepsRecords, voters.PromiseNewNumbers, voters.PromiseKeptOut)
}
