package log

import (
	"errors"
	"slices"

	"quipu/core/base/guard"
	"quipu/core/base/ids"
	"quipu/core/storage/compact"
	"quipu/core/storage/segment"
)

// cleanWithAllReplicas: tombstones and markers go only below the offset that
// every replica has cleaned past. Otherwise a replica that was away never gets
// them: it keeps the deleted key, or the aborted records, and may lead.
var cleanWithAllReplicas = guard.NewRule(21, "clean-with-all-replicas", "Redpanda's blog, June 2026")

var (
	markCompacted    = guard.NewMark("log: a compaction finished")
	markSeveralPass  = guard.NewMark("log: the keys did not fit in one pass")
	markCleanStopped = guard.NewMark("log: a compaction was interrupted")
)

// FirstDirtyOffset is the offset below which the log is durably compacted: no record
// there is aborted, or has a later one with its key there.
func (l *Log) FirstDirtyOffset() ids.Offset { return l.cleaner.firstDirtyOffset }

// SetMinFirstDirtyOffset tells the log the least FirstDirtyOffset of all the partition's
// replicas, or MaxOffset if there is no other replica. Until then it is 0.
func (l *Log) SetMinFirstDirtyOffset(offset ids.Offset) { l.cleaner.minFirstDirtyOffset = offset }

// cleaner is the log cleaner's share of one log. It decides when the log is compacted,
// runs each step of a [compact.Pass] as a job, and swaps the results in.
type cleaner struct {
	log *Log
	// firstDirtyOffset is the checkpoint entry's, once that is on disk.
	firstDirtyOffset, minFirstDirtyOffset ids.Offset

	// These belong to the compaction that is running.
	pass       *compact.Pass
	offsetMap  *compact.OffsetMap
	generation int
	done       func(progressed bool)
}

// maybeCompact begins to compact the log if it is due, and then calls done at the end.
// That takes several passes if the keys do not all fit in the offset map.
func (c *cleaner) maybeCompact(done func(progressed bool)) (started bool) {
	l := c.log
	if !l.Ready() || !l.config.Compact || l.changingSealed {
		return false
	}
	now := l.now()
	l.writer.rollIfOld(now)
	// Recovery may leave sealed segments that are not synced, and nothing else would sync a quiet log.
	l.syncer.syncUpTo(l.activeSegment().Base())
	segments, toLoad := c.cleanableSegments(now)
	if toLoad != nil {
		l.reader.loadSegment(toLoad, func(err error) { done(err == nil) })
		return true
	}
	if len(segments) == 0 || !c.isDue(segments, now) {
		return false
	}
	// The garbage collector lets the heap grow past what is live, so the map leaves it a quarter.
	// Seed the hash from the clock, so that a client cannot choose keys that collide.
	c.offsetMap = compact.NewOffsetMap(l.manager.config.CleanerMapBytes/4*3, uint64(l.manager.env.Clock.Now()))
	c.pass, c.generation, c.done = c.newPass(segments), l.lifecycle.generation, done
	l.changingSealed = true
	// The checkpoint must allow the gaps before there are any, or recovery would take them for damage.
	l.entry.GapsBelow = max(l.entry.GapsBelow, c.pass.EndOffset())
	l.lifecycle.awaitCheckpoint(c.runNextStep)
	return true
}

// cleanableSegments returns the first segments, as far as they may be compacted, or one
// whose index has to be loaded before that can be said.
func (c *cleaner) cleanableSegments(now int64) (segments []*segment.Segment, toLoad *segment.Segment) {
	l := c.log
	uncleanable := l.LogEndOffset()
	if l.manager.guard.Enabled(cleanCommittedOnly) {
		uncleanable = l.LastStableOffset()
	}
	for i, s := range l.segments {
		switch lag := l.config.MinCompactionLagMs; {
		case !s.Sealed() || s.End().Offset > min(uncleanable, l.syncer.flushed): // a live frame would be replayed over the compacted file
			return l.segments[:i], nil
		case !s.HasSummary():
			return nil, s
		case lag > 0 && s.End().Offset > c.firstDirtyOffset && now-s.Summary().LargestTimestamp() < lag:
			return l.segments[:i], nil
		}
	}
	return nil, nil
}

// isDue reports whether a tombstone or marker can go, or the dirty part has reached
// max.compaction.lag.ms or min.cleanable.dirty.ratio.
func (c *cleaner) isDue(segments []*segment.Segment, now int64) bool {
	l, end := c.log, segments[len(segments)-1].End().Offset
	switch {
	case end < c.firstDirtyOffset:
		return false
	case l.entry.Pending.Due(now, c.removableBelow()):
		return true
	case end == c.firstDirtyOffset:
		return false
	}
	dirty := segments[max(0, segment.Find(l.segments, c.firstDirtyOffset)):]
	if l.config.Importing() && segment.TotalSize(dirty) < importDirtyBytes {
		return false
	}
	return now-dirty[0].Summary().FirstAppendTime >= l.config.MaxCompactionLagMs ||
		float64(segment.TotalSize(dirty)) >= l.config.MinCleanableDirtyRatio*float64(segment.TotalSize(segments))
}

