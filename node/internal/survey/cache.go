package survey

import (
	"maps"
	"sync"
	"time"
)

// maxCached bounds a cache's entries: a few megabytes.
const maxCached = 50_000

// cache keeps each value for a fixed time. While it is full, it takes no more.
type cache[K comparable, V any] struct {
	ttl time.Duration

	mu      sync.Mutex
	entries map[K]cached[V]
	swept   time.Time
}

type cached[V any] struct {
	value   V
	expires time.Time
}

func newCache[K comparable, V any](life time.Duration) *cache[K, V] {
	return &cache[K, V]{ttl: life, entries: map[K]cached[V]{}}
}

func (c *cache[K, V]) get(now time.Time, key K) (_ V, found bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	entry := c.entries[key]
	return entry.value, now.Before(entry.expires)
}

func (c *cache[K, V]) put(now time.Time, key K, value V) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if now.Sub(c.swept) > c.ttl/4 {
		maps.DeleteFunc(c.entries, func(_ K, entry cached[V]) bool { return !now.Before(entry.expires) })
		c.swept = now
	}
	if _, replaces := c.entries[key]; replaces || len(c.entries) < maxCached {
		c.entries[key] = cached[V]{value, now.Add(c.ttl)}
	}
}
