package sim

import (
	"slices"
	"time"

	"quipu/core/base/ids"
	"quipu/core/env"
	"quipu/invariants/liveness"
	"quipu/invariants/replicas"
)

const (
	// ProgressTime is how long partitions have to take a write, once all but the neglected nodes are healed.
	ProgressTime = 20 * time.Second
	// neglectShare is the share of clusters that are at first healed only in part.
	neglectShare = 0.2
)

// drawNeglect may leave a node out of the first healing, with faults that last through it.
func drawNeglect(d dice, plan *Plan, t timeouts) {
	if plan.Nodes < 3 || len(plan.Faults) == 0 || !d.chance(neglectShare) {
		return
	}
	drawer := &faultDrawer{dice: d, plan: plan, timeouts: t, partition: d.IntN(16)}
	for range 1 + d.IntN(max(plan.Voters/2, 1)) {
		blows := []Fault{drawer.baseFault(Neglect, oneOf(d, Leader, Leader, Controller, AnyNode), "")}
		blows[0].After, blows[0].For = max(plan.Duration-d.duration(time.Millisecond, time.Second), 0), 0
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
			if blows = append(blows, f); f.Target != Same {
				break
			}
		}
		plan.Faults = append(plan.Faults, chain(blows))
	}
}

func (b blow) neglect() bool {
	b.node.neglected = true
	return true
}

// healInPart heals all but the neglected nodes, and sees each partition of the
// shared topics take a new write, or have an excuse.
func (r *run) healInPart() {
	if r.failed() || !slices.ContainsFunc(r.nodes, func(n *node) bool { return n.neglected }) {
		return
	}
	healing := liveness.HealedNodes{Voters: r.plan.Voters}
	for _, n := range r.nodes {
		if !n.neglected {
			healing.Nodes = append(healing.Nodes, n.id)
		}
		if !n.neglected && int(n.id) <= r.plan.Voters {
			healing.Voting++
		}
	}
	healing.Voting -= r.injector.votesOutstanding() // Each needs a majority of the others to get its vote back.
	r.injector.healInPart()
	r.clients.StartProbe(r.nodes[slices.IndexFunc(r.nodes, func(n *node) bool { return n.neglected })].Address(env.ClientPort))
	stuck := func(p replicas.PartitionState) bool {
		return r.clients.AwaitsProbe(p.Name) && healing.Excuse(&p) == liveness.NoExcuse
	}
	r.awaitProgress(stuck)
	for _, p := range r.replicas.LatestMetadata().Partitions {
		if stuck(p) {
			r.violate(liveness.PromiseLive, "%s has taken none in the %v since nodes %v were healed (leader %d, ISR %v of %v, eligible %v, controller %d)",
				p.Name, ProgressTime, healing.Nodes, p.Leader, p.ISR, p.Replicas, p.Eligible, r.controller)
		} else if r.clients.AwaitsProbe(p.Name) {
			r.world.Tracef("checker", "%s need take no writes: %s", p.Name, healing.Excuse(&p))
			r.result.Excuses[healing.Excuse(&p)]++
		}
	}
	r.result.Probed = r.clients.Probed()
}

// awaitProgress waits until no partition is stuck. Writes with acks 0 or 1, or a storm of retries,
// can outrun a sound follower for ever, and acks=all must then fail. So a partition that is stuck
// and overloaded has its producers paused. It must still acknowledge the probe, by the same deadline,
// unless followers are then still steadily copying what was written before the pause.
func (r *run) awaitProgress(stuck func(replicas.PartitionState) bool) {
	const beforeWatch, watch = 4 * time.Second, 4 * time.Second
	none := func() bool {
		r.giveUpOnDamage()
		return !slices.ContainsFunc(r.replicas.LatestMetadata().Partitions, stuck)
	}
	if r.await(none, beforeWatch) {
		return
	}
	strains := map[ids.Partition]liveness.OverloadDetector{}
	look := func() bool {
		for _, p := range r.replicas.LatestMetadata().Partitions {
			strain := strains[p.ID]
			strain.Observe(r.world.Now(), &p, r.replicas.HighWatermark(p.ID), r.replicas.LeaderLogEndOffset(p.ID))
			strains[p.ID] = strain
		}
		return none()
	}
	if r.await(look, watch) {
		return
	}
	backlogs := map[ids.Partition]ids.Offset{}
	for _, p := range r.replicas.LatestMetadata().Partitions {
		if strain := strains[p.ID]; stuck(p) && strain.Overloaded() {
			r.world.Tracef("checker", "%s has outrun its followers: its producers pause", p.Name)
			r.clients.PauseProducers(p.Name)
			backlogs[p.ID] = r.replicas.LeaderLogEndOffset(p.ID)
		}
	}
	// copied grows for as long as some backlog is being committed.
	copied := func() (sum ids.Offset) {
		for id, end := range backlogs {
			sum += min(r.replicas.HighWatermark(id), end)
		}
		return sum
	}
	r.await(none, ProgressTime-beforeWatch-2*watch)
	for before := copied(); !r.await(none, watch) && copied() > before; before = copied() {
		r.world.Tracef("checker", "followers are still copying a backlog")
	}
}
