package osdisk

import (
	"cmp"

	"golang.org/x/sys/unix"
)

// spaceOf counts in Frsize, as df does. Bsize is only the best size for a transfer, and
// on virtiofs it is 256 times as large. A FUSE file system may leave Frsize 0.
func spaceOf(stat *unix.Statfs_t) (free, total int64) {
	block := uint64(cmp.Or(stat.Frsize, stat.Bsize))
	return int64(stat.Bavail * block), int64(stat.Blocks * block)
}
