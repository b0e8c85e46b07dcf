package log

import (
	"errors"

	"quipu/core/env"
)

// scheduler decides when a log's work may run. Most of it runs side by side,
// while the log is serving. A plan, such as a truncation, takes the log out of
// service, waits for that work to end, and then runs alone.
type scheduler struct {
	log *Log
	// serving is what Ready reports.
	serving bool
	// generation rises when service stops. Work begun before must not be used.
	generation int
	// busy counts the jobs and other waits that are under way.
	busy    int
	plans   []func()
	failure error
	// closed says that the log will never serve again.
	closed bool
	// unsaved says that the checkpoint on disk may claim more than is true.
	unsaved bool
}

// run runs a job on the log's folder, and then done on the loop.
func (s *scheduler) run(job func(folder) error, done func(error)) {
	var err error
	s.busy++
	s.log.store.env.Disk.Run(func(fs env.FS) { err = job(s.log.folder(fs)) }, func() {
		done(err)
		s.finished()
	})
}

// await has a node-wide job run, and then done.
func (s *scheduler) await(shared *sharedJob, done func(error)) {
	s.busy++
	shared.request(func(err error) {
		done(err)
		s.finished()
	})
}

// save makes the log's progress durable, and then goes on. It is for progress that was
// lowered, so the recovery points written until now no longer count.
func (s *scheduler) save(next func()) {
	s.unsaved = true
	s.log.progress.PointsFrom = s.log.store.checkpoint.sequence + 1
	s.await(&s.log.store.checkpoint.sharedJob, s.orFail(func() {
		s.unsaved = false
		next()
	}))
}

// soon runs f later in this turn.
func (s *scheduler) soon(f func()) {
	s.busy++
	s.log.store.env.Clock.Soon(func() {
		f()
		s.finished()
	})
}

// orFail goes on after a step that went well, and fails the log after any other.
func (s *scheduler) orFail(next func()) func(error) {
	return func(err error) {
		if err != nil {
			s.fail(err)
		} else {
			next()
		}
	}
}

// plan takes the log out of service, and has f run once nothing else does.
// When f and all that it starts have ended, the log serves again.
func (s *scheduler) plan(f func()) {
	s.suspend()
	s.plans = append(s.plans, f)
	s.soon(func() {})
}

func (s *scheduler) suspend() {
	s.serving = false
	s.generation++
	stop(&s.log.syncer.timer)
	stop(&s.log.syncer.markTimer)
}

// finished ends one wait, and starts whatever can run now.
func (s *scheduler) finished() {
	s.busy--
	for !s.serving && s.busy == 0 {
		if len(s.plans) > 0 {
			next := s.plans[0]
			s.plans = s.plans[1:]
			s.busy++
			next()
			s.busy--
			continue
		}
		if s.failure != nil || s.closed {
			return
		}
		s.serving = true
		s.log.syncer.armTimer()
		s.log.retention.advance()
		s.log.moveEnd()
		s.changed()
	}
	if s.serving {
		s.log.syncer.startIfDue()
	}
}

func (s *scheduler) changed() {
	if s.serving {
		s.log.watcher.Changed()
	}
}

// fail takes the log out of service. What is in memory may now be ahead of what
// is on disk, so the only way back is to read the disk again.
func (s *scheduler) fail(err error) {
	if damage, is := errors.AsType[*Damage](err); is {
		s.log.remember(damage)
	}
	if s.failure != nil {
		return
	}
	s.failure = err
	s.suspend()
	if !s.closed {
		s.log.watcher.Failed(err)
	}
	s.log.writer.abandon()
	s.log.retention.abandon(err)
}
