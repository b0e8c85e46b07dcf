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
	opened := &file{disk: f.disk, name: f.resolve(path)}
	opened.path = opened.name
	opened.references.Store(1)
	if err := f.disk.descriptors.add(opened, flags); err != nil {
		return nil, err
	}
	return opened, nil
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
	var found []os.DirEntry
	err := f.disk.descriptors.briefly(func() (err error) {
		found, err = os.ReadDir(f.resolve(path))
		return err
	})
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
	from, to = f.resolve(from), f.resolve(to)
	return f.disk.descriptors.replace(to, from, func() error { return os.Rename(from, to) })
}

func (f *folder) Remove(path string) error {
	f.disk.names.enter()
	defer f.disk.names.leave()
	path = f.resolve(path)
	return f.disk.descriptors.replace(path, "", func() error { return os.Remove(path) })
}

func (f *folder) SyncFolder(path string) error {
	f.disk.syncs.enter()
	defer f.disk.syncs.leave()
	return translate(f.disk.descriptors.briefly(func() error { return syncFolder(f.resolve(path)) }))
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
