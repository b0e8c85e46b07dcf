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

// A warmUpRound is what one round of warming up measured.
type warmUpRound struct {
	rate, cost      float64
	used, compiling time.Duration
}

// steady tells whether Kafka has stopped getting faster. The rate alone would
// mislead: it stands still for a while when the compilers take the processors.
func steady(rounds []warmUpRound) bool {
	if len(rounds) < 2*window {
		return false
	}
	total := func(rounds []warmUpRound) (sum warmUpRound) {
		for _, l := range rounds[:window] {
			sum = warmUpRound{sum.rate + l.rate, sum.cost + l.cost, sum.used + l.used, sum.compiling + l.compiling}
		}
		return sum
	}
	before, now := total(rounds[len(rounds)-2*window:]), total(rounds[len(rounds)-window:])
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
	var rounds []warmUpRound
	began, figure := time.Now(), rowsOf(s.name, len(c.nodes))[0].figure
	if s.name == "latency" {
		figure = s.name
	}
	if m.warm > 0 {
		s.mostWarming = m.warm
	}
	for (!steady(rounds) || time.Since(began) < s.leastWarming) && time.Since(began) < s.mostWarming && ctx.Err() == nil {
		used, compiling := c.usage().Time, c.compilerTime()
		// A cold Kafka may stall for so long that a round fails. That is not held against it.
		if figures := m.runRound(ctx, s, c, newRecord(), "warming"); figures != nil {
			rounds = append(rounds, warmUpRound{figures[figure], figures[figure+costSuffix], c.usage().Time - used, c.compilerTime() - compiling})
		} else {
			time.Sleep(time.Second)
		}
	}
	r.WarmSeconds, r.Steady = int(time.Since(began).Seconds()), steady(rounds)
	if len(rounds) > 0 {
		last := rounds[len(rounds)-1]
		m.logf(c, s.name, "warmed for %d s; steady: %t; compiling took %v of the last round's %v", r.WarmSeconds, r.Steady, last.compiling, last.used)
	}
}
