package image

import (
	"fmt"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/twmb/franz-go/pkg/kerr"

	"quipu/core/base/codec"
	"quipu/core/base/ids"
)

func TestARequestIsAppliedOnceAndOnlyUnderItsOwnBrokerEpoch(t *testing.T) {
	f := newFixture(t, 1)
	send := func(epoch ids.BrokerEpoch, sequence, floor uint64) {
		f.apply(Record{Request: &RequestID{Node: 1, Epoch: epoch, Sequence: sequence, Floor: floor}, AllocateProducerIDs: &AllocateProducerIDs{}})
	}
	epoch := f.BrokerEpoch(1)
	send(epoch, 1, 0)
	send(epoch, 1, 0)
	send(epoch, 9, 9)
	send(epoch, 0, 0) // given up by its sender
	send(epoch, 1, 0) // answered and forgotten
	if diff := cmp.Diff(&ResultCache{Floor: 9, Results: map[uint64]Result{9: {FirstProducerID: ProducerIDBlockSize}}}, f.ResultCaches[1]); diff != "" {
		t.Error(diff)
	}
	f.restart(1, true)
	send(epoch, 10, 9)
	if f.NextProducerID != 2*ProducerIDBlockSize {
		t.Errorf("the next producer id is %d", f.NextProducerID)
	}
}

func TestALateRegistrationDoesNotReplaceANewerOne(t *testing.T) {
	f := newFixture(t, 1)
	late := Record{RegisterBroker: &RegisterBroker{Node: Node{ID: 1, IncarnationID: 7}, PreviousEpoch: f.BrokerEpoch(1)}}
	f.restart(1, false)
	if change := f.apply(late); !change.Empty() || f.Node(1).IncarnationID == 7 {
		t.Errorf("%+v", change)
	}
}

func TestARecordOfAnUnknownKindIsNotSkipped(t *testing.T) {
	if _, err := Decode(codec.Marshal(map[int]int{99: 1})); err == nil {
		t.Error("a node that skipped it would part from the others")
	}
}

func TestABadTopicIsRefusedWithKafkasCode(t *testing.T) {
	f := newFixture(t, 3)
	f.create(CreateTopic{Name: "a.b", Partitions: MaxTopicPartitions, ReplicationFactor: 1})
	f.create(CreateTopic{Name: "c", Partitions: 1, ReplicationFactor: 1})
	f.fence(3)
	for want, records := range map[error][]CreateTopic{
		kerr.InvalidTopicException:    {{}, {Name: ".."}, {Name: "../x"}, {Name: "é"}, {Name: strings.Repeat("x", 250)}, {Name: "a_b"}},
		kerr.TopicAlreadyExists:       {{Name: "a.b"}},
		kerr.InvalidConfig:            {{Name: "x", Settings: map[string]string{"retention.ms": "soon"}}},
		kerr.InvalidPartitions:        {{Name: "x", ReplicationFactor: 1}, {Name: "x", Partitions: 1 << 30, ReplicationFactor: 1}},
		kerr.PolicyViolation:          {{Name: "x", Partitions: MaxTopicPartitions, ReplicationFactor: 1}},
		kerr.InvalidReplicationFactor: {{Name: "x", Partitions: 1}, {Name: "x", Partitions: 1, ReplicationFactor: 4}},
		kerr.InvalidReplicaAssignment: {
			{Name: "x", Assignment: []nodes{{}}}, {Name: "x", Assignment: []nodes{{1, 1}}}, {Name: "x", Assignment: []nodes{{9}}},
			{Name: "x", Assignment: []nodes{{1}, {1, 2}}}, {Name: "x", Assignment: []nodes{{3}}},
		},
	} {
		for _, record := range records {
			f.expectError(f.tryCreate(record), want)
		}
	}
	if len(f.Topics()) != 2 || f.Topic("a_b") != nil {
		t.Errorf("%d topics", len(f.Topics()))
	}
}

