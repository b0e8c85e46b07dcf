package history

import (
	"cmp"
	"slices"

	"github.com/anishathalye/porcupine"

	"quipu/invariants"
	"quipu/invariants/linearize"
)

// The model of a partition is one number, its high watermark. Which record is at
// which offset has been settled by the other checks, so what is left for porcupine
// is time: whether each operation can be given an instant, between its call and
// its return, at which it was true.
//
//   - An append moves the high watermark from its first offset past its last. One
//     that was not acknowledged, but was read, may do so at any time after its call.
//   - The latest offset is the high watermark, exactly.
//   - A fetch may be stale, but shows nothing beyond the high watermark. What is true
//     of it once stays true, so it is placed at its return, and needs no search. The
//     same goes for the last stable offset.

// windowOperations is how many operations go to porcupine at once. Its memory grows
// with the square of that.
const windowOperations = 1000

type operationKind int8

// The kinds of operation, in the order in which those that end at one offset can take effect.
const (
	opAppend operationKind = iota
	opReadAtLeast
	opReadExactly
)

// operation is a step of the model.
type operation struct {
	Span
	kind operationKind
	// An append covers the offsets [from, to). For a read, to is the high watermark that it saw.
	from, to int64
	client   string
}

// Apply implements [linearize.Operation].
func (o *operation) Apply(highWatermark int64) (legal bool, next int64) {
	switch o.kind {
	case opAppend:
		return highWatermark == o.from, o.to
	case opReadAtLeast:
		return highWatermark >= o.to, highWatermark
	default:
		return highWatermark == o.to, highWatermark
	}
}

// checkLinearizable searches for a linearization, one window of operations at a time.
func (l *observedLog) checkLinearizable(stepsPerOperation int) (violation *invariants.Violation, undecided bool) {
	operations := l.operations()
	// Windows are cut at appends. One made-up append stands for all earlier windows: it reaches
	// their high watermark, at the time of the last call that they had to wait for.
	earlier := &operation{Span: Span{linearize.Always, linearize.Always}, kind: opAppend, from: -1}
	for rest := operations; len(rest) > 0; {
		size := min(windowOperations, len(rest))
		for size < len(rest) && rest[size].kind != opAppend {
			size++
		}
		window := rest[:size]
		switch linearize.Check(earlier.from, slices.Concat([]*operation{earlier}, window), stepsPerOperation) {
		case porcupine.Illegal:
			return notLinearizable(operations), false
		case porcupine.Unknown:
			undecided = true
		}
		for _, o := range window {
			if o.kind != opReadAtLeast {
				earlier.to, earlier.Call = o.to, max(earlier.Call, o.Call)
			}
		}
		earlier.Return, rest = earlier.Call, rest[size:]
	}
	return nil, undecided
}

// operations turns the history into steps of the model, in the order of their offsets.
func (l *observedLog) operations() []*operation {
	var all []*operation
	for _, r := range l.reads {
		if r.Next > r.From {
			all = append(all, &operation{Span: Span{r.Return, r.Return}, kind: opReadAtLeast, to: r.Next, client: r.Reader})
		}
	}
	for _, latest := range l.LatestOffsets {
		o := &operation{Span: latest.Span, kind: opReadExactly, to: latest.Offset, client: latest.Reader}
		if latest.LastStable {
			o.kind, o.Call = opReadAtLeast, latest.Return
		}
		all = append(all, o)
	}
	all = append(all, l.appends(all)...)
	slices.SortStableFunc(all, func(a, b *operation) int { return cmp.Or(cmp.Compare(a.to, b.to), cmp.Compare(a.kind, b.kind)) })
	return all
}

// appends covers the log with appends, from offset 0 to the furthest that anybody saw, cut at
// every offset that a read ended at. Where no write is known (a transaction marker, or records
// that went unread) it makes one up, which may take effect at any time.
func (l *observedLog) appends(reads []*operation) []*operation {
	cuts := []int64{0}
	for _, o := range reads {
		cuts = append(cuts, o.to)
	}
	writeAt := map[int64]*Write{}
	addWrite := func(w *Write, baseOffset int64) {
		writeAt[baseOffset] = w
		cuts = append(cuts, baseOffset, baseOffset+int64(len(w.Messages)))
	}
	for _, o := range l.entries {
		if from := l.origins[o.Message]; o.Kind == RecordEntry && from.index == 0 {
			addWrite(l.Writes[from.write], o.Offset)
		}
	}
	for _, w := range l.Writes {
		if w.Acked {
			addWrite(w, w.Offset)
		}
	}
	slices.Sort(cuts)
	cuts = slices.Compact(cuts)

	var appends []*operation
	write, baseOffset, previousCall := &Write{}, int64(0), linearize.Always
	for i, from := range cuts[:len(cuts)-1] {
		if w := writeAt[from]; w != nil {
			write, baseOffset = w, from
		}
		// A made-up append cannot take effect before the previous one was called. Saying so
		// keeps it out of the search until then.
		o := &operation{Span: Span{previousCall, linearize.Never}, kind: opAppend, from: from, to: cuts[i+1], client: "somebody"}
		if from < baseOffset+int64(len(write.Messages)) {
			o.client, o.Call = write.Producer, write.Call
			if write.Acked && write.Offset == baseOffset {
				o.Return = write.Return
			}
		}
		appends, previousCall = append(appends, o), o.Call
	}
	return appends
}
