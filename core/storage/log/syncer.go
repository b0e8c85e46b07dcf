package log

import (
	"errors"
	"time"

	"quipu/core/base/ids"
	"quipu/core/env"
	"quipu/core/storage/checkpoint"
	"quipu/core/storage/recovery"
	"quipu/core/storage/segment"
)

const (
	// A running log saves a mid-segment snapshot once saveSnapshotBytes have followed the
	// last for saveSnapshotDelay. Without one, recovery after a crash would read every log's
	// last segment: for many logs, all that they hold. Linux writes pages out after the
	// same time, so the fsync adds little.
	saveSnapshotBytes = 1 << 20
	saveSnapshotDelay = 30 * time.Second
	// shutdownSnapshotBytes is how much of a segment is quicker to replay at the next
	// startup than to save a mid-segment snapshot for.
	shutdownSnapshotBytes = 64 << 10
	// maxRewriting is how many logs rewrite their unconfirmed bytes at a time. It bounds
	// their buffers, and leaves the disk to appends.
	maxRewriting = 4
)

// syncer syncs a log's own segments, one job at a time, beside the writer: at once for what
// the write-ahead log has not taken, and later for the rest, so that its frames can be released.
// A job takes all that is written when it starts: that is group commit.
// It also seals closed segments, since their index and snapshot must follow their fsync.
type syncer struct {
	log     *Log
	running bool
	// flushed is how far the segments are synced. From there up to the recovery point, only frames are.
	flushed ids.Offset
	// unframed follows the last write that is not in the write-ahead log.
	unframed ids.Offset
	// wanted is an offset below which the segments are to be synced in any case. afterFlush,
	// unless nil, is called once they are synced up to flushTarget, or the log has stopped serving.
	wanted, flushTarget ids.Offset
	afterFlush          func()
	// flushTimer is for the background fsync under write.caching. It runs only while something is unsynced.
	flushTimer env.Timer
	// unsealed are the closed segments that still need their fsync, their index and
	// the snapshot after them.
	unsealed []segment.Closed
	// sealBlocked says that the disk had no room for those. The next retention check tries again.
	sealBlocked bool
	// hasNewFiles says that a segment's name may not be durable, and dirIsDurable that
	// the folder's own name is.
	hasNewFiles, dirIsDurable bool
	// savedSnapshot is the last mid-segment snapshot that was written to disk. snapshotTimer
	// runs while much follows it, and snapshotDue says that the timer has run out.
	savedSnapshot *segment.MidSnapshot
	snapshotTimer env.Timer
	snapshotDue   bool
	// unconfirmed is what recovery has left to be written again before any fsync.
	unconfirmed []recovery.Unconfirmed
	// failed says that an fsync has failed since the last recovery.
	failed bool
	// job is used again, so that a steady stream of fsyncs allocates nothing.
	job *syncJob
}

// syncJob is the input and the result of one job.
type syncJob struct {
	segments []unsyncedSegment
	syncDir  bool
	// seals are closed segments' indexes, each with the snapshot that follows it.
	seals       []segment.MidSnapshot
	midSnapshot *segment.MidSnapshot
	// point is the new recovery point, if there are any segments.
	point checkpoint.PointWriter
	// sealed is the result: how many of the seals there was room for.
	sealed int
	err    error

	// Method values, made once.
	jobFunc  func(env.FS)
	doneFunc func()
}

type unsyncedSegment struct {
	base ids.Offset
	file env.File // nil if it is not open
}

// maybeSync starts a job if there is reason to. It is called whenever any of the log's work ends.
func (y *syncer) maybeSync() {
	l := y.log
	if y.running {
		return
	}
	if len(y.unconfirmed) > 0 {
		y.rewriteUnconfirmed()
		return
	}
	unsynced := int64(l.offsets.written - l.RecoveryPoint())
	all := y.unframed > l.RecoveryPoint() && (!l.usesWriteCaching() || unsynced >= l.config.FlushMessages) ||
		min(y.wanted, l.offsets.written) > y.flushed ||
		y.snapshotDue && y.snapshotToSave() != nil
	if all || y.countSealable() > 0 {
		y.startSync(all)
	}
}

// syncUpTo has all below an offset synced.
func (y *syncer) syncUpTo(offset ids.Offset) {
	y.wanted = max(y.wanted, offset)
	y.maybeSync()
}

func (y *syncer) noteUnframed(end ids.Offset) { y.unframed = max(y.unframed, end) }

// flush has the segments synced as far as they are written, and then calls done.
func (y *syncer) flush(done func()) {
	y.flushTarget, y.afterFlush = y.log.offsets.written, done
	if y.syncUpTo(y.flushTarget); y.flushed >= y.flushTarget {
		y.log.frames.release(y.flushed)
		y.endFlush()
	}
}

