package scenario

import (
	"fmt"
	"strings"
	"syscall"
	"testing"

	"quipu/fuzz/harness"
)

// RestartGrowAndDrain does what docs/operations.md tells an operator to do, under a
// producer and a group: a rolling restart of three nodes, then a fourth node that
// takes its share, is drained and is removed. Neither may see an error or miss a record.
func RestartGrowAndDrain(t *testing.T, start StartProducer) {
	const partitions = 4
	cluster := harness.Start(t, 3, "offsets.topic.num.partitions=4")
	cluster.CreateTopic(trafficTopic, partitions)
	traffic := StartTraffic(t, cluster, trafficTopic, start)
	reader := cluster.Quipu("", "consume", trafficTopic, "--group", "auditors")
	reader.AwaitOutput("0\n")

	for _, node := range cluster.Nodes {
		node.Stop()
		traffic.AwaitProgress(partitions)
		node.Start()
		cluster.AwaitWhole()
	}

	fourth := cluster.Grow()
	if plan := cluster.Quipu("", "rebalance", "--dry-run").OK(); !strings.Contains(plan, trafficTopic) || !strings.Contains(plan, "__consumer_offsets") {
		t.Fatalf("the plan is:\n%s", plan)
	}
	cluster.AwaitNodes(4, "a dry run to change nothing", func(row harness.Listed) bool { return row.Node != 4 || row.Replicas == 0 && row.Role == "learner" })
	cluster.Quipu("", "rebalance").OK()
	cluster.AwaitNodes(4, "equal shares", func(row harness.Listed) bool { return row.Replicas == 6 && row.Leads == 2 })
	traffic.AwaitProgress(partitions)

	// A voter can be emptied too, and then takes no part of a new topic.
	cluster.Quipu("", "node", "drain", "1").OK()
	cluster.CreateTopic("later", partitions)
	cluster.AwaitNodes(4, "node 1 to be empty", func(row harness.Listed) bool { return (row.Node == 1) == (row.State == "drained") })
	cluster.Quipu("", "node", "drain", "4").Fails(1, "add a node first")
	cluster.Quipu("", "node", "remove", "1").Fails(1, "is a voter")
	cluster.Quipu("", "node", "drain", "1", "--undo").OK()
	traffic.AwaitProgress(partitions)

	cluster.Quipu("", "node", "remove", "4").Fails(1, "drain it first")
	cluster.Quipu("", "node", "drain", "4").OK()
	cluster.Quipu("", "node", "remove", "4").Fails(1, "stop it first")
	fourth.Stop()
	cluster.Quipu("", "node", "remove", "4").OK()
	cluster.AwaitNodes(3, "node 4 to be forgotten", func(row harness.Listed) bool { return row.State == "up" })
	traffic.AwaitProgress(partitions)

	outcomes := traffic.Finish()
	if err := Audit(outcomes, cluster.Read(trafficTopic)); err != nil {
		t.Fatal(err)
	}
	reader.Await("the group to read every record", func() error {
		seen := map[string]bool{}
		for _, line := range reader.Lines() {
			seen[line] = true
		}
		if len(seen) != len(outcomes) {
			return fmt.Errorf("it has read %d of %d", len(seen), len(outcomes))
		}
		return nil
	})
	reader.Signal(syscall.SIGTERM)
	reader.OK()
	t.Logf("%d records", len(outcomes))
}
