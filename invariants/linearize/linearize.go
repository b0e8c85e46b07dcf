package linearize

import (
	"cmp"
	"io"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/anishathalye/porcupine"
)

const (
	// StepsPerOperation is the usual limit of a search. A correct history needs about ten.
	StepsPerOperation = 2000

	// Always is a call time before every other.
	Always time.Duration = math.MinInt64
	// Never is the return time of an operation with an unknown outcome, which may
	// take effect at any time after its call.
	Never time.Duration = math.MaxInt64

	// drawTimeout limits the search behind a drawing. No verdict depends on it.
	drawTimeout = 10 * time.Second
)

// Operation is one step of a sequential model whose state is an S. It includes the
// result that the client was given.
type Operation[S comparable] interface {
	// Times returns when the operation was called and when it returned.
	Times() (called, returned time.Duration)
	// Apply reports whether the operation is legal in a state, and returns the next state.
	Apply(state S) (legal bool, next S)
	// Label describes the operation in a drawing.
	Label() string
}

// Check searches for a linearization of a history, from an initial state. The
// result is [porcupine.Unknown] if the search ran out of steps.
func Check[S comparable, O Operation[S]](initial S, history []O, stepsPerOperation int) porcupine.CheckResult {
	stepsLeft := stepsPerOperation * len(history)
	found := porcupine.CheckOperations(porcupine.Model{
		Init: func() any { return initial },
		Step: func(state, input, _ any) (bool, any) {
			// Once the steps are used up every operation is illegal, so the search unwinds.
			stepsLeft--
			if legal, next := input.(O).Apply(state.(S)); legal && stepsLeft >= 0 {
				return true, next
			}
			return false, state
		},
	}, toPorcupine[S](history))
	switch {
	case found:
		return porcupine.Ok
	case stepsLeft < 0:
		return porcupine.Unknown
	}
	return porcupine.Illegal
}

// Draw writes porcupine's HTML page of a history, which shows how far a linearization gets.
func Draw[S comparable, O Operation[S]](w io.Writer, initial S, history []O, describeState func(S) string) error {
	model := porcupine.Model{
		Init:              func() any { return initial },
		Step:              func(state, input, _ any) (bool, any) { return input.(O).Apply(state.(S)) },
		DescribeOperation: func(input, _ any) string { return replaceMarkup(input.(O).Label()) },
		DescribeState:     func(state any) string { return replaceMarkup(describeState(state.(S))) },
	}
	operations := toPorcupine[S](history)
	assignRows(operations)
	_, info := porcupine.CheckOperationsVerbose(model, operations, drawTimeout)
	return porcupine.Visualize(model, info, w)
}

func toPorcupine[S comparable, O Operation[S]](history []O) []porcupine.Operation {
	operations := make([]porcupine.Operation, len(history))
	for i, o := range history {
		called, returned := o.Times()
		operations[i] = porcupine.Operation{Input: o, Call: int64(called), Return: int64(returned)}
	}
	return operations
}

// assignRows puts each operation on the first row that is free. Porcupine draws one row for
// each client id, and a Kafka client's operations overlap, so they would hide each other.
func assignRows(operations []porcupine.Operation) {
	slices.SortStableFunc(operations, func(a, b porcupine.Operation) int { return cmp.Compare(a.Call, b.Call) })
	var busyUntil []int64
	for i := range operations {
		o := &operations[i]
		if o.ClientId = slices.IndexFunc(busyUntil, func(end int64) bool { return end < o.Call }); o.ClientId < 0 {
			o.ClientId, busyUntil = len(busyUntil), append(busyUntil, 0)
		}
		busyUntil[o.ClientId] = o.Return
	}
}

// replaceMarkup swaps HTML's special characters for ones that look alike. Porcupine puts some
// descriptions into its page unescaped, where a client's name could otherwise run as a script.
var replaceMarkup = strings.NewReplacer("<", "‹", ">", "›", "&", "＆").Replace
