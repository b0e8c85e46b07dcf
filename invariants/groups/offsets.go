package groups

import (
	"fmt"
	"io"
	"maps"
	"slices"
	"time"

	"github.com/anishathalye/porcupine"

	"quipu/invariants"
	"quipu/invariants/history"
	"quipu/invariants/linearize"
)

// commitID identifies a commit, and the fetches that saw it.
type commitID struct{ partition, metadata string }

// checkOnlyCommitsAreFetched looks for a fetch of an offset that nobody had tried to
// commit by then, or whose commit definitely failed.
func (h *History) checkOnlyCommitsAreFetched() *invariants.Violation {
	commits := map[commitID]*OffsetCommit{}
	for _, c := range h.Commits {
		commits[commitID{c.Partition, c.Metadata}] = c
	}
	for _, f := range h.Fetches {
		if f.Offset == -1 && f.Metadata == "" {
			continue
		}
		if c := commits[commitID{f.Partition, f.Metadata}]; c == nil || c.Offset != f.Offset || c.Outcome == OutcomeFailed || c.Call > f.Return {
			return invariants.Broken(PromiseOnlyCommitsAreFetched, "%s was shown offset %d of %s, with the metadata %q, %v, but no commit of that can have succeeded by then", f.Reader, f.Offset, f.Partition, f.Metadata, f.Span)
		}
	}
	return nil
}

// register is the model of one committed offset: a commit writes it, and a fetch reads
// it. Its value is the commit's metadata, which unlike the offset is unique.
type register struct {
	metadata string
	// expires says that the value may become empty at any time.
	expires bool
}

// operation is a commit, a deletion or a fetch, as a step of the model. A deletion writes empty metadata.
type operation struct {
	history.Span
	writes bool
	value  register
	offset int64 // for messages only
}

// Apply implements [linearize.Operation].
func (o operation) Apply(r register) (legal bool, next register) {
	switch {
	case o.writes:
		return true, o.value
	case r.expires && o.value.metadata == "":
		return true, register{}
	}
	return o.value.metadata == r.metadata, r
}

// Label implements [linearize.Operation].
func (o operation) Label() string {
	switch {
	case !o.writes:
		return fmt.Sprintf("fetch shows %d (%s)", o.offset, o.value.metadata)
	case o.value.metadata == "":
		return "delete"
	}
	return fmt.Sprintf("commit %d (%s)", o.offset, o.value.metadata)
}

// checkLinearizable searches for a linearization of each partition's operations.
func (h *History) checkLinearizable(stepsPerOperation int) (violation *invariants.Violation, undecided bool) {
	all := h.operationsByPartition()
	for _, partition := range slices.Sorted(maps.Keys(all)) {
		switch linearize.Check(register{}, all[partition], stepsPerOperation) {
		case porcupine.Illegal:
			return notLinearizable(all[partition]).About(partition), false
		case porcupine.Unknown:
			undecided = true
		}
	}
	return nil, undecided
}

// operationsByPartition turns the history into steps of the model.
//
// Operations that never return make the search slow, so it narrows down the commits with an
// unknown outcome. One that was fetched must have taken effect by the end of the first such
// fetch. One that was never fetched can be left out, since any order that fits the rest has room
// for it at the end. The exception is one that expires: it may have replaced another commit, and
// then expired before anybody looked.
func (h *History) operationsByPartition() map[string][]operation {
	all, firstFetchedAt := map[string][]operation{}, map[commitID]time.Duration{}
	for _, f := range h.Fetches {
		all[f.Partition] = append(all[f.Partition], operation{Span: f.Span, value: register{metadata: f.Metadata}, offset: f.Offset})
		id := commitID{f.Partition, f.Metadata}
		if at, fetched := firstFetchedAt[id]; !fetched || f.Return < at {
			firstFetchedAt[id] = f.Return
		}
	}
	for _, c := range h.Commits {
		o := operation{Span: c.Span, writes: true, value: register{c.Metadata, c.Expires}, offset: c.Offset}
		at, fetched := firstFetchedAt[commitID{c.Partition, c.Metadata}]
		switch {
		case c.Outcome == OutcomeUnknown && fetched:
			o.Return = at
		case c.Outcome == OutcomeUnknown && c.Expires:
			o.Return = linearize.Never
		case c.Outcome != OutcomeOK && !fetched:
			continue
		}
		all[c.Partition] = append(all[c.Partition], o)
	}
	for _, d := range h.Deletions {
		o := operation{Span: d.Span, writes: true, offset: -1}
		if d.Outcome == OutcomeUnknown {
			o.Return = linearize.Never
		}
		for partition := range all {
			if d.Outcome != OutcomeFailed && (d.Partition == EveryPartition || d.Partition == partition) {
				all[partition] = append(all[partition], o)
			}
		}
	}
	return all
}

// notLinearizable explains and draws one partition's operations, which porcupine has rejected.
func notLinearizable(operations []operation) *invariants.Violation {
	return &invariants.Violation{Promise: PromiseOffsetsLinearizable, Detail: describeStaleFetch(operations), Draw: func(w io.Writer) error {
		return linearize.Draw(w, register{}, operations, func(r register) string { return fmt.Sprintf("the last commit is %q", r.metadata) })
	}}
}

// describeStaleFetch looks for a fetch that returned a commit which had definitely been replaced.
func describeStaleFetch(operations []operation) string {
	writtenBy := map[string]time.Duration{"": linearize.Always}
	for _, o := range operations {
		if o.writes {
			writtenBy[o.value.metadata] = max(writtenBy[o.value.metadata], o.Return)
		}
	}
	for _, stale := range operations {
		for _, newer := range operations {
			old := stale.value.metadata
			if !stale.writes && newer.value.metadata != old && writtenBy[old] < newer.Call && newer.Return < stale.Call {
				return fmt.Sprintf("offset %d (%q) held by %v, yet a fetch %v showed the older %d (%q)",
					newer.offset, newer.value.metadata, newer.Return, stale.Span, stale.offset, old)
			}
		}
	}
	return "no order of its commits and fetches fits their times"
}
