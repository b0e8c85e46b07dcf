package transactions

import (
	"strings"
	"testing"

	"quipu/invariants"
	"quipu/invariants/history"
)

func messageOf(value string) history.Message { return history.Message{Key: value[:1], Value: value} }

// transactionalRead is a read of one producer's log, with a word for each offset. C and A
// are commit and abort markers, and "-" is an offset that compaction has removed.
func transactionalRead(words string) *history.Read {
	r := &history.Read{Span: history.Span{Call: 99, Return: 100}, Reader: "reader"}
	for word := range strings.FieldsSeq(words) {
		e := history.Entry{Offset: r.Next, LeaderEpoch: 1, Transactional: true}
		r.Next++
		switch word {
		case "-":
			continue
		case "C":
			e.Kind = history.CommitMarker
		case "A":
			e.Kind = history.AbortMarker
		default:
			e.Message = messageOf(word)
		}
		r.Entries = append(r.Entries, e)
	}
	return r
}

func promiseOf(v *invariants.Violation) string {
	if v == nil {
		return ""
	}
	return v.Promise
}

// twoTransfers has one that committed and one that aborted, each with a record
// in two partitions. They are also the two attempts of a pipeline at its input 0.
func twoTransfers(left, right string) *History {
	records := func(n string) []Record {
		input := history.Position{Partition: "in", Offset: 0}
		return []Record{
			{Partition: "left", Message: messageOf("l" + n), Amount: -5, Input: input},
			{Partition: "right", Message: messageOf("r" + n), Amount: 5, Input: input},
		}
	}
	return &History{
		Transactions: []*Transaction{{Name: "first", Records: records("1"), Outcome: Committed, CommitRequested: 50}, {Name: "second", Records: records("2")}},
		Partitions:   []*history.Partition{{Name: "left", Final: transactionalRead(left)}, {Name: "right", Final: transactionalRead(right)}},
	}
}

func TestEachWrongTransactionBreaksItsPromise(t *testing.T) {
	const left, right = "l1 C l2 A", "r1 C r2 A"
	second := func(change func(*Transaction)) func(*History) {
		return func(all *History) { change(all.Transactions[1]) }
	}
	read := func(change func(*history.Read)) func(*History) {
		return func(all *History) {
			r := transactionalRead(left)
			r.ReadCommitted, r.Aborted = true, []int64{2}
			change(r)
			all.Partitions[0].Reads = []history.Read{*r}
		}
	}
	for _, c := range []struct {
		name, left, right string
		change            func(*History)
		want              string
	}{
		{"valid", left, right, read(func(*history.Read) {}), ""},
		{"an aborted record that never arrived", left, "r1 C", nil, ""},
		{"left open", "l1 C l2", right, nil, PromiseNoHangingTransaction},
		{"half a transfer", left, "r1 A r2 A", nil, PromiseBankTotal},
		{"a late write joins the next transaction", left, "r2 r1 C", nil, PromiseBankTotal},
		{"half of what is no transfer", "l1 C l2 C", right, second(func(tx *Transaction) { tx.Records[0].Amount, tx.Outcome = 0, Unknown }), PromiseAtomic},
		{"half of one that a late EndTxn may have ended", "l1 C l2 C", right, second(func(tx *Transaction) { tx.LateEndTxnPossible = true }), ""},
		{"the other half expired", "l1 C l2 C", "r1 C", second(func(tx *Transaction) { tx.Records[0].Amount, tx.Records[1].Removable, tx.Outcome = 0, true, Committed }), ""},
		{"a commit undone", "l1 A l2 A", "r1 A r2 A", nil, PromiseEndsAsTold},
		{"an abort committed", "l1 C l2 C", "r1 C r2 C", nil, PromiseEndsAsTold},
		{"one of unknown outcome committed", "l1 C l2 C", "r1 C r2 C", second(func(tx *Transaction) { tx.Outcome = Unknown }), ""},
		{"an aborted record shown", left, right, read(func(r *history.Read) { r.Aborted = nil }), PromiseReadCommitted},
		{"an aborted record shown, and then compacted", "l1 C - A", right, read(func(r *history.Read) { r.Aborted = nil }), PromiseReadCommitted},
		{"an aborted record shown to read_uncommitted", left, right, read(func(r *history.Read) { r.Aborted, r.ReadCommitted = nil, false }), ""},
		{"a committed record hidden", left, right, read(func(r *history.Read) { r.Aborted = []int64{0, 2} }), PromiseReadCommitted},
		{"an open record shown", left, right, read(func(r *history.Read) { r.Return = 49 }), PromiseReadCommitted},
	} {
		t.Run(c.name, func(t *testing.T) {
			all := twoTransfers(c.left, c.right)
			if c.change != nil {
				c.change(all)
			}
			if v := all.Check(); promiseOf(v) != c.want {
				t.Errorf("got %v, want %q", v, c.want)
			}
		})
	}
}

func TestAPipelineProcessesJustWhatItsOffsetsSay(t *testing.T) {
	for _, c := range []struct {
		name, left, right string
		reached           int64
		want              string
	}{
		{"once", "l1 C l2 A", "r1 C r2 A", 1, ""},
		{"not yet", "l1 A", "r1 A", 0, ""},
		{"twice", "l1 C l2 C", "r1 C r2 C", 1, PromiseExactlyOnce},
		{"output without the offset", "l1 C", "r1 C", 0, PromiseExactlyOnce},
		{"the offset without output", "l1 C", "r1 C", 2, PromiseExactlyOnce},
		{"one output of two", "l1 C", "r1 A", 1, PromiseExactlyOnce},
	} {
		p := &Pipeline{Inputs: []history.Position{{Partition: "in", Offset: 0}, {Partition: "in", Offset: 1}}, CommittedOffsets: map[string]int64{"in": c.reached}, Fanout: 2}
		if v := twoTransfers(c.left, c.right).CheckPipeline(p); promiseOf(v) != c.want {
			t.Errorf("%s: got %v, want %q", c.name, v, c.want)
		}
	}
}
