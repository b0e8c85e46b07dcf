package client

import (
	"context"
	"fmt"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// The times by which ListOffsets asks for the two ends of a partition.
const (
	latestTime   = -1
	earliestTime = -2
)

// A Span is the offsets that a partition holds: from Start up to, but not
// including, End.
type Span struct{ Start, End int64 }

// Spans returns the span of each of the partitions, waiting out elections. With
// stable, a span ends where the first open transaction begins. Beside an error
// it returns the spans that it did learn.
func Spans(ctx context.Context, client *kgo.Client, topic string, partitions []int32, stable bool) (map[int32]Span, error) {
	var ends map[int32]int64
	endsListed := make(chan error)
	go func() {
		var err error
		ends, err = listOffsets(ctx, client, topic, partitions, latestTime, stable)
		endsListed <- err
	}()
	starts, err := listOffsets(ctx, client, topic, partitions, earliestTime, false)
	if endsErr := <-endsListed; endsErr != nil {
		err = endsErr
	}
	spans := make(map[int32]Span, len(ends))
	for partition, end := range ends {
		if start, known := starts[partition]; known {
			spans[partition] = Span{Start: min(start, end), End: end}
		}
	}
	if err != nil {
		return spans, fmt.Errorf("asking for the offsets of topic %q: %w", topic, err)
	}
	return spans, nil
}

// listOffsets repeats a look-up until every partition has answered.
func listOffsets(ctx context.Context, client *kgo.Client, topic string, partitions []int32, time int64, stable bool) (map[int32]int64, error) {
	offsets := make(map[int32]int64)
	return offsets, Retry(ctx, func() error {
		asked := kmsg.ListOffsetsRequestTopic{Topic: topic}
		for _, partition := range partitions {
			if _, known := offsets[partition]; !known {
				question := kmsg.NewListOffsetsRequestTopicPartition()
				question.Partition, question.Timestamp = partition, time
				asked.Partitions = append(asked.Partitions, question)
			}
		}
		if len(asked.Partitions) == 0 {
			return nil
		}
		request := kmsg.NewPtrListOffsetsRequest()
		request.Topics = []kmsg.ListOffsetsRequestTopic{asked}
		if stable {
			request.IsolationLevel = 1
		}
		failures := make(map[int32]error)
		for _, shard := range client.RequestSharded(ctx, request) {
			readShard(shard, offsets, failures)
		}
		missing := slices.IndexFunc(partitions, func(partition int32) bool { _, known := offsets[partition]; return !known })
		if missing < 0 {
			return nil
		}
		failure := failures[partitions[missing]]
		if failure == nil {
			// A leader that cannot be reached is worth waiting for: another will follow.
			failure = APIError(kerr.LeaderNotAvailable, "no leader answers")
		}
		return fmt.Errorf("partition %d: %w", partitions[missing], failure)
	})
}

// readShard sorts one leader's answers into offsets and failures.
func readShard(shard kgo.ResponseShard, offsets map[int32]int64, failures map[int32]error) {
	response, answered := shard.Resp.(*kmsg.ListOffsetsResponse)
	if shard.Err != nil || !answered {
		return
	}
	for _, topic := range response.Topics {
		for _, answer := range topic.Partitions {
			if err := kerr.ErrorForCode(answer.ErrorCode); err != nil {
				failures[answer.Partition] = APIError(err, "")
			} else {
				offsets[answer.Partition] = answer.Offset
			}
		}
	}
}
