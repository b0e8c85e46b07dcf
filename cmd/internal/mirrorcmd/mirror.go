package mirrorcmd

import (
	"context"
	"errors"
	"fmt"
	"os"
	"runtime/debug"
	"slices"
	"time"

	"github.com/spf13/cobra"
	"github.com/twmb/franz-go/pkg/kgo"

	"quipu/cmd/internal/client"
	"quipu/cmd/internal/duration"
	"quipu/cmd/internal/exit"
	"quipu/cmd/internal/transfer"
)

// memoryLimit has the garbage collector keep the process under 200 MB, where it would otherwise double what is in use.
const memoryLimit = 160 << 20

type flags struct {
	client.Options
	from                   client.SourceOptions
	topics, exclude        transfer.Pattern
	replicas               int16
	cutover, force, dryRun bool
	quietPeriod            time.Duration
}

// mirror is one run of the command.
type mirror struct {
	*flags
	source   *transfer.Source
	target   *transfer.Target
	sourceID string
	targetID string
	out      *printer
	copies   copies
	applied  applied
	// finished are the topics that a cutover has found open already, in order. It leaves them out from then on.
	finished []string
}

// New returns the command.
func New() *cobra.Command {
	f := new(flags)
	cmd := &cobra.Command{
		Use:   "mirror --from HOST:PORT",
		Short: "Copy topics from Kafka or another cluster, with every offset kept",
		Long: `Copy topics from any cluster that speaks Kafka's protocol into the one at --brokers, and
follow them. Each committed record keeps its partition, offset, timestamp, key, value and
headers. Settings, groups' offsets and ACLs come along. The source is only read.

It can be killed at any moment, and goes on where it was. The copies can be read, and refuse
producers until --cutover has opened them. Stop the source's clients before that.`,
		Example: "  quipu mirror --from kafka-1:9092 --dry-run\n  quipu mirror --from kafka-1:9092 --topics 'orders.*,payments'\n  quipu mirror --from kafka-1:9092 --cutover",
		Args:    cobra.NoArgs,
		RunE:    func(cmd *cobra.Command, _ []string) error { return f.run(cmd) },
	}
	f.Register(cmd)
	set := cmd.Flags()
	set.SortFlags = false
	set.Var(&f.topics, "topics", "copy only the topics whose whole name matches this regular expression, or one of several with commas between")
	set.Var(&f.exclude, "exclude", "leave out the topics that match")
	set.BoolVar(&f.cutover, "cutover", false, "copy what is left, check that the source has stopped, open the topics for writes, and exit")
	set.BoolVar(&f.force, "force", false, "cut over even if the source has not stopped; what it takes from then on is not copied")
	duration.Var(set, &f.quietPeriod, "quiet-period", 3*time.Second, "how long the source must stand still before a cutover")
	set.BoolVar(&f.dryRun, "dry-run", false, "list what would be copied and what would not, and change nothing")
	set.Int16Var(&f.replicas, "replication-factor", 0, "keep `N` copies of each partition in the topics that are made (default: the source's if that is 3 or more, else the cluster's)")
	f.from.Register(set)
	_ = cmd.MarkFlagRequired("from") // it fails only for a flag that does not exist
	return cmd
}

func (f *flags) run(cmd *cobra.Command) error {
	switch given := cmd.Flags().Changed; {
	case !f.cutover && (f.force || given("quiet-period")):
		return exit.Usage(errors.New("--force and --quiet-period go with --cutover"))
	case given("replication-factor") && f.replicas < 1:
		return exit.Usage(fmt.Errorf("--replication-factor is %d: it must be at least 1", f.replicas))
	}
	if os.Getenv("GOMEMLIMIT") == "" {
		debug.SetMemoryLimit(memoryLimit)
	}
	ctx, stop := client.Interruptible(cmd.Context())
	defer stop()
	source, err := f.from.Connect(ctx, &f.Options, kgo.ClientID("quipu-mirror"))
	if err != nil {
		return err
	}
	defer source.Close()
	target, err := f.Connect(ctx, kgo.ClientID("quipu-mirror"))
	if err != nil {
		return err
	}
	defer target.Close()
	m := &mirror{
		flags: f, out: newPrinter(cmd, f.JSON),
		source: &transfer.Source{Cluster: transfer.Cluster{Client: source, Timeout: f.Timeout}},
		target: &transfer.Target{Cluster: transfer.Cluster{Client: target, Timeout: f.Timeout}},
	}
	if err = m.checkClusters(ctx); err == nil {
		err = m.chosenWork(ctx)
	}
	switch {
	case err == nil || ctx.Err() == nil:
		return err
	case f.cutover || f.dryRun:
		cmd.PrintErrln("interrupted: run it again to go on")
		return exit.Silent(client.StatusInterrupted)
	}
	cmd.PrintErrln("stopped: the topics stay closed to producers, and the next run goes on from here")
	return nil
}

func (m *mirror) chosenWork(ctx context.Context) error {
	if err := m.checkPatterns(ctx); err != nil {
		return err
	}
	switch {
	case m.dryRun:
		return m.listOnly(ctx)
	case m.cutover:
		return m.cutOver(ctx)
	}
	return m.follow(ctx)
}

func (m *mirror) checkClusters(ctx context.Context) (err error) {
	if m.sourceID, err = m.source.ID(ctx); err != nil {
		return fmt.Errorf("the source: %w", err)
	}
	switch m.targetID, err = m.target.ID(ctx); {
	case err != nil:
		return err
	case m.targetID == m.sourceID:
		return fmt.Errorf("the source is the target: --from and --brokers name the same cluster, %s", m.targetID)
	}
	return m.target.RequireImports(ctx)
}

func (m *mirror) wanted(topic string) bool {
	_, finished := slices.BinarySearch(m.finished, topic)
	excluded := m.exclude.Given() && m.exclude.Matches(topic)
	return m.topics.Matches(topic) && !excluded && !finished
}

// errNothingSelected is the error for a source that has none of the topics.
func (f *flags) errNothingSelected() error {
	if f.topics.Given() {
		return fmt.Errorf("the source: %w", f.topics.NoMatch())
	}
	return errors.New("the source has no topics to copy, or none that this user may describe")
}
