package topiccmd

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/spf13/cobra"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	"quipu/cmd/internal/client"
)

// clusterDefault asks the broker to choose a count.
const clusterDefault = -1

type create struct {
	*client.Options
	partitions  int32
	replicas    int16
	set         []string
	ifNotExists bool
}

func newCreate(options *client.Options) *cobra.Command {
	c := &create{Options: options}
	cmd := &cobra.Command{
		Use:   "create TOPIC...",
		Short: "Create topics",
		Example: `  quipu topic create orders --partitions 6
  quipu topic create prices --set cleanup.policy=compact --if-not-exists`,
		Args: client.Some("topic"),
		RunE: c.run,
	}
	flags := cmd.Flags()
	flags.Int32VarP(&c.partitions, "partitions", "p", 0, "make `N` partitions (default: the cluster's num.partitions)")
	flags.Int16VarP(&c.replicas, "replication-factor", "r", 0, "keep `N` copies of each partition (default: the cluster's default.replication.factor)")
	flags.StringArrayVar(&c.set, "set", nil, "a topic setting as `key=value`; may be repeated")
	flags.BoolVar(&c.ifNotExists, "if-not-exists", false, "leave an existing topic as it is, and succeed")
	return cmd
}

func (c *create) run(cmd *cobra.Command, topics []string) error {
	settings, err := client.ParseSettings(c.set)
	err = cmp.Or(err, checkPositive(cmd, "partitions", c.partitions), checkPositive(cmd, "replication-factor", int32(c.replicas)))
	if err != nil {
		return err
	}
	topics = distinct(topics)
	return c.Run(cmd, func(ctx context.Context, connection *kgo.Client) error {
		partitions, replicas := cmp.Or(c.partitions, clusterDefault), cmp.Or(c.replicas, clusterDefault)
		answers, err := c.Administer(connection).CreateTopics(ctx, partitions, replicas, settings, topics...)
		if err != nil {
			return fmt.Errorf("creating topics: %w", client.APIError(err, ""))
		}
		created := make(map[string]int)
		err = eachResult(topics, answers, "created", func(topic string, answer kadm.CreateTopicResponse) error {
			switch {
			case answer.Err == nil && answer.NumPartitions < 0: // to a user who may not see its settings
				return outcome{Topic: topic, Result: "created", sentence: "created topic " + topic}.print(cmd, c.Options)
			case answer.Err == nil:
				created[topic] = int(answer.NumPartitions)
				return outcome{topic, "created", answer.NumPartitions, answer.ReplicationFactor,
					fmt.Sprintf("created topic %s: %s, replication factor %d", topic, client.Count(answer.NumPartitions, "partition"), answer.ReplicationFactor),
				}.print(cmd, c.Options)
			case !errors.Is(answer.Err, kerr.TopicAlreadyExists):
				return failure("creating", topic, answer.Err, answer.ErrMessage)
			case c.ifNotExists:
				return outcome{Topic: topic, Result: "exists", sentence: "topic " + topic + " already exists"}.print(cmd, c.Options)
			default:
				return fmt.Errorf("topic %q already exists (--if-not-exists accepts that)", topic)
			}
		})
		client.AwaitPartitionCounts(ctx, connection, created)
		return err
	})
}
