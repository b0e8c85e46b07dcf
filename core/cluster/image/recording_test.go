package image

import (
	"bytes"
	"compress/gzip"
	"errors"
	"flag"
	"fmt"
	"hash/crc32"
	"math/rand/v2"
	"os"
	"testing"

	"quipu/core/base/codec"
	"quipu/core/base/feature"
	"quipu/core/base/ids"
)

var recordTo = flag.String("record", "", "the file to which TestRecordALog writes")

// loggedRecord is a record as a release encoded it, and the CRC-32 of its snapshot afterwards.
type loggedRecord struct {
	Record   []byte `cbor:"1,keyasint"`
	Snapshot uint32 `cbor:"2,keyasint"`
}

// recorder applies random records. None is refused with a message, since the image
// keeps those, and their wording may change.
type recorder struct {
	*fixture
	random *rand.Rand
	log    []loggedRecord
}

// TestRecordALog makes a file for testdata. It is run in the tree of a release:
//
//	go test ./core/cluster/image -run RecordALog -record testdata/COMMIT.cbor.gz
func TestRecordALog(t *testing.T) {
	if *recordTo == "" {
		t.Skip("this test needs -record FILE")
	}
	r := newRecorder(t)
	for len(r.log) < 3000 {
		r.step()
	}
	var packed bytes.Buffer
	zipper := gzip.NewWriter(&packed)
	_, err := zipper.Write(codec.Marshal(r.log))
	if err = errors.Join(err, zipper.Close(), os.WriteFile(*recordTo, packed.Bytes(), 0o644)); err != nil {
		t.Fatal(err)
	}
}

// newRecorder makes five nodes and five topics, with the named safeguards off.
func newRecorder(t *testing.T, without ...string) *recorder {
	r := &recorder{fixture: newFixture(t, 0, without...), random: rand.New(rand.NewPCG(1, 1))}
	for id := range ids.Node(5) {
		r.add(Record{RegisterBroker: &RegisterBroker{Node: Node{ID: id + 1, Rack: fmt.Sprint(id % 3)}, PreviousEpoch: ids.NoBrokerEpoch, CleanShutdownEpoch: ids.NoBrokerEpoch}})
	}
	for i, factor := range []int32{1, 2, 3, 3, 5} {
		r.request(1, Record{CreateTopic: &CreateTopic{Name: fmt.Sprint("topic", i), ID: ids.Topic{byte(i + 1)}, Partitions: 1, ReplicationFactor: factor}})
	}
	return r
}

func (r *recorder) add(record Record) {
	r.apply(record)
	r.log = append(r.log, loggedRecord{codec.Marshal(record), crc32.ChecksumIEEE(r.Snapshot())})
}

func (r *recorder) request(node ids.Node, record Record) {
	r.sequence++
	record.Request = &RequestID{Node: node, Epoch: r.BrokerEpoch(node), Sequence: r.sequence, Floor: r.sequence}
	r.add(record)
}

func (r *recorder) step() {
	pick := r.random.IntN
	topic := r.Topics()[pick(len(r.Topics()))]
	r.partitionID = ids.Partition{Topic: topic.ID}
	p, oneIn := r.partition(), func(n int) bool { return pick(n) == 0 }
	node := p.Replicas[pick(len(p.Replicas))]
	switch pick(20) {
	case 0, 1:
		r.add(Record{FenceBroker: &FenceBroker{Node: node, Epoch: r.BrokerEpoch(node)}})
	case 2, 3:
		r.request(node, Record{UnfenceBroker: &UnfenceBroker{}})
	case 4:
		r.request(node, Record{ControlledShutdown: &ControlledShutdown{}})
	case 5, 6, 7:
		register := &RegisterBroker{Node: Node{ID: node, Rack: r.Node(node).Rack}, PreviousEpoch: r.BrokerEpoch(node), CleanShutdownEpoch: ids.NoBrokerEpoch}
		if oneIn(3) {
			register.CleanShutdownEpoch = register.PreviousEpoch
		}
		if r.Level() > feature.Initial {
			register.MaxLevel, register.HasLogs = r.Level(), oneIn(2)
			register.KnownIncarnations = []uint64{uint64(pick(4) / 3)} // mostly the registered one, which is 0
		}
		r.add(Record{RegisterBroker: register})
	case 8, 9, 10, 11:
		report := LogReport{Partition: r.partitionID, LeaderEpoch: p.LeaderEpoch, LastEpoch: ids.LeaderEpoch(pick(2)), LogEndOffset: ids.Offset(pick(3))}
		r.request(node, Record{ReportLogInfo: &ReportLogInfo{Reports: []LogReport{report}}})
	case 12:
		r.request(node, Record{ReportReplicaFailures: &ReportReplicaFailures{Failures: []ReplicaFailure{{Partition: r.partitionID, Damaged: oneIn(2)}}}})
	case 13:
		r.request(node, Record{ElectLeaders: &ElectLeaders{Partitions: []ids.Partition{r.partitionID}, Unclean: oneIn(2)}})
	case 14:
		r.add(Record{MarkStale: &MarkStale{Partitions: []StaleReplicas{{Partition: r.partitionID, PartitionEpoch: p.PartitionEpoch, Nodes: nodes{node}}}}})
	case 15:
		edits := []Edit{{Name: minISRSetting, Value: fmt.Sprint(1 + pick(3))}, {Name: uncleanSetting, Value: fmt.Sprint(oneIn(4))}}
		r.request(node, Record{AlterConfigs: &AlterConfigs{Resource: Resource{Kind: TopicResource, Name: topic.Name}, Edits: edits}})
	case 16:
		reassign := &ReassignPartition{Partition: r.partitionID, Cancel: p.Reassignment != nil && oneIn(2)}
		for _, i := range r.random.Perm(5)[:1+pick(5)] {
			reassign.Replicas = append(reassign.Replicas, ids.Node(i+1))
		}
		r.request(node, Record{ReassignPartition: reassign})
	default:
		if p.Leader != ids.NoNode {
			isr := filter(p.Replicas, func(n ids.Node) bool { return n == p.Leader || r.Node(n).Available() && !oneIn(5) })
			r.request(p.Leader, Record{AlterPartition: &AlterPartition{Proposals: []ISRProposal{r.proposal(isr...)}}})
		}
	}
}
