package wal

import (
	"time"

	"quipu/core/env"
)

const (
	// A block waits for at most one part in delayShare of the time that the last two took, and never over maxDelay.
	delayShare, maxDelay = 4, 3 * time.Millisecond
	// minDelay is the least that is worth a timer. A disk that syncs in under 2 ms never has a block wait.
	minDelay = 500 * time.Microsecond
)

// commitDelay holds the next block back for a moment on a slow disk, like PostgreSQL's commit_delay.
//
// Whoever has just been told of an fsync is often back one round trip later: a producer with its next request,
// or a follower with its next records. Had the next fsync begun at once, each would just miss it, and wait for two.
// The wait ends as soon as that many frames have come, so a lone writer never waits.
type commitDelay struct {
	clock env.Clock
	// began is when the running block did, and lastTook how long the one before it took.
	began, lastTook time.Duration
	// The next block waits until then, or until it has so many frames.
	until    time.Duration
	expected int
	timer    env.Timer
}

func (d *commitDelay) blockBegins() { d.began = d.clock.Now() }

// blockEnded is told how many frames that block and the queued one have together.
func (d *commitDelay) blockEnded(frames int) {
	now := d.clock.Now()
	delay := min(min(now-d.began, d.lastTook)/delayShare, maxDelay) // one slow fsync does not make a slow disk
	if d.lastTook, d.until, d.expected = now-d.began, now+delay, frames; delay < minDelay {
		d.expected = 0
	}
}

// holds reports whether a block of so many frames is to wait. If so, retry is called when the time is up.
func (d *commitDelay) holds(frames int, retry func()) bool {
	if frames >= d.expected || d.clock.Now() >= d.until {
		if d.timer != nil {
			d.timer.Stop()
			d.timer = nil
		}
		return false
	}
	if d.timer == nil {
		d.timer = d.clock.After(d.until-d.clock.Now(), func() {
			d.timer, d.expected = nil, 0
			retry()
		})
	}
	return true
}
