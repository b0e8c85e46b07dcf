package process

import (
	"fmt"
	"strconv"
	"sync/atomic"
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"

	"quipu/fuzz/harness"
)

// lastSource remembers the node that a client last got records from.
type lastSource struct{ node atomic.Int32 }

func (s *lastSource) OnFetchBatchRead(broker kgo.BrokerMetadata, _ string, _ int32, _ kgo.FetchBatchMetrics) {
	s.node.Store(broker.NodeID)
}

func TestFranzGoReadsCommittedRecordsInItsRackThroughFailures(t *testing.T) {
	t.Parallel()
	cluster := harness.New(t, 3, "replica.selector.class=org.apache.kafka.common.replica.RackAwareReplicaSelector")
	sites := cluster.Sites()
	for _, node := range cluster.Nodes {
		node.Flags = append(node.Flags, "--set", fmt.Sprint("broker.rack=zone-", node.ID))
	}
	cluster.StartAll()
	cluster.CreateTopic("orders", 1)
	follower := cluster.Node(cluster.Leader("orders", 0).ID%3 + 1)
	ctx, source, next := harness.Context(t), new(lastSource), 0
	writer := cluster.Client(kgo.TransactionalID("writer"), kgo.DefaultProduceTopic("orders"))
	reader := cluster.Client(kgo.ConsumeTopics("orders"), kgo.Rack(fmt.Sprint("zone-", follower.ID)), kgo.FetchIsolationLevel(kgo.ReadCommitted()), kgo.WithHooks(source))

	// exchange aborts one record and commits the next, which alone must be read. It gives the node that it came from.
	exchange := func() int32 {
		next++
		for _, end := range []kgo.TransactionEndTry{kgo.TryAbort, kgo.TryCommit} {
			err := writer.BeginTransaction()
			if err == nil {
				err = writer.ProduceSync(ctx, kgo.StringRecord(fmt.Sprint(next, end))).FirstErr()
			}
			if err == nil {
				err = writer.EndTransaction(ctx, end)
			}
			if err != nil {
				t.Fatal(err)
			}
		}
		if got := pollRecords(ctx, t, reader, 1); len(got) != 1 || string(got[0].Value) != strconv.Itoa(next)+" true" {
			t.Fatalf("in round %d the consumer read %v", next, got)
		}
		return source.node.Load()
	}
	awaitReadingFromFollower := func() {
		harness.Eventually(t, "the consumer to read from the follower", func() error {
			if from := exchange(); from != follower.ID {
				return fmt.Errorf("it reads from node %d", from)
			}
			return nil
		})
	}
	awaitReadingFromFollower()
	if scrape(t, sites[follower.ID-1])["quipu_follower_fetch_bytes_total"] == 0 {
		t.Error("the follower's metrics show no bytes")
	}
	follower.Kill()
	exchange()
	follower.Start()
	awaitReadingFromFollower()

	// An offset that the follower has deleted is the leader's to judge. The client must go back there, though the leader is the one that it knew.
	deleted, err := cluster.Admin().ListEndOffsets(ctx, "orders")
	if err == nil {
		_, err = cluster.Admin().DeleteRecords(ctx, deleted.Offsets())
	}
	if err != nil {
		t.Fatal(err)
	}
	reader.SetOffsets(map[string]map[int32]kgo.EpochOffset{"orders": {0: {Epoch: -1, Offset: 0}}})
	awaitReadingFromFollower()
}
