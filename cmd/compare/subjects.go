package main

import (
	"context"
	"fmt"
	"os/exec"
	"strconv"
	"strings"
	"syscall"
	"time"

	"quipu/cmd/internal/load"
)

// quietTime is a little over the time after which a log notes where a start may begin to read.
const quietTime = 33 * time.Second

func subjects() []subject {
	held := []figure{{"processor", "Processor ms to make them"}, {"memory", "Resident MB"}, {"restart", "Restart after SIGKILL, ms"}}
	member := []figure{{"µs/member", "Processor µs a member, until all is assigned"}, {"B/member", "Bytes a member"}}
	return []subject{
		{"partitions", "Partitions", []int{1000, 10_000}, 1, 3, partitionsRound, []figure{
			{"partitions", "Seconds to make them and write to each"}, {"partitions cost", "Processor seconds for that"},
			{"partitions memory", "Resident MB"}, {"partitions restart", "Restart after SIGKILL, seconds"},
			{"partitions restart cost", "Processor seconds for the restart"}, {"partitions clean restart", "Start after a clean stop, seconds"},
		}},
		{"failover", "Partitions on three nodes", []int{500, 5000}, 3, 1, failoverRound, []figure{{"failover", "Longest wait after a SIGKILL, ms"}}},
		{"connections", "Connections", []int{1000, 10_000}, 1, 3, populationRound((*load.Population).AddConnections), held[:2]},
		{"groups", "Groups with an offset", []int{5000, 50_000}, 1, 3, populationRound((*load.Population).AddGroups), held},
		{"producers", "Producer ids in one partition", []int{5000, 50_000}, 1, 3, populationRound((*load.Population).AddProducers), held},
		{"consumer", "Members of a consumer group", []int{100, 1000}, 0, 1, goBenchmark("./core/coordinator/group", "ConsumerGroupSettles"), member},
		{"classic", "Members of a classic group", []int{100, 1000}, 0, 1, goBenchmark("./core/coordinator/group", "ClassicGroupSettles"), member},
		{"nodes", "Nodes, simulated", []int{5, 15, 50}, 0, 1, goBenchmark("./core", "ClusterSize"), []figure{
			{"idle-messages/s", "The controller's messages in an idle second"},
			{"follower-ms", "A node dies: ms until every partition takes a write"}, {"follower-messages", "The controller's messages meanwhile"},
			{"controller-ms", "The controller dies: ms"}, {"controller-messages", "The new controller's messages meanwhile"},
			{"silent-ms", "The controller loses power: ms"},
		}},
		{"stored", "Stored MB", []int{1000, 10_000}, 1, 1, storedRound, []figure{
			{"restart", "Restart after SIGKILL once all is written and read back, ms"}, {"later restart", "Restart after SIGKILL half a minute later, ms"},
			{"memory", "Resident MB, after that and the look-ups"},
			{"offset", "Look-up by offset, median ms"}, {"time", "Look-up by time, median ms"}, {"slowest", "The slowest look-up, ms"},
		}},
	}
}

// crash kills a lone node, and tells how many milliseconds it takes to serve the population again.
func (m *comparison) crash(ctx context.Context, c *cluster, population *load.Population) (float64, error) {
	c.nodes[0].signalAndWait(syscall.SIGKILL)
	launched := time.Now()
	if err := c.nodes[0].launch(); err != nil {
		return 0, err
	}
	err := population.Await(ctx)
	return load.Milliseconds(time.Since(launched)), err
}

func populationRound(add func(*load.Population, context.Context, int) error) sizedRound {
	return func(ctx context.Context, m *comparison, c *cluster, size int) (sample, error) {
		ctx, hangUp := context.WithCancel(ctx)
		defer hangUp()
		population, err := load.NewPopulation(ctx, c.client())
		if err != nil {
			return sample{}, err
		}
		defer population.Close()
		before := c.usage()
		if err := add(population, ctx, size); err != nil {
			return sample{}, err
		}
		used := c.usage()
		figures := map[string]float64{"processor": load.Milliseconds(used.Time - before.Time), "memory": megabytes(used.Resident)}
		figures["restart"], err = m.crash(ctx, c, population)
		return sample{figures: figures}, err
	}
}

func storedRound(ctx context.Context, m *comparison, c *cluster, size int) (sample, error) {
	population, err := load.NewPopulation(ctx, c.client())
	if err != nil {
		return sample{}, err
	}
	defer population.Close()
	if err := population.AddMegabytes(ctx, size); err != nil {
		return sample{}, err
	}
	figures := map[string]float64{}
	if figures["restart"], err = m.crash(ctx, c, population); err != nil {
		return sample{}, err
	}
	select {
	case <-ctx.Done():
	case <-time.After(quietTime):
	}
	if figures["later restart"], err = m.crash(ctx, c, population); err != nil {
		return sample{}, err
	}
	byOffset, byTime, err := population.LookUp(ctx)
	if err != nil {
		return sample{}, err
	}
	figures["offset"], figures["time"] = load.Milliseconds(byOffset.Percentile(50)), load.Milliseconds(byTime.Percentile(50))
	figures["slowest"], figures["memory"] = load.Milliseconds(max(byOffset.Percentile(100), byTime.Percentile(100))), megabytes(c.usage().Resident)
	return sample{figures: figures}, nil
}

// goBenchmark runs the part of a benchmark that is named for the size, and gives its metrics by unit.
func goBenchmark(pkg, name string) sizedRound {
	return func(ctx context.Context, _ *comparison, _ *cluster, size int) (sample, error) {
		pattern := fmt.Sprintf("^Benchmark%s$/=%d$", name, size)
		output, err := exec.CommandContext(ctx, "go", "test", "-vet=off", "-run", "^$", "-bench", pattern, "-benchtime", "200ms", pkg).CombinedOutput()
		if err != nil {
			return sample{}, fmt.Errorf("%w: %s", err, output)
		}
		return sample{figures: metricsOf(string(output))}, nil
	}
}

// metricsOf reads a benchmark's line: its name, its count, and pairs of a value and a unit.
func metricsOf(output string) map[string]float64 {
	metrics := map[string]float64{}
	for line := range strings.Lines(output) {
		fields := strings.Fields(line)
		for i := 2; strings.HasPrefix(line, "Benchmark") && i+1 < len(fields); i += 2 {
			if value, err := strconv.ParseFloat(fields[i], 64); err == nil {
				metrics[fields[i+1]] = value
			}
		}
	}
	return metrics
}
