package history

import (
	"fmt"
	"time"

	"quipu/invariants"
	"quipu/invariants/linearize"
)

// The promises that a partition's history is held to.
const (
	PromiseOneValuePerOffset = "an offset never shows two values"
	PromiseOnlyWritesAreRead = "only what was written, and not refused, is read"
	PromiseNoLostWrites      = "no acknowledged record is lost"
	PromiseNoDuplicates      = "no idempotent write is doubled"
	PromiseNoReordering      = "no idempotent write is reordered"
	PromiseNoSkipOrRewind    = "a reader neither skips nor goes back"
	PromiseLinearizable      = "a partition is linearizable"
)

// Partition is the history of one partition: all operations of all clients on it.
type Partition struct {
	Name string
	// Writes holds each producer's writes in the order in which it made them.
	Writes        []*Write
	Reads         []Read
	LatestOffsets []LatestOffset
	// Final is the whole log, from its log start offset to its latest offset, read
	// after all other clients had stopped. It is nil if the topic was deleted.
	Final *Read

	// HasRetention says that the log start offset may advance.
	HasRetention bool
	// Compacted says that a record may be removed once a later one has its key.
	Compacted bool
	// LossAllowed says that the faults went beyond what replication promises to
	// survive. Then records may be missing, but still none may be invented.
	LossAllowed bool
}

// Span is when an operation was first sent, and when its last response came.
type Span struct{ Call, Return time.Duration }

// Times returns both times, so that a type which embeds a Span can be a [linearize.Operation].
func (s Span) Times() (called, returned time.Duration) { return s.Call, s.Return }

func (s Span) String() string { return fmt.Sprintf("from %v to %v", s.Call, s.Return) }

// Position is one offset in one partition.
type Position struct {
	// Partition is the name of a [Partition].
	Partition string
	Offset    int64
}

// Message is a record as a producer makes it. No two in a history are equal.
type Message struct {
	Key, Value string
	// Tombstone says that the record's value is null. Value then only makes the message unique.
	Tombstone bool
}

func (m Message) String() string { return fmt.Sprintf("%.32q", m.Value) }

// Write is the operation of producing one batch, with all its retries.
type Write struct {
	Span
	Producer string
	Messages []Message
	// PossibleAppends counts the attempts that may have been appended: all but those
	// that failed with an error which is only given before the append. With 0 the
	// write has definitely failed. Otherwise, unless it is Acked, its outcome is unknown.
	PossibleAppends int
	// Acked says that an attempt with acks=all succeeded, at Offset. A success with other
	// acks promises nothing: the batch may vanish, and its offset be used again.
	Acked  bool
	Offset int64

	Idempotent, Transactional bool
	// Resequenced says that the producer sent the batch again under a new sequence
	// number, because a leader of epoch RejectedInEpoch (or later) rejected the old
	// one. If that leader was already deposed, the batch may be appended twice.
	Resequenced     bool
	RejectedInEpoch int32
}

// EntryKind tells records from transaction markers.
type EntryKind int8

// The kinds of entry.
const (
	RecordEntry EntryKind = iota
	CommitMarker
	AbortMarker
)

// Entry is what a reader found at one offset.
type Entry struct {
	Offset int64
	// LeaderEpoch is the epoch in which the entry was appended.
	LeaderEpoch int32
	Kind        EntryKind
	Message
	// Transactional says that the next marker with this ProducerID commits or aborts the record.
	Transactional bool
	ProducerID    int64
}

func (e Entry) String() string {
	what := [...]string{e.Message.String(), "a commit marker", "an abort marker"}[e.Kind]
	return fmt.Sprintf("%s (epoch %d)", what, e.LeaderEpoch)
}

// Read is the operation of fetching from a partition.
type Read struct {
	Span
	Reader string
	// From and Next are the reader's position before and after the fetch.
	From, Next int64
	// Entries includes transaction markers and aborted records.
	Entries []Entry
	// Diverged says that the leader told the reader that its position, or what it had
	// read before, is not in the log (KIP-320). Being overtaken by retention does not count.
	Diverged bool
	// ReadCommitted says that the isolation level was read_committed. Aborted then
	// lists the offsets that the response told the reader to skip.
	ReadCommitted bool
	Aborted       []int64
}

// LatestOffset is the operation of asking ListOffsets for the high watermark.
type LatestOffset struct {
	Span
	Reader string
	Offset int64
	// LastStable says that the request was read_committed, and so for the last stable offset.
	LastStable bool
}

// Check returns the first promise that the history breaks, or nil. Undecided says that
// the search for a linearization ran out of steps, which is no violation and no pass either.
func (h *Partition) Check() (violation *invariants.Violation, undecided bool) {
	log := newObservedLog(h)
	// Each check relies on those before it having passed.
	checks := []func() *invariants.Violation{log.checkOnlyWritesAreRead}
	if !h.LossAllowed {
		checks = append(checks, log.checkOneValuePerOffset, log.checkNoLostWrites, log.checkNoDuplicates, log.checkNoReordering, log.checkNoSkipOrRewind,
			func() *invariants.Violation {
				violation, undecided = log.checkLinearizable(linearize.StepsPerOperation)
				return violation
			})
	}
	for _, check := range checks {
		if v := check(); v != nil {
			return v.About(h.Name), false
		}
	}
	return nil, undecided
}
