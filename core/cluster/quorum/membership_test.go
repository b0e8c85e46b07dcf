package quorum

import (
	"log/slog"
	"testing"

	"go.etcd.io/raft/v3"
	pb "go.etcd.io/raft/v3/raftpb"
)

func TestAChangeOfMembersThatRaftDropsIsProposedAgain(t *testing.T) {
	must := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	storage := raft.NewMemoryStorage()
	must(storage.ApplySnapshot(&pb.Snapshot{Metadata: &pb.SnapshotMetadata{
		Index: new(uint64(1)), Term: new(uint64(1)), ConfState: &pb.ConfState{Voters: []uint64{1}},
	}}))
	// Entry 2 is from an earlier term. Until it is applied, it may be a change for all that Raft knows.
	must(storage.Append([]*pb.Entry{{Index: new(uint64(2)), Term: new(uint64(1))}}))
	must(storage.SetHardState(&pb.HardState{Term: new(uint64(1)), Commit: new(uint64(1))}))
	node, err := raft.NewRawNode(&raft.Config{
		ID: 1, Storage: storage, Applied: 1, ElectionTick: electionTicks, HeartbeatTick: 1, MaxInflightMsgs: 1, MaxSizePerMsg: 1 << 20,
		Logger: &raft.DefaultLogger{Logger: slog.NewLogLogger(slog.DiscardHandler, slog.LevelDebug)},
	})
	must(err)
	q := &Quorum{raft: node, state: raftState{activeLeader: true}, readyScheduled: true}
	q.membership.q = q
	handleReady := func() {
		ready := node.Ready()
		q.membership.checkProposalAppended(ready.Entries)
		must(storage.Append(ready.Entries))
		node.Advance(ready)
	}
	must(node.Campaign())
	handleReady()

	learner := ReplicaKey{RaftID: 2, Node: 2}
	q.membership.proposeConfChange(pb.ConfChangeAddLearnerNode, learner)
	if !q.membership.changePending {
		t.Fatal("Raft refused the change with an error, so this test shows nothing")
	}
	for node.HasReady() {
		handleReady()
	}
	if q.membership.changePending {
		t.Fatal("the leader waits for a change that is not in the log")
	}
	q.membership.proposeConfChange(pb.ConfChangeAddLearnerNode, learner)
	if handleReady(); !q.membership.changePending {
		t.Fatal("the leader does not wait for a change that is in the log")
	}
}
