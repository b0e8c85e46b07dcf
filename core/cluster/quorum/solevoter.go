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

// soleVoterName is a file that an operator creates to start a cluster from one voter's copy of the metadata,
// like etcd's --force-new-cluster. Only an operator can know that no majority of the other voters will ever run
// again.
const soleVoterName = folderName + "/sole-voter"

// becomeSoleVoter commits the whole Raft log, followed by the removal of every other member. The other voters
// then get their votes back as any wiped one does. Repeating it after a crash is harmless.
func (q *Quorum) becomeSoleVoter() {
	own := q.identity.replicaKey()
	members, err := q.storedMembers()
	if err == nil && (!slices.Contains(members, own) || !slices.Contains(q.voters, own.Node)) {
		err = errors.New("this data folder is not a voter's")
	}
	if err != nil {
		q.fail(fmt.Errorf("acting on %s: %w", soleVoterName, err))
		return
	}
	hard, _, _ := q.log.InitialState() // never fails
	term, last := hard.GetTerm()+1, q.log.LastStoredIndex()
	var entries []*pb.Entry
	change := func(kind pb.ConfChangeType, key ReplicaKey) {
		last++
		data, _ := proto.Marshal(&pb.ConfChange{Type: kind.Enum(), NodeId: new(key.RaftID), Context: codec.Marshal(key)}) // never fails
		entries = append(entries, &pb.Entry{Type: pb.EntryConfChange.Enum(), Term: &term, Index: new(last), Data: data})
	}
	change(pb.ConfChangeAddNode, own) // it may still have been a learner
	for _, key := range members {
		if key != own {
			change(pb.ConfChangeRemoveNode, key)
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
	members := data.Members
	for _, entry := range entries {
		if entry.GetType() == pb.EntryConfChange {
			change, key, err := decodeConfChange(entry)
			if err != nil {
				return nil, err
			}
			members = membersAfter(members, change, key)
		}
	}
	return members, nil
}
