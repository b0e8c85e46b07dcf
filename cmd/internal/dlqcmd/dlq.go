package dlqcmd

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	"quipu/cmd/internal/client"
	"quipu/net/deadletter"
)

// New returns the command.
func New() *cobra.Command {
	options := new(client.Options)
	cmd := &cobra.Command{Use: "dlq", Short: "List, show, replay and discard dead letters"}
	options.Register(cmd)
	cmd.AddCommand(newList(options), newShow(options), newReplay(options), newDiscard(options))
	return cmd
}

// A cluster is a command's connection. The timeout applies to each step of its
// work and not to the whole, which grows with the number of letters.
type cluster struct {
	*client.Options
	client *kgo.Client
	admin  *kadm.Client
}

func connect(cmd *cobra.Command, options *client.Options, work func(context.Context, cluster) error, extra ...kgo.Opt) error {
	connection, err := options.Connect(cmd.Context(), extra...)
	if err != nil {
		return err
	}
	defer connection.Close()
	return work(cmd.Context(), cluster{options, connection, options.Administer(connection)})
}

// retry repeats a step through elections, and the death of the node that it asks.
func (c cluster) retry(ctx context.Context, step func(context.Context) error) error {
	return c.WithinTimeout(ctx, func(ctx context.Context) error {
		return client.Retry(ctx, func() error {
			err := step(ctx)
			if err != nil {
				c.client.ForceMetadataRefresh() // so that the client forgets a coordinator that has died
			}
			return client.RetriableIfUnanswered(err)
		})
	})
}

// A snapshot is a topic, and the offsets that it held at one moment.
type snapshot struct {
	*client.Scanner
	spans map[int32]client.Span
}

// snapshot includes transactions that are still open, so a scan waits for them. One
// that a client has just committed stays open for a moment more.
func (c cluster) snapshot(ctx context.Context, topic string) (snapshot, error) {
	s := c.emptySnapshot()
	err := c.WithinTimeout(ctx, func(ctx context.Context) (err error) {
		if s.Topic, err = client.Topic(ctx, c.admin, topic); err == nil {
			s.spans, err = client.Spans(ctx, c.client, topic, s.Topic.Partitions.Numbers(), false)
		}
		return err
	})
	return s, err
}

// snapshotOfLetters names the right topic if it is given dlq.GROUP for a group whose topic has a checksum.
// It does not go on with that one, since a command's transactional id is fixed by the name that it was given.
func (c cluster) snapshotOfLetters(ctx context.Context, topic string) (snapshot, error) {
	s, err := c.snapshot(ctx, topic)
	group, named := strings.CutPrefix(topic, deadletter.DefaultTopicPrefix)
	if !named || !errors.Is(err, client.ErrNoTopic) && !errors.Is(err, kerr.InvalidTopicException) {
		return s, err
	}
	spare := deadletter.FallbackName("dlq", group)
	switch _, missing := c.snapshot(ctx, spare); {
	case missing == nil:
		return s, fmt.Errorf("there is no topic %q: the dead letters of group %q are in %s", topic, group, spare)
	case errors.Is(missing, client.ErrNoTopic), errors.Is(missing, kerr.TopicAuthorizationFailed):
		return s, err
	default:
		return s, missing
	}
}

func (c cluster) emptySnapshot() snapshot {
	return snapshot{Scanner: &client.Scanner{Options: c.Options, Client: c.client, Stable: true}}
}

// scan visits a snapshot's committed records in order, from the given offsets on.
func (s snapshot) scan(ctx context.Context, from map[int32]int64, visit func([]*kgo.Record) error) error {
	for _, partition := range slices.Sorted(maps.Keys(s.spans)) {
		span := s.spans[partition]
		span.Start = max(span.Start, from[partition])
		if err := s.Scan(ctx, partition, span, visit); err != nil {
			return err
		}
	}
	return nil
}
