package dlqcmd

import (
	"context"
	"errors"
	"fmt"
	"strconv"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	"quipu/cmd/internal/client"
)

// progressTopic holds how far each partition of each dead-letter topic has been replayed.
const progressTopic = "__quipu_dlq_replays"

// progress is the content of progressTopic: by key, the offset of the next letter to replay.
type progress map[string]int64

// progressKey holds the topic's id, since a new topic of the same name starts afresh.
func progressKey(s snapshot, partition int32) string {
	return fmt.Sprintf("%s %s %d", s.Topic, client.TopicID(s.ID), partition)
}

// of returns the next offset to replay in each of a topic's partitions.
func (p progress) of(s snapshot) map[int32]int64 {
	offsets := make(map[int32]int64)
	for partition := range s.spans {
		offsets[partition] = p[progressKey(s, partition)]
	}
	return offsets
}

// progressPast returns the record that marks a letter, and all before it, as replayed.
func progressPast(s snapshot, letter *kgo.Record) *kgo.Record {
	return &kgo.Record{Topic: progressTopic, Key: []byte(progressKey(s, letter.Partition)), Value: strconv.AppendInt(nil, letter.Offset+1, 10)}
}

func (c cluster) progress(ctx context.Context) (progress, error) {
	found := progress{}
	s, err := c.snapshot(ctx, progressTopic)
	if err != nil {
		return found, err
	}
	return found, c.scan(ctx, s, nil, func(records []*kgo.Record) error {
		for _, r := range records {
			found[string(r.Key)], _ = strconv.ParseInt(string(r.Value), 10, 64) // a tombstone starts it afresh
		}
		return nil
	})
}

// progressIfAny is for those who only look: nothing may ever have been replayed.
func (c cluster) progressIfAny(ctx context.Context) (progress, error) {
	found, err := c.progress(ctx)
	if errors.Is(err, client.ErrNoTopic) {
		return found, nil
	}
	return found, err
}

// makeProgressTopic returns once the topic exists.
func (c cluster) makeProgressTopic(ctx context.Context) error {
	if _, err := client.Topic(ctx, c.admin, progressTopic); !errors.Is(err, client.ErrNoTopic) {
		return err
	}
	answer, err := c.admin.CreateTopic(ctx, 1, -1, map[string]*string{"cleanup.policy": new("compact")}, progressTopic)
	if err != nil && !errors.Is(err, kerr.TopicAlreadyExists) {
		return fmt.Errorf("making topic %q, which keeps a replay's progress: %w", progressTopic, client.Refused(err, answer.ErrMessage))
	}
	client.AwaitSpread(ctx, c.client, map[string]int{progressTopic: 1})
	return client.Retry(ctx, func() error {
		_, err := client.Topic(ctx, c.admin, progressTopic)
		if errors.Is(err, client.ErrNoTopic) { // the client remembers that for a moment
			return client.Refused(kerr.UnknownTopicOrPartition, err.Error())
		}
		return err
	})
}
