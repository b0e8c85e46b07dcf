package log

import (
	"errors"
	"slices"
	"strings"

	"quipu/core/base/codec"
	"quipu/core/base/ids"
	"quipu/core/env"
)

// stored is what a folder holds of one segment. A snapshot alone stands for a
// segment too: that is how an empty log keeps its offset.
type stored struct {
	base                          ids.Offset
	size                          int64
	hasLog, hasIndex, hasSnapshot bool
}

// listing is a folder's files, by kind.
type listing struct {
	segments []stored
	// swaps are the cleaner's finished outputs that are not in place yet.
	swaps []swap
	// leftovers are the paths of files that were never finished.
	leftovers []string
	unsettled bool
}

// list reads the folder's names. It leaves out those that are not ours.
func (f folder) list() (found listing, err error) {
	entries, err := f.fs.List(f.path)
	if err != nil && !errors.Is(err, env.ErrNotExist) {
		return found, describe("listing", f.path, err)
	}
	for _, entry := range entries {
		found.unsettled = found.unsettled || entry.Name == unsettledFile
		base, suffix, ok := parseFileName(entry.Name)
		if !ok || entry.Folder {
			continue
		}
		switch {
		case suffix == logSuffix, suffix == indexSuffix, suffix == snapshotSuffix:
			found.note(base, suffix, entry.Size)
		case suffix == cleaningSuffix, strings.HasSuffix(suffix, codec.TemporarySuffix):
			found.leftovers = append(found.leftovers, f.join(entry.Name))
		default:
			if end, _, _ := parseFileName(strings.TrimPrefix(suffix, "-")); entry.Name == (swap{base, end}).name() {
				found.swaps = append(found.swaps, swap{base, end})
			}
		}
	}
	found.segments = slices.DeleteFunc(found.segments, func(s stored) bool {
		orphan := !s.hasLog && !s.hasSnapshot
		if orphan {
			found.leftovers = append(found.leftovers, f.file(s.base, indexSuffix))
		}
		return orphan
	})
	return found, nil
}

func (l *listing) note(base ids.Offset, suffix string, size int64) {
	if len(l.segments) == 0 || l.segments[len(l.segments)-1].base != base {
		l.segments = append(l.segments, stored{base: base})
	}
	switch s := &l.segments[len(l.segments)-1]; suffix {
	case logSuffix:
		s.hasLog, s.size = true, size
	case indexSuffix:
		s.hasIndex = true
	case snapshotSuffix:
		s.hasSnapshot = true
	}
}

// expired counts the first segments that lie wholly before the log's start. A
// power cut during their deletion may have left any of their files.
func (l *listing) expired(start ids.Offset) (n int) {
	for i, s := range l.segments {
		if s.base <= start && s.hasSnapshot {
			n = i
		}
	}
	return n
}

// resume finishes what a crash interrupted, and returns what the folder then holds.
func (f folder) resume(start ids.Offset) (listing, error) {
	found, err := f.list()
	if err != nil {
		return found, err
	}
	if len(found.swaps) > 0 {
		f.guard.Reach(markSwapResumed)
		if err := found.swaps[0].finish(f); err != nil {
			return found, err
		}
		return f.resume(start)
	}
	n := found.expired(start)
	for _, s := range found.segments[:n] {
		found.leftovers = append(found.leftovers, f.filesOf(s.base)...)
	}
	found.segments = found.segments[n:]
	if len(found.leftovers) > 0 {
		// The snapshot that outlives the deleted segments must be durable first.
		if err := f.sync(); err != nil {
			return found, err
		}
	}
	return found, f.removeDurably(found.leftovers)
}

// swap names a cleaned segment that replaces all those from base up to end.
type swap struct{ base, end ids.Offset }

func (s swap) name() string { return fileName(s.base, "-"+fileName(s.end, swapSuffix)) }

// finish puts the swap file in place. Once that file's name is durable the swap
// has happened, and these steps can be repeated until they are all done.
func (s swap) finish(f folder) error {
	if err := f.sync(); err != nil {
		return err
	}
	found, err := f.list()
	if err != nil {
		return err
	}
	replaced := []string{f.file(s.base, indexSuffix)}
	for _, old := range found.segments {
		if old.base > s.base && old.base < s.end {
			replaced = append(replaced, f.filesOf(old.base)...)
		}
	}
	if err := f.removeDurably(replaced); err != nil {
		return err
	}
	if err := f.fs.Rename(f.join(s.name()), f.file(s.base, logSuffix)); err != nil {
		return describe("renaming", f.join(s.name()), err)
	}
	return f.sync()
}
