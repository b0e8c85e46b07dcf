package osdisk

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"

	"quipu/core/env"
)

// Records are for their owner and the owner's group to read.
const (
	filePermissions   = 0o640
	folderPermissions = 0o750
)

// folder is one job's [env.FS].
type folder struct {
	disk     *Disk
	scanning bool // the job has a place in the scan lane
}

func (f *folder) resolve(path string) string {
	if !filepath.IsLocal(path) {
		panic("osdisk: the path " + path + " leads out of the data folder")
	}
	return filepath.Join(f.disk.root, path)
}

func (f *folder) Create(path string) (env.File, error) {
	return f.openFile(path, os.O_RDWR|os.O_CREATE|os.O_EXCL)
}

func (f *folder) Open(path string) (env.File, error) { return f.openFile(path, os.O_RDWR) }

func (f *folder) openFile(path string, flags int) (env.File, error) {
	f.disk.names.enter()
	defer f.disk.names.leave()
	// os.OpenFile would spend five more system calls on finding that a file cannot be polled.
	for path = f.resolve(path); ; {
		descriptor, err := unix.Open(path, flags|unix.O_CLOEXEC, filePermissions)
		if err == nil {
			return newFile(f.disk, os.NewFile(uintptr(descriptor), path)), nil
		} else if !errors.Is(err, unix.EINTR) {
			return nil, translate(&fs.PathError{Op: "open", Path: path, Err: err})
		}
	}
}

func (f *folder) MakeFolder(path string) error {
	f.disk.names.enter()
	defer f.disk.names.leave()
	err := os.Mkdir(f.resolve(path), folderPermissions)
	if errors.Is(err, fs.ErrExist) {
		if info, statErr := os.Stat(f.resolve(path)); statErr == nil && info.IsDir() {
			return nil
		}
	}
	return translate(err)
}

func (f *folder) List(path string) ([]env.Entry, error) {
	if !f.scanning {
		f.disk.scans.enter()
		f.scanning = true
	}
	found, err := os.ReadDir(f.resolve(path))
	if err != nil {
		return nil, translate(err)
	}
	entries := make([]env.Entry, 0, len(found))
	for _, item := range found {
		name := item.Name()
		if name == lockName && path == "." {
			continue
		}
		if item.IsDir() {
			entries = append(entries, env.Entry{Name: name, Folder: true})
			continue
		}
		info, err := os.Stat(f.resolve(filepath.Join(path, name))) // follows a symbolic link
		switch {
		case errors.Is(err, fs.ErrNotExist): // another job has just removed it
		case err != nil:
			return nil, translate(err)
		case info.IsDir():
			entries = append(entries, env.Entry{Name: name, Folder: true})
		default:
			entries = append(entries, env.Entry{Name: name, Size: info.Size()})
		}
	}
	return entries, nil
}

func (f *folder) Rename(from, to string) error {
	f.disk.names.enter()
	defer f.disk.names.leave()
	return translate(os.Rename(f.resolve(from), f.resolve(to)))
}

func (f *folder) Remove(path string) error {
	f.disk.names.enter()
	defer f.disk.names.leave()
	return translate(os.Remove(f.resolve(path)))
}

func (f *folder) SyncFolder(path string) error {
	f.disk.syncs.enter()
	defer f.disk.syncs.leave()
	return translate(syncFolder(f.resolve(path)))
}

func syncFolder(path string) error {
	handle, err := os.Open(path)
	if err != nil {
		return err
	}
	return errors.Join(handle.Sync(), handle.Close())
}

func (f *folder) Space() (free, total int64, err error) {
	var stat unix.Statfs_t
	if err := unix.Statfs(f.disk.root, &stat); err != nil {
		return 0, 0, &fs.PathError{Op: "statfs", Path: f.disk.root, Err: err}
	}
	free, total = spaceOf(&stat)
	return free, total, nil
}

// knownError keeps the system's words, and also matches one of env's errors.
type knownError struct {
	error
	kind error
}

func (e knownError) Unwrap() []error { return []error{e.error, e.kind} }

func translate(err error) error {
	switch {
	case err == nil:
		return nil
	case errors.Is(err, unix.ENOENT):
		return knownError{err, env.ErrNotExist}
	case errors.Is(err, unix.EEXIST):
		return knownError{err, env.ErrExist}
	case errors.Is(err, unix.ENOSPC), errors.Is(err, unix.EDQUOT):
		return knownError{err, env.ErrNoSpace}
	}
	return err
}
