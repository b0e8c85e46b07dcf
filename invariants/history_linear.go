package invariants

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"time"

	"github.com/anishathalye/porcupine"
)

// The model of a partition is one number, the end of its committed log. Which
// record is at which offset has been settled by the other checks, so what is left
// for porcupine is time: whether each operation can be given an instant, between
// its call and its return, at which it was true.
//
//   - An append moves the end from its first offset past its last. One that was
//     not acknowledged, but was read, may do so at any time after its call.
//   - The latest offset is the end, exactly.
//   - A fetch may be stale, but shows nothing beyond the end. What is true of it
//     once stays true, so it is placed at its return, and needs no search.
const (
	// searchStepsPerOperation bounds the search. It is a count and not a time, so
	// that a seed has the same verdict on every machine. Sound runs need about ten.
	searchStepsPerOperation = 2000
	// windowOperations is how many go to porcupine at once. Its memory grows with
	// the square of that.
	windowOperations = 1000

	always time.Duration = math.MinInt64
	never  time.Duration = math.MaxInt64
)

type operationKind int8

// The kinds, in the order in which those at one offset can take effect.
const (
	appendTo operationKind = iota
	atLeast
	exactly
)

type operation struct {
	Span
	kind operationKind
	// from is where an append starts. to is where it, or the log, ends.
	from, to int64
	who      string
}

func (o *operation) apply(end int64) (bool, int64) {
	switch o.kind {
	case appendTo:
		return end == o.from, o.to
	case atLeast:
		return end >= o.to, end
	default:
		return end == o.to, end
	}
}

func (o *operation) String() string {
	switch {
	case o.kind == atLeast:
		return fmt.Sprintf("%s had seen the log reach %d at %v", o.who, o.to, o.Return)
	case o.kind == exactly:
		return fmt.Sprintf("%s asked at %v and was told at %v that the latest offset is %d", o.who, o.Call, o.Return, o.to)
	case o.Return == never:
		return fmt.Sprintf("%s first sent offset %d at %v", o.who, o.from, o.Call)
	}
	return fmt.Sprintf("%s sent offset %d at %v and had it acknowledged at %v", o.who, o.from, o.Call, o.Return)
}

func (l *knownLog) linearizable(stepsPerOperation int) (violation *Violation, undecided bool) {
	operations := l.operations()
	// Windows are cut at appends. All that one needs to know of those before it
	// is the end that they reach, and the last call that they had to wait for.
	reached := &operation{Span: Span{always, always}, kind: appendTo, from: -1}
	for rest := operations; len(rest) > 0; {
		size := min(windowOperations, len(rest))
		for size < len(rest) && rest[size].kind != appendTo {
			size++
		}
		switch search(reached, rest[:size], stepsPerOperation) {
		case porcupine.Illegal:
			return notLinearizable(operations), false
		case porcupine.Unknown:
			undecided = true
		}
		for _, o := range rest[:size] {
			if o.kind != atLeast {
				reached.to, reached.Call = o.to, max(reached.Call, o.Call)
			}
		}
		reached.Return, rest = reached.Call, rest[size:]
	}
	return nil, undecided
}

func search(first *operation, window []*operation, stepsPerOperation int) porcupine.CheckResult {
	history := make([]porcupine.Operation, 0, len(window)+1)
	for _, o := range slices.Concat([]*operation{first}, window) {
		history = append(history, porcupine.Operation{Input: o, Call: int64(o.Call), Return: int64(o.Return)})
	}
	steps := stepsPerOperation * len(history)
	found := porcupine.CheckOperations(porcupine.Model{
		Init: func() any { return first.from },
		Step: func(end, input, _ any) (bool, any) {
			// Out of steps, every move is refused, and the search unwinds.
			steps--
			if ok, next := input.(*operation).apply(end.(int64)); ok && steps >= 0 {
				return true, next
			}
			return false, end
		},
	}, history)
	switch {
	case found:
		return porcupine.Ok
	case steps < 0:
		return porcupine.Unknown
	}
	return porcupine.Illegal
}

// explain finds two operations whose order in the log contradicts their order in time.
func explain(operations []*operation) string {
	var below, level *operation // called last: of those that must precede, and of those at this end
	for _, o := range operations {
		if o.kind == appendTo {
			below = level
		}
		if below != nil && o.Return < below.Call {
			return fmt.Sprintf("%v; but after that, %v", o, below)
		}
		if o.kind != atLeast && (level == nil || o.Call > level.Call) {
			level = o
		}
		if o.kind == appendTo {
			below = level
		}
	}
	return "no order of its operations fits their times"
}

// operations lists the history's operations in the order of the log.
func (l *knownLog) operations() []*operation {
	var all []*operation
	for _, r := range l.reads {
		if r.Next > r.From {
			all = append(all, &operation{Span: Span{r.Return, r.Return}, kind: atLeast, to: r.Next, who: r.Reader})
		}
	}
	for _, e := range l.LatestOffsets {
		o := &operation{Span: e.Span, kind: exactly, to: e.Offset, who: e.Reader}
		if e.LastStable {
			o.kind, o.Call = atLeast, e.Return
		}
		all = append(all, o)
	}
	all = append(all, l.appends(all)...)
	slices.SortStableFunc(all, func(a, b *operation) int { return cmp.Or(cmp.Compare(a.to, b.to), cmp.Compare(a.kind, b.kind)) })
	return all
}

// appends covers the log with appends, from 0 to the furthest that anybody saw.
// Where no write is known (a marker, or records that went unread) it supposes one.
func (l *knownLog) appends(observations []*operation) []*operation {
	cuts := []int64{0}
	for _, o := range observations {
		cuts = append(cuts, o.to)
	}
	known := map[int64]*Write{}
	place := func(w *Write, base int64) {
		known[base] = w
		cuts = append(cuts, base, base+int64(len(w.Messages)))
	}
	for _, s := range l.entries {
		if from := l.origins[s.Message]; s.Kind == RecordEntry && from.index == 0 {
			place(l.Writes[from.write], s.Offset)
		}
	}
	for _, w := range l.Writes {
		if w.Acked {
			place(w, w.Offset)
		}
	}
	slices.Sort(cuts)
	cuts = slices.Compact(cuts)

	var appends []*operation
	holder, base := &Write{}, int64(0)
	previous := &operation{Span: Span{always, never}, who: "somebody"}
	for i, from := range cuts[:len(cuts)-1] {
		if w := known[from]; w != nil {
			holder, base = w, from
		}
		// A supposed append cannot precede the one before it. Saying so keeps it
		// out of the search until then.
		o := &operation{Span: Span{previous.Call, never}, kind: appendTo, from: from, to: cuts[i+1], who: "somebody"}
		if from < base+int64(len(holder.Messages)) {
			o.who, o.Call = holder.Producer, holder.Call
			if holder.Acked && holder.Offset == base {
				o.Return = holder.Return
			}
		}
		appends, previous = append(appends, o), o
	}
	return appends
}
