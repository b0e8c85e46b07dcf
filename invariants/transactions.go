package invariants

import (
	"cmp"
	"slices"
	"time"
)

// The promises that transactions are held to. They do not include isolation: a
// reader may see a transaction in one partition before it can in another.
const (
	PromiseNoHangingTransaction = "no transaction is left open"
	PromiseBankTotal            = "transfers neither make nor lose money"
	PromiseAtomic               = "a transaction counts in all of its partitions or in none"
	PromiseEndsAsTold           = "a transaction ends as its producer was told"
	PromiseReadCommitted        = "read_committed shows all that is committed, and nothing open or aborted"
	PromiseExactlyOnce          = "each input has exactly one committed output"
)

// Ending is what a producer knows of how its transaction ended.
type Ending int8

// The endings.
const (
	// NotCommitted: it never asked to commit, or every such request was refused.
	NotCommitted Ending = iota
	// InDoubt: it asked, and never learned.
	InDoubt
	// Commit: it was told so. All of its writes had been acknowledged before.
	Commit
)

// Transaction is one transaction as its producer saw it.
type Transaction struct {
	Name    string
	Records []Part
	Outcome Ending
	// CommitRequested is when it first asked to commit, if it did.
	CommitRequested time.Duration
	// LateEndTxnPossible says that a request to end an earlier transaction may still have been
	// on its way, with the same producer epoch. The older protocol cannot tell
	// which of the two it is for, and promises nothing about this one's outcome.
	LateEndTxnPossible bool
}

// Part is one record of a transaction.
type Part struct {
	// Partition is the name of a [History].
	Partition string
	Message   Message
	// Amount is what it adds to an account. A transaction's add up to zero.
	Amount int64
	// Removable says that retention, compaction or an admin may remove it.
	Removable bool
	// Input is the record that it was made from, in a pipeline.
	Input Position
}

// Transactions is what the transactions of a run did to its partitions. Each
// history that they did not lose to an admin must have its final read.
type Transactions struct {
	Transactions []*Transaction
	Partitions   []*History
}

// fate is what the final log shows of a transaction's record. It goes by the
// markers, and not by what any broker said is aborted.
type fate int8

const (
	gone fate = iota
	aborted
	committed
)

// fates has an entry for each message that the final logs hold.
type fates map[Message]fate

func (t *Transactions) fates() (fates, *Violation) {
	all := fates{}
	for _, h := range t.Partitions {
		if h.Final == nil {
			continue
		}
		next := map[int64]EntryKind{}
		for _, e := range slices.Backward(h.Final.Entries) {
			switch {
			case e.Kind != RecordEntry:
				next[e.ProducerID] = e.Kind
			case !e.Transactional:
			case next[e.ProducerID] == CommitMarker:
				all[e.Message] = committed
			case next[e.ProducerID] == AbortMarker:
				all[e.Message] = max(all[e.Message], aborted)
			default:
				return nil, Broken(PromiseNoHangingTransaction, "%s: no marker follows %v at offset %d", h.Name, e, e.Offset)
			}
		}
	}
	return all, nil
}

// sides finds a part that counts, and one that does not. Either may be nil.
func (f fates) sides(t *Transaction) (in, out *Part) {
	for i := range t.Records {
		switch part := &t.Records[i]; {
		case f[part.Message] == committed:
			in = cmp.Or(in, part)
		case f[part.Message] == aborted || !part.Removable:
			out = cmp.Or(out, part)
		}
	}
	return in, out
}

// Check holds the transactions to every promise but that of a [Pipeline].
func (t *Transactions) Check() *Violation {
	f, v := t.fates()
	if v != nil {
		return v
	}
	return cmp.Or(t.sumHolds(f), t.outcomesHold(f), t.readsHold(f))
}

func (t *Transactions) sumHolds(f fates) *Violation {
	var sum int64
	var first *Transaction
	for _, tx := range t.Transactions {
		for _, part := range tx.Records {
			if !tx.LateEndTxnPossible && f[part.Message] == committed {
				sum += part.Amount
			}
		}
		if sum != 0 {
			first = cmp.Or(first, tx)
		}
	}
	if sum != 0 {
		return Broken(PromiseBankTotal, "the accounts add up to %d, and not to 0; the first transfer to go wrong is %s", sum, first.Name)
	}
	return nil
}

