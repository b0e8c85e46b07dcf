package osdisk

import (
	"errors"
	"io"
	"io/fs"
	"os"
	"sync/atomic"

	"quipu/core/base/assert"

	"golang.org/x/sys/unix"
)

// maxBuffers is the most that one pwritev takes (IOV_MAX).
const maxBuffers = 1024

// file is an [env.File]. It has a descriptor during each system call, and keeps it afterwards until the
// [descriptorCache] needs it for another file.
//
// Invariant: references is above zero at every Retain and Release. The file is closed when it reaches zero.
type file struct {
	disk *Disk
	// name is the path that it was opened by.
	name       string
	references atomic.Int32
	fileState
}

// Borrow gives the file's descriptor, so that the network can use sendfile. If wait is false, it fails
// rather than reopen the file. After success the caller must call GiveBack.
func (f *file) Borrow(wait bool) (descriptor int, err error) {
	if err := f.disk.descriptors.borrow(f, wait); err != nil {
		return 0, err
	}
	return f.descriptor, nil
}

// GiveBack ends the use of a borrowed descriptor.
func (f *file) GiveBack() { f.disk.descriptors.giveBack(f) }

// beginCall takes a permit from the semaphore, and then the file's descriptor. In the other order,
// calls that wait for a permit would hold descriptors. After success the caller must call endCall.
func (f *file) beginCall(permits semaphore) error {
	permits.acquire()
	_, err := f.Borrow(true)
	if err != nil {
		permits.release()
	}
	return err
}

func (f *file) endCall(permits semaphore) {
	f.GiveBack()
	permits.release()
}

func (f *file) ReadAt(p []byte, position int64) (int, error) {
	if err := f.beginCall(f.disk.reads); err != nil {
		return 0, err
	}
	defer f.endCall(f.disk.reads)
	read := 0
	for read < len(p) {
		switch n, err := unix.Pread(f.descriptor, p[read:], position+int64(read)); {
		case errors.Is(err, unix.EINTR):
		case err != nil:
			return read, f.pathError("read", err)
		case n == 0:
			return read, io.EOF
		default:
			read += n
		}
	}
	return read, nil
}

func (f *file) WriteAt(position int64, buffers ...[]byte) error {
	if err := f.beginCall(f.disk.writes); err != nil {
		return err
	}
	defer f.endCall(f.disk.writes)
	for len(buffers) > 0 {
		n, err := unix.Pwritev(f.descriptor, buffers[:min(len(buffers), maxBuffers)], position)
		if errors.Is(err, unix.EINTR) {
			continue
		} else if err != nil {
			return f.pathError("write", err)
		}
		position += int64(n)
		for len(buffers) > 0 && n >= len(buffers[0]) {
			n, buffers = n-len(buffers[0]), buffers[1:]
		}
		if n > 0 { // a short write ended inside a buffer; copy the list, which is the caller's
			buffers = append([][]byte{buffers[0][n:]}, buffers[1:]...)
		}
	}
	return nil
}

// StartWriteback implements [env.Writebacker]. It leaves out the last page, to which the next write may add.
func (f *file) StartWriteback(position, length int64) {
	if end := (position + length) &^ int64(os.Getpagesize()-1); end > position && f.beginCall(f.disk.writes) == nil {
		defer f.endCall(f.disk.writes)
		startWriteback(f.descriptor, position, end-position)
	}
}

func (f *file) Size() (int64, error) {
	if _, err := f.Borrow(true); err != nil {
		return 0, err
	}
	defer f.GiveBack()
	// Nothing else uses the file's position, and this is cheaper than fstat.
	size, err := unix.Seek(f.descriptor, 0, io.SeekEnd)
	return size, f.pathError("seek", err)
}

func (f *file) Truncate(size int64) error {
	if err := f.beginCall(f.disk.metadataOps); err != nil {
		return err
	}
	defer f.endCall(f.disk.metadataOps)
	return f.pathError("truncate", ignoringEINTR(func() error { return unix.Ftruncate(f.descriptor, size) }))
}

func (f *file) Sync() error {
	if err := f.beginCall(f.disk.syncs); err != nil {
		return err
	}
	defer f.endCall(f.disk.syncs)
	return f.pathError("sync", ignoringEINTR(func() error { return syncData(f.descriptor) }))
}

func (f *file) pathError(operation string, err error) error {
	if err == nil {
		return nil
	}
	return toEnvError(&fs.PathError{Op: operation, Path: f.name, Err: err})
}

func (f *file) Retain() {
	if f.references.Add(1) <= 1 {
		assert.Failf("file %s was retained after its last release", f.name)
	}
}

func (f *file) Release() {
	switch left := f.references.Add(-1); {
	case left < 0:
		assert.Failf("file %s was released once too often", f.name)
	case left == 0:
		// Closing a removed segment frees its blocks, which can take a second.
		// The caller may be the loop.
		f.disk.running.Go(f.close)
	}
}

func (f *file) close() {
	f.disk.metadataOps.acquire()
	defer f.disk.metadataOps.release()
	f.disk.descriptors.removeFile(f)
}
