package objectstore

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"iter"
	"net/url"
	"os"
	"path/filepath"
)

// folder keeps each object as a file. What it makes is for its owner alone.
type folder struct{ root string }

func openFolder(u *url.URL) (backend, error) {
	if u.Host != "" && u.Host != "localhost" || u.Path == "" || u.RawQuery != "" {
		return nil, fmt.Errorf("%q is not file:// and then an absolute path, such as file:///var/backups/quipu", u)
	}
	return folder{filepath.Clean(u.Path)}, nil
}

func (f folder) path(name string) string { return filepath.Join(f.root, filepath.FromSlash(name)) }

func (f folder) put(_ context.Context, name string, data []byte) error {
	path := f.path(name)
	if err := makeFolder(filepath.Dir(path)); err != nil {
		return err
	}
	file, err := os.CreateTemp(filepath.Dir(path), filepath.Base(path)+".*.tmp") // with mode 0600
	if err != nil {
		return err
	}
	if _, err = file.Write(data); err == nil {
		err = file.Sync()
	}
	if err = errors.Join(err, file.Close()); err == nil {
		err = os.Rename(file.Name(), path)
	}
	if err != nil {
		_ = os.Remove(file.Name()) // to free the room, which is most often what failed
		return err
	}
	return syncFolder(filepath.Dir(path))
}

// makeFolder is os.MkdirAll, but the folders outlast a power cut.
func makeFolder(path string) error {
	if _, err := os.Stat(path); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	if err := makeFolder(filepath.Dir(path)); err != nil {
		return err
	}
	if err := os.Mkdir(path, 0o700); err != nil && !errors.Is(err, fs.ErrExist) {
		return err
	}
	return syncFolder(filepath.Dir(path))
}

func syncFolder(path string) error {
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	return errors.Join(file.Sync(), file.Close())
}

func (f folder) readAt(_ context.Context, name string, offset int64, into []byte) error {
	file, err := os.Open(f.path(name))
	if errors.Is(err, fs.ErrNotExist) {
		return ErrNotFound
	} else if err != nil {
		return err
	}
	defer func() { _ = file.Close() }() // it was only read
	if _, err = file.ReadAt(into, offset); errors.Is(err, io.EOF) {
		return ErrShort
	}
	return err
}

func (f folder) list(_ context.Context, name string) iter.Seq2[Object, error] {
	return func(yield func(Object, error) bool) {
		_ = fs.WalkDir(os.DirFS(f.root), name, func(path string, entry fs.DirEntry, err error) error { // errors go to yield
			var object Object
			if err == nil && !entry.IsDir() {
				object, err = f.describe(path)
			}
			switch {
			case errors.Is(err, fs.ErrNotExist), err == nil && object.Name == "": // deleted meanwhile, never made, or a folder
				return nil
			case !yield(object, err) || err != nil:
				return fs.SkipAll
			}
			return nil
		})
	}
}

func (f folder) describe(name string) (Object, error) {
	info, err := os.Stat(f.path(name))
	if err != nil {
		return Object{}, err
	}
	return Object{Name: name, Size: info.Size(), Written: info.ModTime()}, nil
}

func (f folder) delete(_ context.Context, name string) error {
	path := f.path(name)
	err := os.Remove(path)
	if err == nil {
		err = syncFolder(filepath.Dir(path))
	}
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	// As in a bucket, a folder goes with its last object. The top ones stay, since other writers may be about to use them.
	for parent := filepath.Dir(path); parent != f.root && filepath.Dir(parent) != f.root && os.Remove(parent) == nil; {
		parent = filepath.Dir(parent)
	}
	return nil
}
