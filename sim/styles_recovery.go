package sim

import "time"

// These episodes take whole nodes down, and bring them back in any order and state.

// takeAllNodesDown ends each node in turn, in one of the ways, and gives each its own time to return.
// The nodes are listed in the order of their ends.
func (d *faultDrawer) takeAllNodesDown(ways ...Kind) (blows []Fault) {
	pause := oneOf(d.dice, 0, 0, 5*time.Millisecond, 200*time.Millisecond)
	down := time.Duration(d.plan.Nodes) * pause
	for _, i := range d.Perm(d.plan.Nodes) {
		back := d.duration(down, down+oneOf(d.dice, 100*time.Millisecond, 100*time.Millisecond, 2*d.timeouts.session))
		blows = append(blows, Fault{Kind: oneOf(d.dice, ways...), Target: Role(HostName(i + 1)), After: d.duration(pause/2, pause), For: back})
	}
	return blows
}

// clusterPowerLoss cuts the power of any number of nodes at once. The others may crash.
func clusterPowerLoss(d *faultDrawer) []Fault {
	blows := d.takeAllNodesDown(oneOf(d.dice, []Kind{PowerLoss}, []Kind{PowerLoss}, []Kind{PowerLoss, PowerLoss, Crash}, []Kind{Crash})...)
	if d.chance(0.2) {
		return blows[:1+d.IntN(len(blows))]
	}
	return blows
}

// damageDataDir harms the folder of a node that a blow has just ended, and leaves its time down as it was.
func (d *faultDrawer) damageDataDir(ended Fault, kinds ...Kind) Fault {
	f := d.drawFault(oneOf(d.dice, kinds...), ended.Target)
	f.After, f.For = oneOf(d.dice, 0, Duration(100*time.Millisecond)), oneOf(d.dice, 0, ended.For)
	return f
}

// outageWithDamage ends all nodes in any order and way, and harms the folder of one: most often the last.
func outageWithDamage(d *faultDrawer) []Fault {
	blows := d.takeAllNodesDown(oneOf(d.dice, []Kind{Stop}, []Kind{Crash}, []Kind{PowerLoss}, []Kind{Stop, Crash, PowerLoss})...)
	victim := oneOf(d.dice, blows[len(blows)-1], oneOf(d.dice, blows...))
	if d.plan.Nodes == 1 { // any other harm would take the only copy
		return append(blows, d.damageDataDir(victim, LoseMeta, LoseMeta, Stray))
	}
	blows = append(blows, d.damageDataDir(victim, Wipe, LoseLogs, LoseLogs, LoseMeta, LosePartition, LoseSegment, CutShort, CutShort, CutShort, CutRaft, Repair, OldLogs, Stray))
	if blows[len(blows)-1].Kind == OldLogs {
		blows[0].After = d.duration(100*time.Millisecond, time.Second)
		return append([]Fault{{Kind: Backup, Target: victim.Target}}, blows...)
	}
	return blows
}

// lostLastFsync cuts the power everywhere just after a commit, and then takes its records from one node too.
func lostLastFsync(d *faultDrawer) []Fault {
	cut := d.baseFault(PowerLoss, AllNodes, "")
	cut.Mark, cut.Delay, cut.For = markRecoveryPointUnsynced, d.roundTrips()+d.roundTrips(), d.duration(0, 100*time.Millisecond)
	short := d.baseFault(CutShort, oneOf(d.dice, Leader, Follower), "")
	short.For = d.duration(100*time.Millisecond, 500*time.Millisecond) // the last to return stays eligible
	return []Fault{cut, short}
}

// restoredCluster stops all nodes, and starts a minority of them empty: those that stopped last, or any.
// Or it starts them all from one voter's metadata.
func restoredCluster(d *faultDrawer) []Fault {
	if d.chance(0.25) {
		return []Fault{d.drawFault(SoleVoter, oneOf(d.dice, Controller, AnyNode))}
	}
	stops := d.takeAllNodesDown(Stop)
	blows := stops
	for i := range d.plan.Nodes - d.plan.Voters/2 - 1 {
		blows = append(blows, d.damageDataDir(oneOf(d.dice, stops[len(stops)-1-i], oneOf(d.dice, stops...)), Wipe))
	}
	return blows
}

// oldBackup takes a copy of a stopped node's folder, lets the node run on, and puts the copy back.
func oldBackup(d *faultDrawer) []Fault {
	pause := Duration(300 * time.Millisecond)
	back := d.drawFault(oneOf(d.dice, OldLogs, OldFolder, OldFolder), Same)
	back.After = d.duration(500*time.Millisecond, time.Second)
	again := Fault{Kind: Crash, Target: Same, After: d.duration(300*time.Millisecond, 500*time.Millisecond)}
	blows := []Fault{
		{Kind: oneOf(d.dice, Stop, Stop, Stop, Crash), Target: oneOf(d.dice, AnyNode, Leader), Partition: d.partition, Pick: d.IntN(12), For: pause},
		{Kind: Backup, Target: Same, After: pause}, again, back,
	}
	if d.chance(0.7) { // a new controller has not seen how far the node's Raft log had come
		blows = append(blows, d.takeAllNodesDown(Crash)...)
	}
	return blows
}

// divergedTail leaves a deposed leader with a tail of a later epoch than any committed record, and then has all logs compared.
func divergedTail(d *faultDrawer) []Fault {
	const long = Duration(3 * time.Second)
	starve := d.baseFault(HoldReplication, Leader, Follower)
	starve.Pick, starve.For = 0, d.duration(100*time.Millisecond, 400*time.Millisecond)
	alone := d.baseFault(HoldReplication, Same, AllNodes)
	alone.Mark, alone.For = markBecomesLeader, d.duration(200*time.Millisecond, 800*time.Millisecond)
	blows := []Fault{
		starve, {Kind: Crash, Target: Same, After: starve.For, For: d.duration(0, 100*time.Millisecond)},
		alone, {Kind: Crash, Target: Same, After: alone.For, For: long},
		{Kind: Cut, Target: AllNodes, Other: AllClients, For: long},
	}
	outage := d.takeAllNodesDown(Crash, PowerLoss)
	outage[0].After = d.duration(300*time.Millisecond, time.Second)
	return append(blows, outage...)
}
