package consumecmd

import (
	"context"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"quipu/cmd/internal/client"
)

const (
	// gapTimeout bounds one search. The next quiet spell brings another.
	gapTimeout = 5 * time.Second

	// gapBytes is how much of each partition one search reads.
	gapBytes = 1 << 20
)

// crossGaps moves positions over offsets that will never yield a record.
//
// franz-go steps over aborted records, emptied batches and deleted segments, but
// does not say that it has. From outside, a partition whose tail is all of those
// looks like one that is slow. So when nothing comes, this fetches from each
// position itself, and moves it up to the first record that is still to print.
func (r *reader) crossGaps(ctx context.Context) {
	behind := r.behind()
	if len(behind) == 0 {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, gapTimeout)
	defer cancel()
	detail, err := client.Topic(ctx, r.Administer(r.client), r.topic)
	if err != nil {
		return
	}
	byLeader := make(map[int32][]kmsg.FetchRequestTopicPartition)
	for _, partition := range behind {
		place, exists := detail.Partitions[partition]
		if offset := r.positions[partition].Offset; exists && place.Leader >= 0 && offset != unknown {
			asked := kmsg.NewFetchRequestTopicPartition()
			asked.Partition, asked.FetchOffset, asked.PartitionMaxBytes = partition, offset, gapBytes
			byLeader[place.Leader] = append(byLeader[place.Leader], asked)
		}
	}
	for leader, partitions := range byLeader {
		request := kmsg.NewPtrFetchRequest()
		request.MaxBytes = fetchBytes
		request.Topics = []kmsg.FetchRequestTopic{{Topic: r.topic, TopicID: r.topicID, Partitions: partitions}}
		if r.committed.Value() {
			request.IsolationLevel = 1
		}
		response, err := request.RequestWith(ctx, r.client.Broker(int(leader)))
		if err != nil || len(response.Topics) == 0 {
			continue
		}
		for _, answer := range response.Topics[0].Partitions {
			r.crossGap(ctx, &answer)
		}
	}
}

func (r *reader) crossGap(ctx context.Context, answer *kmsg.FetchResponseTopicPartition) {
	partition := answer.Partition
	position := r.positions[partition].Offset
	next := nextVisible(answer, position, r.isolation())
	if answer.ErrorCode == kerr.OffsetOutOfRange.Code {
		spans, _ := client.Spans(ctx, r.client, r.topic, []int32{partition}, false) // without a span, nothing moves
		if next = spans[partition].Start; next > position {
			r.noteDeleted(partition, position, next)
		}
	}
	if next = min(next, r.end(partition)); next > position {
		r.advance(partition, kgo.EpochOffset{Epoch: -1, Offset: next})
	}
}

// nextVisible returns how far the answer to a fetch from position shows that there
// is nothing to print.
func nextVisible(answer *kmsg.FetchResponseTopicPartition, position int64, isolation kgo.IsolationLevel) int64 {
	options := kgo.ProcessFetchPartitionOpts{Offset: position, IsolationLevel: isolation}
	fetched, next := kgo.ProcessFetchPartition(options, answer, kgo.DefaultDecompressor(), nil)
	switch {
	case len(fetched.Records) > 0:
		return fetched.Records[0].Offset
	case fetched.Err != nil:
		return position
	default:
		return next
	}
}

func (r *reader) noteDeleted(partition int32, from, to int64) {
	r.notices.say("offsets %d to %d of partition %d were deleted before they could be read", from, to-1, partition)
}
