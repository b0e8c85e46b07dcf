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
	b := newFixture(t, 1)
	send := func(epoch ids.BrokerEpoch, sequence, floor uint64) {
		b.apply(Record{Request: &RequestID{Node: 1, Epoch: epoch, Sequence: sequence, Floor: floor}, AllocateProducerIDs: &AllocateProducerIDs{}})
	}
	epoch := b.BrokerEpoch(1)
	send(epoch, 1, 0)
	send(epoch, 1, 0)
	send(epoch, 9, 9)
	send(epoch, 0, 0) // given up by its sender
	send(epoch, 1, 0) // answered and forgotten
	if diff := cmp.Diff(&ResultCache{Floor: 9, Results: map[uint64]Result{9: {FirstProducerID: ProducerIDBlockSize}}}, b.ResultCaches[1]); diff != "" {
		t.Error(diff)
	}
	b.restart(1, true)
	send(epoch, 10, 9)
	if b.NextProducerID != 2*ProducerIDBlockSize {
		t.Errorf("the next producer id is %d", b.NextProducerID)
	}
}

func TestALateRegistrationDoesNotReplaceANewerOne(t *testing.T) {
	b := newFixture(t, 1)
	late := Record{RegisterBroker: &RegisterBroker{Node: Node{ID: 1, IncarnationID: 7}, PreviousEpoch: b.BrokerEpoch(1)}}
	b.restart(1, false)
	if change := b.apply(late); !change.Empty() || b.Node(1).IncarnationID == 7 {
		t.Errorf("%+v", change)
	}
}

func TestARecordOfAnUnknownKindIsNotSkipped(t *testing.T) {
	if _, err := Decode(codec.Marshal(map[int]int{99: 1})); err == nil {
		t.Error("a node that skipped it would part from the others")
	}
}

func TestABadTopicIsRefusedWithKafkasCode(t *testing.T) {
	b := newFixture(t, 3)
	b.create(CreateTopic{Name: "a.b", Partitions: MaxTopicPartitions, ReplicationFactor: 1})
	b.create(CreateTopic{Name: "c", Partitions: 1, ReplicationFactor: 1})
	b.fence(3)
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
			b.expectError(b.tryCreate(record), want)
		}
	}
	if len(b.Topics()) != 2 || b.Topic("a_b") != nil {
		t.Errorf("%d topics", len(b.Topics()))
	}
}

func TestATopicOnlyGrowsAndItsNameIsFreeOnceItIsDeleted(t *testing.T) {
	b := scenario(t, 2, nil)
	grow := func(total int32, assignment ...nodes) error {
		return b.ask(1, Record{CreatePartitions: &CreatePartitions{Topic: b.partitionID.Topic, Total: total, Assignment: assignment}}).Err()
	}
	b.expectError(grow(1), kerr.InvalidPartitions)
	b.expectError(grow(3, nodes{1, 2}), kerr.InvalidReplicaAssignment)
	b.expectError(grow(2, nodes{1}), kerr.InvalidReplicaAssignment)
	b.expectError(grow(2), nil)
	b.partitionID.Index = 1
	b.expect(Partition{Leader: 2, ISR: nodes{2, 1}})
	remove := Record{DeleteTopic: &DeleteTopic{Topic: b.partitionID.Topic}}
	b.expectError(b.ask(1, remove).Err(), nil)
	b.create(CreateTopic{Name: "orders", Partitions: 1, ReplicationFactor: 1})
	b.expectError(b.ask(1, remove).Err(), kerr.UnknownTopicID)
	b.expectError(grow(3), kerr.UnknownTopicOrPartition)
}

func TestATopicInheritsTheProducersOfARecentlyDeletedOneOfItsName(t *testing.T) {
	b := newFixture(t, 1)
	remake := func(name string) ids.Producer {
		topic := b.create(CreateTopic{Name: name, Partitions: 1, ReplicationFactor: 1})
		b.ask(1, Record{DeleteTopic: &DeleteTopic{Topic: topic.ID}})
		return topic.InheritedProducersBelow
	}
	b.ask(1, Record{AllocateProducerIDs: &AllocateProducerIDs{}})
	got := []ids.Producer{remake("orders")}
	b.ask(1, Record{AllocateProducerIDs: &AllocateProducerIDs{}})
	got = append(got, remake("orders"), remake("other"))
	for i := range 2 * deletionsRemembered {
		b.rememberDeletion(&Topic{Name: fmt.Sprint(i)})
	}
	got = append(got, remake("orders"))
	if diff := cmp.Diff([]ids.Producer{0, ProducerIDBlockSize, 0, 0}, got); diff != "" {
		t.Error(diff)
	}
}

func TestEditsAreMadeAllTogetherOrNotAtAll(t *testing.T) {
	b := scenario(t, 1, map[string]string{"cleanup.policy": "compact", "segment.ms": "100"})
	expect := func(want, got map[string]string) {
		t.Helper()
		if diff := cmp.Diff(want, got); diff != "" {
			t.Error(diff)
		}
	}
	b.expectError(b.configure(orders, Edit{Op: Delete, Name: "segment.ms"}, Edit{Name: "retention.ms", Value: "soon"}), kerr.InvalidConfig)
	b.expectError(b.configure(orders, Edit{Op: Append, Name: "cleanup.policy", Value: "delete, compact"}), nil)
	expect(map[string]string{"cleanup.policy": "compact,delete", "segment.ms": "100"}, b.Topic("orders").Settings)
	b.expectError(b.configure(orders, Edit{Op: Subtract, Name: "cleanup.policy", Value: "compact"}, Edit{Op: Delete, Name: "segment.ms"}), nil)
	expect(map[string]string{"cleanup.policy": "delete"}, b.Topic("orders").Settings)
	b.ask(1, Record{AlterConfigs: &AlterConfigs{Resource: orders, Replace: true, Edits: []Edit{{Name: "flush.ms", Value: "5"}}}})
	expect(map[string]string{"flush.ms": "5"}, b.Topic("orders").Settings)

	b.expectError(b.configure(Resource{Kind: ClusterResource}, Edit{Name: "log.roll.ms", Value: "1"}, Edit{Name: "log.retention.ms", Value: "1"}), nil)
	b.expectError(b.configure(Resource{Kind: NodeResource, Name: "1"}, Edit{Name: "log.roll.ms", Value: "2"}), nil)
	b.expectError(b.configure(Resource{Kind: NodeResource, Name: "1"}, Edit{Name: minISRSetting, Value: "1"}), kerr.InvalidConfig)
	expect(map[string]string{"log.roll.ms": "2", "log.retention.ms": "1"}, b.DefaultsFor(1))
	b.expectError(b.configure(Resource{Kind: GroupResource, Name: "g"}, Edit{Name: "consumer.session.timeout.ms", Value: "50000"}), nil)
	expect(map[string]string{"consumer.session.timeout.ms": "50000"}, b.GroupSettings["g"])
}
