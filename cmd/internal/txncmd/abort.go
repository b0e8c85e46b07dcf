package txncmd

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/spf13/cobra"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"quipu/cmd/internal/client"
	"quipu/cmd/internal/exit"
)

func newAbort(options *client.Options) *cobra.Command {
	var place openTransaction
	cmd := &cobra.Command{
		Use:   "abort [ID]",
		Short: "Abort an open transaction, or one that hangs in a partition",
		Long: `Abort an open transaction, or one that hangs in a partition.

With an id, its coordinator aborts the transaction in all of its partitions, as a
timeout would. The producer's next write or commit is refused.

With --topic, --partition and --start-offset, an abort marker is written in that
one partition. This is only for what "quipu txn list --hanging" shows.`,
		Example: "  quipu txn abort billing-0\n  quipu txn abort --topic payments --partition 2 --start-offset 1840",
		Args:    cobra.MaximumNArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			if (len(args) == 1) == cmd.Flags().Changed("topic") {
				return exit.Usage(errors.New("give either a transactional id, or --topic, --partition and --start-offset"))
			}
			return options.Run(cmd, func(ctx context.Context, connection *kgo.Client) error {
				if len(args) == 1 {
					err := abortByID(ctx, connection, options.Administer(connection), args[0])
					return report(cmd, options, err, map[string]any{"transactional_id": args[0]}, "of "+args[0])
				}
				err := abortHanging(ctx, options.Administer(connection), place)
				return report(cmd, options, err, map[string]any{"topic": place.Topic, "partition": place.Partition, "start_offset": place.StartOffset},
					fmt.Sprintf("at offset %d of %s-%d", place.StartOffset, place.Topic, place.Partition))
			})
		},
	}
	cmd.Flags().StringVar(&place.Topic, "topic", "", "the topic in which a transaction hangs")
	cmd.Flags().Int32Var(&place.Partition, "partition", 0, "the partition in which it hangs")
	cmd.Flags().Int64Var(&place.StartOffset, "start-offset", 0, "the offset at which it begins")
	cmd.MarkFlagsRequiredTogether("topic", "partition", "start-offset")
	return cmd
}

func report(cmd *cobra.Command, options *client.Options, err error, fields map[string]any, which string) error {
	switch {
	case err != nil:
		return err
	case options.JSON:
		fields["result"] = "aborted"
		return client.PrintJSON(cmd.OutOrStdout(), fields)
	}
	_, err = fmt.Fprintln(cmd.OutOrStdout(), "aborted the transaction", client.Safe(which))
	return err
}

// abortByID ends the transaction in its producer's name. Under transaction
// version 2 that raises the epoch, whichever version the producer itself speaks.
func abortByID(ctx context.Context, connection *kgo.Client, admin *kadm.Client, id string) error {
	t, err := describeOne(ctx, admin, id)
	if err != nil {
		return err
	}
	if t.State != ongoing {
		return fmt.Errorf("%q has no transaction to abort: its state is %s", id, t.State)
	}
	request := &kmsg.EndTxnRequest{TransactionalID: id, ProducerID: t.ProducerID, ProducerEpoch: t.ProducerEpoch}
	err = client.Retry(ctx, func() error {
		response, err := request.RequestWith(ctx, connection)
		if err != nil {
			return err
		}
		return kerr.ErrorForCode(response.ErrorCode)
	})
	if errors.Is(err, kerr.InvalidTxnState) || errors.Is(err, kerr.ProducerFenced) {
		return fmt.Errorf("the transaction of %q ended before it could be aborted", id)
	}
	if err != nil {
		return fmt.Errorf("aborting the transaction of %q: %w", id, client.APIError(err, ""))
	}
	return nil
}

// abortHanging leaves alone a transaction that its coordinator knows. If that
// one then committed, it would count in its other partitions and not in this.
func abortHanging(ctx context.Context, admin *kadm.Client, place openTransaction) error {
	topic, err := client.Topic(ctx, admin, place.Topic)
	if err != nil {
		return err
	}
	if _, exists := topic.Partitions[place.Partition]; !exists {
		return client.NoPartition(place.Topic, place.Partition, len(topic.Partitions))
	}
	var partition kadm.TopicsSet
	partition.Add(place.Topic, place.Partition)
	hanging, err := findHanging(ctx, admin, partition)
	if err != nil {
		return err
	}
	i := slices.IndexFunc(hanging, func(o openTransaction) bool { return o.StartOffset == place.StartOffset })
	if i < 0 {
		return fmt.Errorf("no transaction hangs at offset %d of %s-%d: `quipu txn list --hanging` shows those that do, and one that `quipu txn list --open` shows is aborted by its id",
			place.StartOffset, client.Safe(place.Topic), place.Partition)
	}
	marker := kadm.TxnMarkers{ProducerID: hanging[i].Producer, ProducerEpoch: hanging[i].Epoch, CoordinatorEpoch: max(hanging[i].coordinatorEpoch, 0), Topics: partition}
	err = client.Retry(ctx, func() error {
		written, err := admin.WriteTxnMarkers(ctx, marker)
		for _, p := range written.SortedPartitions() {
			err = cmp.Or(err, p.Err)
		}
		return err
	})
	if err != nil {
		return fmt.Errorf("writing the abort marker: %w", client.APIError(err, ""))
	}
	return nil
}
