package disklog

import (
	"bytes"
	"slices"

	"quipu/core/base/ids"
)

// Partition is what a [Reader] must know of the partition that it reads.
type Partition struct {
	ID ids.Partition
	// LogStartOffset has the reader ignore the segments that lie wholly below it.
	LogStartOffset ids.Offset
	// Compacted allows gaps between batches, and has their records decoded into Cache.
	Compacted bool
	// Imported allows gaps between the batches of a file.
	Imported bool
	Cache    ContentsCache
}

// Reader follows one replica's files. It holds their batches up to the first damage or
// gap. The zero value is ready for use.
type Reader struct {
	Batches []Batch
	// The files cover the offsets [StartOffset, EndOffset).
	StartOffset, EndOffset ids.Offset

	// files are those read so far. Reading goes on in the last of them.
	files   []fileProgress
	changes uint64
	flips   []bitFlip
}

// fileProgress is how many bytes of which edition of a file have been parsed.
type fileProgress struct {
	edition  uint64
	position int
}

// bitFlip is a batch before and after a fault inverted one of its bits.
type bitFlip struct{ original, damaged []byte }

// Refresh reads what is new in the files. It reports whether it had to start over, because
// a file was truncated, replaced or deleted. Earlier conclusions about Batches are then void.
func (r *Reader) Refresh(storage Storage, p Partition) (startedOver bool) {
	changes := storage.Changes(p.ID)
	if changes == r.changes {
		return false
	}
	segments := storage.Segments(p.ID)
	// A power cut can bring back any of the files that retention has deleted.
	for len(segments) > 1 && segments[1].BaseOffset <= p.LogStartOffset {
		segments = segments[1:]
	}
	if startedOver = !r.filesOnlyGrew(segments); startedOver {
		*r = Reader{flips: r.flips}
	}
	r.changes = changes
	for i := max(len(r.files)-1, 0); i < len(segments); i++ {
		if i == len(r.files) && !r.addSegment(segments[i], p) || !r.readNewBatches(&r.files[i], segments[i].Bytes, p) {
			break
		}
	}
	return startedOver
}

func (r *Reader) filesOnlyGrew(segments []Segment) bool {
	for i, f := range r.files {
		if i >= len(segments) || segments[i].Edition != f.edition {
			return false
		}
		if i < len(r.files)-1 && len(segments[i].Bytes) != f.position {
			return false
		}
	}
	return true
}

// addSegment goes on to the next file. It reports false if there is a gap before that.
func (r *Reader) addSegment(s Segment, p Partition) bool {
	if len(r.files) == 0 {
		r.StartOffset = s.BaseOffset
	} else if s.BaseOffset > r.EndOffset && !p.Compacted {
		return false
	}
	r.files, r.EndOffset = append(r.files, fileProgress{edition: s.Edition}), max(r.EndOffset, s.BaseOffset)
	return true
}

// readNewBatches parses the rest of a file, and reports whether it got to the end.
func (r *Reader) readNewBatches(f *fileProgress, file []byte, p Partition) bool {
	for f.position < len(file) {
		rest := file[f.position:]
		b, ok := parseBatch(rest)
		if !ok {
			rest = r.undoBitFlip(rest)
			b, ok = parseBatch(rest)
		}
		if !ok || b.BaseOffset < r.EndOffset || b.BaseOffset > r.EndOffset && !p.Compacted && !p.Imported {
			return false
		}
		if p.Compacted {
			b.Contents = p.Cache.decode(b, rest[:b.Size])
		}
		r.Batches, r.EndOffset = append(r.Batches, b), b.NextOffset
		f.position += b.Size
	}
	return true
}

// AddBitFlip has the reader go on seeing a batch as it was before a fault damaged it.
// Otherwise a checker would blame the broker for the fault.
func (r *Reader) AddBitFlip(original, damaged []byte) {
	r.flips = append(r.flips, bitFlip{original: original, damaged: damaged})
}

// HasBitFlip reports whether the files still hold a batch that was given to AddBitFlip.
func (r *Reader) HasBitFlip(storage Storage, id ids.Partition) bool {
	return slices.ContainsFunc(r.flips, func(f bitFlip) bool {
		return slices.ContainsFunc(storage.Segments(id), func(s Segment) bool { return bytes.Contains(s.Stored(), f.damaged) })
	})
}

// undoBitFlip returns the original of the damaged batch at the start of rest, or nil.
func (r *Reader) undoBitFlip(rest []byte) []byte {
	for _, f := range r.flips {
		if bytes.HasPrefix(rest, f.damaged) {
			return f.original
		}
	}
	return nil
}
