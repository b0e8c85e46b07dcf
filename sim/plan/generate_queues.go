package plan

import "time"

// queueShare is the share of clusters that have a share group.
const queueShare = 0.12

// queueMarks are the moments of a share group at which a fault is most likely to matter.
var queueMarks = []string{
	"share: a leader loads the state of an earlier one", "share: an acquisition lock expired", "share: a record's last delivery is alone",
	"share: a session closed with its connection", "share: a write of a share-partition's state is sent again",
}

// drawQueue may add a share group, and faults that part its leaders from its coordinator. A cluster at the first feature level has none.
func drawQueue(d rng, plan *Plan, t timeouts) {
	if !d.chance(queueShare) || plan.Settings["max.feature.level"] != "" {
		return
	}
	plan.Workload.AddQueue(d.Rand)
	settingsDrawer{d, plan.Settings}.set("group.share.partition.max.waiting.records", "", "", "", "20")
	drawer := &faultDrawer{rng: d, plan: plan, timeouts: t}
	for range min(len(plan.Faults), d.IntN(4)) {
		drawer.partition = d.IntN(16)
		f := drawer.drawFault(oneOf(d, Crash, PowerLoss, Pause, Isolate, Isolate), oneOf(d, Same, Leader, Leader, AnyNode))
		f.After = d.duration(0, time.Duration(plan.Duration))
		drawer.waitForMark(&f, oneOf(d, queueMarks...))
		plan.Faults = append(plan.Faults, f)
	}
}

// ClockSkew is how far the plan's faults can take a node's clock from the true time of day.
func (p *Plan) ClockSkew() time.Duration { return clockJumps(p.Faults) }
