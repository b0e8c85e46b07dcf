package topiccmd

import (
	"cmp"
	"context"
	"fmt"

	"github.com/spf13/cobra"
	"github.com/twmb/franz-go/pkg/kadm"

	"quipu/cmd/internal/client"
)

// A summary is a topic's row in the list, and the head of its description.
type summary struct {
	Topic      string `json:"topic"`
	ID         string `json:"id"`
	Internal   bool   `json:"internal"`
	Partitions int    `json:"partitions"`
	Replicas   int    `json:"replication_factor"`
	Health     string `json:"health"`
}

func summarize(topic kadm.TopicDetail) summary {
	return summary{
		Topic: topic.Topic, ID: client.TopicID(topic.ID), Internal: topic.IsInternal,
		Partitions: len(topic.Partitions), Replicas: topic.Partitions.NumReplicas(),
		Health: cmp.Or(client.HealthProblems(topic), "ok"),
	}
}

func newList(options *client.Options) *cobra.Command {
	var internal bool
	cmd := &cobra.Command{
		Use:     "list",
		Aliases: []string{"ls"},
		Short:   "List the topics and their health",
		Example: "  quipu topic list --json | jq -r .topic",
		Args:    cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			return options.Admin(cmd, func(ctx context.Context, admin *kadm.Client) error {
				topics, err := admin.ListTopicsWithInternal(ctx)
				if err != nil {
					return fmt.Errorf("listing topics: %w", err)
				}
				if !internal {
					topics.FilterInternal()
				}
				return printList(cmd, options, topics.Sorted())
			})
		},
	}
	cmd.Flags().BoolVar(&internal, "internal", false, "also list the cluster's own topics")
	return cmd
}

func printList(cmd *cobra.Command, options *client.Options, topics []kadm.TopicDetail) error {
	if len(topics) == 0 && !options.JSON {
		cmd.PrintErrln("no topics yet: `quipu topic create NAME` makes one")
		return nil
	}
	rows := make([]summary, len(topics))
	for i, topic := range topics {
		rows[i] = summarize(topic)
	}
	return client.PrintRows(cmd, options, rows, []any{"TOPIC", "PARTITIONS", "REPLICAS", "HEALTH"}, func(row summary) []any {
		return []any{row.Topic, row.Partitions, row.Replicas, row.Health}
	})
}
