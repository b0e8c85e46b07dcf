package segment

import (
	"container/list"
	"time"

	"quipu/core/env"
)

const (
	// MaxOpenFiles is how many segments a node keeps open between uses. With
	// more busy partitions than this, a write costs an open and a close as well.
	// Under a low limit on open files, the disk keeps descriptors for fewer of them.
	MaxOpenFiles = 4096
	// IdleTime is how long a segment goes unused, at least, before its file is closed.
	IdleTime = 30 * time.Second
	// maxIndexBytes is the memory for sealed segments' indexes: enough for ten
	// gigabytes of the smallest batches.
	maxIndexBytes = 64 << 20
)

// Cache bounds the open files and loaded indexes of all a node's segments, and
// evicts those that lie idle. Its one timer runs only while it holds some.
type Cache struct {
	clock env.Clock
	// lru has the least recently used segment first.
	lru        list.List
	indexBytes int
	sweeps     int
	timer      env.Timer
}

// cacheEntry is what the cache knows of one segment.
type cacheEntry struct {
	element *list.Element
	// lastUse is the count of sweeps when the segment was last used.
	lastUse    int
	indexBytes int
}

// NewCache makes an empty cache.
func NewCache(clock env.Clock) *Cache { return &Cache{clock: clock} }

// Use notes that a segment is in use. It takes over a reference to the
// segment's file, unless that is nil.
func (c *Cache) Use(s *Segment, file env.File) {
	if s.file == nil {
		s.file = file
	} else if file != nil {
		file.Release()
	}
	if s.cached.element == nil {
		s.cached.element = c.lru.PushBack(s)
	} else {
		c.lru.MoveToBack(s.cached.element)
	}
	s.cached.lastUse = c.sweeps
	if s.sealed {
		size := len(s.index.entries) * indexEntryBytes
		c.indexBytes, s.cached.indexBytes = c.indexBytes-s.cached.indexBytes+size, size
	}
	for c.lru.Len() > MaxOpenFiles || c.indexBytes > maxIndexBytes && c.lru.Len() > 1 {
		c.Evict(c.oldest())
	}
	if c.timer == nil {
		c.timer = c.clock.After(IdleTime, c.evictIdle)
	}
}

func (c *Cache) oldest() *Segment { return c.lru.Front().Value.(*Segment) }

// Evict closes a segment's file, and frees its index if that can be read again.
func (c *Cache) Evict(s *Segment) {
	if s.cached.element != nil {
		c.lru.Remove(s.cached.element)
	}
	if s.file != nil {
		s.file.Release()
	}
	if s.sealed {
		s.index.entries = nil
	}
	c.indexBytes -= s.cached.indexBytes
	s.cached, s.file, s.recent = cacheEntry{}, nil, nil
}

// Retire evicts segments whose files are about to change, and keeps new readers off them.
func (c *Cache) Retire(segments []*Segment) {
	for _, s := range segments {
		s.retired = true
		c.Evict(s)
	}
}

func (c *Cache) evictIdle() {
	for c.lru.Len() > 0 && c.oldest().cached.lastUse < c.sweeps {
		c.Evict(c.oldest())
	}
	c.sweeps++
	c.timer = nil
	if c.lru.Len() > 0 {
		c.timer = c.clock.After(IdleTime, c.evictIdle)
	}
}

// Stop stops the cache's timer, at a shutdown.
func (c *Cache) Stop() {
	if c.timer != nil {
		c.timer.Stop()
		c.timer = nil
	}
}
