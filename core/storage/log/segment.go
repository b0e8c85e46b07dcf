package log

import (
	"container/list"
	"slices"
	"time"

	"quipu/core/base/ids"
	"quipu/core/env"
	"quipu/core/storage/record"
)

const (
	// MaxOpenFiles is how many segments a store keeps open between uses. With
	// more busy partitions than this, a write costs an open and a close as well.
	// Under a low limit on open files, the disk keeps descriptors for fewer of them.
	MaxOpenFiles = 4096
	// maxIndexBytes is the memory for closed segments' indexes: enough for ten
	// gigabytes of the smallest batches.
	maxIndexBytes = 64 << 20
	// idleTime is how long a segment goes unused, at least, before it is closed.
	idleTime = 30 * time.Second
	// maxRecent is how many of a segment's latest boundaries are all kept. Readers
	// that are no further behind need no job, and the others share one among many
	// batches.
	maxRecent = 512
)

// segment is one file of a log, as the loop sees it.
type segment struct {
	base ids.Offset
	// index covers every batch that was given to the segment. Of a closed segment
	// that has not been loaded since the log was opened, only the end's offset and
	// position are known.
	index
	known bool
	// written covers those that have reached the file.
	written summary
	// recent are its latest boundaries, with none left out.
	recent []boundary

	// exists says that its file has been made, or is being made.
	exists bool
	// sealed says that it is closed and synced, and has a snapshot after it.
	sealed bool
	// retired says that it is being deleted or replaced.
	retired bool

	file env.File
	// waiting are the readers that need its file or its index.
	waiting []func(error)

	// The cache's notes: its place in line, when it was used, what it is charged.
	place  *list.Element
	used   int
	weight int
}

func newSegment(base ids.Offset) *segment { return segmentOf(newIndex(base)) }

func segmentOf(x index) *segment {
	return &segment{base: x.entries[0].Offset, index: x, known: true, written: x.summary, exists: x.End.Position > 0}
}

func (s *segment) append(h *record.Header, interval int, now int64) {
	switch len(s.recent) {
	case 0:
		s.recent = append(s.recent, s.End)
	case maxRecent:
		s.recent = slices.Delete(s.recent, 0, maxRecent/2)
	}
	s.add(h, interval, now)
	s.recent = append(s.recent, s.End)
}

// bytesBelow is the size of the batches below an offset, or less if memory does not tell.
func (s *segment) bytesBelow(offset ids.Offset) int64 {
	if s.End.Offset <= offset {
		return s.End.Position
	}
	for _, known := range [][]boundary{s.recent, s.entries} {
		if i := lastWhere(known, func(b boundary) bool { return b.Offset <= offset }); i >= 0 {
			return known[i].Position
		}
	}
	return 0
}

func (s *segment) loaded() bool { return s.file != nil && s.entries != nil }

// wake tells the waiting readers how the wait ended.
func (s *segment) wake(err error) {
	waiting := s.waiting
	s.waiting = nil
	for _, done := range waiting {
		done(err)
	}
}

// cache bounds the open files and loaded indexes of all a store's segments, and
// lets go of those that lie idle. Its one timer runs only while it holds some.
type cache struct {
	clock env.Clock
	// line has the least recently used segment first.
	line   list.List
	weight int
	sweeps int
	timer  env.Timer
}

// use notes that a segment is in use. It takes over a reference to the
// segment's file, unless that is nil.
func (c *cache) use(s *segment, file env.File) {
	if s.file == nil {
		s.file = file
	} else if file != nil {
		file.Release()
	}
	if s.place == nil {
		s.place = c.line.PushBack(s)
	} else {
		c.line.MoveToBack(s.place)
	}
	s.used = c.sweeps
	if s.sealed {
		weight := len(s.entries) * boundaryBytes
		c.weight, s.weight = c.weight-s.weight+weight, weight
	}
	for c.line.Len() > MaxOpenFiles || c.weight > maxIndexBytes && c.line.Len() > 1 {
		c.drop(c.oldest())
	}
	if c.timer == nil {
		c.timer = c.clock.After(idleTime, c.sweep)
	}
}

func (c *cache) oldest() *segment { return c.line.Front().Value.(*segment) }

// drop closes a segment's file, and frees what can be read again.
func (c *cache) drop(s *segment) {
	if s.place != nil {
		c.line.Remove(s.place)
	}
	if s.file != nil {
		s.file.Release()
	}
	if s.sealed {
		s.entries = nil
	}
	c.weight -= s.weight
	s.place, s.file, s.recent, s.weight = nil, nil, nil, 0
}

func (c *cache) sweep() {
	for c.line.Len() > 0 && c.oldest().used < c.sweeps {
		c.drop(c.oldest())
	}
	c.sweeps++
	c.timer = nil
	if c.line.Len() > 0 {
		c.timer = c.clock.After(idleTime, c.sweep)
	}
}

// stop stops a timer that may not be running.
func stop(timer *env.Timer) {
	if *timer != nil {
		(*timer).Stop()
		*timer = nil
	}
}
