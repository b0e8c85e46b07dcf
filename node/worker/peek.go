package worker

import (
	"errors"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"

	"quipu/core/delivery"
	"quipu/net/peek"
)

// An idle partition is peeked at after minPeekInterval, and then ever less often, up to
// maxPeekInterval. A peek finds the offsets that the consumer skips silently, because compaction, an
// abort or retention has left no record there. Without it, the group would show a lag for ever. Replay
// topics are read only by peeks, at every minPeekInterval.
const minPeekInterval, maxPeekInterval = 500 * time.Millisecond, 30 * time.Second

// A pendingPeek is one partition's part of a peek that is in progress.
type pendingPeek struct {
	partition delivery.Partition
	assigned  *assignedPartition
	// next is the partition's fetchedTo when the peek began. If that has changed since, the result is stale.
	next, from int64
	result     peek.Result
}

// startPeeks fetches, without the consumer, from the partitions that are due.
func (s *session) startPeeks() {
	if s.peeking {
		return
	}
	peeks, positions, details := []*pendingPeek{}, map[string]map[int32]int64{}, map[string]kadm.TopicDetail{}
	for p, h := range s.partitions {
		detail, known := s.details[p.Topic]
		if busy := !s.isReplayTopic(p.Topic) && len(h.fetches) > 0; !known || busy || h.paused || h.releasing || s.now() < h.peekAt {
			continue
		}
		if positions[p.Topic] == nil {
			positions[p.Topic], details[p.Topic] = map[int32]int64{}, detail
		}
		pending := &pendingPeek{partition: p, assigned: h, next: h.fetchedTo, from: max(h.fetchedTo, h.emptyTo, 0)}
		peeks, positions[p.Topic][p.Index] = append(peeks, pending), pending.from
	}
	if s.peeking = len(peeks) > 0; !s.peeking {
		return
	}
	s.tasks.Go(func() {
		results := map[string]map[int32]peek.Result{}
		for topic, from := range positions {
			results[topic] = peek.Fetch(s.ctx, s.client, details[topic], from, true)
		}
		s.post(func() {
			s.peeking = false
			for _, pending := range peeks {
				if pending.result = results[pending.partition.Topic][pending.partition.Index]; s.partitions[pending.partition] == pending.assigned && pending.assigned.fetchedTo == pending.next {
					s.handlePeekResult(pending)
				}
			}
			s.startPeeks()
		})
	})
}

// handlePeekResult delivers the records of a replay topic. For any other topic, it only skips offsets
// that hold no record.
func (s *session) handlePeekResult(pending *pendingPeek) {
	p, h, result := pending.partition, pending.assigned, pending.result
	h.peekAt = s.now() + minPeekInterval
	switch replays := s.isReplayTopic(p.Topic); {
	case replays && errors.Is(result.Err, kerr.OffsetOutOfRange):
		s.rewindPartition(p, h, 0)
	case replays && result.Next > pending.from:
		a := fetchedRecords{partition: p, records: s.onlyReplays(result.Records), first: pending.from, next: result.Next, end: max(result.Next, result.HighWatermark)}
		for _, r := range a.records {
			a.bytes += sizeOf(r)
		}
		s.handleFetched(a)
		h.peekAt = 0
	case replays:
	case result.FirstOffset() > pending.from:
		// The consumer delivers the records. It may still deliver earlier ones, which it fetched before they were deleted.
		if result.Deleted {
			s.logLostRecords(p, h, result.Next)
		}
		h.emptyTo, h.peekAt = result.FirstOffset(), 0
		s.machine.Fetched(p, nil, h.emptyTo, max(h.emptyTo, result.HighWatermark))
	default:
		h.peekInterval = min(max(2*h.peekInterval, minPeekInterval), maxPeekInterval)
		h.peekAt = s.now() + h.peekInterval
	}
}
