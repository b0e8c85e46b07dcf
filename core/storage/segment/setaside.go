package segment

import (
	"errors"
	"path"
	"slices"
	"time"

	"quipu/core/base/codec"
	"quipu/core/env"
	"quipu/core/storage/logstate"
)

// SetAsideFolder is in the folder of all logs, and so on the same file system. It has a
// folder for each time at which something was set aside, with partitions' folders in that.
// The node never reads or deletes any of it.
const SetAsideFolder = "set-aside"

// setAsideDir finds a free name for what this partition is to give up, and makes the folders above it.
func (d Dir) setAsideDir(now int64) (Dir, error) {
	all := d.Parent().child(SetAsideFolder)
	if err := all.Make(); err != nil {
		return all, err
	}
	times, err := d.FS.List(all.Path)
	if err != nil {
		return all, WrapError("listing", all.Path, err)
	}
	// Partitions share the folder of their second. One that comes twice in it takes the next free second.
	stamp := func(at int64) string { return time.UnixMilli(at).UTC().Format("2006-01-02T15-04-05Z") }
	target := all.child(stamp(now)).child(path.Base(d.Path))
	if _, err := d.FS.List(target.Path); !errors.Is(err, env.ErrNotExist) {
		for slices.ContainsFunc(times, func(e env.Entry) bool { return e.Name == stamp(now) }) {
			now += time.Second.Milliseconds()
		}
		target = all.child(stamp(now)).child(path.Base(d.Path))
	}
	return target, target.Parent().Make()
}

// MoveFileAside moves a file of the folder of all logs, if there is one, and returns the folder that it is then in.
func (d Dir) MoveFileAside(name string, now int64) (string, error) {
	file, err := d.FS.Open(d.Join(name))
	if errors.Is(err, env.ErrNotExist) {
		return "", nil
	} else if err != nil {
		return "", WrapError("opening", d.Join(name), err)
	}
	file.Release()
	target, err := d.child(name).setAsideDir(now)
	if err == nil {
		err = WrapError("moving", d.Join(name), d.FS.Rename(d.Join(name), target.Path))
	}
	if err != nil {
		return "", err
	}
	return target.Parent().Path, errors.Join(target.Parent().Sync(), d.Sync())
}

// WriteFileAside keeps bytes that belong to no one partition, and returns the folder that they are in. d is the folder of all logs.
func (d Dir) WriteFileAside(name string, content []byte, now int64) (string, error) {
	target, err := d.child(name).setAsideDir(now)
	if err == nil {
		err = codec.WriteEncoded(d.FS, d.Guard, target.Path, content)
	}
	if err != nil {
		return "", err
	}
	return target.Parent().Path, nil
}

func hasBytes(segments []Files) bool {
	return slices.ContainsFunc(segments, func(s Files) bool { return s.Size > 0 })
}

// MoveAside moves the whole folder, and returns where to. A folder without a batch stays.
func (d Dir) MoveAside(now int64) (string, error) {
	found, err := d.List()
	if err != nil || len(found.Swaps) == 0 && !hasBytes(found.Segments) {
		return "", err
	}
	target, err := d.setAsideDir(now)
	if err == nil {
		err = d.SyncUnsealed(found)
	}
	if err == nil {
		err = WrapError("moving", d.Path, d.FS.Rename(d.Path, target.Path))
	}
	if err != nil {
		return "", err
	}
	return target.Path, errors.Join(target.Parent().Sync(), d.Parent().Sync())
}

// CopyTailAside copies a tail that is about to be truncated, and returns where to: the
// first of the segments from the cut on, and the others whole. With the state at the
// cut, they make a log that the offline tools can read.
func (d Dir) CopyTailAside(segments []Files, cut IndexEntry, state *logstate.Snapshot, now int64) (string, error) {
	first, later := segments[0], segments[1:]
	if cut.Position == first.Size && !hasBytes(later) {
		return "", nil
	}
	target, err := d.setAsideDir(now)
	if err == nil {
		err = target.Make()
	}
	if err == nil {
		err = d.copySegment(first, cut.Position, target.File(cut.Offset, LogSuffix))
	}
	for _, s := range later {
		if err == nil {
			err = d.copySegment(s, 0, target.File(s.Base, LogSuffix))
		}
	}
	if err == nil {
		err = target.WriteSnapshot(state) // which syncs the folder
	}
	if err != nil {
		// The log still has the tail. Half a copy would only take up room at each try.
		return "", errors.Join(err, target.Destroy())
	}
	return target.Path, nil
}

// copySegment copies a segment from a position on, to the end of a file that need not exist.
func (d Dir) copySegment(s Files, from int64, name string) error {
	if from >= s.Size {
		return nil
	}
	to, err := d.FS.Create(name)
	if errors.Is(err, env.ErrExist) { // bytes that held no batch came before it
		to, err = d.FS.Open(name)
	}
	if err != nil {
		return WrapError("creating", name, err)
	}
	defer to.Release()
	end, err := to.Size()
	if err == nil {
		err = d.WithSegment(s.Base, func(file env.File) error { return CopyRange(to, end, file, from, s.Size-from) })
	}
	if err == nil {
		err = to.Sync()
	}
	return WrapError("copying to", name, err)
}
