package dlqcmd

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"time"

	"github.com/spf13/cobra"
	"github.com/twmb/franz-go/pkg/kgo"

	"quipu/cmd/internal/client"
)

// shownBytes is how much of a key or a value is shown without --json.
const shownBytes = 200

// A letter is a record of a dead-letter topic, as `show --json` prints it.
type letter struct {
	*client.Record
	Failure  *failure `json:"failure"`
	Replayed bool     `json:"replayed"`

	raw *kgo.Record
}

func (c cluster) eachLetter(ctx context.Context, topic string, replayed progress, visit func(letter) error) error {
	s, err := c.snapshot(ctx, topic)
	if err != nil {
		return err
	}
	next := replayed.of(s)
	return c.scan(ctx, s, nil, func(records []*kgo.Record) error {
		for _, r := range records {
			f := failureOf(r)
			if err := visit(letter{Failure: f, Replayed: f != nil && r.Offset < next[r.Partition], raw: r}); err != nil {
				return err
			}
		}
		return nil
	})
}

func newShow(options *client.Options) *cobra.Command {
	var onlyWaiting bool
	cmd := &cobra.Command{
		Use:   "show DLQ_TOPIC",
		Short: "Print dead letters: where each came from, and why it failed",
		Long: `Print dead letters: where each came from, and why it failed.

Long keys and values are cut short. --json prints whole records, as quipu consume does,
with the fields "failure" and "replayed" added.`,
		Example: "  quipu dlq show dlq.billing\n  quipu dlq show dlq.billing --waiting --json | jq -r .failure.message",
		Args:    client.One("dead-letter topic"),
		RunE: func(cmd *cobra.Command, args []string) error {
			return connect(cmd, options, func(ctx context.Context, c cluster) error {
				return c.show(ctx, cmd, args[0], onlyWaiting)
			})
		},
	}
	cmd.Flags().BoolVar(&onlyWaiting, "waiting", false, "leave out the letters that have been replayed")
	return cmd
}

func (c cluster) show(ctx context.Context, cmd *cobra.Command, topic string, onlyWaiting bool) error {
	replayed, err := c.progressIfAny(ctx)
	if err != nil {
		return err
	}
	out, shown := bufio.NewWriter(cmd.OutOrStdout()), 0
	err = c.eachLetter(ctx, topic, replayed, func(l letter) error {
		if onlyWaiting && l.Replayed {
			return nil
		}
		if shown++; c.JSON {
			l.Record = client.NewRecord(l.raw)
			return client.PrintJSON(out, l)
		}
		return l.print(out)
	})
	if err == nil && shown == 0 && !c.JSON {
		cmd.PrintErrln("no dead letters")
	}
	if unwritten := out.Flush(); err == nil {
		err = unwritten
	}
	return err
}

func (l letter) print(out io.Writer) error {
	state, details := "not a dead letter", ""
	if f := l.Failure; f != nil {
		if state = "waiting"; l.Replayed {
			state = "replayed"
		}
		details = fmt.Sprintf("  from    %s, partition %d, offset %d\n  group   %s, after %s\n  reason  %s\n",
			client.Safe(f.Topic), f.Partition, f.Offset, client.Safe(f.Group), client.Count(f.Attempts, "attempt"), client.Safe(f.Message))
	}
	_, err := fmt.Fprintf(out, "%d/%d  %s  %s\n%s  key     %s\n  value   %s\n\n",
		l.raw.Partition, l.raw.Offset, l.raw.Timestamp.Format(time.RFC3339), state, details, excerpt(l.raw.Key), excerpt(l.raw.Value))
	return err
}

func excerpt(data []byte) string {
	switch {
	case data == nil:
		return "(null)"
	case len(data) > shownBytes:
		return fmt.Sprintf("%s... (%d bytes)", client.Safe(string(data[:shownBytes])), len(data))
	}
	return client.Safe(string(data))
}
