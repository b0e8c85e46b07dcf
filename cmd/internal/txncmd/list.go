package txncmd

import (
	"cmp"
	"context"
	"slices"

	"github.com/spf13/cobra"
	"github.com/twmb/franz-go/pkg/kadm"

	"quipu/cmd/internal/client"
)

func newList(options *client.Options) *cobra.Command {
	var open, hanging bool
	cmd := &cobra.Command{
		Use:     "list",
		Aliases: []string{"ls"},
		Short:   "List the transactional ids and their states",
		Example: "  quipu txn list --open\n  quipu txn list --hanging",
		Args:    cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			return options.Admin(cmd, func(ctx context.Context, admin *kadm.Client) error {
				if hanging {
					return listHanging(ctx, cmd, options, admin)
				}
				return list(ctx, cmd, options, admin, open)
			})
		},
	}
	cmd.Flags().BoolVar(&open, "open", false, "list only the ids that have a transaction open")
	cmd.Flags().BoolVar(&hanging, "hanging", false, "list the transactions that are open in a partition and unknown to any coordinator")
	cmd.MarkFlagsMutuallyExclusive("open", "hanging")
	return cmd
}

func list(ctx context.Context, cmd *cobra.Command, options *client.Options, admin *kadm.Client, onlyOpen bool) error {
	var states []string
	none := "no transactional ids yet: a producer with transactional.id set makes one"
	if onlyOpen {
		states, none = openStates, "no transaction is open"
	}
	found, failure := find(ctx, admin, states)
	var rows []summary
	for _, t := range found {
		if !onlyOpen || slices.Contains(openStates, t.State) {
			rows = append(rows, summarize(t))
		}
	}
	if len(rows) == 0 {
		if failure == nil && !options.JSON {
			cmd.PrintErrln(none)
		}
		return failure
	}
	return cmp.Or(client.PrintRows(cmd, options, rows, summaryHeadings, summary.cells), failure)
}

func listHanging(ctx context.Context, cmd *cobra.Command, options *client.Options, admin *kadm.Client) error {
	topics, err := admin.ListTopicsWithInternal(ctx)
	if err != nil {
		return err
	}
	rows, err := findHanging(ctx, admin, topics.TopicsSet())
	if err != nil {
		return err
	}
	if len(rows) == 0 && !options.JSON {
		cmd.PrintErrln("no transaction hangs")
		return nil
	}
	return client.PrintRows(cmd, options, rows, []any{"TOPIC", "PARTITION", "START OFFSET", "PRODUCER", "EPOCH"}, func(o openTransaction) []any {
		return []any{o.Topic, o.Partition, o.StartOffset, o.Producer, o.Epoch}
	})
}
