package replica

import (
	"errors"

	"github.com/twmb/franz-go/pkg/kerr"

	"quipu/core/base/guard"
	"quipu/core/base/ids"
	"quipu/core/storage/log"
)

// A new leader's watermark starts where it was as a follower, a little behind
// the old leader's. If it gave that as the latest offset, clients would see the
// end of the log move back.
var monotonicEndOffset = guard.NewRule(5, "monotonic-end-offset", "KIP-207")

// A leader that is cut off does not know that it has been replaced. Its records
// are still good, but its idea of what is latest is not, and a consumer that
// believed it would skip work or repeat it.
var confirmLeadership = guard.NewRule(26, "confirm-leadership", "Raft's read-only rule")

var (
	markEndUnknown = guard.NewMark("replica: a new leader cannot give the latest offset yet")
	markDeposed    = guard.NewMark("replica: a leader learns that it was deposed while confirming")
)

// Isolation is which records a reader may see.
type Isolation int8

// The levels, numbered as on the wire.
const (
	// ReadUncommitted sees all that is replicated, open transactions included.
	ReadUncommitted Isolation = iota
	// ReadCommitted stops before the first transaction that is still open.
	ReadCommitted
)

// Bounds are a log's landmarks at one moment.
type Bounds struct {
	LogStartOffset   ids.Offset `cbor:"1,keyasint"`
	LastStableOffset ids.Offset `cbor:"2,keyasint"`
	HighWatermark    ids.Offset `cbor:"3,keyasint"`
	LogEndOffset     ids.Offset `cbor:"4,keyasint"`
}

// ReadLimit is the end of what a reader may see.
func (b Bounds) ReadLimit(isolation Isolation) ids.Offset {
	if isolation == ReadCommitted {
		return b.LastStableOffset
	}
	return b.HighWatermark
}

// Bounds gives the log's landmarks.
func (l *Leader) Bounds() Bounds { return l.replica.bounds() }

func (r *Replica) bounds() Bounds {
	return Bounds{LogStartOffset: r.log.LogStartOffset(), LastStableOffset: r.log.LastStableOffset(), HighWatermark: r.log.HighWatermark(), LogEndOffset: r.log.LogEndOffset()}
}

// Log is the partition's log, for looking things up. Only the leader changes it.
func (l *Leader) Log() *log.Log { return l.replica.log }

// Read is [log.Log.Read] for as long as the epoch lasts. Its error is a refusal.
func (l *Leader) Read(from, limit ids.Offset, maxBytes int, atLeastOne bool, done func(log.Slice, error)) {
	l.read((*log.Log).Read, from, limit, maxBytes, atLeastOne, done)
}

// ReadFilled is [log.Log.ReadFilled], on the terms of [Leader.Read].
func (l *Leader) ReadFilled(from, limit ids.Offset, maxBytes int, atLeastOne bool, done func(log.Slice, error)) {
	l.read((*log.Log).ReadNonEmpty, from, limit, maxBytes, atLeastOne, done)
}

type readMethod func(l *log.Log, from, limit ids.Offset, maxBytes int, atLeastOne bool, done func(log.Slice, error))

func (l *Leader) read(method readMethod, from, limit ids.Offset, maxBytes int, atLeastOne bool, done func(log.Slice, error)) {
	if from < l.replica.log.OldestBaseOffset() {
		done(log.Slice{}, kerr.OffsetOutOfRange)
		return
	}
	method(l.replica.log, from, limit, maxBytes, atLeastOne, func(slice log.Slice, err error) {
		switch {
		case l.resigned:
			slice.Discard()
			done(log.Slice{}, kerr.NotLeaderForPartition)
		case errors.Is(err, log.ErrStale):
			l.read(method, from, limit, maxBytes, atLeastOne, done)
		case err != nil:
			done(log.Slice{}, kerr.KafkaStorageError)
		default:
			done(slice, nil)
		}
	})
}

// ConfirmLeadership finds out whether this is still the leader. With nil, it was at some
// moment after the call, so what it knows is current. An error is a refusal.
func (l *Leader) ConfirmLeadership(done func(error)) {
	set := l.replica.set
	if !set.Guard.Holds(confirmLeadership) {
		done(nil)
		return
	}
	set.Cluster.ReadBarrier(func(err error) {
		if l.resigned {
			set.Guard.Reach(markDeposed)
		}
		if l.resigned || err != nil {
			err = kerr.NotLeaderForPartition
		}
		done(err)
	})
}

// HighWatermarkIsCurrent reports whether the watermark is at least as far as that of any
// earlier leader.
func (l *Leader) HighWatermarkIsCurrent() bool {
	if l.HighWatermark() >= l.epochStart {
		return true
	}
	g := l.replica.set.Guard
	g.Reach(markEndUnknown)
	return !g.Holds(monotonicEndOffset)
}

// EndOffsetForEpoch names the largest epoch at or below the one asked for, and where it
// ends. A client that has read past that point has read records that are gone.
func (l *Leader) EndOffsetForEpoch(asked ids.LeaderEpoch) (ids.LeaderEpoch, ids.Offset) {
	switch {
	case asked < 0 || asked > l.epoch:
		return ids.NoEpoch, ids.NoOffset
	case asked == l.epoch:
		return l.epoch, l.replica.log.NextOffset()
	}
	found, end := l.replica.log.EndOffsetForEpoch(asked)
	if found == ids.NoEpoch {
		found = asked
	}
	return found, end
}

// EpochAt is the epoch under which an offset was written, or will be.
func (l *Leader) EpochAt(offset ids.Offset) ids.LeaderEpoch {
	if offset >= l.epochStart {
		return l.epoch
	}
	return l.replica.log.EpochForOffset(offset)
}
