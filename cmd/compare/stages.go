package main

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"syscall"
	"time"

	"quipu/cmd/internal/load"
)

// A series is a cluster of each system, and the workloads that they stay up for. Kafka's JIT compiler
// needs minutes to warm up, and should need them only once.
type series struct {
	nodes  int
	stages []stage
}

// A stage is a workload as the comparison runs it.
type stage struct {
	name  string
	round func(context.Context, *comparison, *cluster) (sample, error)
	// Kafka gets faster at a load as its JVM warms up. It is given at least the first of these times for
	// that, and at most the second.
	leastWarming, mostWarming time.Duration
	// share, unless it is zero, is how much of the time that is left it may take.
	share float64
}

// A sample is what one round found.
type sample struct {
	figures       map[string]float64
	leaderChanges int
}

func (s stage) warms() bool { return s.mostWarming > 0 }

// caches reports whether write caching is measured too. It is not where the topic demands syncs, nor for the queue, whose rounds are long.
func (s stage) caches() bool { return s.warms() && s.name != "synced" && s.name != "queue" }

// A cluster's first workload warms most of what the later ones use. Bulk comes
// late, so that its gigabytes do not disturb the others.
func allSeries() []series {
	failover := func(ctx context.Context, m *comparison, c *cluster) (sample, error) {
		return failoverRound(ctx, m, c, probeWidth)
	}
	partitions := func(ctx context.Context, m *comparison, c *cluster) (sample, error) {
		found, err := partitionsRound(ctx, m, c, m.partitions)
		return found, errors.Join(err, c.wipe())
	}
	return []series{
		{1, []stage{loadStage("small", 45, 120), loadStage("synced", 0, 60), loadStage("wide", 0, 45), loadStage("bulk", 0, 60), {name: "start", round: startRound}}},
		{3, []stage{
			loadStage("small", 180, 420), loadStage("client", 0, 120), loadStage("latency", 0, 90), loadStage("offsets", 0, 150),
			loadStage("transactions", 0, 180), loadStage("queue", 0, 80), loadStage("wide", 0, 60), loadStage("bulk", 0, 60),
			{name: "failover", round: failover, share: 0.4},
		}},
		{1, []stage{{name: "partitions", round: partitions, share: 1}}},
	}
}

// only leaves out the stages that are not wanted. Whichever comes first then finds
// Kafka cold, and needs the warming of the first.
func (b series) only(wanted func(stage) bool) series {
	first := b.stages[0]
	b.stages = slices.DeleteFunc(slices.Clone(b.stages), func(s stage) bool { return !wanted(s) })
	if len(b.stages) > 0 && b.stages[0].warms() {
		b.stages[0].leastWarming, b.stages[0].mostWarming = first.leastWarming, first.mostWarming
	}
	return b
}

func loadStage(name string, leastSeconds, mostSeconds int) stage {
	round := func(ctx context.Context, m *comparison, c *cluster) (sample, error) {
		return loadRound(ctx, m, c, name)
	}
	return stage{name: name, round: round, leastWarming: time.Duration(leastSeconds) * time.Second, mostWarming: time.Duration(mostSeconds) * time.Second}
}

func megabytes(bytes int64) float64 { return float64(bytes) / 1e6 }

func loadRound(ctx context.Context, m *comparison, c *cluster, name string) (sample, error) {
	w, err := load.Named(name)
	if err != nil {
		return sample{}, err
	}
	options := load.Options{
		Client: c.client(), Duration: m.duration, DiskBytes: m.diskMegabytes * 1e6, Rate: load.DefaultRate,
		Usage: c.usage, Starting: func(string) { m.awaitQuiet() },
	}
	if name == "latency" {
		options.Duration *= 2 // a 99th percentile needs thousands of records
	}
	outcome, err := w.Round(ctx, options)
	s := sample{map[string]float64{}, outcome.LeaderChanges}
	for _, r := range outcome.Results {
		s.figures[r.Figure] = r.Rate()
		s.figures[r.Figure+costSuffix] = r.Cost()
		s.figures[r.Figure+memorySuffix] = megabytes(r.Brokers.Resident)
		s.figures[r.Figure+p50Suffix] = load.Milliseconds(r.Latency.Percentile(50))
		s.figures[r.Figure+p99Suffix] = load.Milliseconds(r.Latency.Percentile(99))
	}
	return s, err
}

