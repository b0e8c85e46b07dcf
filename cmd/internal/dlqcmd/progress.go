package dlqcmd

import (
	"context"
	"errors"
	"fmt"

	"github.com/twmb/franz-go/pkg/kgo"

	"quipu/cmd/internal/client"
	"quipu/core/delivery"
	"quipu/net/deadletter"
)

const progressTopic = deadletter.ProgressTopic

// progress is one dead-letter topic's part of progressTopic, which the command can add to.
type progress struct {
	*deadletter.Progress
	prefix string
}

type allProgress struct{ deadletter.AllProgress }

func (all allProgress) has(topic string, id [16]byte) bool {
	return all.AllProgress[deadletter.ProgressPrefix(topic, id)] != nil
}

func (all allProgress) of(s snapshot) *progress {
	prefix := deadletter.ProgressPrefix(s.Topic.Topic, s.Topic.ID)
	return &progress{all.Of(prefix), prefix}
}

// applyRecords takes in committed records of progressTopic.
func (p *progress) applyRecords(records ...*kgo.Record) {
	for _, r := range records {
		p.Apply(r.Key, r.Value)
	}
}

func (p *progress) record(key, value string) *kgo.Record {
	r := &kgo.Record{Topic: progressTopic, Key: []byte(p.prefix + " " + key)}
	if value != "" {
		r.Value = []byte(value)
	}
	return r
}

func (p *progress) notes(partition int32, notes []delivery.ProgressRecord) (records []*kgo.Record) {
	for _, note := range notes {
		records = append(records, p.record(fmt.Sprint(partition, " ", note.Key), note.Value))
	}
	return records
}

// readProgress gives none if nothing has ever been replayed.
func (c cluster) readProgress(ctx context.Context) (allProgress, error) {
	all := allProgress{deadletter.AllProgress{}}
	s, err := c.snapshot(ctx, progressTopic)
	if errors.Is(err, client.ErrNoTopic) {
		return all, nil
	} else if err != nil {
		return all, err
	}
	return all, s.scan(ctx, nil, func(records []*kgo.Record) error {
		for _, r := range records {
			all.Apply(r.Key, r.Value)
		}
		return nil
	})
}
