package quorum

import (
	"errors"
	"fmt"
	"slices"

	"go.etcd.io/raft/v3"
	pb "go.etcd.io/raft/v3/raftpb"
	"google.golang.org/protobuf/proto"

	"quipu/core/base/codec"
	"quipu/core/env"
)

// soleVoterName is a file that an operator creates to start a cluster from one voter's copy of the metadata,
// like etcd's --force-new-cluster. It is for a copy that has every record, and changes nothing but Raft's members.
// `quipu recover` does the same to any copy, and adds a record that makes up for what that may lack.
const soleVoterName = folderName + "/sole-voter"

// recoveryTermStep takes the term past any that the lost members may have reached. Clients see it in DescribeQuorum.
const recoveryTermStep = 1_000_000

// becomeSoleVoter commits the whole Raft log, followed by the record of a recovery if there is one, and by the
// removal of every other member. Those that are still meant to vote then get their votes back as any wiped voter does.
// Repeating it after a crash is harmless.
func (q *Quorum) becomeSoleVoter() {
	own, record := q.identity.replicaKey(), q.identity.RecoveryRecord
	stored, err := readStoredLog(q.log.MemoryStorage)
	if err == nil && record == nil && (!slices.Contains(stored.Members, own) || !slices.Contains(q.voters, own.Node)) {
		err = fmt.Errorf("this data folder is not a voter's: remove %s, and see quipu recover", soleVoterName)
	}
	if err != nil {
		q.fail(fmt.Errorf("making this node the only voter: %w", err))
		return
	}
	hard, _, _ := q.log.InitialState() // never fails
	term, last := hard.GetTerm()+1, q.log.LastStoredIndex()
	var entries []*pb.Entry
	add := func(kind pb.EntryType, data []byte) {
		last++
		entries = append(entries, &pb.Entry{Type: kind.Enum(), Term: &term, Index: new(last), Data: data})
	}
	change := func(kind pb.ConfChangeType, key ReplicaKey) {
		data, _ := proto.Marshal(&pb.ConfChange{Type: kind.Enum(), NodeId: new(key.RaftID), Context: codec.Marshal(key)}) // never fails
		add(pb.EntryConfChange, data)
	}
	if record != nil {
		term += recoveryTermStep
		add(pb.EntryNormal, record)
	}
	change(pb.ConfChangeAddNode, own) // it may have been a learner
	for _, key := range stored.Members {
		if key != own {
			change(pb.ConfChangeRemoveNode, key)
		}
	}
	q.env.Log.Warn("this node is now the only voter, as told: changes to the metadata since its copy was made are lost")
	done := q.identity
	done.RecoveryRecord = nil
	q.log.Write(&pb.Message{Term: &term, Vote: new(raft.None), Commit: &last, Entries: entries}, func() {
		q.runJob(func(fs env.FS) error {
			if err := fs.Remove(soleVoterName); err != nil && !errors.Is(err, env.ErrNotExist) {
				return err
			}
			if record != nil {
				return done.write(fs)
			}
			return fs.SyncFolder(folderName)
		}, func() { q.identity = done }, q.startRaft)
	})
}
