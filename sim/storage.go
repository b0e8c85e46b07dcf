package sim

import (
	"fmt"
	"slices"
	"strings"

	"quipu/core/base/ids"
	"quipu/disk/simdisk"
	"quipu/invariants/disklog"
	"quipu/invariants/replicas"
)

// The layout of a data folder, as docs/storage.md gives it.
const (
	logsFolder   = "logs"
	asideFolder  = logsFolder + "/set-aside"
	offsetDigits = 20
)

// storage finds a partition's segments on a simulated disk, for the checkers.
type storage struct {
	disk    *simdisk.Disk
	folders map[ids.Partition]*partitionFolder
	// files is only kept for its memory.
	files []simdisk.FileView
}

// partitionFolder is where a partition is on a disk, as of one edition of the disk.
type partitionFolder struct {
	// path is empty until the partition has had a folder, whose name ends in suffix.
	path, suffix     string
	edition, changes uint64
}

func newStorage(disk *simdisk.Disk) *storage {
	return &storage{disk: disk, folders: map[ids.Partition]*partitionFolder{}}
}

func folderSuffix(p ids.Partition) string { return fmt.Sprintf("-%d-%s", p.Index, p.Topic) }

func (s *storage) folder(p ids.Partition) *partitionFolder {
	f := s.folders[p]
	if f == nil {
		f = &partitionFolder{suffix: folderSuffix(p)}
		s.folders[p] = f
	}
	if f.edition == s.disk.Version() {
		return f
	}
	f.edition = s.disk.Version()
	if f.path == "" {
		names := s.disk.Folders(logsFolder)
		i := slices.IndexFunc(names, func(name string) bool { return strings.HasSuffix(name, f.suffix) })
		if i < 0 {
			return f
		}
		f.path = logsFolder + "/" + names[i]
	}
	f.changes = s.disk.FolderVersion(f.path)
	return f
}

func (s *storage) Changes(p ids.Partition) uint64 { return s.folder(p).changes }

func (s *storage) Segments(p ids.Partition) []disklog.Segment {
	folder := s.folder(p).path
	if folder == "" {
		return nil
	}
	s.files = s.disk.AppendFiles(s.files[:0], folder)
	segments := make([]disklog.Segment, 0, len(s.files)/3+1)
	// A cleaner's finished output stands in for the segments from its base to its
	// end. Its name sorts before theirs.
	var replacedBelow ids.Offset
	for _, file := range s.files {
		if strings.HasSuffix(file.Name, ".index") {
			continue
		}
		base, kind := splitOffset(file.Name)
		segment := disklog.Segment{BaseOffset: base, Name: file.Name, Bytes: file.Bytes, Edition: file.Version}
		switch {
		case base < replacedBelow:
		case kind == ".log":
			segments = append(segments, segment)
		case strings.HasSuffix(kind, ".swap"):
			segments = append(segments, segment)
			replacedBelow, _ = splitOffset(kind[1:])
		case kind == ".snapshot" && (len(segments) == 0 || segments[len(segments)-1].BaseOffset != base):
			// A segment with no batch yet has only its snapshot.
			segment.Bytes = nil
			segments = append(segments, segment)
		}
	}
	// A segment that is being deleted loses its snapshot last. Its records are gone
	// already, so the log starts after it, and retention must answer for that.
	for len(segments) > 1 && strings.HasSuffix(segments[0].Name, ".snapshot") {
		segments = segments[1:]
	}
	return segments
}

func (s *storage) SetAside(p ids.Partition) (segments []disklog.Segment) {
	for _, time := range s.disk.Folders(asideFolder) {
		for _, name := range s.disk.Folders(asideFolder + "/" + time) {
			for _, file := range s.disk.Files(asideFolder + "/" + time + "/" + name) {
				if base, kind := splitOffset(file.Name); kind == ".log" && strings.HasSuffix(name, folderSuffix(p)) {
					segments = append(segments, disklog.Segment{BaseOffset: base, Name: file.Name, Bytes: file.Bytes})
				}
			}
		}
	}
	return segments
}

// splitOffset parts the offset at the start of a name from the rest.
func splitOffset(name string) (ids.Offset, string) {
	if len(name) < offsetDigits {
		return ids.NoOffset, ""
	}
	var offset ids.Offset
	for _, digit := range []byte(name[:offsetDigits]) { // After every write, strconv is too slow.
		if digit < '0' || digit > '9' {
			return ids.NoOffset, ""
		}
		offset = 10*offset + ids.Offset(digit-'0')
	}
	return offset, name[offsetDigits:]
}

// partitionAt finds the partition whose folder is, or holds, the path.
func partitionAt(path string, all []replicas.PartitionState) (ids.Partition, bool) {
	i := slices.IndexFunc(all, func(p replicas.PartitionState) bool { return strings.Contains(path, folderSuffix(p.ID)) })
	if i < 0 {
		return ids.Partition{}, false
	}
	return all[i].ID, true
}
