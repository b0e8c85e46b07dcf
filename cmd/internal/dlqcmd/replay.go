package dlqcmd

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"github.com/twmb/franz-go/pkg/kgo"

	"quipu/cmd/internal/client"
	"quipu/cmd/internal/exit"
	"quipu/core/delivery"
	"quipu/net/deadletter"
)

func newReplay(options *client.Options) *cobra.Command {
	s := &settlement{newState: delivery.Replayed}
	cmd := s.register(options, &cobra.Command{
		Use:   "replay DLQ_TOPIC [PARTITION/OFFSET]...",
		Short: "Hand dead letters back to the group that gave them up, once each",
		Long: `Hand dead letters back to the workers of the group that gave them up, once each.

It takes the letters that are named, or else all that are waiting when it starts. A worker gets each
with its first topic, partition and offset, and no other group sees it. No worker need be running:
a letter counts as waiting until one has taken it. A group whose consumers are not workers that can
read replays is refused.

With --to-source, each record is instead appended to the partition that it first came from. Every
group that reads that topic gets it again, and in a compacted topic it becomes its key's latest value.

A letter that cannot go back is named, with the reason. It stays, the others go, and the status is 1.
It is safe to interrupt the command, and to run it again.`,
		Example: "  quipu dlq replay dlq.billing\n  quipu dlq replay dlq.billing 0/12 0/15\n  quipu dlq replay dlq.billing --to-source",
	})
	cmd.Flags().BoolVar(&s.toSourceTopics, "to-source", false, "append the records to their topics, for every group that reads those")
	return cmd
}

func newDiscard(options *client.Options) *cobra.Command {
	return (&settlement{newState: delivery.Discarded}).register(options, &cobra.Command{
		Use:   "discard DLQ_TOPIC [PARTITION/OFFSET]...",
		Short: "Drop dead letters for good",
		Long: `Drop dead letters for good: those that are named, or else all that are waiting when it starts.

A letter that a replay has handed to its group can be discarded only while none of that group's workers
runs. A record without the headers of a dead letter is dropped only if it is named, and only from a
dead-letter topic.`,
		Example: "  quipu dlq discard dlq.billing 0/12\n  quipu dlq discard dlq.billing",
	})
}

func (s *settlement) register(options *client.Options, cmd *cobra.Command) *cobra.Command {
	cmd.Args = func(cmd *cobra.Command, args []string) error {
		for _, text := range args[min(len(args), 1):] {
			id, err := parseLetterID(text)
			if err != nil {
				return exit.Usage(err)
			}
			if s.selected == nil {
				s.selected = map[letterID]bool{}
			}
			s.selected[id] = false
		}
		return client.Some("dead-letter topic")(cmd, args)
	}
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		s.cmd, s.transactor = cmd, newTransactor(args[0])
		s.destinations, s.consumers, s.groupErrors = cache[*destination]{}, cache[consumers]{}, map[string]bool{}
		return connect(cmd, options, func(ctx context.Context, c cluster) error {
			s.cluster = c
			interrupt, stop := client.Interruptible(ctx)
			defer stop()
			return s.report(args[0], s.validateAndRun(interrupt, args[0]))
		}, s.options()...)
	}
	return cmd
}

// validateAndRun checks the call against the topic, before anything is changed, and then runs it.
func (s *settlement) validateAndRun(ctx context.Context, topic string) (err error) {
	s.letters, err = s.snapshotOfLetters(ctx, topic)
	// A group's topic is made by its first letter. Any other missing topic may be misspelt.
	if group, named := strings.CutPrefix(topic, deadletter.DefaultTopicPrefix); named && s.selected == nil && errors.Is(err, client.ErrNoTopic) && s.groupExists(ctx, group) {
		s.warn("group %q has had no dead letter", group)
		return nil
	} else if err != nil {
		return err
	}
	for id := range s.selected {
		if id.offset >= s.letters.spans[id.partition].End {
			return fmt.Errorf("topic %q has no letter %v: `quipu dlq show %[1]s` lists them", topic, id)
		}
	}
	if s.newState == delivery.Discarded && s.selected != nil && !strings.HasPrefix(topic, deadletter.DefaultTopicPrefix) {
		if err := s.checkHoldsLetters(ctx); err != nil {
			return err
		}
	}
	return s.run(ctx)
}

// checkHoldsLetters refuses a topic that has never had a dead letter. A discard by name
// takes any record, and would delete from a source topic that was given by mistake.
func (s *settlement) checkHoldsLetters(ctx context.Context) error {
	topic := s.letters.Topic
	if all, err := s.readProgress(ctx); err != nil || all.has(topic.Topic, topic.ID) {
		return err
	}
	found := errors.New("one letter is enough")
	err := s.letters.scan(ctx, nil, func(records []*kgo.Record) error {
		if slices.ContainsFunc(records, func(r *kgo.Record) bool { return deadletter.FailureUnlessReplay(r) != nil }) {
			return found
		}
		return nil
	})
	if errors.Is(err, found) {
		return nil
	}
	return cmp.Or(err, fmt.Errorf("topic %q holds no dead letters: `quipu dlq list` shows the topics that do", topic.Topic))
}

// report says what was done, also if it was not all.
func (s *settlement) report(topic string, err error) error {
	if s.skipped > 0 {
		s.warn("skipped %s without the headers of a dead letter", client.Count(s.skipped, "record"))
	}
	var unwritten error
	switch out := s.cmd.OutOrStdout(); {
	case err != nil && s.settled == 0:
	case s.JSON:
		unwritten = client.PrintJSON(out, map[string]any{"topic": topic, string(s.newState): s.settled, "skipped": s.skipped, "refused": s.refused})
	default:
		_, unwritten = fmt.Fprintf(out, "%s %s of %s\n", s.newState, client.Count(s.settled, "dead letter"), client.Safe(topic))
	}
	if errors.Is(err, context.Canceled) {
		return exit.Silent(client.StatusInterrupted)
	}
	if s.refused > 0 {
		reasons := append([]string{fmt.Sprintf("%s could not be %s", client.Count(s.refused, "letter"), s.newState)}, slices.Sorted(maps.Keys(s.groupErrors))...)
		err = errors.Join(err, errors.New(strings.Join(reasons, ": ")))
	}
	return errors.Join(err, unwritten)
}
