package quorum

import (
	"errors"
	"fmt"
	"math"
	"slices"

	"go.etcd.io/raft/v3"
	pb "go.etcd.io/raft/v3/raftpb"

	"quipu/core/base/codec"
	"quipu/core/base/feature"
	"quipu/core/base/ids"
	"quipu/core/cluster/raftlog"
	"quipu/core/env"
)

// Stored is the metadata in a stopped node's data folder, for `quipu recover`.
type Stored struct {
	ClusterID string
	Key       ReplicaKey
	// Founders and Level are what the cluster was founded with.
	Founders []ids.Node
	Level    feature.Level
	// Recovery is the last that the log descends from, or that it awaits if Pending is set. SupersededBy is any
	// other that the node has heard of.
	Recovery, SupersededBy Recovery
	// Pending is the record that the node will append at its next start, if `quipu recover` has left it one.
	Pending []byte
	// LastTerm and LastIndex are those of the log's last entry.
	LastTerm, LastIndex uint64
	StoredLog

	identity identity
}

// StoredLog is what a Raft log holds, committed or not.
type StoredLog struct {
	// Snapshot is the state machine's, or empty. Records follow it.
	Snapshot []byte
	Records  [][]byte
	// Members and Voters are Raft's at the end of the log. CommittedVoters are those at its stored commit index.
	Members                 []ReplicaKey
	Voters, CommittedVoters []uint64
}

// ErrNoStoredMetadata says that a data folder belongs to no cluster, or has not yet been sent its metadata.
var ErrNoStoredMetadata = errors.New("it has no metadata")

// ReadStored reads a data folder's metadata, and changes nothing.
func ReadStored(fs env.FS) (*Stored, error) {
	s := new(Stored)
	err := codec.ReadFile(fs, identityName, &s.identity)
	if errors.Is(err, env.ErrNotExist) || err == nil && s.identity.Cluster == nil {
		return nil, ErrNoStoredMetadata
	}
	if err == nil {
		s.SupersededBy, err = readSuperseded(fs)
	}
	if err != nil {
		return nil, err
	}
	c := s.identity.Cluster
	s.ClusterID, s.Key, s.Founders, s.Level = c.ID, s.identity.replicaKey(), c.voters(), c.Level.OrInitial()
	s.Recovery, s.Pending = c.Recovery, s.identity.RecoveryRecord
	log, err := raftlog.Read(fs, logFiles)
	if err != nil {
		return nil, err
	}
	if s.LastIndex, _ = log.LastIndex(); s.LastIndex == 0 {
		return nil, ErrNoStoredMetadata
	}
	s.LastTerm, _ = log.Term(s.LastIndex) // memory cannot fail
	s.StoredLog, err = readStoredLog(log)
	return s, err
}

func readStoredLog(log *raft.MemoryStorage) (s StoredLog, err error) {
	snapshot, _ := log.Snapshot() // memory cannot fail
	hard, _, _ := log.InitialState()
	last, _ := log.LastIndex()
	var data snapshotData
	if !raft.IsEmptySnap(snapshot) {
		if err := codec.Unmarshal(snapshot.GetData(), &data); err != nil {
			return s, err
		}
	}
	s.Snapshot, s.Members, s.Voters = data.State, data.Members, snapshot.GetMetadata().GetConfState().GetVoters()
	s.CommittedVoters = s.Voters
	var entries []*pb.Entry
	if first := snapshot.GetMetadata().GetIndex() + 1; first <= last {
		entries, _ = log.Entries(first, last+1, math.MaxUint64) // all are there
	}
	for _, entry := range entries {
		if entry.GetType() != pb.EntryConfChange {
			if len(entry.GetData()) > 0 {
				s.Records = append(s.Records, entry.GetData())
			}
			continue
		}
		change, key, err := decodeConfChange(entry)
		if err != nil {
			return s, err
		}
		s.Members = membersAfter(s.Members, change, key)
		if s.Voters = slices.DeleteFunc(slices.Clone(s.Voters), func(id uint64) bool { return id == key.RaftID }); change.GetType() == pb.ConfChangeAddNode {
			s.Voters = append(s.Voters, key.RaftID)
		}
		if entry.GetIndex() <= hard.GetCommit() {
			s.CommittedVoters = s.Voters
		}
	}
	return s, nil
}

// BeginRecovery makes the folder the first of a new Raft group. At its next start the node appends the record to
// its log, and becomes the only voter. It is one atomic write, and leaves the log as it is.
func (s *Stored) BeginRecovery(fs env.FS, recovery Recovery, record []byte) error {
	recovered, cluster := s.identity, *s.identity.Cluster
	cluster.Recovery = recovery
	recovered.Cluster, recovered.RecoveryRecord = &cluster, record
	return recovered.write(fs)
}

// SetMetadataAside renames a data folder's metadata, if it has any, so that its node joins as a learner and keeps
// its logs. It gives the new name.
func SetMetadataAside(fs env.FS) (name string, err error) {
	entries, err := fs.List(".")
	has := func(name string) bool {
		return slices.ContainsFunc(entries, func(e env.Entry) bool { return e.Name == name })
	}
	if err == nil && has(folderName) {
		for n := 1; name == "" || has(name); n++ {
			name = fmt.Sprintf("%s.before-recovery.%d", folderName, n)
		}
		err = fs.Rename(folderName, name)
	}
	if err == nil {
		err = fs.SyncFolder(".") // also for a run that was killed after the rename
	}
	return name, err
}
