package sim

import (
	"time"

	"quipu/sim/conformance"
	"quipu/sim/workload"
	"quipu/sim/world"
)

func (r *run) checkConformance() {
	for _, subject := range r.plan.Subjects() {
		r.checkSubject(subject)
	}
}

// checkSubject tests one in a cluster without faults. That gets a world of its own, whose hash is added to the run's.
func (r *run) checkSubject(subject string) {
	if r.failed() {
		return
	}
	w := world.New(r.plan.Seed)
	defer w.Close()
	if r.world.Tracing() {
		w.OnTrace(func(e world.TraceEntry) {
			r.world.Tracef("no-faults", "%v %s: %s", e.At.Round(time.Microsecond), e.Who, e.Text)
		})
	}
	result := conformance.Run(w, subject, r.without)
	r.world.Digest([]byte(w.Hash()))
	for api, count := range result.Judged {
		r.result.Counts[workload.JudgedCount(api)] += count
	}
	r.report(result.Violation)
	r.checked(CheckConformance, conformance.PromiseExact, conformance.PromisePrompt, conformance.PromiseDue, conformance.PromiseQuota,
		conformance.PromiseTold, conformance.PromiseForgets, conformance.PromiseDisk)
}