func (y *syncer) endFlush() {
	if done := y.afterFlush; done != nil {
		y.afterFlush = nil
		done()
	}
}

// flushExclusively queues the exclusive work that syncs the segments, if wanted says so by then.
// Unless the log fails in it, no frame is live afterwards.
func (y *syncer) flushExclusively(wanted func() bool, startSync func()) {
	y.log.lifecycle.runExclusive(func() {
		if wanted() && len(y.unconfirmed) > 0 {
			y.rewriteUnconfirmed()
		}
	})
	y.log.lifecycle.runExclusive(func() {
		if wanted() {
			startSync()
		}
	})
}

// syncForShutdown syncs everything, and leaves a mid-segment snapshot for the next startup.
func (y *syncer) syncForShutdown() {
	l := y.log
	if l.writer.bytesSinceMidSnapshot() > shutdownSnapshotBytes {
		l.writer.takeMidSnapshot()
	}
	if mid := l.writer.latestMidSnapshot(); l.offsets.written > y.flushed || len(y.unsealed) > 0 || mid != nil && mid != y.savedSnapshot {
		y.startSync(true)
	}
}

// startSync syncs all that is written, or only the closed segments.
func (y *syncer) startSync(all bool) {
	l := y.log
	y.running = true
	if !y.dirIsDurable {
		l.lifecycle.awaitShared(&l.manager.rootSync, func(err error) {
			if y.dirIsDurable = err == nil; y.dirIsDurable && l.lifecycle.failure == nil {
				y.startSync(all)
			} else {
				y.completeSync(nil, err)
			}
		})
		return
	}
	y.prepareJob(all)
	l.lifecycle.inFlight++
	l.manager.env.Disk.Run(y.job.jobFunc, y.job.doneFunc)
}

func (y *syncer) resetJob() *syncJob {
	if l := y.log; y.job == nil {
		job := new(syncJob)
		job.jobFunc = func(fs env.FS) { job.err = job.run(l.dir(fs)) }
		job.doneFunc = func() {
			l.syncer.completeSync(job, job.err)
			l.lifecycle.endWait()
		}
		y.job = job
	}
	*y.job = syncJob{segments: emptied(y.job.segments), jobFunc: y.job.jobFunc, doneFunc: y.job.doneFunc}
	return y.job
}

func (y *syncer) prepareJob(all bool) {
	l, job := y.log, y.resetJob()
	job.syncDir, y.hasNewFiles = y.hasNewFiles, false
	var upTo ids.Offset
	for _, c := range y.unsealed[:y.countSealable()] {
		job.seals = append(job.seals, segment.MidSnapshot{Index: c.Segment.Index(), State: c.State})
		upTo = c.State.Offset
	}
	if all {
		upTo = l.offsets.written
		if mid := y.snapshotToSave(); mid != nil {
			job.midSnapshot, y.savedSnapshot, y.snapshotDue = mid, mid, false
		}
	}
	var last segment.Summary
	for _, s := range l.segments[max(segment.Find(l.segments, y.flushed), 0):] {
		if s.Base() >= upTo || y.flushed >= upTo {
			break
		}
		job.segments, last = append(job.segments, unsyncedSegment{s.Base(), s.RetainFile()}), s.Written()
	}
	if len(job.segments) > 0 {
		job.point = l.manager.points.newWriter(l)
		job.point.RecoveryPoint, job.point.HeaderHash, job.point.SyncedEpochPlusOne = last.End.Offset, last.HeaderHash, l.EpochForOffset(last.End.Offset-1)+1
	}
}

func (job *syncJob) run(d segment.Dir) (err error) {
	for _, s := range job.segments {
		if err == nil {
			err = d.SyncSegment(s.base, s.file)
		}
		if s.file != nil {
			s.file.Release()
		}
	}
	if err == nil && job.syncDir {
		err = d.Sync()
	}
	if err != nil {
		return err
	}
	// The batches are safe now. Indexes and snapshots can wait if the disk is full.
	if err := job.writeIndexesAndSnapshots(d); err != nil && !errors.Is(err, env.ErrNoSpace) {
		return err
	}
	// The recovery point comes last. After an error the loop does not raise its own,
	// and so would not know to void this one before a truncation.
	job.point.Write()
	return nil
}

func (job *syncJob) writeIndexesAndSnapshots(d segment.Dir) error {
	for _, seal := range job.seals {
		if err := d.WriteIndex(seal.Index, nil); err != nil {
			return err
		}
		if err := d.WriteSnapshot(seal.State); err != nil {
			return err
		}
		job.sealed++
	}
	if job.midSnapshot == nil {
		return nil
	}
	return d.WriteIndex(job.midSnapshot.Index, job.midSnapshot.State)
}