// removableBelow is the offset below which tombstones and markers may go.
func (c *cleaner) removableBelow() ids.Offset {
	if c.log.manager.guard.DisabledBySimulator(cleanWithAllReplicas) {
		return c.firstDirtyOffset
	}
	return min(c.firstDirtyOffset, c.minFirstDirtyOffset)
}

func (c *cleaner) newPass(segments []*segment.Segment) *compact.Pass {
	l, now := c.log, c.log.now()
	var sources []compact.Source
	for _, s := range segments {
		sources = append(sources, compact.Source{Base: s.Base(), Summary: s.Summary()})
	}
	return compact.NewPass(compact.Input{
		Config: l.config, Guard: l.manager.guard, Sources: sources, OffsetMap: c.offsetMap,
		FirstDirtyOffset: c.firstDirtyOffset, RemovableBelow: c.removableBelow(), GapsBelow: l.GapsBelow(),
		AbortedTxns: l.ProducerState().AbortedTxns(l.OldestBaseOffset(), sources[len(sources)-1].End.Offset),
		Now:         now, LiveSince: now - l.manager.config.ProducerIDExpiration.Milliseconds(),
	})
}

// runNextStep takes the pass one step further. err is that of the step before.
func (c *cleaner) runNextStep(err error) {
	if err != nil || c.generation != c.log.lifecycle.generation {
		c.abortPass(err)
	} else if replacement := c.pass.TakeReplacement(); replacement != nil {
		c.replaceSegments(replacement)
	} else if c.pass.Finished() {
		c.completePass()
	} else {
		c.log.lifecycle.runJob(c.pass.Step, c.runNextStep)
	}
}

// replaceSegments puts a compacted segment in the place of those that it was made from.
func (c *cleaner) replaceSegments(replacement *segment.Replacement) {
	l := c.log
	first, last := segment.Find(l.segments, replacement.Base()), segment.Find(l.segments, replacement.EndOffset()-1)
	old := slices.Clone(l.segments[first : last+1])
	l.manager.cache.Retire(old)
	l.lifecycle.runJob(replacement.Install, func(err error) {
		if err != nil {
			// The files are now partly old and partly new. Recovery finishes or undoes the swap.
			l.lifecycle.fail(err)
		} else {
			l.segments = slices.Replace(l.segments, first, last+1, replacement.Segment())
		}
		wakeRetiredReaders(old)
		c.runNextStep(nil)
	})
}

// completePass saves the new first dirty offset, and starts another pass if the offset map filled up.
func (c *cleaner) completePass() {
	l, end := c.log, c.pass.EndOffset()
	l.manager.guard.Cover(markCompacted)
	firstDirty, pending := c.pass.Result()
	l.entry.FirstDirtyOffset, l.entry.Pending = firstDirty, pending
	l.lifecycle.awaitCheckpoint(func(err error) {
		progressed := err == nil && firstDirty > c.firstDirtyOffset
		if progressed {
			// A later pass may remove these transactions' markers. A consumer who was
			// still told of them would then skip the producer's later records too.
			c.firstDirtyOffset = firstDirty
			l.ProducerState().RemoveAbortedTxnsBelow(firstDirty)
			l.lifecycle.notifyChanged()
		}
		if !progressed || c.firstDirtyOffset == end || c.generation != l.lifecycle.generation || !l.config.Compact {
			c.endCompaction(progressed)
			return
		}
		l.manager.guard.Cover(markSeveralPass)
		c.pass = c.newPass(l.segments[:segment.Find(l.segments, end)])
		c.runNextStep(nil)
	})
}

func (c *cleaner) abortPass(err error) {
	l := c.log
	l.manager.guard.Cover(markCleanStopped)
	if l.lifecycle.failIfDamaged(err); err != nil && l.Ready() && !errors.Is(err, segment.ErrNoRoom) {
		l.manager.env.Log.Warn("could not compact a log, and will try again", "log", l.path, "error", err)
	}
	// If the output cannot be removed now, the next recovery removes it.
	l.lifecycle.runJob(c.pass.Abort, func(error) { c.endCompaction(false) })
}

func (c *cleaner) endCompaction(progressed bool) {
	l, done := c.log, c.done
	c.pass, c.offsetMap, c.done, l.changingSealed = nil, nil, nil, false
	l.manager.space.measure()
	l.retention.persistAndDelete()
	done(progressed)
}
