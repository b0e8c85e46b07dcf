package membership

import (
	"time"

	"quipu/core/env"
)

// Deadline is a timer that is cheap to postpone, as every heartbeat does. Postponing only stores
// the new time, and the underlying timer starts again if it fires before that.
type Deadline struct {
	clock   env.Clock
	expired func()
	due     time.Duration
	timer   env.Timer
}

// NewDeadline makes a deadline that is not yet set.
func NewDeadline(clock env.Clock, expired func()) *Deadline {
	return &Deadline{clock: clock, expired: expired}
}

// Set makes the deadline fall after the given time from now.
func (d *Deadline) Set(after time.Duration) {
	due := d.clock.Now() + after
	if due < d.due {
		d.Stop()
	}
	d.due = due
	if d.timer == nil {
		d.timer = d.clock.After(after, d.fire)
	}
}

// Running reports whether the deadline is set.
func (d *Deadline) Running() bool { return d.timer != nil }

// Stop cancels the deadline until it is set again.
func (d *Deadline) Stop() {
	if d.timer != nil {
		d.timer.Stop()
		d.timer = nil
	}
}

func (d *Deadline) fire() {
	d.timer = nil
	if left := d.due - d.clock.Now(); left > 0 {
		d.Set(left)
		return
	}
	d.expired()
}
