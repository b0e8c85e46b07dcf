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
)

type options struct {
	only, systems            []string
	nodes                    []int
	rounds, port, partitions int
	duration, warm, budget   time.Duration
	diskMegabytes            int64
	redraw, scale            bool

	quipu, kafka, scratch, profiles, page string
}

func main() {
	var o options
	pflag.StringSliceVar(&o.only, "only", nil, "run only these workloads")
	pflag.StringSliceVar(&o.systems, "systems", allSystems, "the systems to run, of which caching is Quipu with log.write.caching; the page is written only for all three")
	pflag.IntSliceVar(&o.nodes, "nodes", []int{1, 3}, "the sizes of cluster: 1, 3 or both")
	pflag.IntVar(&o.rounds, "rounds", 5, "timed rounds for each system")
	pflag.DurationVar(&o.duration, "duration", 3*time.Second, "the longest that a timed part runs; latency gets twice this")
	pflag.DurationVar(&o.warm, "warm", 0, "the longest that Kafka warms for a workload (default: from 1m to 7m)")
	pflag.DurationVar(&o.budget, "budget", 45*time.Minute, "give Kafka only the rounds of failover and partitions that fit in this, and at least one")
	pflag.IntVar(&o.partitions, "partitions", 10_000, "how many the partitions workload makes")
	pflag.Int64Var(&o.diskMegabytes, "disk", 2000, "the megabytes that a round may store, on all nodes together")
	pflag.StringVar(&o.page, "page", "docs/performance.md", "the page to write, with a .json and a .svg beside it; none if empty")
	pflag.BoolVar(&o.scale, "scale", false, "measure Quipu alone, at one and at ten times each size")
	pflag.BoolVar(&o.redraw, "redraw", false, "run nothing, and write the page from the saved results")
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
	if err := o.check(); err != nil {
		return exit.Usage(err)
	}
	c := &comparison{options: o, began: time.Now(), fresh: results{}}
	if o.page != "" && len(o.systems) == len(allSystems) {
		var err error
		if c.page, err = openPage(o.page); err != nil {
			return err
		} else if o.redraw {
			return c.page.write()
		}
	}
	var failures error
	if o.scale {
		for _, s := range subjects() {
			if (len(o.only) == 0 || slices.Contains(o.only, s.name)) && ctx.Err() == nil {
				failures = errors.Join(failures, c.runSubject(ctx, s))
			}
		}
		fmt.Print(c.fresh.growth())
		return failures
	}
	for _, b := range allSeries() {
		b = b.only(func(s stage) bool { return o.wants(s.name, b.nodes) })
		if len(b.stages) > 0 && ctx.Err() == nil {
			failures = errors.Join(failures, c.runSeries(ctx, b)) // the next series has processes of its own
		}
	}
	if len(c.fresh) > 0 {
		fmt.Print(c.fresh.table(), "\n", c.fresh.remarks()) // even half a run is worth seeing
	}
	if (len(o.only) == 0 || slices.Contains(o.only, copyName)) && slices.Contains(o.systems, quipuName) && ctx.Err() == nil {
		failures = errors.Join(failures, c.runCopies(ctx))
		fmt.Print("\n", c.fresh.copies())
	}
	return failures
}

// wants tells whether a workload was asked for, by its own name or a figure's.
func (o *options) wants(workload string, nodes int) bool {
	return slices.Contains(o.nodes, nodes) && (len(o.only) == 0 || slices.ContainsFunc(o.only, func(name string) bool {
		return name == workload || slices.ContainsFunc(rows, func(r row) bool { return r.workload == workload && r.figure == name })
	}))
}

// check refuses a wrong call.
func (o *options) check() error {
	unknown := slices.ContainsFunc(o.systems, func(s string) bool { return !slices.Contains(allSystems, s) })
	o.systems = slices.DeleteFunc(slices.Clone(allSystems), func(s string) bool { return !slices.Contains(o.systems, s) })
	switch {
	case pflag.NArg() > 0:
		return fmt.Errorf("unexpected argument %q", pflag.Arg(0))
	case o.rounds < 1 || o.duration <= 0 || o.diskMegabytes < 1 || o.partitions < 1:
		return errors.New("--rounds, --duration, --disk and --partitions must be above zero")
	case slices.ContainsFunc(o.nodes, func(n int) bool { return n != 1 && n != 3 }):
		return errors.New("--nodes takes 1, 3 or both")
	case len(o.systems) == 0 || unknown:
		return fmt.Errorf("--systems takes any of %s", strings.Join(allSystems, ", "))
	case o.redraw && (o.page == "" || len(o.systems) < len(allSystems)):
		return errors.New("--redraw needs a --page, and all the systems")
	}
	var known []string
	if o.scale {
		for _, s := range subjects() {
			known = append(known, s.name)
		}
		if i := slices.IndexFunc(o.only, func(name string) bool { return !slices.Contains(known, name) }); i >= 0 {
			return fmt.Errorf("nothing is measured under the name %q; there are %s", o.only[i], strings.Join(known, ", "))
		}
		return nil
	}
	for _, r := range rows {
		known = append(known, r.workload)
	}
	for _, name := range o.only {
		if name != copyName && !slices.ContainsFunc(rows, func(r row) bool { return r.workload == name || r.figure == name }) {
			return fmt.Errorf("no workload is named %q; there are %s", name, strings.Join(append(slices.Compact(known), copyName), ", "))
		}
	}
	if !slices.Contains(o.only, copyName) && !slices.ContainsFunc(rows, func(r row) bool { return o.wants(r.workload, r.nodes) }) {
		return fmt.Errorf("none of the workloads %v runs on %v nodes", o.only, o.nodes)
	}
	return nil
}
