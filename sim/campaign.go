package sim

import (
	"iter"
	"runtime"
	"sync"
	"time"

	"quipu/invariants"
	"quipu/sim/plan"
)

const (
	// PromiseRepeats is broken by a seed whose second run differs from its first.
	PromiseRepeats = "a seed always gives the same run"
	// RerunEvery says which seeds a campaign runs twice: its multiples.
	RerunEvery = 50
	// maxAheadPerCore is how far a campaign may get past a seed that is slow to end.
	maxAheadPerCore = 32
)

// Outcome is a result, with what only a campaign knows of it.
type Outcome struct {
	Result
	// Took is the real time of the first run.
	Took  time.Duration
	Rerun bool
}

// Campaign runs the seeds from first to last on every core, and yields them in order.
func Campaign(first, last uint64, without []string) iter.Seq2[Outcome, error] {
	type pendingRun struct {
		Outcome
		err  error
		done chan struct{}
	}
	return func(yield func(Outcome, error) bool) {
		cores := runtime.GOMAXPROCS(0)
		inOrder, busy, stop := make(chan *pendingRun, maxAheadPerCore*cores), make(chan struct{}, cores), make(chan struct{})
		var running sync.WaitGroup
		defer running.Wait()
		defer close(stop)
		running.Go(func() {
			defer close(inOrder)
			for seed, more := first, first <= last; more; seed, more = seed+1, seed < last {
				t := &pendingRun{done: make(chan struct{})}
				if !sendUnlessStopped(busy, struct{}{}, stop) || !sendUnlessStopped(inOrder, t, stop) {
					return
				}
				running.Go(func() {
					t.Outcome, t.err = runSeed(seed, Options{Without: without})
					<-busy
					close(t.done)
				})
			}
		})
		for t := range inOrder {
			if <-t.done; !yield(t.Outcome, t.err) || t.err != nil {
				return
			}
		}
	}
}

// sendUnlessStopped sends a value, unless stop is closed first.
func sendUnlessStopped[T any](to chan<- T, value T, stop <-chan struct{}) bool {
	select {
	case <-stop:
		return false
	default:
	}
	select {
	case to <- value:
		return true
	case <-stop:
		return false
	}
}

func runSeed(seed uint64, options Options) (Outcome, error) {
	began := time.Now()
	result, err := Run(plan.Generate(seed), options)
	outcome := Outcome{Result: result, Took: time.Since(began), Rerun: seed%RerunEvery == 0}
	if err != nil || !outcome.Rerun {
		return outcome, err
	}
	again, err := Run(plan.Generate(seed), options)
	if outcome.OK && (again.TraceHash != result.TraceHash || !again.OK) {
		outcome.OK, outcome.Violation = false, invariants.Broken(PromiseRepeats,
			"it ran %d events to the hash %s, and then %d to %s", result.Events, result.TraceHash, again.Events, again.TraceHash)
	}
	return outcome, err
}
