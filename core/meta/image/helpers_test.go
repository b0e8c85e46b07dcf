package image

import (
	"errors"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
	"github.com/twmb/franz-go/pkg/kerr"

	"quipu/core/codec"
	"quipu/core/feature"
	"quipu/core/guard"
	"quipu/core/ids"
)

// failer is what *testing.T and *rapid.T share.
type failer interface {
	Helper()
	Fatalf(format string, args ...any)
}

// bench is an image, with the short words that a scenario needs.
type bench struct {
	*Image
	t        failer
	guard    *guard.Guard
	sequence uint64
	topics   byte
	// only is the partition that a scenario is about.
	only ids.Partition
}

// newBench makes a cluster of registered nodes, with the named rules off.
func newBench(t failer, nodes int, without ...string) *bench {
	g, err := guard.New(without, nil)
	if err != nil {
		t.Fatalf("%v", err)
	}
	b := &bench{Image: New("cluster", []ids.Node{1}, feature.Initial), t: t, guard: g}
	for id := range ids.Node(nodes) {
		b.restart(id+1, false)
	}
	return b
}

// scenario is a bench with one partition, on nodes 1 to replicas in that order.
func scenario(t *testing.T, replicas int, settings map[string]string, without ...string) *bench {
	b := newBench(t, replicas, without...)
	b.only.Topic = b.create(CreateTopic{Name: "orders", Assignment: [][]ids.Node{hosts(b.Image)}, Settings: settings}).ID
	return b
}

// apply takes a record through its encoding, as the log does.
func (b *bench) apply(record Record) Change {
	decoded, err := Decode(codec.Marshal(record))
	if err != nil {
		b.t.Fatalf("%v", err)
	}
	return b.Apply(b.guard, decoded)
}

func (b *bench) ask(node ids.Node, record Record) Result {
	b.sequence++
	record.From = &Origin{Node: node, Epoch: b.EpochOf(node), Sequence: b.sequence, Floor: b.sequence}
	b.apply(record)
	return b.Ledgers[node].Results[b.sequence]
}

func (b *bench) tryCreate(record CreateTopic) error {
	b.topics++
	record.ID = ids.Topic{b.topics, byte(b.sequence >> 8)}
	return b.ask(1, Record{CreateTopic: &record}).Err()
}

func (b *bench) create(record CreateTopic) *Topic {
	b.t.Helper()
	if err := b.tryCreate(record); err != nil {
		b.t.Fatalf("%v", err)
	}
	return b.Topic(record.Name)
}

func (b *bench) restart(node ids.Node, clean bool) {
	record := &Register{Node: Node{ID: node}, Replaces: b.EpochOf(node), CleanEpoch: ids.NoBrokerEpoch}
	if clean {
		record.CleanEpoch = record.Replaces
	}
	b.apply(Record{Register: record})
}

func (b *bench) fence(nodes ...ids.Node) {
	for _, node := range nodes {
		b.apply(Record{Fence: &Fence{Node: node, Epoch: b.EpochOf(node)}})
	}
}

func (b *bench) unfence(node ids.Node) { b.ask(node, Record{Unfence: &Unfence{}}) }

func (b *bench) partition() *Partition { return b.Partition(b.only) }

func (b *bench) proposal(isr ...ids.Node) ISRProposal {
	proposal := ISRProposal{Partition: b.only, LeaderEpoch: b.partition().LeaderEpoch, PartitionEpoch: b.partition().Epoch}
	for _, node := range isr {
		proposal.ISR = append(proposal.ISR, ISRMember{Node: node, BrokerEpoch: b.EpochOf(node)})
	}
	return proposal
}

func (b *bench) propose(leader ids.Node, proposal ISRProposal) error {
	return kerr.ErrorForCode(b.ask(leader, Record{ChangeISRs: &ChangeISRs{Proposals: []ISRProposal{proposal}}}).Codes[0])
}

func (b *bench) report(node ids.Node, last ids.LeaderEpoch, end ids.Offset) {
	report := Report{Partition: b.only, LeaderEpoch: b.partition().LeaderEpoch, LastEpoch: last, End: end}
	b.ask(node, Record{ReportLogEnds: &ReportLogEnds{Reports: []Report{report}}})
}

func (b *bench) resign(node ids.Node, damaged bool) {
	b.ask(node, Record{Resign: &Resign{Failures: []Failure{{Partition: b.only, Damaged: damaged}}}})
}

func (b *bench) configure(resource Resource, edits ...Edit) error {
	return b.ask(1, Record{Configure: &Configure{Resource: resource, Edits: edits}}).Err()
}

type nodes = []ids.Node

// expect compares the leader and the lists of the scenario's partition.
func (b *bench) expect(want Partition) {
	b.t.Helper()
	ignored := cmpopts.IgnoreFields(want, "Replicas", "LeaderEpoch", "Epoch", "LossEpoch", "Reports")
	if diff := cmp.Diff(want, *b.partition(), ignored); diff != "" {
		b.t.Fatalf("%s", diff)
	}
}

func (b *bench) expectError(got, want error) {
	b.t.Helper()
	if !errors.Is(got, want) {
		b.t.Fatalf("got %v, want %v", got, want)
	}
}
