package consumecmd

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"math"
	"os/signal"
	"slices"
	"syscall"

	"github.com/spf13/cobra"
	"github.com/twmb/franz-go/pkg/kgo"

	"quipu/cmd/internal/client"
	"quipu/cmd/internal/exit"
)

type consume struct {
	client.Options
	from       client.Position
	count      int64
	exitAtEnd  bool
	group      string
	committed  client.Choice[bool]
	separator  string
	partitions []int32
}

// New returns the command.
func New() *cobra.Command {
	c := &consume{committed: client.Choice[bool]{
		Word: "read-uncommitted", Among: map[string]bool{"read-uncommitted": false, "read-committed": true},
	}}
	cmd := &cobra.Command{
		Use:   "consume TOPIC",
		Short: "Print a topic's records, one a line",
		Long: `Print a topic's records, one a line, and wait for more until Ctrl-C.

Each partition's records come in order. Into a pipe or a file, values go byte for byte; on a
terminal, control characters are spelled out. --json shows all of a record: a key or a value is
null, a string, or {"base64": "..."} if it is not UTF-8.

With --group, the command shares the partitions with the group's other members, starts at the
group's committed offsets, and commits what it has printed. --from then applies only to
partitions without a commit. A program that closes the pipe early, as head does, drops what it
had not read; to take an exact number of records, use --count.`,
		Example: `  quipu consume greetings
  quipu consume logs --from 15m --exit-at-end | grep ERROR
  quipu consume orders --group billing --count 100 --json
  quipu consume payments --isolation read-committed --key-separator '\t'`,
		Args: client.One("topic"),
		RunE: c.run,
	}
	c.Register(cmd)
	flags := cmd.Flags()
	flags.Var(&c.from, "from", "where to start: earliest (the default), latest, an offset, a time (2026-01-31T09:30:00Z, 2026-01-31) or how long ago (15m, 2h, 7d)")
	flags.Int64VarP(&c.count, "count", "n", 0, "exit after `N` records")
	flags.BoolVarP(&c.exitAtEnd, "exit-at-end", "e", false, "exit at the end that the topic had when the command started")
	flags.StringVarP(&c.group, "group", "g", "", "read as a member of this consumer `GROUP`")
	flags.Var(&c.committed, "isolation", "read-committed hides open and aborted transactions; read-uncommitted shows them")
	flags.StringVarP(&c.separator, "key-separator", "s", "", "print each key, then this `TEXT`, then the value; \\t is a tab")
	flags.Int32SliceVarP(&c.partitions, "partition", "p", nil, "read only these partitions, as `N`,...")
	return cmd
}

func (c *consume) checkFlags(cmd *cobra.Command) error {
	given := cmd.Flags().Changed
	switch {
	case given("count") && c.count < 1:
		return fmt.Errorf("--count is %d: it must be at least 1", c.count)
	case given("group") && c.group == "":
		return errors.New("--group cannot be empty")
	case given("group") && given("partition"):
		return errors.New("a group decides which partitions each member reads: drop --partition or --group")
	case given("key-separator") && c.JSON:
		return errors.New("--json always shows the key: drop --key-separator")
	case given("key-separator") && c.separator == "":
		return errors.New("--key-separator cannot be empty")
	}
	return nil
}

func (c *consume) run(cmd *cobra.Command, args []string) error {
	if err := c.checkFlags(cmd); err != nil {
		return exit.Usage(err)
	}
	r := &reader{
		consume: c, topic: args[0], remaining: c.count, notices: &notices{out: cmd.ErrOrStderr()},
		printer: newPrinter(cmd.OutOrStdout(), c.JSON, client.Separator(c.separator)),
	}
	if c.count == 0 {
		r.remaining = math.MaxInt64
	}
	if err := c.Run(cmd, r.survey); err != nil {
		return err
	}

	signal.Ignore(syscall.SIGPIPE) // a closed pipe must not kill us before the commit
	interrupt, stop := client.Interruptible(cmd.Context())
	defer stop()
	err := r.read(interrupt)
	switch {
	case errors.Is(err, syscall.EPIPE):
		return nil // the reader has had enough
	case !errors.Is(err, context.Canceled):
		return err
	case c.exitAtEnd || c.count > 0:
		return exit.Silent(client.StatusInterrupted)
	default:
		return nil // Ctrl-C is how following a topic ends
	}
}

// survey learns the topic's partitions, and where to start and end in each.
func (r *reader) survey(ctx context.Context, connection *kgo.Client) error {
	detail, err := client.Topic(ctx, r.Administer(connection), r.topic)
	if err != nil {
		return err
	}
	r.topicID, r.partitionCount = detail.ID, len(detail.Partitions)
	partitions := slices.Compact(slices.Sorted(slices.Values(r.partitions)))
	for _, partition := range partitions {
		if _, exists := detail.Partitions[partition]; !exists {
			return client.NoPartition(r.topic, partition, r.partitionCount)
		}
	}
	if len(partitions) == 0 {
		partitions = detail.Partitions.Numbers()
	}
	if r.spans, err = client.Spans(ctx, connection, r.topic, partitions, r.committed.Value()); err != nil {
		return err
	}
	if r.starts, err = r.from.Resolve(ctx, connection, r.topic, r.spans); err != nil {
		return err
	}
	r.noteMovedStarts()
	return nil
}

// noteMovedStarts says so if --from names an offset that some partition lacks.
func (r *reader) noteMovedStarts() {
	offset, given := r.from.Offset()
	for _, partition := range slices.Sorted(maps.Keys(r.starts)) {
		if start := r.starts[partition]; given && start != offset {
			r.notices.say("partition %d has no offset %d: starting at %d, the nearest", partition, offset, start)
			return
		}
	}
}
