package consumecmd

import (
	"context"
	"errors"
	"fmt"
	"math"
	"os/signal"
	"syscall"

	"github.com/spf13/cobra"

	"quipu/cmd/internal/client"
	"quipu/cmd/internal/exit"
)

type consume struct {
	client.Options
	from, until   client.Position
	last          int64
	count         int64
	exitAtEnd     bool
	group         string
	readCommitted client.Choice[bool]
	separator     string
	partitions    []int32
	search        search
}

// New returns the command.
func New() *cobra.Command {
	c := &consume{readCommitted: client.Choice[bool]{
		Word: "read-committed", Among: map[string]bool{"read-uncommitted": false, "read-committed": true},
	}}
	cmd := &cobra.Command{
		Use:   "consume TOPIC",
		Short: "Print a topic's records, one a line",
		Long: `Print a topic's records, one a line, and wait for more until Ctrl-C.

Each partition's records come in order. Into a pipe or a file, values go byte for byte; on a
terminal, control characters are spelled out. --json shows all of a record: a key or a value is
null, a string, or {"base64": "..."} if it is not UTF-8. Records of open and aborted
transactions are left out, and an open one holds back all that follows it in its partition.

--from, --until and --last apply to each partition. A time stands for the first record whose
timestamp is not before it. --until stops just before that record, or before its offset. It waits
for a time that is still to come, but not for an offset. An offset past the end of every partition is
refused if it looks like a Unix time, or if a group would start there.

--key and --text search: only the records that match are printed, and only they count for --count
and --last. Either may spell bytes as escapes, such as \x00. Where timestamps do not rise with the
offsets, --by-timestamp finds exactly the records between two times, as the console's search does.
It reads up to the end that the topic had, if there is an --until.

With --group, the command shares the partitions with the group's other members, starts at the
group's committed offsets, and commits what it has printed. --from then applies only to
partitions without a commit. A program that closes the pipe early, as head does, drops what it
had not read; to take an exact number of records, use --count.`,
		Example: `  quipu consume greetings
  quipu consume logs --from 15m --text timeout --exit-at-end
  quipu consume orders --key order-1042 --last 1 --exit-at-end
  quipu consume orders --group billing --count 100 --json
  quipu consume logs --from 2026-01-31 --until 2026-02-01
  quipu consume payments --last 10 --exit-at-end --key-separator '\t'`,
		Args: client.One("topic"),
		RunE: c.run,
	}
	c.Register(cmd)
	flags := cmd.Flags()
	flags.Var(&c.from, "from", "where to start: earliest (the default), latest, an offset, a time (2026-01-31T09:30:00Z, 2026-01-31) or how long ago (15m, 2h, 7d)")
	flags.Var(&c.until, "until", "exit before an offset, a time, or how long ago")
	flags.Int64Var(&c.last, "last", 0, "start at the last `N` records of each partition")
	flags.Int64VarP(&c.count, "count", "n", 0, "exit after `N` records")
	flags.BoolVarP(&c.exitAtEnd, "exit-at-end", "e", false, "exit at the end that the topic had when the command started")
	flags.StringVarP(&c.group, "group", "g", "", "read as a member of this consumer `GROUP`")
	flags.Var(&c.readCommitted, "isolation", "read-committed hides open and aborted transactions; read-uncommitted shows them")
	flags.StringVarP(&c.separator, "key-separator", "s", "", "print each key, then this `TEXT`, then the value; \\t is a tab")
	flags.Int32SliceVarP(&c.partitions, "partition", "p", nil, "read only these partitions, as `N`,...")
	c.search.register(flags)
	return cmd
}

func (c *consume) checkFlags(cmd *cobra.Command) error {
	given := cmd.Flags().Changed
	switch {
	case given("count") && c.count < 1:
		return fmt.Errorf("--count is %d: it must be at least 1", c.count)
	case given("last") && (c.last < 1 || c.last > maxLast):
		return fmt.Errorf("--last is %d: it must be from 1 to %d", c.last, maxLast)
	case given("last") && given("from"):
		return errors.New("--last and --from both say where to start: drop one")
	case c.endsBeforeItStarts():
		return fmt.Errorf("--until %s comes before --from %s", &c.until, &c.from)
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

func (c *consume) endsBeforeItStarts() bool {
	first, fromOffset := c.from.Offset()
	end, untilOffset := c.until.Offset()
	since, fromTime := c.from.Time()
	until, untilTime := c.until.Time()
	return fromOffset && untilOffset && end < first || fromTime && untilTime && until.Before(since)
}

func (c *consume) run(cmd *cobra.Command, args []string) error {
	if err := c.checkFlags(cmd); err != nil {
		return exit.Usage(err)
	}
	if err := c.makeFilter(cmd.Flags()); err != nil {
		return exit.Usage(err)
	}
	r := &reader{
		consume: c, topic: args[0], remaining: c.count, notices: &notices{out: cmd.ErrOrStderr()},
		printer: newPrinter(cmd.OutOrStdout(), c.JSON, client.Separator(c.separator)),
	}
	if c.count == 0 {
		r.remaining = math.MaxInt64
	}
	if err := r.findRange(cmd.Context()); err != nil {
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
	case c.exitAtEnd || c.count > 0 || c.until.String() != "":
		return exit.Silent(client.StatusInterrupted)
	default:
		return nil // Ctrl-C is how following a topic ends
	}
}
