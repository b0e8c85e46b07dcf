package simdisk

import (
	"errors"
	"fmt"
	"io"
	"slices"

	"quipu/core/base/assert"
	"quipu/core/env"
)

// file is an open file. On a real disk, using one after its last release would
// reach whichever file got the descriptor next, so here it panics.
type file struct {
	mount      *mount
	node       *inode
	path       string
	references int
}

func (f *file) mustBeOpen() {
	if f.references <= 0 && !f.mount.crashed() {
		assert.Failf("%s is used after its last reference was released", f.path)
	}
}

func (f *file) begin(kind Operation) error {
	err := f.mount.begin(kind, f.path)
	f.mustBeOpen()
	if err != nil {
		return fmt.Errorf("%s: %w", f.path, err)
	}
	return nil
}

func (f *file) ReadAt(p []byte, position int64) (int, error) {
	if err := f.begin(Read); err != nil {
		return 0, err
	}
	n := copy(p, f.node.data[min(position, int64(len(f.node.data))):])
	if n < len(p) {
		return n, io.EOF
	}
	return n, nil
}

func (f *file) WriteAt(position int64, buffers ...[]byte) error {
	err := f.begin(Write)
	if errors.Is(err, ErrCrashed) {
		return err
	}
	disk := f.mount.disk
	bytes := slices.Concat(buffers...)
	if err != nil {
		bytes = bytes[:disk.rand.IntN(len(bytes)+1)]
	}
	if disk.capacity != unlimited {
		room := max(0, max(0, disk.capacity-disk.Used())+int64(len(f.node.data))-position)
		if room < int64(len(bytes)) {
			bytes, err = bytes[:room], fmt.Errorf("%s: %w", f.path, env.ErrNoSpace)
		}
	}
	if len(bytes) > 0 {
		f.node.applyChange(disk, byteChange{int(position), bytes})
	}
	return err
}

func (f *file) Size() (int64, error) {
	if err := f.begin(Stat); err != nil {
		return 0, err
	}
	return int64(len(f.node.data)), nil
}

func (f *file) Truncate(size int64) error {
	err := f.begin(Write)
	if err == nil {
		f.node.applyChange(f.mount.disk, byteChange{position: int(size)})
	}
	return err
}

func (f *file) Sync() error {
	err := f.begin(Sync)
	switch {
	case err == nil:
		f.node.sync()
	case errors.Is(err, ErrIO):
		f.node.failSync(f.mount.disk)
	}
	return err
}

func (f *file) Retain() {
	f.mustBeOpen()
	f.references++
}

func (f *file) Release() {
	f.mustBeOpen()
	if f.references--; f.references == 0 && !f.mount.crashed() {
		disk := f.mount.disk
		disk.openFiles = slices.DeleteFunc(disk.openFiles, func(open *file) bool { return open == f })
	}
}
