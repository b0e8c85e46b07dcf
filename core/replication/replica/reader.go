package replica

import (
	"container/list"
	"errors"

	"github.com/twmb/franz-go/pkg/kerr"

	"quipu/core/base/guard"
	"quipu/core/base/ids"
	"quipu/core/base/settings"
	"quipu/core/storage/log"
	"quipu/core/storage/producerstate"
)

// A new leader's high watermark starts where it was as a follower, a little behind
// the old leader's. If it gave that as the latest offset, clients would see the
// end of the log move back.
var monotonicEndOffset = guard.NewRule(5, "monotonic-end-offset", "KIP-207")

// A leader that is cut off does not know that it has been replaced. Its records
// are still good, but its idea of what is latest is not, and a consumer that
// believed it would skip work or repeat it.
var confirmLeadership = guard.NewRule(26, "confirm-leadership", "Raft's read-only rule")

var (
	markHighWatermarkNotCurrent = guard.NewMark("replica: a new leader cannot give the latest offset yet")
	markDeposed                 = guard.NewMark("replica: a leader learns that it was deposed while confirming")
)

// Reader is the read-only view of a [Leader], which documents the methods. Nothing in it
// changes a record, an offset or the ISR. Once it has Resigned, its offsets mean nothing.
type Reader interface {
	Topic() string
	Settings() *settings.Topic
	Resigned() bool
	ConfirmLeadership(done func(error))

	Bounds() Bounds
	HighWatermarkIsCurrent() bool
	EndOffsetForEpoch(ids.LeaderEpoch) (ids.LeaderEpoch, ids.Offset)
	EpochForOffset(ids.Offset) ids.LeaderEpoch

	Log() LogView
	Read(from, limit ids.Offset, maxBytes int, atLeastOne bool, done func(log.Slice, error))
	ReadNonEmpty(from, limit ids.Offset, maxBytes int, atLeastOne bool, done func(log.Slice, error))
	CountBytesOut(bytes int)

	Watch(Watcher) *list.Element
	Unwatch(*list.Element)
}

// LogView is as much of a [log.Log] as a handler may use: it cannot append, truncate or delete.
type LogView interface {
	LogStartOffset() ids.Offset
	NextOffset() ids.Offset
	FirstDirtyOffset() ids.Offset
	ProducerState() *producerstate.State
	OffsetForTimestamp(timestamp int64, limit ids.Offset, done func(log.TimestampAndOffset, error))
	OffsetOfMaxTimestamp(limit ids.Offset, done func(log.TimestampAndOffset, error))
	ScrubSegmentAt(ids.Offset)
}

// Isolation is which records a reader may see.
type Isolation int8

// The levels, numbered as on the wire.
const (
	// ReadUncommitted sees all below the high watermark, open transactions included.
	ReadUncommitted Isolation = iota
	// ReadCommitted stops before the first transaction that is still open.
	ReadCommitted
)

// Bounds are a log's offsets at one moment. For a leader, each is at or below the next.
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

// Partition is the partition that is led.
func (l *Leader) Partition() ids.Partition { return l.replica.id }

// Topic is the name of the partition's topic.
func (l *Leader) Topic() string { return l.replica.topic }

// Settings are the topic's settings as they are now.
func (l *Leader) Settings() *settings.Topic { return l.replica.settings }

// Epoch is the leader epoch.
func (l *Leader) Epoch() ids.LeaderEpoch { return l.epoch }

// EpochStartOffset is where the log ended when the leader epoch began.
func (l *Leader) EpochStartOffset() ids.Offset { return l.epochStartOffset }

// Resigned reports whether the leader epoch is over, as far as this node knows. After
// that the log may be truncated, so nothing must be asked about it.
func (l *Leader) Resigned() bool { return l.resigned }

// HighWatermark is the offset below which records are committed: synced on every in-sync replica.
func (l *Leader) HighWatermark() ids.Offset { return l.replica.log.HighWatermark() }

// Bounds gives the log's offsets.
func (l *Leader) Bounds() Bounds { return l.replica.bounds() }

func (r *Replica) bounds() Bounds {
	return Bounds{LogStartOffset: r.log.LogStartOffset(), LastStableOffset: r.log.LastStableOffset(), HighWatermark: r.log.HighWatermark(), LogEndOffset: r.log.LogEndOffset()}
}

// Log is the partition's log, for looking things up.
func (l *Leader) Log() LogView { return l.replica.log }

