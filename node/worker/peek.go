package worker

import (
	"errors"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"

	"quipu/core/delivery"
	"quipu/net/peek"
)

// A partition that has nothing to do is peeked at after minPeekInterval, and then ever less often,
// up to maxPeekInterval. That finds what the consumer steps over without a word: a tail that
// compaction, an abort or retention has emptied. Replays are peeked at every minPeekInterval.
const minPeekInterval, maxPeekInterval = 500 * time.Millisecond, 30 * time.Second

// A glance is one partition's part of a peek.
type pendingPeek struct {
	partition delivery.Partition
	assigned  *assignedPartition
	// next is what the holding's was. If that has moved since, the stretch is old news.
	next, from int64
	result     peek.Result
}

// startPeeks fetches, without the consumer, from the partitions that are due.
func (s *session) startPeeks() {
	if s.peeking {
		return
	}
	glances, positions, details := []*pendingPeek{}, map[string]map[int32]int64{}, map[string]kadm.TopicDetail{}
	for p, h := range s.partitions {
		detail, known := s.details[p.Topic]
		if busy := !s.isReplayTopic(p.Topic) && len(h.fetches) > 0; !known || busy || h.paused || h.releasing || s.now() < h.peekAt {
			continue
		}
		if positions[p.Topic] == nil {
			positions[p.Topic], details[p.Topic] = map[int32]int64{}, detail
		}
		g := &pendingPeek{partition: p, assigned: h, next: h.fetchedTo, from: max(h.fetchedTo, h.emptyTo, 0)}
		glances, positions[p.Topic][p.Index] = append(glances, g), g.from
	}
	if s.peeking = len(glances) > 0; !s.peeking {
		return
	}
	s.tasks.Go(func() {
		stretches := map[string]map[int32]peek.Result{}
		for topic, from := range positions {
			stretches[topic] = peek.Fetch(s.ctx, s.client, details[topic], from, true)
		}
		s.post(func() {
			s.peeking = false
			for _, g := range glances {
				if g.result = stretches[g.partition.Topic][g.partition.Index]; s.partitions[g.partition] == g.assigned && g.assigned.fetchedTo == g.next {
					s.handlePeekResult(g)
				}
			}
			s.startPeeks()
		})
	})
}

func (s *session) handlePeekResult(g *pendingPeek) {
	p, h, stretch := g.partition, g.assigned, g.result
	h.peekAt = s.now() + minPeekInterval
	switch replays := s.isReplayTopic(p.Topic); {
	case replays && errors.Is(stretch.Err, kerr.OffsetOutOfRange):
		s.rewindPartition(p, h, 0)
	case replays && stretch.Next > g.from:
		a := fetchedRecords{partition: p, records: s.onlyReplays(stretch.Records), first: g.from, next: stretch.Next, end: max(stretch.Next, stretch.HighWatermark)}
		for _, r := range a.records {
			a.bytes += sizeOf(r)
		}
		s.handleFetched(a)
		h.peekAt = 0
	case replays:
	case stretch.FirstOffset() > g.from:
		// The consumer brings the records themselves. It may yet bring some from before, which it had fetched in time.
		if stretch.Deleted {
			s.logLostRecords(p, h, stretch.Next)
		}
		h.emptyTo, h.peekAt = stretch.FirstOffset(), 0
		s.machine.Fetched(p, nil, h.emptyTo, max(h.emptyTo, stretch.HighWatermark))
	default:
		h.peekInterval = min(max(2*h.peekInterval, minPeekInterval), maxPeekInterval)
		h.peekAt = s.now() + h.peekInterval
	}
}
