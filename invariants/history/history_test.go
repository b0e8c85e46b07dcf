package history

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"pgregory.net/rapid"

	"quipu/invariants"
)

func messagesOf(values ...string) []Message {
	var all []Message
	for _, value := range values {
		all = append(all, Message{Key: value[:1], Value: value})
	}
	return all
}

// readOf is a read of one value for each offset. A "-" is an offset not given.
func readOf(at time.Duration, from int64, values string) *Read {
	r := &Read{Span: Span{at - 1, at}, Reader: "reader", From: from, Next: from}
	for value := range strings.FieldsSeq(values) {
		if value != "-" {
			r.Entries = append(r.Entries, Entry{Offset: r.Next, LeaderEpoch: 1, Message: messagesOf(value)[0]})
		}
		r.Next++
	}
	return r
}

// validHistory has an acknowledged batch, one of unknown outcome that was appended, a
// refused one, and another acknowledged one.
func validHistory() *Partition {
	return &Partition{
		Writes: []*Write{
			{Span: Span{10, 20}, Producer: "p", Idempotent: true, Messages: messagesOf("a1", "b1"), PossibleAppends: 2, Acked: true, Offset: 0},
			{Span: Span{30, 40}, Producer: "p", Idempotent: true, Messages: messagesOf("c1"), PossibleAppends: 2},
			{Span: Span{30, 40}, Producer: "q", Messages: messagesOf("x1")},
			{Span: Span{50, 60}, Producer: "q", Messages: messagesOf("a2"), PossibleAppends: 2, Acked: true, Offset: 3},
		},
		Reads:         []Read{*readOf(25, 0, "a1 b1"), *readOf(70, 2, "c1")},
		LatestOffsets: []LatestOffset{{Span: Span{42, 45}, Offset: 2}, {Span: Span{80, 90}, Offset: 4}},
		Final:         readOf(100, 0, "a1 b1 c1 a2"),
	}
}

func promiseOf(v *invariants.Violation) string {
	if v == nil {
		return ""
	}
	return v.Promise
}

func TestEachWrongHistoryBreaksItsPromise(t *testing.T) {
	final := func(from int64, values string) func(*Partition) {
		return func(h *Partition) { h.Final = readOf(100, from, values) }
	}
	type changes = []func(*Partition)
	unread := func(h *Partition) { h.Reads, h.LatestOffsets = nil, nil }
	trimmed := func(h *Partition) { h.HasRetention = true }
	compacted := func(h *Partition) { h.Compacted = true }
	lossy := func(h *Partition) { h.LossAllowed = true }
	end := func(e LatestOffset) func(*Partition) {
		return func(h *Partition) { h.LatestOffsets = append(h.LatestOffsets, e) }
	}
	read := func(r *Read) func(*Partition) { return func(h *Partition) { h.Reads = append(h.Reads, *r) } }
	renumbered := func(epoch int32) func(*Partition) {
		return func(h *Partition) { h.Writes[1].Resequenced, h.Writes[1].RejectedInEpoch = true, epoch }
	}
	for _, c := range []struct {
		name    string
		changes changes
		want    string
	}{
		{"valid", nil, ""},
		{"an invented record", changes{final(0, "a1 b1 c1 a2 z9")}, PromiseOnlyWritesAreRead},
		{"a refused record", changes{final(0, "a1 b1 c1 a2 x1")}, PromiseOnlyWritesAreRead},
		{"a refused record, even with loss", changes{lossy, final(0, "x1")}, PromiseOnlyWritesAreRead},
		{"loss where it is allowed", changes{lossy, final(0, "c1")}, ""},
		{"two values at an offset", changes{read(readOf(75, 2, "a2"))}, PromiseOneValuePerOffset},
		{"two epochs at an offset", changes{func(h *Partition) { h.Final.Entries[2].LeaderEpoch++ }}, PromiseOneValuePerOffset},
		{"an acknowledged record cut off", changes{final(0, "a1 b1 c1")}, PromiseNoLostWrites},
		{"an acknowledged record replaced", changes{unread, final(0, "a1 b1 a2 c1")}, PromiseNoLostWrites},
		{"an offset acknowledged twice", changes{unread, func(h *Partition) { h.Final, h.Writes[3].Offset = nil, 1 }}, PromiseNoLostWrites},
		{"a record read and then gone", changes{func(h *Partition) { h.Writes[3].Acked = false }, final(0, "a1 b1")}, PromiseNoLostWrites},
		{"the start moved", changes{final(2, "c1 a2")}, PromiseNoLostWrites},
		{"the start moved by retention", changes{trimmed, final(2, "c1 a2")}, ""},
		{"a replaced key compacted", changes{compacted, final(0, "- b1 c1 a2")}, ""},
		{"a key's last value compacted", changes{compacted, final(0, "a1 - c1 a2")}, PromiseNoLostWrites},
		{"a key deleted by a tombstone that nobody saw", changes{compacted, final(0, "a1 - c1 a2 -"), func(h *Partition) {
			h.Writes = append(h.Writes, &Write{Span: Span{95, 96}, PossibleAppends: 1, Messages: []Message{{Key: "b", Tombstone: true}}})
		}}, ""},
		{"a plain retry duplicated", changes{final(0, "a1 b1 c1 a2 a2")}, ""},
		{"more copies than attempts", changes{final(0, "a1 b1 c1 a2 a2 a2")}, PromiseNoDuplicates},
		{"an idempotent retry duplicated", changes{final(0, "a1 b1 c1 a2 c1")}, PromiseNoDuplicates},
		{"duplicated by a leader that should have known", changes{renumbered(1), final(0, "a1 b1 c1 a2 c1")}, PromiseNoDuplicates},
		{"duplicated by a deposed leader", changes{renumbered(0), final(0, "a1 b1 c1 a2 c1")}, ""},
		{"reordered", changes{unread, func(h *Partition) { h.Writes[0].Offset = 1 }, final(0, "c1 a1 b1 a2")}, PromiseNoReordering},
		{"a reader skips", changes{read(readOf(75, 0, "a1 - c1"))}, PromiseNoSkipOrRewind},
		{"a reader skips a record that lasts", changes{compacted, read(readOf(75, 0, "a1 -"))}, PromiseNoSkipOrRewind},
		{"a reader skips what another replica has yet to compact", changes{compacted, read(readOf(75, 0, "- b1"))}, ""},
		{"a reader goes back", changes{func(h *Partition) { h.Reads[0].From = 1 }}, PromiseNoSkipOrRewind},
		{"a reader is told that the log diverged", changes{read(&Read{From: 2, Next: 2, Diverged: true})}, PromiseNoSkipOrRewind},
		{"a stale fetch", changes{read(readOf(95, 0, "a1"))}, ""},
		{"a stale latest offset", changes{end(LatestOffset{Span: Span{61, 62}, Offset: 3})}, PromiseLinearizable},
		{"a slow latest offset", changes{end(LatestOffset{Span: Span{59, 95}, Offset: 3})}, ""},
		{"a stable offset that trails", changes{end(LatestOffset{Span: Span{61, 62}, Offset: 0, LastStable: true})}, ""},
		{"a latest offset from the future", changes{end(LatestOffset{Span: Span{21, 22}, Offset: 3})}, PromiseLinearizable},
		{"a latest offset behind a fetch", changes{read(readOf(41, 2, "c1"))}, PromiseLinearizable},
		{"an append ahead of an earlier one", changes{unread, func(h *Partition) { h.Writes[3].Span = Span{1, 2} }}, PromiseLinearizable},
	} {
		t.Run(c.name, func(t *testing.T) {
			h := validHistory()
			for _, change := range c.changes {
				change(h)
			}
			if v, undecided := h.Check(); promiseOf(v) != c.want || undecided {
				t.Errorf("got %v (undecided: %v), want %q", v, undecided, c.want)
			}
		})
	}
}

