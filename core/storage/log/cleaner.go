package log

import (
	"errors"
	"slices"

	"quipu/core/base/guard"
	"quipu/core/base/ids"
	"quipu/core/storage/producerstate"
	"quipu/core/storage/record"
)

var (
	markCompacted    = guard.NewMark("log: a compaction finished")
	markSeveralPass  = guard.NewMark("log: the keys did not fit in one pass")
	markCleanStopped = guard.NewMark("log: a compaction was interrupted")
)

// FirstDirtyOffset is the offset below which the log is durably compacted: no record
// there is aborted, or has a later one with its key there.
func (l *Log) FirstDirtyOffset() ids.Offset { return l.cleaner.cleaned }

// SetMinFirstDirtyOffset tells the log the least Cleaned of all the partition's
// replicas, or Everything if there is no other. Until then it is 0.
func (l *Log) SetMinFirstDirtyOffset(offset ids.Offset) { l.cleaner.cleanedByAll = offset }

// cleaner decides when a log is compacted, and takes a pass through its steps.
// Each step is a short job, so a truncation or a stop never waits long for one.
type cleaner struct {
	log *Log
	// cleaned is the checkpoint's Cleaned, once that is on disk.
	cleaned, cleanedByAll ids.Offset

	// These belong to the pass that is running.
	pass       *pass
	generation int
	done       func(progressed bool)
}

// start begins to compact the log if it is due, and then calls done at the end.
// That takes several passes if the keys do not all fit in the map.
func (c *cleaner) start(done func(progressed bool)) bool {
	l := c.log
	if !l.serving || !l.config.Compact || l.retention.tidying {
		return false
	}
	now := l.now()
	l.writer.rollIfOld(now)
	segments, unknown := c.cleanable(now)
	if unknown != nil {
		l.reader.load(unknown, func(err error) { done(err == nil) })
		return true
	}
	if len(segments) == 0 || !c.due(segments, now) {
		return false
	}
	// The collector lets the heap grow past what is live, so the map leaves some
	// of its allowance to that.
	// No client knows to the nanosecond when a compaction will begin.
	keys := newKeyMap(l.store.config.CleanerMapBytes/4*3, uint64(l.store.env.Clock.Now()))
	c.pass, c.generation, c.done = c.prepare(segments, keys), l.generation, done
	l.retention.tidying = true
	// Recovery must expect the gaps before there are any.
	l.progress.GapsBelow = max(l.progress.GapsBelow, c.pass.end())
	l.await(&l.store.checkpoint.sharedJob, c.next)
	return true
}

// cleanable returns the first segments, as far as they may be compacted, or one
// that has to be loaded before that can be said.
func (c *cleaner) cleanable(now int64) (segments []*segment, unknown *segment) {
	l := c.log
	limit := l.end
	if l.store.guard.Holds(cleanCommittedOnly) {
		limit = l.LastStableOffset()
	}
	for i, s := range l.segments {
		switch lag := l.config.MinCompactionLagMs; {
		case !s.sealed || s.End.Offset > limit:
			return l.segments[:i], nil
		case !s.known:
			return nil, s
		case lag > 0 && s.End.Offset > c.cleaned && now-s.newest() < lag:
			return l.segments[:i], nil
		}
	}
	return nil, nil
}

func (c *cleaner) due(segments []*segment, now int64) bool {
	config, waits := c.log.config, c.log.progress.Pending
	end := segments[len(segments)-1].End.Offset
	if end < c.cleaned {
		return false
	}
	if waits.Horizon != 0 && waits.Horizon <= now || waits.Held != 0 && waits.Held <= c.floor() {
		return true
	}
	if end == c.cleaned {
		return false
	}
	dirty := segments[max(0, c.log.find(c.cleaned)):]
	return now-dirty[0].Began >= config.MaxCompactionLagMs ||
		float64(sizeOf(dirty)) >= config.MinCleanableDirtyRatio*float64(sizeOf(segments))
}

