package sim

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"quipu/core/meta"
	"quipu/sim/workload"
)

// moverShare is the share of clusters whose replicas an operator moves during the faults.
const moverShare = 0.3

// moveMarks are the moments of a move at which a fault is most likely to matter.
var moveMarks = []string{
	"meta: a move begins", "meta: a move ends", "meta: a move is cancelled or given another goal",
	"meta: a move takes away the leader's replica", "meta: a node is given a replica that it once had", markGrows,
}

// drawMoves may add a mover to a plan that is otherwise complete, and faults aimed at its work.
func drawMoves(d dice, plan *Plan, t timing) {
	if plan.Nodes == 1 || !d.chance(moverShare) {
		return
	}
	var mover workload.Mover
	// Lowering the factor lowers what is promised, and could leave only a copy
	// that was destroyed while there were others to spare.
	mover.Resizes = (plan.Nodes <= 3 || d.chance(0.5)) && !strikesWith(plan.Faults, Flip, Wipe, SyncError)
	mover.Retires = plan.Nodes > plan.Voters && d.chance(0.4)
	plan.Workload.AddMover(d.Rand, mover)
	plan.Settings["leader.imbalance.check.interval.seconds"] = "1"

	drawer := &faultDrawer{dice: d, plan: plan, timing: t}
	for range min(len(plan.Faults), d.IntN(4)) {
		drawer.partition = d.IntN(16)
		f := drawer.fault(oneOf(d, Crash, PowerLoss, PowerLoss, Stop, Pause, Isolate), oneOf(d, Same, Leader, Follower, Outsider, AnyNode))
		f.After = d.between(0, time.Duration(plan.Duration))
		drawer.aim(&f, oneOf(d, moveMarks...))
		plan.Faults = append(plan.Faults, f)
	}
	if mover.Retires { // only a node that seems dead can be removed
		plan.Faults = append(plan.Faults, Fault{
			Kind: oneOf(d, Stop, Crash, Isolate, Refuse), Target: Role(hostName(plan.Nodes)), After: plan.Duration / 2, For: plan.Duration / 3,
		})
	}
}

func strikesWith(faults []Fault, kinds ...Kind) bool {
	return slices.ContainsFunc(faults, func(f Fault) bool { return slices.Contains(kinds, f.Kind) || strikesWith(f.Then, kinds...) })
}

// wasRemoved excuses the exit of a node that the metadata has indeed put out.
func (n *node) wasRemoved(err error) bool {
	if !errors.Is(err, meta.ErrRemoved) {
		return false
	}
	_, removed := n.broker.View().Image.Removed[n.id]
	return removed
}

// leftover names a replica that a move has taken off a node, and whose records are
// still there. A disk that has failed is excused until its node next starts.
func (r *run) leftover() string {
	for _, p := range r.replicas.Latest().Partitions {
		for _, n := range r.nodes {
			if !slices.Contains(p.Replicas, n.id) && !n.diskFailed && len(n.storage.Segments(p.ID)) > 0 {
				return fmt.Sprintf("node %d still has files of %s, whose replicas are %v", n.id, p.Name, p.Replicas)
			}
		}
	}
	return ""
}
