package worker

import (
	"fmt"
	"maps"
	"slices"
	"time"

	"quipu/core/delivery"
)

// releaseTimeout is how long partitions that are being given up wait for their last commit,
// and in a rebalance also for their running attempts. It is well within the minute that
// the group waits for a member.
const releaseTimeout = 20 * time.Second

// pendingRelease waits for partitions to be given up.
type pendingRelease struct {
	partitions []delivery.Partition
	// revoked says that the group is waiting for them.
	revoked bool
	// Running attempts get patience from when it began, and the last commit has until the deadline.
	began, attemptTimeout, deadline time.Duration
	done                            chan struct{}
}

// stop gives up every partition in order.
func (s *session) stop(cause error) {
	s.setFailure(cause)
	s.stopping = true
	s.consumer.PauseFetchTopics(s.config.Topics...) // or a long stop would fetch a whole backlog, only to drop it
	s.startRelease(&pendingRelease{partitions: s.machine.Partitions(), attemptTimeout: s.config.StopTimeout, done: make(chan struct{})})
}

// setFailure makes the first cause the session's error, but one that asks only for a restart yields to one that does not.
func (s *session) setFailure(cause error) {
	if cause != nil && (s.failure == nil || is[restartError](s.failure) && !is[restartError](cause)) {
		s.failure = cause
	}
}

// abandon ends the session with no further commit.
func (s *session) abandon(cause error) {
	s.stop(cause)
	s.dropPartitions(slices.Collect(maps.Keys(s.partitions))...)
}

// startRelease starts to give partitions up. The departure's channel is closed when they are.
func (s *session) startRelease(d *pendingRelease) {
	for _, p := range d.partitions {
		if h := s.partitions[p]; h != nil {
			h.releasing = true
			s.machine.Release(p)
		}
	}
	d.began, d.deadline = s.now(), s.now()+releaseTimeout
	s.releases = append(s.releases, d)
}

func (s *session) tryCompleteRelease(d *pendingRelease) bool {
	d.partitions = slices.DeleteFunc(d.partitions, func(p delivery.Partition) bool { return s.partitions[p] == nil })
	running := slices.DeleteFunc(slices.Clone(d.partitions), func(p delivery.Partition) bool { return !s.partitions[p].running })
	switch {
	case len(running) > 0 && s.now()-d.began >= d.attemptTimeout:
		s.cancelOverdueAttempts(d, running)
		return s.tryCompleteRelease(d)
	case len(running) > 0 && !d.revoked:
		d.deadline = s.now() + releaseTimeout
		return false
	case len(d.partitions) > 0 && s.now() < d.deadline:
		return false
	case len(d.partitions) > 0:
		s.config.Logger.Warn("giving up partitions without their last commit", "partitions", fmt.Sprint(d.partitions), "waited", releaseTimeout)
		s.dropPartitions(d.partitions...)
	}
	close(d.done)
	return true
}

// cancelOverdueAttempts cancels the attempts that have outlasted a departure. A worker that is stopping has then not stopped in order.
func (s *session) cancelOverdueAttempts(d *pendingRelease, running []delivery.Partition) {
	limit := "the stop timeout"
	if d.revoked {
		limit = "the wait that a rebalance allows"
	}
	err := fmt.Errorf("the attempts in partitions %v were cancelled, since they were still running after %s, %v", running, limit, d.attemptTimeout)
	if s.dropPartitions(running...); s.stopping {
		s.setFailure(err)
	} else {
		s.config.Logger.Warn(err.Error())
	}
}

// dropPartitions forgets partitions at once.
func (s *session) dropPartitions(partitions ...delivery.Partition) {
	for _, p := range partitions {
		if h := s.partitions[p]; h != nil {
			h.cancel()
			s.setPaused(p, h, false)
			delete(s.partitions, p)
			s.machine.Lose(p)
		}
	}
}
