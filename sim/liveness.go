package sim

import (
	"slices"
	"time"

	"quipu/core/base/ids"
	"quipu/core/env"
	"quipu/invariants/liveness"
	"quipu/invariants/replicas"
	"quipu/sim/cluster"
	"quipu/sim/plan"
)

// checkPartialHealing heals all but the neglected nodes, if there are any. Each partition
// of the shared topics must then acknowledge a new write, the probe, or have an excuse.
func (r *run) checkPartialHealing() {
	isNeglected := func(n *cluster.Node) bool { return r.faults.Status(n.ID).Neglected }
	firstNeglected := slices.IndexFunc(r.cluster.Nodes, isNeglected)
	if r.failed() || firstNeglected < 0 {
		return
	}
	defer r.checked(CheckProgress, liveness.PromiseLive)
	healed := liveness.HealedNodes{Voters: r.plan.Voters}
	for _, n := range r.cluster.Nodes {
		if isNeglected(n) {
			continue
		}
		healed.Nodes = append(healed.Nodes, n.ID)
		if n.IsVoter() {
			healed.Voting++
		}
	}
	healed.Voting -= r.faults.LostVotes() // Each needs a majority of the others to become a voter again.
	r.faults.HealAllButNeglected()
	r.clients.StartProbe(r.cluster.Nodes[firstNeglected].Address(env.ClientPort))
	stuck := func(p replicas.PartitionState) bool {
		return r.clients.AwaitsProbe(p.Name) && healed.Excuse(&p) == liveness.NoExcuse
	}
	r.awaitProgress(stuck)
	for _, p := range r.checker.LatestMetadata().Partitions {
		if stuck(p) {
			r.violate(liveness.PromiseLive, "%s has taken none in the %v since nodes %v were healed (leader %d, ISR %v of %v, eligible %v, controller %d)",
				p.Name, plan.ProgressTime, healed.Nodes, p.Leader, p.ISR, p.Replicas, p.Eligible, r.watcher.Controller())
		} else if r.clients.AwaitsProbe(p.Name) {
			r.world.Tracef("checker", "%s need take no writes: %s", p.Name, healed.Excuse(&p))
			r.result.Excuses[healed.Excuse(&p)]++
		}
	}
	r.result.Probed = r.clients.Probed()
}

// awaitProgress waits until no partition is stuck. Writes with acks 0 or 1, or a storm of retries,
// can outrun a sound follower for ever, and acks=all must then fail. So a partition that is stuck
// and overloaded has its producers paused. It must still acknowledge the probe, by the same deadline,
// unless followers are then still steadily copying what was written before the pause.
func (r *run) awaitProgress(stuck func(replicas.PartitionState) bool) {
	const grace, window = 4 * time.Second, 4 * time.Second
	noneStuck := func() bool {
		r.faults.DiscardUnrecoverableLogs()
		return !slices.ContainsFunc(r.checker.LatestMetadata().Partitions, stuck)
	}
	if r.await(noneStuck, grace) {
		return
	}
	detectors := map[ids.Partition]liveness.OverloadDetector{}
	observe := func() bool {
		for _, p := range r.checker.LatestMetadata().Partitions {
			detector := detectors[p.ID]
			detector.Observe(r.world.Now(), &p, r.checker.HighWatermark(p.ID), r.checker.LeaderLogEndOffset(p.ID))
			detectors[p.ID] = detector
		}
		return noneStuck()
	}
	if r.await(observe, window) {
		return
	}
	backlogs := map[ids.Partition]ids.Offset{}
	for _, p := range r.checker.LatestMetadata().Partitions {
		if detector := detectors[p.ID]; stuck(p) && detector.Overloaded() {
			r.world.Tracef("checker", "%s has outrun its followers: its producers pause", p.Name)
			r.clients.PauseProducers(p.Name)
			backlogs[p.ID] = r.checker.LeaderLogEndOffset(p.ID)
		}
	}
	// copied grows for as long as a high watermark is advancing through its backlog.
	copied := func() (sum ids.Offset) {
		for id, end := range backlogs {
			sum += min(r.checker.HighWatermark(id), end)
		}
		return sum
	}
	r.await(noneStuck, plan.ProgressTime-grace-2*window)
	for before := copied(); !r.await(noneStuck, window) && copied() > before; before = copied() {
		r.world.Tracef("checker", "followers are still copying a backlog")
	}
}
