package plan

import (
	"slices"
	"time"

	"quipu/sim/voters"
	"quipu/sim/workload"
)

const (
	// promoterShare is the share of the clusters that can have one in which a client changes the voters.
	promoterShare = 0.2
	// runbookShare is the share of seeds that end with a runbook.
	runbookShare = 0.05
)

// runbooks are the values of [Plan.Runbook].
var runbooks = []string{voters.Grow, voters.Recover}

// voterMarks are the moments of a change of the voters at which a fault is most likely to matter.
var voterMarks = []string{
	"meta: a change of the voters begins", "meta: a new folder takes over its node's vote", "meta: a voter becomes a learner", "meta: an internal topic gains replicas",
}

// drawVoterChanges may add a client that promotes and demotes nodes, with faults that wait for its work. The plan
// must have nothing that counts on the first voters: no fault that costs a vote, and no later phase that needs a majority.
func drawVoterChanges(d rng, plan *Plan, t timeouts) {
	if d.chance(runbookShare) {
		plan.Runbook = oneOf(d, runbooks...)
	}
	countsOnVoters := plan.Old || plan.Counters || plan.Large > 0 || plan.Timed != "" || plan.Settings["max.feature.level"] != "" ||
		hasFaultOfKind(plan.Faults, Wipe, LoseMeta, CutRaft, FlipRaft, OldFolder, SoleVoter, Neglect) ||
		slices.ContainsFunc(plan.Workload.Clients, func(c workload.Client) bool { return c.Kind == "mover" })
	if plan.Nodes == 1 || countsOnVoters || !d.chance(promoterShare) {
		return
	}
	plan.Workload.AddPromoter(d.Rand)
	drawer := &faultDrawer{rng: d, plan: plan, timeouts: t}
	for range min(len(plan.Faults), d.IntN(4)) {
		f := drawer.drawFault(oneOf(d, Crash, PowerLoss, Pause, Isolate), oneOf(d, Same, Same, Controller, AnyNode))
		f.After = d.duration(0, time.Duration(plan.Duration))
		drawer.waitForMark(&f, oneOf(d, voterMarks...))
		plan.Faults = append(plan.Faults, f)
	}
}
