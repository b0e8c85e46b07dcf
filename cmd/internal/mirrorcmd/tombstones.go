package mirrorcmd

import (
	"context"
	"errors"
	"fmt"
	"hash/maphash"
	"slices"
	"strconv"
	"time"

	"quipu/cmd/internal/client"
	"quipu/cmd/internal/transfer"
	"quipu/core/base/ids"
	"quipu/core/replication/imports"
	"quipu/core/storage/record"
)

// A source removes a tombstone delete.retention.ms after it has removed the value that it deletes. A copy that has the
// value, and gets to the tombstone's offset later than that, would keep a deleted key for ever. Nothing in the
// protocol tells of it. So when a compacted topic has not been caught up with for that long, and compaction has been
// where the copy went on, the two are compared. A copy that has such a key is deleted, and made anew.

const (
	// maxDoubtfulKeys bounds a comparison's memory. A copy that has more is made anew.
	maxDoubtfulKeys = 1 << 20
	// minNoteInterval is the least time between two notes of one topic's catching up, each of which is a change of metadata.
	minNoteInterval = time.Minute
	// comparedOffsets is how much of a partition is compared at a time. It takes a bit for each.
	comparedOffsets = 1 << 26
)

var errCopyAnew = errors.New("a topic has to be copied anew")

// tombstoneWatch is for one compacted topic.
type tombstoneWatch struct {
	// caughtUp is a time by which the copy had all that the source then had.
	caughtUp time.Time
	// suspect says that since then, the copy may have gone over offsets that compaction had emptied.
	suspect bool
	// goal is the sample that it is catching up with now, or nil.
	goal *sample
}

// begin starts on a copy. What an earlier run has seen in one that has records is not known.
func (w *tombstoneWatch) begin(hasRecords bool) {
	if w.suspect = hasRecords; !hasRecords {
		w.caughtUp = time.Now()
	}
}

// watchTombstones runs between two reads. It looks at each compacted topic that has caught up with a sample.
func (m *mirror) watchTombstones(ctx context.Context, latest *sample) error {
	notes := map[string]time.Time{}
	for name, t := range m.copies.topics {
		if !t.Compacted() {
			continue
		}
		w := &t.tombstones
		if w.goal == nil && t.hasSpans(latest) {
			w.goal = latest
		}
		ms, _ := strconv.ParseInt(t.Settings["delete.retention.ms"], 10, 64)
		retention := time.Duration(min(ms, 1<<40)) * time.Millisecond
		if w.goal != nil && t.hasReached(w.goal) {
			if w.suspect && time.Since(w.caughtUp) > retention {
				if err := m.compareCompacted(ctx, t); err != nil {
					return err
				}
			}
			w.caughtUp, w.suspect, w.goal = w.goal.at, false, nil
		}
		if w.caughtUp.Sub(t.target.CaughtUp()) > max(retention/4, minNoteInterval) {
			notes[name] = w.caughtUp
		}
	}
	return m.target.NoteCaughtUp(ctx, notes)
}

func (t *topicCopy) hasSpans(s *sample) bool {
	return !slices.ContainsFunc(t.partitions, func(p *partitionCopy) bool { _, known := s.spans[p.cursor.Partition]; return !known })
}

func (t *topicCopy) hasReached(s *sample) bool {
	return !slices.ContainsFunc(t.partitions, func(p *partitionCopy) bool { return p.end < s.spans[p.cursor.Partition].Stable })
}

