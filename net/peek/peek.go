// Package peek reads a stretch of a partition with one Fetch request, as a client of
// any broker. The worker and the commands share it.
//
// A consumer steps over aborted records, emptied batches and deleted segments, but
// does not say that it has. From outside, a partition whose tail is all of those
// looks like one that is slow. A peek tells them apart.
//
// Like every package outside quipu/node, it is there to be read, not imported.
package peek

import (
	"context"
	"errors"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// One peek reads this much of each partition, and this much from each leader.
const (
	partitionBytes = 1 << 20
	leaderBytes    = 32 << 20
)

// A Stretch is what one fetch shows of a partition.
type Result struct {
	Records []*kgo.Record
	// Next is the offset after all that it covers.
	Next int64
	// HighWatermark is the partition's, if the stretch has records.
	HighWatermark int64
	// Deleted says that it covers only offsets that the log no longer has.
	Deleted bool
	// Err is [kerr.OffsetOutOfRange] for a position that lies past the log's end.
	Err error
}

// FirstOffset returns the offset before which the stretch has no record.
func (s Result) FirstOffset() int64 {
	if len(s.Records) > 0 {
		return s.Records[0].Offset
	}
	return s.Next
}

// Fetch reads once from each position. With stable, it leaves out open and aborted transactions.
func Fetch(ctx context.Context, client *kgo.Client, topic kadm.TopicDetail, positions map[int32]int64, stable bool) map[int32]Result {
	stretches := make(map[int32]Result, len(positions))
	byLeader := make(map[int32][]kmsg.FetchRequestTopicPartition)
	for partition, offset := range positions {
		stretches[partition] = Result{Next: offset, Err: kerr.LeaderNotAvailable}
		if place, exists := topic.Partitions[partition]; exists && place.Leader >= 0 {
			asked := kmsg.NewFetchRequestTopicPartition()
			asked.Partition, asked.FetchOffset, asked.PartitionMaxBytes = partition, offset, partitionBytes
			byLeader[place.Leader] = append(byLeader[place.Leader], asked)
		}
	}
	for id, partitions := range byLeader {
		leader, request := client.Broker(int(id)), kmsg.NewPtrFetchRequest()
		request.MaxBytes = leaderBytes
		request.Topics = []kmsg.FetchRequestTopic{{Topic: topic.Topic, TopicID: topic.ID, Partitions: partitions}}
		isolation := kgo.ReadUncommitted()
		if stable {
			request.IsolationLevel, isolation = 1, kgo.ReadCommitted()
		}
		response, err := request.RequestWith(ctx, leader)
		if err != nil || len(response.Topics) == 0 {
			continue
		}
		for _, answer := range response.Topics[0].Partitions {
			options := kgo.ProcessFetchPartitionOpts{Topic: topic.Topic, Partition: answer.Partition, Offset: positions[answer.Partition], IsolationLevel: isolation}
			stretches[answer.Partition] = readPartitionResult(ctx, leader, options, &answer)
		}
	}
	return stretches
}

func readPartitionResult(ctx context.Context, leader *kgo.Broker, options kgo.ProcessFetchPartitionOpts, answer *kmsg.FetchResponseTopicPartition) Result {
	fetched, next := kgo.ProcessFetchPartition(options, answer, kgo.DefaultDecompressor(), nil)
	if fetched.Err == nil || len(fetched.Records) > 0 {
		return Result{Records: fetched.Records, Next: next, HighWatermark: fetched.HighWatermark}
	}
	if errors.Is(fetched.Err, kerr.OffsetOutOfRange) {
		const latest, earliest = -1, -2
		if start, known := listOffset(ctx, leader, options, earliest); known && start > options.Offset {
			return Result{Next: start, Deleted: true}
		}
		// A leader that has been deposed has a short log too, but does not give its latest offset.
		if end, known := listOffset(ctx, leader, options, latest); !known || end >= options.Offset {
			fetched.Err = kerr.LeaderNotAvailable
		}
	}
	return Result{Next: options.Offset, Err: fetched.Err}
}

func listOffset(ctx context.Context, leader *kgo.Broker, of kgo.ProcessFetchPartitionOpts, time int64) (offset int64, known bool) {
	question, request := kmsg.NewListOffsetsRequestTopicPartition(), kmsg.NewPtrListOffsetsRequest()
	question.Partition, question.Timestamp = of.Partition, time
	request.Topics = []kmsg.ListOffsetsRequestTopic{{Topic: of.Topic, Partitions: []kmsg.ListOffsetsRequestTopicPartition{question}}}
	response, err := request.RequestWith(ctx, leader)
	if err != nil || len(response.Topics) == 0 || len(response.Topics[0].Partitions) == 0 {
		return 0, false
	}
	answer := response.Topics[0].Partitions[0]
	return answer.Offset, answer.ErrorCode == 0
}
