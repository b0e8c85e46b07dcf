package cluster

import (
	"fmt"
	"path"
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
	WriteAheadFile = LogsFolder + "/write-ahead-log"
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
	// writeAhead is as of that version of the folder of logs.
	writeAhead        disklog.WriteAhead
	writeAheadVersion uint64
}

// partitionFolder is where a partition is on a disk. It is looked up again only once the disk's version has changed.
type partitionFolder struct {
	// path is empty until the partition has had a folder, whose name ends in suffix.
	path, suffix         string
	diskVersion, version uint64
	// replayed is nil unless the write-ahead log holds something that the segments lack. A node writes to
	// the segment first, so that can only begin when the disk's count of losses has risen past this one.
	replayed []disklog.Segment
	losses   int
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
		f = &partitionFolder{suffix: FolderSuffix(p), losses: -1}
		s.folders[p] = f
	}
	if f.diskVersion == s.disk.Version() {
		return f
	}
	f.diskVersion = s.disk.Version()
	if f.path == "" || s.disk.FolderVersion(f.path) == 0 { // One that is made again may have another name before its suffix.
		names := s.disk.Folders(LogsFolder)
		i := slices.IndexFunc(names, func(name string) bool { return strings.HasSuffix(name, f.suffix) })
		if i >= 0 {
			f.path = LogsFolder + "/" + names[i]
		}
	}
	if f.version = 0; f.path != "" {
		f.version = s.disk.FolderVersion(f.path)
	}
	if f.replayed != nil || f.losses != s.disk.Losses() {
		version := max(f.version, s.disk.FolderVersion(LogsFolder)) | 1<<63 // no file or folder has it
		if f.losses, f.replayed = s.disk.Losses(), disklog.Replay(s.listSegments(f.path), s.WriteAhead().Writes[p], version); f.replayed != nil {
			f.version = version
		}
	}
	return f
}

// File gives the bytes of a file, or nil.
func (s *Storage) File(name string) []byte {
	for _, file := range s.disk.Files(path.Dir(name)) {
		if file.Name == path.Base(name) {
			return file.Bytes
		}
	}
	return nil
}

// WriteAhead is what a start of the node would replay now.
func (s *Storage) WriteAhead() disklog.WriteAhead {
	if version := s.disk.FolderVersion(LogsFolder); version != s.writeAheadVersion {
		s.writeAheadVersion = version
		s.writeAhead = disklog.ReadWriteAhead(s.File(WriteAheadFile), s.File(LogsFolder+"/checkpoint"), s.File(LogsFolder+"/checkpoint.copy"))
	}
	return s.writeAhead
}

// Folder is the path of the partition's folder, or "" if it has never had one.
func (s *Storage) Folder(p ids.Partition) string { return s.folder(p).path }

// Changes differs from its last value whenever the partition's files may have changed.
func (s *Storage) Changes(p ids.Partition) uint64 { return s.folder(p).version }

// Segments lists the partition's segments in order, as recovery would find them once the write-ahead log is replayed.
func (s *Storage) Segments(p ids.Partition) []disklog.Segment {
	f := s.folder(p)
	if f.replayed != nil {
		return f.replayed
	}
	return s.listSegments(f.path)
}

// StoredSegments is Segments without the write-ahead log: the files as they are.
func (s *Storage) StoredSegments(p ids.Partition) []disklog.Segment {
	return s.listSegments(s.folder(p).path)
}

func (s *Storage) listSegments(folder string) []disklog.Segment {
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
