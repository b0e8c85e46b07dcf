package invariants

import (
	"fmt"
	"time"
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

// History is all that clients asked of one partition, and all they were told.
type History struct {
	Name string
	// Writes holds each producer's in the order in which it made them.
	Writes        []*Write
	Reads         []Read
	LatestOffsets []LatestOffset
	// Final is the whole log, from its start to its latest offset, read after
	// all other clients had stopped. It is nil if the topic was deleted.
	Final *Read

	// HasRetention says that the log's start may move up.
	HasRetention bool
	// Compacted says that a record may go once a later one has its key.
	Compacted bool
	// LossAllowed says that the faults went beyond what replication promises to
	// survive. Then records may be missing, but still none may be invented.
	LossAllowed bool
}

// Span is when an operation was first sent, and when its last answer came.
type Span struct{ Call, Return time.Duration }

func (s Span) String() string { return fmt.Sprintf("from %v to %v", s.Call, s.Return) }

// Message is a record as a producer makes it. No two in a history are equal.
type Message struct {
	Key, Value string
	// Tombstone says that the value is null. Value then only tells it from others.
	Tombstone bool
}

func (m Message) String() string { return fmt.Sprintf("%.32q", m.Value) }

// Write is one batch, with all the attempts to send it.
type Write struct {
	Span
	Producer string
	Messages []Message
	// PossibleAppends counts the attempts that may have been appended: all but those that
	// were refused with an error which is only given before the append.
	PossibleAppends int
	// Acked says that an attempt with acks=all succeeded, at Offset. Any other
	// success counts for nothing: it may vanish, and its offset be used again.
	Acked  bool
	Offset int64

	Idempotent, Transactional bool
	// Resequenced says that the producer sent the batch again under a new
	// sequence number, because a leader of epoch RejectedInEpoch (or later) refused the
	// old one. If that leader was already deposed, the batch may land twice.
	Resequenced     bool
	RejectedInEpoch int32
}

// EntryKind tells records from the markers that end transactions.
type EntryKind int8

// The kinds.
const (
	RecordEntry EntryKind = iota
	CommitMarker
	AbortMarker
)

// Entry is what one offset holds.
type Entry struct {
	Offset int64
	// LeaderEpoch is the leader epoch in which it was appended.
	LeaderEpoch int32
	Kind        EntryKind
	Message
	// Transactional says that the next marker of Producer decides about it.
	Transactional bool
	ProducerID    int64
}

func (e Entry) String() string {
	what := [...]string{e.Message.String(), "a commit marker", "an abort marker"}[e.Kind]
	return fmt.Sprintf("%s (epoch %d)", what, e.LeaderEpoch)
}

// Read is what a reader at From was given. It went on from Next.
type Read struct {
	Span
	Reader     string
	From, Next int64
	// Entries includes markers and aborted records.
	Entries []Entry
	// Diverged says that the reader's own leader told it that what it had read,
	// or its place, is not in the log. Retention is no denial.
	Diverged bool
	// ReadCommitted says that the isolation level was read_committed. Hidden then
	// lists the offsets that the answer marked as aborted.
	ReadCommitted bool
	Aborted       []int64
}

// LatestOffset is an answer to the question for the latest offset.
type LatestOffset struct {
	Span
	Reader string
	Offset int64
	// LastStable says that the question was for the last stable offset.
	LastStable bool
}

// Check holds the history to every promise. Undecided says that the search for a
// linearization ran out of steps, which is no violation and no pass either.
func (h *History) Check() (violation *Violation, undecided bool) {
	log := newKnownLog(h)
	checks := []func() *Violation{log.onlyWritesAreRead}
	if !h.LossAllowed {
		checks = append(checks, log.oneValuePerOffset, log.nothingLost, log.nothingDoubled, log.nothingReordered, log.readersKeepStep,
			func() *Violation {
				violation, undecided = log.linearizable(searchStepsPerOperation)
				return violation
			})
	}
	for _, check := range checks {
		if v := check(); v != nil {
			return v.about(h.Name), false
		}
	}
	return nil, undecided
}
