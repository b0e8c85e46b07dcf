package tcp

import (
	"golang.org/x/sys/unix"

	"quipu/core/env"
)

func sendBytes(descriptor int, p []byte, more bool) (int, error) {
	flags := unix.MSG_NOSIGNAL
	if more {
		flags |= unix.MSG_MORE
	}
	return unix.SendmsgN(descriptor, p, nil, nil, flags)
}

// readCached fills p from the section if that takes no wait for the disk.
func readCached(section env.Section, p []byte) bool {
	file, ok := section.File.(systemFile)
	if !ok {
		return false
	}
	n, err := unix.Preadv2(file.Descriptor(), [][]byte{p}, section.Position, unix.RWF_NOWAIT)
	return err == nil && n == len(p)
}
