package topiccmd

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/spf13/cobra"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"quipu/cmd/internal/client"
	"quipu/cmd/internal/exit"
	"quipu/cmd/internal/mover"
)

type alter struct {
	*client.Options
	partitions int32
	replicas   int16
	moves      mover.Flags
	set, unset []string
}

func newAlter(options *client.Options) *cobra.Command {
	a := &alter{Options: options}
	cmd := &cobra.Command{
		Use:   "alter TOPIC",
		Short: "Change a topic's settings or replication factor, or give it more partitions",
		Long: `Change a topic's settings or replication factor, or give it more partitions. If the broker refuses any part, nothing changes.

For a new replication factor it shows the progress of the copying, and returns when the replicas are in sync.
New replicas take their share of the leaders. Clients keep working meanwhile. Ctrl-C stops the watching, not the copying.

With more partitions most keys hash to another one, so a key's new records may be read before its old ones.`,
		Example: `  quipu topic alter orders --partitions 12
  quipu topic alter orders --replication-factor 3
  quipu topic alter orders --set retention.ms=3600000 --unset max.message.bytes`,
		Args: client.One("topic"),
		RunE: a.run,
	}
	flags := cmd.Flags()
	flags.Int32VarP(&a.partitions, "partitions", "p", 0, "grow the topic to `N` partitions in all")
	flags.Int16VarP(&a.replicas, "replication-factor", "r", 0, "keep `N` copies of each partition")
	a.moves.RegisterThrottle(cmd)
	flags.StringArrayVar(&a.set, "set", nil, "a topic setting as `key=value`; may be repeated")
	flags.StringSliceVar(&a.unset, "unset", nil, "the `key` of a setting to return to its default; may be repeated")
	return cmd
}

func (a *alter) run(cmd *cobra.Command, args []string) error {
	edits, changes, err := client.SettingEdits(a.set, a.unset)
	if err = cmp.Or(err, checkPositive(cmd, "partitions", a.partitions), checkPositive(cmd, "replication-factor", int32(a.replicas))); err != nil {
		return err
	}
	if len(edits) == 0 && a.partitions == 0 && a.replicas == 0 {
		return exit.Usage(errors.New("nothing to change: give --partitions, --replication-factor, --set or --unset"))
	}
	if a.replicas == 0 && cmd.Flags().Changed("throttle") {
		return exit.Usage(errors.New("--throttle is for --replication-factor"))
	}
	topic, total := args[0], int32(0)
	err = a.Run(cmd, func(ctx context.Context, connection *kgo.Client) (err error) {
		total, err = a.change(ctx, connection, topic, edits)
		return err
	})
	if err == nil && a.replicas > 0 { // copying may take far longer than --timeout
		err = mover.Run(cmd, a.Options, &a.moves, func(s *mover.Session) error { return s.Resize(topic, int(a.replicas)) })
	}
	if err != nil {
		return err
	}
	if a.partitions > 0 {
		changes = append(changes, client.Count(total, "partition"))
	}
	if a.replicas > 0 {
		changes = append(changes, fmt.Sprint("replication factor ", a.replicas))
	}
	sentence := fmt.Sprintf("altered topic %s: %s", topic, strings.Join(changes, ", "))
	return outcome{Topic: topic, Result: "altered", Partitions: total, Replicas: a.replicas, sentence: sentence}.print(cmd, a.Options)
}

// change checks every part, changes the settings and the partitions, and gives the number of those.
func (a *alter) change(ctx context.Context, connection *kgo.Client, topic string, edits []kadm.AlterConfig) (int32, error) {
	admin := a.Administer(connection)
	detail, err := client.Topic(ctx, admin, topic)
	if err != nil {
		return 0, err
	}
	had := int32(len(detail.Partitions))
	total := cmp.Or(a.partitions, had)
	if total < had {
		return 0, fmt.Errorf("topic %q has %d partitions, and cannot go down to %d: partitions can only be added", topic, had, total)
	}
	if a.replicas > 0 {
		err = mover.CheckResize(ctx, connection, topic, int(a.replicas))
	}
	// Growing cannot be undone, so it is tried out first and done last.
	if err == nil && total > had {
		err = grow(ctx, admin.ValidateUpdatePartitions, topic, total)
	}
	if err == nil && len(edits) > 0 {
		err = configure(ctx, admin, topic, edits)
	}
	if err == nil && total > had {
		err = grow(ctx, admin.UpdatePartitions, topic, total)
	}
	if err == nil {
		client.AwaitPartitionCounts(ctx, connection, map[string]int{topic: int(total)})
	}
	return total, err
}

func configure(ctx context.Context, admin *kadm.Client, topic string, edits []kadm.AlterConfig) error {
	// Brokers take the removal of any name, so a misspelt one would pass for done.
	known, err := client.Settings(ctx, admin, topic)
	if err != nil {
		return err
	}
	for _, edit := range edits {
		if _, exists := known[edit.Name]; edit.Op == kadm.DeleteConfig && !exists {
			return fmt.Errorf("topics have no setting %q: `quipu topic describe %s --all` lists them", edit.Name, topic)
		}
	}
	answers, err := admin.AlterTopicConfigs(ctx, edits, topic)
	answer, missing := answers.On(topic, nil)
	return failure("altering", topic, cmp.Or(err, missing, answer.Err), answer.ErrMessage)
}

func grow(ctx context.Context, request func(context.Context, int, ...string) (kadm.CreatePartitionsResponses, error), topic string, total int32) error {
	answers, err := request(ctx, int(total), topic)
	answer, missing := answers.On(topic, nil)
	return failure("adding partitions to", topic, cmp.Or(err, missing, answer.Err), answer.ErrMessage)
}
