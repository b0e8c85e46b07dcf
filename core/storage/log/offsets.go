package log

import (
	"quipu/core/base/assert"
	"quipu/core/base/ids"
)

// offsets are the places in a log that only memory holds. The high watermark and the
// recovery point are in the log's checkpoint entry, and the next offset in its state.
//
// Invariant, while the log is ready:
//
//	oldest base ≤ log start ≤ last stable ≤ high watermark ≤ log end ≤ written ≤ next
//	                              recovery point ≤ written,  durable end ≤ log end
//
// Kafka has one log end offset where this has three, because a Kafka append blocks until
// it is written. Here a batch gets its offsets on the loop, and reaches its file later.
//
// None of them goes back, except in a recovery or truncation.
type offsets struct {
	logStart ids.Offset
	// written follows the last batch that has reached a file.
	written            ids.Offset
	logEnd, durableEnd ids.Offset
}

// checkOffsets asserts the invariant on [offsets]. The last stable offset is computed to lie in its place.
func (l *Log) checkOffsets() {
	o, highWatermark := &l.offsets, l.entry.HighWatermark
	switch {
	case l.OldestBaseOffset() > o.logStart:
		assert.Failf("%s: the oldest segment begins at %d, above the log start offset %d", l.path, l.OldestBaseOffset(), o.logStart)
	case o.logStart > highWatermark && l.manager.guard.Enabled(cleanCommittedOnly):
		assert.Failf("%s: log start offset %d is above the high watermark %d", l.path, o.logStart, highWatermark)
	case highWatermark > o.logEnd:
		assert.Failf("%s: high watermark %d is above the log end offset %d", l.path, highWatermark, o.logEnd)
	case o.durableEnd > o.logEnd:
		assert.Failf("%s: durable end offset %d is above the log end offset %d", l.path, o.durableEnd, o.logEnd)
	case o.logEnd > o.written || o.written > l.NextOffset():
		assert.Failf("%s: log end offset %d, written offset %d and next offset %d are out of order", l.path, o.logEnd, o.written, l.NextOffset())
	case l.RecoveryPoint() > o.written:
		assert.Failf("%s: recovery point %d is above the written offset %d", l.path, l.RecoveryPoint(), o.written)
	}
}

// OldestBaseOffset is where the oldest segment begins. A follower that starts over
// copies from here and not from the log start offset, because the oldest snapshot is here.
func (l *Log) OldestBaseOffset() ids.Offset { return l.segments[0].Base() }

// LogStartOffset is the first offset that consumers may read.
func (l *Log) LogStartOffset() ids.Offset { return l.offsets.logStart }

// LastStableOffset is where read_committed consumers stop: below it, every transaction
// has a marker that is itself below the high watermark (KIP-98).
func (l *Log) LastStableOffset() ids.Offset {
	stable := l.entry.HighWatermark
	if first, open := l.ProducerState().FirstUnstableOffset(); open {
		stable = min(stable, first)
	}
	return max(stable, l.offsets.logStart)
}

// HighWatermark follows the last committed record. After a restart it may be a few seconds old.
func (l *Log) HighWatermark() ids.Offset { return l.entry.HighWatermark }

// RecoveryPoint follows the last batch that is known to be synced, in its segment or in the write-ahead log.
func (l *Log) RecoveryPoint() ids.Offset { return l.entry.RecoveryPoint }

// DurableEndOffset follows the last batch that is synced, or under write.caching, written.
// Only what lies below it counts as held by this replica, and so towards the high watermark.
func (l *Log) DurableEndOffset() ids.Offset { return l.offsets.durableEnd }

// LogEndOffset follows the last batch that is written, or with flush.messages=1, synced.
// Only what lies below it may be fetched by followers, or acknowledged with acks=1.
func (l *Log) LogEndOffset() ids.Offset { return l.offsets.logEnd }

// NextOffset is the offset that the next record will get.
func (l *Log) NextOffset() ids.Offset { return l.state.NextOffset() }

// GapsBelow bounds the part of the log in which offsets may be missing, as compaction or an import
// leaves it. A gap past it is a damaged base offset, which a follower must not copy.
func (l *Log) GapsBelow() ids.Offset { return l.entry.GapsBelow }

// AdvanceHighWatermark raises the high watermark, though not past the log end offset.
// Its owner works out where it is.
func (l *Log) AdvanceHighWatermark(offset ids.Offset) {
	if offset = min(offset, l.offsets.logEnd); offset <= l.entry.HighWatermark {
		return
	}
	l.entry.HighWatermark = offset
	if l.Ready() {
		l.checkOffsets()
	}
	l.ProducerState().OnHighWatermarkAdvanced(offset)
	l.manager.checkpointer.saveLater()
}

// maybeAdvanceLogEndOffset lets the log's owner see what has been written or synced.
func (l *Log) maybeAdvanceLogEndOffset() {
	o := &l.offsets
	logEnd, durableEnd := o.written, l.RecoveryPoint()
	if l.usesWriteCaching() {
		durableEnd = o.written
	} else if l.config.FlushMessages == 1 {
		logEnd = l.RecoveryPoint()
	}
	if l.Ready() && (logEnd > o.logEnd || durableEnd > o.durableEnd) {
		o.logEnd, o.durableEnd = max(logEnd, o.logEnd), max(durableEnd, o.durableEnd)
		l.checkOffsets()
		l.lifecycle.notifyChanged()
	}
}

// resetOffsets fits the offsets to a log that was just recovered or truncated.
// It is the only place where they may go back.
func (l *Log) resetOffsets(recoveryPoint ids.Offset) {
	e, end, oldest := l.entry, l.NextOffset(), l.OldestBaseOffset()
	logStart := min(max(l.offsets.logStart, e.LogStartOffset, oldest), end)
	l.offsets = offsets{logStart: logStart, written: end, logEnd: end, durableEnd: recoveryPoint}
	e.LogStartOffset = min(max(e.LogStartOffset, oldest), end)
	e.HighWatermark = min(max(e.HighWatermark, logStart), end)
	e.FirstDirtyOffset = min(e.FirstDirtyOffset, l.activeSegment().Base())
	l.checkOffsets()
}
