package osdisk

import "golang.org/x/sys/unix"

// syncData uses fdatasync, which covers the length but spares the time stamps.
func syncData(descriptor int) error { return unix.Fdatasync(descriptor) }

// startWriteback does not wait, and so leaves any error for the next fsync to report.
func startWriteback(descriptor int, position, length int64) {
	_ = unix.SyncFileRange(descriptor, position, length, unix.SYNC_FILE_RANGE_WRITE)
}
