package osdisk

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"quipu/core/base/assert"
	"quipu/core/env"
)

// Records are for their owner and the owner's group to read.
const (
	filePermissions   = 0o640
	folderPermissions = 0o750
)

// jobFS is the [env.FS] that one job sees.
type jobFS struct {
	disk     *Disk
	scanning bool // the job holds a permit of Disk.scans
}

func (f *jobFS) run(job func(env.FS)) {
	job(f)
	if f.scanning {
		f.scanning = false
		f.disk.scans.release()
	}
}

// resolve turns a path inside the data folder into one for the operating system.
func (f *jobFS) resolve(path string) string {
	if !filepath.IsLocal(path) {
		assert.Failf("the path %s leads out of the data folder", path)
	}
	if path = filepath.Clean(path); path == "." {
		return f.disk.root
	}
	return f.disk.root + string(filepath.Separator) + path
}

func (f *jobFS) Create(path string) (env.File, error) {
	return f.openFile(path, os.O_RDWR|os.O_CREATE|os.O_EXCL)
}

func (f *jobFS) Open(path string) (env.File, error) { return f.openFile(path, os.O_RDWR) }

func (f *jobFS) openFile(path string, flags int) (env.File, error) {
	f.disk.metadataOps.acquire()
	defer f.disk.metadataOps.release()
	opened := &file{disk: f.disk, name: f.resolve(path)}
	opened.path = opened.name
	opened.references.Store(1)
	if err := f.disk.descriptors.addFile(opened, flags); err != nil {
		return nil, err
	}
	return opened, nil
}

func (f *jobFS) MakeFolder(path string) error {
	f.disk.metadataOps.acquire()
	defer f.disk.metadataOps.release()
	err := os.Mkdir(f.resolve(path), folderPermissions)
	if errors.Is(err, fs.ErrExist) {
		if info, statErr := os.Stat(f.resolve(path)); statErr == nil && info.IsDir() {
			return nil
		}
	}
	return toEnvError(err)
}

func (f *jobFS) List(path string) ([]env.Entry, error) {
	if !f.scanning {
		f.disk.scans.acquire()
		f.scanning = true
	}
	var entries []env.Entry
	err := f.disk.descriptors.withTemporaryDescriptor(func() (err error) {
		entries, err = listFolder(f.resolve(path))
		return err
	})
	if err != nil {
		return nil, toEnvError(&fs.PathError{Op: "list", Path: f.resolve(path), Err: err})
	}
	return slices.DeleteFunc(entries, func(e env.Entry) bool { return e.Name == lockName && path == "." }), nil
}

// listFolder asks for each size by the folder's descriptor. A startup lists every partition's folder, and
// os.ReadDir with os.Stat would walk each path from the root again.
func listFolder(path string) ([]env.Entry, error) {
	folder, err := open(path, unix.O_RDONLY|unix.O_DIRECTORY)
	if err != nil {
		return nil, err
	}
	handle := os.NewFile(uintptr(folder), path)
	defer func() { _ = handle.Close() }()
	found, err := handle.ReadDir(-1)
	if err != nil {
		return nil, err
	}
	slices.SortFunc(found, func(a, b os.DirEntry) int { return strings.Compare(a.Name(), b.Name()) })
	entries := make([]env.Entry, 0, len(found))
	for _, item := range found {
		name := item.Name()
		if item.IsDir() {
			entries = append(entries, env.Entry{Name: name, Folder: true})
			continue
		}
		var stat unix.Stat_t
		switch err := ignoringEINTR(func() error { return unix.Fstatat(folder, name, &stat, 0) }); { // follows a symbolic link
		case errors.Is(err, unix.ENOENT): // another job has just removed it
		case err != nil:
			return nil, err
		case stat.Mode&unix.S_IFMT == unix.S_IFDIR:
			entries = append(entries, env.Entry{Name: name, Folder: true})
		default:
			entries = append(entries, env.Entry{Name: name, Size: stat.Size})
		}
	}
	return entries, nil
}

func (f *jobFS) Rename(from, to string) error {
	f.disk.metadataOps.acquire()
	defer f.disk.metadataOps.release()
	from, to = f.resolve(from), f.resolve(to)
	return f.disk.descriptors.replacePath(to, from, func() error { return os.Rename(from, to) })
}

func (f *jobFS) Remove(path string) error {
	f.disk.metadataOps.acquire()
	defer f.disk.metadataOps.release()
	path = f.resolve(path)
	return f.disk.descriptors.replacePath(path, "", func() error { return os.Remove(path) })
}

func (f *jobFS) SyncFolder(path string) error {
	f.disk.syncs.acquire()
	defer f.disk.syncs.release()
	return toEnvError(f.disk.descriptors.withTemporaryDescriptor(func() error { return syncFolder(f.resolve(path)) }))
}

func syncFolder(path string) error {
	handle, err := os.Open(path)
	if err != nil {
		return err
	}
	return errors.Join(handle.Sync(), handle.Close())
}

func (f *jobFS) Space() (free, total int64, err error) {
	var stat unix.Statfs_t
	if err := unix.Statfs(f.disk.root, &stat); err != nil {
		return 0, 0, &fs.PathError{Op: "statfs", Path: f.disk.root, Err: err}
	}
	free, total = spaceOf(&stat)
	return free, total, nil
}

// envError keeps the operating system's message, and also matches one of env's errors.
type envError struct {
	error
	kind error
}

func (e envError) Unwrap() []error { return []error{e.error, e.kind} }

func toEnvError(err error) error {
	switch {
	case err == nil:
		return nil
	case errors.Is(err, unix.ENOENT):
		return envError{err, env.ErrNotExist}
	case errors.Is(err, unix.EEXIST):
		return envError{err, env.ErrExist}
	case errors.Is(err, unix.ENOSPC), errors.Is(err, unix.EDQUOT):
		return envError{err, env.ErrNoSpace}
	}
	return err
}
