package log

import (
	"slices"

	"quipu/core/base/guard"
	"quipu/core/base/ids"
	"quipu/core/storage/checkpoint"
	"quipu/core/storage/segment"
	"quipu/core/storage/wal"
)

var (
	markFrameWaits = guard.NewMark("log: a small append waits for the fsync of a large one")
	markSalvaged   = guard.NewMark("log: frames are saved for a log that is out of service")
)

// frames is one log's share of the write-ahead log. It copies small writes there, and
// raises the recovery point when they are synced.
//
// The log counts each frame as in flight until then. So a truncation waits for it,
// and no fsync can vouch for batches that took the place of those which it covered.
type frames struct {
	log *Log
	// pending are the frames past the recovery point, oldest first.
	pending []pendingFrame
}

type pendingFrame struct {
	at    wal.LSN
	from  ids.Offset
	point checkpoint.Point
}

// append copies a finished write to the write-ahead log, and reports whether that took it.
// from is where the log ended before.
func (f *frames) append(job *writeJob, from ids.Offset) bool {
	l, w := f.log, &f.log.manager.writeAhead
	if l.lifecycle.failure != nil || l.usesWriteCaching() || w.abandoned || !w.HasRoom(len(job.parts), job.bytes) {
		return false
	}
	frame, buffers := wal.Frame{Partition: l.partition, Next: from, BusyFollower: job.busyFollower}, job.buffers
	if !l.syncer.dirIsDurable {
		frame.Topic = l.topic
	}
	for i := range job.parts {
		p := &job.parts[i]
		frame.Base, frame.Position, frame.From, frame.Next = p.base, p.position, frame.Next, p.after.End.Offset
		frame.HighWatermark, frame.HeaderHash, frame.LeaderEpoch = l.HighWatermark(), p.after.HeaderHash, l.EpochForOffset(frame.Next-1)
		l.lifecycle.inFlight++
		f.pending = append(f.pending, pendingFrame{w.Append(&frame, buffers[:p.buffers], f), frame.From, checkpoint.PointAfter(&frame)})
		buffers = buffers[p.buffers:]
	}
	return true
}

// Complete implements [wal.Waiter]. The segment has the bytes too, so after an error the log only has to sync that.
func (f *frames) Complete(err error) {
	l := f.log
	if err == nil {
		f.raiseRecoveryPoint()
		l.maybeAdvanceLogEndOffset()
	} else if n := len(f.pending); n > 0 {
		l.syncer.noteUnframed(f.pending[n-1].point.RecoveryPoint)
		f.pending = nil
	}
	l.lifecycle.endWait()
}

// raiseRecoveryPoint takes the recovery point over the synced frames that follow it. A frame
// after a large append has to wait for that one's fsync, or a power cut could leave a hole before it.
func (f *frames) raiseRecoveryPoint() {
	l, n := f.log, 0
	for ; n < len(f.pending); n++ {
		next := &f.pending[n]
		if next.point.RecoveryPoint <= l.RecoveryPoint() {
			continue
		}
		if next.at >= l.manager.writeAhead.Synced() {
			break
		}
		if next.from > l.RecoveryPoint() {
			l.manager.guard.Cover(markFrameWaits)
			break
		}
		l.entry.RaiseRecoveryPoint(&next.point)
		l.manager.points.writeLater(l)
	}
	f.pending = slices.Delete(f.pending, 0, n)
}

// live lists the frames whose segments are not synced yet.
func (f *frames) live() []wal.Ref { return f.log.manager.writeAhead.Refs(f.log.partition) }

// release gives up the frames up to an offset.
func (f *frames) release(upTo ids.Offset) { f.log.manager.writeAhead.Release(f.log.partition, upTo) }

// flush has the segments synced, and calls done when that has ended, well or not. It reports false,
// and does nothing, if there is no need, or the log is on its way to a recovery, which will see to it.
func (f *frames) flush(done func()) (started bool) {
	switch l := f.log; {
	case len(f.live()) == 0 || l.lifecycle.closed:
		return false
	case l.Ready():
		l.syncer.flush(done)
	case l.lifecycle.failure != nil && l.entry.Damaged():
		l.lifecycle.runExclusive(func() { f.salvage(func(error) { done() }) })
	default:
		return false
	}
	return true
}

// salvage puts the frames of a log that will not be recovered into its segments, durably, and releases
// them. Its files may be the only copy, for an operator to repair or read. It is exclusive work.
func (f *frames) salvage(done func(error)) {
	l, file, refs := f.log, f.log.manager.writeAhead.File, f.live()
	if len(refs) == 0 {
		done(nil)
		return
	}
	l.manager.guard.Cover(markSalvaged)
	l.lifecycle.runJob(func(d segment.Dir) error { return file.ReplayAndSync(d, refs) }, func(err error) {
		if err == nil {
			// The next recovery may end below these frames, and must not serve before they are void on disk.
			l.loader.checkpointAhead = true
			f.release(MaxOffset)
		}
		done(err)
	})
}
