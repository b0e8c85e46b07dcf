package osdisk

import (
	"errors"

	"golang.org/x/sys/unix"
)

// syncData uses fdatasync, which covers the length but spares the time stamps.
func (f *file) syncData() error {
	for {
		if err := unix.Fdatasync(f.descriptor); err == nil {
			return nil
		} else if !errors.Is(err, unix.EINTR) {
			return f.pathError("sync", err)
		}
	}
}
