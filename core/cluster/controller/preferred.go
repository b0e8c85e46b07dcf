package controller

import (
	"slices"
	"time"

	"quipu/core/base/guard"
	"quipu/core/base/ids"
	"quipu/core/cluster/image"
)

// maxElectionsPerTick bounds the partitions that change leader in one tick, since each
// sends its clients to look for the new one.
const maxElectionsPerTick = 1000

var markPreferredElection = guard.NewMark("meta: leadership returns to preferred replicas")

// leaderImbalance finds the partitions whose first replica could lead, and does not.
type leaderImbalance struct {
	interval, nextSearch time.Duration
	// seen has the epoch that each of them had at the last search. A partition
	// must keep it until the next, so a node that comes and goes is given nothing.
	seen map[ids.Partition]ids.PartitionEpoch
	due  []ids.Partition
}

func (h *leaderImbalance) search(im *image.Image, sessions map[ids.Node]*session) {
	earlier := h.seen
	h.seen, h.due = map[ids.Partition]ids.PartitionEpoch{}, nil
	for id, p := range im.Partitions {
		if p.Reassignment != nil || p.Leader == p.Replicas[0] || !slices.Contains(p.ISR, p.Replicas[0]) {
			continue
		}
		if s := sessions[p.Replicas[0]]; s != nil && s.pausing {
			continue
		}
		if epoch, ok := earlier[id]; ok && epoch == p.PartitionEpoch {
			h.due = append(h.due, id)
		}
		h.seen[id] = p.PartitionEpoch
	}
}

// maybeElectPreferredLeaders proposes the next elections. One that is lost is found by the next search.
func (c *Controller) maybeElectPreferredLeaders() {
	h := &c.imbalance
	if now := c.env.Clock.Now(); now >= h.nextSearch {
		h.nextSearch = now + h.interval
		if h.search(c.image, c.sessions); len(h.due) > 0 {
			c.guard.Reach(markPreferredElection)
			c.env.Log.Info("returning partitions to their preferred leaders", "partitions", len(h.due))
		}
	}
	if count := min(len(h.due), maxElectionsPerTick); count > 0 {
		c.propose(image.Record{ElectLeaders: &image.ElectLeaders{Partitions: h.due[:count]}})
		h.due = h.due[count:]
	}
}
