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
	// PutBack says that this is the file which an earlier startup found to be lost. Only the logs that await its frames get them.
	PutBack bool

	root   segment.Dir
	loaded *checkpoint.Loaded
	dirs   map[ids.Partition]string
}

// ReadWriteAhead scans the write-ahead log, and changes no file. It raises the recovery points in loaded
// by the live frames, and adds the folders that replay will make to dirs. visit may be nil.
// The caller must close the result, unless there is an error.
func ReadWriteAhead(root segment.Dir, loaded *checkpoint.Loaded, dirs map[ids.Partition]string, visit func(*wal.Frame)) (*WriteAhead, error) {
	w, state := &WriteAhead{root: root, loaded: loaded, dirs: dirs}, loaded.WriteAhead
	if lost := loaded.LostWriteAhead; lost.Capacity > 0 {
		header, err := wal.ReadHeader(root)
		if err != nil {
			return w, err
		}
		if w.PutBack = header.ID == lost.ID; w.PutBack {
			state = lost
		}
	}
	var err error
	w.Found, err = wal.Scan(root, state, func(f *wal.Frame) {
		if !w.replays(f.Partition) {
			return
		}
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
	if w.PutBack {
		// The first loss is on record already, and a log that this copy does not complete stays damaged.
		if w.Lost, w.Torn = "", nil; loaded.WriteAhead.Capacity > 0 {
			w.Lost = "an earlier one has been put in its place"
		}
	}
	return w, err
}

func (w *WriteAhead) replays(p ids.Partition) bool {
	return !w.PutBack || w.loaded.Logs[p] != nil && w.loaded.Logs[p].AwaitsFrames
}

// CreateWriteAhead is [wal.Create], but first sets aside an old file that may hold records. It returns the folder that that is then in.
func CreateWriteAhead(root segment.Dir, id uint64, capacity, now int64) (c wal.Contents, setAsideIn string, err error) {
	header, err := wal.ReadHeader(root)
	if err == nil && header.MayHoldRecords {
		setAsideIn, err = root.MoveFileAside(wal.FileName, now)
	}
	if err == nil {
		c, err = wal.Create(root, id, capacity)
	}
	return c, setAsideIn, err
}

// Settle makes what was found safe to build on, and puts it into the loaded checkpoint, which
// is to be saved next. A sound write-ahead log stays in use, and each log replays its own frames.
func (w *WriteAhead) Settle(now int64) (err error) {
	switch {
	case w.Lost != "" || w.PutBack:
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

// giveUp saves what it can of a write-ahead log that has lost blocks or was put back, and sets the file aside.
func (w *WriteAhead) giveUp(now int64) (err error) {
	for _, p := range slices.SortedFunc(maps.Keys(w.dirs), ids.Partition.Compare) {
		d := segment.Dir{FS: w.root.FS, Guard: w.root.Guard, Path: w.dirs[p]}
		if w.replays(p) {
			err = w.ReplayAndSync(d, w.Refs(p))
		}
		if err == nil && w.Lost != "" {
			err = syncWithoutFrames(d, w.loaded.WriteAhead.Capacity)
		}
		if err != nil {
			return err
		}
	}
	if w.Lost != "" {
		w.recordLoss()
	}
	w.Close()
	w.Contents = wal.Contents{}
	w.SetAsideIn, err = w.root.MoveFileAside(wal.FileName, now)
	return err
}

// recordLoss puts into the checkpoint that any log may lack its end, and what to replay if the file is put back.
func (w *WriteAhead) recordLoss() {
	w.root.Guard.Cover(markWriteAheadLost)
	if w.root.Guard.Enabled(missingWALIsLoss) && !slices.Contains(w.loaded.Caching, ids.AllTopics) {
		w.loaded.Caching = append(w.loaded.Caching, ids.AllTopics)
	}
	w.loaded.LostWriteAhead = w.loaded.WriteAhead
	for _, e := range w.loaded.Logs {
		e.AwaitsFrames = e.RecoveryPoint > 0
	}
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
