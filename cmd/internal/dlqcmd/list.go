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
	"github.com/twmb/franz-go/pkg/kgo"
	"golang.org/x/sync/errgroup"

	"quipu/cmd/internal/client"
	"quipu/core/delivery"
	"quipu/net/deadletter"
)

const (
	// parallelTopics is how many topics are looked into at once.
	parallelTopics = 16
)

// A summary is a dead-letter topic's row in the list.
type summary struct {
	Topic    string   `json:"topic"`
	Waiting  int64    `json:"waiting"`
	Replayed int64    `json:"replayed"`
	Groups   []string `json:"groups"`
	Sources  []string `json:"sources"`
}

func newList(options *client.Options) *cobra.Command {
	return &cobra.Command{
		Use:     "list",
		Aliases: []string{"ls"},
		Short:   "List the dead-letter topics, and count their letters",
		Long: `List the dead-letter topics, and count their letters.

Those are the topics named dlq.*, and any other whose oldest record is a dead letter or that has been
replayed. A letter that has been handed to its group counts as waiting until a worker has taken it.
REPLAYED counts all the others that ever were.`,
		Example: "  quipu dlq list --json | jq 'select(.waiting > 0)'",
		Args:    cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			return connect(cmd, options, func(ctx context.Context, c cluster) error {
				rows, err := c.summaries(ctx)
				if len(rows) == 0 {
					if err == nil && !options.JSON {
						cmd.PrintErrln("no dead letters")
					}
					return err
				}
				return errors.Join(err, client.PrintRows(cmd, options, rows, []any{"TOPIC", "WAITING", "REPLAYED", "GROUPS", "SOURCES"}, func(row *summary) []any {
					return []any{row.Topic, row.Waiting, row.Replayed, strings.Join(row.Groups, ","), strings.Join(row.Sources, ",")}
				}))
			})
		},
	}
}

// summaries returns, beside an error, those of the topics that could be read.
func (c cluster) summaries(ctx context.Context) ([]*summary, error) {
	var topics kadm.TopicDetails
	if err := c.retry(ctx, func(ctx context.Context) (err error) { topics, err = c.admin.ListTopics(ctx); return err }); err != nil {
		return nil, fmt.Errorf("listing topics: %w", err)
	}
	all, err := c.readProgress(ctx)
	if err != nil {
		return nil, err
	}
	rows, group := make([]*summary, len(topics)), new(errgroup.Group)
	group.SetLimit(parallelTopics)
	for i, topic := range topics.Sorted() {
		// A topic that has no leader is not worth waiting for on the chance that it has letters.
		if named := strings.HasPrefix(topic.Topic, deadletter.DefaultTopicPrefix) || all.has(topic.Topic, topic.ID); named || hasLeaders(topic) {
			group.Go(func() (err error) {
				if named || c.startsWithLetter(ctx, topic) {
					rows[i], err = c.summarize(ctx, topic.Topic, all)
				}
				return err
			})
		}
	}
	err = group.Wait()
	return slices.DeleteFunc(rows, func(row *summary) bool { return row == nil }), err
}

func hasLeaders(topic kadm.TopicDetail) bool {
	return topic.Err == nil && !slices.ContainsFunc(topic.Partitions.Sorted(), func(p kadm.PartitionDetail) bool { return p.Leader < 0 })
}

// startsWithLetter looks at the oldest record of the first partition that has one.
func (c cluster) startsWithLetter(ctx context.Context, topic kadm.TopicDetail) (found bool) {
	s := c.emptySnapshot()
	s.Topic = topic
	err := c.WithinTimeout(ctx, func(ctx context.Context) (err error) {
		s.spans, err = client.Spans(ctx, c.client, topic.Topic, topic.Partitions.Numbers(), true)
		return err
	})
	if err == nil {
		_ = s.scan(ctx, nil, func(records []*kgo.Record) error {
			found = deadletter.FailureUnlessReplay(records[0]) != nil
			return errors.New("one record is enough")
		})
	}
	return found
}

func (c cluster) summarize(ctx context.Context, topic string, all allProgress) (*summary, error) {
	s, err := c.snapshot(ctx, topic)
	if err != nil {
		return nil, err
	}
	row, known, groups, sources := &summary{Topic: topic}, all.of(s), map[string]bool{}, map[string]bool{}
	for _, partition := range known.Partitions {
		row.Replayed += partition.Replayed
	}
	err = c.eachLetter(ctx, s, known, func(l letter) error {
		if l.failure == nil {
			return nil
		}
		if groups[l.failure.Group], sources[l.failure.Topic] = true, true; l.state == delivery.Replayed {
			row.Replayed++
		} else if row.Waiting++; l.handedOver && l.Offset < known.In(l.Partition).SettledBelow {
			row.Replayed-- // it has been counted as that
		}
		return nil
	})
	if err != nil {
		return nil, err
	}
	row.Groups, row.Sources = slices.AppendSeq([]string{}, maps.Keys(groups)), slices.AppendSeq([]string{}, maps.Keys(sources))
	slices.Sort(row.Groups)
	slices.Sort(row.Sources)
	return row, nil
}
