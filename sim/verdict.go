package sim

import (
	"slices"

	"quipu/sim/client"
	"quipu/sim/timing"
)

// Check names one of the checks of a run.
type Check string

// The checks, in the order in which a run comes to them.
const (
	CheckReplicas     Check = "replicas"
	CheckRaft         Check = "raft"
	CheckCoordinators Check = "coordinators"
	CheckProgress     Check = "progress"
	CheckConvergence  Check = "convergence"
	CheckHistories    Check = "histories"
	CheckAging        Check = "aging"
	CheckStop         Check = "stop"
	CheckTiming       Check = "timing"
	CheckOfflineTools Check = "offline_tools"
	CheckReleased     Check = "released"
	CheckRunbook      Check = "runbook"
	CheckConformance  Check = "conformance"
)

// checked lists a check as made, unless a violation other than of its own promises has ended the run first.
func (r *run) checked(check Check, own ...string) {
	if v := r.result.Violation; (v == nil || slices.Contains(own, v.Promise)) && !slices.Contains(r.result.Checked, check) {
		r.result.Checked = append(r.result.Checked, check)
	}
}

// maxTimedPartitions is the most that a cluster may have for a timed fault, whose times leave no room for load.
const maxTimedPartitions = 40

// checkTiming starts the stopped nodes again for the plan's timed fault, if it has one, and stops them afterwards.
func (r *run) checkTiming() {
	latest := r.checker.LatestMetadata()
	if r.failed() || r.plan.Timed == "" || latest.InitialFeatureLevel || len(latest.Partitions) > maxTimedPartitions {
		return
	}
	timing.Run{
		Plan: r.plan, Cluster: r.cluster, Watcher: r.watcher, Faults: r.faults, WhyNotConverged: r.whyNotConverged, Report: r.report, Failed: r.failed,
		Client: client.Options{Brokers: r.cluster.BootstrapServers(), Login: loginFor(r.settings), Observe: r.observeRequest},
	}.Play()
	r.checked(CheckTiming, timing.PromiseOnTime)
	r.stopNodes()
}
