package raftlog

import (
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"path"

	pb "go.etcd.io/raft/v3/raftpb"
	"google.golang.org/protobuf/proto"

	"quipu/core/base/assert"
	"quipu/core/base/codec"
	"quipu/core/env"
)

// ErrDamaged says that a part of the log which had been synced is corrupt or missing.
var ErrDamaged = errors.New("damaged")

// A frame's header is the length of its body (4 bytes), the synced length of the file when it was written (8),
// a checksum of the body (4), and a checksum of the header (4). The last is seeded with the frame's position,
// so that a copy of a frame elsewhere, as inside an entry, is not taken for one.
const headerSize = 20

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

func headerChecksum(header []byte, position int64) uint32 {
	return crc32.Update(uint32(position)+1, castagnoli, header[:headerSize-crc32.Size])
}

// appendFrame adds a frame to bytes that will be written at start.
func appendFrame(frames []byte, start, synced int64, body []byte) []byte {
	at := len(frames)
	frames = binary.BigEndian.AppendUint32(frames, uint32(len(body)))
	frames = binary.BigEndian.AppendUint64(frames, uint64(synced))
	frames = binary.BigEndian.AppendUint32(frames, crc32.Checksum(body, castagnoli))
	frames = binary.BigEndian.AppendUint32(frames, headerChecksum(frames[at:], start+int64(at)))
	return append(frames, body...)
}

// frameAt decodes the frame at a position in a file's content. ok is false if no valid frame is there.
func frameAt(content []byte, position int) (body []byte, synced int64, ok bool) {
	rest := content[position:]
	if len(rest) < headerSize || binary.BigEndian.Uint32(rest[16:]) != headerChecksum(rest, int64(position)) {
		return nil, 0, false
	}
	length := int(binary.BigEndian.Uint32(rest))
	if length > len(rest)-headerSize {
		return nil, 0, false
	}
	body = rest[headerSize : headerSize+length]
	return body, int64(binary.BigEndian.Uint64(rest[4:])), binary.BigEndian.Uint32(rest[12:]) == crc32.Checksum(body, castagnoli)
}

// parseFrames gives the writes that a file holds. It drops a torn tail, and returns ErrDamaged if the first bad
// frame is one that had been synced.
func parseFrames(content []byte) ([]*pb.Message, error) {
	var writes []*pb.Message
	position := 0
	for {
		body, _, ok := frameAt(content, position)
		if !ok {
			break
		}
		write := new(pb.Message)
		if err := proto.Unmarshal(body, write); err != nil {
			return nil, fmt.Errorf("%w at byte %d: %w", ErrDamaged, position, err)
		}
		writes = append(writes, write)
		position += headerSize + len(body)
	}
	wasSynced := position == 0 // a file gets its name only after its first frame is synced
	for later := position; later < len(content) && !wasSynced; later++ {
		_, synced, ok := frameAt(content, later)
		wasSynced = ok && synced > int64(position)
	}
	if wasSynced {
		return nil, fmt.Errorf("%w at byte %d", ErrDamaged, position)
	}
	return writes, nil
}

func encodeWrite(write *pb.Message) []byte {
	body, err := proto.Marshal(write)
	if err != nil {
		assert.Failf("a write to the Raft log cannot be encoded: %v", err)
	}
	return body
}

// logFile is the open file. Only the running job may touch it, if there is one.
type logFile struct {
	env.File
	end, synced int64
}

// errDiskFull is a full disk, met at a step that can safely be retried. A failed fsync never can be: the kernel
// may have dropped the dirty pages.
var errDiskFull = errors.New("make room and try again")

func retriable(err error) error {
	if errors.Is(err, env.ErrNoSpace) {
		return fmt.Errorf("%w: %w", err, errDiskFull)
	}
	return err
}

// createLogFile atomically replaces the named file with one that holds a single write.
func createLogFile(fs env.FS, name string, write *pb.Message) (*logFile, error) {
	temporary := name + codec.TemporarySuffix
	if err := fs.Remove(temporary); err != nil && !errors.Is(err, env.ErrNotExist) {
		return nil, err
	}
	created, err := fs.Create(temporary)
	if err != nil {
		return nil, retriable(err)
	}
	f := &logFile{File: created}
	if err = f.append([]*pb.Message{write}); err == nil {
		err = fs.Rename(temporary, name)
	}
	if err == nil {
		err = fs.SyncFolder(path.Dir(name))
	}
	if err != nil {
		f.Release()
		_ = fs.Remove(temporary) // to give its room back; the next try removes it anyway
		return nil, err
	}
	return f, nil
}

// replace is createLogFile for a file that is open. On an error, f stays the old file.
func (f *logFile) replace(fs env.FS, name string, write *pb.Message) error {
	created, err := createLogFile(fs, name, write)
	if err == nil {
		f.Release()
		*f = *created
	}
	return err
}

// append writes a frame for each write, and syncs them.
func (f *logFile) append(writes []*pb.Message) error {
	var frames []byte
	for _, write := range writes {
		frames = appendFrame(frames, f.end, f.synced, encodeWrite(write))
	}
	if err := f.WriteAt(f.end, frames); err != nil {
		return retriable(err)
	}
	if err := f.Sync(); err != nil {
		return err
	}
	f.end += int64(len(frames))
	f.synced = f.end
	// An empty frame records that fsync, so that later damage to these writes is not taken for a torn tail. It
	// need not be synced, or even fit on the disk: the next append records the same.
	err := f.WriteAt(f.end, appendFrame(nil, f.end, f.synced, nil))
	if err == nil {
		f.end += headerSize
	} else if errors.Is(err, env.ErrNoSpace) {
		return nil
	}
	return err
}
