package segment

import (
	"errors"
	"fmt"
	"path"
	"slices"

	"quipu/core/base/codec"
	"quipu/core/base/guard"
	"quipu/core/base/ids"
	"quipu/core/env"
	"quipu/core/storage/logstate"
)

// fsyncErrorIsFinal: an fsync that has failed is not tried again. The kernel has
// by then given up on the pages and marked them clean, so a second try succeeds
// with nothing written, and the log believes in data that the disk never got.
var fsyncErrorIsFinal = guard.NewRule(24, "fsync-error-is-final", `PostgreSQL's "fsyncgate"`)

var markSyncFailed = guard.NewMark("log: a sync failed")

// ErrSyncFailed is wrapped in the error of a segment's failed fsync.
var ErrSyncFailed = errors.New("the disk may have lost recent writes")

// UnsettledFile is in a partition's folder while the page cache may show what the disk
// does not hold, in a way that a plain fsync would not mend: during a truncation, and after
// a failed fsync. It need not be durable, since a power cut empties the page cache too.
const UnsettledFile = "unsettled"

// Dir is a folder as a job sees it: a partition's, or one of those above it. Its methods block.
type Dir struct {
	FS    env.FS
	Guard *guard.Guard
	// Path is within the data folder.
	Path string
}

// Join is the path of a name in the folder.
func (d Dir) Join(name string) string {
	if d.Path == "." {
		return name
	}
	return d.Path + "/" + name
}

// File is the path of one of a segment's files.
func (d Dir) File(base ids.Offset, suffix string) string { return d.Join(FileName(base, suffix)) }

// FilesOf lists the paths of all the files that a segment may have.
func (d Dir) FilesOf(base ids.Offset) []string {
	return []string{d.File(base, IndexSuffix), d.File(base, LogSuffix), d.File(base, SnapshotSuffix)}
}

// Parent is the folder that holds this one.
func (d Dir) Parent() Dir { return Dir{d.FS, d.Guard, path.Dir(d.Path)} }

func (d Dir) child(name string) Dir { return Dir{d.FS, d.Guard, d.Join(name)} }

// Sync makes the names in the folder durable.
func (d Dir) Sync() error {
	if d.Guard.DisabledBySimulator(codec.SyncFolder) {
		return nil
	}
	return WrapError("syncing", d.Path, d.FS.SyncFolder(d.Path))
}

// Make makes the folder durably, if it is not there.
func (d Dir) Make() error {
	if err := d.FS.MakeFolder(d.Path); err != nil {
		return WrapError("making", d.Path, err)
	}
	return d.Parent().Sync()
}

// MakeWithSnapshot makes the folder of a log that has a state, but no batches yet.
func (d Dir) MakeWithSnapshot(state *logstate.Snapshot) error {
	if err := d.FS.MakeFolder(d.Path); err != nil {
		return WrapError("making", d.Path, err)
	}
	if err := d.WriteSnapshot(state); err != nil {
		return err
	}
	return d.Parent().Sync()
}

// Remove deletes those of the files that exist.
func (d Dir) Remove(paths ...string) error {
	for _, name := range paths {
		if err := d.FS.Remove(name); err != nil && !errors.Is(err, env.ErrNotExist) {
			return WrapError("removing", name, err)
		}
	}
	return nil
}

// RemoveDurably deletes files and syncs the folder, if there are any to delete.
func (d Dir) RemoveDurably(paths []string) error {
	if len(paths) == 0 {
		return nil
	}
	if err := d.Remove(paths...); err != nil {
		return err
	}
	return d.Sync()
}

// DeleteOldest deletes a log's first segments.
func (d Dir) DeleteOldest(bases []ids.Offset) error {
	// The next segment's snapshot is about to be the only trace of these segments.
	// A process that died may have written it without syncing its name.
	if err := d.Sync(); err != nil {
		return err
	}
	var files []string
	for _, base := range bases {
		files = append(files, d.FilesOf(base)...)
	}
	return d.RemoveDurably(files)
}

