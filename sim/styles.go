package sim

import "time"

// episode draws one episode: a first blow, and a few more while the cluster reels.
type episode func(*faultDrawer) []Fault

// randomFaults is a few blows of any kind, at any time or mark.
func randomFaults(d *faultDrawer) (blows []Fault) {
	for len(blows) == 0 || d.chance(0.7) {
		f := d.drawFault(oneOf(d.dice, d.kinds...), oneOf(d.dice, d.targets...))
		switch {
		case d.chance(d.markShare / float64(1+len(blows))):
			d.waitForMark(&f, oneOf(d.dice, oneOf(d.dice, markBecomesLeader, markExpandsISR, markShrinksISR, markTruncates, markTxnDecided, markSegmentRolled), d.anyMark()))
			if f.Target != Client {
				f.Target = oneOf(d.dice, f.Target, Same, Same)
			}
		case len(blows) > 0:
			f.After = d.drawGap(&blows[len(blows)-1])
		case f.Target == Same:
			f.Target = Leader
		}
		blows = append(blows, f)
	}
	return blows
}

// deposeLeader takes the leadership from the target of the fault before, and does not keep it away for long.
func (d *faultDrawer) deposeLeader(after Duration) Fault {
	f := d.drawFault(oneOf(d.dice, Crash, Crash, Crash, PowerLoss, Stop, Stop, Pause, Isolate), Same)
	f.After, f.Amount = after, 0
	if f.Kind == Pause || f.Kind == Isolate {
		f.For = d.duration(d.timeouts.session, 2*d.timeouts.session)
	} else {
		f.For = d.duration(0, 300*time.Millisecond)
	}
	return f
}

// repeatedFailover deposes one leader after another, each with records that some
// replica lacks.
func repeatedFailover(d *faultDrawer) (blows []Fault) {
	starve := d.baseFault(HoldReplication, Leader, oneOf(d.dice, Follower, Follower, Follower, AllNodes))
	for range 2 + d.IntN(3) {
		depose := d.deposeLeader(d.duration(0, oneOf(d.dice, 300*time.Millisecond, 900*time.Millisecond)))
		starve.For = depose.After + d.duration(0, 200*time.Millisecond)
		blows = append(blows, starve, depose)
		starve = d.baseFault(HoldReplication, Same, oneOf(d.dice, Follower, AllNodes, AllNodes))
		starve.Mark = oneOf(d.dice, markBecomesLeader, markBecomesLeader, markExpandsISR)
	}
	return blows
}

// faultsDuringISRChange puts a follower out of the ISR, and strikes at its leader and at it
// while the ISR is changing.
func faultsDuringISRChange(d *faultDrawer) []Fault {
	lag := oneOf(d.dice, d.baseFault(HoldReplication, Leader, Follower), d.drawFault(oneOf(d.dice, SlowDisk, Pause, Crash, Crash), Follower))
	if lag.For = d.duration(d.timeouts.lag, 2*d.timeouts.lag+500*time.Millisecond); lag.Kind == Crash {
		lag.For = d.duration(0, 500*time.Millisecond)
	}
	blows := []Fault{lag}
	if lag.Kind != Crash && d.chance(0.5) {
		// What the smaller ISR commits may be news that never arrives.
		news, depose := d.baseFault(HoldReplication, Same, AllNodes), d.deposeLeader(d.duration(0, 100*time.Millisecond)+3*d.roundTrips())
		news.Mark, news.For = markShrinksISR, oneOf(d.dice, 0, depose.After, depose.After)
		blows = append(blows, news, depose)
	}
	// The leader's proposal may be late, and so may the newcomer's records.
	proposal := d.baseFault(oneOf(d.dice, HoldControl, HoldControl, HoldControl, HoldControl, HoldControl, Stall, Break), Same, AllNodes)
	d.waitForMark(&proposal, markExpandsISR)
	if d.chance(0.7) { // as late as it can be without the leader being fenced
		proposal.For = d.duration(d.timeouts.session/2, d.timeouts.session*3/4)
	}
	records := d.baseFault(HoldReplication, Same, AllNodes)
	records.For = oneOf(d.dice, records.For, proposal.For+d.duration(0, time.Second), proposal.For+d.duration(0, time.Second))
	newcomer := d.drawFault(oneOf(d.dice, PowerLoss, PowerLoss, Wipe, LoseLogs, LoseLogs, oneOf(d.dice, d.kinds...)), Outsider)
	newcomer.After, newcomer.For, newcomer.Amount = d.roundTrips(), d.duration(0, time.Duration(proposal.For)/oneOf[time.Duration](d.dice, 2, 20, 20)), min(newcomer.Amount, 0)
	if d.chance(0.2) {
		return append(blows, proposal, records)
	}
	return append(blows, proposal, records, newcomer)
}

