package sim

import (
	"quipu/disk/simdisk"
	"quipu/invariants"
)

// SegmentsOn finds partitions' segments on a simulated disk, for a caller with a world of its own.
func SegmentsOn(disk *simdisk.Disk) invariants.Storage { return newStorage(disk) }
