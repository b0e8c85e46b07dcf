//go:build interop

package interop

import (
	"fmt"
	"net/http"
	"os/exec"
	"strings"
	"sync"
	"testing"
	"time"

	"quipu/fuzz/harness"
	"quipu/fuzz/scenario"
)

const producerPerformanceTool = "org.apache.kafka.tools.ProducerPerformance"

func TestKafkasConfigsToolSetsAQuotaThatHoldsLibrdkafkaAndJava(t *testing.T) {
	t.Parallel()
	const rate, recordBytes = 1_000_000, 1000
	tools, seconds := toolbox{t, harness.Start(t, 1)}, harness.Size(4, 12)
	cluster, count := tools.cluster, seconds*rate/recordBytes
	input := strings.Repeat(strings.Repeat("v", recordBytes)+"\n", count)
	kcat := func(input, id string, args ...string) *harness.Process {
		return harness.Run(t, input, exec.Command("kcat", append([]string{"-b", cluster.Brokers(), "-X", "client.id=" + id}, args...)...))
	}
	for _, topic := range []string{"full", "kcat", "java", "free"} {
		cluster.CreateTopic(topic, 1)
	}
	kcat(input, "free", "-P", "-t", "full").OK()
	tools.expect(configsTool, "--alter --entity-type clients --entity-default --add-config producer_byte_rate=1000000,consumer_byte_rate=1000000", "Completed updating")
	cluster.Quipu("", "quota", "set", "--client-id", "free", "producer_byte_rate=10GB", "consumer_byte_rate=10GB").OK()

	runs := map[string]func() string{
		"librdkafka's producer": func() string { return kcat(input, "producer", "-P", "-t", "kcat").OK() },
		"librdkafka's consumer": func() string {
			return kcat("", "consumer", "-C", "-t", "full", "-q", "-c", fmt.Sprint(count), "-f", ".").OK()
		},
	}
	if harness.Size(false, true) {
		tools.expect(configsTool, "--describe --entity-type clients", "client-id 'free'", "default client-id", "consumer_byte_rate=1000000")
		runs["Java's producer"] = func() string {
			args := fmt.Sprintf("--topic java --num-records %d --record-size %d --throughput -1", count, recordBytes)
			return tools.start("", producerPerformanceTool, args).OK()
		}
	}
	var running sync.WaitGroup
	for name, run := range runs {
		running.Go(func() {
			start := time.Now()
			run()
			// The first credit and the last batch come free. How much slower a client is depends on the machine.
			took := time.Since(start).Seconds()
			if t.Logf("%s: %.2f MB a second", name, float64(seconds)/took); took < float64(seconds)-1.5 {
				t.Errorf("%s moved %d MB in %.1f s", name, seconds, took)
			}
		})
	}
	start := time.Now()
	kcat(input, "free", "-P", "-t", "free").OK()
	t.Logf("another client meanwhile: %.0f MB a second", float64(seconds)/time.Since(start).Seconds())
	running.Wait()
	if got := cluster.Ends("kcat")[0]; got != int64(count) {
		t.Errorf("%d of %d records were written", got, count)
	}
}

func TestLibrdkafkaAndJavaReadFromTheFollowerInTheirRack(t *testing.T) {
	t.Parallel()
	cluster := harness.New(t, 3)
	sites := cluster.Sites()
	for _, node := range cluster.Nodes {
		node.Flags = append(node.Flags, "--set", fmt.Sprint("broker.rack=zone-", node.ID))
	}
	cluster.StartAll()
	cluster.CreateTopic("orders", 1)
	leader := cluster.Leader("orders", 0).ID
	first, second := cluster.Node(leader%3+1), cluster.Node((leader+1)%3+1)
	cluster.Quipu(scenario.Numbers(0, 100), "produce", "orders").OK()
	readers := []*harness.Process{
		harness.Spawn(t, "kcat", exec.Command("kcat", "-C", "-u", "-q", "-b", cluster.Brokers(), "-t", "orders", "-c", "200", "-X", fmt.Sprint("client.rack=zone-", first.ID))),
		toolbox{t, cluster}.start("", consoleConsumer, fmt.Sprint("--topic orders --partition 0 --offset earliest --max-messages 200 --command-property client.rack=zone-", second.ID)),
	}
	for i, follower := range []*harness.Node{first, second} {
		readers[i].AwaitOutput("\n99\n")
		if page := sites[follower.ID-1].Expect("/metrics", http.StatusOK, "quipu_follower_fetch_bytes_total"); strings.Contains(page, "quipu_follower_fetch_bytes_total 0\n") {
			t.Errorf("nothing was read from node %d", follower.ID)
		}
	}
	// Both followers lose their leader, and send their readers back.
	cluster.Node(leader).Stop()
	cluster.Quipu(scenario.Numbers(100, 200), "produce", "orders").OK()
	for _, reader := range readers {
		scenario.SameText(t, scenario.Numbers(0, 200), reader.OK())
	}
}
