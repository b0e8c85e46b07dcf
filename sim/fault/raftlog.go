package fault

import (
	"slices"
	"strings"

	"quipu/core/base/ids"
	"quipu/disk/simdisk"
	"quipu/invariants/replicas"
	"quipu/sim/plan"
)

// Where a data folder keeps the cluster's metadata.
const (
	metaFolder  = "meta"
	raftLogPath = metaFolder + "/raft"
)

// tryLoseVote reports whether the target may lose its Raft log, and if so counts its vote as lost.
// A voter may only while a majority keeps theirs: Raft promises nothing beyond that.
func (f injection) tryLoseVote() bool {
	if f.node.IsVoter() {
		if f.LostVotes() >= f.plan.Voters/2 {
			return false
		}
		f.lostVotes++
	}
	f.node.backup = nil // It has a replica key that the cluster is about to forget.
	return true
}

// LostVotes counts the voters that have lost their Raft logs, and may not be voters again yet.
func (in *Injector) LostVotes() int {
	if in.lostVotes > 0 && in.allVotersCaughtUp() {
		in.lostVotes = 0
	}
	return in.lostVotes
}

// allVotersCaughtUp is what an operator waits for between replacing two voters: each
// is up to date, and has stored that the record which made it a voter is committed.
func (in *Injector) allVotersCaughtUp() bool {
	return !slices.ContainsFunc(in.nodes[:in.plan.Voters], func(n *node) bool {
		seen := n.observed()
		return !n.Up() || n.operatorFix != nil || seen.VotingSince == 0 || seen.Applied == seen.VotingSince || seen.Applied != in.checker.LatestMetadata().Applied
	})
}

// raftLogSize reports false if the node has no Raft log.
func (n *node) raftLogSize() (int, bool) {
	for _, file := range n.Disk().Files(metaFolder) {
		if file.Name == "raft" {
			return len(file.Bytes), true
		}
	}
	return 0, false
}

func (f injection) flipRaftLogBit() bool {
	n := f.node
	if size, _ := n.raftLogSize(); size <= plan.RaftLogHead || !n.Up() || n.operatorFix != nil || !n.observed().Registered || !f.tryLoseVote() {
		return false
	}
	n.endAndRestart(func() {
		n.Crash()
		n.Storage.FlipBit(raftLogPath, f.Amount%plan.RaftLogHead)
	}, f.duration())
	return true
}

func (f injection) truncateRaftLog() bool {
	size, exists := f.node.raftLogSize()
	if !exists || f.node.operatorFix != nil || !f.node.observed().Registered || !f.tryLoseVote() {
		return false
	}
	return f.alterDataDir(func(disk *simdisk.Disk) { disk.Truncate(raftLogPath, size-1-f.Amount%min(size, 600)) })
}

// loseMetadata removes the metadata folder. A sole voter has nobody to get it from, so
// it must refuse to start rather than found a new cluster over its logs.
func (f injection) loseMetadata() bool {
	n := f.node
	if n.operatorFix != nil || n.Disk().FolderVersion(metaFolder) == 0 {
		return false
	}
	if f.plan.Voters > 1 || n.ID > 1 {
		return f.tryLoseVote() && f.alterDataDir(func(disk *simdisk.Disk) { disk.Remove(metaFolder) })
	}
	// Only a log that nothing will delete is sure to show that the node has had a cluster.
	hasLogs := slices.ContainsFunc(f.checker.LatestMetadata().Partitions, func(p replicas.PartitionState) bool {
		return p.Durable && slices.Equal(p.Replicas, []ids.Node{n.ID}) && f.plan.Nodes == 1 && f.checker.HighWatermark(p.ID) > 0 && !strings.Contains(p.Name, "churned")
	})
	return hasLogs && f.alterDataDir(func(disk *simdisk.Disk) {
		saved := disk.Clone(nil)
		disk.Remove(metaFolder)
		n.operatorFix, n.mustRefuse = func() { disk.Copy(metaFolder, saved, metaFolder) }, true
	})
}

// makeSoleVoter restarts the cluster from the target's metadata alone. It is skipped
// unless that is the newest copy, as docs/operations.md asks.
func (f injection) makeSoleVoter() bool {
	survivor, seen := f.node, f.node.observed()
	if f.plan.Voters == 1 || !survivor.IsVoter() || !survivor.Up() || !seen.Registered || seen.Applied < f.checker.LatestMetadata().Applied {
		return false
	}
	if slices.ContainsFunc(f.nodes, func(n *node) bool { return n.operatorFix != nil }) || f.LostVotes() > 0 {
		return false
	}
	f.lostVotes += f.plan.Voters - 1
	f.watcher.Raft.SoleVoterForced()
	for _, f.node = range f.nodes {
		f.node.backup = nil
		f.alterDataDir(func(disk *simdisk.Disk) {
			if f.node == survivor {
				disk.Copy(metaFolder+"/sole-voter", disk, metaFolder+"/identity") // any file will do
			} else {
				disk.Remove(metaFolder)
			}
		})
	}
	return true
}
