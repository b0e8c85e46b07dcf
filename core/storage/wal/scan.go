package wal

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"hash/crc32"

	"quipu/core/base/guard"
	"quipu/core/base/ids"
	"quipu/core/env"
	"quipu/core/storage/segment"
)

// framesCarryTheirLap: a block names its LSN, and so the lap of the ring that wrote it. What an
// earlier lap left has a right CRC too. It would be replayed, or taken for proof that the log went on.
var framesCarryTheirLap = guard.NewRule(42, "frames-carry-their-lap", "cockroachdb/pebble#580")

// replayKnowsTheReplica: replay skips the frames that the checkpoint says are released. They stay in
// the ring for as long as an older frame of any other partition does, and would bring back what a
// truncation, retention, compaction or a deletion has removed, on top of what has taken its place.
var replayKnowsTheReplica = guard.NewRule(43, "replay-knows-the-replica", "scylladb/scylladb#16752")

// oneSyncTearsAnywhere: only a later block proves that a bad one had been synced. A power cut keeps any
// of the last block's sectors, so sound bytes in it prove nothing. A node that took them for proof of damage would refuse to start.
var oneSyncTearsAnywhere = guard.NewRule(44, "one-sync-tears-anywhere", "etcd-io/etcd#5230")

// SyncWhatWasReplayed is the rule that a frame stays live after its replay, until the segment is synced, and that a
// block which a dead process left unsynced is synced before it counts. Until then they are only in the page cache.
var SyncWhatWasReplayed = guard.NewRule(45, "sync-what-was-replayed", "apache/kafka#8812")

var (
	markTornBlock  = guard.NewMark("log: the write-ahead log ends in a torn block")
	markConfirmed  = guard.NewMark("log: the last block of the write-ahead log is written again")
	markVouchedFor = guard.NewMark("log: a later block shows that the write-ahead log is damaged")
)

// Found is a write-ahead log as a scan finds it.
type Found struct {
	Contents
	// Lost says how blocks that were synced are known to be gone, if they are. Any of the node's logs may then lack its end.
	Lost string
	// Torn is the last block, if that is there in part and was not known to be synced.
	Torn []byte
}

// Scan opens the write-ahead log that a checkpoint describes, and shows visit each live frame, whose
// batches are valid only during the call. It changes nothing. The caller must close the result, unless there is an error.
func Scan(root segment.Dir, saved State, visit func(*Frame)) (Found, error) {
	if saved.Capacity == 0 {
		return Found{}, nil
	}
	file, err := root.FS.Open(root.Join(FileName))
	if errors.Is(err, env.ErrNotExist) {
		return Found{Lost: "it is missing"}, nil
	} else if err != nil {
		return Found{}, segment.WrapError("opening", root.Join(FileName), err)
	}
	s := scanner{guard: root.Guard, saved: saved, visit: visit, liveFrom: make(map[ids.Partition]LSN, len(saved.Live))}
	s.Contents = Contents{File: newFile(file, saved.ID, saved.Capacity), live: map[ids.Partition][]Ref{}, end: saved.Start, synced: max(saved.Start, saved.Synced)}
	for _, live := range saved.Live {
		s.liveFrom[live.Partition] = live.From
	}
	if err := s.run(); err != nil {
		file.Release()
		return Found{}, err
	}
	s.settled = s.end
	return s.Found, nil
}

type scanner struct {
	Found
	guard    *guard.Guard
	saved    State
	liveFrom map[ids.Partition]LSN
	visit    func(*Frame)
	// buffer holds the ring from bufferAt on.
	buffer   []byte
	bufferAt LSN
}

func (s *scanner) run() (err error) {
	if s.fileSize, err = s.file.Size(); err != nil {
		return segment.WrapError("reading", Path, err)
	}
	header, err := readHeader(s.file)
	if err != nil {
		return err
	}
	if header.ID != s.id {
		s.Lost = "it is empty, or is not the one that the checkpoint names"
	}
	for {
		block, sound, err := s.readBlock(s.end)
		if err != nil {
			return err
		}
		if sound {
			s.visitFrames(block)
			s.end += LSN(len(block))
			continue
		}
		bad := bytes.Clone(block)
		next, err := s.findLaterBlock()
		if err != nil || next == 0 {
			return cmp.Or(err, s.judgeEnd(bad))
		}
		s.guard.Cover(markVouchedFor)
		s.Lost, s.end = "it is damaged at "+s.describe(s.end), next
	}
}

// judgeEnd decides what it means that no sound block follows. bad is nil unless a block's header is there.
func (s *scanner) judgeEnd(bad []byte) error {
	switch {
	case s.end < s.saved.Synced:
		s.Lost = fmt.Sprintf("it is damaged, cut short or an older copy: it ends at %s, but %d more bytes were synced", s.describe(s.end), s.saved.Synced-s.end)
	case bad != nil && s.guard.DisabledBySimulator(oneSyncTearsAnywhere):
		return fmt.Errorf("%s is damaged at %s", Path, s.describe(s.end))
	case bad != nil:
		s.guard.Cover(markTornBlock)
		s.Torn = bad
	}
	return nil
}

