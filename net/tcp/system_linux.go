package tcp

import (
	"unsafe"

	"golang.org/x/sys/unix"

	"quipu/core/env"
)

// shortTransfer is as many bytes as the kernel moves in a few microseconds.
const shortTransfer = 16 << 10

func sendBytes(descriptor int, p []byte, more bool) (int, error) {
	flags := unix.MSG_NOSIGNAL
	if more {
		flags |= unix.MSG_MORE
	}
	return transfer(unix.SYS_SENDTO, descriptor, p, flags)
}

func receiveBytes(descriptor int, p []byte) (int, error) {
	return transfer(unix.SYS_RECVFROM, descriptor, p, 0)
}

// transfer calls sendto or recvfrom on a socket that does not block. Go readies
// another thread to take over from any system call, in case it lasts. A short
// transfer cannot last, so the scheduler is not told of it.
func transfer(call uintptr, descriptor int, p []byte, flags int) (int, error) {
	var n uintptr
	var errno unix.Errno
	start := unsafe.Pointer(unsafe.SliceData(p))
	if len(p) <= shortTransfer {
		n, _, errno = unix.RawSyscall6(call, uintptr(descriptor), uintptr(start), uintptr(len(p)), uintptr(flags), 0, 0)
	} else {
		n, _, errno = unix.Syscall6(call, uintptr(descriptor), uintptr(start), uintptr(len(p)), uintptr(flags), 0, 0)
	}
	if errno != 0 {
		return 0, errno
	}
	return int(n), nil
}

// readCached fills p from the section if that takes no wait for the disk.
func readCached(section env.Section, p []byte) bool {
	file, ok := section.File.(systemFile)
	if !ok {
		return false
	}
	descriptor, err := file.Borrow(false)
	if err != nil {
		return false
	}
	defer file.GiveBack()
	n, err := unix.Preadv2(descriptor, [][]byte{p}, section.Position, unix.RWF_NOWAIT)
	return err == nil && n == len(p)
}
