package coordinators

import (
	"testing"
	"time"

	"github.com/fxamacker/cbor/v2"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"quipu/core/base/ids"
	"quipu/invariants"
	"quipu/invariants/disklog"
	"quipu/invariants/replicas"
	"quipu/invariants/terms"
)

var offsetsPartition, dataPartition = partition{Topic: ids.Topic{1}}, partition{Topic: ids.Topic{2}}

// scene is one node that leads the offsets topic, and whose log and answers a test makes up.
type scene struct {
	*Checker
	metadata replicas.Metadata
	batches  []disklog.Batch
	end      ids.Offset
	// unseenEnd is set by a test whose leader fails.
	unseenEnd ids.Offset
	time      time.Duration
	found     *invariants.Violation
}

func (s *scene) CommittedLog(partition) []disklog.Batch { return s.batches }
func (s *scene) HighWatermark(partition) ids.Offset     { return s.end }
func (s *scene) LatestMetadata() *replicas.Metadata     { return &s.metadata }
func (s *scene) LossReported() bool                     { return false }
func (s *scene) UnseenEnd(partition) ids.Offset         { return s.unseenEnd }

func newScene() *scene {
	s := &scene{metadata: replicas.Metadata{Partitions: []replicas.PartitionState{{ID: offsetsPartition, Name: terms.OffsetsTopic + "-0"}, {ID: dataPartition, Name: "data-0"}}}}
	s.Checker = New(terms.New(nil, 1), s, map[ids.Node]string{1: "n1:9092"})
	s.MetadataApplied(1, s.metadata)
	s.pass(time.Millisecond)
	return s
}

// pass ends a turn after some time.
func (s *scene) pass(d time.Duration) {
	s.time += d
	s.found = s.TurnEnded(1, s.time, 1+s.time.Milliseconds(), []replicas.ReplicaState{{Partition: offsetsPartition, Ready: true, Leading: true, HighWatermark: s.end}})
}

type entry struct {
	key   groupKey
	value any // nil for a tombstone
}

func (s *scene) commit(entries ...entry) {
	encode := func(v any) string { encoded, _ := cbor.Marshal(v); return string(encoded) }
	b := disklog.Batch{BaseOffset: s.end, MaxTimestamp: 1 + s.time.Milliseconds(), Contents: &disklog.Contents{}}
	for _, e := range entries {
		e.key.Group = "g"
		b.Contents.Records = append(b.Contents.Records, disklog.Record{Key: encode(e.key), Value: encode(e.value), Offset: s.end, Tombstone: e.value == nil})
		s.end++
	}
	if b.NextOffset = s.end; len(entries) > 0 {
		s.batches = append(s.batches, b)
	}
}

// serve has the node take a request, commit some records and answer.
func (s *scene) serve(request kmsg.Request, answer kmsg.Response, entries ...entry) {
	call := &Call{Request: request, ClientID: "c", Host: "h", Immediate: true}
	s.Received(1, s.time, call)
	s.commit(entries...)
	call.Response = answer
	s.Answered(call)
	s.pass(time.Millisecond)
}

func assignmentOf(id string, epoch int32, owns bool) entry {
	stored := storedAssignment{Epoch: epoch}
	if owns {
		stored.Assigned = []storedPartitions{{Topic: dataPartition.Topic, Indexes: []int32{0}, Epochs: []int32{epoch}}}
	}
	return entry{groupKey{Kind: kindAssignment, Member: id}, stored}
}

// join adds a member of the consumer protocol at an epoch, and gives it the one partition or not.
func (s *scene) join(id string, epoch int32, owns bool, more ...entry) {
	request := &kmsg.ConsumerGroupHeartbeatRequest{Version: 1, Group: "g", MemberID: id, RebalanceTimeoutMillis: 1000, SubscribedTopicNames: []string{"data"}, Topics: []kmsg.ConsumerGroupHeartbeatRequestTopic{}}
	answer := &kmsg.ConsumerGroupHeartbeatResponse{MemberID: &id, MemberEpoch: epoch, HeartbeatIntervalMillis: 5000, Assignment: &kmsg.ConsumerGroupHeartbeatResponseAssignment{}}
	if owns {
		answer.Assignment.Topics = []kmsg.ConsumerGroupHeartbeatResponseAssignmentTopic{{TopicID: dataPartition.Topic, Partitions: []int32{0}}}
	}
	s.serve(request, answer, append(append([]entry{
		{groupKey{Kind: kindMember, Member: id}, storedMember{Client: storedClient{ID: "c", Host: "/h"}, RebalanceTimeout: time.Second, Topics: []string{"data"}}},
		assignmentOf(id, 0, false),
		{groupKey{Kind: kindGroup}, storedGroup{Type: consumerType, ProtocolType: consumerType, Epoch: epoch, AssignmentEpoch: epoch}},
	}, more...), assignmentOf(id, epoch, owns))...)
}

func (s *scene) commitOffset(epoch int32, code int16, stored bool) {
	var entries []entry
	if stored {
		entries = []entry{{groupKey{Kind: kindOffset, Partition: dataPartition}, storedOffset{Offset: 9, Time: 1 + s.time.Milliseconds()}}}
	}
	s.serve(
		&kmsg.OffsetCommitRequest{Version: 9, Group: "g", MemberID: "a", Generation: epoch, Topics: []kmsg.OffsetCommitRequestTopic{{Topic: "data", Partitions: []kmsg.OffsetCommitRequestTopicPartition{{Offset: 9}}}}},
		&kmsg.OffsetCommitResponse{Topics: []kmsg.OffsetCommitResponseTopic{{Topic: "data", Partitions: []kmsg.OffsetCommitResponseTopicPartition{{ErrorCode: code}}}}}, entries...)
}

