package plan

import "time"

// episode draws a first fault, and a few more for while the cluster is still recovering from it.
type episode func(*faultDrawer) []Fault

// randomFaults is a few faults of any kind in the seed's swarm, at any time or mark.
func randomFaults(d *faultDrawer) (faults []Fault) {
	for len(faults) == 0 || d.chance(0.7) {
		f := d.drawFault(oneOf(d.rng, d.kinds...), oneOf(d.rng, d.targets...))
		switch {
		case d.chance(d.markShare / float64(1+len(faults))):
			d.waitForMark(&f, oneOf(d.rng, oneOf(d.rng, markBecomesLeader, markExpandsISR, markShrinksISR, markTruncates, markTxnDecided, markSegmentRolled), d.anyMark()))
			if f.Target != Client {
				f.Target = oneOf(d.rng, f.Target, Same, Same)
			}
		case len(faults) > 0:
			f.After = d.drawGap(&faults[len(faults)-1])
		case f.Target == Same:
			f.Target = Leader
		}
		faults = append(faults, f)
	}
	return faults
}

// deposeLeader makes the target of the previous fault lose its leadership, and soon lets it return.
func (d *faultDrawer) deposeLeader(after Duration) Fault {
	f := d.drawFault(oneOf(d.rng, Crash, Crash, Crash, PowerLoss, Stop, Stop, Pause, Isolate), Same)
	f.After, f.Amount = after, 0
	if f.Kind == Pause || f.Kind == Isolate {
		f.For = d.duration(d.timeouts.session, 2*d.timeouts.session)
	} else {
		f.For = d.duration(0, 300*time.Millisecond)
	}
	return f
}

// repeatedFailover deposes one leader after another, each with records that some
// replica lacks. Their logs then diverge in several leader epochs.
func repeatedFailover(d *faultDrawer) (faults []Fault) {
	holdRecords := d.baseFault(HoldReplication, Leader, oneOf(d.rng, Follower, Follower, Follower, AllNodes))
	for range 2 + d.IntN(3) {
		depose := d.deposeLeader(d.duration(0, oneOf(d.rng, 300*time.Millisecond, 900*time.Millisecond)))
		holdRecords.For = depose.After + d.duration(0, 200*time.Millisecond)
		faults = append(faults, holdRecords, depose)
		holdRecords = d.baseFault(HoldReplication, Same, oneOf(d.rng, Follower, AllNodes, AllNodes))
		holdRecords.Mark = oneOf(d.rng, markBecomesLeader, markBecomesLeader, markExpandsISR)
	}
	return faults
}

// faultsDuringISRChange makes a follower fall out of the ISR. While the ISR shrinks or
// expands again, the leader's proposal is delayed and the follower fails once more.
func faultsDuringISRChange(d *faultDrawer) []Fault {
	lag := oneOf(d.rng, d.baseFault(HoldReplication, Leader, Follower), d.drawFault(oneOf(d.rng, SlowDisk, Pause, Crash, Crash), Follower))
	if lag.For = d.duration(d.timeouts.lag, 2*d.timeouts.lag+500*time.Millisecond); lag.Kind == Crash {
		lag.For = d.duration(0, 500*time.Millisecond)
	}
	faults := []Fault{lag}
	if lag.Kind != Crash && d.chance(0.5) {
		// The followers may never learn of the high watermark that the smaller ISR reaches.
		holdNews, depose := d.baseFault(HoldReplication, Same, AllNodes), d.deposeLeader(d.duration(0, 100*time.Millisecond)+3*d.roundTrips())
		holdNews.Mark, holdNews.For = markShrinksISR, oneOf(d.rng, 0, depose.After, depose.After)
		faults = append(faults, holdNews, depose)
	}
	// The leader's proposal may be late, and so may the newcomer's records.
	proposal := d.baseFault(oneOf(d.rng, HoldControl, HoldControl, HoldControl, HoldControl, HoldControl, Stall, Break), Same, AllNodes)
	d.waitForMark(&proposal, markExpandsISR)
	if d.chance(0.7) { // as late as it can be without the leader being fenced
		proposal.For = d.duration(d.timeouts.session/2, d.timeouts.session*3/4)
	}
	records := d.baseFault(HoldReplication, Same, AllNodes)
	records.For = oneOf(d.rng, records.For, proposal.For+d.duration(0, time.Second), proposal.For+d.duration(0, time.Second))
	newcomer := d.drawFault(oneOf(d.rng, PowerLoss, PowerLoss, Wipe, LoseLogs, LoseLogs, oneOf(d.rng, d.kinds...)), Outsider)
	newcomer.After, newcomer.For, newcomer.Amount = d.roundTrips(), d.duration(0, time.Duration(proposal.For)/oneOf[time.Duration](d.rng, 2, 20, 20)), min(newcomer.Amount, 0)
	if d.chance(0.2) {
		return append(faults, proposal, records)
	}
	return append(faults, proposal, records, newcomer)
}