// completeSync raises the recovery point, or fails the log. job is nil if none was run.
func (y *syncer) completeSync(job *syncJob, err error) {
	l := y.log
	y.running = false
	if err != nil {
		y.noteFailure(err)
		l.lifecycle.fail(err)
	}
	if err != nil || job == nil {
		return
	}
	for _, c := range y.unsealed[:job.sealed] {
		c.Segment.Seal()
		l.manager.cache.Use(c.Segment, nil)
	}
	clear(y.unsealed[:job.sealed])
	y.unsealed = y.unsealed[job.sealed:]
	y.sealBlocked = y.sealBlocked || job.sealed < len(job.seals)
	job.seals, job.midSnapshot = nil, nil // they hold indexes and producer state
	if len(job.segments) > 0 {
		if y.flushed = job.point.RecoveryPoint; y.flushed > l.RecoveryPoint() {
			l.entry.RaiseRecoveryPoint(&job.point.Point)
		}
		l.frames.release(y.flushed)
		l.frames.raiseRecoveryPoint()
		l.manager.points.syncLater()
		l.manager.checkpointer.saveLater()
	}
	if y.flushed >= y.flushTarget {
		y.endFlush()
	}
	l.retention.persistAndDelete()
	l.maybeAdvanceLogEndOffset()
}

// noteFailure remembers a failed fsync: for this log's next recovery, and so that
// the node's shutdown does not count as clean.
func (y *syncer) noteFailure(err error) {
	if errors.Is(err, segment.ErrSyncFailed) {
		y.failed, y.log.manager.unclean = true, err
	}
}

// rewriteUnconfirmed writes those bytes again, ahead of any fsync and while the log
// serves: startup need not wait for gigabytes to be copied.
func (y *syncer) rewriteUnconfirmed() {
	l, unconfirmed := y.log, y.unconfirmed
	y.running = true
	l.lifecycle.runLimitedJob(&l.manager.rewriting, func(d segment.Dir) error { return recovery.Rewrite(d, unconfirmed, false) }, func(err error) {
		y.running = false
		l.lifecycle.failOr(func() { y.unconfirmed = nil })(err)
	})
}

func (y *syncer) noteNewFile() { y.hasNewFiles = true }

func (y *syncer) sealLater(c segment.Closed) { y.unsealed = append(y.unsealed, c) }

func (y *syncer) retrySealing() { y.sealBlocked = false }

// countSealable counts the closed segments that are written to their end.
func (y *syncer) countSealable() (n int) {
	for !y.sealBlocked && n < len(y.unsealed) && y.unsealed[n].Segment.End().Offset <= y.log.offsets.written {
		n++
	}
	return n
}

func (y *syncer) startTimers() {
	l, clock := y.log, y.log.manager.env.Clock
	if y.flushTimer == nil && l.Ready() && l.usesWriteCaching() && l.offsets.written > max(l.RecoveryPoint(), y.wanted) {
		y.flushTimer = clock.After(time.Duration(min(l.config.FlushMs, maxCachingTime.Milliseconds()))*time.Millisecond, func() {
			y.flushTimer = nil
			y.syncUpTo(l.offsets.written)
		})
	}
	if y.snapshotTimer == nil && l.Ready() && y.recoveryWouldBeSlow() {
		y.snapshotTimer = clock.After(saveSnapshotDelay, y.saveMidSnapshot)
	}
}

func (y *syncer) stopTimers() {
	stopTimer(&y.flushTimer)
	stopTimer(&y.snapshotTimer)
}

func (y *syncer) restartFlushTimer() {
	stopTimer(&y.flushTimer)
	y.startTimers()
}

// recoveryWouldBeSlow reports that recovery would replay much of the active segment.
func (y *syncer) recoveryWouldBeSlow() bool {
	s := y.log.activeSegment()
	toReplay := s.End().Position
	if y.savedSnapshot != nil && y.savedSnapshot.Base() == s.Base() {
		toReplay -= y.savedSnapshot.End.Position
	}
	return toReplay >= max(saveSnapshotBytes, int64(y.log.ProducerState().Len())*midSnapshotBytesPerProducer)
}

func (y *syncer) saveMidSnapshot() {
	if y.snapshotTimer = nil; y.recoveryWouldBeSlow() {
		y.log.writer.takeMidSnapshot()
		y.snapshotDue = true
		y.maybeSync()
	}
}

// snapshotToSave is the latest mid-segment snapshot, if all before it is written and it is not on disk.
func (y *syncer) snapshotToSave() *segment.MidSnapshot {
	if mid := y.log.writer.latestMidSnapshot(); mid != nil && mid != y.savedSnapshot && !y.sealBlocked && mid.End.Offset <= y.log.offsets.written {
		return mid
	}
	return nil
}
