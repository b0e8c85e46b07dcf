package sim

import (
	"bytes"
	"errors"
	"maps"
	"slices"
	"strings"

	"quipu/core/base/ids"
	"quipu/core/storage/log"
	"quipu/disk/simdisk"
	"quipu/invariants/disklog"
	"quipu/invariants/replicas"
)

// The promises about a data folder that a node cannot account for.
const (
	PromiseRefuses    = "a node does not take part with logs but no cluster, or with an older copy of a voter's folder"
	PromiseKeepsStray = "a log that the metadata does not account for is set aside, not destroyed"
)

// dataDirFaults are the faults that change a node's data folder while it is down.
var dataDirFaults = []Kind{Wipe, LoseLogs, LoseMeta, LosePartition, LoseSegment, CutShort, CutRaft, Repair, OldLogs, OldFolder, Stray}

// folderHistory is what has been done to a node's data folder, and is still to be judged.
type folderHistory struct {
	// backup is a copy of the disk. outlivedAt is the Raft index at which a later run
	// than the copy's was first seen registered, or 0.
	backup     *simdisk.Disk
	backupBoot int
	// backupIsClean says that it was taken after a clean stop, as docs/operations.md has it.
	backupIsClean bool
	outlivedAt    uint64
	// altered is set from a change to the folder until the node has registered again.
	altered bool
	// mendFolder, unless nil, is what the operator does when the node refuses to start.
	// With mustRefuse, it has to.
	mendFolder func()
	mustRefuse bool
	// strays are logs that were put there, by the bytes of their first segments.
	strays map[ids.Partition][]byte
}

// alter kills the process, if there is one, and changes its folder.
func (b blow) alter(change func(*simdisk.Disk)) bool {
	return b.node.end(func() {
		b.node.Crash()
		b.node.altered = true
		change(b.node.Disk())
	}, b.lasts())
}

// harm is alter for a change that takes records, of the given partitions or of all.
// It does nothing unless a whole copy of each is left.
func (b blow) harm(harm replicas.Damage, change func(*simdisk.Disk), only ...ids.Partition) bool {
	return b.maySpoil(harm, only...) && b.alter(func(disk *simdisk.Disk) {
		change(disk)
		if harm == replicas.Wipe {
			b.node.strays = nil
		}
		b.replicas.Damaged(b.node.id, harm, only...)
	})
}

func (b blow) maySpoil(harm replicas.Damage, only ...ids.Partition) bool {
	if b.node.Up() && b.node.diskFailed {
		b.replicas.RecoveryPointsMayBeLost(b.node.id)
	}
	return b.node.mendFolder == nil && b.replicas.MustSurvive(b.node.id, harm, only...)
}

func (b blow) wipe() bool {
	return b.maySpoil(replicas.Wipe) && b.takeVote() && b.harm(replicas.Wipe, (*simdisk.Disk).Wipe)
}

func (b blow) loseLogs() bool {
	return b.harm(replicas.Wipe, func(disk *simdisk.Disk) { disk.Remove(logsFolder) })
}

func (b blow) loseMeta() bool {
	n := b.node
	if n.mendFolder != nil || n.Disk().FolderVersion(metaFolder) == 0 {
		return false
	}
	if b.plan.Voters > 1 || n.id > 1 {
		return b.takeVote() && b.alter(func(disk *simdisk.Disk) { disk.Remove(metaFolder) })
	}
	// Only a log that nothing will take is sure to show that the node has had a cluster.
	hasLogs := slices.ContainsFunc(b.replicas.LatestMetadata().Partitions, func(p replicas.PartitionState) bool {
		return p.Durable && slices.Equal(p.Replicas, []ids.Node{n.id}) && b.plan.Nodes == 1 && b.replicas.HighWatermark(p.ID) > 0 && !strings.Contains(p.Name, "churned")
	})
	return hasLogs && b.alter(func(disk *simdisk.Disk) {
		away := disk.Clone(nil)
		disk.Remove(metaFolder)
		n.mendFolder, n.mustRefuse = func() { disk.Copy(metaFolder, away, metaFolder) }, true
	})
}

