package sim

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"quipu/core/base/feature"
	"quipu/core/base/ids"
	"quipu/core/base/settings"
	"quipu/core/cluster/meta"
	"quipu/sim/workload"
)

// reassignmentShare is the share of clusters whose replicas an operator moves during the faults.
const reassignmentShare = 0.3

// reassignmentMarks are the moments of a move at which a fault is most likely to matter.
var reassignmentMarks = []string{
	"meta: a move begins", "meta: a move ends", "meta: a move is cancelled or given another goal",
	"meta: a move takes away the leader's replica", "meta: a node is given a replica that it once had", markExpandsISR,
}

// drawReassignments may add a mover to a plan that is otherwise complete, and faults aimed at its work.
func drawReassignments(d dice, plan *Plan, t timeouts) {
	if plan.Nodes == 1 || !d.chance(reassignmentShare) {
		return
	}
	plan.Racks = oneOf(d, 0, 0, 2, 3)
	drawNewMachines(d, plan)
	var mover workload.ReassignerOptions
	// Lowering the factor lowers what is promised, and could leave only a copy
	// that was destroyed while there were others to spare.
	mover.ChangesReplicationFactor = (plan.Nodes <= 3 || d.chance(0.5)) && !hasFaultOfKind(plan.Faults, append([]Kind{Flip, SyncError}, dataDirFaults...)...)
	mover.RemovesNode = plan.Nodes > plan.Voters && d.chance(0.4)
	plan.Workload.AddReassigner(d.Rand, mover)
	plan.Settings["leader.imbalance.check.interval.seconds"] = "1"

	drawer := &faultDrawer{dice: d, plan: plan, timeouts: t}
	for range min(len(plan.Faults), d.IntN(4)) {
		drawer.partition = d.IntN(16)
		f := drawer.drawFault(oneOf(d, Crash, PowerLoss, PowerLoss, Stop, Pause, Isolate), oneOf(d, Same, Leader, Follower, Outsider, AnyNode))
		f.After = d.duration(0, time.Duration(plan.Duration))
		drawer.waitForMark(&f, oneOf(d, reassignmentMarks...))
		plan.Faults = append(plan.Faults, f)
	}
	if mover.RemovesNode { // only a node that seems dead can be removed
		plan.Faults = append(plan.Faults, Fault{
			Kind: oneOf(d, Stop, Crash, Isolate, Refuse), Target: Role(HostName(plan.Nodes)), After: plan.Duration / 2, For: plan.Duration / 3,
		})
	}
}

// drawNewMachines may have a learner join when the cluster is already at work, and
// may replace voters one after another.
func drawNewMachines(d dice, plan *Plan) {
	if plan.Nodes > plan.Voters && d.chance(0.4) {
		plan.Faults = append(plan.Faults, Fault{Kind: Crash, Target: Role(HostName(plan.Nodes)), For: d.duration(time.Second, time.Duration(plan.Duration)/2)})
	}
	if plan.Voters > 1 && d.chance(0.2) {
		blows := make([]Fault, 2+d.IntN(3))
		for i := range blows {
			blows[i] = Fault{
				Kind: Wipe, Target: oneOf(d, Controller, Role(HostName(1+d.IntN(plan.Voters)))),
				After: d.duration(0, 3*time.Second), For: d.duration(0, 500*time.Millisecond),
			}
		}
		plan.Faults = append(plan.Faults, chain(blows))
	}
}

// allVote is what an operator waits for between two replacements: every voter is
// up to date, and has stored the record that gave it its vote as committed.
func (r *run) allVote() bool {
	return !slices.ContainsFunc(r.nodes[:r.plan.Voters], func(n *node) bool {
		return !n.Up() || n.mendFolder != nil || n.votingSince == 0 || n.applied == n.votingSince || n.applied != r.replicas.LatestMetadata().Applied
	})
}

// settings are the plan's, with the node's rack and release.
func (n *node) settings() *settings.Node {
	own := *n.run.settings
	if racks := n.run.plan.Racks; racks > 0 {
		own.Rack = fmt.Sprint("rack-", 1+(int(n.id)-1)%racks)
	}
	if n.upgraded {
		own.MaxFeatureLevel = int(feature.Highest)
	}
	return &own
}

func openRacks(image *meta.Image) (racks map[ids.Node]string) {
	for _, n := range image.Nodes() {
		if n.Rack != "" && n.Available() && !image.Cordoned(n.ID) {
			if racks == nil {
				racks = map[ids.Node]string{}
			}
			racks[n.ID] = n.Rack
		}
	}
	return racks
}

func hasFaultOfKind(faults []Fault, kinds ...Kind) bool {
	return slices.ContainsFunc(faults, func(f Fault) bool { return slices.Contains(kinds, f.Kind) || hasFaultOfKind(f.Then, kinds...) })
}

// wasRemoved excuses the exit of a node that the metadata has indeed put out.
func (n *node) wasRemoved(err error) bool {
	if !errors.Is(err, meta.ErrUnregistered) {
		return false
	}
	_, removed := n.broker.View().Image.UnregisteredEpochs[n.id]
	return removed
}

// leftover names a replica that a move has taken off a node, and whose records are
// still there. A disk that has failed is excused until its node next starts.
func (r *run) leftover() string {
	for _, p := range r.replicas.LatestMetadata().Partitions {
		for _, n := range r.nodes {
			if !slices.Contains(p.Replicas, n.id) && !n.diskFailed && len(n.storage.Segments(p.ID)) > 0 {
				return fmt.Sprintf("node %d still has files of %s, whose replicas are %v", n.id, p.Name, p.Replicas)
			}
		}
	}
	return ""
}
