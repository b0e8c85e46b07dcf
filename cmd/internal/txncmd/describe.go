package txncmd

import (
	"cmp"
	"context"
	"fmt"

	"github.com/spf13/cobra"
	"github.com/twmb/franz-go/pkg/kadm"

	"quipu/cmd/internal/client"
)

type description struct {
	summary
	Partitions []part `json:"partitions"`
}

// A part is one of a transaction's partitions.
type part struct {
	Topic     string `json:"topic"`
	Partition int32  `json:"partition"`
	// StartOffset is where read_committed readers wait. It is null before the
	// first write and after the marker.
	StartOffset *int64 `json:"start_offset"`
}

func newDescribe(options *client.Options) *cobra.Command {
	return &cobra.Command{
		Use:     "describe ID",
		Short:   "Show a transactional id's state, and where its open transaction holds readers back",
		Example: "  quipu txn describe billing-0",
		Args:    client.One("transactional id"),
		RunE: func(cmd *cobra.Command, args []string) error {
			return options.Admin(cmd, func(ctx context.Context, admin *kadm.Client) error {
				t, err := describeOne(ctx, admin, args[0])
				if err != nil {
					return err
				}
				// A partition without a leader is the likeliest reason to be looking.
				open, failure := openTransactions(ctx, admin, t.Topics)
				return cmp.Or(describe(t, open).print(cmd, options), failure)
			})
		},
	}
}

func describe(t kadm.DescribedTransaction, open []openTransaction) description {
	starts := map[part]*int64{}
	for _, o := range open {
		if o.Producer == t.ProducerID {
			starts[part{Topic: o.Topic, Partition: o.Partition}] = &o.StartOffset
		}
	}
	d := description{summary: summarize(t), Partitions: []part{}}
	for _, topic := range t.Topics.Sorted() {
		for _, index := range topic.Partitions {
			p := part{Topic: topic.Topic, Partition: index}
			p.StartOffset = starts[p]
			d.Partitions = append(d.Partitions, p)
		}
	}
	return d
}

func (d description) print(cmd *cobra.Command, options *client.Options) error {
	if options.JSON {
		return client.PrintJSON(cmd.OutOrStdout(), d)
	}
	if err := client.PrintRows(cmd, options, []summary{d.summary}, summaryHeadings, summary.cells); err != nil || len(d.Partitions) == 0 {
		return err
	}
	if _, err := fmt.Fprintln(cmd.OutOrStdout()); err != nil {
		return err
	}
	return client.PrintRows(cmd, options, d.Partitions, []any{"TOPIC", "PARTITION", "START OFFSET"}, func(p part) []any {
		return []any{p.Topic, p.Partition, client.Optional(p.StartOffset)}
	})
}
