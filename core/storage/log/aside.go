package log

import (
	"errors"
	"path"
	"slices"
	"time"

	"quipu/core/base/guard"
	"quipu/core/env"
)

// setAsideRule is the rule that a node destroys records only on a recorded decision, and
// moves aside what it merely cannot account for. Otherwise one wrong election, or one
// folder put back in the wrong place, has every good copy deleted to match.
var setAsideRule = guard.NewRule(35, "set-aside", "KAFKA-15605")

var markSetAside = guard.NewMark("log: records were set aside")

// AsideFolder is in the folder of all logs, so on the same file system. It has a folder
// for each time at which something was set aside, with partitions' folders in that.
// The node never reads or deletes any of it.
const AsideFolder = "set-aside"

// Disposal says what becomes of the batches that a log gives up.
type Disposal bool

// The disposals.
const (
	Delete   Disposal = false
	SetAside Disposal = true
)

// asideFor finds a place for what this log's folder is to give up, and makes the folders above it.
func (f folder) asideFor(now int64) (folder, error) {
	all := f.parent().child(AsideFolder)
	if err := all.make(); err != nil {
		return all, err
	}
	times, err := f.fs.List(all.path)
	if err != nil {
		return all, describe("listing", all.path, err)
	}
	// Logs share the folder of their second. One that comes twice in it takes the next free one.
	stamp := func(at int64) string { return time.UnixMilli(at).UTC().Format("2006-01-02T15-04-05Z") }
	place := all.child(stamp(now)).child(path.Base(f.path))
	if _, err := f.fs.List(place.path); !errors.Is(err, env.ErrNotExist) {
		for slices.ContainsFunc(times, func(e env.Entry) bool { return e.Name == stamp(now) }) {
			now += time.Second.Milliseconds()
		}
		place = all.child(stamp(now)).child(path.Base(f.path))
	}
	return place, place.parent().make()
}

// make makes the folder durably, if it is not there.
func (f folder) make() error {
	if err := f.fs.MakeFolder(f.path); err != nil {
		return describe("making", f.path, err)
	}
	return f.parent().sync()
}

// moveAside moves the whole folder, and returns where to. One without a batch stays.
func (f folder) moveAside(now int64) (string, error) {
	found, err := f.list()
	if err != nil || len(found.swaps) == 0 && !slices.ContainsFunc(found.segments, func(s stored) bool { return s.size > 0 }) {
		return "", err
	}
	place, err := f.asideFor(now)
	if err == nil {
		err = f.syncLatest(found)
	}
	if err == nil {
		err = describe("moving", f.path, f.fs.Rename(f.path, place.path))
	}
	if err != nil {
		return "", err
	}
	return place.path, errors.Join(place.parent().sync(), f.parent().sync())
}

// copyAside copies all that recovery is about to cut: the rest of the last segment, and
// the later ones. With the state at the cut, they make a log that the tools can read.
func (r *recovery) copyAside(last *segment, onDisk stored, later []stored) error {
	if last.End.Position == onDisk.size && !slices.ContainsFunc(later, func(s stored) bool { return s.size > 0 }) {
		return nil
	}
	place, err := r.f.asideFor(r.now)
	if err == nil {
		err = place.make()
	}
	if err == nil {
		err = r.f.copySegment(onDisk, last.End.Position, place.file(last.End.Offset, logSuffix))
	}
	for _, s := range later {
		if err == nil {
			err = r.f.copySegment(s, 0, place.file(s.base, logSuffix))
		}
	}
	if err == nil {
		err = place.writeSnapshot(r.state.snapshot()) // which syncs the folder
	}
	if err != nil {
		// The log still has it all. Half a copy would only take up room at each try.
		return errors.Join(err, place.destroy())
	}
	r.aside = place.path
	return nil
}

// copySegment copies a segment from a position on, to the end of a file that need not exist.
func (f folder) copySegment(s stored, from int64, name string) error {
	if from >= s.size {
		return nil
	}
	to, err := f.fs.Create(name)
	if errors.Is(err, env.ErrExist) { // bytes that held no batch came before it
		to, err = f.fs.Open(name)
	}
	if err != nil {
		return describe("creating", name, err)
	}
	defer to.Release()
	end, err := to.Size()
	if err == nil {
		err = f.with(s.base, func(file env.File) error { return copyRange(to, end, file, from, s.size-from) })
	}
	if err == nil {
		err = to.Sync()
	}
	return describe("copying to", name, err)
}

// reportAside names the place of what was set aside, if anything was.
func (l *Log) reportAside(place string) {
	if place != "" {
		l.store.guard.Reach(markSetAside)
		l.store.env.Log.Warn("set records aside: read them with quipu log dump, and delete the folder when they are not needed", "folder", place)
	}
}
