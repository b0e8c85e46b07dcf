package fault

import (
	"quipu/disk/simdisk"
	"quipu/invariants/replicas"
	"quipu/sim/cluster"
)

// These faults strike the write-ahead log, which may alone hold the end of any of the node's logs.

// damageWriteAhead changes the write-ahead log of a node that has one, if a whole copy of each partition is left elsewhere.
func (f injection) damageWriteAhead(damage replicas.Damage, change func(disk *simdisk.Disk, size int)) bool {
	size := len(f.node.Storage.File(cluster.WriteAheadFile))
	return size > 0 && f.mayDamage(replicas.LostFiles) && f.mayDamage(replicas.Wipe) && f.alterDataDir(func(disk *simdisk.Disk) {
		change(disk, size)
		f.checker.Damaged(f.node.ID, damage)
	})
}

// loseWriteAhead removes or empties the file. That always shows, so it counts as a wipe: the node must say so when it registers.
func (f injection) loseWriteAhead() bool {
	return f.damageWriteAhead(replicas.Wipe, func(disk *simdisk.Disk, _ int) {
		if f.Pick%2 == 0 {
			disk.Remove(cluster.WriteAheadFile)
		} else {
			disk.Truncate(cluster.WriteAheadFile, 0)
		}
	})
}

// writeAheadPosition picks a byte near the start of a block that would be replayed, the last one half of the time.
func (f injection) writeAheadPosition(size int) int {
	blocks := f.node.Storage.WriteAhead().Blocks
	if len(blocks) == 0 {
		return f.Amount % size
	}
	return min(blocks[min(f.Amount%(2*len(blocks)), len(blocks)-1)]+f.Amount/64%160, size-1)
}

func (f injection) truncateWriteAhead() bool {
	return f.damageWriteAhead(replicas.LostFiles, func(disk *simdisk.Disk, size int) { disk.Truncate(cluster.WriteAheadFile, f.writeAheadPosition(size)) })
}

func (f injection) flipWriteAheadBit() bool {
	return f.damageWriteAhead(replicas.LostFiles, func(_ *simdisk.Disk, size int) {
		f.node.Storage.FlipBit(cluster.WriteAheadFile, f.writeAheadPosition(size))
	})
}

func (f injection) restoreWriteAhead() bool {
	backup := f.node.backup
	return backup != nil && f.damageWriteAhead(replicas.LostFiles, func(disk *simdisk.Disk, _ int) { disk.Copy(cluster.WriteAheadFile, backup, cluster.WriteAheadFile) })
}
