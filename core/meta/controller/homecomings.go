package controller

import (
	"slices"
	"time"

	"quipu/core/guard"
	"quipu/core/ids"
	"quipu/core/meta/image"
)

// maxHomecomings bounds the partitions that change leader in one tick, since each
// sends its clients to look for the new one.
const maxHomecomings = 1000

var leadersReturn = guard.NewMark("meta: leadership returns to preferred replicas")

// homecomings finds the partitions whose first replica could lead, and does not.
type homecomings struct {
	interval, nextSearch time.Duration
	// seen has the epoch that each of them had at the last search. A partition
	// must keep it until the next, so a node that comes and goes is given nothing.
	seen map[ids.Partition]ids.PartitionEpoch
	due  []ids.Partition
}

func (h *homecomings) search(im *image.Image, sessions map[ids.Node]*session) {
	earlier := h.seen
	h.seen, h.due = map[ids.Partition]ids.PartitionEpoch{}, nil
	for id, p := range im.Partitions {
		if p.Move != nil || p.Leader == p.Replicas[0] || !slices.Contains(p.ISR, p.Replicas[0]) {
			continue
		}
		if s := sessions[p.Replicas[0]]; s != nil && s.pausing {
			continue
		}
		if epoch, ok := earlier[id]; ok && epoch == p.Epoch {
			h.due = append(h.due, id)
		}
		h.seen[id] = p.Epoch
	}
}

// returnLeaders proposes the next elections. One that is lost is found by the next search.
func (c *Controller) returnLeaders() {
	h := &c.homecomings
	if now := c.env.Clock.Now(); now >= h.nextSearch {
		h.nextSearch = now + h.interval
		if h.search(c.image, c.sessions); len(h.due) > 0 {
			c.guard.Reach(leadersReturn)
			c.env.Log.Info("returning partitions to their preferred leaders", "partitions", len(h.due))
		}
	}
	if count := min(len(h.due), maxHomecomings); count > 0 {
		c.propose(image.Record{Elect: &image.Elect{Partitions: h.due[:count]}})
		h.due = h.due[count:]
	}
}