func (t *Transactions) outcomesHold(f fates) *Violation {
	for _, tx := range t.Transactions {
		switch in, out := f.sides(tx); {
		case tx.LateEndTxnPossible:
		case in != nil && out != nil:
			return Broken(PromiseAtomic, "%s has %v committed in %s, but not %v in %s", tx.Name, in.Message, in.Partition, out.Message, out.Partition)
		case out != nil && tx.Outcome == Commit:
			return Broken(PromiseEndsAsTold, "%s was told that it had committed, but %v in %s is not", tx.Name, out.Message, out.Partition)
		case in != nil && tx.Outcome == NotCommitted:
			return Broken(PromiseEndsAsTold, "%s was never committed by its producer, but %v in %s is", tx.Name, in.Message, in.Partition)
		}
	}
	return nil
}

func (t *Transactions) readsHold(f fates) *Violation {
	owners := map[Message]*Transaction{}
	for _, tx := range t.Transactions {
		for _, part := range tx.Records {
			owners[part.Message] = tx
		}
	}
	for _, h := range t.Partitions {
		for i := range h.Reads {
			r := &h.Reads[i]
			for _, e := range r.Entries {
				if tx := owners[e.Message]; r.ReadCommitted && e.Kind == RecordEntry && tx != nil {
					if wrong := f.judgeRead(r, e, tx); wrong != "" {
						return Broken(PromiseReadCommitted, "%s: at %v %s came to %v of %s at offset %d, and %s", h.Name, r.Return, r.Reader, e, tx.Name, e.Offset, wrong)
					}
				}
			}
		}
	}
	return nil
}

// judgeRead says what is wrong with what a read_committed reader made of a record.
func (f fates) judgeRead(r *Read, e Entry, tx *Transaction) string {
	end := f[e.Message]
	if in, out := f.sides(tx); end == gone && !tx.LateEndTxnPossible {
		// It has been cleaned away since. The rest of its transaction may still tell.
		switch {
		case in != nil || tx.Outcome == Commit:
			end = committed
		case out != nil || tx.Outcome == NotCommitted:
			end = aborted
		}
	}
	switch hidden := slices.Contains(r.Aborted, e.Offset); {
	case hidden && end == committed:
		return "was told to skip it, though it is committed"
	case !hidden && end == aborted:
		return "was given it, though it is aborted"
	case !hidden && !tx.LateEndTxnPossible && r.Return < tx.CommitRequested:
		return "was given it before its producer asked to commit"
	}
	return ""
}

// Pipeline is workers that turn each input into one output in each of some
// topics, and commit their place in the input with the same transaction.
type Pipeline struct {
	// Inputs are all that a read_committed reader finds in the input topic.
	Inputs []Position
	// CommittedOffsets is the group's last committed offset in each input partition.
	CommittedOffsets map[string]int64
	// Fanout is how many outputs an input has, each with a key of its own.
	Fanout int
}

// CheckPipeline holds that just the inputs below the committed offsets have been
// processed, and each once.
func (t *Transactions) CheckPipeline(p *Pipeline) *Violation {
	f, v := t.fates()
	if v != nil {
		return v
	}
	type output struct {
		input Position
		key   string
	}
	makers, counts := map[output]*Transaction{}, map[Position]int{}
	for _, tx := range t.Transactions {
		for _, part := range tx.Records {
			if part.Input == (Position{}) || f[part.Message] != committed {
				continue
			}
			made := output{part.Input, part.Message.Key}
			if other := makers[made]; other != nil {
				return Broken(PromiseExactlyOnce, "offset %d of %s was processed by %s, and again by %s", part.Input.Offset, part.Input.Partition, other.Name, tx.Name)
			}
			if reached := p.CommittedOffsets[part.Input.Partition]; part.Input.Offset >= reached {
				return Broken(PromiseExactlyOnce, "offset %d of %s was processed by %s, but the group's offset is %d", part.Input.Offset, part.Input.Partition, tx.Name, reached)
			}
			makers[made] = tx
			counts[part.Input]++
		}
	}
	for _, input := range p.Inputs {
		if reached := p.CommittedOffsets[input.Partition]; input.Offset < reached && counts[input] != p.Fanout {
			return Broken(PromiseExactlyOnce, "offset %d of %s has %d outputs of %d, and the group's offset is %d", input.Offset, input.Partition, counts[input], p.Fanout, reached)
		}
	}
	return nil
}
