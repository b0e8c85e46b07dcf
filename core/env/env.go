// Package env is the whole world as a broker sees it: a clock, a network, a
// disk and a source of random numbers. A real node fills it with sockets and
// files, and the simulator with imitations that fail on purpose.
//
// One loop owns all of a broker's state. Every callback in this package runs on
// that loop, one at a time, and never before the call that registered it has
// returned. No method blocks, except those of [FS] and [File], which are for
// jobs. So core needs no goroutine and no lock, and the same events in the same
// order always give the same effects.
//
// Like every package outside quipu/node, it is there to be read, not imported.
package env

import (
	"log/slog"
	"math/rand/v2"
	"time"
)

// Env is what a broker is given at its start.
type Env struct {
	Clock   Clock
	Network Network
	Disk    Disk
	// Rand is the only source of chance. It belongs to the loop.
	Rand *rand.Rand
	// Log takes one line for each change that an operator cares about.
	Log *slog.Logger
}

// Clock tells the time and runs functions later.
type Clock interface {
	// Now is the time since some fixed moment. It never goes back, and may
	// stand still during one turn of the loop.
	Now() time.Duration
	// Wall is the time of day in Unix milliseconds. It may jump either way.
	Wall() int64
	// After runs f once d has passed.
	After(d time.Duration, f func()) Timer
	// Soon runs f when the loop has taken the events that are waiting now, and
	// before it hands their writes to the network. Work put off this way is
	// done once for many events: load turns into batching, with no timer.
	// Functions run in the order given, and may call Soon themselves.
	Soon(f func())
}

// Timer is a function waiting for its time.
type Timer interface {
	// Stop makes sure that the function does not run, if it has not yet.
	Stop()
}

// Stopwatch is a [Clock] whose loop takes time to do its work, as a simulated one does not.
type Stopwatch interface {
	// TurnTime is how long the present turn of the loop has lasted.
	TurnTime() time.Duration
}
