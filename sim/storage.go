package sim

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

	"quipu/core/ids"
	"quipu/disk/simdisk"
	"quipu/invariants"
)

// The layout of a data folder, as docs/storage.md gives it.
const (
	logsFolder   = "logs"
	offsetDigits = 20
)

// storage finds a partition's segments on a simulated disk, for the checkers.
type storage struct {
	disk *simdisk.Disk
	// folders remembers the path of each partition's folder, once it has had one.
	folders map[ids.Partition]string
	// listed is the state of the logs folder when a partition was last missed in it.
	listed map[ids.Partition]uint64
}

func newStorage(disk *simdisk.Disk) *storage {
	return &storage{disk: disk, folders: map[ids.Partition]string{}, listed: map[ids.Partition]uint64{}}
}

func folderSuffix(p ids.Partition) string { return fmt.Sprintf("-%d-%s", p.Index, p.Topic) }

func (s *storage) folder(p ids.Partition) (string, bool) {
	if s.folders[p] == "" && s.listed[p] != s.disk.Changes(logsFolder) {
		s.listed[p] = s.disk.Changes(logsFolder)
		suffix := folderSuffix(p)
		for _, name := range s.disk.Folders(logsFolder) {
			if strings.HasSuffix(name, suffix) {
				s.folders[p] = logsFolder + "/" + name
			}
		}
	}
	return s.folders[p], s.folders[p] != ""
}

func (s *storage) Changes(p ids.Partition) uint64 {
	if folder, ok := s.folder(p); ok {
		return s.disk.Changes(folder)
	}
	return 0
}

func (s *storage) Segments(p ids.Partition) (segments []invariants.Segment) {
	folder, ok := s.folder(p)
	if !ok {
		return nil
	}
	// A cleaner's finished output stands in for the segments from its base to its
	// end. Its name sorts before theirs.
	var replacedBelow ids.Offset
	for _, file := range s.disk.Files(folder) {
		base, kind := splitOffset(file.Name)
		segment := invariants.Segment{Base: base, Name: file.Name, Bytes: file.Bytes, Edition: file.Edition}
		switch {
		case base < replacedBelow:
		case kind == ".log":
			segments = append(segments, segment)
		case strings.HasSuffix(kind, ".swap"):
			segments = append(segments, segment)
			replacedBelow, _ = splitOffset(kind[1:])
		case kind == ".snapshot" && (len(segments) == 0 || segments[len(segments)-1].Base != base):
			// A segment with no batch yet has only its snapshot.
			segment.Bytes = nil
			segments = append(segments, segment)
		}
	}
	return segments
}

// splitOffset parts the offset at the start of a name from the rest.
func splitOffset(name string) (ids.Offset, string) {
	offset, err := strconv.ParseInt(name[:min(offsetDigits, len(name))], 10, 64)
	if err != nil || len(name) < offsetDigits {
		return ids.NoOffset, ""
	}
	return ids.Offset(offset), name[offsetDigits:]
}

// partitionAt finds the partition whose folder is, or holds, the path.
func partitionAt(path string, all []invariants.PartitionState) (ids.Partition, bool) {
	i := slices.IndexFunc(all, func(p invariants.PartitionState) bool { return strings.Contains(path, folderSuffix(p.ID)) })
	if i < 0 {
		return ids.Partition{}, false
	}
	return all[i].ID, true
}
