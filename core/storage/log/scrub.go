package log

import (
	"errors"

	"quipu/core/base/ids"
)

// scrubStep is how much one job of a scrub reads.
const scrubStep = 1 << 20

// ScrubSegmentAt has the segment that holds an offset checked now, because what was
// read from it did not pass elsewhere. If it is damaged, the log fails.
func (l *Log) ScrubSegmentAt(offset ids.Offset) {
	if !l.serving || l.suspected || offset < l.OldestBaseOffset() || offset >= l.end {
		return
	}
	l.suspected = true
	s := &scrub{log: l, next: offset, end: offset + 1, pause: func(_ int64, next func()) { next() }, done: func(bool) { l.suspected = false }}
	s.nextSegment()
}

// scrub reads segments through, to find damage while other replicas still have
// a good copy. Fetches cannot: they hand the bytes to the socket unread.
type scrub struct {
	log *Log
	// The segments that hold the offsets from next up to end remain.
	next, end ids.Offset
	pause     func(bytes int64, next func())
	done      func(complete bool)
	// generation is the log's when the current segment was begun.
	generation int
}

func (c *scrub) nextSegment() {
	l := c.log
	if !l.serving {
		c.done(false)
		return
	}
	if c.next = max(c.next, l.OldestBaseOffset()); c.next >= min(c.end, l.end) {
		c.done(true)
		return
	}
	s := l.segments[l.find(c.next)]
	c.generation = l.generation
	l.reader.withLoaded(s, c.failed, func() { c.step(s, summary{End: firstBoundary(s.base)}, s.written) })
}

// failed goes on if a segment was only replaced, and gives up otherwise.
func (c *scrub) failed(err error) {
	if errors.Is(err, ErrStale) {
		c.nextSegment()
		return
	}
	if c.log.serving && !isDamage(err) {
		c.log.store.env.Log.Warn("could not check a log for damage", "error", err)
	}
	c.done(false)
}

// step reads on from what has been seen of a segment towards what it should hold.
func (c *scrub) step(s *segment, seen, want summary) {
	l, from := c.log, seen.End
	l.reader.scan(s, from, longRead, func(scan *scanner) error {
		scan.size = want.End.Position
		for b, err := range scan.batches() {
			if err != nil || scan.at.Position-from.Position >= scrubStep {
				return err
			}
			seen.End, seen.Chain = seen.End.after(&b.Header), hash(seen.Chain, &b.Header)
		}
		if seen.Chain != want.Chain {
			return &Damage{File: scan.name, Offset: s.base, Cause: chainBroken}
		}
		return nil
	}, func(err error) {
		if err != nil {
			c.failed(err)
			return
		}
		c.pause(seen.End.Position-from.Position, func() {
			switch {
			case seen.End.Position == want.End.Position:
				c.next = want.End.Offset
				c.nextSegment()
			case s.retired || c.generation != l.generation:
				c.nextSegment()
			default:
				l.reader.withLoaded(s, c.failed, func() { c.step(s, seen, want) })
			}
		})
	})
}
