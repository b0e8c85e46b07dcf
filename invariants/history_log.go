package invariants

import (
	"cmp"
	"fmt"
	"slices"
)

// knownLog is a partition's committed log, as far as reads have shown it.
type knownLog struct {
	*History
	// reads includes the final one.
	reads []*Read
	// entries holds the first sighting of each offset, in order.
	entries []sighting
	origins map[Message]origin
	// replaced is the last offset of each key, if the log is compacted.
	replaced map[string]int64
}

type sighting struct {
	*Entry
	read *Read
}

// origin finds a message among the writes.
type origin struct{ write, index int }

func newKnownLog(h *History) *knownLog {
	l := &knownLog{History: h, origins: map[Message]origin{}}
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
				l.entries = append(l.entries, sighting{e, r})
			}
		}
	}
	slices.SortFunc(l.entries, func(a, b sighting) int { return cmp.Compare(a.Offset, b.Offset) })
	l.replaced = l.lastReplacements()
	return l
}

func (l *knownLog) at(offset int64) (sighting, bool) {
	i, found := slices.BinarySearchFunc(l.entries, offset, func(s sighting, offset int64) int { return cmp.Compare(s.Offset, offset) })
	if !found {
		return sighting{}, false
	}
	return l.entries[i], true
}

// findEntry gives the index of the first entry at or after offset.
func findEntry(entries []Entry, offset int64) (int, bool) {
	return slices.BinarySearchFunc(entries, offset, func(e Entry, offset int64) int { return cmp.Compare(e.Offset, offset) })
}

func (l *knownLog) onlyWritesAreRead() *Violation {
	for _, r := range l.reads {
		for _, e := range r.Entries {
			if e.Kind != RecordEntry {
				continue
			}
			from, written := l.origins[e.Message]
			if !written {
				return Broken(PromiseOnlyWritesAreRead, "%s read %v at offset %d, which nobody wrote here", r.Reader, e, e.Offset)
			}
			if w := l.Writes[from.write]; w.PossibleAppends == 0 {
				return Broken(PromiseOnlyWritesAreRead, "%s read %v at offset %d, but every attempt of %s to write it was refused (%v)", r.Reader, e, e.Offset, w.Producer, w.Span)
			}
		}
	}
	return nil
}

func (l *knownLog) oneValuePerOffset() *Violation {
	for _, r := range l.reads {
		for _, e := range r.Entries {
			if first, _ := l.at(e.Offset); *first.Entry != e {
				return Broken(PromiseOneValuePerOffset, "at offset %d %s read %v at %v, and %s read %v at %v",
					e.Offset, first.read.Reader, *first.Entry, first.read.Return, r.Reader, e, r.Return)
			}
		}
	}
	return nil
}

// nothingLost holds that what was acknowledged or read is still at its offset at
// the end, unless retention or compaction had a right to it.
func (l *knownLog) nothingLost() *Violation {
	promised := map[int64]Message{}
	for _, w := range l.Writes {
		if !w.Acked {
			continue
		}
		for i, m := range w.Messages {
			offset := w.Offset + int64(i)
			if other, taken := promised[offset]; taken {
				return Broken(PromiseNoLostWrites, "offset %d was acknowledged for %v, and to %s at %v for %v", offset, other, w.Producer, w.Return, m)
			}
			promised[offset] = m
			s, seen := l.at(offset)
			if seen && s.Message != m {
				return Broken(PromiseNoLostWrites, "%v was acknowledged to %s at offset %d at %v, but %s read %v there at %v",
					m, w.Producer, offset, w.Return, s.read.Reader, *s.Entry, s.read.Return)
			}
			if !seen && !l.excused(Entry{Offset: offset, Message: m, Transactional: w.Transactional}) {
				return Broken(PromiseNoLostWrites, "%v was acknowledged to %s at offset %d at %v, but %s", m, w.Producer, offset, w.Return, l.finalLacksIt())
			}
		}
	}
	for _, s := range l.entries {
		if !l.excused(*s.Entry) {
			return Broken(PromiseNoLostWrites, "%s read %v at offset %d at %v, but %s", s.read.Reader, *s.Entry, s.Offset, s.read.Return, l.finalLacksIt())
		}
	}
	return nil
}

func (l *knownLog) finalLacksIt() string {
	return fmt.Sprintf("the final log, from %d to %d, lacks it", l.Final.From, l.Final.Next)
}

// excused reports whether the final log has an entry, or need not.
func (l *knownLog) excused(e Entry) bool {
	if l.Final == nil {
		return true
	}
	if _, found := findEntry(l.Final.Entries, e.Offset); found {
		return true
	}
	if e.Offset < l.Final.From {
		return l.HasRetention
	}
	return l.Compacted && e.Offset < l.Final.Next && l.disposable(e)
}