// probeWidth is that of the loads' topics.
const probeWidth = 6

// startRound stops a lone node cleanly, and times it from its launch to its first record.
func startRound(ctx context.Context, m *comparison, c *cluster) (sample, error) {
	probe, err := load.NewProbe(ctx, c.client(), probeWidth)
	if err != nil {
		return sample{}, err
	}
	defer probe.Close()
	c.nodes[0].signalAndWait(syscall.SIGTERM)
	m.awaitQuiet()
	launched := time.Now()
	if err := c.nodes[0].launch(); err != nil {
		return sample{}, err
	}
	if err := probe.WriteOne(ctx, c.brokers[0]); err != nil {
		return sample{}, err
	}
	figures := map[string]float64{"start": load.Milliseconds(time.Since(launched)), "start" + memorySuffix: megabytes(c.usage().Resident)}
	return sample{figures: figures}, probe.ReadBack(ctx)
}

// failoverRound kills each node in turn, and so the one that leads Raft too.
func failoverRound(ctx context.Context, m *comparison, c *cluster, partitions int) (sample, error) {
	probe, err := load.NewProbe(ctx, c.client(), partitions)
	if err != nil {
		return sample{}, err
	}
	defer probe.Close()
	var longest time.Duration
	for i, node := range c.nodes {
		if err := errors.Join(probe.AwaitInSync(ctx), probe.WriteEach(ctx)); err != nil {
			return sample{}, err
		}
		m.awaitQuiet()
		killed := time.Now()
		node.signalAndWait(syscall.SIGKILL)
		if err := probe.WriteEach(ctx); err != nil {
			return sample{}, fmt.Errorf("without node %d: %w", i+1, err)
		}
		waited := time.Since(killed)
		longest = max(longest, waited)
		m.logf(c, "failover", "without node %d: %s ms", i+1, load.Digits(load.Milliseconds(waited)))
		if err := c.startStoppedNodes(ctx); err != nil {
			return sample{}, err
		}
	}
	return sample{figures: map[string]float64{"failover": load.Milliseconds(longest)}}, errors.Join(probe.AwaitInSync(ctx), probe.ReadBack(ctx))
}

// partitionsRound makes many partitions on a new node and writes a record to each.
// Then it kills the node, and times it until each has taken another. It does the same after a clean stop.
func partitionsRound(ctx context.Context, m *comparison, c *cluster, partitions int) (sample, error) {
	m.awaitQuiet()
	began, before := time.Now(), c.usage()
	probe, err := load.NewProbe(ctx, c.client(), partitions)
	if err != nil {
		return sample{}, err
	}
	defer probe.Close()
	took, used := time.Since(began), c.usage()
	figures := map[string]float64{
		"partitions": took.Seconds(), "partitions" + costSuffix: (used.Time - before.Time).Seconds(), "partitions" + memorySuffix: megabytes(used.Resident),
	}
	for _, stop := range []struct {
		figure string
		signal syscall.Signal
	}{{"partitions restart", syscall.SIGKILL}, {"partitions clean restart", syscall.SIGTERM}} {
		if !c.nodes[0].signalAndWait(stop.signal) {
			return sample{}, fmt.Errorf("the node did not stop within %v", stopLimit)
		}
		m.awaitQuiet()
		began = time.Now()
		if err := c.nodes[0].launch(); err != nil {
			return sample{}, err
		}
		if err := probe.WriteOne(ctx, c.brokers[0]); err != nil {
			return sample{}, err
		}
		if err := probe.WriteEach(ctx); err != nil {
			return sample{}, err
		}
		figures[stop.figure], figures[stop.figure+costSuffix] = time.Since(began).Seconds(), c.usage().Time.Seconds()
	}
	return sample{figures: figures}, probe.ReadBack(ctx)
}
