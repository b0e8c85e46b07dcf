package worker

import (
	"crypto/sha256"
	"time"
)

// digest stands for an id of any length.
type digest [16]byte

func digestOf(id string) digest {
	sum := sha256.Sum256([]byte(id))
	return digest(sum[:len(digest{})])
}

// window holds the ids that were processed within a length of time. Times are in
// milliseconds, as a record's are.
type window struct {
	length time.Duration
	latest map[digest]int64
	// entries are in the order in which they came, which is nearly that of their
	// times. An id that is processed again gets another, so it holds up none behind it.
	entries []windowEntry
}

type windowEntry struct {
	id digest
	at int64
}

func (w *window) add(id digest, at, now int64) {
	at = min(at, now) // another worker's clock may be ahead
	if at > w.latest[id] && w.covers(at, now) {
		w.latest[id], w.entries = at, append(w.entries, windowEntry{id, at})
	}
	w.expire(now)
}

func (w *window) has(id digest, now int64) bool {
	at, known := w.latest[id]
	return known && w.covers(at, now)
}

func (w *window) covers(at, now int64) bool { return now-at < w.length.Milliseconds() }

func (w *window) expire(now int64) {
	for ; len(w.entries) > 0 && !w.covers(w.entries[0].at, now); w.entries = w.entries[1:] {
		if oldest := w.entries[0]; w.latest[oldest.id] == oldest.at {
			delete(w.latest, oldest.id)
		}
	}
}