// longHistory has writes that overlap, each followed by a request for the latest offset.
func longHistory(writes int) *Partition {
	h := &Partition{}
	for i := range writes {
		at := time.Duration(10 * i)
		h.Writes = append(h.Writes, &Write{Span: Span{at - 25, at + 25}, Messages: messagesOf(fmt.Sprint(i)), PossibleAppends: 1, Acked: true, Offset: int64(i)})
		h.LatestOffsets = append(h.LatestOffsets, LatestOffset{Span: Span{at - 12, at + 12}, Offset: int64(i + 1)})
	}
	return h
}

func TestAStaleAnswerIsFoundAcrossWindows(t *testing.T) {
	h := longHistory(windowOperations)
	if v, undecided := h.Check(); v != nil || undecided {
		t.Fatalf("got %v (undecided: %v)", v, undecided)
	}
	// This one is alone at the end of the first window, and contradicts only the second.
	h.LatestOffsets[windowOperations/2-1].Span = Span{1e6, 1e6}
	if v, _ := h.Check(); promiseOf(v) != PromiseLinearizable {
		t.Errorf("got %v", v)
	}
}

func TestASearchOutOfStepsIsUndecided(t *testing.T) {
	if v, undecided := newObservedLog(longHistory(50)).checkLinearizable(1); v != nil || !undecided {
		t.Errorf("got %v (undecided: %v)", v, undecided)
	}
}

func TestEveryVerdictAgainstAHistoryComesWithItsReason(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		h := longHistory(6)
		h.Writes = slices.Delete(h.Writes, 2, 2+rapid.IntRange(0, 2).Draw(t, "unknown writes"))
		for range 2 {
			at := time.Duration(rapid.IntRange(-30, 90).Draw(t, "time"))
			h.LatestOffsets = append(h.LatestOffsets, LatestOffset{Span: Span{at, at + 5}, Offset: rapid.Int64Range(0, 6).Draw(t, "end"), LastStable: rapid.Bool().Draw(t, "stable")})
		}
		v, undecided := h.Check()
		if found := hasContradiction(newObservedLog(h).operations()); undecided || (v != nil) != found {
			t.Fatalf("porcupine says %v, and the comparison of pairs finds a contradiction: %t", v, found)
		}
	})
}
