package txn_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"quipu/core/base/ids"
	"quipu/core/cluster/meta"
	"quipu/core/storage/record"
	"quipu/sim/rig"
)

// testCluster is real brokers in a simulated world, with a topic "t" of two partitions
// and one partition for each kind of coordinator.
type testCluster struct {
	*rig.Cluster
	t     *testing.T
	nodes int
	// metadataNode is the node whose metadata the test goes by.
	metadataNode ids.Node
}

func start(t *testing.T, nodes int, settings ...string) *testCluster {
	b := &testCluster{t: t, nodes: nodes, metadataNode: 1}
	b.Cluster = rig.Start(t, nodes, append(settings, "transaction.state.log.num.partitions=1", "offsets.topic.num.partitions=1")...)
	rig.Ask[*kmsg.FindCoordinatorResponse](b.Dial(1), 3, &kmsg.FindCoordinatorRequest{CoordinatorType: 1, CoordinatorKey: "id"})
	b.makeTopic()
	return b
}

// makeTopic has one node lead both partitions: not the coordinator, if there is
// another, and none of its successors, if there are enough.
func (b *testCluster) makeTopic() {
	topic, first := rig.Topic("t", -1, -1), int(b.coordinator())
	coordinators := b.Broker(b.metadataNode).View().Image.Topic(meta.TransactionsTopic).Partitions[0].Replicas
	for b.nodes > len(coordinators) && slices.Contains(coordinators, ids.Node(first%b.nodes+1)) {
		first++
	}
	for partition := range int32(2) {
		assignment := kmsg.CreateTopicsRequestTopicReplicaAssignment{Partition: partition}
		for i := range b.nodes {
			assignment.Replicas = append(assignment.Replicas, int32((first+i)%b.nodes+1))
		}
		topic.ReplicaAssignment = append(topic.ReplicaAssignment, assignment)
	}
	b.Dial(b.metadataNode).Create(topic)
	b.World.RunFor(100 * time.Millisecond)
}

func (b *testCluster) leaderOf(topic string, partition int32) ids.Node {
	return b.Broker(b.metadataNode).View().Image.Topic(topic).Partitions[partition].Leader
}

func (b *testCluster) coordinator() ids.Node { return b.leaderOf(meta.TransactionsTopic, 0) }

func host(node ids.Node) string { return fmt.Sprint("n", node) }

func ask[R kmsg.Response](b *testCluster, node ids.Node, version int16, request kmsg.Request) R {
	conn := b.Dial(node)
	defer conn.Close()
	return rig.Ask[R](conn, version, request)
}

func (b *testCluster) want(what string, got, want any) {
	b.t.Helper()
	if diff := cmp.Diff(want, got, cmp.Comparer(func(a, b *kerr.Error) bool { return a == b })); diff != "" {
		b.t.Fatalf("%s (-want +got):\n%s", what, diff)
	}
}

// eventually lets time pass until a probe, which may itself run the world, gives what is wanted.
func (b *testCluster) eventually(what string, probe func() string, want string) {
	b.t.Helper()
	for until := b.World.Now() + time.Minute; probe() != want && b.World.Now() < until; {
		b.World.RunFor(20 * time.Millisecond)
	}
	b.want(what, probe(), want)
}

func (b *testCluster) describe() kmsg.DescribeTransactionsResponseTransactionState {
	return ask[*kmsg.DescribeTransactionsResponse](b, b.coordinator(), 0, &kmsg.DescribeTransactionsRequest{TransactionalIDs: []string{"id"}}).TransactionStates[0]
}

func (b *testCluster) awaitState(want string) {
	b.t.Helper()
	b.eventually("the state", func() string {
		described := b.describe()
		if described.ErrorCode == 0 {
			return described.State
		}
		return kerr.TypedErrorForCode(described.ErrorCode).Message
	}, want)
}

// read gives what a read_committed consumer gets from a partition, and then "..."
// if a transaction holds it back.
func (b *testCluster) read(partition int32) string {
	request, wanted := kmsg.NewPtrFetchRequest(), kmsg.NewFetchRequestTopicPartition()
	wanted.Partition, wanted.PartitionMaxBytes = partition, 1<<20
	request.ReplicaID, request.IsolationLevel, request.SessionEpoch = -1, 1, -1
	request.Topics = []kmsg.FetchRequestTopic{{Topic: "t", Partitions: []kmsg.FetchRequestTopicPartition{wanted}}}
	answer := &ask[*kmsg.FetchResponse](b, b.leaderOf("t", partition), 12, request).Topics[0].Partitions[0]
	fetched, _ := kgo.ProcessFetchPartition(kgo.ProcessFetchPartitionOpts{IsolationLevel: kgo.ReadCommitted()}, answer, kgo.DefaultDecompressor(), nil)
	var values []string
	for _, r := range fetched.Records {
		values = append(values, string(r.Value))
	}
	if fetched.Err != nil || answer.LastStableOffset < answer.HighWatermark {
		values = append(values, "...")
	}
	return strings.Join(values, " ")
}

