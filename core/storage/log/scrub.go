package log

import (
	"errors"

	"quipu/core/base/ids"
	"quipu/core/storage/segment"
)

// scrubStepBytes is how much one job of a scrub reads.
const scrubStepBytes = 1 << 20

// ScrubSegmentAt has the segment that holds an offset checked now, because what was
// read from it failed a follower's check. If it is damaged, the log fails.
func (l *Log) ScrubSegmentAt(offset ids.Offset) {
	if !l.Ready() || l.scrubRequested || offset < l.OldestBaseOffset() || offset >= l.LogEndOffset() {
		return
	}
	l.scrubRequested = true
	c := &scrub{log: l, next: offset, end: offset + 1, throttle: func(_ int64, next func()) { next() }, done: func(bool) { l.scrubRequested = false }}
	c.checkNextSegment()
}

// scrub reads segments through, to find damage while other replicas still have
// a good copy. Fetches cannot: they hand the bytes to the socket unread.
type scrub struct {
	log *Log
	// The segments that hold the offsets from next up to end remain.
	next, end ids.Offset
	// throttle calls next when the scrub may go on, after it has read that many bytes.
	throttle func(bytes int64, next func())
	done     func(complete bool)
	// generation is the log's when the current segment was begun.
	generation int
}

func (c *scrub) checkNextSegment() {
	l := c.log
	if !l.Ready() {
		c.done(false)
		return
	}
	if c.next = max(c.next, l.OldestBaseOffset()); c.next >= min(c.end, l.LogEndOffset()) {
		c.done(true)
		return
	}
	s := l.segmentFor(c.next)
	c.generation = l.lifecycle.generation
	l.reader.withLoadedSegment(s, c.handleError, func() { c.checkBatches(s, segment.Summary{End: segment.FirstEntry(s.Base())}, s.Written()) })
}

// handleError goes on if a segment was only replaced, and gives up otherwise.
func (c *scrub) handleError(err error) {
	if errors.Is(err, ErrChanged) {
		c.checkNextSegment()
		return
	}
	if c.log.Ready() && !segment.IsDamage(err) {
		c.log.manager.env.Log.Warn("could not check a log for damage", "error", err)
	}
	c.done(false)
}

// checkBatches reads one step on, from what has been seen of a segment towards what it should hold.
func (c *scrub) checkBatches(s *segment.Segment, seen, want segment.Summary) {
	l, base, from := c.log, s.Base(), seen.End
	l.reader.scanSegment(s, from, segment.LongRead, func(scanner *segment.Scanner) error {
		scanner.Size = want.End.Position
		for b, err := range scanner.Batches() {
			if err != nil || scanner.At.Position-from.Position >= scrubStepBytes {
				return err
			}
			seen.Extend(&b.Header)
		}
		if seen.HeaderHash != want.HeaderHash {
			return segment.HeaderHashMismatch(scanner.Name, base)
		}
		return nil
	}, func(err error) {
		if err != nil {
			c.handleError(err)
			return
		}
		c.throttle(seen.End.Position-from.Position, func() {
			switch {
			case seen.End.Position == want.End.Position:
				c.next = want.End.Offset
				c.checkNextSegment()
			case s.Retired() || c.generation != l.lifecycle.generation:
				c.checkNextSegment()
			default:
				l.reader.withLoadedSegment(s, c.handleError, func() { c.checkBatches(s, seen, want) })
			}
		})
	})
}
