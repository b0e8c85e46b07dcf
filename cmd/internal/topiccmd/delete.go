package topiccmd

import (
	"context"
	"errors"
	"fmt"

	"github.com/spf13/cobra"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	"quipu/cmd/internal/client"
)

type remove struct {
	*client.Options
	ifExists bool
}

func newDelete(options *client.Options) *cobra.Command {
	r := &remove{Options: options}
	cmd := &cobra.Command{
		Use:     "delete TOPIC...",
		Short:   "Delete topics and all their records",
		Example: "  quipu topic delete orders prices",
		Args:    client.Some("topic"),
		RunE:    r.run,
	}
	cmd.Flags().BoolVar(&r.ifExists, "if-exists", false, "succeed if a topic is not there")
	return cmd
}

func (r *remove) run(cmd *cobra.Command, topics []string) error {
	topics = distinct(topics)
	return r.Run(cmd, func(ctx context.Context, connection *kgo.Client) error {
		answers, err := r.Administer(connection).DeleteTopics(ctx, topics...)
		if err != nil {
			return fmt.Errorf("deleting topics: %w", client.APIError(err, ""))
		}
		deleted := make(map[string]int)
		err = eachResult(topics, answers, "deleted", func(topic string, answer kadm.DeleteTopicResponse) error {
			switch {
			case answer.Err == nil:
				deleted[topic] = 0
				return outcome{Topic: topic, Result: "deleted", sentence: "deleted topic " + topic}.print(cmd, r.Options)
			case r.ifExists && errors.Is(answer.Err, kerr.UnknownTopicOrPartition):
				return outcome{Topic: topic, Result: "absent", sentence: "there is no topic " + topic}.print(cmd, r.Options)
			default:
				return failure("deleting", topic, answer.Err, answer.ErrMessage)
			}
		})
		client.AwaitPartitionCounts(ctx, connection, deleted)
		return err
	})
}
