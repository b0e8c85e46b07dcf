package client

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	"quipu/net/peek"
)

// A Scanner reads spans of one topic to their ends. The timeout applies to each fetch.
type Scanner struct {
	*Options
	Client *kgo.Client
	Topic  kadm.TopicDetail
	// Stable leaves out aborted transactions, and waits for open ones.
	Stable bool
}

// Scan visits the records of a span in order, one fetch at a time.
func (s *Scanner) Scan(ctx context.Context, partition int32, span Span, visit func([]*kgo.Record) error) error {
	for position := span.Start; position < span.End; {
		result, err := s.read(ctx, partition, position)
		if err != nil {
			return fmt.Errorf("reading partition %d of topic %q at offset %d: %w", partition, s.Topic.Topic, position, err)
		}
		if records := slices.DeleteFunc(result.Records, func(r *kgo.Record) bool { return r.Offset >= span.End }); len(records) > 0 {
			if err := visit(records); err != nil {
				return err
			}
		}
		position = result.Next
	}
	return nil
}

// read waits out elections and open transactions, until it gets past the position.
func (s *Scanner) read(ctx context.Context, partition int32, position int64) (result peek.Result, err error) {
	const attemptTime = 10 * time.Second // a leader that hangs has been replaced by then
	err = s.WithinTimeout(ctx, func(ctx context.Context) error {
		return Retry(ctx, func() error {
			ctx, cancel := context.WithTimeout(ctx, attemptTime)
			defer cancel()
			result = peek.Fetch(ctx, s.Client, s.Topic, map[int32]int64{partition: position}, s.Stable)[partition]
			if result.Err == nil && result.Next == position {
				return APIError(kerr.OffsetNotAvailable, "a transaction is still open there")
			}
			if result.Err != nil {
				if topic, err := Topic(ctx, s.Administer(s.Client), s.Topic.Topic); err == nil && topic.ID == s.Topic.ID {
					s.Topic = topic
				}
			}
			return APIError(result.Err, "")
		})
	})
	return result, err
}
