package quorum

import "time"

// A gap of more than pauseTicks tick intervals between two ticks counts as a pause of the process.
const pauseTicks = 3

// pauseDetector finds that the process is paused most of the time, as on a starved or throttled machine. It
// still runs often enough to send heartbeats, so no other node would notice.
type pauseDetector struct {
	lastTick time.Duration
	// count is of the pauses since the process last ran for an election timeout without one.
	count int
	// began is the start of the first of them.
	began time.Duration
	// onTime counts the ticks since the last of them.
	onTime int
}

func (p *pauseDetector) tick(now, interval time.Duration) {
	switch {
	case p.lastTick > 0 && now-p.lastTick > pauseTicks*interval:
		if p.count == 0 {
			p.began = p.lastTick
		}
		p.count, p.onTime = p.count+1, 0
	case p.onTime < electionTicks:
		p.onTime++
	default:
		p.count = 0
	}
	p.lastTick = now
}

// PausingFor is how long the process has been paused again and again. After a single pause it is 0.
func (q *Quorum) PausingFor() time.Duration {
	if q.pauses.count < 2 {
		return 0
	}
	return q.env.Clock.Now() - q.pauses.began
}
