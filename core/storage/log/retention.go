package log

import (
	"slices"

	"quipu/core/base/guard"
	"quipu/core/base/ids"
	"quipu/core/storage/segment"
)

// cleanCommittedOnly: retention and compaction stay below the high watermark, and
// compaction below the last stable offset too. Otherwise a value that is never
// committed can displace the one that was, and then be truncated or aborted: the
// key is left with neither.
var cleanCommittedOnly = guard.NewRule(20, "clean-committed-only", "KAFKA-13194, KAFKA-5634")

var (
	markDeleted      = guard.NewMark("log: old segments were deleted")
	markAllExpired   = guard.NewMark("log: the start reached the end")
	markExpiryWaited = guard.NewMark("log: retention waits for the cleaner's swap")
)

// AdvanceLogStartOffset raises the log start offset, though not past the high watermark
// (DeleteRecords, KIP-107). It changes at once. done, which may be nil, is called when the
// change is durable, perhaps before this returns. Segments wholly below it are then deleted.
func (l *Log) AdvanceLogStartOffset(offset ids.Offset, done func(error)) {
	r := &l.retention
	offset = min(offset, r.deletableBelow())
	r.raiseLogStartOffset(offset)
	switch {
	case done == nil:
	case offset <= max(r.savedLogStart, l.OldestBaseOffset()):
		done(nil)
	default:
		r.waiting = append(r.waiting, logStartWaiter{offset, done})
		r.persistAndDelete()
	}
}

// retention raises a log's start offset, and deletes what lies below it. The order is
// fixed: fsync the log up to the new start, save the start, then delete. A crash
// between any two leaves a log that is whole from its saved start on.
type retention struct {
	log *Log
	// savedLogStart is the log start offset that the checkpoint on disk is known to hold.
	savedLogStart ids.Offset
	saving        bool
	waiting       []logStartWaiter
}

type logStartWaiter struct {
	offset ids.Offset
	done   func(error)
}

// runPeriodicCheck does the work that comes with time: it expires producers, rolls an
// old active segment, and applies the topic's retention.
func (r *retention) runPeriodicCheck() {
	l := r.log
	if !l.Ready() {
		return
	}
	now := l.now()
	l.ProducerState().RemoveExpired(now - l.manager.config.ProducerIDExpiration.Milliseconds())
	l.syncer.retrySealing()
	l.manager.caching.register(l) // again, if the checkpoint could not be saved
	l.writer.rollIfOld(now)
	if l.appliesRetention() {
		r.expireSegments(now)
	}
	r.persistAndDelete()
}

func (r *retention) deletableBelow() ids.Offset {
	if r.log.manager.guard.DisabledBySimulator(cleanCommittedOnly) {
		return r.log.LogEndOffset()
	}
	return r.log.HighWatermark()
}

// expireSegments raises the log start offset past the oldest segments that breach
// retention.bytes or retention.ms.
func (r *retention) expireSegments(now int64) {
	l := r.log
	if slices.ContainsFunc(l.segments, (*segment.Segment).Retired) {
		// The cleaner may have put a smaller file in place already. By the old sizes,
		// the log would seem to be over its limit when it is not.
		l.manager.guard.Cover(markExpiryWaited)
		return
	}
	// Only committed bytes count. A tail that may yet be truncated must not push committed records out.
	config, size, logStart := l.config, int64(0), l.LogStartOffset()
	for _, s := range l.segments {
		size += s.BytesBelow(r.deletableBelow())
	}
	for _, s := range l.segments {
		end := s.End()
		if end.Position == 0 || end.Offset > r.deletableBelow() {
			break
		}
		size -= end.Position
		overSize := config.RetentionBytes >= 0 && size >= config.RetentionBytes
		if end.Offset > logStart && !overSize {
			if config.RetentionMs >= 0 && !s.HasSummary() {
				l.reader.withLoadedSegment(s, func(error) {}, r.runPeriodicCheck) // its age is in its index
			}
			if config.RetentionMs < 0 || !s.HasSummary() || now-s.Summary().LargestTimestamp() <= config.RetentionMs {
				break
			}
		}
		logStart = max(logStart, end.Offset)
	}
	r.raiseLogStartOffset(logStart)
}

