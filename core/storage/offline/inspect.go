package offline

import (
	"cmp"
	"fmt"
	"maps"
	"path"
	"slices"

	"quipu/core/base/ids"
	"quipu/core/env"
	"quipu/core/storage/checkpoint"
	"quipu/core/storage/datadir"
	"quipu/core/storage/recovery"
	"quipu/core/storage/segment"
	"quipu/core/storage/wal"
)

// Log is one partition's files.
type Log struct {
	Path      string
	Topic     string
	Partition ids.Partition

	// dir shows the folder with the write-ahead log's frames in it.
	dir   segment.Dir
	saved checkpoint.Entry
}

// Inventory is the logs that a tool has been pointed at.
type Inventory struct {
	// Logs is in order of topic and partition.
	Logs []*Log
	// CheckpointErr says why the checkpoint cannot be used, if it cannot.
	CheckpointErr error
	// WriteAheadErr says how the write-ahead log has lost data, if it has. Any log may then lack its end.
	WriteAheadErr error

	root   segment.Dir
	loaded checkpoint.Loaded
	// paths are the partitions' folders, and frames what the write-ahead log holds for them.
	paths  map[ids.Partition]string
	frames map[ids.Partition][]wal.Frame
	// replayed says that a repair has moved those to the segments.
	replayed bool
}

// Inspect finds the logs in a data folder or in one that was set aside, or the one
// log whose folder this is. It changes nothing.
func Inspect(fs env.FS, name string) (*Inventory, error) {
	root, onlyLog := findRoot(fs, name)
	v := &Inventory{root: root}
	// A running node may write over the frames between the checkpoint's reading and theirs, which looks like a loss.
	const tries = 3
	for try := 0; try == 0 || try < tries && v.WriteAheadErr != nil; try++ {
		if err := v.load(onlyLog == ""); err != nil {
			return nil, err
		}
	}
	if onlyLog != "" {
		return v, v.addOnlyLog(onlyLog)
	}
	paths := maps.Clone(v.paths)
	for _, e := range v.loaded.Logs {
		if paths[e.Partition] == "" && e.RecoveryPoint > 0 { // its folder is missing, which a walk reports
			paths[e.Partition] = root.Join(segment.DirName(e.Partition, e.Topic))
		}
	}
	for _, name := range slices.Sorted(maps.Values(paths)) {
		v.addLog(name)
	}
	slices.SortStableFunc(v.Logs, func(a, b *Log) int {
		return cmp.Or(cmp.Compare(a.Topic, b.Topic), a.Partition.Compare(b.Partition))
	})
	return v, nil
}

// load lists the partitions, and reads the checkpoint and the write-ahead log if they are in a data folder.
func (v *Inventory) load(allLogs bool) (err error) {
	inDataFolder := path.Base(v.root.Path) == datadir.LogsFolder
	if allLogs || inDataFolder {
		if v.paths, err = v.root.ListPartitions(); err != nil || !inDataFolder {
			return err
		}
		if v.loaded, v.CheckpointErr = checkpoint.Load(v.root); v.CheckpointErr != nil && !segment.IsMissingOrDamaged(v.CheckpointErr) {
			return v.CheckpointErr
		}
	}
	v.frames, v.WriteAheadErr = map[ids.Partition][]wal.Frame{}, nil
	w, err := recovery.ReadWriteAhead(v.root, &v.loaded, v.paths, func(f *wal.Frame) { v.frames[f.Partition] = append(v.frames[f.Partition], f.Keep()) })
	if w.Close(); w.Lost != "" {
		v.WriteAheadErr = fmt.Errorf("%s has lost data, so any log may lack its last records: %s", v.root.Join(wal.FileName), w.Lost)
	}
	return err
}

// findRoot finds the folder of logs that a tool's argument means, and the one log if it names one.
func findRoot(fs env.FS, name string) (root segment.Dir, onlyLog string) {
	entries, _ := fs.List(name) // an error comes again when the folder is read
	has := func(wanted func(name string) bool) bool {
		return slices.ContainsFunc(entries, func(e env.Entry) bool { return wanted(e.Name) })
	}
	switch {
	case has(func(name string) bool { return name == datadir.LogsFolder || name == checkpoint.OuterFile }):
		return segment.Dir{FS: fs, Path: path.Join(name, datadir.LogsFolder)}, ""
	case path.Base(name) == datadir.LogsFolder || has(isPartitionDir):
		return segment.Dir{FS: fs, Path: name}, ""
	}
	return segment.Dir{FS: fs, Path: path.Dir(name)}, name
}

func isPartitionDir(name string) bool {
	_, _, ok := segment.ParseDirName(name)
	return ok
}

func (v *Inventory) addOnlyLog(name string) error {
	if path.Base(name) == segment.SetAsideFolder {
		return fmt.Errorf("%s has a folder for each time that something was set aside: give one of those", name)
	}
	found, err := segment.Dir{FS: v.root.FS, Path: name}.List()
	if err == nil && !isPartitionDir(path.Base(name)) && len(found.Segments) == 0 {
		return fmt.Errorf("%s is neither a data folder nor a partition's folder", name)
	}
	v.addLog(name)
	return err
}

func (v *Inventory) addLog(name string) {
	p, topic, named := segment.ParseDirName(path.Base(name))
	if !named {
		p, topic = ids.Partition{Index: -1}, path.Base(name)
	}
	// If no checkpoint says where gaps may be, all gaps are believed.
	saved := *cmp.Or(v.loaded.Logs[p], &checkpoint.Entry{Partition: p, GapsBelow: segment.MaxOffset})
	if v.CheckpointErr != nil {
		saved.GapsBelow = segment.MaxOffset
	}
	if !saved.Discarded {
		v.Logs = append(v.Logs, &Log{name, cmp.Or(saved.Topic, topic), p, segment.Dir{FS: wal.Overlay{FS: v.root.FS, Folder: name, Frames: v.frames[p]}, Path: name}, saved})
	}
}

// SyncedEndOffset follows the last record that the log is known to have synced.
func (l *Log) SyncedEndOffset() ids.Offset { return l.saved.RecoveryPoint }

// RecordedDamage is the damage for which a node keeps the log out of service, or nil.
func (l *Log) RecordedDamage() *segment.Damage {
	if !l.saved.Damaged() || l.saved.Recheck {
		return nil
	}
	return &l.saved.Damage
}
