package aging

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"quipu/invariants/expiry"
	"quipu/invariants/replicas"
	"quipu/sim/client"
)

// scheduleOutages schedules some restarts, and may have one node stay down for about replica.stale.time.ms.
func (o *oldAge) scheduleOutages(kept client.Partition) {
	o.noteRebuilds()
	for range o.Rand().IntN(3) {
		o.sometime(o.span*3/2, func() {
			if o.absent == nil {
				o.restartAny()
			}
		})
	}
	if o.chance(2) {
		o.sometime(o.span/2, func() { o.beginAbsence(kept) })
	}
}

// whenAllAreUp puts a deadline off for as long as a node is absent, and to its return.
func (o *oldAge) whenAllAreUp(due time.Duration) time.Duration {
	if o.absent != nil {
		return expiry.Never
	}
	return max(due, o.rebuiltAt)
}

// canSpareANode reports whether the controller and all that the client uses can do without any one node.
func (o *oldAge) canSpareANode() bool {
	return o.Plan.Voters >= 3 && o.Plan.Settings["min.insync.replicas"] == "" && !slices.ContainsFunc(o.Watcher.Checker.LatestMetadata().Partitions, func(p replicas.PartitionState) bool {
		return (strings.HasPrefix(p.Name, "__") || strings.HasPrefix(p.Name, prefix)) && (len(p.Replicas) < 3 || p.MinISR >= len(p.Replicas))
	})
}

// beginAbsence keeps one of a partition's replicas down. It must become stale, and not before its time.
func (o *oldAge) beginAbsence(p client.Partition) {
	// The coordinators' topics are made at their first use, and need all their nodes for it.
	o.fetchOffsets(prefix+"none", p)
	o.describeTransaction(prefix + "none")
	if o.settle(); !o.canSpareANode() || o.Faults.LostVotes() > 0 {
		return
	}
	n, limit := o.Cluster.Node(oneOf(o.session, o.state(p).Replicas...)), o.duration("replica.stale.time.ms", day)
	left := o.Now()
	o.stop(o.chance(2), n)
	o.absent = n
	o.settle()
	// Each controller counts for itself, from its first search. That is by the visit after its election.
	elections, countedFrom := -1, expiry.Never
	item := o.watch(&watchedItem{
		Item: expiry.Item{
			Name: fmt.Sprintf("the right of node %d to keep its log of %v", n.ID, p), Rule: fmt.Sprintf("a replica is stale after %v out of the ISR", limit),
			KeptUntil: func() time.Duration { return left + limit }, Due: func() time.Duration { return countedFrom + limit },
		},
		count: "stale_replicas", mayReturn: true,
		look: func() expiry.Sighting {
			if now := o.Watcher.Counts().ControllerElections; now != elections {
				elections, countedFrom = now, expiry.Never
			} else {
				countedFrom = min(countedFrom, o.Now())
			}
			return expiry.Found(!slices.Contains(o.state(p).Stale, n.ID))
		},
	})
	o.actions = append(o.actions, action{left + min(limit, 2*day)*oneOf[time.Duration](o.session, 1, 3, 4)/2, func() {
		o.items = slices.DeleteFunc(o.items, func(other *watchedItem) bool { return other == item })
		o.absent = nil
		o.start(n)
	}})
}
