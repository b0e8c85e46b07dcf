package plan

import (
	"slices"
	"time"

	"quipu/sim/client"
	"quipu/sim/cluster"
	"quipu/sim/workload"
)

// reassignmentShare is the share of clusters whose replicas an operator reassigns during the faults.
const reassignmentShare = 0.3

// reassignmentMarks are the moments of a reassignment at which a fault is most likely to matter.
var reassignmentMarks = []string{
	"meta: a move begins", "meta: a move ends", "meta: a move is cancelled or given another goal",
	"meta: a move takes away the leader's replica", "meta: a node is given a replica that it once had", markExpandsISR,
}

// drawReassignments may add a client that reassigns replicas, and faults that wait for its work.
func drawReassignments(d rng, plan *Plan, t timeouts) {
	if plan.Nodes == 1 || !d.chance(reassignmentShare) {
		return
	}
	plan.Racks = oneOf(d, 0, 0, 2, 3)
	drawNewMachines(d, plan)
	var mover workload.ReassignerOptions
	// Lowering the replication factor lowers what is promised, and could leave only a copy
	// that was destroyed while there were others to spare.
	mover.ChangesReplicationFactor = (plan.Nodes <= 3 || d.chance(0.5)) && !hasFaultOfKind(plan.Faults, append([]Kind{Flip, SyncError}, dataDirFaults...)...)
	mover.RemovesNode = plan.Nodes > plan.Voters && d.chance(0.4)
	plan.Workload.AddReassigner(d.Rand, mover)
	plan.Settings["leader.imbalance.check.interval.seconds"] = "1"

	drawer := &faultDrawer{rng: d, plan: plan, timeouts: t}
	for range min(len(plan.Faults), d.IntN(4)) {
		drawer.partition = d.IntN(16)
		f := drawer.drawFault(oneOf(d, Crash, PowerLoss, PowerLoss, Stop, Pause, Isolate), oneOf(d, Same, Leader, Follower, Outsider, AnyNode))
		f.After = d.duration(0, time.Duration(plan.Duration))
		drawer.waitForMark(&f, oneOf(d, reassignmentMarks...))
		plan.Faults = append(plan.Faults, f)
	}
	if mover.RemovesNode { // only a node that seems dead can be removed
		plan.Faults = append(plan.Faults, Fault{
			Kind: oneOf(d, Stop, Crash, Isolate, Refuse), Target: Role(cluster.HostName(plan.Nodes)), After: plan.Duration / 2, For: plan.Duration / 3,
		})
	}
}

// drawNewMachines may have a learner join when the cluster is already at work, and
// may replace voters one after another.
func drawNewMachines(d rng, plan *Plan) {
	if plan.Nodes > plan.Voters && d.chance(0.4) {
		plan.Faults = append(plan.Faults, Fault{Kind: Crash, Target: Role(cluster.HostName(plan.Nodes)), For: d.duration(time.Second, time.Duration(plan.Duration)/2)})
	}
	if plan.Voters > 1 && d.chance(0.2) {
		faults := make([]Fault, 2+d.IntN(3))
		for i := range faults {
			faults[i] = Fault{
				Kind: Wipe, Target: oneOf(d, Controller, Role(cluster.HostName(1+d.IntN(plan.Voters)))),
				After: d.duration(0, 3*time.Second), For: d.duration(0, 500*time.Millisecond),
			}
		}
		plan.Faults = append(plan.Faults, chain(faults))
	}
}

func hasFaultOfKind(faults []Fault, kinds ...Kind) bool {
	return slices.ContainsFunc(faults, func(f Fault) bool { return slices.Contains(kinds, f.Kind) || hasFaultOfKind(f.Then, kinds...) })
}

const (
	// ProgressTime is how long partitions have to take a write, once all but the neglected nodes are healed.
	ProgressTime = 20 * time.Second
	// neglectShare is the share of clusters that are at first healed only in part.
	neglectShare = 0.2
)

