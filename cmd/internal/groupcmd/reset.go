package groupcmd

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/spf13/cobra"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	"quipu/cmd/internal/client"
	"quipu/cmd/internal/exit"
	"quipu/net/deadletter"
)

type reset struct {
	*client.Options
	to         client.Position
	topics     []string
	partitions []int32
	dryRun     bool
	// share says that the group has turned out to be a share group.
	share bool
}

// An offsetReset is what a reset does to one partition.
type offsetReset struct {
	Topic     string `json:"topic"`
	Partition int32  `json:"partition"`
	From      *int64 `json:"from"`
	To        int64  `json:"to"`
	// Lag is the group's lag after the reset.
	Lag int64 `json:"lag"`
}

func newReset(options *client.Options) *cobra.Command {
	r := &reset{Options: options}
	cmd := &cobra.Command{
		Use:   "reset GROUP --to POSITION",
		Short: "Move the offsets of a group that has no members",
		Long: `Move the offsets of a group that has no members.

Without --topic, every topic in which the group has an offset is moved, in all
its partitions, but for those that hold its workers' replays. An offset that lies
outside any of the partitions is refused, and nothing is moved. A share group
forgets what it has accepted beyond its new start offsets.`,
		Example: "  quipu group reset billing --to earliest\n  quipu group reset billing --to 2h --topic orders --dry-run",
		Args:    client.One("group"),
		RunE:    r.run,
	}
	flags := cmd.Flags()
	flags.Var(&r.to, "to", "earliest, latest, an offset, a time, or how long ago (15m, 2h, 7d)")
	flags.StringSliceVarP(&r.topics, "topic", "t", nil, "move only these `TOPIC`s; the group need not have read them")
	flags.Int32SliceVarP(&r.partitions, "partition", "p", nil, "move only the partitions with these `NUMBER`s")
	flags.BoolVar(&r.dryRun, "dry-run", false, "show the moves and make none")
	return cmd
}

func (r *reset) run(cmd *cobra.Command, args []string) error {
	if !cmd.Flags().Changed("to") {
		return exit.Usage(errors.New("say where to with --to: earliest, latest, an offset or a time"))
	}
	name := args[0]
	return r.Run(cmd, func(ctx context.Context, connection *kgo.Client) error {
		resets, err := r.plan(ctx, connection, name)
		if err == nil && !r.dryRun {
			err = r.commit(ctx, connection, name, resets)
		}
		if err != nil {
			return err
		}
		if at, given := r.to.Time(); given && time.Until(at) > 0 {
			cmd.PrintErrf("quipu: %s is in the future, so the group skips all the records that came before it\n", client.Safe(r.to.String()))
		}
		if r.dryRun {
			defer cmd.PrintErrln("dry run: nothing was changed")
		}
		return client.PrintRows(cmd, r.Options, resets, []any{"TOPIC", "PARTITION", "FROM", "TO", "LAG"}, func(m offsetReset) []any {
			return []any{m.Topic, m.Partition, client.Optional(m.From), m.To, m.Lag}
		})
	})
}

func errHasMembers(name string) error {
	return fmt.Errorf("group %q has members, whose next commits would undo a reset: stop them first", name)
}

func (r *reset) plan(ctx context.Context, connection *kgo.Client, name string) (resets []offsetReset, err error) {
	d, err := describeMembers(ctx, connection, name)
	switch {
	case err != nil:
		return nil, err
	case d == nil && len(r.topics) == 0:
		return nil, errNoGroup(name)
	case d != nil && len(d.Members) > 0:
		return nil, errHasMembers(name)
	}
	r.share = d.isShare()
	offsets, _, err := fetchCommittedOffsets(ctx, connection, name, r.share)
	if err != nil {
		return nil, err
	}
	topics := slices.Compact(slices.Sorted(slices.Values(r.topics)))
	if len(topics) == 0 {
		// Replay topics are left out: moving their offsets would run a replay twice, or never.
		topics = slices.DeleteFunc(slices.Sorted(maps.Keys(offsets)), func(topic string) bool { return deadletter.IsReplayTopic(name, topic) })
		if len(topics) == 0 {
			return nil, fmt.Errorf("group %q has no offsets: name a topic with --topic", name)
		}
	}
	for _, topic := range topics {
		some, err := r.planTopic(ctx, connection, topic, offsets[topic])
		if err != nil {
			return nil, err
		}
		resets = append(resets, some...)
	}
	return resets, nil
}

func (r *reset) planTopic(ctx context.Context, connection *kgo.Client, topic string, from map[int32]int64) (resets []offsetReset, err error) {
	detail, err := client.Topic(ctx, r.Administer(connection), topic)
	if err != nil {
		return nil, err
	}
	partitions := detail.Partitions.Numbers()
	if len(r.partitions) > 0 {
		partitions = slices.Clone(r.partitions)
	}
	slices.Sort(partitions)
	partitions = slices.Compact(partitions)
	for _, index := range partitions {
		if _, exists := detail.Partitions[index]; !exists {
			return nil, client.NoPartition(topic, index, len(detail.Partitions))
		}
	}
	spans, err := client.Spans(ctx, connection, topic, partitions, false)
	if err != nil {
		return nil, err
	}
	for _, index := range partitions {
		if offset, given := r.to.Offset(); given && (offset < spans[index].Start || offset > spans[index].End) {
			return nil, errOutOfRange(offset, topic, index, spans[index])
		}
	}
	targets, err := r.to.Resolve(ctx, connection, topic, spans)
	for _, index := range partitions {
		m := offsetReset{Topic: topic, Partition: index, To: targets[index], Lag: spans[index].End - targets[index]}
		if offset, known := from[index]; known {
			m.From = &offset
		}
		resets = append(resets, m)
	}
	return resets, err
}

func errOutOfRange(offset int64, topic string, partition int32, span client.Span) error {
	advice := "give an offset within it, earliest or latest, or narrow the reset with --topic and --partition"
	advice = cmp.Or(client.TimeAdvice(offset), advice)
	return fmt.Errorf("offset %d is outside partition %d of topic %q, which starts at %d and ends at %d: %s", offset, partition, topic, span.Start, span.End, advice)
}

// commit stores the new offsets. The coordinator rejects them if a member has joined
// meanwhile.
func (r *reset) commit(ctx context.Context, connection *kgo.Client, name string, resets []offsetReset) error {
	offsets := kadm.Offsets{}
	for _, m := range resets {
		offsets.AddOffset(m.Topic, m.Partition, m.To, -1)
	}
	err := client.Retry(ctx, func() error {
		if r.share {
			return retryRefusedDial(client.AlterStartOffsets(ctx, connection, name, offsets))
		}
		answers, err := kadm.NewClient(connection).CommitOffsets(ctx, name, offsets)
		return cmp.Or(retryRefusedDial(err), answers.Error())
	})
	switch {
	case errors.Is(err, kerr.UnknownMemberID), errors.Is(err, kerr.NonEmptyGroup):
		return errHasMembers(name)
	case err != nil:
		return fmt.Errorf("committing the offsets of group %q: %w", name, client.GroupAPIError(err))
	}
	return nil
}
