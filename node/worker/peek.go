package worker

import (
	"errors"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"

	"quipu/core/delivery"
	"quipu/net/peek"
)

// A partition that has nothing to do is peeked at after firstPeek, and then ever less often,
// up to lastPeek. That finds what the consumer steps over without a word: a tail that
// compaction, an abort or retention has emptied. Replays are peeked at every firstPeek.
const firstPeek, lastPeek = 500 * time.Millisecond, 30 * time.Second

// A glance is one partition's part of a peek.
type glance struct {
	partition delivery.Partition
	holding   *holding
	// next is what the holding's was. If that has moved since, the stretch is old news.
	next, from int64
	stretch    peek.Stretch
}

// peek fetches, without the consumer, from the partitions that are due.
func (s *session) peek() {
	if s.peeking {
		return
	}
	glances, positions, details := []*glance{}, map[string]map[int32]int64{}, map[string]kadm.TopicDetail{}
	for p, h := range s.holdings {
		detail, known := s.details[p.Topic]
		if busy := !s.isReplays(p.Topic) && len(h.arrivals) > 0; !known || busy || h.paused || h.leaving || s.now() < h.peekAt {
			continue
		}
		if positions[p.Topic] == nil {
			positions[p.Topic], details[p.Topic] = map[int32]int64{}, detail
		}
		g := &glance{partition: p, holding: h, next: h.next, from: max(h.next, h.crossed, 0)}
		glances, positions[p.Topic][p.Index] = append(glances, g), g.from
	}
	if s.peeking = len(glances) > 0; !s.peeking {
		return
	}
	s.tasks.Go(func() {
		stretches := map[string]map[int32]peek.Stretch{}
		for topic, from := range positions {
			stretches[topic] = peek.Fetch(s.ctx, s.client, details[topic], from, true)
		}
		s.post(func() {
			s.peeking = false
			for _, g := range glances {
				if g.stretch = stretches[g.partition.Topic][g.partition.Index]; s.holdings[g.partition] == g.holding && g.holding.next == g.next {
					s.peeked(g)
				}
			}
			s.peek()
		})
	})
}

func (s *session) peeked(g *glance) {
	p, h, stretch := g.partition, g.holding, g.stretch
	h.peekAt = s.now() + firstPeek
	switch replays := s.isReplays(p.Topic); {
	case replays && errors.Is(stretch.Err, kerr.OffsetOutOfRange):
		s.goBack(p, h, 0)
	case replays && stretch.Next > g.from:
		a := arrival{partition: p, records: s.onlyReplays(stretch.Records), first: g.from, next: stretch.Next, end: max(stretch.Next, stretch.HighWatermark)}
		for _, r := range a.records {
			a.bytes += sizeOf(r)
		}
		s.arrived(a)
		h.peekAt = 0
	case replays:
	case stretch.First() > g.from:
		// The consumer brings the records themselves. It may yet bring some from before, which it had fetched in time.
		if stretch.Deleted {
			s.noteLost(p, h, stretch.Next)
		}
		h.crossed, h.peekAt = stretch.First(), 0
		s.machine.Fetched(p, nil, h.crossed, max(h.crossed, stretch.HighWatermark))
	default:
		h.quiet = min(max(2*h.quiet, firstPeek), lastPeek)
		h.peekAt = s.now() + h.quiet
	}
}
