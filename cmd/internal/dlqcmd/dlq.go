package dlqcmd

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/spf13/cobra"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	"quipu/cmd/internal/client"
	"quipu/net/peek"
)

// New returns the command.
func New() *cobra.Command {
	options := new(client.Options)
	cmd := &cobra.Command{Use: "dlq", Short: "List, show and replay dead letters"}
	options.Register(cmd)
	cmd.AddCommand(newList(options), newShow(options), newReplay(options))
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

// A snapshot is a topic, and the offsets that it held at one moment.
type snapshot struct {
	kadm.TopicDetail
	spans map[int32]client.Span
}

// snapshot includes transactions that are still open, so a scan waits for them. One
// that a client has just committed stays open for a moment more.
func (c cluster) snapshot(ctx context.Context, topic string) (s snapshot, err error) {
	err = c.Within(ctx, func(ctx context.Context) error {
		if s.TopicDetail, err = client.Topic(ctx, c.admin, topic); err == nil {
			s.spans, err = client.Spans(ctx, c.client, topic, s.Partitions.Numbers(), false)
		}
		return err
	})
	return s, err
}

// scan visits a snapshot's committed records in order, from the given offsets on.
func (c cluster) scan(ctx context.Context, s snapshot, from map[int32]int64, visit func([]*kgo.Record) error) error {
	for _, partition := range slices.Sorted(maps.Keys(s.spans)) {
		span := s.spans[partition]
		for position := max(span.Start, from[partition]); position < span.End; {
			stretch, err := c.read(ctx, &s, partition, position)
			if err != nil {
				return fmt.Errorf("reading partition %d of topic %q at offset %d: %w", partition, s.Topic, position, err)
			}
			if records := slices.DeleteFunc(stretch.Records, func(r *kgo.Record) bool { return r.Offset >= span.End }); len(records) > 0 {
				if err := visit(records); err != nil {
					return err
				}
			}
			position = stretch.Next
		}
	}
	return nil
}

// read waits out elections and open transactions, until it gets past the position.
func (c cluster) read(ctx context.Context, s *snapshot, partition int32, position int64) (stretch peek.Stretch, err error) {
	const attemptTime = 10 * time.Second // a leader that hangs has been replaced by then
	err = c.Within(ctx, func(ctx context.Context) error {
		return client.Retry(ctx, func() error {
			ctx, cancel := context.WithTimeout(ctx, attemptTime)
			defer cancel()
			stretch = peek.Fetch(ctx, c.client, s.TopicDetail, map[int32]int64{partition: position}, true)[partition]
			if stretch.Err == nil && stretch.Next == position {
				return client.Refused(kerr.OffsetNotAvailable, "a transaction is still open there")
			}
			if stretch.Err != nil {
				if topic, err := client.Topic(ctx, c.admin, s.Topic); err == nil && topic.ID == s.ID {
					s.TopicDetail = topic
				}
			}
			return stretch.Err
		})
	})
	return stretch, err
}
