package fault

import (
	"slices"
	"strings"
	"time"

	"quipu/disk/simdisk"
	"quipu/invariants/replicas"
	"quipu/sim/cluster"
)

func (f injection) slowDisk() bool {
	f.node.DiskTime = f.amountInMilliseconds()
	f.undoAtEnd(f.node.restoreDiskSpeed)
	return true
}

func (f injection) freezeDisk() bool {
	f.node.DiskFrozen = true
	f.undoAtEnd(f.node.restoreDiskSpeed)
	return true
}

func (n *node) restoreDiskSpeed() { n.RestoreDisk(time.Duration(n.injector.plan.Hardware.Disk)) }

func (f injection) fillDisk() bool {
	disk := f.node.Disk()
	f.watcher.Coordinators.DiskFilled(f.node.ID)
	disk.SetCapacity(disk.Used() + int64(f.Amount) + 1)
	f.node.diskFull, f.node.DiskFailed = true, true
	f.undoAtEnd(func() {
		disk.SetCapacity(0)
		f.node.diskFull = false
	})
	return true
}

func (f injection) failDisk() bool {
	f.node.Disk().Fail(simdisk.Read|simdisk.Write|simdisk.Name|simdisk.Stat, max(f.Amount, 1))
	return true
}

func (f injection) failFsync() bool {
	f.node.Disk().Fail(simdisk.Sync, 1)
	f.node.failOnlySegmentFsync = f.Amount > 0
	return true
}

// allowDiskFailure is asked just before the disk fails an operation. A failed fsync
// loses data, so it is allowed only where the partition can do without this replica.
func (n *node) allowDiskFailure(isFsync bool, path string) bool {
	in := n.injector
	if isFsync && n.failOnlySegmentFsync && !strings.HasSuffix(path, ".log") {
		return false
	}
	partitions := in.checker.LatestMetadata().Partitions
	i := slices.IndexFunc(partitions, func(p replicas.PartitionState) bool { return strings.Contains(path, cluster.FolderSuffix(p.ID)) })
	if isFsync && i >= 0 {
		if !in.checker.MustSurvive(n.ID, replicas.FailedSync, partitions[i].ID) {
			return false
		}
		in.checker.Damaged(n.ID, replicas.FailedSync, partitions[i].ID)
		in.clients.ExpectDamage()
	}
	n.DiskFailed = true
	in.tracef("an operation on %s of %s fails", path, n.Name())
	return true
}

// flipBatchBit has the checker pick a batch below the high watermark of which another whole copy exists.
func (f injection) flipBatchBit() bool {
	return f.checker.FlipBit(f.node.ID, f.partition, f.Amount, func(segment string, position int) {
		f.clients.ExpectDamage()
		f.node.Storage.FlipBit(f.partitionFolder()+"/"+segment, position)
	})
}

// flipDerivedFileBit damages an index or a producer state snapshot, which the log can rebuild
// from its segments. A snapshot cannot be rebuilt once retention has deleted what lies before it.
func (f injection) flipDerivedFileBit() bool {
	all := f.checker.LatestMetadata().Partitions
	i := slices.IndexFunc(all, func(p replicas.PartitionState) bool { return p.ID == f.partition })
	segments := f.node.Storage.StoredSegments(f.partition)
	if i < 0 || len(segments) == 0 {
		return false
	}
	hasRetention := all[i].RetentionBytes >= 0 || all[i].RetentionMs >= 0 && all[i].RetentionMs < (24*time.Hour).Milliseconds()
	files := slices.DeleteFunc(f.node.Disk().Files(f.partitionFolder()), func(file simdisk.FileView) bool {
		baseOffset, suffix := cluster.SplitFileName(file.Name)
		derived := suffix == ".index" || suffix == ".snapshot" && !hasRetention && baseOffset > segments[0].BaseOffset
		return !derived || len(file.Bytes) == 0
	})
	if len(files) == 0 {
		return false
	}
	// Pick one of the newest, since those are what the next start reads.
	file := files[max(len(files)-1-f.Amount%3, 0)]
	f.node.Storage.FlipBit(f.partitionFolder()+"/"+file.Name, f.Amount%len(file.Bytes))
	return true
}

func (f injection) partitionFolder() string { return f.node.Storage.Folder(f.partition) }
