package loop

import (
	"container/heap"
	"math"
	"time"

	"quipu/core/env"
)

const never = time.Duration(math.MaxInt64)

// clock keeps core's timers in a heap of its own, behind one timer of Go's.
// Most are time-outs that are stopped long before they are due, and setting
// and stopping those costs no lock and wakes nobody.
type clock struct {
	origin time.Time
	now    time.Duration
	wall   int64

	timers   timers
	sequence uint64
	alarm    *time.Timer
	alarmAt  time.Duration
}

func (c *clock) start(ring func()) {
	c.origin, c.alarm, c.alarmAt = time.Now(), time.AfterFunc(never, ring), never
	c.readTime()
}

func (c *clock) readTime() {
	now := time.Now()
	c.now, c.wall = now.Sub(c.origin), now.UnixMilli()
}

// Now implements [env.Clock]. It is the time at which this turn began.
func (c *clock) Now() time.Duration { return c.now }

// TurnTime implements [env.Stopwatch].
func (c *clock) TurnTime() time.Duration { return time.Since(c.origin) - c.now }

// Wall implements [env.Clock].
func (c *clock) Wall() int64 { return c.wall }

// After implements [env.Clock].
func (c *clock) After(d time.Duration, f func()) env.Timer {
	c.sequence++
	t := &timer{clock: c, due: c.now + min(max(d, 0), never-c.now), sequence: c.sequence, run: f}
	heap.Push(&c.timers, t)
	return t
}

// runTimers runs the timers that are due. Those that they set wait for the next turn, so a timer that
// keeps setting itself cannot starve the events.
func (c *clock) runTimers() {
	newest := c.sequence
	for len(c.timers) > 0 && c.timers[0].due <= c.now && c.timers[0].sequence <= newest {
		heap.Pop(&c.timers).(*timer).run()
	}
}

// setAlarm only ever makes the alarm earlier. If the first timer has been stopped, the alarm causes an
// empty turn, which is cheaper than resetting it at every stop.
func (c *clock) setAlarm() {
	if len(c.timers) > 0 && c.timers[0].due < c.alarmAt {
		c.alarmAt = c.timers[0].due
		c.alarm.Reset(c.alarmAt - time.Since(c.origin))
	}
}

func (c *clock) onAlarm() { c.alarmAt = never }

type timer struct {
	clock    *clock
	due      time.Duration
	sequence uint64
	run      func()
	index    int // in the heap, or -1
}

func (t *timer) Stop() {
	if t.index >= 0 {
		heap.Remove(&t.clock.timers, t.index)
	}
}

// timers is a [heap.Interface]: the earliest first, and equals in the order set.
type timers []*timer

func (h timers) Len() int { return len(h) }

func (h timers) Less(i, j int) bool {
	return h[i].due < h[j].due || h[i].due == h[j].due && h[i].sequence < h[j].sequence
}

func (h timers) Swap(i, j int) {
	h[i], h[j] = h[j], h[i]
	h[i].index, h[j].index = i, j
}

func (h *timers) Push(item any) {
	t := item.(*timer)
	t.index = len(*h)
	*h = append(*h, t)
}

func (h *timers) Pop() any {
	last := len(*h) - 1
	t := (*h)[last]
	(*h)[last], *h, t.index = nil, (*h)[:last], -1
	return t
}
