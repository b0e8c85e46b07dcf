package process

import (
	"errors"
	"fmt"
	"testing"

	"quipu/fuzz/harness"
)

func TestBenchMeasuresEveryWorkloadAndLeavesNothingBehind(t *testing.T) {
	t.Parallel()
	cluster := harness.Start(t, 3)
	type figure struct {
		Workload  string
		PerSecond float64 `json:"per_second"`
		P50       float64 `json:"p50_ms"`
		Max       float64 `json:"max_ms"`
		Histogram []struct{ Count int }
	}
	var names []string
	for _, f := range decodeLines[figure](t, cluster.Quipu("", "bench", "--json", "--duration", "100ms", "--disk", "10").OK()) {
		if names = append(names, f.Workload); f.PerSecond <= 0 || f.P50 <= 0 || f.Max < f.P50 || len(f.Histogram) == 0 {
			t.Errorf("not a measurement: %+v", f)
		}
	}
	same(t, "figures", []string{"small", "synced", "client", "latency", "offsets", "transactions", "bulk-produce", "bulk-fetch"}, names)
	harness.Eventually(t, "the topics and groups to be gone", func() error {
		topics, topicsErr := cluster.Admin().ListTopics(harness.Context(t))
		groups, groupsErr := cluster.Admin().ListGroups(harness.Context(t))
		if len(topics)+len(groups) > 0 {
			return fmt.Errorf("there are %v and %v", topics.Names(), groups.Groups())
		}
		return errors.Join(topicsErr, groupsErr)
	})

	cluster.Quipu("", "bench", "smal").Fails(2, `no workload is named "smal"`, "small, synced")
	cluster.Quipu("", "bench", "--rate", "0").Fails(2, "--rate is 0")
}
