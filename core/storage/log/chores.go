package log

import (
	"time"

	"quipu/core/env"
)

const (
	// minRest keeps a setting of 0 from spinning the loop.
	minRest = 10 * time.Millisecond
	// maxScrubRest is how often logs are looked at to see if a scrub is due.
	maxScrubRest = time.Minute
)

// chores is a store's background work. Each kind has one timer for all logs, so
// an idle log has none. The cleaner and the scrub take one log at a time, which
// bounds their memory and their share of the disk.
type chores struct {
	store                              *Manager
	checkTimer, cleanTimer, scrubTimer env.Timer
}

func (c *chores) start() {
	c.store.ScheduleFirstRetentionCheck()
	c.restCleaner()
	c.restScrub()
}

func (c *chores) stop() {
	stop(&c.checkTimer)
	stop(&c.cleanTimer)
	stop(&c.scrubTimer)
}

// after sets one of the timers, unless the store is closing.
func (c *chores) after(timer *env.Timer, delay time.Duration, f func()) {
	stop(timer)
	if !c.store.closing {
		*timer = c.store.env.Clock.After(delay, func() {
			*timer = nil
			f()
		})
	}
}

// ScheduleFirstRetentionCheck starts the wait for retention's first check anew. Call it when the logs
// are recovered: a check passes over those that are not, and the next may be far off.
func (s *Manager) ScheduleFirstRetentionCheck() {
	s.chores.checkAfter(s.config.FirstRetentionCheck(s.chores.checkInterval()))
}

func (c *chores) checkInterval() time.Duration {
	return min(c.store.config.RetentionCheckInterval, c.store.config.ProducerIDExpiration)
}

func (c *chores) checkAfter(delay time.Duration) {
	c.after(&c.checkTimer, max(delay, minRest), func() {
		for _, l := range c.store.openLogs() {
			l.retention.check()
		}
		c.checkAfter(c.checkInterval())
	})
}

func (c *chores) restCleaner() {
	c.after(&c.cleanTimer, max(c.store.config.CleanerBackoff, minRest), func() { c.clean(c.store.openLogs(), false) })
}

// clean compacts each log that is due. If any got somewhere, another round follows
// at once: the cleaner rests only when there is nothing to do.
func (c *chores) clean(round []*Log, again bool) {
	for i, l := range round {
		if l.cleaner.start(func(progressed bool) { c.clean(round[i+1:], again || progressed) }) {
			return
		}
	}
	if again {
		c.clean(c.store.openLogs(), false)
	} else {
		c.restCleaner()
	}
}

func (c *chores) restScrub() {
	c.after(&c.scrubTimer, max(min(c.store.config.ScrubInterval/4, maxScrubRest), minRest), func() { c.scrub(c.store.openLogs()) })
}

// scrub checks, one after another, the logs whose turn has come.
func (c *chores) scrub(round []*Log) {
	for i, l := range round {
		if !l.serving || l.end == l.OldestBaseOffset() {
			continue
		}
		// A clock that was set back must not put the scrub off.
		if since := l.now() - l.progress.Scrubbed; since >= 0 && since < c.store.config.ScrubInterval.Milliseconds() {
			continue
		}
		s := &scrub{log: l, next: l.OldestBaseOffset(), end: l.end, pause: c.pauseScrub, done: func(complete bool) {
			if complete {
				l.progress.Scrubbed = l.now()
				c.store.checkpoint.touch()
			}
			c.scrub(round[i+1:])
		}}
		s.nextSegment()
		return
	}
	c.restScrub()
}

// pauseScrub waits as long as reading that many bytes may take.
func (c *chores) pauseScrub(bytes int64, next func()) {
	c.after(&c.scrubTimer, time.Duration(bytes)*time.Second/time.Duration(c.store.config.ScrubBytesPerSecond), next)
}
