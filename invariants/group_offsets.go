package invariants

import (
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/anishathalye/porcupine"
)

// The model of a committed offset is a register: a fetch shows the last commit.
// Each commit has a note of its own, so a fetch names the one that it saw.

type noted struct{ partition, note string }

func (h *GroupHistory) onlyCommitsAreShown() *Violation {
	commits := map[noted]*OffsetCommit{}
	for _, c := range h.Commits {
		commits[noted{c.Partition, c.Metadata}] = c
	}
	for _, f := range h.Fetches {
		c := commits[noted{f.Partition, f.Metadata}]
		if nothing := f.Offset == -1 && f.Metadata == ""; !nothing && (c == nil || c.Offset != f.Offset || c.Outcome == OutcomeFailed || c.Call > f.Return) {
			return Broken(PromiseOnlyCommitsAreFetched, "%s was shown offset %d of %s, with the note %q, %v", f.Reader, f.Offset, f.Partition, f.Metadata, f.Span)
		}
	}
	return nil
}

// access is a commit, a deletion or a fetch, for porcupine. A deletion writes the empty note.
type access struct {
	Span
	writes bool
	note   string
	offset int64
	// expires says that what it writes may vanish at any time.
	expires bool
}

// register is the model's state.
type register struct {
	note    string
	expires bool
}

func (a access) apply(r register) (bool, register) {
	switch {
	case a.writes:
		return true, register{a.note, a.expires}
	case r.expires && a.note == "":
		return true, register{}
	}
	return a.note == r.note, r
}

// accesses gives each partition's operations. A commit without an answer must
// have happened by the time that it was first seen. If it was never seen, it can
// be left out: any order that fits the rest has room for it at the end. But one
// that expires may have replaced another, and gone before anybody looked.
func (h *GroupHistory) accesses() map[string][]access {
	all, firstSeen := map[string][]access{}, map[noted]time.Duration{}
	for _, f := range h.Fetches {
		all[f.Partition] = append(all[f.Partition], access{Span: f.Span, note: f.Metadata, offset: f.Offset})
		if at, seen := firstSeen[noted{f.Partition, f.Metadata}]; !seen || f.Return < at {
			firstSeen[noted{f.Partition, f.Metadata}] = f.Return
		}
	}
	for _, c := range h.Commits {
		span := c.Span
		at, seen := firstSeen[noted{c.Partition, c.Metadata}]
		unseenDeletion := c.Outcome == OutcomeUnknown && c.Expires && !seen
		if unseenDeletion {
			span.Return = never
		} else if c.Outcome == OutcomeUnknown {
			span.Return = at
		}
		if c.Outcome == OutcomeOK || seen || unseenDeletion {
			all[c.Partition] = append(all[c.Partition], access{span, true, c.Metadata, c.Offset, c.Expires})
		}
	}
	for _, d := range h.Deletions {
		span := d.Span
		if d.Outcome == OutcomeUnknown {
			span.Return = never
		}
		for partition := range all {
			if d.Outcome != OutcomeFailed && (d.Partition == EveryPartition || d.Partition == partition) {
				all[partition] = append(all[partition], access{Span: span, writes: true, offset: -1})
			}
		}
	}
	return all
}

func (h *GroupHistory) linearizable(stepsPerOperation int) (violation *Violation, undecided bool) {
	all := h.accesses()
	for _, partition := range slices.Sorted(maps.Keys(all)) {
		var history []porcupine.Operation
		for _, a := range all[partition] {
			history = append(history, porcupine.Operation{Input: a, Call: int64(a.Call), Return: int64(a.Return)})
		}
		steps := stepsPerOperation * len(history)
		fits := porcupine.CheckOperations(porcupine.Model{
			Init: func() any { return register{} },
			Step: func(state, input, _ any) (bool, any) {
				steps--
				ok, next := input.(access).apply(state.(register))
				return ok && steps >= 0, next
			},
		}, history)
		if !fits && steps >= 0 {
			return offsetsNotLinearizable(all[partition], history).about(partition), false
		}
		undecided = undecided || !fits
	}
	return nil, undecided
}

// explainOffsets finds a fetch that showed a commit which had surely been replaced.
func explainOffsets(accesses []access) string {
	written := map[string]time.Duration{"": always}
	for _, a := range accesses {
		if a.writes {
			written[a.note] = max(written[a.note], a.Return)
		}
	}
	for _, stale := range accesses {
		for _, newer := range accesses {
			if !stale.writes && newer.note != stale.note && written[stale.note] < newer.Call && newer.Return < stale.Call {
				return fmt.Sprintf("offset %d (%q) held by %v, yet a fetch %v showed the older %d (%q)", newer.offset, newer.note, newer.Return, stale.Span, stale.offset, stale.note)
			}
		}
	}
	return "no order of its commits and fetches fits their times"
}