func (r *retention) raiseLogStartOffset(offset ids.Offset) {
	l := r.log
	if offset <= l.offsets.logStart {
		return
	}
	l.offsets.logStart = offset
	if l.Ready() {
		l.checkOffsets()
	}
	l.ProducerState().OnLogStartOffsetAdvanced(offset, l.manager.guard)
	if offset == l.NextOffset() && l.activeSegment().End().Position > 0 {
		// Only a sealed segment can be deleted, so even the active one has to roll.
		l.manager.guard.Cover(markAllExpired)
		l.writer.roll()
	}
	l.lifecycle.runSoon(l.lifecycle.notifyChanged)
	r.persistAndDelete()
}

// persistAndDelete takes whichever of the three steps can be taken now.
func (r *retention) persistAndDelete() {
	l := r.log
	if !l.Ready() {
		return
	}
	l.syncer.syncUpTo(l.LogStartOffset())
	if !r.saving {
		r.saveLogStartOffset()
	}
	if !l.changingSealed {
		r.deleteSegments()
	}
}

// saveLogStartOffset saves the log start offset, as far as the segments are synced. So the same
// checkpoint releases the frames below it, whose replay would bring deleted segments back.
func (r *retention) saveLogStartOffset() {
	l := r.log
	logStart := min(l.LogStartOffset(), l.syncer.flushed)
	if logStart <= max(r.savedLogStart, l.OldestBaseOffset()) {
		return
	}
	before := l.entry.LogStartOffset
	l.entry.LogStartOffset, r.saving = max(before, logStart), true
	l.lifecycle.awaitCheckpoint(func(err error) {
		r.saving = false
		if err != nil {
			// The next check tries again.
			l.entry.LogStartOffset = before
			l.manager.env.Log.Warn("could not save a log's start", "log", l.path, "error", err)
			r.failWaiters(err)
			return
		}
		r.savedLogStart = logStart
		r.completeWaiters(logStart, nil)
		r.persistAndDelete()
	})
}

// completeWaiters calls those who wait for a log start offset up to the given one.
func (r *retention) completeWaiters(upTo ids.Offset, err error) {
	waiting := r.waiting
	r.waiting = nil
	for _, w := range waiting {
		if w.offset <= upTo {
			w.done(err)
		} else {
			r.waiting = append(r.waiting, w)
		}
	}
}

func (r *retention) failWaiters(err error) { r.completeWaiters(MaxOffset, err) }

func (r *retention) deleteSegments() {
	l := r.log
	var bases []ids.Offset
	for _, s := range l.segments {
		if !s.Sealed() || s.End().Offset > r.savedLogStart {
			break
		}
		bases = append(bases, s.Base())
	}
	if len(bases) == 0 {
		return
	}
	l.manager.guard.Cover(markDeleted)
	deleted := l.segments[:len(bases)]
	l.manager.cache.Retire(deleted)
	l.segments = slices.Clone(l.segments[len(bases):])
	l.checkOffsets()
	l.ProducerState().RemoveAbortedTxnsBelow(l.OldestBaseOffset())
	l.changeSealedFiles(func(d segment.Dir) error { return d.DeleteOldest(bases) }, func(err error) {
		l.lifecycle.failOr(l.manager.space.measure)(err)
		wakeRetiredReaders(deleted)
	})
}

// changeSealedFiles runs a job that changes sealed segments' files, and keeps retention
// and the cleaner off them meanwhile.
func (l *Log) changeSealedFiles(job func(segment.Dir) error, done func(error)) {
	l.changingSealed = true
	l.lifecycle.runJob(job, func(err error) {
		l.changingSealed = false
		done(err)
		l.retention.persistAndDelete()
	})
}