// drawNeglect may leave a node out of the first healing, with faults that last through it.
func drawNeglect(d rng, plan *Plan, t timeouts) {
	if plan.Nodes < 3 || len(plan.Faults) == 0 || !d.chance(neglectShare) {
		return
	}
	drawer := &faultDrawer{rng: d, plan: plan, timeouts: t, partition: d.IntN(16)}
	for range 1 + d.IntN(max(plan.Voters/2, 1)) {
		faults := []Fault{drawer.baseFault(Neglect, oneOf(d, Leader, Leader, Controller, AnyNode), "")}
		faults[0].After, faults[0].For = max(plan.Duration-d.duration(time.Millisecond, time.Second), 0), 0
		kinds := []Kind{Crash, PowerLoss, Isolate, Refuse, FullDisk, FreezeDisk, Cut, OneWay, OneWay, HoldControl, HoldReplication, HoldLarge, HoldDials, HoldDials, Misdirect}
		count := oneOf(d, 1, 1, 2)
		if d.chance(0.07) { // It comes alone: the node runs for only a twentieth of ProgressTime, too little to find a second fault.
			kinds, count = []Kind{Stutter}, 1
		}
		for range count {
			f := drawer.drawFault(oneOf(d, kinds...), Same)
			if f.For = Duration(3 * ProgressTime); f.Kind == Stutter { // slow, but never slow enough to be dropped for lagging
				f.Amount = min(f.Amount, int(t.lag.Milliseconds())*3/4)
			}
			if f.Other != "" {
				f.Target, f.Other = Same, oneOf(d, AllNodes, AllNodes, Follower, Controller)
				if d.chance(0.5) {
					f.Target, f.Other = f.Other, f.Target
				}
			}
			// What follows a fault on a link would take its near end for "same".
			if faults = append(faults, f); f.Target != Same {
				break
			}
		}
		plan.Faults = append(plan.Faults, chain(faults))
	}
}

// upgradeShare is the share of clusters that begin at the first feature level.
const upgradeShare = 0.05

// drawUpgrade may have the nodes upgraded one after another, under the other faults.
func drawUpgrade(d rng, plan *Plan, t timeouts) {
	if !d.chance(upgradeShare) {
		return
	}
	plan.Settings["max.feature.level"] = "1"
	for _, topic := range plan.Workload.Topics {
		delete(topic.Settings, "write.caching") // that level refuses it
	}
	drawer := &faultDrawer{rng: d, plan: plan, timeouts: t}
	var faults []Fault
	for _, i := range d.Perm(plan.Nodes) {
		node := Role(cluster.HostName(i + 1))
		if d.chance(0.3) { // one that is down holds the level back
			faults = append(faults, Fault{Kind: Crash, Target: node, After: drawer.drawDuration() / 2, For: drawer.drawDuration()})
		} else {
			faults = append(faults, Fault{Kind: Upgrade, Target: node, After: drawer.drawDuration() / 2, For: d.duration(0, 200*time.Millisecond)})
		}
	}
	plan.Faults = append(plan.Faults, chain(faults))
	for i := range plan.Nodes {
		plan.Faults = append(plan.Faults, Fault{Kind: Upgrade, Target: Role(cluster.HostName(i + 1)), After: plan.Duration*2/3 + drawer.drawDuration()/4})
	}
}

// drawAccess has a few clusters authenticate. There every client logs in, and a
// client changes users and ACLs through the faults.
func drawAccess(d rng, plan *Plan) {
	if d.chance(0.05) {
		plan.Settings["sasl.enabled.mechanisms"] = client.Mechanism
		// The simulated network reads neither file.
		plan.Settings["ssl.client.auth"], plan.Settings["ssl.keystore.location"], plan.Settings["ssl.truststore.location"] = "requested", "node.pem", "ca.pem"
		plan.Workload.AddACLClient(d.Rand)
	}
}