// Read is [log.Log.Read] for as long as the leader epoch lasts. It fails with an API error.
func (l *Leader) Read(from, limit ids.Offset, maxBytes int, atLeastOne bool, done func(log.Slice, error)) {
	l.replica.read(l, (*log.Log).Read, from, limit, maxBytes, atLeastOne, done)
}

// ReadNonEmpty is [log.Log.ReadNonEmpty], on the terms of [Leader.Read].
func (l *Leader) ReadNonEmpty(from, limit ids.Offset, maxBytes int, atLeastOne bool, done func(log.Slice, error)) {
	l.replica.read(l, (*log.Log).ReadNonEmpty, from, limit, maxBytes, atLeastOne, done)
}

type readMethod func(l *log.Log, from, limit ids.Offset, maxBytes int, atLeastOne bool, done func(log.Slice, error))

// read reads for a leader or a follower, unless that has resigned by the time the disk answers.
func (r *Replica) read(role interface{ Resigned() bool }, method readMethod, from, limit ids.Offset, maxBytes int, atLeastOne bool, done func(log.Slice, error)) {
	if from < r.log.OldestBaseOffset() {
		done(log.Slice{}, kerr.OffsetOutOfRange)
		return
	}
	method(r.log, from, limit, maxBytes, atLeastOne, func(slice log.Slice, err error) {
		switch {
		case role.Resigned():
			slice.Discard()
			done(log.Slice{}, kerr.NotLeaderForPartition)
		case errors.Is(err, log.ErrChanged):
			r.read(role, method, from, limit, maxBytes, atLeastOne, done)
		case err != nil:
			done(log.Slice{}, kerr.KafkaStorageError)
		default:
			done(slice, nil)
		}
	})
}

// ConfirmLeadership finds out whether this is still the leader. If done gets nil, it was the leader
// at some moment after the call, so what it knows is current. Otherwise done gets an API error.
func (l *Leader) ConfirmLeadership(done func(error)) {
	m := l.manager
	if m.Guard.DisabledBySimulator(confirmLeadership) {
		done(nil)
		return
	}
	m.Cluster.ReadBarrier(func(err error) {
		if l.resigned {
			m.Guard.Cover(markDeposed)
		}
		if l.resigned || err != nil {
			err = kerr.NotLeaderForPartition
		}
		done(err)
	})
}

// HighWatermarkIsCurrent reports whether the high watermark is at least that of any earlier
// leader. Until it is, it must not be given as the latest offset (KIP-207).
func (l *Leader) HighWatermarkIsCurrent() bool {
	if l.HighWatermark() >= l.epochStartOffset {
		return true
	}
	g := l.manager.Guard
	g.Cover(markHighWatermarkNotCurrent)
	return g.DisabledBySimulator(monotonicEndOffset)
}

// EndOffsetForEpoch names the largest epoch at or below the one asked for, and where it
// ends. A client that has read past that point has read records that are gone.
func (l *Leader) EndOffsetForEpoch(asked ids.LeaderEpoch) (ids.LeaderEpoch, ids.Offset) {
	return l.replica.endOffsetForEpoch(l.epoch, asked)
}

func (r *Replica) endOffsetForEpoch(current, asked ids.LeaderEpoch) (ids.LeaderEpoch, ids.Offset) {
	switch {
	case asked < 0 || asked > current:
		return ids.NoEpoch, ids.NoOffset
	case asked == current:
		return current, r.log.NextOffset()
	}
	found, end := r.log.EndOffsetForEpoch(asked)
	if found == ids.NoEpoch {
		found = asked
	}
	return found, end
}

// EpochForOffset is the epoch under which an offset was written, or will be.
func (l *Leader) EpochForOffset(offset ids.Offset) ids.LeaderEpoch {
	if offset >= l.epochStartOffset {
		return l.epoch
	}
	return l.replica.log.EpochForOffset(offset)
}

// Watcher hears when there may be more to read.
type Watcher interface {
	// PartitionChanged says that the high watermark or the log start offset has moved,
	// or that the leader has resigned. It must not call Watch or Unwatch on this
	// leader, except to remove itself.
	PartitionChanged()
}

// Watch adds a watcher, and returns what Unwatch needs to remove it.
func (l *Leader) Watch(w Watcher) *list.Element { return l.watchers.PushBack(w) }

// Unwatch removes a watcher.
func (l *Leader) Unwatch(watch *list.Element) { l.watchers.Remove(watch) }

func notifyWatchers(watchers *list.List) {
	for watch := watchers.Front(); watch != nil; {
		next := watch.Next()
		watch.Value.(Watcher).PartitionChanged()
		watch = next
	}
}
