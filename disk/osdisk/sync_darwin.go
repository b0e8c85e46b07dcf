package osdisk

import (
	"errors"

	"golang.org/x/sys/unix"
)

// syncData uses F_FULLFSYNC, since a plain fsync on macOS stops at the drive's cache. A network file system has only the plain one.
func syncData(descriptor int) error {
	_, err := unix.FcntlInt(uintptr(descriptor), unix.F_FULLFSYNC, 0)
	if errors.Is(err, unix.ENOTSUP) {
		return unix.Fsync(descriptor)
	}
	return err
}

func startWriteback(int, int64, int64) {}
