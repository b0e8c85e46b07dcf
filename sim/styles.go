package sim

import "time"

// style draws one episode: a first blow, and a few more while the cluster reels.
type style func(*faultDrawer) []Fault

// flurry is a few blows of any kind, at any time or mark.
func flurry(d *faultDrawer) (blows []Fault) {
	for len(blows) == 0 || d.chance(0.7) {
		f := d.fault(oneOf(d.dice, d.kinds...), oneOf(d.dice, d.targets...))
		switch {
		case d.chance(d.aimed / float64(1+len(blows))):
			d.aim(&f, oneOf(d.dice, oneOf(d.dice, markLeads, markGrows, markShrinks, markCuts, markDecided, markRolls), d.anyMark()))
			if f.Target != Client {
				f.Target = oneOf(d.dice, f.Target, Same, Same)
			}
		case len(blows) > 0:
			f.After = d.gap(&blows[len(blows)-1])
		case f.Target == Same:
			f.Target = Leader
		}
		blows = append(blows, f)
	}
	return blows
}

// depose takes the leadership from the target of the fault before, and does not keep it away for long.
func (d *faultDrawer) depose(after Duration) Fault {
	f := d.fault(oneOf(d.dice, Crash, Crash, Crash, PowerLoss, Stop, Stop, Pause, Isolate), Same)
	f.After, f.Amount = after, 0
	if f.Kind == Pause || f.Kind == Isolate {
		f.For = d.between(d.timing.session, 2*d.timing.session)
	} else {
		f.For = d.between(0, 300*time.Millisecond)
	}
	return f
}

// succession deposes one leader after another, each with records that some
// replica lacks.
func succession(d *faultDrawer) (blows []Fault) {
	starve := d.link(HoldReplication, Leader, oneOf(d.dice, Follower, Follower, Follower, AllNodes))
	for range 2 + d.IntN(3) {
		depose := d.depose(d.between(0, oneOf(d.dice, 300*time.Millisecond, 900*time.Millisecond)))
		starve.For = depose.After + d.between(0, 200*time.Millisecond)
		blows = append(blows, starve, depose)
		starve = d.link(HoldReplication, Same, oneOf(d.dice, Follower, AllNodes, AllNodes))
		starve.Mark = oneOf(d.dice, markLeads, markLeads, markGrows)
	}
	return blows
}

// ambush puts a follower out of the ISR, and strikes at its leader and at it
// while the ISR is changing.
func ambush(d *faultDrawer) []Fault {
	lag := oneOf(d.dice, d.link(HoldReplication, Leader, Follower), d.fault(oneOf(d.dice, SlowDisk, Pause, Crash, Crash), Follower))
	if lag.For = d.between(d.timing.lag, 2*d.timing.lag+500*time.Millisecond); lag.Kind == Crash {
		lag.For = d.between(0, 500*time.Millisecond)
	}
	blows := []Fault{lag}
	if lag.Kind != Crash && d.chance(0.5) {
		// What the smaller ISR commits may be news that never arrives.
		news, depose := d.link(HoldReplication, Same, AllNodes), d.depose(d.between(0, 100*time.Millisecond)+3*d.roundTrips())
		news.Mark, news.For = markShrinks, oneOf(d.dice, 0, depose.After, depose.After)
		blows = append(blows, news, depose)
	}
	// The leader's proposal may be late, and so may the newcomer's records.
	proposal := d.link(oneOf(d.dice, HoldControl, HoldControl, HoldControl, HoldControl, HoldControl, Stall, Break), Same, AllNodes)
	d.aim(&proposal, markGrows)
	if d.chance(0.7) { // as late as it can be without the leader being fenced
		proposal.For = d.between(d.timing.session/2, d.timing.session*3/4)
	}
	records := d.link(HoldReplication, Same, AllNodes)
	records.For = oneOf(d.dice, records.For, proposal.For+d.between(0, time.Second), proposal.For+d.between(0, time.Second))
	newcomer := d.fault(oneOf(d.dice, PowerLoss, PowerLoss, Wipe, LoseLogs, LoseLogs, oneOf(d.dice, d.kinds...)), Outsider)
	newcomer.After, newcomer.For, newcomer.Amount = d.roundTrips(), d.between(0, time.Duration(proposal.For)/oneOf[time.Duration](d.dice, 2, 20, 20)), min(newcomer.Amount, 0)
	if d.chance(0.2) {
		return append(blows, proposal, records)
	}
	return append(blows, proposal, records, newcomer)
}