// segments lists the paths and sizes of the segment files of the blow's partition.
func (b blow) segments() (paths []string, sizes []int) {
	for _, s := range b.node.storage.Segments(b.partition) {
		if strings.HasSuffix(s.Name, ".log") && len(s.Bytes) > 0 {
			paths, sizes = append(paths, b.node.storage.folder(b.partition).path+"/"+s.Name), append(sizes, len(s.Bytes))
		}
	}
	return paths, sizes
}

// harmSegment harms one of them: the last as often as any other.
func (b blow) harmSegment(harm replicas.Damage, change func(disk *simdisk.Disk, path string, size int)) bool {
	paths, sizes := b.segments()
	if len(paths) == 0 {
		return false
	}
	i := min((b.Amount+len(paths))%(2*len(paths)), len(paths)-1)
	return b.harm(harm, func(disk *simdisk.Disk) { change(disk, paths[i], sizes[i]) }, b.partition)
}

func (b blow) losePartition() bool {
	return b.harmSegment(replicas.LostFiles, func(disk *simdisk.Disk, _ string, _ int) { disk.Remove(b.node.storage.folder(b.partition).path) })
}

func (b blow) loseSegment() bool {
	return b.harmSegment(replicas.LostFiles, func(disk *simdisk.Disk, path string, _ int) {
		for _, suffix := range []string{".log", ".index", ".snapshot"}[:1+b.Pick%3] {
			disk.Remove(strings.TrimSuffix(path, ".log") + suffix)
		}
	})
}

func (b blow) cutShort() bool {
	return b.harmSegment(replicas.LostFiles, func(disk *simdisk.Disk, path string, size int) {
		// Half of the cuts are so near the end that they take only what was synced last.
		disk.Truncate(path, size-1-b.Amount%min(size, 200+b.Pick%2*size))
	})
}

func (b blow) repair() bool {
	return !b.node.diskFull && b.maySpoil(replicas.LostFiles, b.partition) && b.harmSegment(replicas.Repair, func(disk *simdisk.Disk, path string, size int) {
		b.node.invert(path, size-1)
		disk.Fail(0, 0)
		err := simdisk.ErrCrashed
		for errors.Is(err, simdisk.ErrCrashed) { // the operator runs it again after a power cut
			var inventory *log.Inventory
			if inventory, err = b.node.inspect(b.node.storage.folder(b.partition).path); err == nil && len(inventory.Logs) > 0 {
				_, _, err = inventory.Repair(inventory.Logs[0], b.node.Wall())
			}
		}
		if err != nil {
			b.violate(PromiseRepairs, "node %d, %s: %v", b.node.id, path, err)
		}
	})
}

func (b blow) cutRaft() bool {
	files := b.node.Disk().Files(metaFolder)
	i := slices.IndexFunc(files, func(f simdisk.FileView) bool { return f.Name == "raft" })
	if i < 0 || b.node.mendFolder != nil || !b.node.registered || !b.takeVote() {
		return false
	}
	size := len(files[i].Bytes)
	return b.alter(func(disk *simdisk.Disk) { disk.Truncate(raftLogPath, size-1-b.Amount%min(size, 600)) })
}

func (b blow) takeBackup() bool {
	n := b.node
	if n.mendFolder != nil || !n.registered {
		return false
	}
	n.backup, n.backupBoot, n.outlivedAt = n.Disk().Clone(nil), n.boots, 0
	n.backupIsClean = !n.Up() && n.synced && !n.altered && !b.replicas.LatestMetadata().InitialFeatureLevel
	return true
}

func (b blow) restoreLogs() bool {
	backup := b.node.backup
	// An older copy of the logs differs from the newest only in records, so it is a loss of files as well.
	return backup != nil && b.maySpoil(replicas.LostFiles) && b.maySpoil(replicas.Wipe) &&
		b.harm(replicas.LostFiles, func(disk *simdisk.Disk) {
			disk.Copy(logsFolder, backup, logsFolder)
			b.node.strays = nil
		})
}

