package sim

import (
	"quipu/disk/simdisk"
	"quipu/invariants/disklog"
)

// SegmentsOn finds partitions' segments on a simulated disk, for a caller with a world of its own.
func SegmentsOn(disk *simdisk.Disk) disklog.Storage { return newStorage(disk) }
