package process

import (
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"

	"quipu/fuzz/harness"
)

// residentMiB is the memory of a process, without files that it has mapped.
func residentMiB(t *testing.T, p *harness.Process) int {
	t.Helper()
	status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", p.Pid()))
	if err != nil {
		t.Fatal(err)
	}
	_, line, _ := strings.Cut(string(status), "RssAnon:")
	var kiB int
	if _, err := fmt.Sscan(line, &kiB); err != nil {
		t.Fatal(err)
	}
	return kiB >> 10
}

func TestASlowConsumerOnlyLagsAndCostsTheBrokerNoMemory(t *testing.T) {
	t.Parallel()
	cluster := harness.Start(t, 1)
	cluster.CreateTopic("t", 3)
	writeRound(cluster, "first")
	slow := cluster.Client(kgo.ConsumerGroup("g"), kgo.ConsumeTopics("t"), kgo.DisableAutoCommit())
	for read := 0; read < 3; {
		read += slow.PollFetches(harness.Context(t)).NumRecords()
	}
	if err := slow.CommitUncommittedOffsets(harness.Context(t)); err != nil {
		t.Fatal(err)
	}
	before := awaitGroup(t, cluster, 1, 0)

	// From here on it sends heartbeats, and takes no more records.
	producer := cluster.Client(kgo.DefaultProduceTopic("t"), kgo.ProducerBatchCompression(kgo.NoCompression()))
	value := make([]byte, 1<<19)
	write := func(mebibytes int) int {
		for range 2 * mebibytes {
			if err := producer.ProduceSync(harness.Context(t), &kgo.Record{Value: value}).FirstErr(); err != nil {
				t.Fatal(err)
			}
		}
		return residentMiB(t, cluster.Nodes[0].Process())
	}
	const warmUp = 32
	backlog := harness.Size(192, 2048)
	warm, loaded := write(warmUp), write(backlog)
	t.Logf("the broker held %d MiB, and %d MiB after %d MiB more of lag", warm, loaded, backlog)
	if loaded-warm > 48 {
		t.Errorf("the broker grew from %d to %d MiB", warm, loaded)
	}
	after := describeGroup(t, cluster)
	same(t, "lag", int64(2*(warmUp+backlog)), after.Lag)
	same(t, "members", before.Members, after.Members)
	same(t, "last rebalance", before.Rebalance, after.Rebalance)
}
