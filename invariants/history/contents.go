package history

import (
	"cmp"
	"fmt"
	"slices"

	"quipu/invariants"
)

// observedLog is a partition's log below the high watermark, as far as reads have shown it.
type observedLog struct {
	*Partition
	// reads includes the final read.
	reads []*Read
	// entries holds the first observation of each offset, in order of offsets.
	entries []observation
	origins map[Message]origin
	// lastOffsetOfKey is filled only if the log is compacted.
	lastOffsetOfKey map[string]int64
}

// observation is an entry, with the read that returned it.
type observation struct {
	*Entry
	read *Read
}

// origin locates a message: it is Writes[write].Messages[index].
type origin struct{ write, index int }

func (o origin) before(other origin) bool {
	return o.write < other.write || o.write == other.write && o.index < other.index
}

func newObservedLog(h *Partition) *observedLog {
	l := &observedLog{Partition: h, origins: map[Message]origin{}}
	for i, w := range h.Writes {
		for j, m := range w.Messages {
			l.origins[m] = origin{write: i, index: j}
		}
	}
	for i := range h.Reads {
		l.reads = append(l.reads, &h.Reads[i])
	}
	if h.Final != nil {
		l.reads = append(l.reads, h.Final)
	}
	seen := make(map[int64]bool, len(l.origins))
	for _, r := range l.reads {
		for i := range r.Entries {
			if e := &r.Entries[i]; !seen[e.Offset] {
				seen[e.Offset] = true
				l.entries = append(l.entries, observation{e, r})
			}
		}
	}
	slices.SortFunc(l.entries, func(a, b observation) int { return cmp.Compare(a.Offset, b.Offset) })
	l.lastOffsetOfKey = l.findLastOffsetOfEachKey()
	return l
}

// findLastOffsetOfEachKey returns the last offset at which each key was or may have been written.
func (l *observedLog) findLastOffsetOfEachKey() map[string]int64 {
	last := map[string]int64{}
	if !l.Compacted || l.Final == nil {
		return last
	}
	for _, o := range l.entries {
		if o.Kind == RecordEntry {
			last[o.Key] = o.Offset
		}
	}
	for _, w := range l.Writes {
		unknownOffset := w.PossibleAppends > 0 && !w.Acked || w.PossibleAppends > 1 && !w.Idempotent
		for i, m := range w.Messages {
			if w.Acked {
				last[m.Key] = max(last[m.Key], w.Offset+int64(i))
			}
			// Such a tombstone may have come last, deleted its key, and been removed before anybody read it.
			if unknownOffset && m.Tombstone {
				last[m.Key] = l.Final.Next
			}
		}
	}
	return last
}

func (l *observedLog) observedAt(offset int64) (observation, bool) {
	i, found := slices.BinarySearchFunc(l.entries, offset, func(o observation, offset int64) int { return cmp.Compare(o.Offset, offset) })
	if !found {
		return observation{}, false
	}
	return l.entries[i], true
}

// findEntry returns the index of the first entry at or after offset, and whether it is at offset.
func findEntry(entries []Entry, offset int64) (int, bool) {
	return slices.BinarySearchFunc(entries, offset, func(e Entry, offset int64) int { return cmp.Compare(e.Offset, offset) })
}

// checkOnlyWritesAreRead looks for a read of a record that nobody wrote, or whose write definitely failed.
func (l *observedLog) checkOnlyWritesAreRead() *invariants.Violation {
	for _, r := range l.reads {
		for _, e := range r.Entries {
			if e.Kind != RecordEntry {
				continue
			}
			from, written := l.origins[e.Message]
			if !written {
				return invariants.Broken(PromiseOnlyWritesAreRead, "%s read %v at offset %d, which nobody wrote here", r.Reader, e, e.Offset)
			}
			if w := l.Writes[from.write]; w.PossibleAppends == 0 {
				return invariants.Broken(PromiseOnlyWritesAreRead, "%s read %v at offset %d, but every attempt of %s to write it was refused (%v)",
					r.Reader, e, e.Offset, w.Producer, w.Span)
			}
		}
	}
	return nil
}

// checkOneValuePerOffset looks for two reads that disagree about an offset.
func (l *observedLog) checkOneValuePerOffset() *invariants.Violation {
	for _, r := range l.reads {
		for _, e := range r.Entries {
			if first, _ := l.observedAt(e.Offset); *first.Entry != e {
				return invariants.Broken(PromiseOneValuePerOffset, "at offset %d %s read %v at %v, and %s read %v at %v",
					e.Offset, first.read.Reader, *first.Entry, first.read.Return, r.Reader, e, r.Return)
			}
		}
	}
	return nil
}

// checkNoLostWrites requires every record that was acknowledged or read to be at its
// offset in the final read, unless retention or compaction was allowed to remove it.
func (l *observedLog) checkNoLostWrites() *invariants.Violation {
	notInFinalRead := func() string {
		return fmt.Sprintf("the final log lacks it, having started at offset %d and ended before offset %d", l.Final.From, l.Final.Next)
	}
	acked := map[int64]Message{}
	for _, w := range l.Writes {
		if !w.Acked {
			continue
		}
		for i, m := range w.Messages {
			offset := w.Offset + int64(i)
			if other, taken := acked[offset]; taken {
				return invariants.Broken(PromiseNoLostWrites, "offset %d was acknowledged for %v, and to %s at %v for %v", offset, other, w.Producer, w.Return, m)
			}
			acked[offset] = m
			o, seen := l.observedAt(offset)
			if seen && o.Message != m {
				return invariants.Broken(PromiseNoLostWrites, "%v was acknowledged to %s at offset %d at %v, but %s read %v there at %v",
					m, w.Producer, offset, w.Return, o.read.Reader, *o.Entry, o.read.Return)
			}
			if !seen && l.isLost(Entry{Offset: offset, Message: m, Transactional: w.Transactional}) {
				return invariants.Broken(PromiseNoLostWrites, "%v was acknowledged to %s at offset %d at %v, but %s", m, w.Producer, offset, w.Return, notInFinalRead())
			}
		}
	}
	for _, o := range l.entries {
		if l.isLost(*o.Entry) {
			return invariants.Broken(PromiseNoLostWrites, "%s read %v at offset %d at %v, but %s", o.read.Reader, *o.Entry, o.Offset, o.read.Return, notInFinalRead())
		}
	}
	return nil
}

