package process

import (
	"fmt"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"github.com/twmb/franz-go/pkg/kversion"

	"quipu/fuzz/harness"
	"quipu/fuzz/scenario"
)

func TestNothingAcknowledgedIsLostWhenTheLeaderIsKilled(t *testing.T) {
	scenario.KillTheLeader(t, scenario.FranzGo())
}

func TestNothingAcknowledgedIsLostWhenEveryNodeIsKilledAtOnce(t *testing.T) {
	scenario.KillEveryNode(t, scenario.FranzGo())
}

func TestAStoppingNodeHandsItsPartitionsOver(t *testing.T) {
	scenario.StopEachNode(t, scenario.FranzGo())
}

func TestAProducerGoesOnWhenItsTopicIsMadeAgain(t *testing.T) {
	// Where franz-go knows topic ids, it refuses a topic's successor on purpose.
	// Without them it sends its next sequence number to the new log.
	scenario.RemakeTheTopic(t, scenario.FranzGo(kgo.MaxVersions(kversion.V2_7_0())))
}

func TestANodeStopsCleanlyWithNobodyToHandOverTo(t *testing.T) {
	t.Parallel()
	cluster := harness.Start(t, 3)
	cluster.Quipu(scenario.Numbers(0, 100), "produce", "events").OK()
	for _, node := range cluster.Nodes {
		node.Stop()
	}
	cluster.StartAll()
	same(t, "after the restart", scenario.Numbers(0, 100), cluster.Quipu("", "consume", "events", "--exit-at-end").OK())
}

func TestADeposedLeaderNeverGivesAStaleLatestOffset(t *testing.T) {
	t.Parallel()
	cluster := harness.Start(t, 3, "broker.session.timeout.ms=2000", "broker.heartbeat.interval.ms=200")
	// The controller takes its turn too: paused, it is stale in both its roles.
	for round := range harness.Size(3, 12) {
		topic, sleeper := fmt.Sprint("round-", round), cluster.Nodes[round%3]
		cluster.CreateTopic(topic, 3)
		partition := partitionLedBy(t, cluster, topic, sleeper)
		cluster.Write(topic, &kgo.Record{Partition: partition})

		var written writeHook
		line := cluster.Client(kgo.SeedBrokers(sleeper.Address), kgo.WithHooks(&written), kgo.RequestTimeoutOverhead(time.Minute)).SeedBrokers()[0]
		harness.Eventually(t, "the leader's first answer", func() error {
			_, err := latestOffset(t, line, topic, partition)
			return err
		})

		sleeper.Pause()
		successor := cluster.Leader(topic, partition)
		writer := cluster.Client(kgo.SeedBrokers(successor.Address), kgo.RecordPartitioner(kgo.ManualPartitioner()), kgo.RequestTimeoutOverhead(time.Second))
		if err := writer.ProduceSync(harness.Context(t), &kgo.Record{Topic: topic, Partition: partition}).FirstErr(); err != nil {
			t.Fatal(err)
		}
		// The question is waiting in its socket when the old leader wakes.
		written.next.Store(new(func() { sleeper.Process().Signal(syscall.SIGCONT) }))
		offset, err := latestOffset(t, line, topic, partition)
		sleeper.Resume()
		if err == nil && offset != 2 {
			t.Fatalf("node %d gave the latest offset %d after offset 1 was acknowledged", sleeper.ID, offset)
		}
		if err != nil && !kerr.IsRetriable(err) {
			t.Fatalf("node %d did not refuse in a way that makes a client look elsewhere: %v", sleeper.ID, err)
		}
		cluster.StartAll()
		cluster.AwaitInSync(topic)
	}
}

func partitionLedBy(t *testing.T, cluster *harness.Cluster, topic string, node *harness.Node) int32 {
	t.Helper()
	for partition := range int32(len(cluster.Nodes)) {
		if cluster.Leader(topic, partition) == node {
			return partition
		}
	}
	t.Fatalf("node %d leads no partition of %s: leaders are not spread evenly", node.ID, topic)
	return 0
}

// latestOffset asks one broker, and names no leader epoch that could warn it.
func latestOffset(t *testing.T, broker *kgo.Broker, topic string, partition int32) (int64, error) {
	request := kmsg.NewPtrListOffsetsRequest()
	request.Topics = []kmsg.ListOffsetsRequestTopic{{Topic: topic, Partitions: []kmsg.ListOffsetsRequestTopicPartition{
		{Partition: partition, CurrentLeaderEpoch: -1, Timestamp: -1},
	}}}
	response, err := request.RequestWith(harness.Context(t), broker)
	if err != nil {
		return 0, err
	}
	answer := response.Topics[0].Partitions[0]
	return answer.Offset, kerr.ErrorForCode(answer.ErrorCode)
}

// A writeHook calls a function once, when the client has next written a request.
type writeHook struct{ next atomic.Pointer[func()] }

func (h *writeHook) OnBrokerWrite(kgo.BrokerMetadata, int16, int, time.Duration, time.Duration, error) {
	if call := h.next.Swap(nil); call != nil {
		(*call)()
	}
}
