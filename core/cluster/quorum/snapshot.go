package quorum

import (
	"fmt"

	pb "go.etcd.io/raft/v3/raftpb"

	"quipu/core/base/assert"
	"quipu/core/base/codec"
	"quipu/core/cluster/raftlog"
)

// snapshotData is what a Raft snapshot carries.
type snapshotData struct {
	Members []ReplicaKey `cbor:"1,keyasint"`
	// State is the state machine's. It is empty in the bootstrap snapshot.
	State []byte `cbor:"2,keyasint,omitempty"`
}

// logOwner is the quorum as a raftlog.Owner.
type logOwner struct{ q *Quorum }

func (o logOwner) Applied() uint64  { return o.q.applied }
func (o logOwner) Failed(err error) { o.q.fail(err) }

func (o logOwner) Snapshot() *pb.Snapshot {
	q := o.q
	return &pb.Snapshot{
		Data:     codec.Marshal(snapshotData{Members: q.membership.members, State: q.machine.Snapshot()}),
		Metadata: &pb.SnapshotMetadata{Index: new(q.applied), Term: new(q.appliedTerm), ConfState: q.membership.confState},
	}
}

// storage is the log as a raft.Storage. A follower is sent a fresh snapshot and not the stored one, since it
// would refuse one from before it became a member.
type storage struct {
	*raftlog.Log
	owner logOwner
}

func (s storage) Snapshot() (*pb.Snapshot, error) { return s.owner.Snapshot(), nil }

// restoreSnapshot replaces the applied state, and reports whether it could.
func (q *Quorum) restoreSnapshot(snapshot *pb.Snapshot) bool {
	var data snapshotData
	err := codec.Unmarshal(snapshot.GetData(), &data)
	if err == nil {
		metadata := snapshot.GetMetadata()
		if metadata.GetIndex() < q.applied {
			assert.Failf("a Raft snapshot at index %d would undo entries up to %d", metadata.GetIndex(), q.applied)
		}
		q.applied, q.appliedTerm = metadata.GetIndex(), metadata.GetTerm()
		q.membership.members, q.membership.confState = data.Members, metadata.GetConfState()
		if len(data.State) > 0 {
			err = q.machine.Restore(data.State)
		}
	}
	if err != nil {
		q.fail(fmt.Errorf("restoring the metadata: %w", err))
	}
	return err == nil
}
