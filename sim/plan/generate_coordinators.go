package plan

// drawFuzzers adds clients that send the coordinators every request, valid or not, with settings that they can reach.
// A narrow plan gets none: their internal topics would draw the faults away from its one partition.
func drawFuzzers(random rng, plan *Plan, f *focus) {
	if f.narrow {
		return
	}
	groups, transactions := random.chance(0.6), random.chance(0.3)
	switch f {
	case &groupFocus:
		groups = true
	case &transactionFocus:
		groups, transactions = random.chance(0.3), random.chance(0.8)
	}
	plan.Workload.AddFuzzers(random.Rand, groups, transactions)
	plan.Workload.AddWorkerFuzzer(random.Rand)
	if !groups {
		return
	}
	d := settingsDrawer{random, plan.Settings}
	d.set("group.initial.rebalance.delay.ms", "", "", "", "150")
	if !plan.Workload.HasMembers() { // Real members need room, and may have to change protocol.
		d.set("group.max.size", "", "", "3")
		d.set("group.consumer.max.size", "", "", "3")
		d.set("group.consumer.migration.policy", "", "", "", "upgrade", "downgrade", "disabled")
	}
}
