package sim

import (
	"slices"
	"time"

	"quipu/disk/simdisk"
	"quipu/invariants/replicas"
)

const (
	metaFolder  = "meta"
	raftLogPath = metaFolder + "/raft"
	// raftLogHead is a stretch at the start of a Raft log that no torn write can reach.
	raftLogHead = 16
)

// spoil damages a file that the log can do without. Once retention has taken what
// lies before a snapshot, that snapshot is no such file.
func (b blow) spoil() bool {
	all := b.replicas.LatestMetadata().Partitions
	i := slices.IndexFunc(all, func(p replicas.PartitionState) bool { return p.ID == b.partition })
	segments := b.node.storage.Segments(b.partition)
	if i < 0 || len(segments) == 0 {
		return false
	}
	trimmed := all[i].RetentionBytes >= 0 || all[i].RetentionMs >= 0 && all[i].RetentionMs < (24*time.Hour).Milliseconds()
	folder := b.node.storage.folder(b.partition).path
	files := slices.DeleteFunc(b.node.Disk().Files(folder), func(f simdisk.FileView) bool {
		base, kind := splitOffset(f.Name)
		spare := kind == ".index" || kind == ".snapshot" && !trimmed && base > segments[0].BaseOffset
		return !spare || len(f.Bytes) == 0
	})
	if len(files) == 0 {
		return false
	}
	// The next start reads the newest.
	file := files[max(len(files)-1-b.Amount%3, 0)]
	b.node.invert(folder+"/"+file.Name, b.Amount%len(file.Bytes))
	return true
}

func (b blow) flipRaft() bool {
	sound := slices.ContainsFunc(b.node.Disk().Files(metaFolder), func(f simdisk.FileView) bool { return f.Name == "raft" && len(f.Bytes) > raftLogHead })
	if !sound || !b.node.Up() || b.node.mendFolder != nil || !b.node.registered || !b.takeVote() {
		return false
	}
	return b.node.end(func() {
		b.node.Crash()
		b.node.invert(raftLogPath, b.Amount%raftLogHead)
	}, b.lasts())
}

// takeVote reports whether the target may lose its Raft log. Voters may only where a majority
// is left, and more only once all have their votes back: Raft promises nothing beyond that.
func (b blow) takeVote() bool {
	if int(b.node.id) <= b.plan.Voters {
		if b.votesOutstanding() >= b.plan.Voters/2 {
			return false
		}
		b.lostVotes++
	}
	b.node.backup = nil // its vote is of a folder that the cluster is about to forget
	return true
}

// votesOutstanding counts the votes that were taken and may not have been given back.
func (in *injector) votesOutstanding() int {
	if in.lostVotes > 0 && in.allVote() {
		in.lostVotes = 0
	}
	return in.lostVotes
}

func (n *node) invert(path string, position int) {
	if err := n.Disk().FlipBit(path, int64(position)); err != nil {
		panic(err)
	}
}
