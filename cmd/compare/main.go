// Compare runs the same workloads on Quipu and on a warm Apache Kafka, in turns,
// and prints a table. It is what `make bench` runs; docs/performance.md gives
// the method. It needs Linux, where it reads the brokers' processor time.
package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/spf13/pflag"

	"quipu/cmd/internal/exit"
	"quipu/cmd/internal/load"
)

// Kafka's Java code keeps getting faster for this long, on two cores.
const (
	warmOneNode  = 45 * time.Second
	warmACluster = 3 * time.Minute
)

type options struct {
	only, systems  []string
	nodes          []int
	rounds, port   int
	duration, warm time.Duration
	diskMegabytes  int64

	quipu, kafka, scratch, profiles string
}

func main() {
	var o options
	pflag.StringSliceVar(&o.only, "only", nil, "run only these workloads")
	pflag.StringSliceVar(&o.systems, "systems", []string{quipuName, kafkaName}, "the systems to run")
	pflag.IntSliceVar(&o.nodes, "nodes", []int{1, 3}, "the sizes of cluster: 1, 3 or both")
	pflag.IntVar(&o.rounds, "rounds", 5, "timed rounds for each system")
	pflag.DurationVar(&o.duration, "duration", 5*time.Second, "the longest that a timed part runs")
	pflag.DurationVar(&o.warm, "warm", 0, "how long Kafka runs each workload first (default 45s on one node, 3m on three)")
	pflag.Int64Var(&o.diskMegabytes, "disk", 2000, "the megabytes that a round may store, on all nodes together")
	pflag.StringVar(&o.scratch, "scratch", os.TempDir(), "where the data folders are made")
	pflag.IntVar(&o.port, "port", 18100, "the first of the 400 loopback ports to choose from")
	pflag.StringVar(&o.profiles, "profiles", "", "a folder for processor profiles of Quipu's nodes")
	pflag.StringVar(&o.quipu, "quipu", "bin/quipu", "Quipu's binary")
	pflag.StringVar(&o.kafka, "kafka", "fuzz/kafka/apache-kafka", "the script that runs Kafka")
	pflag.Parse()

	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	err := o.run(ctx)
	stop()
	os.Exit(exit.Report(os.Stderr, "go run ./cmd/compare", err))
}

func (o *options) run(ctx context.Context) error {
	workloads, err := o.check()
	if err != nil {
		return exit.Usage(err)
	}
	var t table
	defer func() { fmt.Print(t.format(o.systems)) }() // even half a run is worth seeing
	for _, nodes := range o.nodes {
		if err := o.runOn(ctx, nodes, workloads, &t); err != nil {
			return err
		}
	}
	return nil
}

// check refuses a wrong call, and gives the workloads that a right one asks for.
func (o *options) check() ([]load.Workload, error) {
	switch {
	case pflag.NArg() > 0:
		return nil, fmt.Errorf("unexpected argument %q", pflag.Arg(0))
	case o.rounds < 1 || o.duration <= 0 || o.diskMegabytes < 1:
		return nil, errors.New("--rounds, --duration and --disk must be above zero")
	case slices.ContainsFunc(o.nodes, func(n int) bool { return n != 1 && n != 3 }):
		return nil, errors.New("--nodes takes 1, 3 or both")
	case len(o.systems) == 0 || slices.ContainsFunc(o.systems, func(s string) bool { return s != quipuName && s != kafkaName }):
		return nil, fmt.Errorf("--systems takes %s, %s or both", quipuName, kafkaName)
	}
	var chosen []load.Workload
	var known []string
	for _, w := range load.Workloads {
		names := slices.Compact(append([]string{w.Name}, w.Figures...))
		known = append(known, names...)
		if len(o.only) == 0 || slices.ContainsFunc(o.only, func(name string) bool { return slices.Contains(names, name) }) {
			chosen = append(chosen, w)
		}
	}
	for _, name := range o.only {
		if !slices.Contains(known, name) {
			return nil, fmt.Errorf("no workload is named %q; there are %s", name, strings.Join(known, ", "))
		}
	}
	return chosen, nil
}

// runOn starts a cluster of each system, and keeps them all up through every workload.
func (o *options) runOn(ctx context.Context, nodes int, workloads []load.Workload, t *table) (err error) {
	folder, err := os.MkdirTemp(o.scratch, "quipu-bench-")
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, os.RemoveAll(folder)) }()
	var clusters []*cluster
	for _, system := range o.systems {
		c := &cluster{system: system}
		defer func() { c.stop(err != nil && ctx.Err() == nil) }()
		if err := c.start(ctx, o, folder, nodes); err != nil {
			return fmt.Errorf("starting %s: %w", system, err)
		}
		clusters = append(clusters, c)
	}
	for _, w := range workloads {
		for _, c := range clusters {
			if err := o.warmUp(ctx, c, w); err != nil {
				return fmt.Errorf("warming %s: %w", c.system, err)
			}
		}
		if err := o.alternate(ctx, clusters, w, t); err != nil {
			return err
		}
	}
	return nil
}

func (o *options) loadOn(c *cluster) load.Options {
	return load.Options{Brokers: c.brokers, Duration: o.duration, DiskBytes: o.diskMegabytes * 1e6, BrokerTime: c.processorTime}
}

// warmUp gives Quipu one round that does not count, and Kafka as many as it needs.
func (o *options) warmUp(ctx context.Context, c *cluster, w load.Workload) error {
	warm := o.warm
	switch {
	case c.system != kafkaName:
		warm = 0
	case warm == 0 && len(c.brokers) == 1:
		warm = warmOneNode
	case warm == 0:
		warm = warmACluster
	}
	for start := time.Now(); ; {
		results, err := w.Round(ctx, o.loadOn(c))
		progress(c, "warming", results)
		if err != nil || time.Since(start) >= warm {
			return err
		}
	}
}

// alternate gives the systems their rounds in turn, so that the machine's moods fall on both.
func (o *options) alternate(ctx context.Context, clusters []*cluster, w load.Workload, t *table) error {
	for round := 1; round <= o.rounds; round++ {
		for _, c := range clusters {
			options := o.loadOn(c)
			options.Settle = func() { settle(clusters) }
			results, err := w.Round(ctx, options)
			if err != nil {
				return fmt.Errorf("%s, round %d: %w", c.system, round, err)
			}
			progress(c, fmt.Sprintf("round %d", round), results)
			t.add(c.system, len(c.brokers), results)
		}
	}
	return nil
}

func progress(c *cluster, step string, results []load.Result) {
	for _, r := range results {
		fmt.Fprintf(os.Stderr, "%s x%d  %-12s  %-8s  %7s %s/s  %6s µs each\n",
			c.system, len(c.brokers), r.Figure, step, figure(r.Rate()), r.Unit, figure(r.Cost()))
	}
}
