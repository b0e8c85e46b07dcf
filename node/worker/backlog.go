package worker

import (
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
	// The fetch covers the offsets from first to before next. The log ends at end.
	first, next, end int64
	bytes            int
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
		partition: delivery.Partition{Topic: topic.Topic, Index: fetched.Partition}, topicID: topic.TopicID,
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
		// The log has lost its end, or the group's offset was never this log's.
		s.config.Logger.Warn("the partition does not reach the group's offset; going back",
			"topic", a.partition.Topic, "partition", a.partition.Index, "from", h.next, "to", a.first)
		if h = s.hold(a.partition, delivery.Restore(a.first, "")); s.stopping {
			s.machine.Release(a.partition)
		}
	}
	if a.topicID != [16]byte{} {
		s.topicIDs[a.partition.Topic] = a.topicID
	}
	s.machine.Fetched(a.partition, a.records, a.next, a.end)
	h.next, h.bytes = a.next, h.bytes+a.bytes
	h.arrivals = append(h.arrivals, arrival{next: a.next, bytes: a.bytes})
	s.regulate(a.partition, h)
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
	h.paused = paused
	if only := map[string][]int32{p.Topic: {p.Index}}; paused {
		s.consumer.PauseFetchPartitions(only)
	} else {
		s.consumer.ResumeFetchPartitions(only)
	}
}
