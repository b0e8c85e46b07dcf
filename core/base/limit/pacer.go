package limit

import (
	"time"

	"quipu/core/env"
)

const (
	// TurnShare is how much of a turn of the loop a [Pacer] fills before it starts no more work.
	TurnShare = 10 * time.Millisecond
	// It then rests for one part in restShare of the time that it took. A write
	// needs several turns, and would otherwise meet costly work in each.
	restShare = 4
)

// Pacer spreads work over turns of the loop. A request that lists every topic takes some
// milliseconds. A thousand in one turn would hold up every write, and the node's heartbeats.
type Pacer struct {
	clock env.Clock
	// stopwatch is nil if work takes no time. Then none is put off.
	stopwatch env.Stopwatch
	// spent is the time that work has taken in the turn that began at turn.
	turn, spent time.Duration
	restsUntil  time.Duration
	waiting     []func()
}

// NewPacer makes a pacer with nothing to do.
func NewPacer(clock env.Clock) *Pacer {
	stopwatch, _ := clock.(env.Stopwatch)
	return &Pacer{clock: clock, stopwatch: stopwatch}
}

// Run does the work now or in a later turn, in order of arrival.
func (p *Pacer) Run(work func()) {
	switch {
	case p.stopwatch == nil:
		work()
	case len(p.waiting) == 0 && !p.resting():
		p.measure(work)
	default:
		if p.waiting = append(p.waiting, work); len(p.waiting) == 1 {
			p.clock.After(p.restsUntil-p.clock.Now(), p.runWaiting)
		}
	}
}

func (p *Pacer) resting() bool { return p.clock.Now() < p.restsUntil }

func (p *Pacer) measure(work func()) {
	now := p.clock.Now()
	if now != p.turn {
		p.turn, p.spent = now, 0
	}
	spent, began := p.spent, p.stopwatch.TurnTime()
	work()
	ended := p.stopwatch.TurnTime()
	if p.spent = spent + ended - began; p.spent >= TurnShare {
		p.restsUntil = now + ended + p.spent/restShare
	}
}

func (p *Pacer) runWaiting() {
	for len(p.waiting) > 0 && !p.resting() {
		p.measure(p.waiting[0]) // it stays in line meanwhile, so what it asks for comes after it
		p.waiting[0], p.waiting = nil, p.waiting[1:]
	}
	if len(p.waiting) > 0 {
		p.clock.After(p.restsUntil-p.clock.Now(), p.runWaiting)
	}
}
