package worker

import (
	"fmt"
	"slices"

	"github.com/twmb/franz-go/pkg/kgo"

	"quipu/core/delivery"
)

// The records that wait for their handler take about backlogBytes in all, or
// leastBacklogBytes for each partition if that is more.
const backlogBytes, leastBacklogBytes = 128 << 20, 256 << 10

// arrival is what one fetch brought of one partition.
type arrival struct {
	partition delivery.Partition
	topicID   [16]byte
	records   []*kgo.Record
	// The fetch covers the offsets from first to before next. The log runs from start to end.
	first, next, start, end int64
	bytes                   int
}

func arrivalsOf(fetches kgo.Fetches) (arrivals []arrival) {
	for _, fetch := range fetches {
		for _, topic := range fetch.Topics {
			for _, fetched := range topic.Partitions {
				if len(fetched.Records) > 0 {
					arrivals = append(arrivals, newArrival(topic, fetched))
				}
			}
		}
	}
	return arrivals
}

func newArrival(topic kgo.FetchTopic, fetched kgo.FetchPartition) arrival {
	a := arrival{
		partition: delivery.Partition{Topic: topic.Topic, Index: fetched.Partition}, topicID: topic.TopicID, start: fetched.LogStartOffset,
		first: fetched.Records[0].Offset, next: fetched.Records[len(fetched.Records)-1].Offset + 1,
	}
	a.end = max(a.next, fetched.HighWatermark)
	a.records = slices.DeleteFunc(fetched.Records, func(r *kgo.Record) bool {
		a.bytes += sizeOf(r)
		return r.Attrs.IsControl()
	})
	return a
}

// backlog measures the records of a partition that wait for their handler.
type backlog struct {
	arrivals []arrival // with no records: only their ends and sizes
	bytes    int
	paused   bool
}

func (s *session) arrived(a arrival) {
	h := s.holdings[a.partition]
	if h == nil {
		return
	}
	if a.first < h.next {
		h = s.goBack(a.partition, h, a.first)
	}
	s.noteLost(a.partition, h, min(a.start, a.first))
	if a.topicID != [16]byte{} {
		s.topicIDs[a.partition.Topic] = a.topicID
	}
	s.machine.Fetched(a.partition, a.records, a.next, a.end)
	h.next, h.bytes, h.peekAt, h.quiet = a.next, h.bytes+a.bytes, s.now()+firstPeek, 0
	h.arrivals = append(h.arrivals, arrival{next: a.next, bytes: a.bytes})
	s.regulate(a.partition, h)
}

// goBack starts a partition anew. Its log has lost its end, or the group's offset was never this log's.
func (s *session) goBack(p delivery.Partition, old *holding, to int64) *holding {
	s.config.Logger.Warn("the partition does not reach the group's offset; going back", "topic", p.Topic, "partition", p.Index, "from", old.next, "to", to)
	h := s.hold(p, delivery.Restore(to, ""))
	if h.leaving = old.leaving; h.leaving {
		s.machine.Release(p)
	}
	return h
}

// noteLost says so if the log now starts past all that was fetched. A group with no offset has lost nothing.
func (s *session) noteLost(p delivery.Partition, h *holding, start int64) {
	if from := max(h.next, h.crossed); start > from && (h.next >= 0 || h.crossed > 0) {
		s.config.Logger.Error(fmt.Sprintf("lost %d records, which were deleted before they could be read: see the topic's retention", start-from),
			"topic", p.Topic, "partition", p.Index, "first_offset", from, "last_offset", start-1)
	}
}

// regulate fetches a partition only while its backlog is within its share.
func (s *session) regulate(p delivery.Partition, h *holding) {
	for position := s.machine.Position(p); len(h.arrivals) > 0 && h.arrivals[0].next <= position; {
		h.arrivals, h.bytes = h.arrivals[1:], h.bytes-h.arrivals[0].bytes
	}
	share := max(backlogBytes/len(s.holdings), leastBacklogBytes)
	s.setPaused(p, h, h.bytes > share || h.paused && h.bytes > share/2)
}

func (s *session) setPaused(p delivery.Partition, h *holding, paused bool) {
	if h.paused == paused {
		return
	}
	if h.paused = paused; s.isReplays(p.Topic) {
		return
	}
	if only := map[string][]int32{p.Topic: {p.Index}}; paused {
		s.consumer.PauseFetchPartitions(only)
	} else {
		s.consumer.ResumeFetchPartitions(only)
	}
}
