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

// fixture is an image, with helpers that apply each kind of record.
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
	f := &fixture{Image: New("cluster", []ids.Node{1}, feature.Initial), t: t, guard: g}
	for id := range ids.Node(nodes) {
		f.restart(id+1, false)
	}
	return f
}

// scenario is a fixture with one partition, on nodes 1 to replicas in that order.
func scenario(t *testing.T, replicas int, settings map[string]string, without ...string) *fixture {
	f := newFixture(t, replicas, without...)
	f.partitionID.Topic = f.create(CreateTopic{Name: "orders", Assignment: [][]ids.Node{assignableNodes(f.Image)}, Settings: settings}).ID
	return f
}

// apply takes a record through its encoding, as the log does.
func (f *fixture) apply(record Record) Delta {
	decoded, err := Decode(codec.Marshal(record))
	if err != nil {
		f.t.Fatalf("%v", err)
	}
	return f.Apply(f.guard, decoded)
}

func (f *fixture) submit(node ids.Node, record Record) Result {
	f.sequence++
	record.Request = &RequestID{Node: node, Epoch: f.BrokerEpoch(node), Sequence: f.sequence, Floor: f.sequence}
	f.apply(record)
	return f.ResultCaches[node].Results[f.sequence]
}

func (f *fixture) tryCreate(record CreateTopic) error {
	f.topics++
	record.ID = ids.Topic{f.topics, byte(f.sequence >> 8)}
	return f.submit(1, Record{CreateTopic: &record}).Err()
}

func (f *fixture) create(record CreateTopic) *Topic {
	f.t.Helper()
	if err := f.tryCreate(record); err != nil {
		f.t.Fatalf("%v", err)
	}
	return f.Topic(record.Name)
}

func (f *fixture) restart(node ids.Node, clean bool) {
	record := &RegisterBroker{Node: Node{ID: node}, PreviousEpoch: f.BrokerEpoch(node), CleanShutdownEpoch: ids.NoBrokerEpoch}
	if clean {
		record.CleanShutdownEpoch = record.PreviousEpoch
	}
	f.apply(Record{RegisterBroker: record})
}

func (f *fixture) fence(nodes ...ids.Node) {
	for _, node := range nodes {
		f.apply(Record{FenceBroker: &FenceBroker{Node: node, Epoch: f.BrokerEpoch(node)}})
	}
}

func (f *fixture) unfence(node ids.Node) { f.submit(node, Record{UnfenceBroker: &UnfenceBroker{}}) }

func (f *fixture) partition() *Partition { return f.Partition(f.partitionID) }

func (f *fixture) proposal(isr ...ids.Node) ISRProposal {
	proposal := ISRProposal{Partition: f.partitionID, LeaderEpoch: f.partition().LeaderEpoch, PartitionEpoch: f.partition().PartitionEpoch}
	for _, node := range isr {
		proposal.ISR = append(proposal.ISR, ISRMember{Node: node, BrokerEpoch: f.BrokerEpoch(node)})
	}
	return proposal
}

func (f *fixture) propose(leader ids.Node, proposal ISRProposal) error {
	return kerr.ErrorForCode(f.submit(leader, Record{AlterPartition: &AlterPartition{Proposals: []ISRProposal{proposal}}}).Codes[0])
}

func (f *fixture) report(node ids.Node, last ids.LeaderEpoch, end ids.Offset) {
	report := LogReport{Partition: f.partitionID, LeaderEpoch: f.partition().LeaderEpoch, LastEpoch: last, LogEndOffset: end}
	f.submit(node, Record{ReportLogInfo: &ReportLogInfo{Reports: []LogReport{report}}})
}

func (f *fixture) failReplica(node ids.Node, damaged bool) {
	f.submit(node, Record{ReportReplicaFailures: &ReportReplicaFailures{Failures: []ReplicaFailure{{Partition: f.partitionID, Damaged: damaged}}}})
}

func (f *fixture) configure(resource Resource, edits ...Edit) error {
	return f.submit(1, Record{AlterConfigs: &AlterConfigs{Resource: resource, Edits: edits}}).Err()
}

type nodes = []ids.Node

// expect compares the leader and the lists of the scenario's partition.
func (f *fixture) expect(want Partition) {
	f.t.Helper()
	ignored := cmpopts.IgnoreFields(want, "Replicas", "LeaderEpoch", "PartitionEpoch", "PossibleLossEpoch", "LogInfos")
	if diff := cmp.Diff(want, *f.partition(), ignored); diff != "" {
		f.t.Fatalf("%s", diff)
	}
}

func (f *fixture) expectError(got, want error) {
	f.t.Helper()
	if !errors.Is(got, want) {
		f.t.Fatalf("got %v, want %v", got, want)
	}
}
