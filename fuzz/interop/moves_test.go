//go:build interop

package interop

import (
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"quipu/fuzz/harness"
	"quipu/fuzz/scenario"
)

const (
	reassignTool = "org.apache.kafka.tools.reassign.ReassignPartitionsCommand"
	electionTool = "org.apache.kafka.tools.LeaderElectionCommand"
	logDirsTool  = "org.apache.kafka.tools.LogDirsCommand"
	quorumTool   = "org.apache.kafka.tools.MetadataQuorumCommand"
)

func jsonFile(t *testing.T, text string) string {
	path := filepath.Join(t.TempDir(), "plan.json")
	if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}

func TestClientsSeeNoErrorWhileNodesRestartJoinAndLeave(t *testing.T) {
	withEachProducer(t, scenario.RestartGrowAndDrain)
}

func TestKafkasReassignmentToolWorks(t *testing.T) {
	t.Parallel()
	tools := toolbox{t, harness.Start(t, 3, "default.replication.factor=1", "replica.fetch.max.bytes=1", "auto.leader.rebalance.enable=false")}
	tools.cluster.CreateTopic("orders", 1)
	for batch := range 5 {
		tools.cluster.Quipu(scenario.Numbers(batch*1000, batch*1000+1000), "produce", "orders").OK()
	}
	old := tools.cluster.Leader("orders", 0).ID
	next := old%3 + 1
	plan := " --reassignment-json-file " + jsonFile(t, fmt.Sprintf(`{"version":1,"partitions":[{"topic":"orders","partition":0,"replicas":[%d,%d]}]}`, next, old))

	tools.expect(reassignTool, "--generate --broker-list 1,2,3 --topics-to-move-json-file "+jsonFile(t, `{"version":1,"topics":[{"topic":"orders"}]}`), "Proposed partition reassignment")
	tools.expect(reassignTool, "--execute --throttle 1"+plan, "throttle limit was set to 1 B/s", "Successfully started")
	tools.expect(reassignTool, "--list", fmt.Sprintf("orders-0: replicas: %d,%d. adding: %[1]d.", next, old))
	tools.expect(reassignTool, "--cancel"+plan, "Successfully cancelled", "Clearing broker-level throttles")
	tools.expect(reassignTool, "--execute --throttle 100000000"+plan, "Successfully started")
	tools.cluster.AwaitInSync("orders")
	tools.expect(reassignTool, "--verify"+plan, "orders-0 is completed", "Clearing topic-level throttles")

	tools.expect(electionTool, "--election-type preferred --all-topic-partitions", "Successfully completed leader election (PREFERRED) for partitions orders-0")
	tools.expect(topicsTool, "--describe --topic orders", fmt.Sprintf("Leader: %d Replicas: %[1]d,%d Isr: %[1]d,%[2]d Elr: LastKnownElr:", next, old))
	scenario.SameText(t, scenario.Numbers(0, 5000), tools.cluster.Quipu("", "consume", "orders", "--exit-at-end").OK())
}

func TestKafkasLogDirsAndQuorumToolsWork(t *testing.T) {
	tools := newToolbox(t)
	tools.cluster.CreateTopic("orders", 1)
	tools.cluster.Grow()
	tools.expect(logDirsTool, "--describe", `"logDir":"logs"`, `"partition":"orders-0"`)
	tools.expect(quorumTool, "describe --status", "LeaderId:", `CurrentObservers: [{"id": 4`, "PEER://127.0.0.1:")
	tools.expect(quorumTool, "describe --replication", "Leader", "Follower", "Observer")
}
