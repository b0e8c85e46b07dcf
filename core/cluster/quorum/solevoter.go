package quorum

import (
	"errors"
	"fmt"
	"math"
	"slices"

	"go.etcd.io/raft/v3"
	pb "go.etcd.io/raft/v3/raftpb"
	"google.golang.org/protobuf/proto"

	"quipu/core/base/codec"
	"quipu/core/env"
)

// soleVoterName is a file that an operator makes, to start a cluster from one voter's copy of the
// metadata. Only they can know that no majority of the other voters will ever run again.
const soleVoterName = folderName + "/sole-voter"

// becomeSoleVoter commits the whole Raft log, and after it the removal of every other folder.
// The other voters then get their votes back as any wiped one does. A repeat after a crash changes nothing.
func (q *Quorum) becomeSoleVoter() {
	own := q.identity.replicaKey()
	seats, err := q.storedMembers()
	if err == nil && (!slices.Contains(seats, own) || !slices.Contains(q.voters, own.Node)) {
		err = errors.New("this data folder is not a voter's")
	}
	if err != nil {
		q.fail(fmt.Errorf("acting on %s: %w", soleVoterName, err))
		return
	}
	hard, _, _ := q.log.InitialState() // never fails
	term, last := hard.GetTerm()+1, q.log.LastStoredIndex()
	var entries []*pb.Entry
	change := func(kind pb.ConfChangeType, seat ReplicaKey) {
		last++
		data, _ := proto.Marshal(&pb.ConfChange{Type: kind.Enum(), NodeId: new(seat.RaftID), Context: codec.Marshal(seat)}) // never fails
		entries = append(entries, &pb.Entry{Type: pb.EntryConfChange.Enum(), Term: &term, Index: new(last), Data: data})
	}
	change(pb.ConfChangeAddNode, own) // it may have been catching up
	for _, seat := range seats {
		if seat != own {
			change(pb.ConfChangeRemoveNode, seat)
		}
	}
	q.env.Log.Warn("this node is now the only voter, as told: changes to the metadata since its copy was made are lost", "file", soleVoterName)
	q.log.Write(&pb.Message{Term: &term, Vote: new(raft.None), Commit: &last, Entries: entries}, func() {
		q.runJob(func(fs env.FS) error { return errors.Join(fs.Remove(soleVoterName), fs.SyncFolder(folderName)) }, func() {}, q.startRaft)
	})
}

// storedMembers lists Raft's members as of the end of the log.
func (q *Quorum) storedMembers() ([]ReplicaKey, error) {
	stored, _ := q.log.Snapshot() // never fails
	var data snapshotData
	if !raft.IsEmptySnap(stored) {
		if err := codec.Unmarshal(stored.GetData(), &data); err != nil {
			return nil, err
		}
	}
	var entries []*pb.Entry
	if first := stored.GetMetadata().GetIndex() + 1; first <= q.log.LastStoredIndex() {
		entries, _ = q.log.Entries(first, q.log.LastStoredIndex()+1, math.MaxUint64) // all are there
	}
	seats := data.Members
	for _, entry := range entries {
		if entry.GetType() == pb.EntryConfChange {
			change, seat, err := decodeConfChange(entry)
			if err != nil {
				return nil, err
			}
			seats = membersAfter(seats, change, seat)
		}
	}
	return seats, nil
}
