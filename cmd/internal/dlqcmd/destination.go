package dlqcmd

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	"quipu/cmd/internal/client"
	"quipu/net/deadletter"
)

const (
	// replayBytes is a replay topic's max.message.bytes: the largest letter, and its one new header.
	replayBytes = deadletter.MaxBytes + 1<<20
)

// A letterError is why one letter cannot be replayed or discarded. Any other error ends the command.
type letterError struct{ error }

func (r letterError) Unwrap() error { return r.error }

// A groupError is why none of a group's letters can be handed to it.
type groupError struct{ error }

// asLetterError wraps an error as a letterError if a retry would not mend it, and other letters may not meet it.
func asLetterError(err error) error {
	for _, cause := range []error{
		client.ErrNoTopic, kerr.InvalidTopicException, kerr.TopicAuthorizationFailed, kerr.GroupAuthorizationFailed, kerr.InvalidGroupID,
		kerr.PolicyViolation, kerr.MessageTooLarge, kerr.RecordListTooLarge, kerr.InvalidRecord, kerr.InvalidTimestamp,
	} {
		if errors.Is(err, cause) {
			return letterError{err}
		}
	}
	return err
}

// A destination is what a topic asks of the records that are written to it.
type destination struct {
	kadm.TopicDetail
	maxBytes int
	// known says that its settings could be read.
	known, compacted bool
}

// A write is a record on its way.
type write struct {
	*kgo.Record
	// maxBytes bounds a batch that it shares. A record that needs a codec to fit has its own.
	maxBytes int
	codec    client.Codec
}

// cache remembers the answer for each name, also if that is an error.
type cache[T any] map[string]func() (T, error)

func (c cache[T]) get(name string, find func() (T, error)) (T, error) {
	if c[name] == nil {
		value, err := find()
		c[name] = func() (T, error) { return value, asLetterError(err) }
	}
	return c[name]()
}

// toSource prepares a letter's return to the partition that it first came from.
func (s *settlement) toSource(ctx context.Context, l letter) (*write, error) {
	to, err := s.destinations.get(l.failure.Topic, func() (*destination, error) { return s.describe(ctx, l.failure.Topic) })
	if err != nil {
		return nil, err
	}
	return to.fit(l.failure.Original(l.Record))
}

// toWorkers prepares to hand a letter to the group that gave it up.
func (s *settlement) toWorkers(ctx context.Context, l letter) (*write, error) {
	group, input := l.failure.Group, l.failure.Input()
	if group == "" {
		return nil, letterError{errors.New("it names no group to hand it to: --to-source appends it to its topic")}
	}
	readers, err := s.consumers.get(group, func() (consumers, error) { return s.consumersOf(ctx, group) })
	if err != nil {
		return nil, err
	} else if readers.foreign && readers.share {
		return nil, groupError{fmt.Errorf("share group %q has no sign of a worker that can read replays: start one, with the Read right on the topics that start with %s; "+
			"for other share consumers, --to-source appends the letters to their topic, for every group that reads it", group, deadletter.ReplayPrefix(group))}
	} else if readers.foreign {
		return nil, groupError{fmt.Errorf("the consumers of group %q are not workers that can read replays, which takes this version of Quipu and the Read right on the topics that start with %s; "+
			"--to-source appends the letters to their topic instead, for every group that reads it", group, deadletter.ReplayPrefix(group))}
	}
	// A worker reads the replays of the partitions that it has, so it would never see those of one that is gone.
	source, err := s.destinations.get(input.Topic, func() (*destination, error) { return s.describe(ctx, input.Topic) })
	if err != nil {
		return nil, err
	} else if err := source.has(input.Partition); err != nil {
		return nil, err
	}
	replay := l.failure.Replay(l.Record, s.letters.Topic.ID)
	to, err := s.destinations.get(replay.Topic, func() (*destination, error) {
		if !readers.mayRead(replay.Topic) {
			s.warn("no worker of group %q is reading topic %q: the letters wait for the next", group, input.Topic)
		}
		to, err := s.prepareReplayTopic(ctx, replay.Topic, len(source.Partitions))
		if err == nil && readers.share {
			err = s.startShareGroup(ctx, group, replay.Topic)
		}
		return to, err
	})
	if err != nil {
		return nil, err
	}
	return to.fit(replay)
}

