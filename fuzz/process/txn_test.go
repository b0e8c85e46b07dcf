package process

import (
	"fmt"
	"os"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kversion"

	"quipu/fuzz/harness"
)

// protocolGenerations are the options of a producer before transaction version 2, and with it.
var protocolGenerations = map[string][]kgo.Opt{"older": {kgo.MaxVersions(kversion.V3_7_0())}, "newer": nil}

func transactionalClient(cluster *harness.Cluster, id string, options ...kgo.Opt) *kgo.Client {
	return cluster.Client(append(options, kgo.TransactionalID(id), kgo.TransactionTimeout(10*time.Minute), kgo.RecordPartitioner(kgo.ManualPartitioner()))...)
}

// beginWith opens a transaction that writes the value to each of the first partitions of "t".
func beginWith(t *testing.T, producer *kgo.Client, value string, partitions int32) error {
	if err := producer.BeginTransaction(); err != nil {
		return err
	}
	var records []*kgo.Record
	for partition := range partitions {
		records = append(records, &kgo.Record{Topic: "t", Partition: partition, Value: []byte(value)})
	}
	return producer.ProduceSync(harness.Context(t), records...).FirstErr()
}

func mustSucceed(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func committedValues(cluster *harness.Cluster) map[int32][]string {
	values := map[int32][]string{}
	for _, r := range cluster.Read("t", kgo.FetchIsolationLevel(kgo.ReadCommitted())) {
		values[r.Partition] = append(values[r.Partition], string(r.Value))
	}
	return values
}

func TestTransactionsAreAllOrNothingWhileNodesAreKilled(t *testing.T) {
	for name, options := range protocolGenerations {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			cluster := harness.Start(t, 3, "transaction.state.log.num.partitions=3")
			cluster.CreateTopic("t", 3)
			producer := transactionalClient(cluster, "payer", options...)
			var want []string
			for i := range harness.Size(60, 600) {
				value, commit := strconv.Itoa(i), i%4 != 3
				mustSucceed(t, beginWith(t, producer, value, 3))
				// Each node is killed with a transaction open, and with markers just sent.
				victim, killing := cluster.Nodes[i/10%3], i%10 == 5
				if killing && i/30%2 == 0 {
					victim.Kill()
				}
				harness.Eventually(t, "the transaction to end", func() error {
					return producer.EndTransaction(harness.Context(t), kgo.TransactionEndTry(commit))
				})
				if killing {
					victim.Restart()
					cluster.AwaitInSync("t")
					cluster.AwaitInSync("__transaction_state")
				}
				if commit {
					want = append(want, value)
				}
			}
			if diff := cmp.Diff(map[int32][]string{0: want, 1: want, 2: want}, committedValues(cluster)); diff != "" {
				t.Errorf("committed values (-want +got):\n%s", diff)
			}
			cluster.AwaitSameBatches("t")
		})
	}
}

func TestAnOperatorSeesAndAbortsAnOpenTransaction(t *testing.T) {
	for name, options := range protocolGenerations {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			const id = "bill\x1b[2Jing"
			cluster := harness.Start(t, 1)
			cluster.CreateTopic("t", 2)
			cluster.Quipu("", "txn", "list").Fails(0, "no transactional ids")
			cluster.Quipu("", "txn", "describe", id).Fails(1, "does not exist")
			cluster.Write("t", &kgo.Record{Value: []byte("plain")})
			producer := transactionalClient(cluster, id, options...)
			mustSucceed(t, beginWith(t, producer, "stuck", 2))

			if listed := cluster.Quipu("", "txn", "list", "--open").OK(); !strings.Contains(listed, `bill\x1b[2Jing`) || !strings.Contains(listed, "Ongoing") {
				t.Errorf("the list is:\n%s", listed)
			}
			described := decodeLines[struct {
				State      string
				Partitions []struct {
					Start int64 `json:"start_offset"`
				}
			}](t, cluster.Quipu("", "txn", "describe", id, "--json").OK())
			if got := fmt.Sprint(described); got != "[{Ongoing [{1} {0}]}]" {
				t.Errorf("it is described as %s", got)
			}
			cluster.Quipu("", "txn", "abort", "--topic", "t", "--partition", "0", "--start-offset", "1").Fails(1, "no transaction hangs", "by its id")
			cluster.Quipu("", "txn", "abort").Fails(2, "either")
			cluster.Quipu("", "txn", "abort", id).OK()
			cluster.Quipu("", "txn", "abort", id).Fails(1, "no transaction to abort")

			if err := producer.EndTransaction(harness.Context(t), kgo.TryCommit); err == nil {
				t.Error("the producer could still commit")
			}
			if diff := cmp.Diff(map[int32][]string{0: {"plain"}}, committedValues(cluster)); diff != "" {
				t.Errorf("committed values (-want +got):\n%s", diff)
			}
		})
	}
}

func TestATransactionThatItsCoordinatorLostIsFoundAndAborted(t *testing.T) {
	t.Parallel()
	cluster := harness.Start(t, 1, "transaction.state.log.num.partitions=1")
	cluster.CreateTopic("t", 1)
	mustSucceed(t, beginWith(t, transactionalClient(cluster, "lost"), "stuck", 1))
	cluster.Write("t", &kgo.Record{Value: []byte("behind")})
	cluster.Quipu("", "txn", "list", "--hanging").Fails(0, "no transaction hangs")

	node := cluster.Nodes[0]
	stateLog := node.Segments("__transaction_state", 0)[0]
	node.Stop()
	mustSucceed(t, os.Truncate(stateLog, 0))
	harness.Run(t, "", harness.Command(t, "log", "repair", node.Data)).OK()
	node.Start()

	const want = `{"topic":"t","partition":0,"start_offset":0,"producer_id":`
	if got := cluster.Quipu("", "txn", "list", "--hanging", "--json").OK(); !strings.HasPrefix(got, want) {
		t.Fatalf("what hangs is given as %q", got)
	}
	cluster.Quipu("", "txn", "abort", "--topic", "t", "--partition", "7", "--start-offset", "0").Fails(1, "partition")
	cluster.Quipu("", "txn", "abort", "--topic", "t", "--partition", "0", "--start-offset", "0").OK()
	if got := cluster.Quipu("", "consume", "t", "--from", "earliest", "--isolation", "read-committed", "--exit-at-end").OK(); got != "behind\n" {
		t.Errorf("a read_committed reader gets %q", got)
	}
}
