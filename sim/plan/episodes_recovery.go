package plan

import (
	"time"

	"quipu/sim/cluster"
)

// These episodes take whole nodes down, and bring them back in any order and state.

// takeAllNodesDown ends each node in turn, in one of the ways, and gives each its own time to return.
// The nodes are listed in the order of their ends.
func (d *faultDrawer) takeAllNodesDown(ways ...Kind) (faults []Fault) {
	pause := oneOf(d.rng, 0, 0, 5*time.Millisecond, 200*time.Millisecond)
	down := time.Duration(d.plan.Nodes) * pause
	for _, i := range d.Perm(d.plan.Nodes) {
		back := d.duration(down, down+oneOf(d.rng, 100*time.Millisecond, 100*time.Millisecond, 2*d.timeouts.session))
		faults = append(faults, Fault{Kind: oneOf(d.rng, ways...), Target: Role(cluster.HostName(i + 1)), After: d.duration(pause/2, pause), For: back})
	}
	return faults
}

// clusterPowerLoss cuts the power of any number of nodes at once. The others may crash.
func clusterPowerLoss(d *faultDrawer) []Fault {
	faults := d.takeAllNodesDown(oneOf(d.rng, []Kind{PowerLoss}, []Kind{PowerLoss}, []Kind{PowerLoss, PowerLoss, Crash}, []Kind{Crash})...)
	if d.chance(0.2) {
		return faults[:1+d.IntN(len(faults))]
	}
	return faults
}

// damageDataDir damages the data folder of a node that an earlier fault has just taken down.
func (d *faultDrawer) damageDataDir(ended Fault, kinds ...Kind) Fault {
	f := d.drawFault(oneOf(d.rng, kinds...), ended.Target)
	f.After, f.For = oneOf(d.rng, 0, Duration(100*time.Millisecond)), oneOf(d.rng, 0, ended.For)
	return f
}

// outageWithDamage takes all nodes down in any order and way, and damages the data folder
// of one: most often the last to go, whose log may be the longest.
func outageWithDamage(d *faultDrawer) []Fault {
	faults := d.takeAllNodesDown(oneOf(d.rng, []Kind{Stop}, []Kind{Crash}, []Kind{PowerLoss}, []Kind{Stop, Crash, PowerLoss})...)
	damaged := oneOf(d.rng, faults[len(faults)-1], oneOf(d.rng, faults...))
	if d.plan.Nodes == 1 { // any other damage would take the only copy
		return append(faults, d.damageDataDir(damaged, LoseMeta, LoseMeta, Stray))
	}
	faults = append(faults, d.damageDataDir(damaged, Wipe, LoseLogs, LoseLogs, LoseMeta, LosePartition, LoseSegment, CutShort, CutShort, CutShort, CutRaft, Repair, OldLogs, Stray, LoseWAL, CutWAL, FlipWAL, OldWAL))
	if kind := faults[len(faults)-1].Kind; kind == OldLogs || kind == OldWAL {
		faults[0].After = d.duration(100*time.Millisecond, time.Second)
		return append([]Fault{{Kind: Backup, Target: damaged.Target}}, faults...)
	}
	return faults
}

// lostLastFsync cuts the power everywhere just after the high watermark has advanced, and
// then takes those records from one node too.
func lostLastFsync(d *faultDrawer) []Fault {
	cut := d.baseFault(PowerLoss, AllNodes, "")
	cut.Mark, cut.Delay, cut.For = markRecoveryPointUnsynced, d.roundTrips()+d.roundTrips(), d.duration(0, 100*time.Millisecond)
	short := d.drawFault(oneOf(d.rng, CutShort, LoseWAL, LoseWAL, CutWAL, CutWAL, FlipWAL), oneOf(d.rng, Leader, Follower))
	short.For = d.duration(100*time.Millisecond, 500*time.Millisecond) // the last to return stays eligible
	return []Fault{cut, short}
}

