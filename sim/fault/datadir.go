package fault

import (
	"bytes"
	"errors"
	"maps"
	"slices"
	"strings"

	"quipu/core/base/ids"
	"quipu/core/storage/offline"
	"quipu/disk/simdisk"
	"quipu/invariants/disklog"
	"quipu/invariants/replicas"
	"quipu/sim/cluster"
)

// The promises about a data folder that was changed while its node was down.
const (
	PromiseRefuses    = "a node does not take part with logs but no cluster, or with an older copy of a voter's folder"
	PromiseKeepsStray = "a log that the metadata does not account for is set aside, not destroyed"
	PromiseRepairs    = "log verify finds a flipped bit, and log repair keeps every batch that it does not report lost"
)

// dataDirState is what has been done to a node's data folder, and is still to be judged.
type dataDirState struct {
	// backup is a copy of the disk or nil, and backupGeneration the node's generation when it was taken.
	backup           *simdisk.Disk
	backupGeneration int
	// backupIsClean says that it was taken after a clean shutdown, as docs/operations.md asks.
	backupIsClean bool
	// backupOutdatedAt is the Raft index at which a later process than the backup's was first seen registered, or 0.
	backupOutdatedAt uint64
	// altered is set from a change to the folder until the node has registered again.
	altered bool
	// operatorFix, unless nil, is what the operator does if the node refuses to start.
	// With mustRefuse set, a node that starts without it breaks PromiseRefuses.
	operatorFix func()
	mustRefuse  bool
	// strayLogs has the bytes of the first segment of each log that a fault has added.
	strayLogs map[ids.Partition][]byte
}

// alterDataDir kills the process, if there is one, and changes its data folder. It always reports true.
func (f injection) alterDataDir(change func(*simdisk.Disk)) bool {
	f.node.endAndRestart(func() {
		f.node.Crash()
		f.node.altered = true
		change(f.node.Disk())
	}, f.duration())
	return true
}

// destroyRecords is alterDataDir for a change that destroys records, of the given
// partitions or of all. It does nothing unless a whole copy of each is left elsewhere.
func (f injection) destroyRecords(damage replicas.Damage, change func(*simdisk.Disk), only ...ids.Partition) bool {
	return f.mayDamage(damage, only...) && f.alterDataDir(func(disk *simdisk.Disk) {
		change(disk)
		if damage == replicas.Wipe {
			f.node.strayLogs = nil
		}
		f.checker.Damaged(f.node.ID, damage, only...)
	})
}

// mayDamage reports whether the cluster promises to survive that damage to the target.
func (f injection) mayDamage(damage replicas.Damage, only ...ids.Partition) bool {
	if f.node.Up() && f.node.DiskFailed {
		f.checker.RecoveryPointsMayBeLost(f.node.ID)
	}
	return f.node.operatorFix == nil && f.checker.MustSurvive(f.node.ID, damage, only...)
}

func (f injection) wipe() bool {
	return f.mayDamage(replicas.Wipe) && f.tryLoseVote() && f.destroyRecords(replicas.Wipe, (*simdisk.Disk).Wipe)
}

func (f injection) loseLogs() bool {
	return f.destroyRecords(replicas.Wipe, func(disk *simdisk.Disk) { disk.Remove(cluster.LogsFolder) })
}

// segmentFiles lists the paths and sizes of the partition's segments that are not empty.
func (f injection) segmentFiles() (paths []string, sizes []int) {
	for _, s := range f.node.Storage.StoredSegments(f.partition) {
		if strings.HasSuffix(s.Name, ".log") && len(s.Bytes) > 0 {
			paths, sizes = append(paths, f.partitionFolder()+"/"+s.Name), append(sizes, len(s.Bytes))
		}
	}
	return paths, sizes
}

// damageSegment picks one of the partition's segments, the last at least half of the time, and changes it.
func (f injection) damageSegment(damage replicas.Damage, change func(disk *simdisk.Disk, path string, size int)) bool {
	paths, sizes := f.segmentFiles()
	if len(paths) == 0 {
		return false
	}
	i := min((f.Amount+len(paths))%(2*len(paths)), len(paths)-1)
	return f.destroyRecords(damage, func(disk *simdisk.Disk) { change(disk, paths[i], sizes[i]) }, f.partition)
}

func (f injection) losePartition() bool {
	return f.damageSegment(replicas.LostFiles, func(disk *simdisk.Disk, _ string, _ int) { disk.Remove(f.partitionFolder()) })
}

func (f injection) loseSegment() bool {
	return f.damageSegment(replicas.LostFiles, func(disk *simdisk.Disk, path string, _ int) {
		for _, suffix := range []string{".log", ".index", ".snapshot"}[:1+f.Pick%3] {
			disk.Remove(strings.TrimSuffix(path, ".log") + suffix)
		}
	})
}

func (f injection) truncateSegment() bool {
	return f.damageSegment(replicas.LostFiles, func(disk *simdisk.Disk, path string, size int) {
		// Half of the time it is so near the end that only the last fsync's bytes go.
		disk.Truncate(path, size-1-f.Amount%min(size, 200+f.Pick%2*size))
	})
}

