package invariants

import "quipu/core/base/ids"

// EpochRange is a run of batches of one leader epoch, from one offset to before
// another. Compaction may have left holes in it.
type EpochRange struct {
	Epoch ids.LeaderEpoch `json:"epoch"`
	From  ids.Offset      `json:"from"`
	To    ids.Offset      `json:"to"`
	// Torn says that bytes follow which are no sound batch.
	Torn bool `json:"torn,omitempty"`
}

// Outliner sums up one replica's files, for people to look at. It checks nothing,
// and parses a batch once unless its file changes other than by growing. The zero
// value is ready for use.
type Outliner struct {
	changes uint64
	files   map[string]*outlinedFile
	outline []EpochRange
}

type outlinedFile struct {
	readFile
	stretches []EpochRange
}

// Outline gives what the partition's files hold now. It never changes a result that it has given.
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
			f = &outlinedFile{readFile: readFile{edition: segment.Edition}}
		}
		o.files[segment.Name] = f
		for b, ok := parseBatch(segment.Bytes[f.position:]); ok; b, ok = parseBatch(segment.Bytes[f.position:]) {
			f.stretches, f.position = stretched(f.stretches, EpochRange{Epoch: b.epoch, From: b.base, To: b.next}), f.position+b.size
		}
		for _, s := range f.stretches {
			o.outline = stretched(o.outline, s)
		}
		if f.position < len(segment.Bytes) {
			if len(f.stretches) == 0 {
				o.outline = append(o.outline, EpochRange{Epoch: ids.NoEpoch, From: segment.BaseOffset, To: segment.BaseOffset})
			}
			o.outline[len(o.outline)-1].Torn = true
		}
	}
	return o.outline
}

func stretched(all []EpochRange, next EpochRange) []EpochRange {
	if last := len(all) - 1; last >= 0 && all[last].Epoch == next.Epoch && !all[last].Torn {
		all[last].To = next.To
		return all
	}
	return append(all, next)
}
