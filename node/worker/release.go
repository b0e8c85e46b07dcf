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

// pendingRelease is a set of partitions that are being given up, for a rebalance or a stop. They wait
// for their running attempts, and then for their last commit.
type pendingRelease struct {
	partitions []delivery.Partition
	// revoked says that a rebalance is waiting for them.
	revoked bool
	// Running attempts have attemptTimeout from began, and the last commit has until deadline.
	began, attemptTimeout, deadline time.Duration
	done                            chan struct{}
}

// stop starts a graceful stop: every partition is released after its last commit.
func (s *session) stop(cause error) {
	s.setFailure(cause)
	s.stopping = true
	s.consumer.PauseFetchTopics(s.config.Topics...) // or a long stop would fetch a whole backlog, only to drop it
	s.startRelease(&pendingRelease{partitions: s.machine.Partitions(), attemptTimeout: s.config.StopTimeout, done: make(chan struct{})})
}

func (s *session) setFailure(cause error) { s.failure = graver(s.failure, cause) }

// graver keeps the first cause of a stop, except that a fatal error replaces a restartError.
func graver(first, next error) error {
	if next != nil && (first == nil || is[restartError](first) && !is[restartError](next)) {
		return next
	}
	return first
}

// abandon ends the session with no further commit.
func (s *session) abandon(cause error) {
	s.stop(cause)
	s.dropPartitions(slices.Collect(maps.Keys(s.partitions))...)
}

// startRelease tells the machine to finish with the partitions. r.done is closed when all are released.
func (s *session) startRelease(r *pendingRelease) {
	for _, p := range r.partitions {
		if h := s.partitions[p]; h != nil {
			h.releasing = true
			s.machine.Release(p)
		}
	}
	r.began, r.deadline = s.now(), s.now()+releaseTimeout
	s.releases = append(s.releases, r)
}

// tryCompleteRelease reports whether a release is over, because its partitions are gone or its time is up.
func (s *session) tryCompleteRelease(r *pendingRelease) bool {
	r.partitions = slices.DeleteFunc(r.partitions, func(p delivery.Partition) bool { return s.partitions[p] == nil })
	running := slices.DeleteFunc(slices.Clone(r.partitions), func(p delivery.Partition) bool { return !s.partitions[p].running })
	switch {
	case len(running) > 0 && s.now()-r.began >= r.attemptTimeout:
		s.cancelOverdueAttempts(r, running)
		return s.tryCompleteRelease(r)
	case len(running) > 0 && !r.revoked:
		r.deadline = s.now() + releaseTimeout
		return false
	case len(r.partitions) > 0 && s.now() < r.deadline:
		return false
	case len(r.partitions) > 0:
		s.config.Logger.Warn("giving up partitions without their last commit", "partitions", fmt.Sprint(r.partitions), "waited", releaseTimeout)
		s.dropPartitions(r.partitions...)
	}
	close(r.done)
	return true
}

// cancelOverdueAttempts cancels the attempts that have outlasted a release's timeout. During a stop,
// that makes [Run] return an error.
func (s *session) cancelOverdueAttempts(r *pendingRelease, running []delivery.Partition) {
	limit := "the stop timeout"
	if r.revoked {
		limit = "the wait that a rebalance allows"
	}
	err := fmt.Errorf("the attempts in partitions %v were cancelled, since they were still running after %s, %v", running, limit, r.attemptTimeout)
	if s.dropPartitions(running...); s.stopping {
		s.setFailure(err)
	} else {
		s.config.Logger.Warn(err.Error())
	}
}

// dropPartitions forgets partitions at once, without a commit, and cancels their handlers' context.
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
