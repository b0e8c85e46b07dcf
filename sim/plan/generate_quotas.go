package plan

import "time"

const (
	// quotaShare is the share of clusters with quotas, and rackShare that of those whose consumers give a rack.
	quotaShare, rackShare = 0.06, 0.1
	// subjectShare is the share of runs that test conformance on each of the two.
	subjectShare = 0.04
)

// rackMarks are the moments of reading from a follower at which a fault is most likely to matter.
var rackMarks = []string{"fetch: a leader sends a consumer to a follower", "replica: a follower sends its readers back to the leader"}

// drawQuotas may hold some clients to quotas. A cluster at the first feature level has none.
func drawQuotas(d rng, plan *Plan) {
	if d.chance(subjectShare) {
		plan.Conformance = "quotas"
	}
	if d.chance(quotaShare) && plan.Settings["max.feature.level"] == "" {
		plan.Workload.AddQuotas(d.Rand)
		settingsDrawer{d, plan.Settings}.set("quota.window.num", "", "1", "2", "2")
	}
}

// drawRacks may have consumers read from followers in their racks, and add faults that part those from their leaders.
func drawRacks(d rng, plan *Plan, t timeouts) {
	if d.chance(subjectShare) {
		plan.Conformance = "followers"
	}
	if plan.Nodes == 1 || !d.chance(rackShare) {
		return
	}
	if plan.Racks == 0 {
		plan.Racks = oneOf(d, 2, 3, 3)
	}
	plan.Workload.AddRacks(d.Rand, plan.Racks)
	drawer := &faultDrawer{rng: d, plan: plan, timeouts: t}
	for range min(len(plan.Faults), d.IntN(3)) {
		drawer.partition = d.IntN(16)
		f := drawer.drawFault(oneOf(d, Crash, Pause, Isolate), oneOf(d, Same, Leader, Follower, Follower))
		f.After = d.duration(0, time.Duration(plan.Duration))
		drawer.waitForMark(&f, oneOf(d, rackMarks...))
		plan.Faults = append(plan.Faults, f)
	}
}