func (b *testCluster) awaitRead(partition int32, want string) {
	b.t.Helper()
	b.eventually(fmt.Sprint("partition ", partition), func() string { return b.read(partition) }, want)
}

// producer sends exact requests under the transactional id "id", and never
// retries. A copy of it is that producer as it was then.
type producer struct {
	*testCluster
	v2        bool
	timeoutMs int32
	id        int64
	epoch     int16
	sequences [2]int32
}

// inBothVersions runs a test with the older protocol and with transaction version 2.
func inBothVersions(t *testing.T, test func(t *testing.T, v2 bool)) {
	t.Run("older", func(t *testing.T) { test(t, false) })
	t.Run("newer", func(t *testing.T) { test(t, true) })
}

func (b *testCluster) newProducer(v2 bool, timeout time.Duration) *producer {
	b.t.Helper()
	p := &producer{testCluster: b, v2: v2, timeoutMs: int32(timeout.Milliseconds()), id: -1, epoch: -1}
	b.want("init", p.init(), nil)
	return p
}

func (p *producer) adoptEpoch(code int16, id int64, epoch int16) error {
	if code == 0 {
		p.id, p.epoch, p.sequences = id, epoch, [2]int32{}
	}
	return kerr.ErrorForCode(code)
}

func (p *producer) init() error {
	r := ask[*kmsg.InitProducerIDResponse](p.testCluster, p.coordinator(), 4,
		&kmsg.InitProducerIDRequest{TransactionalID: new("id"), TransactionTimeoutMillis: p.timeoutMs, ProducerID: p.id, ProducerEpoch: p.epoch})
	return p.adoptEpoch(r.ErrorCode, r.ProducerID, r.ProducerEpoch)
}

func (p *producer) add(partition int32) error {
	r := ask[*kmsg.AddPartitionsToTxnResponse](p.testCluster, p.coordinator(), 3, &kmsg.AddPartitionsToTxnRequest{
		TransactionalID: "id", ProducerID: p.id, ProducerEpoch: p.epoch, Topics: []kmsg.AddPartitionsToTxnRequestTopic{{Topic: "t", Partitions: []int32{partition}}},
	})
	return kerr.ErrorForCode(r.Topics[0].Partitions[0].ErrorCode)
}

func (p *producer) produceRequest(partition int32, attributes record.Attributes, value string) *kmsg.ProduceRequest {
	header := record.Header{Attributes: attributes, Producer: ids.Producer(p.id), ProducerEpoch: ids.ProducerEpoch(p.epoch), BaseSequence: p.sequences[partition]}
	batch := record.Build(header, []record.Record{{Timestamp: p.World.Wall(), Value: []byte(value)}})
	return &kmsg.ProduceRequest{TransactionID: new("id"), Acks: -1, TimeoutMillis: 30000, Topics: []kmsg.ProduceRequestTopic{{
		Topic: "t", Partitions: []kmsg.ProduceRequestTopicPartition{{Partition: partition, Records: batch.Bytes}},
	}}}
}

func (p *producer) send(partition int32, attributes record.Attributes, value string) error {
	version := map[bool]int16{false: 9, true: 12}[p.v2]
	code := ask[*kmsg.ProduceResponse](p.testCluster, p.leaderOf("t", partition), version, p.produceRequest(partition, attributes, value)).Topics[0].Partitions[0].ErrorCode
	if code == 0 {
		p.sequences[partition]++
	}
	return kerr.ErrorForCode(code)
}

func (p *producer) write(partition int32, value string) error {
	return p.send(partition, record.Transactional, value)
}

// put is a write that must succeed, with whatever its protocol needs first.
func (p *producer) put(partition int32, value string) {
	p.t.Helper()
	if !p.v2 {
		p.want("add", p.add(partition), nil)
	}
	p.want("write", p.write(partition, value), nil)
}

func (p *producer) endAt(node ids.Node, commit bool) error {
	version := map[bool]int16{false: 3, true: 5}[p.v2]
	r := ask[*kmsg.EndTxnResponse](p.testCluster, node, version, &kmsg.EndTxnRequest{TransactionalID: "id", ProducerID: p.id, ProducerEpoch: p.epoch, Commit: commit})
	if p.v2 {
		return p.adoptEpoch(r.ErrorCode, r.ProducerID, r.ProducerEpoch)
	}
	return kerr.ErrorForCode(r.ErrorCode)
}

func (p *producer) commit() error { return p.endAt(p.coordinator(), true) }

func (p *producer) abort() error { return p.endAt(p.coordinator(), false) }
