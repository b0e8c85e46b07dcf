package main

import (
	"context"
	"time"
)

const (
	// window is how many rounds of warming are compared with as many before them.
	window = 3
	// A JVM is steady when it has gained less than this from one window to the next,
	// and its compilers have taken less than this of its processor time.
	steadyGain, steadyCompiling = 0.05, 0.05
)

// A lap is a round of warming.
type warmUpRound struct {
	rate, cost      float64
	used, compiling time.Duration
}

// steady tells whether Kafka has stopped getting faster. The rate alone would
// mislead: it stands still for a while when the compilers take the processors.
func steady(laps []warmUpRound) bool {
	if len(laps) < 2*window {
		return false
	}
	total := func(laps []warmUpRound) (sum warmUpRound) {
		for _, l := range laps[:window] {
			sum = warmUpRound{sum.rate + l.rate, sum.cost + l.cost, sum.used + l.used, sum.compiling + l.compiling}
		}
		return sum
	}
	before, now := total(laps[len(laps)-2*window:]), total(laps[len(laps)-window:])
	return now.rate <= before.rate*(1+steadyGain) && now.cost >= before.cost*(1-steadyGain) &&
		now.compiling.Seconds() <= now.used.Seconds()*steadyCompiling
}

// warmUp gives Quipu one round that does not count, and Kafka as many as it needs.
func (m *comparison) warmUp(ctx context.Context, s stage, c *cluster, r *record) {
	m.warming = true
	defer func() { m.warming = false }()
	if c.system != kafkaName {
		m.runRound(ctx, s, c, r, "warming")
		return
	}
	var laps []warmUpRound
	began, figure := time.Now(), rowsOf(s.name, len(c.nodes))[0].figure
	if s.name == "latency" {
		figure = s.name
	}
	if m.warm > 0 {
		s.mostWarming = m.warm
	}
	for (!steady(laps) || time.Since(began) < s.leastWarming) && time.Since(began) < s.mostWarming && ctx.Err() == nil {
		used, compiling := c.usage().Time, c.compilerTime()
		// A cold Kafka may stall for so long that a round fails. That is not held against it.
		if figures := m.runRound(ctx, s, c, newRecord(), "warming"); figures != nil {
			laps = append(laps, warmUpRound{figures[figure], figures[figure+costSuffix], c.usage().Time - used, c.compilerTime() - compiling})
		} else {
			time.Sleep(time.Second)
		}
	}
	r.WarmSeconds, r.Steady = int(time.Since(began).Seconds()), steady(laps)
	if len(laps) > 0 {
		last := laps[len(laps)-1]
		m.logf(c, s.name, "warmed for %d s; steady: %t; compiling took %v of the last round's %v", r.WarmSeconds, r.Steady, last.compiling, last.used)
	}
}