// disposable reports whether compaction may drop an entry. What becomes of a
// transaction's records is for its own checker.
func (l *knownLog) disposable(e Entry) bool {
	return e.Tombstone || e.Kind != RecordEntry || e.Transactional || l.replaced[e.Key] > e.Offset
}

// lastReplacements gives the last offset at which each key was written. A
// tombstone of unknown fate may have come last, done its work and gone unseen.
func (l *knownLog) lastReplacements() map[string]int64 {
	last := map[string]int64{}
	if !l.Compacted || l.Final == nil {
		return last
	}
	for _, s := range l.entries {
		if s.Kind == RecordEntry {
			last[s.Key] = s.Offset
		}
	}
	for _, w := range l.Writes {
		for i, m := range w.Messages {
			if w.Acked {
				last[m.Key] = max(last[m.Key], w.Offset+int64(i))
			}
			if unplaced := w.PossibleAppends > 0 && !w.Acked || w.PossibleAppends > 1 && !w.Idempotent; unplaced && m.Tombstone {
				last[m.Key] = l.Final.Next
			}
		}
	}
	return last
}

// nothingDoubled allows any other write one copy for each of its tries.
func (l *knownLog) nothingDoubled() *Violation {
	type copies struct {
		first *Entry
		count int
	}
	seen := make(map[Message]copies, len(l.origins))
	for _, s := range l.entries {
		if s.Kind != RecordEntry {
			continue
		}
		c := seen[s.Message]
		c.first, c.count = cmp.Or(c.first, s.Entry), c.count+1
		seen[s.Message] = c
		w := l.Writes[l.origins[s.Message].write]
		deposed := w.Resequenced && w.RejectedInEpoch < c.first.LeaderEpoch
		if c.count > w.PossibleAppends || c.count > 1 && w.Idempotent && !deposed {
			return Broken(PromiseNoDuplicates, "%v of %s, sent %d times %v, is at offset %d and again at %d",
				s.Message, w.Producer, w.PossibleAppends, w.Span, c.first.Offset, s.Offset)
		}
	}
	return nil
}

func (l *knownLog) nothingReordered() *Violation {
	last := map[string]*Entry{}
	for _, s := range l.entries {
		if s.Kind != RecordEntry {
			continue
		}
		this := l.origins[s.Message]
		w := l.Writes[this.write]
		if !w.Idempotent || w.Resequenced && w.RejectedInEpoch < s.LeaderEpoch && w.PossibleAppends > 1 {
			continue
		}
		if before := last[w.Producer]; before != nil {
			if that := l.origins[before.Message]; cmp.Or(cmp.Compare(this.write, that.write), cmp.Compare(this.index, that.index)) < 0 {
				return Broken(PromiseNoReordering, "%s wrote %v before %v, but they are at offsets %d and %d", w.Producer, s.Message, before.Message, s.Offset, before.Offset)
			}
		}
		last[w.Producer] = s.Entry
	}
	return nil
}

func (l *knownLog) readersKeepStep() *Violation {
	for _, r := range l.reads {
		if r.Diverged {
			return Broken(PromiseNoSkipOrRewind, "%s had come to offset %d, and at %v was told that the log does not", r.Reader, r.From, r.Return)
		}
		next := r.From
		for _, e := range r.Entries {
			if e.Offset < next {
				return Broken(PromiseNoSkipOrRewind, "%s was at offset %d, and at %v was given offset %d", r.Reader, next, r.Return, e.Offset)
			}
			if v := l.skipped(r, next, e.Offset); v != nil {
				return v
			}
			next = e.Offset + 1
		}
		if v := l.skipped(r, next, r.Next); v != nil {
			return v
		}
	}
	return nil
}

// skipped judges a reader that was given nothing in [from, to). Replicas compact
// at their own pace, so there it is wrong only if no replica may drop the entry.
func (l *knownLog) skipped(r *Read, from, to int64) *Violation {
	if from < to && l.Compacted {
		from = l.firstLasting(from, to)
	}
	if from >= to {
		return nil
	}
	return Broken(PromiseNoSkipOrRewind, "at %v %s was taken past offset %d without being given it", r.Return, r.Reader, from)
}

func (l *knownLog) firstLasting(from, to int64) int64 {
	if l.Final == nil {
		return to
	}
	i, _ := findEntry(l.Final.Entries, from)
	for _, e := range l.Final.Entries[i:] {
		if e.Offset >= to || !l.disposable(e) {
			return e.Offset
		}
	}
	return to
}
