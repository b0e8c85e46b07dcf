package osdisk

import (
	"errors"
	"io"
	"io/fs"
	"sync/atomic"

	"golang.org/x/sys/unix"
)

// maxBuffers is the most that one pwritev takes (IOV_MAX).
const maxBuffers = 1024

// file is an [env.File]. It has a descriptor while it is in use, and for as long after as there is room.
type file struct {
	disk *Disk
	// name is the path that it was opened by.
	name       string
	references atomic.Int32
	fileState
}

// Borrow lets the network send from the file without copying it. Unless it may
// wait, it fails if the file has to be opened first. After success the caller owes a GiveBack.
func (f *file) Borrow(wait bool) (descriptor int, err error) {
	if err := f.disk.descriptors.borrow(f, wait); err != nil {
		return 0, err
	}
	return f.descriptor, nil
}

// GiveBack ends the use of a borrowed descriptor.
func (f *file) GiveBack() { f.disk.descriptors.giveBack(f) }

// beginCall takes a place in a lane, and then the descriptor. After success the caller owes a leave.
func (f *file) beginCall(l semaphore) error {
	l.acquire()
	_, err := f.Borrow(true)
	if err != nil {
		l.release()
	}
	return err
}

func (f *file) endCall(l semaphore) {
	f.GiveBack()
	l.release()
}

func (f *file) ReadAt(p []byte, position int64) (int, error) {
	if err := f.beginCall(f.disk.reads); err != nil {
		return 0, err
	}
	defer f.endCall(f.disk.reads)
	return f.handle.ReadAt(p, position)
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
		if n > 0 { // it stopped inside a buffer, and the caller's list is not ours to change
			buffers = append([][]byte{buffers[0][n:]}, buffers[1:]...)
		}
	}
	return nil
}

func (f *file) Size() (int64, error) {
	if _, err := f.Borrow(true); err != nil {
		return 0, err
	}
	defer f.GiveBack()
	// Nothing else uses the file's position, and this is cheaper than fstat.
	return f.handle.Seek(0, io.SeekEnd)
}

func (f *file) Truncate(size int64) error {
	if err := f.beginCall(f.disk.metadataOps); err != nil {
		return err
	}
	defer f.endCall(f.disk.metadataOps)
	return toEnvError(f.handle.Truncate(size))
}

func (f *file) Sync() error {
	if err := f.beginCall(f.disk.syncs); err != nil {
		return err
	}
	defer f.endCall(f.disk.syncs)
	return f.syncData()
}

func (f *file) pathError(operation string, err error) error {
	return toEnvError(&fs.PathError{Op: operation, Path: f.name, Err: err})
}

func (f *file) Retain() {
	if f.references.Add(1) <= 1 {
		panic("osdisk: " + f.name + " was retained after its last release")
	}
}

func (f *file) Release() {
	switch left := f.references.Add(-1); {
	case left < 0:
		panic("osdisk: " + f.name + " was released once too often")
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