// relay holds up links one after another, and lets them go in another order.
func relay(d *faultDrawer) (blows []Fault) {
	count := 2 + d.IntN(4)
	step := d.span() / Duration(count)
	for i, turn := range d.Perm(count) {
		f := d.fault(oneOf(d.dice, Stall, Stall, OneWay, HoldControl, HoldReplication), oneOf(d.dice, Leader, Controller, AnyNode))
		f.After, f.For = step, step*Duration(count-i+turn)
		blows = append(blows, f)
	}
	return blows
}

// absence keeps a replica away while the others go on, and then gives it a chance to lead.
func absence(d *faultDrawer) []Fault {
	away := oneOf(d.dice, d.fault(oneOf(d.dice, Crash, Stop, PowerLoss, Wipe, Isolate), Follower), d.fault(Stop, Follower), d.link(HoldReplication, Leader, Follower))
	away.For = d.between(time.Second, 3*time.Second)
	depose := d.depose(away.For + d.between(0, time.Second))
	depose.Target = Leader
	return []Fault{away, depose}
}

// silence keeps a node's answers from its clients, who then ask again. The node may be gone by then.
func silence(d *faultDrawer) []Fault {
	mute := d.link(oneOf(d.dice, Stall, OneWay), Leader, oneOf(d.dice, Client, AllClients))
	mute.For = d.between(300*time.Millisecond, 2*time.Second)
	if d.chance(0.5) {
		return []Fault{mute}
	}
	return []Fault{mute, d.depose(d.between(0, time.Duration(mute.For)))}
}

// rot harms a replica's files, and then has it read them again, or has another replica need them.
func rot(d *faultDrawer) []Fault {
	harm := d.fault(oneOf(d.dice, Flip, Flip, Flip, SyncError, SyncError, Spoil, Spoil, FlipRaft), oneOf(d.dice, Leader, Leader, Follower))
	next := d.fault(oneOf(d.dice, Crash, Stop, PowerLoss), oneOf(d.dice, Same, Same, AllNodes, Follower))
	next.After, next.For = d.between(0, 300*time.Millisecond), d.between(0, 300*time.Millisecond)
	if d.chance(0.3) { // What is damaged may be what a follower has yet to copy.
		return []Fault{d.fault(oneOf(d.dice, Crash, Wipe), Follower), harm, next}
	}
	return []Fault{harm, next}
}

// slumber has one follower hear of no election, while the lead passes among the others.
func slumber(d *faultDrawer) []Fault {
	deaf, starve := d.link(HoldControl, AllNodes, Follower), d.link(HoldReplication, Leader, Follower)
	deaf.Pick, deaf.For, starve.For = starve.Pick+1, d.between(2*time.Second, 5*time.Second), d.between(50*time.Millisecond, 400*time.Millisecond)
	blows := []Fault{deaf, starve, d.depose(starve.For)}
	for range 1 + d.IntN(2) {
		depose := d.depose(0)
		depose.Mark, depose.Delay = markGrows, d.between(0, 200*time.Millisecond)
		blows = append(blows, depose)
	}
	return blows
}

// exile has a node lose its place while it is at work. Its last words arrive when others have taken over.
func exile(d *faultDrawer) []Fault {
	words := d.link(oneOf(d.dice, HoldTransactions, HoldTransactions, HoldReplication), Same, AllNodes)
	if d.chance(0.5) { // A process that ends is replaced at once, and what it had sent may still arrive.
		words.Target, words.For = oneOf(d.dice, Leader, AnyNode), d.between(500*time.Millisecond, 2500*time.Millisecond)
		return []Fault{words, d.depose(d.between(20*time.Millisecond, 400*time.Millisecond))}
	}
	d.aim(&words, oneOf(d.dice, markDecided, d.anyMark()))
	heartbeats := d.link(HoldControl, Same, AllNodes)
	words.For = d.between(d.timing.session, d.timing.session+3*time.Second)
	heartbeats.For = oneOf(d.dice, words.For, words.For+d.span())
	return []Fault{words, heartbeats}
}
