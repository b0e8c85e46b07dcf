package log

import (
	"cmp"
	"fmt"
	"maps"
	"path"
	"slices"

	"quipu/core/base/ids"
	"quipu/core/env"
	"quipu/core/storage/record"
)

// Folder is a log's files as a tool sees them, with no node in between. Its
// methods block, like a job.
type Folder struct {
	Path      string
	Topic     string
	Partition ids.Partition

	folder   folder
	progress progress
}

// Inventory is the logs that a tool has been pointed at.
type Inventory struct {
	// Logs is in order of topic and partition.
	Logs []*Folder
	// CheckpointErr says why the checkpoint cannot be used, if it cannot.
	CheckpointErr error

	root  folder
	saved saved
}

// Inspect finds the logs in a data folder or in one that was set aside, or the one
// log whose folder this is. It changes nothing.
func Inspect(fs env.FS, name string) (*Inventory, error) {
	root, only := locate(fs, name)
	v := &Inventory{root: root}
	if path.Base(root.path) == Root {
		if v.saved, v.CheckpointErr = readSaved(root); v.CheckpointErr != nil && !unusable(v.CheckpointErr) {
			return nil, v.CheckpointErr
		}
	}
	if only != "" {
		return v, v.addOne(only)
	}
	paths, err := root.listLogs()
	if err != nil {
		return nil, err
	}
	for _, p := range v.saved.logs {
		if paths[p.Partition] == "" && p.RecoveryPoint > 0 {
			paths[p.Partition] = root.join(folderName(p.Partition, p.Topic))
		}
	}
	for _, name := range slices.Sorted(maps.Values(paths)) {
		v.add(name)
	}
	slices.SortStableFunc(v.Logs, func(a, b *Folder) int {
		return cmp.Or(cmp.Compare(a.Topic, b.Topic), a.Partition.Compare(b.Partition))
	})
	return v, nil
}

// locate finds the folder of logs that a tool's argument means, and the one log if it is that.
func locate(fs env.FS, name string) (root folder, only string) {
	entries, _ := fs.List(name) // an error comes again when the folder is read
	has := func(wanted func(name string) bool) bool {
		return slices.ContainsFunc(entries, func(e env.Entry) bool { return wanted(e.Name) })
	}
	switch {
	case has(func(name string) bool { return name == Root || name == OuterCheckpoint }):
		return folder{fs: fs, path: path.Join(name, Root)}, ""
	case path.Base(name) == Root || has(func(name string) bool { _, _, ok := parseFolderName(name); return ok }):
		return folder{fs: fs, path: name}, ""
	}
	return folder{fs: fs, path: path.Dir(name)}, name
}

func (v *Inventory) addOne(name string) error {
	if path.Base(name) == AsideFolder {
		return fmt.Errorf("%s has a folder for each time that something was set aside: give one of those", name)
	}
	found, err := folder{fs: v.root.fs, path: name}.list()
	if _, _, named := parseFolderName(path.Base(name)); err == nil && !named && len(found.segments) == 0 {
		return fmt.Errorf("%s is neither a data folder nor a partition's folder", name)
	}
	v.add(name)
	return err
}

func (v *Inventory) add(name string) {
	p, topic, named := parseFolderName(path.Base(name))
	if !named {
		p, topic = ids.Partition{Index: -1}, path.Base(name)
	}
	// If nothing says where gaps may be, all are believed.
	saved := *cmp.Or(v.saved.logs[p], &progress{Partition: p, GapsBelow: MaxOffset})
	if v.CheckpointErr != nil {
		saved.GapsBelow = MaxOffset
	}
	if !saved.Discarded {
		v.Logs = append(v.Logs, &Folder{name, cmp.Or(saved.Topic, topic), p, folder{fs: v.root.fs, path: name}, saved})
	}
}

// RecordedDamage is the damage for which a node keeps the log out of service, or nil.
func (f *Folder) RecordedDamage() *Damage {
	if f.progress.Damage == (Damage{}) || f.progress.Recheck {
		return nil
	}
	return &f.progress.Damage
}

// Finding is something wrong with a log's files.
type Finding struct {
	Damage
	// NextOffset follows the last offset that is lost. It equals Offset if none is.
	NextOffset ids.Offset
	// TornTail says that this is only the unsynced end, which recovery will cut.
	TornTail bool

	// segment is the base of the segment that has to be rewritten, or NoOffset.
	segment ids.Offset
}

// Walk shows see every sound batch, with its file and position, and returns all
// that is wrong. After damage it goes on at the next batch that it can trust.
// The batch is valid only during the call, and an error from see ends the walk.
func (f *Folder) Walk(see func(b *record.Batch, file string, position int64) error) ([]Finding, error) {
	w, err := f.newWalk()
	for i := 0; err == nil && i < len(w.pieces) && !w.torn; i++ {
		err = w.segment(w.pieces[i], see)
	}
	return w.findings, err
}
