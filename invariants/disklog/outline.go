package disklog

import "quipu/core/base/ids"

// EpochRange is the offsets [From, To) of a log, all of one leader epoch. Compaction may have left gaps in it.
type EpochRange struct {
	Epoch ids.LeaderEpoch `json:"epoch"`
	From  ids.Offset      `json:"from"`
	To    ids.Offset      `json:"to"`
	// Torn says that the range is followed by bytes that are no valid batch.
	Torn bool `json:"torn,omitempty"`
}

// Outliner sums up one replica's files for the pictures in a report. Unlike a [Reader] it
// goes on past damage, and no verdict depends on it. The zero value is ready for use.
type Outliner struct {
	changes uint64
	files   map[string]*outlinedFile
	outline []EpochRange
}

type outlinedFile struct {
	fileProgress
	ranges []EpochRange
}

// Outline returns what the partition's files hold now. It never changes a slice that it has returned.
func (o *Outliner) Outline(storage Storage, p ids.Partition) []EpochRange {
	changes := storage.Changes(p)
	if changes == o.changes {
		return o.outline
	}
	known := o.files
	o.changes, o.files, o.outline = changes, map[string]*outlinedFile{}, nil
	for _, segment := range storage.Segments(p) {
		f := known[segment.Name]
		if f == nil || f.edition != segment.Edition || f.position > len(segment.Bytes) {
			f = &outlinedFile{fileProgress: fileProgress{edition: segment.Edition}}
		}
		o.files[segment.Name] = f
		for _, b := range Batches(segment.Bytes[f.position:]) {
			f.ranges = appendRange(f.ranges, EpochRange{Epoch: b.LeaderEpoch, From: b.BaseOffset, To: b.NextOffset})
			f.position += b.Size
		}
		for _, r := range f.ranges {
			o.outline = appendRange(o.outline, r)
		}
		if f.position < len(segment.Bytes) {
			if len(f.ranges) == 0 {
				o.outline = append(o.outline, EpochRange{Epoch: ids.NoEpoch, From: segment.BaseOffset, To: segment.BaseOffset})
			}
			o.outline[len(o.outline)-1].Torn = true
		}
	}
	return o.outline
}

// appendRange merges next into the last range if that has the same epoch.
func appendRange(all []EpochRange, next EpochRange) []EpochRange {
	if last := len(all) - 1; last >= 0 && all[last].Epoch == next.Epoch && !all[last].Torn {
		all[last].To = next.To
		return all
	}
	return append(all, next)
}
