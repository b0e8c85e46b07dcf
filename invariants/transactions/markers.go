package transactions

import (
	"cmp"
	"slices"

	"quipu/invariants"
	"quipu/invariants/history"
)

// status is what the final read shows of a transactional record.
type status int8

const (
	absent status = iota // never appended, or removed since
	aborted
	committed
)

// Markers says how the transaction of each record in the final reads ended.
type Markers struct{ statuses map[history.Message]status }

// ReadMarkers pairs each transactional record in the final reads with its producer's
// next transaction marker. A record without one is a hanging transaction.
func ReadMarkers(partitions []*history.Partition) (Markers, *invariants.Violation) {
	statuses := map[history.Message]status{}
	for _, h := range partitions {
		if h.Final == nil {
			continue
		}
		nextMarker := map[int64]history.EntryKind{}
		for _, e := range slices.Backward(h.Final.Entries) {
			switch {
			case e.Kind != history.RecordEntry:
				nextMarker[e.ProducerID] = e.Kind
			case !e.Transactional:
			case nextMarker[e.ProducerID] == history.CommitMarker:
				statuses[e.Message] = committed
			case nextMarker[e.ProducerID] == history.AbortMarker:
				// A retry may have stored the message twice. One committed copy makes it committed.
				statuses[e.Message] = max(statuses[e.Message], aborted)
			default:
				return Markers{}, invariants.Broken(PromiseNoHangingTransaction, "%s: no marker follows %v at offset %d", h.Name, e, e.Offset)
			}
		}
	}
	return Markers{statuses}, nil
}

// Visible returns the records of a partition's final read that a read_committed consumer
// hands to its application. The partition may be nil.
func (m Markers) Visible(h *history.Partition) (entries []history.Entry) {
	if h == nil || h.Final == nil {
		return nil
	}
	for _, e := range h.Final.Entries {
		if e.Kind == history.RecordEntry && (!e.Transactional || m.isCommitted(e.Message)) {
			entries = append(entries, e)
		}
	}
	return entries
}

func (m Markers) isCommitted(message history.Message) bool { return m.statuses[message] == committed }

// findEvidence returns a record of the transaction that is committed, and one that is
// definitely not. Either may be nil. An absent record proves nothing if it is removable.
func (m Markers) findEvidence(tx *Transaction) (isCommitted, notCommitted *Record) {
	for i := range tx.Records {
		r := &tx.Records[i]
		switch s := m.statuses[r.Message]; {
		case s == committed:
			isCommitted = cmp.Or(isCommitted, r)
		case s == aborted || !r.Removable:
			notCommitted = cmp.Or(notCommitted, r)
		}
	}
	return isCommitted, notCommitted
}
