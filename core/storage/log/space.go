package log

import (
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"quipu/core/base/apierr"
	"quipu/core/base/guard"
	"quipu/core/env"
)

const (
	// The reserve is a sixteenth of the disk, and at most a gigabyte. It is for
	// the writes that are needed to make room: metadata, checkpoints, snapshots
	// and the cleaner's output.
	reserveShare = 16
	maxReserve   = 1 << 30
	// measureDelay is how soon after a write, or a refusal, the disk is measured
	// again. Others may be filling or emptying it.
	measureDelay = 500 * time.Millisecond
)

var markDiskFull = guard.NewMark("log: the disk was down to its reserve")

// CheckSpace returns a retriable refusal while the disk is down to its reserve. Its
// callers then take no more records, so that no write fails halfway.
func (s *Manager) CheckSpace() error { return s.space.check(reserveOf(s.space.total)) }

// CheckSpaceForInternalTopics is Room for the internal topics, which may use half of the
// reserve: a group must be able to commit while it reads from a full node.
func (s *Manager) CheckSpaceForInternalTopics() error {
	return s.space.check(reserveOf(s.space.total) / 2)
}

// DiskSpace is the disk's size, and about how much of it is free.
func (s *Manager) DiskSpace() (free, total int64) {
	return max(s.space.free-s.space.spent, 0), s.space.total
}

func (s *space) check(reserve int64) error {
	if s.free-s.spent >= reserve {
		return nil
	}
	s.store.guard.Reach(markDiskFull)
	s.measureSoon()
	return apierr.New(kerr.KafkaStorageError, "the node's disk is nearly full; delete topics or records, shorten retention, or add space")
}

// space estimates the disk's free bytes: the last measurement, less what has
// been appended since.
type space struct {
	store       *Manager
	free, total int64
	spent       int64
	measuring   bool
	timer       env.Timer
	reported    bool
}

func reserveOf(total int64) int64 { return min(total/reserveShare, maxReserve) }

func (s *space) full() bool { return s.free-s.spent < reserveOf(s.total) }

func (s *space) spend(bytes int64) {
	s.spent += bytes
	// Files take more than their bytes, so measure more often as room runs out.
	if s.spent > (s.free-reserveOf(s.total)/2)/4 {
		s.measure()
	} else {
		s.measureSoon()
	}
}

func (s *space) measureSoon() {
	if s.timer == nil && !s.measuring && !s.store.closing {
		s.timer = s.store.env.Clock.After(measureDelay, s.measure)
	}
}

func (s *space) measure() {
	stop(&s.timer)
	if s.measuring || s.store.closing {
		return
	}
	s.measuring = true
	var free, total int64
	spent := s.spent
	s.store.run(func(f folder) (err error) {
		free, total, err = f.fs.Space()
		return err
	}, func(err error) {
		s.measuring = false
		if err == nil {
			s.free, s.total, s.spent = free, total, s.spent-spent
		}
		s.report()
		if s.full() || s.spent > 0 {
			s.measureSoon()
		}
	})
}

func (s *space) report() {
	switch full, log := s.full(), s.store.env.Log; {
	case full && !s.reported:
		log.Warn("the disk is nearly full, so writes are refused until there is room", "free", s.free, "reserve", reserveOf(s.total))
	case !full && s.reported:
		log.Info("the disk has room again", "free", s.free)
	}
	s.reported = s.full()
}
