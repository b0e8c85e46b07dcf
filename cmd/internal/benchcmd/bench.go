package benchcmd

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"quipu/cmd/internal/client"
	"quipu/cmd/internal/duration"
	"quipu/cmd/internal/exit"
	"quipu/cmd/internal/load"
)

const (
	minDuration, maxDuration = 100 * time.Millisecond, time.Hour
	maxRate                  = 1_000_000
	// maxDisk, in megabytes, also bounds the acknowledgements that a round remembers.
	maxDisk = 100_000
)

type options struct {
	client.Options
	duration, warm time.Duration
	rate           int
	diskMegabytes  int64
	histogram      bool
}

// New returns the command.
func New() *cobra.Command {
	var o options
	var list strings.Builder
	for _, w := range load.Workloads {
		fmt.Fprintf(&list, "\n  %-14s%s", w.Name, w.About)
	}
	command := &cobra.Command{
		Use:   "bench [WORKLOAD]...",
		Short: "Measure a cluster's throughput and latency",
		Long: `Run the named workloads, or all, on any cluster that speaks Kafka's protocol:
` + list.String() + `

Each makes a topic of six partitions (wide of 600, queue of 1) with up to three replicas, writes with acks=all,
checks that what was acknowledged can be read, and deletes the topic. All but latency
go as fast as the cluster can, so they slow its other users.

A latency counts from when its work was due: by the schedule in the latency workload,
and in the others as soon as there was room for it. Apache Kafka needs --warm.`,
		Example: `  quipu bench
  quipu bench latency --rate 5000 --duration 30s --histogram
  quipu bench small bulk --brokers 127.0.0.1:19092 --warm 1m --json`,
		RunE: o.run,
	}
	o.Register(command)
	flags := command.Flags()
	duration.Var(flags, &o.duration, "duration", 5*time.Second, "how long each figure is measured for")
	duration.Var(flags, &o.warm, "warm", 0, "how long each workload runs first, without counting")
	flags.IntVar(&o.rate, "rate", load.DefaultRate, "send `N` records a second in the latency workload")
	flags.Int64Var(&o.diskMegabytes, "disk", 2000, "end a workload early when it has stored `MB` megabytes, on all nodes together")
	flags.BoolVar(&o.histogram, "histogram", false, "also draw each figure's latencies (JSON always has them)")
	return command
}

// choose refuses a wrong call, and gives the workloads that a right one asks for.
func (o *options) choose(names []string) (chosen []load.Workload, _ error) {
	switch {
	case o.duration < minDuration || o.duration > maxDuration:
		return nil, fmt.Errorf("--duration is %v: it must be from %v to %v", o.duration, minDuration, maxDuration)
	case o.warm < 0:
		return nil, fmt.Errorf("--warm is %v: it cannot be negative", o.warm)
	case o.rate < 1 || o.rate > maxRate:
		return nil, fmt.Errorf("--rate is %d: it must be from 1 to %d", o.rate, maxRate)
	case o.diskMegabytes < 1 || o.diskMegabytes > maxDisk:
		return nil, fmt.Errorf("--disk is %d: it must be from 1 to %d", o.diskMegabytes, maxDisk)
	case len(names) == 0:
		return load.Workloads, nil
	}
	for _, name := range names {
		w, err := load.Named(name)
		if err != nil {
			return nil, err
		}
		if !slices.ContainsFunc(chosen, func(other load.Workload) bool { return other.Name == w.Name }) {
			chosen = append(chosen, w)
		}
	}
	return chosen, nil
}

func (o *options) run(command *cobra.Command, names []string) error {
	workloads, err := o.choose(names)
	if err != nil {
		return exit.Usage(err)
	}
	if command.Flags().Changed("rate") && !slices.ContainsFunc(workloads, func(w load.Workload) bool { return w.Name == "latency" }) {
		return exit.Usage(errors.New("--rate is only for the latency workload: the others run as fast as they can"))
	}
	ctx, stop := client.Interruptible(command.Context())
	defer stop()
	contact, err := o.Connect(ctx)
	if err != nil {
		return err
	}
	contact.Close() // it has served to find the options that work
	settings := load.Options{Client: contact.Opts(), Duration: o.duration, DiskBytes: o.diskMegabytes * 1e6, Rate: o.rate}
	out := printer{out: command.OutOrStdout(), json: o.JSON, histogram: o.histogram}
	for i, w := range workloads {
		progress := startProgress(command.ErrOrStderr(), fmt.Sprintf("%d of %d", i+1, len(workloads)), w.Name)
		outcome, err := o.measure(ctx, w, settings, progress)
		progress.end()
		switch {
		case ctx.Err() != nil:
			return exit.Silent(client.StatusInterrupted)
		case errors.Is(err, load.ErrUnsupported) && len(names) == 0:
			command.PrintErrln("quipu: skipped the", err)
			continue
		case err != nil && outcome.LeaderChanges > 0:
			return fmt.Errorf("%w (%s meanwhile)", err, client.Count(outcome.LeaderChanges, "leader change"))
		case err != nil:
			return err
		}
		if err := out.print(outcome); err != nil {
			return err
		}
	}
	return nil
}

func (o *options) measure(ctx context.Context, w load.Workload, settings load.Options, p *progress) (load.Outcome, error) {
	warming := settings
	warming.Starting = func(figure string) { p.step("warming " + figure) }
	for end := time.Now().Add(o.warm); time.Until(end) > 0; {
		warming.Duration = min(o.duration, max(time.Until(end), minDuration))
		if outcome, err := w.Round(ctx, warming); err != nil {
			return outcome, err
		}
	}
	settings.Starting = func(figure string) { p.step("measuring " + figure) }
	return w.Round(ctx, settings)
}
