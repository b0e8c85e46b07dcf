package replica_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"quipu/core/base/ids"
	"quipu/core/cluster/meta"
	"quipu/core/replication/replica"
	"quipu/core/storage/datadir"
	"quipu/core/storage/record"
	"quipu/sim/rig"
)

// testCluster is three nodes and one partition, which node 1 leads at first.
type testCluster struct {
	*rig.Cluster
	t         *testing.T
	partition ids.Partition
}

func newTestCluster(t *testing.T, topicSettings ...string) *testCluster {
	s := &testCluster{t: t, Cluster: rig.Start(t, 3,
		"replica.lag.time.max.ms=2000", "replica.stale.time.ms=60000", "log.retention.check.interval.ms=200", "log.cleaner.backoff.ms=200")}
	s.create(topicSettings...)
	return s
}

func (s *testCluster) create(topicSettings ...string) {
	topic := rig.Topic("knots", -1, -1, topicSettings...)
	topic.ReplicaAssignment = []kmsg.CreateTopicsRequestTopicReplicaAssignment{{Replicas: []int32{1, 2, 3}}}
	s.partition.Topic = s.Dial(1).Create(topic)
}

func (s *testCluster) want(what string, got, want any) {
	s.t.Helper()
	if diff := cmp.Diff(want, got); diff != "" {
		s.t.Fatalf("%s (-want +got):\n%s", what, diff)
	}
}

func (s *testCluster) state(node ids.Node) *meta.Partition {
	return s.Broker(node).View().Image.Partition(s.partition)
}

func (s *testCluster) view(node ids.Node) replica.View { return s.Broker(node).View().Replicas[0] }

// awaitISR waits until a node has heard that the ISR is exactly these nodes.
func (s *testCluster) awaitISR(asked ids.Node, isr ...ids.Node) {
	s.t.Helper()
	s.Await(fmt.Sprint("the ISR to be ", isr), func() bool { return slices.Equal(s.state(asked).ISR, isr) })
}

// isolate cuts a node off from the other nodes, but not from clients.
func (s *testCluster) isolate(node ids.Node) {
	for other := ids.Node(1); other <= 3; other++ {
		if other != node {
			s.World.Network().Cut(s.Machine(node).Name(), s.Machine(other).Name())
			s.World.Network().Cut(s.Machine(other).Name(), s.Machine(node).Name())
		}
	}
}

// produce writes "key=value", or a tombstone for a bare key, and names the outcome.
func (s *testCluster) produce(node ids.Node, acks int16, text string) string {
	return s.write(node, acks, record.PlainHeader(), text)
}

func (s *testCluster) write(node ids.Node, acks int16, header record.Header, text string) string {
	r := record.Record{Timestamp: s.World.Wall()}
	key, value, hasValue := strings.Cut(text, "=")
	if r.Key = []byte(key); hasValue {
		r.Value = []byte(value)
	}
	reply := rig.Ask[*kmsg.ProduceResponse](s.Dial(node), 9, &kmsg.ProduceRequest{Acks: acks, TimeoutMillis: 1000, Topics: []kmsg.ProduceRequestTopic{{
		Topic: "knots", Partitions: []kmsg.ProduceRequestTopicPartition{{Records: record.Build(header, []record.Record{r}).Bytes}},
	}}}).Topics[0].Partitions[0]
	return outcome(reply.ErrorCode, reply.BaseOffset)
}

// commit writes each record with acks=all, which must succeed.
func (s *testCluster) commit(node ids.Node, texts ...string) {
	s.t.Helper()
	for _, text := range texts {
		if got := s.produce(node, -1, text); !strings.HasPrefix(got, "offset") {
			s.t.Fatalf("writing %.20q: %s", text, got)
		}
	}
}

// listOffset asks for the earliest offset with -2, or the latest with -1.
func (s *testCluster) listOffset(node ids.Node, which int64) string {
	reply := rig.Ask[*kmsg.ListOffsetsResponse](s.Dial(node), 7, &kmsg.ListOffsetsRequest{ReplicaID: -1, Topics: []kmsg.ListOffsetsRequestTopic{{
		Topic: "knots", Partitions: []kmsg.ListOffsetsRequestTopicPartition{{CurrentLeaderEpoch: -1, Timestamp: which}},
	}}}).Topics[0].Partitions[0]
	return outcome(reply.ErrorCode, reply.Offset)
}

func (s *testCluster) deleteRecords(offset int64) string {
	reply := rig.Ask[*kmsg.DeleteRecordsResponse](s.Dial(1), 2, &kmsg.DeleteRecordsRequest{TimeoutMillis: 5000, Topics: []kmsg.DeleteRecordsRequestTopic{{
		Topic: "knots", Partitions: []kmsg.DeleteRecordsRequestTopicPartition{{Offset: offset}},
	}}}).Topics[0].Partitions[0]
	return outcome(reply.ErrorCode, reply.LowWatermark)
}

func outcome(code int16, offset int64) string {
	if code != 0 {
		return kerr.TypedErrorForCode(code).Message
	}
	return fmt.Sprint("offset ", offset)
}

func (s *testCluster) logDir() string {
	return fmt.Sprintf("%s/knots-0-%s", datadir.LogsFolder, s.partition.Topic)
}

// stored is the records in a node's segment files.
func (s *testCluster) stored(node ids.Node) string {
	var texts []string
	for _, file := range s.Machine(node).Disk().Files(s.logDir()) {
		if !strings.HasSuffix(file.Name, ".log") {
			continue
		}
		for rest := file.Bytes; len(rest) > 0; {
			batch, err := record.Parse(rest)
			if err != nil {
				return "damaged"
			}
			for r := range batch.Records() {
				texts = append(texts, strings.TrimSuffix(fmt.Sprintf("%d:%s=%s", r.Offset, r.Key, r.Value), "="))
			}
			rest = rest[batch.Size:]
		}
	}
	return strings.Join(texts, " ")
}

func (s *testCluster) awaitStored(want string, nodes ...ids.Node) {
	s.t.Helper()
	for _, node := range nodes {
		s.World.RunUntil(func() bool { return s.stored(node) == want }, rig.Timeout)
		s.want(fmt.Sprint("the records of node ", node), s.stored(node), want)
	}
}

func (s *testCluster) createIdle(partitions int32) {
	s.Dial(1).Create(rig.Topic("idle", partitions, 3))
}
