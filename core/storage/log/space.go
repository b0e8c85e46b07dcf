package log

import (
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"quipu/core/base/apierr"
	"quipu/core/base/guard"
	"quipu/core/env"
	"quipu/core/storage/datadir"
	"quipu/core/storage/segment"
)

// measureDelay is how soon after a write, or a refused one, the disk is measured
// again. Other programs may be filling or emptying it.
const measureDelay = 500 * time.Millisecond

var markDiskFull = guard.NewMark("log: the disk was down to its reserve")

// CheckSpace returns a retriable API error while the disk is down to its reserve. Its
// callers then take no more records, so that no write fails halfway.
func (m *Manager) CheckSpace() error { return m.space.check(m.space.reserve()) }

// CheckSpaceForInternalTopics is CheckSpace for the internal topics, which may use half of
// the reserve: a group must be able to commit offsets while it reads from a full node.
func (m *Manager) CheckSpaceForInternalTopics() error { return m.space.check(m.space.reserve() / 2) }

// DiskSpace is the disk's size, and about how much of it is free.
func (m *Manager) DiskSpace() (free, total int64) {
	return max(m.space.estimateFree(), 0), m.space.total
}

// DiskUsage is how full the disk is.
type DiskUsage struct {
	Free  int64 `cbor:"1,keyasint,omitempty"`
	Total int64 `cbor:"2,keyasint,omitempty"`
	// Full says that only the reserve is left, so writes are refused.
	Full bool `cbor:"3,keyasint,omitempty"`
}

// DiskUsage gives the estimate by which writes are admitted, and has the disk
// measured again for the next call. So it answers even when the disk hangs.
func (m *Manager) DiskUsage() DiskUsage {
	m.space.measureSoon()
	free, total := m.DiskSpace()
	return DiskUsage{Free: free, Total: total, Full: m.space.isFull()}
}

// diskSpace estimates the disk's free bytes: the last measurement, less what has been appended since.
type diskSpace struct {
	manager      *Manager
	free, total  int64
	spent        int64
	measuring    bool
	timer        env.Timer
	reportedFull bool
}

func (s *diskSpace) reserve() int64      { return datadir.Reserve(s.total) }
func (s *diskSpace) estimateFree() int64 { return s.free - s.spent }
func (s *diskSpace) isFull() bool        { return s.estimateFree() < s.reserve() }

func (s *diskSpace) check(reserve int64) error {
	if s.estimateFree() >= reserve {
		return nil
	}
	s.manager.guard.Cover(markDiskFull)
	s.measureSoon()
	return apierr.New(kerr.KafkaStorageError, "the node's disk is nearly full; delete topics or records, shorten retention, or add space")
}

func (s *diskSpace) spend(bytes int64) {
	s.spent += bytes
	// Files take more than their bytes, so measure more often as room runs out.
	if s.spent > (s.free-s.reserve()/2)/4 {
		s.measure()
	} else {
		s.measureSoon()
	}
}

func (s *diskSpace) measureSoon() {
	if s.timer == nil && !s.measuring && !s.manager.closing {
		s.timer = s.manager.env.Clock.After(measureDelay, s.measure)
	}
}

func (s *diskSpace) measure() {
	stopTimer(&s.timer)
	if s.measuring || s.manager.closing {
		return
	}
	s.measuring = true
	var free, total int64
	spent := s.spent
	s.manager.runJob(func(d segment.Dir) (err error) {
		free, total, err = d.FS.Space()
		return err
	}, func(err error) {
		s.measuring = false
		if err == nil {
			s.free, s.total, s.spent = free, total, s.spent-spent
		}
		s.reportChange()
		// What had been appended as the measurement began may not have reached its file by then.
		if s.isFull() || s.spent > 0 || spent > 0 {
			s.measureSoon()
		}
	})
}

func (s *diskSpace) reportChange() {
	switch full := s.isFull(); {
	case full && !s.reportedFull:
		s.manager.env.Log.Warn("the disk is nearly full, so writes are refused until there is room", "free", s.free, "reserve", s.reserve())
	case !full && s.reportedFull:
		s.manager.env.Log.Info("the disk has room again", "free", s.free)
	}
	s.reportedFull = s.isFull()
}