// floor is the offset below which tombstones and markers may go.
func (c *cleaner) floor() ids.Offset {
	if !c.log.store.guard.Holds(cleanWithAllReplicas) {
		return c.cleaned
	}
	return min(c.cleaned, c.cleanedByAll)
}

func (c *cleaner) prepare(segments []*segment, keys *keyMap) *pass {
	l, now := c.log, c.log.now()
	p := &pass{config: l.config, dirty: c.cleaned, liveSince: now - l.store.config.ProducerIDExpiration.Milliseconds()}
	for _, s := range segments {
		p.sources = append(p.sources, source{s.base, s.summary})
	}
	p.gapsBelow = l.progress.GapsBelow
	p.transactions = l.producers.AbortedTxns(l.OldestBaseOffset(), p.end())
	p.sieve = sieve{
		guard: l.store.guard, inflater: record.NewLargeDecompressor(), keys: keys, upTo: p.end(),
		aborted: map[ids.Producer][]producerstate.AbortedTxn{}, unfinished: map[ids.Producer]bool{},
		cleanedByAll: c.floor(), now: now, deleteWithin: l.config.DeleteRetentionMs, epoch: ids.NoEpoch,
	}
	p.step = p.begin
	return p
}

// next takes the pass one step further.
func (c *cleaner) next(err error) {
	l, p := c.log, c.pass
	switch {
	case err != nil || c.generation != l.generation:
		c.abort(err)
	case p.output.complete:
		c.swap()
	case p.step != nil:
		l.run(p.step, c.next)
	default:
		c.finish()
	}
}

// swap puts the pass's output in the place of the segments that it was made from.
func (c *cleaner) swap() {
	l, out := c.log, c.pass.output
	c.pass.output = output{}
	first, last := l.find(out.base), l.find(out.End.Offset-1)
	old := slices.Clone(l.segments[first : last+1])
	l.retention.retire(old)
	l.run(out.install, func(err error) {
		if err != nil {
			// The files are now partly old and partly new. Recovery knows what to do.
			l.fail(err)
		} else {
			s := segmentOf(out.index)
			s.sealed, s.entries = true, nil
			l.segments = slices.Replace(l.segments, first, last+1, s)
		}
		dismiss(old)
		c.next(nil)
	})
}

func (c *cleaner) finish() {
	l, p := c.log, c.pass
	l.store.guard.Reach(markCompacted)
	l.progress.FirstDirtyOffset, l.progress.Pending = p.sieve.upTo, p.sieve.pending
	l.await(&l.store.checkpoint.sharedJob, func(err error) {
		progressed := err == nil && p.sieve.upTo > c.cleaned
		if progressed {
			// A later pass may remove these transactions' markers. A reader who was
			// still told of them would then skip the producer's later records too.
			c.cleaned = p.sieve.upTo
			l.producers.RemoveAbortedTxnsBelow(c.cleaned)
			l.changed()
		}
		if !progressed || c.cleaned == p.end() || c.generation != l.generation || !l.config.Compact {
			c.end(progressed)
			return
		}
		l.store.guard.Reach(markSeveralPass)
		c.pass = c.prepare(l.segments[:l.find(p.end())], p.sieve.keys)
		c.next(nil)
	})
}

func (c *cleaner) abort(err error) {
	l, base := c.log, c.pass.output.base
	l.store.guard.Reach(markCleanStopped)
	if l.noticed(err); err != nil && l.serving && !errors.Is(err, errNoRoom) {
		l.store.env.Log.Warn("could not compact a log, and will try again", "log", l.path, "error", err)
	}
	// If the output cannot be removed now, it is at the next recovery.
	l.run(func(f folder) error { return f.remove(f.file(base, cleaningSuffix)) }, func(error) { c.end(false) })
}

func (c *cleaner) end(progressed bool) {
	l, done := c.log, c.done
	c.pass, c.done, l.retention.tidying = nil, nil, false
	l.store.space.measure()
	l.retention.advance()
	done(progressed)
}
