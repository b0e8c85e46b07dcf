package client

import (
	"cmp"
	"context"
	"errors"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// One peek reads this much of each partition, and this much from each leader.
const (
	peekPartitionBytes = 1 << 20
	peekBytes          = 32 << 20
)

// A Stretch is what one fetch shows of a partition.
type Stretch struct {
	Records []*kgo.Record
	// Next is the offset after all that it covers.
	Next int64
	// Deleted says that it covers only offsets that the log no longer has.
	Deleted bool
	Err     error
}

// First returns the offset before which the stretch has no record.
func (s Stretch) First() int64 {
	if len(s.Records) > 0 {
		return s.Records[0].Offset
	}
	return s.Next
}

// Peek fetches once from each position. With stable, it leaves out open and
// aborted transactions.
//
// A consumer steps over aborted records, emptied batches and deleted segments, but
// does not say that it has. From outside, a partition whose tail is all of those
// looks like one that is slow. A peek tells them apart.
func Peek(ctx context.Context, client *kgo.Client, topic kadm.TopicDetail, positions map[int32]int64, stable bool) map[int32]Stretch {
	stretches := make(map[int32]Stretch, len(positions))
	byLeader := make(map[int32][]kmsg.FetchRequestTopicPartition)
	for partition, offset := range positions {
		stretches[partition] = Stretch{Next: offset, Err: Refused(kerr.LeaderNotAvailable, "no leader answers")}
		if place, exists := topic.Partitions[partition]; exists && place.Leader >= 0 {
			asked := kmsg.NewFetchRequestTopicPartition()
			asked.Partition, asked.FetchOffset, asked.PartitionMaxBytes = partition, offset, peekPartitionBytes
			byLeader[place.Leader] = append(byLeader[place.Leader], asked)
		}
	}
	for leader, partitions := range byLeader {
		request := kmsg.NewPtrFetchRequest()
		request.MaxBytes = peekBytes
		request.Topics = []kmsg.FetchRequestTopic{{Topic: topic.Topic, TopicID: topic.ID, Partitions: partitions}}
		isolation := kgo.ReadUncommitted()
		if stable {
			request.IsolationLevel, isolation = 1, kgo.ReadCommitted()
		}
		response, err := request.RequestWith(ctx, client.Broker(int(leader)))
		if err != nil || len(response.Topics) == 0 {
			continue
		}
		for _, answer := range response.Topics[0].Partitions {
			options := kgo.ProcessFetchPartitionOpts{Topic: topic.Topic, Partition: answer.Partition, Offset: positions[answer.Partition], IsolationLevel: isolation}
			stretches[answer.Partition] = readStretch(ctx, client, options, &answer)
		}
	}
	return stretches
}

func readStretch(ctx context.Context, client *kgo.Client, options kgo.ProcessFetchPartitionOpts, answer *kmsg.FetchResponseTopicPartition) Stretch {
	fetched, next := kgo.ProcessFetchPartition(options, answer, kgo.DefaultDecompressor(), nil)
	if fetched.Err == nil || len(fetched.Records) > 0 {
		return Stretch{Records: fetched.Records, Next: next}
	}
	if errors.Is(fetched.Err, kerr.OffsetOutOfRange) {
		spans, err := Spans(ctx, client, options.Topic, []int32{options.Partition}, false)
		if start := spans[options.Partition].Start; start > options.Offset {
			return Stretch{Next: start, Deleted: true}
		}
		fetched.Err = cmp.Or(err, fetched.Err)
	}
	return Stretch{Next: options.Offset, Err: Refused(fetched.Err, "")}
}
