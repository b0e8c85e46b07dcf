package dlqcmd

import (
	"bufio"
	"cmp"
	"context"
	"fmt"
	"io"
	"time"

	"github.com/spf13/cobra"

	"quipu/cmd/internal/client"
	"quipu/core/delivery"
	"quipu/net/deadletter"
)

// shownBytes is how much of a key or a value is shown without --json.
const shownBytes = 200

// A shownLetter is a letter as `show --json` prints it.
type shownLetter struct {
	*client.Record
	Failure    *deadletter.Failure `json:"failure"`
	Replayed   bool                `json:"replayed"`
	HandedOver bool                `json:"handed_over"`
}

func newShow(options *client.Options) *cobra.Command {
	var onlyWaiting bool
	cmd := &cobra.Command{
		Use:   "show DLQ_TOPIC",
		Short: "Print dead letters: where each came from, and why it failed",
		Long: `Print dead letters: where each came from, and why it failed.

Each starts with its PARTITION/OFFSET, which replay and discard take. Those that have been handed to
their group, and wait for a worker, come first. A replayed letter is shown only while an older one
waits. Long keys and values are cut short. --json prints whole records, as quipu consume does, with
the fields "failure", "replayed" and "handed_over" added.`,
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
	all, err := c.readProgress(ctx)
	if err != nil {
		return err
	}
	s, err := c.snapshotOfLetters(ctx, topic)
	if err != nil {
		return err
	}
	out, shown := bufio.NewWriter(cmd.OutOrStdout()), 0
	err = c.eachLetter(ctx, s, all.of(s), func(l letter) error {
		replayed := l.state == delivery.Replayed
		if onlyWaiting && replayed {
			return nil
		}
		if shown++; c.JSON {
			return client.PrintJSON(out, shownLetter{client.NewRecord(l.Record), l.failure, replayed, l.handedOver})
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
	if f := l.failure; f != nil {
		if state = cmp.Or(string(l.state), "waiting"); l.handedOver {
			state = "waiting for a worker"
		}
		if details = placeLine("from", f.Place); f.Previous != nil {
			details += placeLine("through", *f.Previous)
		}
		details += fmt.Sprintf("  group   %s, after %s\n  reason  %s\n", client.Safe(f.Group), client.Count(f.Attempts, "attempt"), client.Safe(f.Message))
		if l.lacksContents() {
			details += "  note    the record's key and value were not copied\n"
		}
	}
	_, err := fmt.Fprintf(out, "%v  %s  %s\n%s  key     %s\n  value   %s\n\n",
		l.id(), l.Timestamp.Format(time.RFC3339), state, details, excerpt(l.Key), excerpt(l.Value))
	return err
}

func placeLine(label string, p deadletter.Place) string {
	return fmt.Sprintf("  %-7s %s, partition %d, offset %d\n", label, client.Safe(p.Topic), p.Partition, p.Offset)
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
