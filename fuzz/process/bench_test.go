package process

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"quipu/fuzz/harness"
	"quipu/fuzz/scenario"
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
	same(t, "figures", []string{"small", "synced", "wide", "client", "latency", "offsets", "transactions", "queue", "queue-by-key", "bulk-produce", "bulk-fetch"}, names)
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

func TestBenchLogsInOverTLSOnItsBareConnectionsToo(t *testing.T) {
	t.Parallel()
	table := harness.StartSecured(t, 1).Quipu("", "bench", "bulk", "offsets", "--duration", "100ms", "--disk", "5", "--histogram").OK()
	for _, want := range []string{"READ BACK", "bulk-fetch", "offsets", "#"} {
		if !strings.Contains(table, want) {
			t.Errorf("no %q in:\n%s", want, table)
		}
	}
}

func TestUnderBulkLoadOnlyADeadNodeIsSuspected(t *testing.T) {
	cluster := harness.Start(t, 3)
	cluster.CreateTopic("payments", 3)
	said := func(phrase string) (count int) {
		for _, node := range cluster.Nodes {
			count += strings.Count(node.Process().Stderr(), phrase)
		}
		return count
	}
	const elected, fenced = "is now the controller", "fencing a node"
	elections := said(elected)
	traffic := scenario.StartTrickle(t, cluster, "payments")
	seconds := fmt.Sprint(harness.Size(1, 60), "s")
	cluster.Quipu("", "bench", "bulk", "--warm", seconds, "--duration", "500ms", "--disk", "150").OK()
	if said(elected) != elections || said(fenced) > 0 {
		t.Fatalf("busy nodes held %d elections, and fenced %d times", said(elected)-elections, said(fenced))
	}

	// Each node dies in turn, so the controller does too.
	for _, node := range cluster.Nodes {
		before := segmentSizes(node)
		bulk := cluster.Quipu("", "bench", "bulk", "--duration", "1m", "--disk", "150")
		bulk.Await("the load to be under way", func() error {
			// The last run's topic may still be going away, so only growth counts.
			var grown int64
			for segment, size := range segmentSizes(node) {
				grown += size - before[segment]
			}
			if grown < 5e6 {
				return errors.New("the node has stored little")
			}
			return nil
		})
		node.Kill()
		traffic.AwaitProgress(3)
		bulk.Kill()
		if said("fallen silent") > 0 || said("whose process has gone") == 0 {
			t.Fatalf("node %d was not found dead at once", node.ID)
		}
		node.Start()
		cluster.AwaitInSync("payments")
	}
	if err := scenario.Audit(traffic.Finish(), cluster.Read("payments")); err != nil {
		t.Error(err)
	}
}

func segmentSizes(node *harness.Node) map[string]int64 {
	sizes := map[string]int64{}
	segments, _ := filepath.Glob(filepath.Join(node.Data, "logs", "*", "*.log")) // the pattern is sound
	for _, segment := range segments {
		if info, err := os.Stat(segment); err == nil {
			sizes[segment] = info.Size()
		}
	}
	return sizes
}