func (s *settlement) prepareReplayTopic(ctx context.Context, topic string, partitions int) (*destination, error) {
	if err := s.ensureTopic(ctx, topic, "holds replays until a worker takes them", partitions, deadletter.Settings(replayBytes)); err != nil {
		return nil, err
	}
	s.disableRetention(ctx, topic)
	return s.describe(ctx, topic)
}

// disableRetention stops retention in a topic, or says that it cannot.
func (s *settlement) disableRetention(ctx context.Context, topic string) {
	if err := s.WithinTimeout(ctx, func(ctx context.Context) error {
		_, err := deadletter.DisableRetention(ctx, s.admin, topic)
		return err
	}); err != nil {
		s.warn("%v", err)
	}
}

func (c cluster) describe(ctx context.Context, topic string) (*destination, error) {
	to := &destination{maxBytes: client.DefaultMaxMessageBytes}
	return to, c.WithinTimeout(ctx, func(ctx context.Context) (err error) {
		if to.TopicDetail, err = client.Topic(kadm.WithAuthorizedOps(ctx), c.admin, topic); err != nil {
			return err
		}
		settings, err := client.SettingsIfAllowed(ctx, c.admin, topic)
		limit, policy := settings["max.message.bytes"], settings["cleanup.policy"]
		if n, unknown := strconv.Atoi(limit.MaybeValue()); unknown == nil {
			to.known, to.maxBytes, to.compacted = true, min(n, client.MaxBatchBytes), strings.Contains(policy.MaybeValue(), "compact")
		}
		return err
	})
}

func (d *destination) has(partition int32) error {
	if _, exists := d.Partitions[partition]; !exists {
		return letterError{client.NoPartition(d.Topic, partition, len(d.Partitions))}
	}
	return nil
}

// fit refuses a record that the topic would. It compresses only one that does not fit
// otherwise, and only with gzip: any other codec stops some clients' consumers for good.
func (d *destination) fit(r *kgo.Record) (*write, error) {
	w, fits := &write{Record: r, maxBytes: d.maxBytes}, true
	if client.SizeBound(r) > d.maxBytes {
		w.codec, fits = client.Fit(r, d.maxBytes, client.Codec{}, client.Gzip)
	}
	var err error
	switch {
	case len(d.AuthorizedOperations) > 0 && !slices.Contains(d.AuthorizedOperations, kadm.OpWrite):
		err = letterError{fmt.Errorf("no ACL allows writing to topic %q", d.Topic)}
	case d.compacted && r.Key == nil:
		err = letterError{fmt.Errorf("it has no key, and topic %q is compacted", d.Topic)}
	case !fits && d.known:
		err = letterError{fmt.Errorf("it takes about %d bytes, and even with gzip more than the %d that topic %q takes (max.message.bytes)", client.SizeBound(r), d.maxBytes, d.Topic)}
	}
	return w, cmp.Or(d.has(r.Partition), err)
}

// ensureTopic returns once one of the command's own topics exists, with at least that many partitions.
func (c cluster) ensureTopic(ctx context.Context, topic, purpose string, partitions int, settings map[string]*string) error {
	err := c.retry(ctx, func(ctx context.Context) error {
		detail, err := client.Topic(ctx, c.admin, topic)
		switch {
		case errors.Is(err, client.ErrNoTopic):
			answer, failed := c.admin.CreateTopic(ctx, int32(partitions), -1, settings, topic)
			err = client.APIError(failed, answer.ErrMessage)
		case err == nil && len(detail.Partitions) < partitions:
			answers, failed := c.admin.UpdatePartitions(ctx, partitions, topic)
			err = client.APIError(cmp.Or(failed, answers[topic].Err), answers[topic].ErrMessage)
		default:
			return err
		}
		// The first two say that it has been done, and the third is Kafka's answer while a broker is down.
		if err != nil && !errors.Is(err, kerr.TopicAlreadyExists) && !errors.Is(err, kerr.InvalidPartitions) && !errors.Is(err, kerr.InvalidReplicationFactor) {
			return err
		}
		client.AwaitPartitionCounts(ctx, c.client, map[string]int{topic: partitions})
		return client.APIError(kerr.UnknownTopicOrPartition, fmt.Sprint(cmp.Or(err, errors.New("it does not show yet")))) // to be looked up again
	})
	if err != nil {
		return fmt.Errorf("preparing topic %q, which %s: %w", topic, purpose, err)
	}
	return nil
}