// restoreFolder waits until every node is sure to remember a later run than the copy's.
// Until then nobody could tell the copy from the folder.
func (b blow) restoreFolder() bool {
	n, backup := b.node, b.node.backup
	const margin = 3 // entries, after which a Raft log has stored that one was committed
	known := !slices.ContainsFunc(b.nodes, func(other *node) bool { return !other.Up() || other.applied < n.outlivedAt+margin })
	if backup == nil || !n.backupIsClean || n.outlivedAt == 0 || !known || b.votesOutstanding() > 0 || !b.maySpoil(replicas.Wipe) || !b.takeVote() {
		return false
	}
	return b.harm(replicas.Wipe, func(disk *simdisk.Disk) {
		disk.Restore(backup)
		n.mendFolder, n.mustRefuse = func() { disk.Remove(metaFolder) }, int(n.id) <= b.plan.Voters
	})
}

// makeSoleVoter takes only the newest copy of the metadata, as docs/operations.md says to.
func (b blow) makeSoleVoter() bool {
	n := b.node
	awaitsMending := slices.ContainsFunc(b.nodes, func(other *node) bool { return other.mendFolder != nil })
	if b.plan.Voters == 1 || int(n.id) > b.plan.Voters || !n.Up() || !n.registered || n.applied < b.replicas.LatestMetadata().Applied || awaitsMending || b.votesOutstanding() > 0 {
		return false
	}
	b.lostVotes += b.plan.Voters - 1
	for _, b.node = range b.nodes {
		b.node.backup = nil
		b.alter(func(disk *simdisk.Disk) {
			if b.node == n {
				disk.Copy(metaFolder+"/sole-voter", disk, metaFolder+"/identity") // any file will do
			} else {
				disk.Remove(metaFolder)
			}
		})
	}
	return true
}

func (b blow) addStray() bool {
	n := b.node
	paths, _ := b.segments()
	if len(paths) == 0 || n.mendFolder != nil {
		return false
	}
	stray := ids.Partition{Topic: ids.Topic{0xff, byte(n.boots), byte(n.boots >> 8)}}
	return b.alter(func(disk *simdisk.Disk) {
		disk.Copy(logsFolder+"/stray"+folderSuffix(stray), disk, n.storage.folder(b.partition).path)
		if n.strays == nil {
			n.strays = map[ids.Partition][]byte{}
		}
		segments := n.storage.Segments(stray)
		n.strays[stray] = bytes.Clone(segments[slices.IndexFunc(segments, func(s disklog.Segment) bool { return strings.HasSuffix(s.Name, ".log") })].Bytes)
	})
}

// checkRegistration is for when a run of the node is first seen registered.
func (n *node) checkRegistration() {
	if n.mustRefuse {
		n.run.violate(PromiseRefuses, "node %d has registered", n.id)
	}
	n.mendFolder, n.altered = nil, false
	if n.backup != nil && n.boots > n.backupBoot && n.outlivedAt == 0 {
		n.outlivedAt = n.applied
	}
}

// crashAndMend does what the node's refusal has told the operator to.
func (n *node) crashAndMend() {
	n.Crash()
	n.mendFolder()
	n.mendFolder, n.mustRefuse = nil, false
}

// giveUpOnDamage plays the operator of a partition that has no whole copy left, and waits
// for a damaged one. That node loses its logs, and what it knows of them.
func (r *run) giveUpOnDamage() {
	id, waits := r.replicas.AwaitsOperator()
	if !waits || r.nodes[id-1].neglected && !r.injector.healed {
		return
	}
	n := r.nodes[id-1]
	r.world.Tracef("fault", "no whole copy is left, and the operator gives up on the logs of %s", n.Name())
	n.end(func() {
		n.Crash()
		for _, path := range []string{logsFolder, "logs-checkpoint", "recovery-points"} {
			n.Disk().Remove(path)
		}
		n.strays = nil
		r.replicas.Damaged(id, replicas.Wipe)
	}, 0)
}

// checkKept looks for all that was not to be destroyed.
func (r *run) checkKept() {
	r.report(r.replicas.CheckSetAside())
	for _, n := range r.nodes {
		for _, stray := range slices.SortedFunc(maps.Keys(n.strays), ids.Partition.Compare) {
			same := func(s disklog.Segment) bool { return bytes.Equal(s.Bytes, n.strays[stray]) }
			if !slices.ContainsFunc(slices.Concat(n.storage.SetAside(stray), n.storage.Segments(stray)), same) {
				r.violate(PromiseKeepsStray, "node %d has deleted %s", n.id, stray)
			}
		}
	}
}
