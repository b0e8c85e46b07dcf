package log

import (
	"slices"

	"quipu/core/base/guard"
	"quipu/core/base/ids"
)

// cleanCommittedOnly: retention and compaction stay below the high watermark,
// and compaction below the first undecided transaction too. Otherwise a value
// that is never committed can displace the one that was, and then be truncated
// or aborted: the key is left with neither.
var cleanCommittedOnly = guard.NewRule(20, "clean-committed-only", "KAFKA-13194, KAFKA-5634")

var (
	markDeleted      = guard.NewMark("log: old segments were deleted")
	markAllExpired   = guard.NewMark("log: the start reached the end")
	markExpiryWaited = guard.NewMark("log: retention waits for the cleaner's swap")
)

// AdvanceLogStartOffset moves the log's start up to the offset, though not past
// Committed. Start changes at once. done, which may be nil, is called when the
// change is durable, perhaps before AdvanceLogStartOffset returns. Segments that then lie
// wholly before the start are deleted.
func (l *Log) AdvanceLogStartOffset(offset ids.Offset, done func(error)) {
	r := &l.retention
	offset = min(offset, r.limit())
	r.moveStart(offset)
	switch {
	case done == nil:
	case offset <= max(r.durable, l.OldestBaseOffset()):
		done(nil)
	default:
		r.waiting = append(r.waiting, startWaiter{offset, done})
		r.advance()
	}
}

// retention moves a log's start, and deletes what lies before it. The order is
// fixed: sync the log up to the new start, save the start, then delete. A crash
// between any two leaves a log that is whole from its saved start on.
type retention struct {
	log *Log
	// durable is the start that the checkpoint on disk is known to hold.
	durable ids.Offset
	saving  bool
	waiting []startWaiter
	// tidying says that sealed segments' files are being changed, by this or by
	// the cleaner.
	tidying bool
}

type startWaiter struct {
	offset ids.Offset
	done   func(error)
}

// limit is the offset below which records may be deleted or compacted.
func (r *retention) limit() ids.Offset {
	if !r.log.store.guard.Holds(cleanCommittedOnly) {
		return r.log.end
	}
	return r.log.progress.HighWatermark
}

// check does the work that comes with time: it expires producers, closes an old
// active segment, and applies the topic's retention.
func (r *retention) check() {
	l := r.log
	if !l.serving {
		return
	}
	now := l.now()
	l.producers.RemoveExpired(now - l.store.config.ProducerIDExpiration.Milliseconds())
	l.syncer.stalled = false
	l.store.caching.follow(l) // again, if the checkpoint could not be saved
	l.writer.rollIfOld(now)
	if l.config.Delete {
		r.expire(now)
	}
	r.advance()
}

func (r *retention) expire(now int64) {
	l := r.log
	if slices.ContainsFunc(l.segments, func(s *segment) bool { return s.retired }) {
		// The cleaner may have put a smaller file in place already. By the old sizes,
		// the log would seem to be over its limit when it is not.
		l.store.guard.Reach(markExpiryWaited)
		return
	}
	// A tail that may yet be cut must not push committed records out.
	config, size, start := l.config, int64(0), l.start
	for _, s := range l.segments {
		size += s.bytesBelow(r.limit())
	}
	for _, s := range l.segments {
		if s.End.Position == 0 || s.End.Offset > r.limit() {
			break
		}
		size -= s.End.Position
		if s.End.Offset > start && (config.RetentionBytes < 0 || size < config.RetentionBytes) {
			if config.RetentionMs >= 0 && !s.known {
				l.reader.withLoaded(s, func(error) {}, r.check)
			}
			if config.RetentionMs < 0 || !s.known || now-s.newest() <= config.RetentionMs {
				break
			}
		}
		start = max(start, s.End.Offset)
	}
	r.moveStart(start)
}

// newest is the time by which a segment's age is judged.
func (s *summary) newest() int64 {
	if s.End.MaxTimestamp < 0 {
		return s.Began
	}
	return s.End.MaxTimestamp
}

func (r *retention) moveStart(offset ids.Offset) {
	l := r.log
	if offset <= l.start {
		return
	}
	l.start = offset
	l.producers.OnLogStartOffsetAdvanced(offset, l.store.guard)
	if offset == l.assigned && l.active().End.Position > 0 {
		l.store.guard.Reach(markAllExpired)
		l.writer.roll()
	}
	l.soon(l.changed)
	r.advance()
}

// advance takes whichever of the three steps can be taken now.
func (r *retention) advance() {
	l := r.log
	if !l.serving {
		return
	}
	l.syncer.want(l.start)
	if !r.saving {
		r.save()
	}
	if !r.tidying {
		r.deleteSegments()
	}
}

// save saves as much of the start as is synced.
func (r *retention) save() {
	l := r.log
	start := min(l.start, l.progress.RecoveryPoint)
	if start <= max(r.durable, l.OldestBaseOffset()) {
		return
	}
	before := l.progress.LogStartOffset
	l.progress.LogStartOffset, r.saving = max(before, start), true
	l.await(&l.store.checkpoint.sharedJob, func(err error) {
		r.saving = false
		if err != nil {
			// The next check tries again.
			l.progress.LogStartOffset = before
			l.store.env.Log.Warn("could not save a log's start", "log", l.path, "error", err)
			r.abandon(err)
			return
		}
		r.durable = start
		r.answer(start, nil)
		r.advance()
	})
}

// answer calls those who wait for a start up to the offset.
func (r *retention) answer(upTo ids.Offset, err error) {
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

func (r *retention) abandon(err error) { r.answer(MaxOffset, err) }

func (r *retention) deleteSegments() {
	l := r.log
	var bases []ids.Offset
	for _, s := range l.segments {
		if !s.sealed || s.End.Offset > r.durable {
			break
		}
		bases = append(bases, s.base)
	}
	if len(bases) == 0 {
		return
	}
	l.store.guard.Reach(markDeleted)
	gone := l.segments[:len(bases)]
	r.retire(gone)
	l.segments = slices.Clone(l.segments[len(bases):])
	l.producers.RemoveAbortedTxnsBelow(l.OldestBaseOffset())
	r.tidy(func(f folder) error {
		// The next segment's snapshot is about to be the only trace of these. A run
		// that died may have written it without syncing its name.
		if err := f.sync(); err != nil {
			return err
		}
		var files []string
		for _, base := range bases {
			files = append(files, f.filesOf(base)...)
		}
		return f.removeDurably(files)
	}, func(err error) {
		l.orFail(l.store.space.measure)(err)
		dismiss(gone)
	})
}

// tidy runs a job that changes sealed segments' files.
func (r *retention) tidy(job func(folder) error, done func(error)) {
	r.tidying = true
	r.log.run(job, func(err error) {
		r.tidying = false
		done(err)
		r.advance()
	})
}

// retire keeps new readers off segments whose files are about to change.
func (r *retention) retire(segments []*segment) {
	for _, s := range segments {
		s.retired = true
		r.log.store.cache.drop(s)
	}
}

// dismiss sends the readers who wait for retired segments to look again.
func dismiss(segments []*segment) {
	for _, s := range segments {
		s.wake(ErrStale)
	}
}
