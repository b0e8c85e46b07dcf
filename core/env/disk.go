package env

import "errors"

// Disk runs slow work away from the loop.
type Disk interface {
	// Run starts job, and calls done on the loop when it has returned. Jobs run
	// side by side and finish in any order. A job shares no mutable memory with
	// the loop: it is given its input, and done picks up its result.
	Run(job func(FS), done func())
}

// ShortJobRunner is a [Disk] that can group short jobs, such as a small write to an open file.
type ShortJobRunner interface {
	// RunShort is Run for a job that may run after the other short jobs of this turn, and
	// end with them. So it must not sync, or wait for another job.
	RunShort(job func(FS), done func())
}

// Errors that callers tell apart, with errors.Is. Any other is an I/O error.
var (
	ErrNotExist = errors.New("no such file or folder")
	ErrExist    = errors.New("file exists")
	ErrNoSpace  = errors.New("no space left on the disk")
)

// FS is a node's data folder, for use inside a job. Paths are relative to it,
// with slashes; "." is the folder itself.
//
// A process crash loses nothing that a call has done. A power cut keeps a
// file's bytes for sure only after [File.Sync], and its name, its new name or
// its removal only after SyncFolder on the folder that holds it.
type FS interface {
	// Create makes an empty file, or fails with ErrExist.
	Create(path string) (File, error)
	// Open opens a file for reading and writing.
	Open(path string) (File, error)
	// MakeFolder makes a folder in one that exists. It may be there already.
	MakeFolder(path string) error
	// List gives a folder's entries, sorted by name.
	List(path string) ([]Entry, error)
	// Rename moves a file or folder in one step, replacing a file at to.
	Rename(from, to string) error
	// Remove deletes a file or an empty folder. An open file stays readable.
	Remove(path string) error
	// SyncFolder makes the names in a folder durable.
	SyncFolder(path string) error
	// Space tells how many bytes the disk has free, and how many in all.
	Space() (free, total int64, err error)
}

// Entry is one name in a folder.
type Entry struct {
	Name   string
	Folder bool
	// Size is a file's length in bytes.
	Size int64
}

// File is an open file with a count of references, one to begin with. Several
// jobs may use it at once. Retain and Release may be called on the loop too;
// the other methods belong in a job.
type File interface {
	// ReadAt fills p, or gives what there is and io.EOF.
	ReadAt(p []byte, position int64) (int, error)
	// WriteAt writes the buffers one after another. After an error, any prefix
	// of them may be in the file.
	WriteAt(position int64, buffers ...[]byte) error
	// Size is the file's length.
	Size() (int64, error)
	// Truncate cuts the file to size bytes.
	Truncate(size int64) error
	// Sync makes the bytes and the length durable. After an error, those
	// written since the last sync may be gone, even if a second try succeeds.
	Sync() error
	// Retain adds a reference.
	Retain()
	// Release drops a reference, and closes the file with the last.
	Release()
}

// Writebacker is a [File] that can begin to write bytes out before they are synced. That promises
// nothing, but the disk then works while the sync before is still being waited for.
type Writebacker interface {
	StartWriteback(position, length int64)
}

// Section is a run of bytes in a file. It owns one reference to the file.
type Section struct {
	File     File
	Position int64
	Length   int
}