// reorderedLinks holds up links one after another, and lets them go in another order.
func reorderedLinks(d *faultDrawer) (blows []Fault) {
	count := 2 + d.IntN(4)
	step := d.drawDuration() / Duration(count)
	for i, turn := range d.Perm(count) {
		f := d.drawFault(oneOf(d.dice, Stall, Stall, OneWay, HoldControl, HoldReplication), oneOf(d.dice, Leader, Controller, AnyNode))
		f.After, f.For = step, step*Duration(count-i+turn)
		blows = append(blows, f)
	}
	return blows
}

// absentReplica keeps a replica away while the others go on, and then gives it a chance to lead.
func absentReplica(d *faultDrawer) []Fault {
	away := oneOf(d.dice, d.drawFault(oneOf(d.dice, Crash, Stop, PowerLoss, Wipe, Isolate), Follower), d.drawFault(Stop, Follower), d.baseFault(HoldReplication, Leader, Follower))
	away.For = d.duration(time.Second, 3*time.Second)
	depose := d.deposeLeader(away.For + d.duration(0, time.Second))
	depose.Target = Leader
	return []Fault{away, depose}
}

// lostReplies keeps a node's answers from its clients, who then ask again. The node may be gone by then.
func lostReplies(d *faultDrawer) []Fault {
	mute := d.baseFault(oneOf(d.dice, Stall, OneWay), Leader, oneOf(d.dice, Client, AllClients))
	mute.For = d.duration(300*time.Millisecond, 2*time.Second)
	if d.chance(0.5) {
		return []Fault{mute}
	}
	return []Fault{mute, d.deposeLeader(d.duration(0, time.Duration(mute.For)))}
}

// fileCorruption harms a replica's files, and then has it read them again, or has another replica need them.
func fileCorruption(d *faultDrawer) []Fault {
	harm := d.drawFault(oneOf(d.dice, Flip, Flip, Flip, SyncError, SyncError, Spoil, Spoil, FlipRaft), oneOf(d.dice, Leader, Leader, Follower))
	next := d.drawFault(oneOf(d.dice, Crash, Stop, PowerLoss), oneOf(d.dice, Same, Same, AllNodes, Follower))
	next.After, next.For = d.duration(0, 300*time.Millisecond), d.duration(0, 300*time.Millisecond)
	if d.chance(0.3) { // What is damaged may be what a follower has yet to copy.
		return []Fault{d.drawFault(oneOf(d.dice, Crash, Wipe), Follower), harm, next}
	}
	return []Fault{harm, next}
}

// staleFollower has one follower hear of no election, while the lead passes among the others.
func staleFollower(d *faultDrawer) []Fault {
	deaf, starve := d.baseFault(HoldControl, AllNodes, Follower), d.baseFault(HoldReplication, Leader, Follower)
	deaf.Pick, deaf.For, starve.For = starve.Pick+1, d.duration(2*time.Second, 5*time.Second), d.duration(50*time.Millisecond, 400*time.Millisecond)
	blows := []Fault{deaf, starve, d.deposeLeader(starve.For)}
	for range 1 + d.IntN(2) {
		depose := d.deposeLeader(0)
		depose.Mark, depose.Delay = markExpandsISR, d.duration(0, 200*time.Millisecond)
		blows = append(blows, depose)
	}
	return blows
}

// lateMessages has a node lose its place while it is at work. Its last words arrive when others have taken over.
func lateMessages(d *faultDrawer) []Fault {
	words := d.baseFault(oneOf(d.dice, HoldTransactions, HoldTransactions, HoldReplication), Same, AllNodes)
	if d.chance(0.5) { // A process that ends is replaced at once, and what it had sent may still arrive.
		words.Target, words.For = oneOf(d.dice, Leader, AnyNode), d.duration(500*time.Millisecond, 2500*time.Millisecond)
		return []Fault{words, d.deposeLeader(d.duration(20*time.Millisecond, 400*time.Millisecond))}
	}
	d.waitForMark(&words, oneOf(d.dice, markTxnDecided, d.anyMark()))
	heartbeats := d.baseFault(HoldControl, Same, AllNodes)
	words.For = d.duration(d.timeouts.session, d.timeouts.session+3*time.Second)
	heartbeats.For = oneOf(d.dice, words.For, words.For+d.drawDuration())
	return []Fault{words, heartbeats}
}
