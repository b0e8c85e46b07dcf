package shrink

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"regexp"
	"strings"

	"quipu/invariants"
	"quipu/sim"
	"quipu/sim/plan"
)

// Limits on shrinking. They are counts and not times, so that a plan shrinks to
// the same plan on every machine.
const (
	// DefaultRuns is several times what a generated plan needs.
	DefaultRuns = 1000
	// maxEvents ends the search sooner if the runs are long. It is a minute or two of one core.
	maxEvents = 30_000_000
	// reseedAttempts is how many seeds a smaller plan gets, once its own no longer helps.
	reseedAttempts = 4
)

// ErrNothingBroken is the error of shrinking a plan that keeps every promise.
var ErrNothingBroken = errors.New("the run breaks no promise, so there is nothing to shrink")

// Options are what [Minimize] is given besides the plan.
type Options struct {
	// Without names the safeguards that are off.
	Without []string
	// Runs bounds the search. Zero means [DefaultRuns].
	Runs int
	// Progress, unless nil, is told the best plan so far, after each run.
	Progress func(Shrunk)
}

// Shrunk is the smallest plan that was found.
type Shrunk struct {
	Plan   *plan.Plan
	Result sim.Result
	// Runs counts those of the search.
	Runs int
	// Complete is false if a limit or the context ended the search.
	Complete bool
}

// Minimize looks for a smaller plan that breaks the same promise, by delta
// debugging: it makes many simplifications at once, keeps them if the promise
// still breaks, and otherwise tries half as many.
//
// Any change shifts a run's timing, so a fault can seem to matter only because it
// makes two others meet. Once nothing more goes with the plan's own seed, the
// faults and clients that are left are therefore tried with other seeds too.
func Minimize(ctx context.Context, p *plan.Plan, options Options) (Shrunk, error) {
	s := &shrinker{ctx: ctx, options: options, rejected: map[[sha256.Size]byte]bool{}}
	result, err := sim.Run(p, sim.Options{Without: options.Without})
	if err != nil {
		return Shrunk{}, err
	}
	if result.OK {
		return Shrunk{}, ErrNothingBroken
	}
	if s.options.Runs == 0 {
		s.options.Runs = DefaultRuns
	}
	s.best, s.symptom = Shrunk{Plan: p, Result: result, Runs: 1}, symptom(result.Violation)
	s.needsControl = s.controlPasses(p)
	// Whether to go on is decided by the major edits: the minor ones are many, and seldom free anything else.
	for progress := true; progress; {
		progress = s.applyAll(majorSimplifications, 1) || s.applyAll(reseededSimplifications, reseedAttempts)
	}
	if s.applyAll(minorSimplifications, 1) {
		s.applyAll(majorSimplifications, 1)
	}
	s.best.Complete = !s.exhausted()
	return s.best, nil
}

type shrinker struct {
	ctx     context.Context
	options Options
	symptom string
	// needsControl is set if the first plan passed controlPasses. Then all must.
	needsControl bool
	best         Shrunk
	events       int64
	// rejected holds the digests of plans that did not fail in the same way.
	rejected map[[sha256.Size]byte]bool
}

var numbers = regexp.MustCompile(`[0-9]+`)

// symptom is what two runs have in common when they fail in the same way.
func symptom(v *invariants.Violation) string {
	switch {
	case v == nil:
		return ""
	case v.Promise == sim.PromiseNoPanic:
		message, _, _ := strings.Cut(v.Detail, "\n")
		return v.Promise + numbers.ReplaceAllString(message, "")
	}
	return v.Promise
}

func (s *shrinker) exhausted() bool {
	return s.best.Runs >= s.options.Runs || s.events >= maxEvents || s.ctx.Err() != nil
}

// run runs a plan, and counts that against the search's limits. It reports false if the plan is not valid.
func (s *shrinker) run(p *plan.Plan, without []string) (sim.Result, bool) {
	result, err := sim.Run(p, sim.Options{Without: without})
	if err != nil {
		return result, false
	}
	s.best.Runs++
	s.events += result.Events
	if s.options.Progress != nil {
		s.options.Progress(s.best)
	}
	return result, true
}

// controlPasses runs a plan without the supposed cause of its failure: with every
// safeguard on or, if all are, with no fault. A plan that fails even then has been
// cut into nonsense, such as clients that wait for one that is gone.
func (s *shrinker) controlPasses(p *plan.Plan) bool {
	control := *p
	if len(s.options.Without) == 0 {
		if len(p.Faults) == 0 {
			return true // There is no cause left to take away.
		}
		control.Faults = nil
	}
	result, ran := s.run(&control, nil)
	return ran && result.OK
}

// applyAll tries each kind of simplification, and reports whether any was kept. The
// control seldom fails, so it is run once for a kind, and for each edit only if it did.
func (s *shrinker) applyAll(kinds []simplification, seeds int) bool {
	first := s.best.Plan
	for _, kind := range kinds {
		before := s.best
		s.bisect(kind, seeds, false)
		if s.needsControl && s.best.Plan != before.Plan && !s.controlPasses(s.best.Plan) {
			s.best.Plan, s.best.Result = before.Plan, before.Result
			s.bisect(kind, seeds, true)
		}
	}
	return s.best.Plan != first
}

// bisect makes all of a kind's edits at once, then half as many at a time, down to single ones.
func (s *shrinker) bisect(kind simplification, seeds int, controlEach bool) {
	for size := s.countEdits(kind); size > 0; size /= 2 {
		for from := 0; from < s.countEdits(kind) && !s.exhausted(); {
			p, result := s.findFailingSeed(s.editedCopy(kind, from, size), seeds, kind.sameTraceOnly)
			if p != nil && (!controlEach || s.controlPasses(p)) {
				s.best.Plan, s.best.Result = p, result // The next edits move up to this place.
			} else {
				from += size
			}
		}
	}
}

func (s *shrinker) countEdits(kind simplification) int {
	return len(kind.edits(s.best.Plan, s.best.Result))
}

// editedCopy is a copy of the best plan, with size of a kind's edits made.
func (s *shrinker) editedCopy(kind simplification, from, size int) *plan.Plan {
	p := s.best.Plan.Clone()
	edits := kind.edits(p, s.best.Result)[from:]
	for _, edit := range edits[:min(size, len(edits))] {
		edit()
	}
	removeDropped(p)
	return p
}

// findFailingSeed gives the plan with the first of its next seeds that fails in the same way, or nil.
func (s *shrinker) findFailingSeed(p *plan.Plan, seeds int, sameTraceOnly bool) (*plan.Plan, sim.Result) {
	for ; seeds > 0 && !s.exhausted(); seeds, p.Seed = seeds-1, p.Seed+1 {
		text, _ := json.Marshal(p) // A plan is plain data.
		digest := sha256.Sum256(text)
		if s.rejected[digest] {
			continue
		}
		result, ran := s.run(p, s.options.Without)
		if ran && symptom(result.Violation) == s.symptom && (!sameTraceOnly || result.TraceHash == s.best.Result.TraceHash) {
			return p, result
		}
		s.rejected[digest] = true
	}
	return nil, sim.Result{}
}