// reorderedLinks holds up links one after another, and releases them in another order.
func reorderedLinks(d *faultDrawer) (faults []Fault) {
	count := 2 + d.IntN(4)
	step := d.drawDuration() / Duration(count)
	for i, place := range d.Perm(count) {
		f := d.drawFault(oneOf(d.rng, Stall, Stall, OneWay, HoldControl, HoldReplication), oneOf(d.rng, Leader, Controller, AnyNode))
		f.After, f.For = step, step*Duration(count-i+place)
		faults = append(faults, f)
	}
	return faults
}

// absentReplica keeps a follower away while the others go on, and then gives it a chance to lead.
func absentReplica(d *faultDrawer) []Fault {
	away := oneOf(d.rng, d.drawFault(oneOf(d.rng, Crash, Stop, PowerLoss, Wipe, Isolate), Follower), d.drawFault(Stop, Follower), d.baseFault(HoldReplication, Leader, Follower))
	away.For = d.duration(time.Second, 3*time.Second)
	depose := d.deposeLeader(away.For + d.duration(0, time.Second))
	depose.Target = Leader
	return []Fault{away, depose}
}

// lostReplies keeps a leader's replies from its clients, who then retry. The leader may be gone by then.
func lostReplies(d *faultDrawer) []Fault {
	holdReplies := d.baseFault(oneOf(d.rng, Stall, OneWay), Leader, oneOf(d.rng, Client, AllClients))
	holdReplies.For = d.duration(300*time.Millisecond, 2*time.Second)
	if d.chance(0.5) {
		return []Fault{holdReplies}
	}
	return []Fault{holdReplies, d.deposeLeader(d.duration(0, time.Duration(holdReplies.For)))}
}

// fileCorruption damages a replica's files, and then restarts it or has another replica need them.
func fileCorruption(d *faultDrawer) []Fault {
	damage := d.drawFault(oneOf(d.rng, Flip, Flip, Flip, SyncError, SyncError, Spoil, Spoil, FlipRaft), oneOf(d.rng, Leader, Leader, Follower))
	next := d.drawFault(oneOf(d.rng, Crash, Stop, PowerLoss), oneOf(d.rng, Same, Same, AllNodes, Follower))
	next.After, next.For = d.duration(0, 300*time.Millisecond), d.duration(0, 300*time.Millisecond)
	if d.chance(0.3) { // What is damaged may be what a follower has yet to copy.
		return []Fault{d.drawFault(oneOf(d.rng, Crash, Wipe), Follower), damage, next}
	}
	return []Fault{damage, next}
}

// staleFollower keeps new metadata from one follower, while the leadership passes among the others.
func staleFollower(d *faultDrawer) []Fault {
	holdMetadata, holdRecords := d.baseFault(HoldControl, AllNodes, Follower), d.baseFault(HoldReplication, Leader, Follower)
	holdMetadata.Pick, holdMetadata.For, holdRecords.For = holdRecords.Pick+1, d.duration(2*time.Second, 5*time.Second), d.duration(50*time.Millisecond, 400*time.Millisecond)
	faults := []Fault{holdMetadata, holdRecords, d.deposeLeader(holdRecords.For)}
	for range 1 + d.IntN(2) {
		depose := d.deposeLeader(0)
		depose.Mark, depose.Delay = markExpandsISR, d.duration(0, 200*time.Millisecond)
		faults = append(faults, depose)
	}
	return faults
}

// lateMessages deposes a leader or a coordinator at work. What it last sent arrives after others have taken over.
func lateMessages(d *faultDrawer) []Fault {
	held := d.baseFault(oneOf(d.rng, HoldTransactions, HoldTransactions, HoldReplication), Same, AllNodes)
	if d.chance(0.5) { // A process that ends is replaced at once, and what it had sent may still arrive.
		held.Target, held.For = oneOf(d.rng, Leader, AnyNode), d.duration(500*time.Millisecond, 2500*time.Millisecond)
		return []Fault{held, d.deposeLeader(d.duration(20*time.Millisecond, 400*time.Millisecond))}
	}
	d.waitForMark(&held, oneOf(d.rng, markTxnDecided, d.anyMark()))
	heartbeats := d.baseFault(HoldControl, Same, AllNodes)
	held.For = d.duration(d.timeouts.session, d.timeouts.session+3*time.Second)
	heartbeats.For = oneOf(d.rng, held.For, held.For+d.drawDuration())
	return []Fault{held, heartbeats}
}