// writeAheadSteps strikes a few file operations into the writing of a block, or into the syncs that make
// room for reuse. It strikes again during the replay that follows, and cuts the power once more after that.
func writeAheadSteps(d *faultDrawer) []Fault {
	atStep := func(mark string, operations int, kinds ...Kind) Fault {
		f := d.baseFault(oneOf(d.rng, kinds...), Same, "")
		f.Mark, f.Amount, f.For = mark, 1+d.IntN(operations), d.duration(0, 200*time.Millisecond)
		return f
	}
	first := oneOf(d.rng, atStep(markBlockBegins, 4, PowerLoss, PowerLoss, Crash), atStep(markFlushRound, 30, PowerLoss, Crash),
		Fault{Kind: SyncError, Target: Same, Mark: oneOf(d.rng, markBlockBegins, markFlushRound)})
	faults := []Fault{first}
	if first.Kind == SyncError {
		faults = append(faults, Fault{Kind: oneOf(d.rng, Crash, PowerLoss), Target: Same, Amount: 1 + d.IntN(20)})
	}
	if d.chance(0.5) {
		faults = append(faults, atStep(markReplayed, 12, PowerLoss, Crash))
	}
	return append(faults, Fault{Kind: PowerLoss, Target: oneOf(d.rng, Same, AllNodes), After: d.duration(200*time.Millisecond, time.Second), For: d.duration(0, 200*time.Millisecond)})
}

// restoredCluster stops all nodes, and starts a minority of them empty: those that stopped last, or any.
// Or it starts them all from one voter's metadata.
func restoredCluster(d *faultDrawer) []Fault {
	if d.chance(0.25) {
		return []Fault{d.drawFault(SoleVoter, oneOf(d.rng, Controller, AnyNode))}
	}
	stops := d.takeAllNodesDown(Stop)
	faults := stops
	for i := range d.plan.Nodes - d.plan.Voters/2 - 1 {
		faults = append(faults, d.damageDataDir(oneOf(d.rng, stops[len(stops)-1-i], oneOf(d.rng, stops...)), Wipe))
	}
	return faults
}

// oldBackup copies a stopped node's data folder, lets the node run on, and puts the copy back.
func oldBackup(d *faultDrawer) []Fault {
	pause := Duration(300 * time.Millisecond)
	back := d.drawFault(oneOf(d.rng, OldLogs, OldFolder, OldFolder), Same)
	back.After = d.duration(500*time.Millisecond, time.Second)
	again := Fault{Kind: Crash, Target: Same, After: d.duration(300*time.Millisecond, 500*time.Millisecond)}
	faults := []Fault{
		{Kind: oneOf(d.rng, Stop, Stop, Stop, Crash), Target: oneOf(d.rng, AnyNode, Leader), Partition: d.partition, Pick: d.IntN(12), For: pause},
		{Kind: Backup, Target: Same, After: pause}, again, back,
	}
	if d.chance(0.7) { // a new controller has not seen how far the node's Raft log had come
		faults = append(faults, d.takeAllNodesDown(Crash)...)
	}
	return faults
}

// divergedTail leaves a deposed leader with a tail of a later epoch than any committed record, and then has all logs compared.
func divergedTail(d *faultDrawer) []Fault {
	const long = Duration(3 * time.Second)
	starve := d.baseFault(HoldReplication, Leader, Follower)
	starve.Pick, starve.For = 0, d.duration(100*time.Millisecond, 400*time.Millisecond)
	alone := d.baseFault(HoldReplication, Same, AllNodes)
	alone.Mark, alone.For = markBecomesLeader, d.duration(200*time.Millisecond, 800*time.Millisecond)
	faults := []Fault{
		starve, {Kind: Crash, Target: Same, After: starve.For, For: d.duration(0, 100*time.Millisecond)},
		alone, {Kind: Crash, Target: Same, After: alone.For, For: long},
		{Kind: Cut, Target: AllNodes, Other: AllClients, For: long},
	}
	outage := d.takeAllNodesDown(Crash, PowerLoss)
	outage[0].After = d.duration(300*time.Millisecond, time.Second)
	return append(faults, outage...)
}
