package plan

import "time"

// mirrorShare is the share of clusters in which a topic is imported.
const mirrorShare = 0.06

// mirrorMarks are the moments of an import at which a fault is most likely to matter.
var mirrorMarks = []string{"import: a chunk has a gap", "import: a leader epoch begins in a gap", "import: the log's start follows the source's", "log: a follower copied a gap"}

// drawMirror may add a copy of a topic with its importers, and faults for them. A cluster at the first feature level has none.
func drawMirror(d rng, plan *Plan, t timeouts) {
	if !d.chance(mirrorShare) || plan.Settings["max.feature.level"] != "" {
		return
	}
	plan.Workload.AddMirror(d.Rand)
	drawer := &faultDrawer{rng: d, plan: plan, timeouts: t}
	for range min(len(plan.Faults), d.IntN(4)) {
		drawer.partition = d.IntN(16)
		f := drawer.drawFault(oneOf(d, Crash, PowerLoss, PowerLoss, Isolate), oneOf(d, Same, Same, Same, AnyNode))
		f.After = d.duration(0, time.Duration(plan.Duration))
		drawer.waitForMark(&f, oneOf(d, mirrorMarks...))
		plan.Faults = append(plan.Faults, f)
	}
}
