package log

import (
	"time"

	"quipu/core/env"
)

const (
	// minTaskDelay keeps a setting of 0 from spinning the loop.
	minTaskDelay = 10 * time.Millisecond
	// maxScrubDelay is how often logs are looked at to see if a scrub is due.
	maxScrubDelay = time.Minute
)

// backgroundTasks runs retention, the log cleaner and the scrub. Each has one timer for
// all logs, so an idle log has none. The cleaner and the scrub take one log at a time,
// which bounds their memory and their share of the disk.
type backgroundTasks struct {
	manager                                  *Manager
	retentionTimer, cleanerTimer, scrubTimer env.Timer
}

func (t *backgroundTasks) start() {
	t.manager.ScheduleFirstRetentionCheck()
	t.scheduleCleaner()
	t.scheduleScrub()
}

func (t *backgroundTasks) stop() {
	stopTimer(&t.retentionTimer)
	stopTimer(&t.cleanerTimer)
	stopTimer(&t.scrubTimer)
}

// setTimer sets one of the timers anew, unless the manager is closing.
func (t *backgroundTasks) setTimer(timer *env.Timer, delay time.Duration, f func()) {
	stopTimer(timer)
	if !t.manager.closing {
		*timer = t.manager.env.Clock.After(delay, func() {
			*timer = nil
			f()
		})
	}
}

// ScheduleFirstRetentionCheck starts the wait for the first retention check anew. Call it when
// the logs are recovered: a check passes over those that are not, and the next may be far off.
func (m *Manager) ScheduleFirstRetentionCheck() {
	m.tasks.scheduleRetention(m.config.FirstRetentionCheck(m.tasks.retentionInterval()))
}

func (t *backgroundTasks) retentionInterval() time.Duration {
	return min(t.manager.config.RetentionCheckInterval, t.manager.config.ProducerIDExpiration)
}

func (t *backgroundTasks) scheduleRetention(delay time.Duration) {
	t.setTimer(&t.retentionTimer, max(delay, minTaskDelay), func() {
		for _, l := range t.manager.sortedLogs() {
			l.retention.runPeriodicCheck()
		}
		t.scheduleRetention(t.retentionInterval())
	})
}

func (t *backgroundTasks) scheduleCleaner() {
	t.setTimer(&t.cleanerTimer, max(t.manager.config.CleanerBackoff, minTaskDelay), func() { t.compactLogs(t.manager.sortedLogs(), false) })
}

// compactLogs compacts each of the logs that is due. If any made progress, all are tried
// again at once: the cleaner backs off only when there is nothing to do.
func (t *backgroundTasks) compactLogs(logs []*Log, again bool) {
	for i, l := range logs {
		if l.cleaner.maybeCompact(func(progressed bool) { t.compactLogs(logs[i+1:], again || progressed) }) {
			return
		}
	}
	if again {
		t.compactLogs(t.manager.sortedLogs(), false)
	} else {
		t.scheduleCleaner()
	}
}

func (t *backgroundTasks) scheduleScrub() {
	t.setTimer(&t.scrubTimer, max(min(t.manager.config.ScrubInterval/4, maxScrubDelay), minTaskDelay), func() { t.scrubLogs(t.manager.sortedLogs()) })
}

// scrubLogs scrubs each of the logs that is due, one after another.
func (t *backgroundTasks) scrubLogs(logs []*Log) {
	for i, l := range logs {
		if !l.Ready() || l.LogEndOffset() == l.OldestBaseOffset() {
			continue
		}
		// A clock that was set back must not put the scrub off.
		if since := l.now() - l.entry.LastScrub; since >= 0 && since < t.manager.config.ScrubInterval.Milliseconds() {
			continue
		}
		c := &scrub{log: l, next: l.OldestBaseOffset(), end: l.LogEndOffset(), throttle: t.throttleScrub, done: func(complete bool) {
			if complete {
				l.entry.LastScrub = l.now()
				t.manager.checkpointer.saveLater()
			}
			t.scrubLogs(logs[i+1:])
		}}
		c.checkNextSegment()
		return
	}
	t.scheduleScrub()
}

// throttleScrub waits as long as log.scrub.max.bytes.per.second allows for that many bytes.
func (t *backgroundTasks) throttleScrub(bytes int64, next func()) {
	t.setTimer(&t.scrubTimer, time.Duration(bytes)*time.Second/time.Duration(t.manager.config.ScrubBytesPerSecond), next)
}
