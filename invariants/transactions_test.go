package invariants

import (
	"strings"
	"testing"
)

// transactionalRead is readOf for one producer's log, in which C and A are markers.
func transactionalRead(values string) *Read {
	r := readOf(100, 0, values)
	for i := range r.Entries {
		e := &r.Entries[i]
		if e.Transactional = true; e.Value == "C" || e.Value == "A" {
			e.Kind, e.Message = EntryKind(1+strings.Index("CA", e.Value)), Message{}
		}
	}
	return r
}

// twoTransfers has one that committed and one that aborted, each with a record
// in two partitions. They are also the two tries of a pipeline at its input 0.
func twoTransfers(left, right string) *Transactions {
	parts := func(n string) []Part {
		input := Place{Partition: "in", Offset: 0}
		return []Part{
			{Partition: "left", Message: messagesOf("l" + n)[0], Amount: -5, Input: input},
			{Partition: "right", Message: messagesOf("r" + n)[0], Amount: 5, Input: input},
		}
	}
	return &Transactions{
		Transactions: []*Transaction{{Name: "first", Parts: parts("1"), Ending: Commit, CommitAsked: 50}, {Name: "second", Parts: parts("2")}},
		Histories:    []*History{{Name: "left", Final: transactionalRead(left)}, {Name: "right", Final: transactionalRead(right)}},
	}
}

func TestEachWrongTransactionBreaksItsPromise(t *testing.T) {
	const left, right = "l1 C l2 A", "r1 C r2 A"
	second := func(change func(*Transaction)) func(*Transactions) {
		return func(all *Transactions) { change(all.Transactions[1]) }
	}
	read := func(change func(*Read)) func(*Transactions) {
		return func(all *Transactions) {
			r := transactionalRead(left)
			r.Committed, r.Hidden = true, []int64{2}
			change(r)
			all.Histories[0].Reads = []Read{*r}
		}
	}
	for _, c := range []struct {
		name, left, right string
		change            func(*Transactions)
		want              string
	}{
		{"sound", left, right, read(func(*Read) {}), ""},
		{"an aborted record that never arrived", left, "r1 C", nil, ""},
		{"left open", "l1 C l2", right, nil, NoneLeftOpen},
		{"half a transfer", left, "r1 A r2 A", nil, SumHolds},
		{"a late write joins the next transaction", left, "r2 r1 C", nil, SumHolds},
		{"half of what is no transfer", "l1 C l2 C", right, second(func(tx *Transaction) { tx.Parts[0].Amount, tx.Ending = 0, InDoubt }), AllOrNothing},
		{"half of a haunted one", "l1 C l2 C", right, second(func(tx *Transaction) { tx.Haunted = true }), ""},
		{"the other half expired", "l1 C l2 C", "r1 C", second(func(tx *Transaction) { tx.Parts[0].Amount, tx.Parts[1].Perishable, tx.Ending = 0, true, Commit }), ""},
		{"a commit undone", "l1 A l2 A", "r1 A r2 A", nil, EndsAsTold},
		{"an abort committed", "l1 C l2 C", "r1 C r2 C", nil, EndsAsTold},
		{"one in doubt committed", "l1 C l2 C", "r1 C r2 C", second(func(tx *Transaction) { tx.Ending = InDoubt }), ""},
		{"an aborted record shown", left, right, read(func(r *Read) { r.Hidden = nil }), OnlyCommitsRead},
		{"an aborted record shown, and then compacted", "l1 C - A", right, read(func(r *Read) { r.Hidden = nil }), OnlyCommitsRead},
		{"an aborted record shown to read_uncommitted", left, right, read(func(r *Read) { r.Hidden, r.Committed = nil, false }), ""},
		{"a committed record hidden", left, right, read(func(r *Read) { r.Hidden = []int64{0, 2} }), OnlyCommitsRead},
		{"an open record shown", left, right, read(func(r *Read) { r.Return = 49 }), OnlyCommitsRead},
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
		{"twice", "l1 C l2 C", "r1 C r2 C", 1, ProcessedExactly},
		{"output without the offset", "l1 C", "r1 C", 0, ProcessedExactly},
		{"the offset without output", "l1 C", "r1 C", 2, ProcessedExactly},
		{"one output of two", "l1 C", "r1 A", 1, ProcessedExactly},
	} {
		p := &Pipeline{Inputs: []Place{{"in", 0}, {"in", 1}}, Reached: map[string]int64{"in": c.reached}, Fanout: 2}
		if v := twoTransfers(c.left, c.right).CheckPipeline(p); promiseOf(v) != c.want {
			t.Errorf("%s: got %v, want %q", c.name, v, c.want)
		}
	}
}
