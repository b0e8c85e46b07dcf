package controller

import (
	"slices"
	"time"

	"quipu/core/base/guard"
	"quipu/core/base/ids"
	"quipu/core/cluster/image"
)

// maxElectionsPerTick spreads preferred leader elections over time, since each sends clients to refresh their
// metadata.
const maxElectionsPerTick = 1000

var markPreferredElection = guard.NewMark("meta: leadership returns to preferred replicas")

// leaderImbalance finds the partitions whose preferred replica is in the ISR, and does not lead
// (auto.leader.rebalance.enable).
type leaderImbalance struct {
	interval, nextSearch time.Duration
	// seen has the partition epoch of each at the last search. It is due for an election only if it has the
	// same at the next, so that a flapping node is given no leadership.
	seen map[ids.Partition]ids.PartitionEpoch
	due  []ids.Partition
}

func (l *leaderImbalance) search(im *image.Image, sessions map[ids.Node]*session) {
	earlier := l.seen
	l.seen, l.due = map[ids.Partition]ids.PartitionEpoch{}, nil
	for id, p := range im.Partitions {
		if p.Reassignment != nil || p.Leader == p.Replicas[0] || !slices.Contains(p.ISR, p.Replicas[0]) {
			continue
		}
		if s := sessions[p.Replicas[0]]; s != nil && s.pausing {
			continue
		}
		if epoch, ok := earlier[id]; ok && epoch == p.PartitionEpoch {
			l.due = append(l.due, id)
		}
		l.seen[id] = p.PartitionEpoch
	}
}

// maybeElectPreferredLeaders proposes the next elections that are due. If a proposal is lost, the next search
// finds its partitions again.
func (c *Controller) maybeElectPreferredLeaders() {
	l := &c.imbalance
	if now := c.env.Clock.Now(); now >= l.nextSearch {
		l.nextSearch = now + l.interval
		if l.search(c.image, c.sessions); len(l.due) > 0 {
			c.guard.Cover(markPreferredElection)
			c.env.Log.Info("returning partitions to their preferred leaders", "partitions", len(l.due))
		}
	}
	if count := min(len(l.due), maxElectionsPerTick); count > 0 {
		c.propose(image.Record{ElectLeaders: &image.ElectLeaders{Partitions: l.due[:count]}})
		l.due = l.due[count:]
	}
}
