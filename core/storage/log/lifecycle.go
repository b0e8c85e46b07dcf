package log

import (
	"errors"

	"quipu/core/base/assert"
	"quipu/core/base/guard"
	"quipu/core/env"
	"quipu/core/storage/recovery"
	"quipu/core/storage/segment"
)

var markDamage = guard.NewMark("log: damage was found")

// lifecycle decides when a log's work may run. Most of it runs side by side, while
// the log is serving. Exclusive work, such as a truncation, takes the log out of
// service, waits for all else to end, and then runs alone.
//
//	serving ── runExclusive ──▶ waiting, then running alone ──▶ serving
//	any     ── fail ──────────▶ failed, until Reopen or TruncateFullyAndStartAt
//	any     ── Remove, Close ─▶ closed
type lifecycle struct {
	serving bool
	// generation rises whenever service stops. The result of a job from an earlier
	// generation may be about batches that are gone, and must not be used.
	generation int
	// inFlight counts the jobs and other waits that are under way. Each ends with endWait.
	inFlight  int
	exclusive []func()
	failure   error
	// closed says that the log will never serve again.
	closed bool
	// checkpointAhead says that the checkpoint on disk may claim more than the log holds.
	checkpointAhead bool
}

// Ready reports whether the log is in service: not recovering, truncating, failed or closed.
func (l *Log) Ready() bool { return l.serving }

// runJob runs a job on the log's folder, and then done on the loop.
func (l *Log) runJob(job func(segment.Dir) error, done func(error)) {
	var err error
	l.inFlight++
	l.manager.env.Disk.Run(func(fs env.FS) { err = job(l.dir(fs)) }, func() {
		done(err)
		l.endWait()
	})
}

// awaitShared has one of the manager's jobs run, and then done.
func (l *Log) awaitShared(job *sharedJob, done func(error)) {
	l.inFlight++
	job.request(func(err error) {
		done(err)
		l.endWait()
	})
}

// awaitCheckpoint has the checkpoint saved with the log's entry as it is now, and then calls done.
func (l *Log) awaitCheckpoint(done func(error)) {
	l.awaitShared(&l.manager.checkpointer.sharedJob, done)
}

// saveLoweredOffsets saves the checkpoint after a truncation, and then goes on. That
// voids the recovery points written until now, which may be about batches that are gone.
func (l *Log) saveLoweredOffsets(next func()) {
	l.checkpointAhead = true
	l.entry.PointsFrom = l.manager.checkpointer.sequence + 1
	l.awaitCheckpoint(l.failOr(func() {
		l.checkpointAhead = false
		next()
	}))
}

// runSoon runs f later in this turn of the loop.
func (l *Log) runSoon(f func()) {
	l.inFlight++
	l.manager.env.Clock.Soon(func() {
		f()
		l.endWait()
	})
}

// runExclusive takes the log out of service, and has f run once nothing else does.
// When f and all that it starts have ended, the log serves again.
func (l *Log) runExclusive(f func()) {
	l.stopServing()
	l.exclusive = append(l.exclusive, f)
	l.runSoon(func() {})
}

func (l *Log) stopServing() {
	l.serving = false
	l.generation++
	l.syncer.stopTimers()
	l.syncer.endFlush()
}

// endWait ends one job or wait, and starts whatever can run now.
func (l *Log) endWait() {
	if l.inFlight--; l.inFlight < 0 {
		assert.Failf("%s: more jobs have ended than began", l.path)
	}
	for !l.serving && l.inFlight == 0 {
		if len(l.exclusive) > 0 {
			next := l.exclusive[0]
			l.exclusive = l.exclusive[1:]
			l.inFlight++
			next()
			l.inFlight--
			continue
		}
		if l.failure != nil || l.closed {
			return
		}
		l.serving = true
		l.syncer.startTimers()
		l.retention.persistAndDelete()
		l.maybeAdvanceLogEndOffset()
		l.notifyChanged()
	}
	if l.serving {
		l.syncer.maybeSync()
	}
}

func (l *Log) notifyChanged() {
	if l.serving {
		l.watcher.Changed()
	}
}

// fail takes the log out of service. What is in memory may now be ahead of what
// is on disk, so the only way back is to read the disk again.
func (l *Log) fail(err error) {
	if damage, is := errors.AsType[*Damage](err); is {
		l.recordDamage(damage)
	}
	if l.failure != nil {
		return
	}
	l.failure = err
	l.stopServing()
	if !l.closed {
		l.watcher.Failed(err)
	}
	l.writer.dropQueued()
	l.retention.failWaiters(err)
}

// failOr makes a callback that fails the log on an error, and otherwise goes on.
func (l *Log) failOr(next func()) func(error) {
	return func(err error) {
		if err != nil {
			l.fail(err)
		} else {
			next()
		}
	}
}

// failIfDamaged takes the log out of service if a reader's error is damage.
func (l *Log) failIfDamaged(err error) {
	damage, is := errors.AsType[*Damage](err)
	// An fsync that is just failing may have taken unsynced bytes with it. That is
	// no damage, and the fsync's own error is on its way.
	if is && l.manager.guard.Enabled(recovery.DamageIsNotATail) && (!l.syncer.running || damage.Offset < l.syncer.flushed) {
		l.fail(err)
	}
}

// recordDamage puts damage into the checkpoint. Recovery reads only the log's end,
// so after a restart the log would otherwise look sound again.
func (l *Log) recordDamage(damage *Damage) {
	if l.manager.guard.Enabled(recovery.DamageIsNotATail) && !l.entry.Damaged() {
		l.manager.guard.Cover(markDamage)
		l.entry.Damage = *damage
		l.awaitCheckpoint(func(error) { l.manager.checkpointer.saveLater() })
	}
}

// close syncs and closes the log at a shutdown, each step after all that the one before
// it started. done's error is nil unless the log may have lost writes.
func (l *Log) close(done func(error)) {
	removed := l.closed
	l.closed = true
	healthy := func() bool { return l.failure == nil && !removed }
	l.syncer.flushExclusively(healthy, l.syncer.syncForShutdown)
	l.runExclusive(func() {
		if l.entry.Damaged() && !removed {
			l.frames.salvage(func(err error) {
				l.manager.noteUnclean(err)
				l.syncDamagedLog()
			})
		}
	})
	l.runExclusive(func() {
		if healthy() {
			l.updateSealedSize()
		}
		l.closeFiles()
		l.retention.failWaiters(ErrChanged)
		if l.entry.Damaged() {
			// The damage is in the checkpoint. It must not make the shutdown unclean for the other logs.
			l.failure = nil
		}
		done(l.failure)
	})
}

// syncDamagedLog makes a damaged log's files durable, since its sound parts may be the only copy.
func (l *Log) syncDamagedLog() {
	l.awaitShared(&l.manager.rootSync, l.manager.noteUnclean)
	l.runJob(func(d segment.Dir) error {
		found, err := d.List()
		if err != nil || len(found.Segments) == 0 {
			return err
		}
		return d.SyncUnsealed(found)
	}, l.manager.noteUnclean)
}
