package log

import (
	"errors"

	"quipu/core/base/assert"
	"quipu/core/base/guard"
	"quipu/core/base/limit"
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
	log     *Log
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
}

// Ready reports whether the log is in service: not recovering, truncating, failed or closed.
func (l *Log) Ready() bool { return l.lifecycle.serving }

// runJob runs a job on the log's folder, and then done on the loop.
func (c *lifecycle) runJob(job func(segment.Dir) error, done func(error)) {
	l := c.log
	var err error
	c.inFlight++
	l.manager.env.Disk.Run(func(fs env.FS) { err = job(l.dir(fs)) }, func() {
		done(err)
		c.endWait()
	})
}

// runLimitedJob is runJob once the semaphore allows it.
func (c *lifecycle) runLimitedJob(permits *limit.Semaphore, job func(segment.Dir) error, done func(error)) {
	c.inFlight++
	permits.Acquire(1, func() {
		c.runJob(job, func(err error) {
			permits.Release(1)
			done(err)
		})
		c.endWait()
	})
}

// awaitShared has one of the manager's jobs run, and then done.
func (c *lifecycle) awaitShared(job *sharedJob, done func(error)) {
	c.inFlight++
	job.request(func(err error) {
		done(err)
		c.endWait()
	})
}

// awaitCheckpoint has the checkpoint saved with the log's entry as it is now, and then calls done.
func (c *lifecycle) awaitCheckpoint(done func(error)) {
	c.awaitShared(&c.log.manager.checkpointer.sharedJob, done)
}

// runSoon runs f later in this turn of the loop.
func (c *lifecycle) runSoon(f func()) {
	c.inFlight++
	c.log.manager.env.Clock.Soon(func() {
		f()
		c.endWait()
	})
}

// runExclusive takes the log out of service, and has f run once nothing else does.
// When f and all that it starts have ended, the log serves again.
func (c *lifecycle) runExclusive(f func()) {
	c.stopServing()
	c.exclusive = append(c.exclusive, f)
	c.runSoon(func() {})
}

func (c *lifecycle) stopServing() {
	l := c.log
	c.serving = false
	c.generation++
	l.syncer.stopTimers()
	l.syncer.endFlush()
}

// endWait ends one job or wait, and starts whatever can run now.
func (c *lifecycle) endWait() {
	l := c.log
	if c.inFlight--; c.inFlight < 0 {
		assert.Failf("%s: more jobs have ended than began", l.path)
	}
	for !c.serving && c.inFlight == 0 {
		if len(c.exclusive) > 0 {
			next := c.exclusive[0]
			c.exclusive = c.exclusive[1:]
			c.inFlight++
			next()
			c.inFlight--
			continue
		}
		if c.failure != nil || c.closed {
			return
		}
		c.serving = true
		l.syncer.startTimers()
		l.retention.persistAndDelete()
		l.maybeAdvanceLogEndOffset()
		c.notifyChanged()
	}
	if c.serving {
		l.syncer.maybeSync()
	}
}

func (c *lifecycle) notifyChanged() {
	if c.serving {
		c.log.watcher.Changed()
	}
}

// fail takes the log out of service. What is in memory may now be ahead of what
// is on disk, so the only way back is to read the disk again.
func (c *lifecycle) fail(err error) {
	l := c.log
	if damage, is := errors.AsType[*Damage](err); is {
		c.recordDamage(damage)
	}
	if c.failure != nil {
		return
	}
	c.failure = err
	c.stopServing()
	if !c.closed {
		l.watcher.Failed(err)
	}
	l.writer.dropQueued()
	l.retention.failWaiters(err)
}

// failOr makes a callback that fails the log on an error, and otherwise goes on.
func (c *lifecycle) failOr(next func()) func(error) {
	return func(err error) {
		if err != nil {
			c.fail(err)
		} else {
			next()
		}
	}
}

// failIfDamaged takes the log out of service if a reader's error is damage.
func (c *lifecycle) failIfDamaged(err error) {
	l := c.log
	damage, is := errors.AsType[*Damage](err)
	// An fsync that is just failing may have taken unsynced bytes with it. That is
	// no damage, and the fsync's own error is on its way.
	if is && l.manager.guard.Enabled(recovery.DamageIsNotATail) && (!l.syncer.running || damage.Offset < l.syncer.flushed) {
		c.fail(err)
	}
}

// recordDamage puts damage into the checkpoint. Recovery reads only the log's end,
// so after a restart the log would otherwise look sound again.
func (c *lifecycle) recordDamage(damage *Damage) {
	l := c.log
	if l.manager.guard.Enabled(recovery.DamageIsNotATail) && !l.entry.Damaged() {
		l.manager.guard.Cover(markDamage)
		l.entry.Damage = *damage
		c.awaitCheckpoint(func(error) { l.manager.checkpointer.saveLater() })
	}
}

// close syncs and closes the log at a shutdown, each step after all that the one before
// it started. done's error is nil unless the log may have lost writes.
func (c *lifecycle) close(done func(error)) {
	l := c.log
	removed := c.closed
	c.closed = true
	healthy := func() bool { return c.failure == nil && !removed }
	l.syncer.flushExclusively(healthy, l.syncer.syncForShutdown)
	c.runExclusive(func() {
		if l.entry.Damaged() && !removed {
			l.frames.salvage(func(err error) {
				l.manager.noteUnclean(err)
				c.syncDamagedLog()
			})
		}
	})
	c.runExclusive(func() {
		if healthy() {
			l.updateSealedSize()
		}
		l.closeFiles()
		l.retention.failWaiters(ErrChanged)
		if l.entry.Damaged() {
			// The damage is in the checkpoint. It must not make the shutdown unclean for the other logs.
			c.failure = nil
		}
		done(c.failure)
	})
}

// syncDamagedLog makes a damaged log's files durable, since its sound parts may be the only copy.
func (c *lifecycle) syncDamagedLog() {
	l := c.log
	c.awaitShared(&l.manager.rootSync, l.manager.noteUnclean)
	c.runJob(func(d segment.Dir) error {
		found, err := d.List()
		if err != nil || len(found.Segments) == 0 {
			return err
		}
		return d.SyncUnsealed(found)
	}, l.manager.noteUnclean)
}
