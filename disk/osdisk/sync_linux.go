package osdisk

import "golang.org/x/sys/unix"

// syncData uses fdatasync, which covers the length but spares the time stamps.
func syncData(descriptor int) error { return unix.Fdatasync(descriptor) }
