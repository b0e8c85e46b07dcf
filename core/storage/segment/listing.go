package segment

import (
	"errors"
	"slices"
	"strings"

	"quipu/core/base/codec"
	"quipu/core/base/guard"
	"quipu/core/base/ids"
	"quipu/core/env"
)

var markSwapResumed = guard.NewMark("log: recovery finished a cleaner's swap")

// Files is what a folder holds of one segment. A snapshot alone stands for a
// segment too: that is how an empty log keeps its offset.
type Files struct {
	Base ids.Offset
	// Size is that of the .log file.
	Size                          int64
	HasLog, HasIndex, HasSnapshot bool
}

// Listing is the files in a partition's folder, by kind.
type Listing struct {
	// Segments is in order of base offset.
	Segments []Files
	// Swaps are finished replacements that are not in place yet.
	Swaps []Swap
	// Unsettled says that the [UnsettledFile] is there.
	Unsettled bool
	// leftovers are the paths of files that were never finished.
	leftovers []string
}

// List reads the names in a partition's folder. It ignores those that Quipu does not use.
func (d Dir) List() (found Listing, err error) {
	entries, err := d.FS.List(d.Path)
	if err != nil && !errors.Is(err, env.ErrNotExist) {
		return found, WrapError("listing", d.Path, err)
	}
	for _, entry := range entries {
		found.Unsettled = found.Unsettled || entry.Name == UnsettledFile
		base, suffix, ok := parseFileName(entry.Name)
		if !ok || entry.Folder {
			continue
		}
		switch {
		case suffix == LogSuffix, suffix == IndexSuffix, suffix == SnapshotSuffix:
			found.addFile(base, suffix, entry.Size)
		case suffix == cleaningSuffix, strings.HasSuffix(suffix, codec.TemporarySuffix):
			found.leftovers = append(found.leftovers, d.Join(entry.Name))
		default:
			if end, _, _ := parseFileName(strings.TrimPrefix(suffix, "-")); entry.Name == (Swap{base, end}).FileName() {
				found.Swaps = append(found.Swaps, Swap{base, end})
			}
		}
	}
	found.Segments = slices.DeleteFunc(found.Segments, func(s Files) bool {
		onlyIndex := !s.HasLog && !s.HasSnapshot
		if onlyIndex {
			found.leftovers = append(found.leftovers, d.File(s.Base, IndexSuffix))
		}
		return onlyIndex
	})
	return found, nil
}

func (l *Listing) addFile(base ids.Offset, suffix string, size int64) {
	if len(l.Segments) == 0 || l.Segments[len(l.Segments)-1].Base != base {
		l.Segments = append(l.Segments, Files{Base: base})
	}
	switch s := &l.Segments[len(l.Segments)-1]; suffix {
	case LogSuffix:
		s.HasLog, s.Size = true, size
	case IndexSuffix:
		s.HasIndex = true
	case SnapshotSuffix:
		s.HasSnapshot = true
	}
}

// CountExpired counts the first segments that lie wholly below the log start
// offset. A power cut during their deletion may have left any of their files.
func (l *Listing) CountExpired(logStart ids.Offset) (n int) {
	for i, s := range l.Segments {
		if s.Base <= logStart && s.HasSnapshot {
			n = i
		}
	}
	return n
}

// FinishInterruptedWork completes the swaps and deletions that a crash interrupted,
// removes unfinished files, and returns what the folder then holds.
func (d Dir) FinishInterruptedWork(logStart ids.Offset) (Listing, error) {
	found, err := d.List()
	if err != nil {
		return found, err
	}
	if len(found.Swaps) > 0 {
		d.Guard.Cover(markSwapResumed)
		if err := found.Swaps[0].finish(d); err != nil {
			return found, err
		}
		return d.FinishInterruptedWork(logStart)
	}
	n := found.CountExpired(logStart)
	for _, s := range found.Segments[:n] {
		found.leftovers = append(found.leftovers, d.FilesOf(s.Base)...)
	}
	found.Segments = found.Segments[n:]
	if len(found.leftovers) > 0 {
		// The snapshot that outlives the deleted segments must be durable first.
		if err := d.Sync(); err != nil {
			return found, err
		}
	}
	return found, d.RemoveDurably(found.leftovers)
}

// ListPartitions gives the path of each partition's folder within this one.
func (d Dir) ListPartitions() (map[ids.Partition]string, error) {
	entries, err := d.FS.List(d.Path)
	if err != nil && !errors.Is(err, env.ErrNotExist) {
		return nil, WrapError("listing", d.Path, err)
	}
	folders := map[ids.Partition]string{}
	for _, entry := range entries {
		if p, _, ok := ParseDirName(entry.Name); ok && entry.Folder {
			folders[p] = d.Join(entry.Name)
		}
	}
	return folders, nil
}
