package cluster

import (
	"fmt"
	"slices"
	"strings"

	"quipu/core/base/assert"
	"quipu/core/base/ids"
	"quipu/disk/simdisk"
	"quipu/invariants/disklog"
)

// The layout of a data folder, as docs/storage.md gives it.
const (
	LogsFolder     = "logs"
	setAsideFolder = LogsFolder + "/set-aside"
	offsetDigits   = 20
)

// Storage finds a partition's segments on a simulated disk, for the checkers. It goes by
// the files' names alone, and shares no code with the broker.
type Storage struct {
	disk    *simdisk.Disk
	folders map[ids.Partition]*partitionFolder
	// files is a buffer that each call of Segments reuses.
	files []simdisk.FileView
}

// partitionFolder is where a partition is on a disk. It is looked up again only once the disk's version has changed.
type partitionFolder struct {
	// path is empty until the partition has had a folder, whose name ends in suffix.
	path, suffix         string
	diskVersion, version uint64
}

// NewStorage looks at a disk that holds a node's data folder.
func NewStorage(disk *simdisk.Disk) *Storage {
	return &Storage{disk: disk, folders: map[ids.Partition]*partitionFolder{}}
}

// FolderSuffix is what follows the topic's name in the name of a partition's folder.
func FolderSuffix(p ids.Partition) string { return fmt.Sprintf("-%d-%s", p.Index, p.Topic) }

func (s *Storage) folder(p ids.Partition) *partitionFolder {
	f := s.folders[p]
	if f == nil {
		f = &partitionFolder{suffix: FolderSuffix(p)}
		s.folders[p] = f
	}
	if f.diskVersion == s.disk.Version() {
		return f
	}
	f.diskVersion = s.disk.Version()
	if f.path == "" {
		names := s.disk.Folders(LogsFolder)
		i := slices.IndexFunc(names, func(name string) bool { return strings.HasSuffix(name, f.suffix) })
		if i < 0 {
			return f
		}
		f.path = LogsFolder + "/" + names[i]
	}
	f.version = s.disk.FolderVersion(f.path)
	return f
}

// Folder is the path of the partition's folder, or "" if it has never had one.
func (s *Storage) Folder(p ids.Partition) string { return s.folder(p).path }

// Changes differs from its last value whenever the partition's files may have changed.
func (s *Storage) Changes(p ids.Partition) uint64 { return s.folder(p).version }

// Segments lists the partition's segments in order, as recovery would find them.
func (s *Storage) Segments(p ids.Partition) []disklog.Segment {
	folder := s.folder(p).path
	if folder == "" {
		return nil
	}
	s.files = s.disk.AppendFiles(s.files[:0], folder)
	segments := make([]disklog.Segment, 0, len(s.files)/3+1)
	// The log cleaner's finished .swap file replaces the segments from its base offset
	// to its end. Its name sorts before theirs.
	var replacedBelow ids.Offset
	for _, file := range s.files {
		if strings.HasSuffix(file.Name, ".index") {
			continue
		}
		base, suffix := SplitFileName(file.Name)
		segment := disklog.Segment{BaseOffset: base, Name: file.Name, Bytes: file.Bytes, Edition: file.Version}
		switch {
		case base < replacedBelow:
		case suffix == ".log":
			segments = append(segments, segment)
		case strings.HasSuffix(suffix, ".swap"):
			segments = append(segments, segment)
			replacedBelow, _ = SplitFileName(suffix[1:])
		case suffix == ".snapshot" && (len(segments) == 0 || segments[len(segments)-1].BaseOffset != base):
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

// SetAside lists the partition's segments that the node has set aside.
func (s *Storage) SetAside(p ids.Partition) (segments []disklog.Segment) {
	for _, when := range s.disk.Folders(setAsideFolder) {
		for _, name := range s.disk.Folders(setAsideFolder + "/" + when) {
			for _, file := range s.disk.Files(setAsideFolder + "/" + when + "/" + name) {
				if base, suffix := SplitFileName(file.Name); suffix == ".log" && strings.HasSuffix(name, FolderSuffix(p)) {
					segments = append(segments, disklog.Segment{BaseOffset: base, Name: file.Name, Bytes: file.Bytes})
				}
			}
		}
	}
	return segments
}

// SplitFileName gives the base offset at the start of a file's name, and the rest. A name
// that starts with none gives ids.NoOffset.
func SplitFileName(name string) (ids.Offset, string) {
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

// FlipBit inverts one bit of a file, at a position that it must have.
func (s *Storage) FlipBit(path string, position int) {
	if err := s.disk.FlipBit(path, int64(position)); err != nil {
		assert.Failf("a bit to flip is in an existing file: %v", err)
	}
}
