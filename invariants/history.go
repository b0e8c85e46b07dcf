package invariants

import (
	"fmt"
	"time"
)

// The promises that a partition's history is held to.
const (
	OneValuePerOffset = "an offset never shows two values"
	OnlyWritesAreRead = "only what was written, and not refused, is read"
	NothingLost       = "no acknowledged record is lost"
	NothingDoubled    = "no idempotent write is doubled"
	NothingReordered  = "no idempotent write is reordered"
	ReadersKeepStep   = "a reader neither skips nor goes back"
	Linearizable      = "a partition is linearizable"
)

// History is all that clients asked of one partition, and all they were told.
type History struct {
	Name string
	// Writes holds each producer's in the order in which it made them.
	Writes []*Write
	Reads  []Read
	Ends   []End
	// Final is the whole log, from its start to its latest offset, read after
	// all other clients had stopped. It is nil if the topic was deleted.
	Final *Read

	// Trimmed says that the log's start may move up.
	Trimmed bool
	// Compacted says that a record may go once a later one has its key.
	Compacted bool
	// Lossy says that the faults went beyond what replication promises to
	// survive. Then records may be missing, but still none may be invented.
	Lossy bool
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
	// Tries counts the attempts that may have been appended: all but those that
	// were refused with an error which is only given before the append.
	Tries int
	// Acked says that an attempt with acks=all succeeded, at Offset. Any other
	// success counts for nothing: it may vanish, and its offset be used again.
	Acked  bool
	Offset int64

	Idempotent, Transactional bool
	// Renumbered says that the producer sent the batch again under a new
	// sequence number, because a leader of epoch RefusedIn (or later) refused the
	// old one. If that leader was already deposed, the batch may land twice.
	Renumbered bool
	RefusedIn  int32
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
	// Epoch is the leader epoch in which it was appended.
	Epoch int32
	Kind  EntryKind
	Message
	// Transactional says that the next marker of Producer decides about it.
	Transactional bool
	Producer      int64
}

func (e Entry) String() string {
	what := [...]string{e.Message.String(), "a commit marker", "an abort marker"}[e.Kind]
	return fmt.Sprintf("%s (epoch %d)", what, e.Epoch)
}

// Read is what a reader at From was given. It went on from Next.
type Read struct {
	Span
	Reader     string
	From, Next int64
	// Entries includes markers and aborted records.
	Entries []Entry
	// Denied says that the reader's own leader told it that what it had read,
	// or its place, is not in the log. Retention is no denial.
	Denied bool
	// Committed says that the isolation level was read_committed. Hidden then
	// lists the offsets that the answer marked as aborted.
	Committed bool
	Hidden    []int64
}

// End is an answer to the question for the latest offset.
type End struct {
	Span
	Reader string
	Offset int64
	// Stable says that the question was for the last stable offset.
	Stable bool
}

// Check holds the history to every promise. Undecided says that the search for a
// linearization ran out of steps, which is no violation and no pass either.
func (h *History) Check() (violation *Violation, undecided bool) {
	log := newKnownLog(h)
	checks := []func() *Violation{log.onlyWritesAreRead}
	if !h.Lossy {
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