// repairSegment flips a bit at the end of a segment, and runs the code of "quipu log repair" on its log.
func (f injection) repairSegment() bool {
	n := f.node
	return !n.diskFull && f.mayDamage(replicas.LostFiles, f.partition) && f.damageSegment(replicas.Repair, func(disk *simdisk.Disk, path string, size int) {
		n.Storage.FlipBit(path, size-1)
		disk.Fail(0, 0)
		err := simdisk.ErrCrashed
		for errors.Is(err, simdisk.ErrCrashed) { // the operator runs it again after a power cut
			var inventory *offline.Inventory
			if inventory, err = offline.Inspect(disk.Mount(nil), f.partitionFolder()); err == nil && len(inventory.Logs) > 0 {
				_, _, err = inventory.Repair(inventory.Logs[0], n.Wall())
			}
		}
		if err != nil {
			f.violate(PromiseRepairs, "node %d, %s: %v", n.ID, path, err)
		}
	})
}

func (f injection) takeBackup() bool {
	n := f.node
	if n.operatorFix != nil || !n.observed().Registered {
		return false
	}
	n.backup, n.backupGeneration, n.backupOutdatedAt = n.Disk().Clone(nil), n.generation, 0
	n.backupIsClean = !n.Up() && n.StoppedCleanly && !n.altered && !f.checker.LatestMetadata().InitialFeatureLevel
	return true
}

// restoreLogs puts back the backup's logs. They may lack any number of records, so
// the cluster must be able to survive both lost files and a wipe.
func (f injection) restoreLogs() bool {
	backup := f.node.backup
	return backup != nil && f.mayDamage(replicas.LostFiles) && f.mayDamage(replicas.Wipe) &&
		f.destroyRecords(replicas.LostFiles, func(disk *simdisk.Disk) {
			disk.Copy(cluster.LogsFolder, backup, cluster.LogsFolder)
			f.node.strayLogs = nil
		})
}

// restoreDataFolder puts back the whole backup. It is skipped until every node is sure to
// remember a later process than the backup's: before that, nobody could tell that it is old.
func (f injection) restoreDataFolder() bool {
	n, backup := f.node, f.node.backup
	const margin = 3 // entries, after which a Raft log has stored that an earlier one is committed
	allRemember := !slices.ContainsFunc(f.nodes, func(other *node) bool {
		return !other.Up() || other.observed().Applied < n.backupOutdatedAt+margin
	})
	if backup == nil || !n.backupIsClean || n.backupOutdatedAt == 0 || !allRemember {
		return false
	}
	if f.LostVotes() > 0 || !f.mayDamage(replicas.Wipe) || !f.tryLoseVote() {
		return false
	}
	return f.destroyRecords(replicas.Wipe, func(disk *simdisk.Disk) {
		disk.Restore(backup)
		f.watcher.Raft.FolderRestored(n.ID)
		n.operatorFix, n.mustRefuse = func() { disk.Remove(metaFolder) }, n.IsVoter()
	})
}

// addStrayLog copies a partition's folder to the name of a topic that the cluster has never had.
func (f injection) addStrayLog() bool {
	n := f.node
	if paths, _ := f.segmentFiles(); len(paths) == 0 || n.operatorFix != nil {
		return false
	}
	stray := ids.Partition{Topic: ids.Topic{0xff, byte(n.generation), byte(n.generation >> 8)}}
	return f.alterDataDir(func(disk *simdisk.Disk) {
		disk.Copy(cluster.LogsFolder+"/stray"+cluster.FolderSuffix(stray), disk, f.partitionFolder())
		if n.strayLogs == nil {
			n.strayLogs = map[ids.Partition][]byte{}
		}
		segments := n.Storage.StoredSegments(stray)
		first := slices.IndexFunc(segments, func(s disklog.Segment) bool { return strings.HasSuffix(s.Name, ".log") })
		n.strayLogs[stray] = bytes.Clone(segments[first].Bytes)
	})
}

// CheckStrayLogs looks for each stray log, where it was put or among those set aside.
func (in *Injector) CheckStrayLogs() {
	for _, n := range in.nodes {
		for _, stray := range slices.SortedFunc(maps.Keys(n.strayLogs), ids.Partition.Compare) {
			same := func(s disklog.Segment) bool { return bytes.Equal(s.Bytes, n.strayLogs[stray]) }
			if !slices.ContainsFunc(slices.Concat(n.Storage.SetAside(stray), n.Storage.StoredSegments(stray)), same) {
				in.violate(PromiseKeepsStray, "node %d has deleted %s", n.ID, stray)
			}
		}
	}
}

// onRegistered is called when a process is first seen registered, and so has accepted its data folder.
func (n *node) onRegistered() {
	if n.mustRefuse {
		n.injector.violate(PromiseRefuses, "node %d has registered", n.ID)
	}
	n.operatorFix, n.altered = nil, false
	if n.backup != nil && n.generation > n.backupGeneration && n.backupOutdatedAt == 0 {
		n.backupOutdatedAt = n.observed().Applied
	}
}

func (n *node) crashAndApplyOperatorFix() {
	n.Crash()
	n.operatorFix()
	n.operatorFix, n.mustRefuse = nil, false
}

// DiscardUnrecoverableLogs acts as the operator of a partition that has no whole copy left, and
// whose election waits for a damaged one. That node's logs and their checkpoints are removed.
func (in *Injector) DiscardUnrecoverableLogs() {
	id, waits := in.checker.AwaitsOperator()
	if !waits || in.node(id).Neglected && !in.healed {
		return
	}
	n := in.node(id)
	in.tracef("no whole copy is left, and the operator gives up on the logs of %s", n.Name())
	n.endAndRestart(func() {
		n.Crash()
		for _, path := range []string{cluster.LogsFolder, "logs-checkpoint", "recovery-points"} {
			n.Disk().Remove(path)
		}
		n.strayLogs = nil
		in.checker.Damaged(id, replicas.Wipe)
	}, 0)
}
