package browser_test

import (
	"fmt"
	"net/http"
	"regexp"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"quipu/fuzz/harness"
)

// createAt makes topics with the replicas that are given for each partition.
func (c *console) createAt(topics map[string][][]int32) {
	c.t.Helper()
	request := kmsg.NewPtrCreateTopicsRequest()
	for name, partitions := range topics {
		topic := kmsg.CreateTopicsRequestTopic{Topic: name, NumPartitions: -1, ReplicationFactor: -1}
		for i, replicas := range partitions {
			topic.ReplicaAssignment = append(topic.ReplicaAssignment, kmsg.CreateTopicsRequestTopicReplicaAssignment{Partition: int32(i), Replicas: replicas})
		}
		request.Topics = append(request.Topics, topic)
	}
	c.check(request.RequestWith(harness.Context(c.t), c.cluster.Client()))
}

func TestTheConsoleListsTroubleFirstAndSaysWhenItHasLostTheController(t *testing.T) {
	t.Parallel()
	c := startConsole(t, 3)
	topics := map[string][][]int32{"z-on-two": {{2}}, "z-short": {{1, 2, 3}}, "z-strict": {{1, 3}}}
	for i := range 110 {
		topics[fmt.Sprintf("a-%03d", i)] = [][]int32{{1}}
		topics["z-wide"] = append(topics["z-wide"], []int32{1})
	}
	for i := range 12 { // as many as the first page names
		topics[fmt.Sprintf("b-%02d", i)] = [][]int32{{1, 2, 3}}
	}
	topics["z-wide"][109] = []int32{3}
	c.createAt(topics)
	c.cluster.AwaitInSync("z-on-two")
	c.cluster.Write("z-on-two", numbered(0, 7)...)
	c.commit("reader", "z-on-two", 0, 2)
	c.awaitRows("/", "#up dd, .heading .tag", "healthy", "3 of 3")
	c.Capture("healthy")
	c.site.Await("/metrics", http.StatusOK, "\nquipu_controller_known 1\n", "\nquipu_nodes_up 3\n", "\nquipu_metadata_age_seconds 0")

	c.cluster.Node(3).Kill()
	worst := []string{"z-wide", "1 partition offline", "z-strict", "1 partition under min ISR", "b-00", "1 partition under-replicated"}
	c.awaitRows("/", "#troubled td", worst...)
	c.Await("main", "and 4 more")
	c.Capture("one-down")
	c.awaitRows("/topics", "#topics td:nth-child(-n+2)", worst...)
	c.Capture("one-down-topics")
	c.awaitRows("/topics/z-wide", "#partitions td:first-child", "109 offline", "0")
	c.Await("#partitions", "No leader: it waits for a replica that is known to be complete, on node 3")
	c.Capture("no-leader")

	c.open("/")
	c.cluster.Node(2).Kill()
	c.Await("#controller", "Node 1 has lost the controller")
	lost := time.Now()
	c.Await("#up dd", "1 of 3")
	c.expectRows("#nodes td:nth-child(2)", "up", "not answering", "down")
	c.Capture("two-down")
	for _, path := range []string{"/topics", "/topics?page=2", "/topics/z-short", "/topics/a-000/records", "/groups", "/groups?id=reader", "/dead-letters"} {
		c.open(path)
		c.Await("#controller", "has lost the controller")
		c.expectNot("main", "healthy", "≥ 0")
		c.Capture("two-down" + regexp.MustCompile(`\W+`).ReplaceAllString(path, "-"))
	}
	c.awaitRows("/topics?q=z-on-two", "#topics td", "z-on-two", "1 partition with the leader not answering", "1", "1", "?", "?")
	c.awaitRows("/topics?q=z-short", "#topics td", "z-short", "1 partition with too few replicas answering")
	c.awaitRows("/topics?q=a-000", "#topics td", "a-000", "unknown")

	// The node has heard from nobody since it said that it had lost the controller.
	atLeast := time.Since(lost).Seconds()
	if m := c.metrics(); m["quipu_nodes_up"] != 1 || m["quipu_nodes"] != 3 || m["quipu_controller_known"] != 0 || m["quipu_metadata_age_seconds"] < atLeast {
		t.Errorf("the survivor's metrics, after %.1f s: %v", atLeast, m)
	}
	c.open("/")
	var age int
	if _, err := fmt.Sscanf(c.Text("#controller .age"), "%d s", &age); err != nil || age < int(atLeast) {
		t.Errorf("after %.1f s, the page says: %s", atLeast, c.Text("#controller"))
	}
	c.cluster.Node(2).Launch()
	c.Await("#up dd", "2 of 3")
	c.Await("main:not(:has(#controller)) h1", "Cluster")
}
