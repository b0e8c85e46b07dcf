package recovery

import (
	"cmp"
	"errors"
	"maps"
	"slices"

	"quipu/core/base/guard"
	"quipu/core/base/ids"
	"quipu/core/env"
	"quipu/core/storage/checkpoint"
	"quipu/core/storage/segment"
	"quipu/core/storage/wal"
)

// missingWALIsLoss: a write-ahead log that is missing, short, damaged or an older copy counts as lost data
// on every replica of the node. It alone knew which logs had records in it, and each of those looks whole without them.
var missingWALIsLoss = guard.NewRule(46, "missing-wal-is-loss", "apache/bookkeeper#544")

var markWriteAheadLost = guard.NewMark("log: the write-ahead log has lost synced blocks")

// WriteAhead is the node's write-ahead log at startup, before any log is recovered.
type WriteAhead struct {
	wal.Found
	// SetAsideIn is the folder to which Settle has moved the file, or copied its torn end.
	SetAsideIn string

	root   segment.Dir
	loaded *checkpoint.Loaded
	dirs   map[ids.Partition]string
}

// ReadWriteAhead scans the write-ahead log, and changes no file. It raises the recovery points in loaded
// by the live frames, and adds the folders that replay will make to dirs. visit may be nil.
// The caller must close the result, unless there is an error.
func ReadWriteAhead(root segment.Dir, loaded *checkpoint.Loaded, dirs map[ids.Partition]string, visit func(*wal.Frame)) (*WriteAhead, error) {
	found, err := wal.Scan(root, loaded.WriteAhead, func(f *wal.Frame) {
		e := loaded.Logs[f.Partition]
		if e == nil {
			e = &checkpoint.Entry{Partition: f.Partition}
			loaded.Logs[f.Partition] = e
		}
		if e.Topic = cmp.Or(e.Topic, f.Topic); dirs[f.Partition] == "" {
			dirs[f.Partition] = root.Join(segment.DirName(f.Partition, e.Topic))
		}
		// A frame that follows a large append says nothing of whether that was synced.
		if f.From <= e.RecoveryPoint && e.RecoveryPoint < f.Next {
			e.RaiseRecoveryPoint(new(checkpoint.PointAfter(f)))
			e.HighWatermark = max(e.HighWatermark, f.HighWatermark)
		}
		if visit != nil {
			visit(f)
		}
	})
	return &WriteAhead{Found: found, root: root, loaded: loaded, dirs: dirs}, err
}

// Settle makes what was found safe to build on, and puts it into the loaded checkpoint, which
// is to be saved next. A sound write-ahead log stays in use, and each log replays its own frames.
func (w *WriteAhead) Settle(now int64) (err error) {
	switch {
	case w.Lost != "":
		err = w.giveUp(now)
	case w.loaded.Missing && !w.InUse():
		// Without a checkpoint, nothing says which of the frames are live.
		w.SetAsideIn, err = w.root.MoveFileAside(wal.FileName, now)
	case w.InUse():
		if w.Torn != nil {
			// The block may have been synced just before the power failed, and been damaged since.
			w.SetAsideIn, err = w.root.WriteFileAside(wal.FileName+".torn", w.Torn, now)
		}
		if err == nil || errors.Is(err, env.ErrNoSpace) {
			err = w.Confirm(w.root.Guard)
		}
	}
	w.loaded.WriteAhead = w.State()
	return err
}

// giveUp saves what it can of a write-ahead log that has lost blocks, and sets the file aside.
func (w *WriteAhead) giveUp(now int64) (err error) {
	w.root.Guard.Cover(markWriteAheadLost)
	for _, p := range slices.SortedFunc(maps.Keys(w.dirs), ids.Partition.Compare) {
		d := segment.Dir{FS: w.root.FS, Guard: w.root.Guard, Path: w.dirs[p]}
		if err := w.ReplayAndSync(d, w.Refs(p)); err != nil {
			return err
		}
		if err := syncWithoutFrames(d, w.loaded.WriteAhead.Capacity); err != nil {
			return err
		}
	}
	if w.root.Guard.Enabled(missingWALIsLoss) && !slices.Contains(w.loaded.Caching, ids.AllTopics) {
		w.loaded.Caching = append(w.loaded.Caching, ids.AllTopics)
	}
	w.Close()
	w.Contents = wal.Contents{}
	w.SetAsideIn, err = w.root.MoveFileAside(wal.FileName, now)
	return err
}

// syncWithoutFrames makes durable what the page cache still holds of the lost frames, of which there
// were at most that many bytes. They are written again first, for the reason given at [Unconfirmed].
func syncWithoutFrames(d segment.Dir, bytes int64) error {
	found, err := d.List()
	if err != nil || len(found.Segments) == 0 {
		return err
	}
	var runs []Unconfirmed
	for _, s := range slices.Backward(found.Segments) {
		if s.Size > 0 {
			runs = append(runs, Unconfirmed{s.Base, max(s.Size-bytes, 0), s.Size})
		}
		if s.HasSnapshot {
			break
		}
	}
	if err := Rewrite(d, runs, false); err != nil {
		return err
	}
	return d.SyncUnsealed(found)
}
