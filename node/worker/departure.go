package worker

import (
	"fmt"
	"maps"
	"slices"
	"time"

	"quipu/core/delivery"
)

// releaseTime is how long partitions that are being given up wait for their last commit,
// and in a rebalance also for their running attempts. It is well within the minute that
// the group waits for a member.
const releaseTime = 20 * time.Second

// departure waits for partitions to be given up.
type departure struct {
	partitions []delivery.Partition
	// revoked says that the group is waiting for them.
	revoked bool
	// Running attempts get patience from when it began, and the last commit has until the deadline.
	began, patience, deadline time.Duration
	done                      chan struct{}
}

// stop gives up every partition in order.
func (s *session) stop(cause error) {
	s.fail(cause)
	s.stopping = true
	s.consumer.PauseFetchTopics(s.config.Topics...) // or a long stop would fetch a whole backlog, only to drop it
	s.release(&departure{partitions: s.machine.Partitions(), patience: s.config.StopTimeout, done: make(chan struct{})})
}

// fail makes the first cause the session's error, but one that asks only for a restart yields to one that does not.
func (s *session) fail(cause error) {
	if cause != nil && (s.failure == nil || is[restartError](s.failure) && !is[restartError](cause)) {
		s.failure = cause
	}
}

// abandon ends the session with no further commit.
func (s *session) abandon(cause error) {
	s.stop(cause)
	s.drop(slices.Collect(maps.Keys(s.holdings))...)
}

// release starts to give partitions up. The departure's channel is closed when they are.
func (s *session) release(d *departure) {
	for _, p := range d.partitions {
		if h := s.holdings[p]; h != nil {
			h.leaving = true
			s.machine.Release(p)
		}
	}
	d.began, d.deadline = s.now(), s.now()+releaseTime
	s.leaving = append(s.leaving, d)
}

func (s *session) hasLeft(d *departure) bool {
	d.partitions = slices.DeleteFunc(d.partitions, func(p delivery.Partition) bool { return s.holdings[p] == nil })
	running := slices.DeleteFunc(slices.Clone(d.partitions), func(p delivery.Partition) bool { return !s.holdings[p].running })
	switch {
	case len(running) > 0 && s.now()-d.began >= d.patience:
		s.cutShort(d, running)
		return s.hasLeft(d)
	case len(running) > 0 && !d.revoked:
		d.deadline = s.now() + releaseTime
		return false
	case len(d.partitions) > 0 && s.now() < d.deadline:
		return false
	case len(d.partitions) > 0:
		s.config.Logger.Warn("giving up partitions without their last commit", "partitions", fmt.Sprint(d.partitions), "waited", releaseTime)
		s.drop(d.partitions...)
	}
	close(d.done)
	return true
}

// cutShort cancels the attempts that have outlasted a departure. A worker that is stopping has then not stopped in order.
func (s *session) cutShort(d *departure, running []delivery.Partition) {
	limit := "the stop timeout"
	if d.revoked {
		limit = "the wait that a rebalance allows"
	}
	err := fmt.Errorf("the attempts in partitions %v were cancelled, since they were still running after %s, %v", running, limit, d.patience)
	if s.drop(running...); s.stopping {
		s.fail(err)
	} else {
		s.config.Logger.Warn(err.Error())
	}
}

// drop forgets partitions at once.
func (s *session) drop(partitions ...delivery.Partition) {
	for _, p := range partitions {
		if h := s.holdings[p]; h != nil {
			h.cancel()
			s.setPaused(p, h, false)
			delete(s.holdings, p)
			s.machine.Lose(p)
		}
	}
}
