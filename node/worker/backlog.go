package worker

import (
	"fmt"
	"slices"

	"github.com/twmb/franz-go/pkg/kgo"

	"quipu/core/delivery"
)

// The records that wait for their handler take about backlogBytes in all, or
// minBacklogBytes for each partition if that is more.
const backlogBytes, minBacklogBytes = 128 << 20, 256 << 10

// fetchedRecords is what one fetch returned for one partition.
type fetchedRecords struct {
	partition delivery.Partition
	topicID   [16]byte
	records   []*kgo.Record
	// The fetch covers the offsets from first to before next. start is the log start offset, and end the
	// high watermark.
	first, next, start, end int64
	bytes                   int
}

func splitByPartition(fetches kgo.Fetches) (results []fetchedRecords) {
	for _, fetch := range fetches {
		for _, topic := range fetch.Topics {
			for _, fetched := range topic.Partitions {
				if len(fetched.Records) > 0 {
					results = append(results, newFetchedRecords(topic, fetched))
				}
			}
		}
	}
	return results
}

func newFetchedRecords(topic kgo.FetchTopic, fetched kgo.FetchPartition) fetchedRecords {
	a := fetchedRecords{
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
	fetches []fetchedRecords // with no records: only their ends and sizes
	bytes   int
	paused  bool
}

// handleFetched gives fetched records to the delivery machine.
func (s *session) handleFetched(a fetchedRecords) {
	h := s.partitions[a.partition]
	if h == nil {
		return
	}
	if a.first < h.fetchedTo {
		h = s.rewindPartition(a.partition, h, a.first)
	}
	s.logLostRecords(a.partition, h, min(a.start, a.first))
	if a.topicID != [16]byte{} {
		s.topicIDs[a.partition.Topic] = a.topicID
	}
	s.machine.Fetched(a.partition, a.records, a.next, a.end)
	h.fetchedTo, h.bytes, h.peekAt, h.peekInterval = a.next, h.bytes+a.bytes, s.now()+minPeekInterval, 0
	h.fetches = append(h.fetches, fetchedRecords{next: a.next, bytes: a.bytes})
	s.applyBackpressure(a.partition, h)
}

// rewindPartition restarts a partition at an earlier offset. That is needed if its log was truncated,
// or if the group's committed offset came from an earlier topic of the same name.
func (s *session) rewindPartition(p delivery.Partition, old *assignedPartition, to int64) *assignedPartition {
	s.config.Logger.Warn("the partition does not reach the group's offset; going back", "topic", p.Topic, "partition", p.Index, "from", old.fetchedTo, "to", to)
	h := s.addPartition(p, delivery.Restore(to, ""))
	if h.releasing = old.releasing; h.releasing {
		s.machine.Release(p)
	}
	return h
}

// logLostRecords logs an error if retention has deleted records before they were fetched. A group that
// has no committed offset has lost nothing.
func (s *session) logLostRecords(p delivery.Partition, h *assignedPartition, start int64) {
	if from := max(h.fetchedTo, h.emptyTo); start > from && (h.fetchedTo >= 0 || h.emptyTo > 0) {
		s.config.Logger.Error(fmt.Sprintf("lost %d records, which were deleted before they could be read: see the topic's retention", start-from),
			"topic", p.Topic, "partition", p.Index, "first_offset", from, "last_offset", start-1)
	}
}

// applyBackpressure pauses a partition's fetches while its backlog is over its share of backlogBytes,
// and resumes them at half of that.
func (s *session) applyBackpressure(p delivery.Partition, h *assignedPartition) {
	for position := s.machine.Position(p); len(h.fetches) > 0 && h.fetches[0].next <= position; {
		h.fetches, h.bytes = h.fetches[1:], h.bytes-h.fetches[0].bytes
	}
	share := max(backlogBytes/len(s.partitions), minBacklogBytes)
	s.setPaused(p, h, h.bytes > share || h.paused && h.bytes > share/2)
}

func (s *session) setPaused(p delivery.Partition, h *assignedPartition, paused bool) {
	if h.paused == paused {
		return
	}
	if h.paused = paused; s.isReplayTopic(p.Topic) {
		return
	}
	if only := map[string][]int32{p.Topic: {p.Index}}; paused {
		s.consumer.PauseFetchPartitions(only)
	} else {
		s.consumer.ResumeFetchPartitions(only)
	}
}
