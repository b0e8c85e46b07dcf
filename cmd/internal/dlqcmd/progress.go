package dlqcmd

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"strings"

	"github.com/twmb/franz-go/pkg/kgo"

	"quipu/cmd/internal/client"
	"quipu/core/delivery"
)

// progressTopic holds what has become of the letters of every dead-letter topic. A key
// starts with that topic's name and id, since a new topic of the same name starts afresh.
// Then comes a partition and the key of a [delivery.Note], or else a replay topic, with its group as the value.
const progressTopic = "__quipu_dlq_replays"

// progress is one dead-letter topic's part of progressTopic.
type progress struct {
	prefix     string
	partitions map[int32]*delivery.Progress
	// replayTopics are those that its letters have been handed to, each with its group.
	replayTopics map[string]string
}

// allProgress is the content of progressTopic, by prefix.
type allProgress map[string]*progress

func progressPrefix(topic string, id [16]byte) string { return topic + " " + client.TopicID(id) }

func newProgress(prefix string) *progress {
	return &progress{prefix: prefix, partitions: map[int32]*delivery.Progress{}, replayTopics: map[string]string{}}
}

func (all allProgress) of(s snapshot) *progress {
	prefix := progressPrefix(s.Topic.Topic, s.Topic.ID)
	if known := all[prefix]; known != nil {
		return known
	}
	return newProgress(prefix)
}

func (p *progress) in(partition int32) *delivery.Progress {
	if p.partitions[partition] == nil {
		p.partitions[partition] = new(delivery.Progress)
	}
	return p.partitions[partition]
}

// learn takes in committed records of progressTopic.
func (p *progress) learn(records ...*kgo.Record) {
	for _, r := range records {
		subject, key, _ := strings.Cut(strings.TrimPrefix(string(r.Key), p.prefix+" "), " ")
		if partition, err := strconv.ParseInt(subject, 10, 32); err == nil {
			p.in(int32(partition)).Learn(delivery.Note{Key: key, Value: string(r.Value)})
		} else {
			p.replayTopics[subject] = string(r.Value)
		}
	}
}

func (p *progress) record(key, value string) *kgo.Record {
	r := &kgo.Record{Topic: progressTopic, Key: []byte(p.prefix + " " + key)}
	if value != "" {
		r.Value = []byte(value)
	}
	return r
}

func (p *progress) notes(partition int32, notes []delivery.Note) (records []*kgo.Record) {
	for _, note := range notes {
		records = append(records, p.record(fmt.Sprint(partition, " ", note.Key), note.Value))
	}
	return records
}

// readProgress gives none if nothing has ever been replayed.
func (c cluster) readProgress(ctx context.Context) (allProgress, error) {
	all := allProgress{}
	s, err := c.snapshot(ctx, progressTopic)
	if errors.Is(err, client.ErrNoTopic) {
		return all, nil
	} else if err != nil {
		return nil, err
	}
	return all, s.scan(ctx, nil, func(records []*kgo.Record) error {
		for _, r := range records {
			if words := strings.SplitN(string(r.Key), " ", 3); len(words) == 3 {
				prefix := words[0] + " " + words[1]
				if all[prefix] == nil {
					all[prefix] = newProgress(prefix)
				}
				all[prefix].learn(r)
			}
		}
		return nil
	})
}
