package wal

import (
	"time"

	"quipu/core/env"
)

const (
	// A block waits for at most one part in delayShare of the time that the last two took, and never over maxDelay.
	delayShare, maxDelay = 4, 3 * time.Millisecond
	// minDelay is the least that is worth a timer. So a disk that syncs in under 2 ms never has a block wait.
	minDelay = 500 * time.Microsecond
)

// commitDelay holds the next block back for a moment on a slow disk, like PostgreSQL's commit_delay.
//
// A follower fetches again only once it has synced, so a busy partition's next records come one round trip after
// each fsync. Had the next begun at once for other partitions, they would just miss it every time, and wait for
// two. So after a block with a busy follower in it, the next waits until as many new frames have come. No other block waits.
type commitDelay struct {
	clock env.Clock
	// began is when the running block did, and lastTook how long the one before it took.
	began, lastTook time.Duration
	// The next block waits until then, or until no frame is expected any more.
	until    time.Duration
	expected int
	timer    env.Timer
}

func (d *commitDelay) blockBegins() { d.began = d.clock.Now() }

// blockEnded is told how many frames that block had, and whether one was from a busy follower.
func (d *commitDelay) blockEnded(frames int, busyFollower bool) {
	now := d.clock.Now()
	delay := min(min(now-d.began, d.lastTook)/delayShare, maxDelay) // one slow fsync does not make a slow disk
	if d.lastTook, d.until, d.expected = now-d.began, now+delay, frames; delay < minDelay || !busyFollower {
		d.expected = 0
	}
}

func (d *commitDelay) frameCame() { d.expected-- }

// holds reports whether the next block is to wait. If so, retry is called when the time is up.
func (d *commitDelay) holds(retry func()) bool {
	if d.expected <= 0 || d.clock.Now() >= d.until {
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
