//go:build !linux

package osdisk

import "golang.org/x/sys/unix"

// spaceOf counts in Bsize. On macOS the best size for a transfer has a field of its own.
func spaceOf(stat *unix.Statfs_t) (free, total int64) {
	return int64(stat.Bavail) * int64(stat.Bsize), int64(stat.Blocks) * int64(stat.Bsize)
}
