package transactions

import (
	"cmp"
	"slices"
	"time"

	"quipu/invariants"
	"quipu/invariants/history"
)

// The promises that transactions are held to.
const (
	PromiseNoHangingTransaction = "no transaction is left open"
	PromiseBankTotal            = "transfers neither make nor lose money"
	PromiseAtomic               = "a transaction counts in all of its partitions or in none"
	PromiseEndsAsTold           = "a transaction ends as its producer was told"
	PromiseReadCommitted        = "read_committed shows all that is committed, and nothing open or aborted"
)

// History is the transactions of a run, and the histories of their partitions. Each
// partition must have its final read, unless its topic was deleted.
type History struct {
	Transactions []*Transaction
	Partitions   []*history.Partition
}

// Outcome is what a producer knows of how its transaction ended.
type Outcome int8

// The outcomes.
const (
	// NotCommitted says that the producer never asked to commit, or that every such request definitely failed.
	NotCommitted Outcome = iota
	// Unknown says that the producer asked to commit, and never learned the result.
	Unknown
	// Committed says that the commit succeeded. All of the writes had been acknowledged before it.
	Committed
)

// Transaction is one transaction as its producer saw it.
type Transaction struct {
	Name    string
	Records []Record
	Outcome Outcome
	// CommitRequested is when the producer first asked to commit, if it did.
	CommitRequested time.Duration
	// LateEndTxnPossible says that an EndTxn for an earlier transaction may still have been
	// in flight, with the same producer epoch. Before KIP-890 the coordinator cannot tell
	// which of the two it is for, so nothing is promised about this one's outcome.
	LateEndTxnPossible bool
}

// Record is one record that a transaction wrote.
type Record struct {
	// Partition is the name of a [history.Partition].
	Partition string
	Message   history.Message
	// Amount is what the record adds to an account, in the bank workload. A transaction's amounts add up to zero.
	Amount int64
	// Removable says that retention, compaction or an administrator may remove the record.
	Removable bool
	// Input is the record that this one was made from, in a [Pipeline].
	Input history.Position
}

// Check returns the first promise that the history breaks, or nil. For a pipeline, call [History.CheckPipeline] too.
func (h *History) Check() *invariants.Violation {
	markers, v := ReadMarkers(h.Partitions)
	if v != nil {
		return v
	}
	return cmp.Or(h.checkBankTotal(markers), h.checkOutcomes(markers), h.checkReadCommitted(markers))
}

// checkBankTotal requires the committed amounts to add up to zero.
func (h *History) checkBankTotal(markers Markers) *invariants.Violation {
	var total int64
	var firstWrong *Transaction
	for _, tx := range h.Transactions {
		for _, r := range tx.Records {
			if !tx.LateEndTxnPossible && markers.isCommitted(r.Message) {
				total += r.Amount
			}
		}
		if total != 0 {
			firstWrong = cmp.Or(firstWrong, tx)
		}
	}
	if total != 0 {
		return invariants.Broken(PromiseBankTotal, "the accounts add up to %d, and not to 0; the first transfer to go wrong is %s", total, firstWrong.Name)
	}
	return nil
}

// checkOutcomes requires all records of a transaction to end the same way, and as the producer was told.
func (h *History) checkOutcomes(markers Markers) *invariants.Violation {
	for _, tx := range h.Transactions {
		switch in, out := markers.findEvidence(tx); {
		case tx.LateEndTxnPossible:
		case in != nil && out != nil:
			return invariants.Broken(PromiseAtomic, "%s has %v committed in %s, but not %v in %s", tx.Name, in.Message, in.Partition, out.Message, out.Partition)
		case out != nil && tx.Outcome == Committed:
			return invariants.Broken(PromiseEndsAsTold, "%s was told that it had committed, but %v in %s is not", tx.Name, out.Message, out.Partition)
		case in != nil && tx.Outcome == NotCommitted:
			return invariants.Broken(PromiseEndsAsTold, "%s was never committed by its producer, but %v in %s is", tx.Name, in.Message, in.Partition)
		}
	}
	return nil
}

// checkReadCommitted checks every transactional record that a read_committed fetch returned.
func (h *History) checkReadCommitted(markers Markers) *invariants.Violation {
	writtenIn := map[history.Message]*Transaction{}
	for _, tx := range h.Transactions {
		for _, r := range tx.Records {
			writtenIn[r.Message] = tx
		}
	}
	for _, p := range h.Partitions {
		for i := range p.Reads {
			read := &p.Reads[i]
			for _, e := range read.Entries {
				tx := writtenIn[e.Message]
				if !read.ReadCommitted || e.Kind != history.RecordEntry || tx == nil {
					continue
				}
				if anomaly := markers.describeReadAnomaly(read, e, tx); anomaly != "" {
					return invariants.Broken(PromiseReadCommitted, "%s: at %v %s came to %v of %s at offset %d, and %s",
						p.Name, read.Return, read.Reader, e, tx.Name, e.Offset, anomaly)
				}
			}
		}
	}
	return nil
}

// describeReadAnomaly says what is wrong with how a read_committed fetch treated a record of tx:
// a committed record skipped, an aborted read or a dirty read. It returns "" if nothing is.
func (m Markers) describeReadAnomaly(read *history.Read, e history.Entry, tx *Transaction) string {
	s := m.statuses[e.Message]
	if s == absent && !tx.LateEndTxnPossible {
		// The record has been removed since. The rest of its transaction may still tell how it ended.
		switch in, out := m.findEvidence(tx); {
		case in != nil || tx.Outcome == Committed:
			s = committed
		case out != nil || tx.Outcome == NotCommitted:
			s = aborted
		}
	}
	switch skipped := slices.Contains(read.Aborted, e.Offset); {
	case skipped && s == committed:
		return "was told to skip it, though it is committed"
	case !skipped && s == aborted:
		return "was given it, though it is aborted"
	case !skipped && !tx.LateEndTxnPossible && read.Return < tx.CommitRequested:
		return "was given it before its producer asked to commit"
	}
	return ""
}
