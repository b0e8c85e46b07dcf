package log

import (
	"time"

	"quipu/core/base/guard"
	"quipu/core/base/ids"
	"quipu/core/env"
	"quipu/core/storage/recovery"
	"quipu/core/storage/segment"
	"quipu/core/storage/wal"
)

const (
	// flushInterval is how long a segment stays unsynced at most, while the write-ahead log has room.
	// Linux has written its pages out by then, so the fsync adds little, and tells whether that failed.
	flushInterval = time.Minute
	// flushRetryDelay follows a round that has made no room, or a failure to create the file.
	flushRetryDelay = time.Second
	// maxFlushing is how many logs a round syncs at a time. It leaves the disk to appends.
	maxFlushing = 8
)

var markFlushRound = guard.NewMark("log: segments are synced to make room in the write-ahead log")

// writeAhead is the log manager's side of the write-ahead log. It creates the file, and makes
// room in it by rounds: each log with live frames syncs its segments, and then the checkpoint is saved.
type writeAhead struct {
	*wal.Log
	manager *Manager
	// enabled says that the data folder's format allows a write-ahead log.
	enabled, creating bool
	// abandoned says that the file was removed or emptied under the running node. It takes no more frames.
	abandoned bool
	// afterCreating, unless nil, goes on with a shutdown.
	afterCreating func()

	// inRound holds until the round's checkpoint is saved. toFlush are the partitions that it has
	// yet to begin, and flushing counts those under way.
	inRound  bool
	toFlush  []ids.Partition
	flushing int
	// timer begins the next round. retrying says that none may begin sooner.
	timer    env.Timer
	retrying bool
}

// EnableWriteAheadLog lets the manager use a write-ahead log. Call it, before Load or at any time
// after, once the data folder has a format that keeps out the releases which would not replay it.
func (m *Manager) EnableWriteAheadLog() {
	if w := &m.writeAhead; !w.enabled {
		if w.enabled = true; m.loaded {
			w.create()
		}
	}
}

func (w *writeAhead) create() {
	m := w.manager
	if !w.enabled || w.InUse() || m.closing {
		return
	}
	w.creating = true
	id, capacity := m.env.Rand.Uint64(), wal.Capacity(m.config.WriteAheadBytes, m.space.total)
	var created wal.Contents
	setAsideIn, now := "", m.env.Clock.Wall()
	m.runJob(func(root segment.Dir) (err error) {
		created, setAsideIn, err = recovery.CreateWriteAhead(root, id, capacity, now)
		return err
	}, func(err error) {
		w.creating = false
		w.Use(created)
		m.reportWriteAhead(&recovery.WriteAhead{SetAsideIn: setAsideIn})
		switch {
		case w.afterCreating != nil:
			w.afterCreating()
		case err != nil:
			m.env.Log.Warn("could not create the write-ahead log, so each partition syncs alone until that works", "error", err)
			m.tasks.setTimer(&w.timer, 10*flushRetryDelay, w.create)
		default:
			w.maybeBeginRound() // for its checkpoint, which must name the file before any frame counts
		}
	})
}

// abandon has the segments synced at once, and a new file made. Writes to a file that was removed
// go on succeeding, so a power cut at any later time would take the records that were only there.
func (w *writeAhead) abandon() {
	if !w.abandoned {
		w.abandoned = true
		w.manager.env.Log.Warn("the write-ahead log was removed or emptied while the node ran, so all partitions are synced now, and a new one is made. "+
			"Never remove it: after a power cut it has the only copy of recent records", "file", wal.Path)
		w.maybeBeginRound()
	}
}

// replace follows the last round of an abandoned file.
func (w *writeAhead) replace() {
	m := w.manager
	stopTimer(&w.timer)
	w.Close()
	w.Use(wal.Contents{})
	w.inRound = true
	// If this save fails, a crash before the next reports the file as lost, which is on the safe side.
	m.checkpointer.request(func(error) {
		w.Log, w.abandoned, w.inRound = wal.NewLog(m.env, m.guard, w), false, false
		w.create()
	})
}

// RecordSynced implements [wal.Owner].
func (w *writeAhead) RecordSynced(id uint64, synced wal.LSN) {
	w.manager.points.writeAhead.WriteSynced(id, synced)
}

// BlockEnded implements [wal.Owner].
func (w *writeAhead) BlockEnded(err error) {
	m := w.manager
	if err != nil {
		m.env.Log.Warn("the write-ahead log failed, so each partition syncs alone for a moment", "error", err)
		m.space.measure()
	} else {
		m.points.syncLater()
		m.checkpointer.saveLater()
	}
	w.maybeBeginRound()
}

func (w *writeAhead) maybeBeginRound() {
	switch {
	case w.inRound || w.retrying || w.manager.closing:
	case w.abandoned && w.Empty() && !w.Busy():
		w.replace()
	case w.abandoned || w.NeedsRoom():
		w.beginRound()
	case w.timer == nil && !w.Empty():
		w.manager.tasks.setTimer(&w.timer, flushInterval, w.beginRound)
	}
}

func (w *writeAhead) beginRound() {
	stopTimer(&w.timer)
	if w.inRound, w.toFlush = true, w.Partitions(); len(w.toFlush) > 0 {
		w.manager.guard.Cover(markFlushRound)
	}
	w.flushMore()
}

func (w *writeAhead) flushMore() {
	m := w.manager
	for ; len(w.toFlush) > 0 && w.flushing < maxFlushing && !m.closing; w.toFlush = w.toFlush[1:] {
		if l := m.logs[w.toFlush[0]]; l != nil && l.frames.flush(w.flushEnded) {
			w.flushing++
		}
	}
	if w.flushing > 0 || m.closing {
		return
	}
	before, start := w.SavedStart(), w.State().Start
	if start == before {
		w.endRound(false)
		return
	}
	m.checkpointer.request(func(err error) { w.endRound(err == nil) })
}

func (w *writeAhead) flushEnded() {
	w.manager.env.Clock.Soon(func() {
		w.flushing--
		w.flushMore()
	})
}

// endRound lets the next round begin at once, unless this one made no room: a log that is out of service keeps its frames.
func (w *writeAhead) endRound(madeRoom bool) {
	if w.inRound, w.toFlush, w.retrying = false, nil, !madeRoom; madeRoom {
		w.maybeBeginRound()
		return
	}
	w.manager.tasks.setTimer(&w.timer, flushRetryDelay, func() {
		w.retrying = false
		w.maybeBeginRound()
	})
}

// close is for when all logs are closed. It saves the last checkpoint. If every segment
// is synced, that names no write-ahead log, and the folder is whole without the file.
func (w *writeAhead) close(done func(error)) {
	if stopTimer(&w.timer); w.creating {
		w.afterCreating = func() { w.close(done) }
		return
	}
	file, idle := w.File, w.Empty() && !w.abandoned
	if w.Empty() {
		w.Use(wal.Contents{})
	}
	w.manager.runJob(func(segment.Dir) error {
		if idle {
			file.MarkIdle()
		}
		file.Close()
		return nil
	}, func(error) { w.manager.checkpointer.request(done) })
}