// isLost reports whether the final read lacks an entry that it must have.
func (l *observedLog) isLost(e Entry) bool {
	if l.Final == nil {
		return false
	}
	if _, found := findEntry(l.Final.Entries, e.Offset); found {
		return false
	}
	if e.Offset < l.Final.From {
		return !l.HasRetention
	}
	return !l.Compacted || e.Offset >= l.Final.Next || !l.compactionMayRemove(e)
}

// compactionMayRemove is lenient with transactional records. Whether one may go depends
// on its transaction's outcome, which package transactions checks.
func (l *observedLog) compactionMayRemove(e Entry) bool {
	return e.Tombstone || e.Kind != RecordEntry || e.Transactional || l.lastOffsetOfKey[e.Key] > e.Offset
}

// checkNoDuplicates allows an idempotent write one copy in the log (KIP-98), and any
// other write one copy for each attempt that may have been appended.
func (l *observedLog) checkNoDuplicates() *invariants.Violation {
	type copies struct {
		first *Entry
		count int
	}
	seen := make(map[Message]copies, len(l.origins))
	for _, o := range l.entries {
		if o.Kind != RecordEntry {
			continue
		}
		c := seen[o.Message]
		c.first, c.count = cmp.Or(c.first, o.Entry), c.count+1
		seen[o.Message] = c
		w := l.Writes[l.origins[o.Message].write]
		rejectedByDeposedLeader := w.Resequenced && w.RejectedInEpoch < c.first.LeaderEpoch
		if c.count > w.PossibleAppends || c.count > 1 && w.Idempotent && !rejectedByDeposedLeader {
			return invariants.Broken(PromiseNoDuplicates, "%v of %s, sent %d times %v, is at offset %d and again at %d",
				o.Message, w.Producer, w.PossibleAppends, w.Span, c.first.Offset, o.Offset)
		}
	}
	return nil
}

// checkNoReordering requires an idempotent producer's records to be in the order in which it wrote them.
func (l *observedLog) checkNoReordering() *invariants.Violation {
	lastOfProducer := map[string]*Entry{}
	for _, o := range l.entries {
		if o.Kind != RecordEntry {
			continue
		}
		from := l.origins[o.Message]
		w := l.Writes[from.write]
		mayBeDuplicate := w.Resequenced && w.RejectedInEpoch < o.LeaderEpoch && w.PossibleAppends > 1
		if !w.Idempotent || mayBeDuplicate {
			continue
		}
		if previous := lastOfProducer[w.Producer]; previous != nil && from.before(l.origins[previous.Message]) {
			return invariants.Broken(PromiseNoReordering, "%s wrote %v before %v, but they are at offsets %d and %d",
				w.Producer, o.Message, previous.Message, o.Offset, previous.Offset)
		}
		lastOfProducer[w.Producer] = o.Entry
	}
	return nil
}

// checkNoSkipOrRewind requires each fetch to return the offsets from the reader's position on, in order and with no gap.
func (l *observedLog) checkNoSkipOrRewind() *invariants.Violation {
	for _, r := range l.reads {
		if r.Diverged {
			return invariants.Broken(PromiseNoSkipOrRewind, "%s had come to offset %d, and at %v was told that the log which it had read up to there has diverged", r.Reader, r.From, r.Return)
		}
		next := r.From
		for _, e := range r.Entries {
			if e.Offset < next {
				return invariants.Broken(PromiseNoSkipOrRewind, "%s was at offset %d, and at %v was given offset %d", r.Reader, next, r.Return, e.Offset)
			}
			if v := l.checkGap(r, next, e.Offset); v != nil {
				return v
			}
			next = e.Offset + 1
		}
		if v := l.checkGap(r, next, r.Next); v != nil {
			return v
		}
	}
	return nil
}

// checkGap checks a read that returned nothing in [from, to). Replicas compact at their own
// pace, so in a compacted log a gap is wrong only if it hides an entry that no replica may remove.
func (l *observedLog) checkGap(r *Read, from, to int64) *invariants.Violation {
	if from < to && l.Compacted {
		from = l.firstOffsetThatMustStay(from, to)
	}
	if from >= to {
		return nil
	}
	return invariants.Broken(PromiseNoSkipOrRewind, "at %v %s was taken past offset %d without being given it", r.Return, r.Reader, from)
}

// firstOffsetThatMustStay returns the first offset in [from, to) that compaction may not
// remove. If there is none, the result is at least to.
func (l *observedLog) firstOffsetThatMustStay(from, to int64) int64 {
	if l.Final == nil {
		return to
	}
	i, _ := findEntry(l.Final.Entries, from)
	for _, e := range l.Final.Entries[i:] {
		if e.Offset >= to || !l.compactionMayRemove(e) {
			return e.Offset
		}
	}
	return to
}
