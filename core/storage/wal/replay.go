package wal

import (
	"errors"
	"slices"

	"quipu/core/base/guard"
	"quipu/core/base/ids"
	"quipu/core/env"
	"quipu/core/storage/segment"
)

var markReplayed = guard.NewMark("log: frames of the write-ahead log are replayed")

// Replay writes a partition's frames to the segments in its folder, making whatever is missing. It
// syncs nothing. It returns the offset from which it has written, or segment.MaxOffset.
//
// It writes also what seems to be there already, since after a failed fsync the kernel shows
// bytes that it will never write. It skips a frame that has gone bad, or whose block had
// failed. If the segment lacks those bytes too, recovery will find that.
func (f File) Replay(d segment.Dir, refs []Ref) (from ids.Offset, err error) {
	from = segment.MaxOffset
	if len(refs) == 0 {
		return from, nil
	}
	d.Guard.Cover(markReplayed)
	// run is the frames that follow one another in a segment, to be written at once.
	var run Frame
	var raw []byte
	for _, ref := range refs {
		raw = append(raw[:0], make([]byte, ref.size)...)
		if err := f.read(ref.at, raw); err != nil {
			return from, err
		}
		frame, size := parseFrame(raw, ref.at)
		if size == 0 {
			continue
		}
		from = min(from, frame.From)
		if frame.Base != run.Base || frame.Position != run.Position+int64(len(run.Batches)) || len(run.Batches) >= segment.LongRead {
			if err := writeToSegment(d, &run); err != nil {
				return from, err
			}
			run = Frame{Base: frame.Base, Position: frame.Position, Batches: run.Batches[:0]}
		}
		run.Batches = append(run.Batches, frame.Batches...)
	}
	return from, writeToSegment(d, &run)
}

func writeToSegment(d segment.Dir, f *Frame) error {
	if len(f.Batches) == 0 {
		return nil
	}
	name := d.File(f.Base, segment.LogSuffix)
	file, err := d.FS.Open(name)
	if errors.Is(err, env.ErrNotExist) {
		if err = d.FS.MakeFolder(d.Path); err == nil {
			file, err = d.FS.Create(name)
		}
	}
	if err == nil {
		defer file.Release()
		var skip bool
		if skip, err = wouldHideAHole(d, file, f); err == nil && !skip {
			err = file.WriteAt(f.Position, f.Batches)
		}
	}
	return segment.WrapError("replaying the write-ahead log into", name, err)
}

// wouldHideAHole reports that a frame lies past the end of a segment which recovery may not read through,
// since it has an index or a later snapshot. Its write would give a file that was cut short the size that
// recovery expects. In any other segment recovery finds the hole, and a repair keeps the batches after it.
func wouldHideAHole(d segment.Dir, file env.File, f *Frame) (bool, error) {
	if size, err := file.Size(); err != nil || size >= f.Position {
		return false, err
	}
	found, err := d.List()
	return slices.ContainsFunc(found.Segments, func(s segment.Files) bool {
		return s.Base == f.Base && s.HasIndex || s.Base > f.Base && s.HasSnapshot
	}), err
}

// ReplayAndSync is Replay for a log that will not be recovered now. The frames can then be released.
func (f File) ReplayAndSync(d segment.Dir, refs []Ref) error {
	from, err := f.Replay(d, refs)
	if err != nil || from == segment.MaxOffset {
		return err
	}
	found, err := d.List()
	for i, s := range found.Segments {
		if err == nil && s.HasLog && (i+1 == len(found.Segments) || found.Segments[i+1].Base > from) {
			err = d.SyncSegment(s.Base, nil)
		}
	}
	if err != nil {
		return err
	}
	return errors.Join(d.Sync(), d.Parent().Sync())
}
