//go:build !linux && !darwin

package osdisk

import "golang.org/x/sys/unix"

func syncData(descriptor int) error { return unix.Fsync(descriptor) }

func startWriteback(int, int64, int64) {}
