package image

import (
	"errors"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
	"github.com/twmb/franz-go/pkg/kerr"

	"quipu/core/base/codec"
	"quipu/core/base/feature"
	"quipu/core/base/guard"
	"quipu/core/base/ids"
)

// failer is what *testing.T and *rapid.T share.
type failer interface {
	Helper()
	Fatalf(format string, args ...any)
}

// fixture is an image, with the short words that a scenario needs.
type fixture struct {
	*Image
	t        failer
	guard    *guard.Guard
	sequence uint64
	topics   byte
	// partitionID is the partition that a scenario is about.
	partitionID ids.Partition
}

// newFixture makes a cluster of registered nodes, with the named rules off.
func newFixture(t failer, nodes int, without ...string) *fixture {
	g, err := guard.New(without, nil)
	if err != nil {
		t.Fatalf("%v", err)
	}
	b := &fixture{Image: New("cluster", []ids.Node{1}, feature.Initial), t: t, guard: g}
	for id := range ids.Node(nodes) {
		b.restart(id+1, false)
	}
	return b
}

// scenario is a bench with one partition, on nodes 1 to replicas in that order.
func scenario(t *testing.T, replicas int, settings map[string]string, without ...string) *fixture {
	b := newFixture(t, replicas, without...)
	b.partitionID.Topic = b.create(CreateTopic{Name: "orders", Assignment: [][]ids.Node{assignableNodes(b.Image)}, Settings: settings}).ID
	return b
}

// apply takes a record through its encoding, as the log does.
func (b *fixture) apply(record Record) Delta {
	decoded, err := Decode(codec.Marshal(record))
	if err != nil {
		b.t.Fatalf("%v", err)
	}
	return b.Apply(b.guard, decoded)
}

func (b *fixture) ask(node ids.Node, record Record) Result {
	b.sequence++
	record.Request = &RequestID{Node: node, Epoch: b.BrokerEpoch(node), Sequence: b.sequence, Floor: b.sequence}
	b.apply(record)
	return b.ResultCaches[node].Results[b.sequence]
}

func (b *fixture) tryCreate(record CreateTopic) error {
	b.topics++
	record.ID = ids.Topic{b.topics, byte(b.sequence >> 8)}
	return b.ask(1, Record{CreateTopic: &record}).Err()
}

func (b *fixture) create(record CreateTopic) *Topic {
	b.t.Helper()
	if err := b.tryCreate(record); err != nil {
		b.t.Fatalf("%v", err)
	}
	return b.Topic(record.Name)
}

func (b *fixture) restart(node ids.Node, clean bool) {
	record := &RegisterBroker{Node: Node{ID: node}, PreviousEpoch: b.BrokerEpoch(node), CleanShutdownEpoch: ids.NoBrokerEpoch}
	if clean {
		record.CleanShutdownEpoch = record.PreviousEpoch
	}
	b.apply(Record{RegisterBroker: record})
}

func (b *fixture) fence(nodes ...ids.Node) {
	for _, node := range nodes {
		b.apply(Record{FenceBroker: &FenceBroker{Node: node, Epoch: b.BrokerEpoch(node)}})
	}
}

func (b *fixture) unfence(node ids.Node) { b.ask(node, Record{UnfenceBroker: &UnfenceBroker{}}) }

func (b *fixture) partition() *Partition { return b.Partition(b.partitionID) }

func (b *fixture) proposal(isr ...ids.Node) ISRProposal {
	proposal := ISRProposal{Partition: b.partitionID, LeaderEpoch: b.partition().LeaderEpoch, PartitionEpoch: b.partition().PartitionEpoch}
	for _, node := range isr {
		proposal.ISR = append(proposal.ISR, ISRMember{Node: node, BrokerEpoch: b.BrokerEpoch(node)})
	}
	return proposal
}

func (b *fixture) propose(leader ids.Node, proposal ISRProposal) error {
	return kerr.ErrorForCode(b.ask(leader, Record{AlterPartition: &AlterPartition{Proposals: []ISRProposal{proposal}}}).Codes[0])
}

func (b *fixture) report(node ids.Node, last ids.LeaderEpoch, end ids.Offset) {
	report := LogReport{Partition: b.partitionID, LeaderEpoch: b.partition().LeaderEpoch, LastEpoch: last, LogEndOffset: end}
	b.ask(node, Record{ReportLogInfo: &ReportLogInfo{Reports: []LogReport{report}}})
}

func (b *fixture) failReplica(node ids.Node, damaged bool) {
	b.ask(node, Record{ReportReplicaFailures: &ReportReplicaFailures{Failures: []ReplicaFailure{{Partition: b.partitionID, Damaged: damaged}}}})
}

func (b *fixture) configure(resource Resource, edits ...Edit) error {
	return b.ask(1, Record{AlterConfigs: &AlterConfigs{Resource: resource, Edits: edits}}).Err()
}

type nodes = []ids.Node

// expect compares the leader and the lists of the scenario's partition.
func (b *fixture) expect(want Partition) {
	b.t.Helper()
	ignored := cmpopts.IgnoreFields(want, "Replicas", "LeaderEpoch", "PartitionEpoch", "PossibleLossEpoch", "LogInfos")
	if diff := cmp.Diff(want, *b.partition(), ignored); diff != "" {
		b.t.Fatalf("%s", diff)
	}
}

func (b *fixture) expectError(got, want error) {
	b.t.Helper()
	if !errors.Is(got, want) {
		b.t.Fatalf("got %v, want %v", got, want)
	}
}
