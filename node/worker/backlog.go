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
	result := fetchedRecords{
		partition: delivery.Partition{Topic: topic.Topic, Index: fetched.Partition}, topicID: topic.TopicID, start: fetched.LogStartOffset,
		first: fetched.Records[0].Offset, next: fetched.Records[len(fetched.Records)-1].Offset + 1,
	}
	result.end = max(result.next, fetched.HighWatermark)
	result.records = slices.DeleteFunc(fetched.Records, func(r *kgo.Record) bool {
		result.bytes += sizeOf(r)
		return r.Attrs.IsControl()
	})
	return result
}

// backlog measures the records of a partition that wait for their handler.
type backlog struct {
	fetches []fetchedRecords // with no records: only their ends and sizes
	bytes   int
	paused  bool
}

// handleFetched gives fetched records to the delivery machine.
func (s *session) handleFetched(fetched fetchedRecords) {
	assigned := s.partitions[fetched.partition]
	if assigned == nil {
		return
	}
	if fetched.first < assigned.fetchedTo {
		assigned = s.rewindPartition(fetched.partition, assigned, fetched.first)
	}
	s.logLostRecords(fetched.partition, assigned, min(fetched.start, fetched.first))
	if fetched.topicID != [16]byte{} {
		s.topicIDs[fetched.partition.Topic] = fetched.topicID
	}
	s.machine.Fetched(fetched.partition, fetched.records, fetched.next, fetched.end)
	assigned.fetchedTo, assigned.bytes, assigned.peekAt, assigned.peekInterval = fetched.next, assigned.bytes+fetched.bytes, s.now()+minPeekInterval, 0
	assigned.fetches = append(assigned.fetches, fetchedRecords{next: fetched.next, bytes: fetched.bytes})
	s.applyBackpressure(fetched.partition, assigned)
}

// rewindPartition restarts a partition at an earlier offset. That is needed if its log was truncated,
// or if the group's committed offset came from an earlier topic of the same name.
func (s *session) rewindPartition(p delivery.Partition, old *assignedPartition, to int64) *assignedPartition {
	s.config.Logger.Warn("the partition does not reach the group's offset; going back", "topic", p.Topic, "partition", p.Index, "from", old.fetchedTo, "to", to)
	assigned := s.addPartition(p, delivery.Restore(to, ""))
	if assigned.releasing = old.releasing; assigned.releasing {
		s.machine.Release(p)
	}
	return assigned
}

// logLostRecords logs an error if retention has deleted records before they were fetched. A group that
// has no committed offset has lost nothing.
func (s *session) logLostRecords(p delivery.Partition, assigned *assignedPartition, start int64) {
	if from := max(assigned.fetchedTo, assigned.emptyTo); start > from && (assigned.fetchedTo >= 0 || assigned.emptyTo > 0) {
		s.config.Logger.Error(fmt.Sprintf("lost %d records, which were deleted before they could be read: see the topic's retention", start-from),
			"topic", p.Topic, "partition", p.Index, "first_offset", from, "last_offset", start-1)
	}
}

// applyBackpressure pauses a partition's fetches while its backlog is over its share of backlogBytes,
// and resumes them at half of that.
func (s *session) applyBackpressure(p delivery.Partition, assigned *assignedPartition) {
	for position := s.machine.Position(p); len(assigned.fetches) > 0 && assigned.fetches[0].next <= position; {
		assigned.fetches, assigned.bytes = assigned.fetches[1:], assigned.bytes-assigned.fetches[0].bytes
	}
	share := max(backlogBytes/len(s.partitions), minBacklogBytes)
	s.setPaused(p, assigned, assigned.bytes > share || assigned.paused && assigned.bytes > share/2)
}

func (s *session) setPaused(p delivery.Partition, assigned *assignedPartition, paused bool) {
	if assigned.paused == paused {
		return
	}
	if assigned.paused = paused; s.isReplayTopic(p.Topic) {
		return
	}
	if only := map[string][]int32{p.Topic: {p.Index}}; paused {
		s.consumer.PauseFetchPartitions(only)
	} else {
		s.consumer.ResumeFetchPartitions(only)
	}
}
