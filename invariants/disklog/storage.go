package disklog

import "quipu/core/base/ids"

// Storage lets a checker read a node's disk, whether or not the node is running.
type Storage interface {
	// Changes is a counter that has a new value whenever Segments may return something new.
	Changes(ids.Partition) uint64
	// Segments returns a partition's segment files, in order of their names, as replay of the write-ahead log would leave them.
	Segments(ids.Partition) []Segment
	// SetAside returns the segment files of a partition that the node has set aside.
	SetAside(ids.Partition) []Segment
}

// Segment is one file of record batches.
type Segment struct {
	Name string
	// BaseOffset is the offset in the file's name.
	BaseOffset ids.Offset
	Bytes      []byte
	// Edition stays the same for as long as the file only grows.
	Edition uint64

	// replayed says that Bytes has what only the write-ahead log holds, and stored is then the file's own content.
	replayed bool
	stored   []byte
}

// Stored is the bytes of the file itself, without the write-ahead log's.
func (s Segment) Stored() []byte {
	if s.replayed {
		return s.stored
	}
	return s.Bytes
}

// HasHole reports whether some segment ends before the next one begins. A broker's recovery
// stops at such a hole, even if the offsets in it had been compacted away or had expired.
func HasHole(segments []Segment) bool {
	for i := 1; i < len(segments); i++ {
		end := segments[i-1].BaseOffset
		for _, b := range Batches(segments[i-1].Bytes) {
			end = b.NextOffset
		}
		if end < segments[i].BaseOffset {
			return true
		}
	}
	return false
}