func (s *scanner) describe(at LSN) string {
	position, _ := s.place(at, 0)
	return fmt.Sprint("byte ", position)
}

// peek returns bytes of the ring, which stay valid until the next call.
func (s *scanner) peek(at LSN, size int) ([]byte, error) {
	if at < s.bufferAt || int(at-s.bufferAt)+size > len(s.buffer) {
		want := max(size, int(min(segment.LongRead, s.fileSize)))
		if want > cap(s.buffer) {
			s.buffer = make([]byte, want)
		}
		s.buffer, s.bufferAt = s.buffer[:want], at
		if err := s.read(at, s.buffer); err != nil {
			return nil, err
		}
	}
	return s.buffer[at-s.bufferAt:][:size], nil
}

func (s *scanner) namesLSN(header []byte, at LSN) bool {
	named := LSN(bigEndian.Uint64(header))
	return named == at || named > 0 && int64(at-named)%s.capacity == 0 && s.guard.DisabledBySimulator(framesCarryTheirLap)
}

// blockSize gives the size in a sound header of the block at an LSN, or 0.
func (s *scanner) blockSize(header []byte, at LSN) int {
	size := int(bigEndian.Uint32(header[8:]))
	if !s.namesLSN(header, at) || bigEndian.Uint32(header[20:]) != s.headerCRC(header) ||
		size < blockHeaderBytes || size > maxBlockBytes || int64(at-s.saved.Start)+int64(size) > s.capacity {
		return 0
	}
	return size
}

// readBlock gives the block at an LSN, or nil if not even its header is there.
func (s *scanner) readBlock(at LSN) (block []byte, sound bool, err error) {
	header, err := s.peek(at, blockHeaderBytes)
	if err != nil {
		return nil, false, err
	}
	size := s.blockSize(header, at)
	if size == 0 {
		return nil, false, nil
	}
	if block, err = s.peek(at, size); err != nil {
		return nil, false, err
	}
	return block, crc32.Checksum(block[blockHeaderBytes:], castagnoli) == bigEndian.Uint32(block[12:]), nil
}

// findLaterBlock gives the LSN of the next block with a sound header, or 0. A block is written
// only after the one before it is synced, so it vouches for that one.
func (s *scanner) findLaterBlock() (LSN, error) {
	limit := min(max(s.end, s.saved.Synced)+maxBlockBytes, s.saved.Start+LSN(s.capacity))
	for at := s.end + alignment; at <= limit; at += alignment {
		position, fits := s.place(at, int(min(limit+alignment-at, segment.LongRead)))
		if position >= s.fileSize {
			at += LSN(fits - alignment)
			continue
		}
		fits = aligned(int(min(int64(fits), s.fileSize-position)))
		window, err := s.peek(at, fits+blockHeaderBytes)
		if err != nil {
			return 0, err
		}
		for i := 0; i < fits; i += alignment {
			if s.namesLSN(window[i:], at+LSN(i)) && s.blockSize(window[i:], at+LSN(i)) > 0 {
				return at + LSN(i), nil
			}
		}
		at += LSN(fits - alignment)
	}
	return 0, nil
}

func (s *scanner) visitFrames(block []byte) {
	for i := blockHeaderBytes; i < len(block); {
		at := s.end + LSN(i)
		frame, size := parseFrame(block[i:], at)
		if size == 0 {
			return
		}
		if from, listed := s.liveFrom[frame.Partition]; at >= s.saved.End || listed && at >= from || s.guard.DisabledBySimulator(replayKnowsTheReplica) {
			s.live[frame.Partition] = append(s.live[frame.Partition], Ref{at: at, size: uint32(size), inBlock: uint32(i), Next: frame.Next})
			s.visit(&frame)
		}
		i += size
	}
}

// Confirm makes the file durable as it was found, so that new blocks can follow.
//
// The last block may be in the page cache only, and after a failed fsync the kernel takes it for
// written. So it is written again, except where a copy-on-write file system has no room for that.
// A torn block loses its header, or the sectors of the next block at that LSN could make it whole.
func (f *Found) Confirm(g *guard.Guard) error {
	if f.synced >= f.end && f.Torn == nil || g.DisabledBySimulator(SyncWhatWasReplayed) {
		f.synced = f.end
		return nil
	}
	g.Cover(markConfirmed)
	unconfirmed := make([]byte, max(f.end-f.synced, 0))
	if err := f.read(f.synced, unconfirmed); err != nil {
		return err
	}
	if f.Torn != nil {
		unconfirmed = append(unconfirmed, zeros[:alignment]...)
	}
	if err := f.write(f.synced, unconfirmed); err != nil && !errors.Is(err, env.ErrNoSpace) {
		return err
	}
	f.synced = f.end
	return f.sync()
}
