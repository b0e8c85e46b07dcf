package invariants

import (
	"cmp"
	"fmt"
	"io"
	"slices"
	"sort"
	"strings"
	"time"

	"github.com/anishathalye/porcupine"
)

const (
	// drawnContext is how many operations are drawn on each side of a contradiction.
	drawnContext = 3
	// drawTime bounds the search behind a drawing. No verdict depends on it.
	drawTime = 10 * time.Second
)

// about puts what a violation is about before its detail.
func (v *Violation) about(subject string) *Violation {
	return &Violation{Promise: v.Promise, Detail: subject + ": " + v.Detail, Draw: v.Draw}
}

// Porcupine puts some descriptions into its page as markup, so none may hold any.
var defuse = strings.NewReplacer("<", "‹", ">", "›", "&", "＆").Replace

// notLinearizable is the violation of a partition's operations, which are in the order of the log.
func notLinearizable(operations []*operation) *Violation {
	return &Violation{Promise: PromiseLinearizable, Detail: explain(operations), Draw: func(w io.Writer) error {
		shown := aroundContradiction(operations)
		var history []porcupine.Operation
		for _, o := range shown {
			history = append(history, porcupine.Operation{Input: o, Call: int64(o.Call), Return: int64(o.Return)})
		}
		return draw(w, history, porcupine.Model{
			Init:              func() any { return shown[0].from },
			Step:              func(end, input, _ any) (bool, any) { return input.(*operation).apply(end.(int64)) },
			DescribeOperation: func(input, _ any) string { return defuse(input.(*operation).label()) },
			DescribeState:     func(end any) string { return fmt.Sprint("the log ends at ", end) },
		})
	}}
}

func (o *operation) label() string {
	switch o.kind {
	case appendTo:
		return fmt.Sprintf("%s appends %d to %d", o.who, o.from, o.to-1)
	case atLeast:
		return fmt.Sprintf("%s sees the log reach %d", o.who, o.to)
	}
	return fmt.Sprintf("%s is told that the end is %d", o.who, o.to)
}

// aroundContradiction cuts the operations down to the two that explain finds,
// the appends between and a few more. The first is an append, if there is any.
func aroundContradiction(all []*operation) []*operation {
	contradict := func(some []*operation) bool { return explain(some) != explain(nil) }
	if !contradict(all) {
		return all
	}
	end := sort.Search(len(all), func(n int) bool { return contradict(all[:n]) })
	start := sort.Search(end, func(n int) bool { return !contradict(all[n:end]) }) - 1
	first := max(start-drawnContext, 0)
	for first > 0 && all[first].kind != appendTo {
		first--
	}
	var shown []*operation
	for i := first; i < min(end+drawnContext, len(all)); i++ {
		// Questions about the end can be thousands, and no later step depends on one.
		if all[i].kind == appendTo || start-drawnContext <= i && i <= start+drawnContext || i >= end-drawnContext || i == first {
			shown = append(shown, all[i])
		}
	}
	return shown
}

// offsetsNotLinearizable is the violation of the accesses to one committed offset.
func offsetsNotLinearizable(accesses []access, history []porcupine.Operation) *Violation {
	return &Violation{Promise: PromiseOffsetsLinearizable, Detail: explainOffsets(accesses), Draw: func(w io.Writer) error {
		return draw(w, slices.Clone(history), porcupine.Model{
			Init:              func() any { return register{} },
			Step:              func(state, input, _ any) (bool, any) { return input.(access).apply(state.(register)) },
			DescribeOperation: func(input, _ any) string { return defuse(input.(access).label()) },
			DescribeState:     func(state any) string { return defuse(fmt.Sprintf("the last commit is %q", state.(register).note)) },
		})
	}}
}

func (a access) label() string {
	switch {
	case !a.writes:
		return fmt.Sprintf("fetch shows %d (%s)", a.offset, a.note)
	case a.note == "":
		return "delete"
	}
	return fmt.Sprintf("commit %d (%s)", a.offset, a.note)
}

// draw writes porcupine's page. A client has many operations in flight, so each
// is put on the first row that is free.
func draw(w io.Writer, history []porcupine.Operation, model porcupine.Model) error {
	slices.SortStableFunc(history, func(a, b porcupine.Operation) int { return cmp.Compare(a.Call, b.Call) })
	var busyUntil []int64
	for i := range history {
		o := &history[i]
		if o.ClientId = slices.IndexFunc(busyUntil, func(end int64) bool { return end < o.Call }); o.ClientId < 0 {
			o.ClientId, busyUntil = len(busyUntil), append(busyUntil, 0)
		}
		busyUntil[o.ClientId] = o.Return
	}
	_, info := porcupine.CheckOperationsVerbose(model, history, drawTime)
	return porcupine.Visualize(model, info, w)
}