func (s *scene) expireAfter(d time.Duration) {
	s.pass(d)
	s.commit(entry{groupKey{Kind: kindMember, Member: "a"}, nil}, entry{groupKey{Kind: kindGroup}, storedGroup{Type: consumerType, Epoch: 2, AssignmentEpoch: 2}})
	s.pass(time.Millisecond)
}

// commitAndFail has the leader answer a commit in the turn in which it fails. The record is seen only under the next leader.
func (s *scene) commitAndFail() {
	call := &Call{Request: &kmsg.OffsetCommitRequest{Version: 9, Group: "g", MemberID: "a", Generation: 1, Topics: []kmsg.OffsetCommitRequestTopic{{Topic: "data", Partitions: []kmsg.OffsetCommitRequestTopicPartition{{Offset: 9}}}}}}
	s.Received(1, s.time, call)
	call.Response = &kmsg.OffsetCommitResponse{Topics: []kmsg.OffsetCommitResponseTopic{{Topic: "data", Partitions: []kmsg.OffsetCommitResponseTopicPartition{{}}}}}
	s.Answered(call)
	s.unseenEnd = s.end + 1
	_ = s.TurnEnded(1, s.time, 1+s.time.Milliseconds(), []replicas.ReplicaState{{Partition: offsetsPartition, Failed: true}})
	s.commit(entry{groupKey{Kind: kindOffset, Partition: dataPartition}, storedOffset{Offset: 9, Time: 1 + s.time.Milliseconds()}})
	s.found = s.TurnEnded(1, s.time, 1+s.time.Milliseconds(), []replicas.ReplicaState{{Partition: offsetsPartition, Ready: true, HighWatermark: s.end}})
}

func (s *scene) initProducerID(id int64) {
	s.serve(&kmsg.InitProducerIDRequest{ProducerID: -1, ProducerEpoch: -1}, &kmsg.InitProducerIDResponse{ProducerID: id})
}

func TestAWrongRunBreaksItsPromise(t *testing.T) {
	for name, c := range map[string]struct {
		run     func(*scene)
		promise string
	}{
		"a second member waits":                       {func(s *scene) { s.join("b", 2, false) }, ""},
		"a partition gets a second owner":             {func(s *scene) { s.join("b", 2, true) }, PromiseOwnership},
		"a partition is taken unrevoked":              {func(s *scene) { s.join("b", 2, true, assignmentOf("a", 2, false)) }, PromiseOwnership},
		"a commit is stored":                          {func(s *scene) { s.commitOffset(1, 0, true) }, ""},
		"a commit is answered by a leader that fails": {(*scene).commitAndFail, ""},
		"a commit is answered, not stored":            {func(s *scene) { s.commitOffset(1, 0, false) }, PromiseAnswerFromLog},
		"a fenced commit is stored":                   {func(s *scene) { s.commitOffset(0, 0, true) }, PromiseGroupRecords},
		"a fenced commit is refused":                  {func(s *scene) { s.commitOffset(0, kerr.StaleMemberEpoch.Code, false) }, ""},
		"with the wrong code":                         {func(s *scene) { s.commitOffset(0, kerr.UnknownMemberID.Code, false) }, PromiseAnswerFromLog},
		"a session ends on time":                      {func(s *scene) { s.expireAfter(45 * time.Second) }, ""},
		"a session ends early":                        {func(s *scene) { s.expireAfter(44 * time.Second) }, PromiseTimeouts},
		"a session does not end":                      {func(s *scene) { s.pass(46 * time.Second); s.commitOffset(0, kerr.StaleMemberEpoch.Code, false) }, PromiseTimeouts},
		"producer ids differ":                         {func(s *scene) { s.initProducerID(1); s.initProducerID(2) }, ""},
		"a producer id is given twice":                {func(s *scene) { s.initProducerID(1); s.initProducerID(1) }, PromiseProducerIDs},
	} {
		s := newScene()
		if s.join("a", 1, true); s.found != nil {
			t.Fatal(s.found)
		}
		if c.run(s); s.found == nil && c.promise != "" || s.found != nil && s.found.Promise != c.promise {
			t.Errorf("%s: want %q, got %v", name, c.promise, s.found)
		}
	}
}

func TestATransactionRecordNeedsARequestThatLeadsToIt(t *testing.T) {
	open := transaction{storedTransaction: storedTransaction{State: ongoing, Current: producerEpoch{4, 2}, Previous: noProducer}}
	committed := open.decidedAndBumped(true, open.Current)
	for _, c := range []struct {
		request kmsg.EndTxnRequest
		leads   bool
	}{
		{kmsg.EndTxnRequest{Version: 5, ProducerID: 4, ProducerEpoch: 2, Commit: true}, true},
		{kmsg.EndTxnRequest{Version: 5, ProducerID: 4, ProducerEpoch: 2}, false},
		{kmsg.EndTxnRequest{Version: 5, ProducerID: 4, ProducerEpoch: 1, Commit: true}, false},
		{kmsg.EndTxnRequest{Version: 4, ProducerID: 4, ProducerEpoch: 2, Commit: true}, false},
	} {
		if leadsTo([]transaction{open}, []step{endStep(&c.request)}, &committed) != c.leads {
			t.Errorf("that %+v leads to %v should be %t", c.request, &committed, c.leads)
		}
	}
}
