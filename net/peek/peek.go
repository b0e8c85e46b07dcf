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

// A Result is what one Fetch request returned for a partition.
type Result struct {
	Records []*kgo.Record
	// Next is the offset after the last that the result covers, whether or not that holds a record.
	Next int64
	// HighWatermark is the partition's. It is set only if the fetch succeeded.
	HighWatermark int64
	// Deleted says that the result covers only offsets below the log start offset.
	Deleted bool
	// Err is [kerr.OffsetOutOfRange] for a position past the log end offset.
	Err error
}

// FirstOffset is the offset of the first record, or Next if there is none.
func (s Result) FirstOffset() int64 {
	if len(s.Records) > 0 {
		return s.Records[0].Offset
	}
	return s.Next
}

// Fetch reads once from each position. With readCommitted, it leaves out open and aborted transactions.
func Fetch(ctx context.Context, client *kgo.Client, topic kadm.TopicDetail, positions map[int32]int64, readCommitted bool) map[int32]Result {
	results := make(map[int32]Result, len(positions))
	byLeader := make(map[int32][]kmsg.FetchRequestTopicPartition)
	for partition, offset := range positions {
		results[partition] = Result{Next: offset, Err: kerr.LeaderNotAvailable}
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
		if readCommitted {
			request.IsolationLevel, isolation = 1, kgo.ReadCommitted()
		}
		response, err := request.RequestWith(ctx, leader)
		if err != nil || len(response.Topics) == 0 {
			continue
		}
		for _, answer := range response.Topics[0].Partitions {
			options := kgo.ProcessFetchPartitionOpts{Topic: topic.Topic, Partition: answer.Partition, Offset: positions[answer.Partition], IsolationLevel: isolation}
			results[answer.Partition] = readPartitionResult(ctx, leader, options, &answer)
		}
	}
	return results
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
		// A stale leader's log is short too. But it refuses to give the latest offset, which tells the two apart.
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
