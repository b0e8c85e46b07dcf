package osdisk

import (
	"errors"
	"io"
	"io/fs"
	"os"
	"sync/atomic"

	"golang.org/x/sys/unix"
)

// maxBuffers is the most that one pwritev takes (IOV_MAX).
const maxBuffers = 1024

// file is an [env.File]. Its count of references keeps the descriptor valid.
type file struct {
	disk       *Disk
	handle     *os.File
	descriptor int
	references atomic.Int32
}

func newFile(d *Disk, handle *os.File) *file {
	f := &file{disk: d, handle: handle, descriptor: int(handle.Fd())}
	f.references.Store(1)
	d.mu.Lock()
	defer d.mu.Unlock()
	d.open[f] = struct{}{}
	return f
}

// Descriptor lets the network send from the file without copying it.
func (f *file) Descriptor() int { return f.descriptor }

func (f *file) ReadAt(p []byte, position int64) (int, error) {
	f.disk.reads.enter()
	defer f.disk.reads.leave()
	return f.handle.ReadAt(p, position)
}

func (f *file) WriteAt(position int64, buffers ...[]byte) error {
	f.disk.writes.enter()
	defer f.disk.writes.leave()
	for len(buffers) > 0 {
		n, err := unix.Pwritev(f.descriptor, buffers[:min(len(buffers), maxBuffers)], position)
		if errors.Is(err, unix.EINTR) {
			continue
		} else if err != nil {
			return f.failed("write", err)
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
	// Nothing else uses the file's position, and this is cheaper than fstat.
	return f.handle.Seek(0, io.SeekEnd)
}

func (f *file) Truncate(size int64) error {
	f.disk.names.enter()
	defer f.disk.names.leave()
	return translate(f.handle.Truncate(size))
}

func (f *file) Sync() error {
	f.disk.syncs.enter()
	defer f.disk.syncs.leave()
	return f.syncData()
}

func (f *file) failed(operation string, err error) error {
	return translate(&fs.PathError{Op: operation, Path: f.handle.Name(), Err: err})
}

func (f *file) Retain() {
	if f.references.Add(1) <= 1 {
		panic("osdisk: " + f.handle.Name() + " was retained after its last release")
	}
}

func (f *file) Release() {
	switch left := f.references.Add(-1); {
	case left < 0:
		panic("osdisk: " + f.handle.Name() + " was released once too often")
	case left == 0:
		// Closing a removed segment frees its blocks, which can take a second.
		// The caller may be the loop.
		f.disk.running.Go(f.close)
	}
}

func (f *file) close() {
	f.disk.names.enter()
	_ = f.handle.Close() // whoever needed the bytes to last has called Sync
	f.disk.names.leave()
	f.disk.mu.Lock()
	defer f.disk.mu.Unlock()
	delete(f.disk.open, f)
}
