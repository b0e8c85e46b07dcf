package logcmd

import (
	"errors"
	"os"

	"quipu/core/env"
)

// readOnly is the machine's file system, behind an env.FS that refuses every change.
type readOnly struct{}

var errReadOnly = errors.New("this command changes no file")

func translateError(err error) error {
	if errors.Is(err, os.ErrNotExist) {
		return env.ErrNotExist
	}
	return err
}

func (readOnly) Open(path string) (env.File, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, translateError(err)
	}
	return &readOnlyFile{File: file, references: 1}, nil
}

func (readOnly) List(path string) (entries []env.Entry, err error) {
	names, err := os.ReadDir(path)
	for _, name := range names {
		// A name may be a link, or be deleted by a running node just now.
		if info, err := os.Stat(path + "/" + name.Name()); err == nil {
			entries = append(entries, env.Entry{Name: name.Name(), Folder: info.IsDir(), Size: info.Size()})
		}
	}
	return entries, translateError(err)
}

func (readOnly) Create(string) (env.File, error) { return nil, errReadOnly }
func (readOnly) MakeFolder(string) error         { return errReadOnly }
func (readOnly) Rename(_, _ string) error        { return errReadOnly }
func (readOnly) Remove(string) error             { return errReadOnly }
func (readOnly) SyncFolder(string) error         { return errReadOnly }
func (readOnly) Space() (_, _ int64, _ error)    { return 0, 0, errReadOnly }

type readOnlyFile struct {
	*os.File
	references int
}

func (f *readOnlyFile) Size() (int64, error) {
	info, err := f.Stat()
	if err != nil {
		return 0, err
	}
	return info.Size(), nil
}

func (*readOnlyFile) WriteAt(int64, ...[]byte) error { return errReadOnly }

func (f *readOnlyFile) Retain() { f.references++ }

func (f *readOnlyFile) Release() {
	if f.references--; f.references == 0 {
		_ = f.Close() // nothing was written, so nothing can be lost
	}
}