// Destroy deletes the folder with all that is in it.
func (d Dir) Destroy() error {
	entries, err := d.FS.List(d.Path)
	if err != nil && !errors.Is(err, env.ErrNotExist) {
		return WrapError("listing", d.Path, err)
	}
	for _, entry := range entries {
		if err := d.Remove(d.Join(entry.Name)); err != nil {
			return err
		}
	}
	if err := d.Remove(d.Path); err != nil {
		return err
	}
	return d.Parent().Sync()
}

// CreateUnsettledFile creates the [UnsettledFile], unless it is there.
func (d Dir) CreateUnsettledFile() error {
	file, err := d.FS.Create(d.Join(UnsettledFile))
	if err == nil {
		file.Release()
	} else if !errors.Is(err, env.ErrExist) {
		return WrapError("creating", d.Join(UnsettledFile), err)
	}
	return nil
}

// OpenSegment opens a segment that ought to exist. Its absence is [Damage].
func (d Dir) OpenSegment(base ids.Offset) (env.File, error) {
	name := d.File(base, LogSuffix)
	file, err := d.FS.Open(name)
	if errors.Is(err, env.ErrNotExist) {
		return nil, &Damage{File: name, Offset: base, Cause: "the file is missing"}
	}
	return file, WrapError("opening", name, err)
}

// WithSegment opens a segment for the length of one call.
func (d Dir) WithSegment(base ids.Offset, use func(env.File) error) error {
	file, err := d.OpenSegment(base)
	if err != nil {
		return err
	}
	defer file.Release()
	return use(file)
}

// SyncSegment fsyncs a segment, which it opens if file is nil.
func (d Dir) SyncSegment(base ids.Offset, file env.File) error {
	if file == nil {
		return d.WithSegment(base, func(file env.File) error { return d.SyncSegment(base, file) })
	}
	err := file.Sync()
	if err != nil && d.Guard.DisabledBySimulator(fsyncErrorIsFinal) {
		err = file.Sync()
	}
	if err == nil {
		return nil
	}
	d.Guard.Cover(markSyncFailed)
	// Record the failed fsync on disk, so that after a restart the log's tail is written
	// again before it serves. If that fails too, this process still has the error.
	_ = d.CreateUnsettledFile()
	return fmt.Errorf("syncing %s: %w: %w", d.File(base, LogSuffix), err, ErrSyncFailed)
}

// SyncUnsealed fsyncs the segments from the newest snapshot on, and the folder.
// Earlier segments were synced before that snapshot was written.
func (d Dir) SyncUnsealed(found Listing) error {
	for _, s := range slices.Backward(found.Segments) {
		if s.HasLog {
			if err := d.SyncSegment(s.Base, nil); err != nil {
				return err
			}
		}
		if s.HasSnapshot {
			break
		}
	}
	return d.Sync()
}

// WriteSnapshot durably writes the state at a segment's base offset.
func (d Dir) WriteSnapshot(s *logstate.Snapshot) error {
	return codec.WriteFile(d.FS, d.Guard, d.File(s.Offset, SnapshotSuffix), s)
}

// ReadSnapshot reads the state at a segment's base offset. The state at 0 needs no file.
func (d Dir) ReadSnapshot(base ids.Offset) (*logstate.Snapshot, error) {
	if base == 0 {
		return logstate.EmptySnapshot(0), nil
	}
	s, name := new(logstate.Snapshot), d.File(base, SnapshotSuffix)
	err := codec.ReadFile(d.FS, name, s)
	if IsMissingOrDamaged(err) || err == nil && s.Offset != base {
		return nil, &Damage{File: name, Offset: base, Cause: "the snapshot is missing, or its checksum does not match"}
	}
	return s, err
}

// CopyRange copies bytes from one file to another, or onto themselves.
func CopyRange(to env.File, toPosition int64, from env.File, fromPosition, length int64) error {
	buffer := make([]byte, min(length, LongRead))
	for done := int64(0); done < length; done += int64(len(buffer)) {
		buffer = buffer[:min(int64(len(buffer)), length-done)]
		if _, err := from.ReadAt(buffer, fromPosition+done); err != nil {
			return err
		}
		if err := to.WriteAt(toPosition+done, buffer); err != nil {
			return err
		}
	}
	return nil
}
