package dlqcmd

import (
	"context"
	"maps"
	"slices"

	"github.com/spf13/cobra"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"quipu/cmd/internal/client"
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

// persist repeats a step through elections, and the death of the node that it asks.
func (c cluster) persist(ctx context.Context, step func(context.Context) error) error {
	return c.Within(ctx, func(ctx context.Context) error {
		return client.Retry(ctx, func() error {
			err := step(ctx)
			if err != nil {
				c.client.ForceMetadataRefresh() // so that the client forgets a coordinator that has died
			}
			return client.Unanswered(err)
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
	err := c.Within(ctx, func(ctx context.Context) (err error) {
		if s.Topic, err = client.Topic(ctx, c.admin, topic); err == nil {
			s.spans, err = client.Spans(ctx, c.client, topic, s.Topic.Partitions.Numbers(), false)
		}
		return err
	})
	return s, err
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
