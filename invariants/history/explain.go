package history

import (
	"fmt"
	"io"
	"sort"

	"quipu/invariants"
	"quipu/invariants/linearize"
)

// drawnContext is how many operations are drawn on each side of a contradiction.
const drawnContext = 3

// notLinearizable explains and draws operations that porcupine has rejected, since
// its verdict comes without a reason. The operations are in the order of their offsets.
func notLinearizable(operations []*operation) *invariants.Violation {
	detail := "no order of its operations fits their times"
	if returnedFirst, calledLater := findContradiction(operations); returnedFirst != nil {
		detail = fmt.Sprintf("%v; but after that, %v", returnedFirst, calledLater)
	}
	return &invariants.Violation{Promise: PromiseLinearizable, Detail: detail, Draw: func(w io.Writer) error {
		shown := aroundContradiction(operations)
		return linearize.Draw(w, shown[0].from, shown, func(highWatermark int64) string { return fmt.Sprint("the log ends at ", highWatermark) })
	}}
}

// findContradiction looks for an operation that returned before another was called,
// although by its offset it must take effect after that one. It returns nil if there is none.
func findContradiction(operations []*operation) (returnedFirst, calledLater *operation) {
	var lastCalled *operation    // the latest call among all operations so far
	var lastPreceding *operation // the latest call among those that must take effect before the present one
	for _, o := range operations {
		if o.kind == opAppend {
			lastPreceding = lastCalled
		}
		if lastPreceding != nil && o.Return < lastPreceding.Call {
			return o, lastPreceding
		}
		if o.kind != opReadAtLeast && (lastCalled == nil || o.Call > lastCalled.Call) {
			lastCalled = o
		}
		if o.kind == opAppend {
			lastPreceding = lastCalled
		}
	}
	return nil, nil
}

func hasContradiction(operations []*operation) bool {
	found, _ := findContradiction(operations)
	return found != nil
}

// aroundContradiction cuts the operations down to the two that contradict each other,
// the appends between them and a few more. The first is an append, if there is any.
func aroundContradiction(all []*operation) []*operation {
	if !hasContradiction(all) {
		return all
	}
	end := sort.Search(len(all), func(n int) bool { return hasContradiction(all[:n]) })
	start := sort.Search(end, func(n int) bool { return !hasContradiction(all[n:end]) }) - 1
	first := max(start-drawnContext, 0)
	for first > 0 && all[first].kind != opAppend {
		first--
	}
	var shown []*operation
	for i := first; i < min(end+drawnContext, len(all)); i++ {
		// Reads can be thousands, and no later step depends on one.
		if all[i].kind == opAppend || start-drawnContext <= i && i <= start+drawnContext || i >= end-drawnContext || i == first {
			shown = append(shown, all[i])
		}
	}
	return shown
}

// Label implements [linearize.Operation].
func (o *operation) Label() string {
	switch o.kind {
	case opAppend:
		return fmt.Sprintf("%s appends %d to %d", o.client, o.from, o.to-1)
	case opReadAtLeast:
		return fmt.Sprintf("%s sees the log reach %d", o.client, o.to)
	}
	return fmt.Sprintf("%s is told that the end is %d", o.client, o.to)
}

func (o *operation) String() string {
	switch {
	case o.kind == opReadAtLeast:
		return fmt.Sprintf("%s had seen the log reach %d at %v", o.client, o.to, o.Return)
	case o.kind == opReadExactly:
		return fmt.Sprintf("%s asked at %v and was told at %v that the latest offset is %d", o.client, o.Call, o.Return, o.to)
	case o.Return == linearize.Never:
		return fmt.Sprintf("%s first sent offset %d at %v", o.client, o.from, o.Call)
	}
	return fmt.Sprintf("%s sent offset %d at %v and had it acknowledged at %v", o.client, o.from, o.Call, o.Return)
}
