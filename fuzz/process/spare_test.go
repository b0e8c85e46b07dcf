package process

import (
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kmsg"

	"quipu/fuzz/harness"
	"quipu/fuzz/scenario"
)

// awaitSpare waits for the list to give each node a word: spare, outage or loss. It returns the remarks.
func awaitSpare(t *testing.T, cluster *harness.Cluster, want ...string) (remarks string) {
	t.Helper()
	harness.Eventually(t, fmt.Sprint("the nodes to be ", want), func() error {
		list := cluster.Quipu("", "node", "list", "--json")
		var got []string
		for _, row := range decodeLines[struct {
			Spare bool
			Loss  bool `json:"wipe_may_lose_data"`
		}](t, list.OK()) {
			got = append(got, map[[2]bool]string{{true, false}: "spare", {false, false}: "outage", {false, true}: "loss"}[[2]bool{row.Spare, row.Loss}])
		}
		// A voter that is a moment behind with the metadata also gives a loss, for other reasons than the test's.
		if remarks = list.Stderr(); fmt.Sprint(got) != fmt.Sprint(want) || strings.Contains(remarks, "behind") {
			return fmt.Errorf("they are %v: %s", got, remarks)
		}
		return nil
	})
	return remarks
}

func hasPhrases(t *testing.T, text string, phrases ...string) {
	t.Helper()
	for _, phrase := range phrases {
		if !strings.Contains(text, phrase) {
			t.Errorf("%q is not in:\n%s", phrase, text)
		}
	}
}

// createAssigned makes a topic with a partition for each list of nodes.
func createAssigned(t *testing.T, cluster *harness.Cluster, topic string, partitions ...[]int32) {
	t.Helper()
	request := kmsg.NewPtrCreateTopicsRequest()
	request.Topics = []kmsg.CreateTopicsRequestTopic{{Topic: topic, NumPartitions: -1, ReplicationFactor: -1}}
	for i, replicas := range partitions {
		request.Topics[0].ReplicaAssignment = append(request.Topics[0].ReplicaAssignment, kmsg.CreateTopicsRequestTopicReplicaAssignment{Partition: int32(i), Replicas: replicas})
	}
	response, err := request.RequestWith(harness.Context(t), cluster.Client())
	if err != nil || response.Topics[0].ErrorCode != 0 {
		t.Fatalf("creating topic %s: %v, %+v", topic, err, response)
	}
	cluster.AwaitInSync(topic)
}

func TestNodeListSaysWhichNodesCanBeSpared(t *testing.T) {
	t.Parallel()
	cluster := harness.Start(t, 3)
	cluster.CreateTopic("events", 3)
	hasPhrases(t, awaitSpare(t, cluster, "spare", "spare", "spare"), "the cluster is whole", "any one node can be spared")

	cluster.Quipu("", "topic", "alter", "events", "--set", "min.insync.replicas=3").OK()
	hasPhrases(t, awaitSpare(t, cluster, "outage", "outage", "outage"), "without it events-0 and 2 other partitions would be under min.insync.replicas")
	cluster.Quipu("", "topic", "alter", "events", "--unset", "min.insync.replicas").OK()

	createAssigned(t, cluster, "single", []int32{1})
	createAssigned(t, cluster, "pair", []int32{1, 2})
	hasPhrases(t, awaitSpare(t, cluster, "loss", "outage", "spare"), "it has the only copy of single-0", "but only node 3 can be spared")
	table := cluster.Quipu("", "node", "list", "--wait", "--timeout", harness.Patience.String())
	table.OK() // whole all the same
	for i, last := range []string{" SPARE", " no", " no", " yes"} {
		if line := table.Lines()[i]; !strings.HasSuffix(line, last) {
			t.Errorf("%q does not end in %q", line, last)
		}
	}

	// The list is taken at its word.
	topics := []string{"events", "single", "pair"}
	for _, topic := range topics {
		cluster.Quipu(scenario.Numbers(0, 100), "produce", topic, "--partition", "0").OK()
	}
	cluster.Node(3).Kill()
	if err := os.RemoveAll(cluster.Node(3).Data); err != nil {
		t.Fatal(err)
	}
	for _, topic := range topics {
		cluster.Quipu(scenario.Numbers(100, 200), "produce", topic, "--partition", "0").OK()
		same(t, topic, scenario.Numbers(0, 200), cluster.Quipu("", "consume", topic, "--exit-at-end").OK())
	}
	hasPhrases(t, awaitSpare(t, cluster, "loss", "loss", "spare"), "without it the voters have no majority", "stop or wipe no other node: node 3 is down")
	cluster.Node(3).Start()
	awaitSpare(t, cluster, "loss", "outage", "spare")
}

func TestNodeListSaysWhatItAssumesForAUserWhoMayNotReadSettings(t *testing.T) {
	t.Parallel()
	cluster := harness.StartSecured(t, 1)
	cluster.CreateTopic("salaries", 1)
	cluster.Quipu("secret\n", "user", "create", "ops").OK()
	remarksAfter := func(allowed ...string) string {
		cluster.Quipu("", append([]string{"acl", "allow", "ops"}, allowed...)...).OK()
		list := cluster.Quipu("", as(t, "ops", "secret", "node", "list")...)
		list.OK()
		return list.Stderr()
	}
	hasPhrases(t, remarksAfter("describe", "--cluster", "--topic", "*"), "it is the only voter", "taken to be a majority", "lacks DESCRIBE_CONFIGS on salaries")
	if remarks := remarksAfter("describe-configs", "--topic", "*"); strings.Contains(remarks, "taken to be") {
		t.Errorf("it still says %q", remarks)
	}
}