// compareCompacted deletes the copy, and fails with errCopyAnew, if it has a key that the source has deleted.
func (m *mirror) compareCompacted(ctx context.Context, t *topicCopy) error {
	for _, p := range t.partitions {
		c := comparison{source: m.source, target: &transfer.Source{Cluster: m.target.Cluster}, sourceID: t.ID, targetID: client.TopicID(t.target.ID), Partition: p.cursor.Partition}
		err := c.run(ctx, p.end)
		if err != nil && !errors.Is(err, errTooManyKeys) {
			return fmt.Errorf("comparing %s with its source, for tombstones that it may have missed: %w", c.Partition, err)
		}
		if len(c.doubtful) > 0 {
			m.out.say("%s was not followed for longer than its delete.retention.ms, and the source has dropped the tombstones of keys that the copy has: topic %s is copied anew", c.Partition, t.Name)
			if err := m.target.Delete(ctx, t.Name, t.target); err != nil {
				return err
			}
			return errCopyAnew
		}
	}
	return nil
}

var errTooManyKeys = errors.New("too many keys are in doubt")

// comparison finds the keys whose last record in a copy is a value that the source no longer has, and has nothing later for.
type comparison struct {
	transfer.Partition
	source, target     *transfer.Source
	sourceID, targetID string

	seed maphash.Seed
	// doubtful has the hashes of the keys for which that holds so far.
	doubtful map[uint64]struct{}
	// sourceStart is the source's log start offset. The copy is about to lose what lies below it anyway.
	sourceStart ids.Offset
}

// run compares up to the copy's end.
func (c *comparison) run(ctx context.Context, end ids.Offset) error {
	c.seed, c.doubtful = maphash.MakeSeed(), map[uint64]struct{}{}
	spans, err := c.source.Spans(ctx, []transfer.Partition{c.Partition})
	for from := spans[c.Partition].Start; err == nil && from < end; from += comparedOffsets {
		err = c.compareRange(ctx, from, min(from+comparedOffsets, end))
	}
	if err != nil || len(c.doubtful) == 0 {
		return err
	}
	// What took a value's place may be among the records that are still to be copied.
	if spans, err = c.source.Spans(ctx, []transfer.Partition{c.Partition}); err != nil {
		return err
	}
	return c.read(ctx, c.source, c.sourceID, end, spans[c.Partition].Stable, func(r *record.Record) { delete(c.doubtful, maphash.Bytes(c.seed, r.Key)) })
}

func (c *comparison) compareRange(ctx context.Context, from, to ids.Offset) error {
	inSource := make([]byte, (to-from+7)/8)
	err := c.read(ctx, c.source, c.sourceID, from, to, func(r *record.Record) { inSource[(r.Offset-from)/8] |= 1 << ((r.Offset - from) % 8) })
	if err != nil {
		return err
	}
	return c.read(ctx, c.target, c.targetID, from, to, func(r *record.Record) {
		kept := inSource[(r.Offset-from)/8]&(1<<((r.Offset-from)%8)) != 0
		if key := maphash.Bytes(c.seed, r.Key); kept || r.Value == nil || r.Offset < c.sourceStart {
			delete(c.doubtful, key)
		} else {
			c.doubtful[key] = struct{}{}
		}
	})
}

// read shows visit the records that have a key, in a range of offsets.
func (c *comparison) read(ctx context.Context, cluster *transfer.Source, topicID string, from, to ids.Offset, visit func(*record.Record)) error {
	d := record.NewLargeDecompressor()
	cursor := &transfer.Cursor{Partition: c.Partition, TopicID: topicID, Position: imports.Position{Offset: from, Epoch: ids.NoEpoch}, Until: to}
	return cluster.Read(ctx, []*transfer.Cursor{cursor}, func(_ context.Context, chunks []transfer.Chunk) error {
		if cluster == c.source {
			c.sourceStart = max(c.sourceStart, chunks[0].LogStart)
		}
		for rest := chunks[0].Batches; len(rest) > 0; {
			batch, err := record.Parse(rest)
			if err == nil {
				err = d.ScanKeys(&batch, func(r *record.Record) bool {
					if r.Key != nil && r.Offset < to {
						visit(r)
					}
					return true
				})
			}
			if err != nil {
				return err
			} else if len(c.doubtful) > maxDoubtfulKeys {
				return errTooManyKeys
			}
			rest = rest[batch.Size:]
		}
		return nil
	})
}
