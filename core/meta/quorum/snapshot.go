package quorum

import (
	"fmt"

	pb "go.etcd.io/raft/v3/raftpb"

	"quipu/core/codec"
	"quipu/core/meta/raftlog"
)

// snapshotData is what a Raft snapshot carries.
type snapshotData struct {
	Seats []Seat `cbor:"1,keyasint"`
	// State is the machine's. It is empty at the founding.
	State []byte `cbor:"2,keyasint,omitempty"`
}

// logOwner is the quorum as its log sees it.
type logOwner struct{ q *Quorum }

func (o logOwner) Applied() uint64  { return o.q.applied }
func (o logOwner) Failed(err error) { o.q.fail(err) }

func (o logOwner) Snapshot() *pb.Snapshot {
	q := o.q
	return &pb.Snapshot{
		Data:     codec.Marshal(snapshotData{Seats: q.seats.all, State: q.machine.Snapshot()}),
		Metadata: &pb.SnapshotMetadata{Index: new(q.applied), Term: new(q.appliedTerm), ConfState: q.seats.config},
	}
}

// storage is the log as Raft sees it. A follower is sent a snapshot made for the
// occasion, since it would refuse one from before it was given its seat.
type storage struct {
	*raftlog.Log
	owner logOwner
}

func (s storage) Snapshot() (*pb.Snapshot, error) { return s.owner.Snapshot(), nil }

// restore replaces the applied state, and reports whether it could.
func (q *Quorum) restore(snapshot *pb.Snapshot) bool {
	var data snapshotData
	err := codec.Unmarshal(snapshot.GetData(), &data)
	if err == nil {
		metadata := snapshot.GetMetadata()
		q.applied, q.appliedTerm = metadata.GetIndex(), metadata.GetTerm()
		q.seats.all, q.seats.config = data.Seats, metadata.GetConfState()
		if len(data.State) > 0 {
			err = q.machine.Restore(data.State)
		}
	}
	if err != nil {
		q.fail(fmt.Errorf("restoring the metadata: %w", err))
	}
	return err == nil
}