func TestATopicOnlyGrowsAndItsNameIsFreeOnceItIsDeleted(t *testing.T) {
	f := scenario(t, 2, nil)
	grow := func(total int32, assignment ...nodes) error {
		return f.submit(1, Record{CreatePartitions: &CreatePartitions{Topic: f.partitionID.Topic, Total: total, Assignment: assignment}}).Err()
	}
	f.expectError(grow(1), kerr.InvalidPartitions)
	f.expectError(grow(3, nodes{1, 2}), kerr.InvalidReplicaAssignment)
	f.expectError(grow(2, nodes{1}), kerr.InvalidReplicaAssignment)
	f.expectError(grow(2), nil)
	f.partitionID.Index = 1
	f.expect(Partition{Leader: 2, ISR: nodes{2, 1}})
	remove := Record{DeleteTopic: &DeleteTopic{Topic: f.partitionID.Topic}}
	f.expectError(f.submit(1, remove).Err(), nil)
	f.create(CreateTopic{Name: "orders", Partitions: 1, ReplicationFactor: 1})
	f.expectError(f.submit(1, remove).Err(), kerr.UnknownTopicID)
	f.expectError(grow(3), kerr.UnknownTopicOrPartition)
}

func TestATopicInheritsTheProducersOfARecentlyDeletedOneOfItsName(t *testing.T) {
	f := newFixture(t, 1)
	remake := func(name string) ids.Producer {
		topic := f.create(CreateTopic{Name: name, Partitions: 1, ReplicationFactor: 1})
		f.submit(1, Record{DeleteTopic: &DeleteTopic{Topic: topic.ID}})
		return topic.InheritedProducersBelow
	}
	f.submit(1, Record{AllocateProducerIDs: &AllocateProducerIDs{}})
	got := []ids.Producer{remake("orders")}
	f.submit(1, Record{AllocateProducerIDs: &AllocateProducerIDs{}})
	got = append(got, remake("orders"), remake("other"))
	for i := range 2 * deletionsRemembered {
		f.rememberDeletion(&Topic{Name: fmt.Sprint(i)})
	}
	got = append(got, remake("orders"))
	if diff := cmp.Diff([]ids.Producer{0, ProducerIDBlockSize, 0, 0}, got); diff != "" {
		t.Error(diff)
	}
}

func TestEditsAreMadeAllTogetherOrNotAtAll(t *testing.T) {
	f := scenario(t, 1, map[string]string{"cleanup.policy": "compact", "segment.ms": "100"})
	expect := func(want, got map[string]string) {
		t.Helper()
		if diff := cmp.Diff(want, got); diff != "" {
			t.Error(diff)
		}
	}
	f.expectError(f.configure(orders, Edit{Op: Delete, Name: "segment.ms"}, Edit{Name: "retention.ms", Value: "soon"}), kerr.InvalidConfig)
	f.expectError(f.configure(orders, Edit{Op: Append, Name: "cleanup.policy", Value: "delete, compact"}), nil)
	expect(map[string]string{"cleanup.policy": "compact,delete", "segment.ms": "100"}, f.Topic("orders").Settings)
	f.expectError(f.configure(orders, Edit{Op: Subtract, Name: "cleanup.policy", Value: "compact"}, Edit{Op: Delete, Name: "segment.ms"}), nil)
	expect(map[string]string{"cleanup.policy": "delete"}, f.Topic("orders").Settings)
	f.submit(1, Record{AlterConfigs: &AlterConfigs{Resource: orders, Replace: true, Edits: []Edit{{Name: "flush.ms", Value: "5"}}}})
	expect(map[string]string{"flush.ms": "5"}, f.Topic("orders").Settings)

	f.expectError(f.configure(Resource{Kind: ClusterResource}, Edit{Name: "log.roll.ms", Value: "1"}, Edit{Name: "log.retention.ms", Value: "1"}), nil)
	f.expectError(f.configure(Resource{Kind: NodeResource, Name: "1"}, Edit{Name: "log.roll.ms", Value: "2"}), nil)
	f.expectError(f.configure(Resource{Kind: NodeResource, Name: "1"}, Edit{Name: minISRSetting, Value: "1"}), kerr.InvalidConfig)
	expect(map[string]string{"log.roll.ms": "2", "log.retention.ms": "1"}, f.DefaultsFor(1))
	f.expectError(f.configure(Resource{Kind: GroupResource, Name: "g"}, Edit{Name: "consumer.session.timeout.ms", Value: "50000"}), nil)
	expect(map[string]string{"consumer.session.timeout.ms": "50000"}, f.GroupSettings["g"])
}
