package disklog

import (
	"encoding/binary"
	"fmt"
	"hash/crc32"
	"slices"

	"github.com/fxamacker/cbor/v2"

	"quipu/core/base/ids"
)

// This file reads a node's write-ahead log, by the description of its bytes in core/storage/wal/format.go.

// Write is bytes that belong at a position of a segment.
type Write struct {
	SegmentBase ids.Offset
	Position    int
	Bytes       []byte
}

// WriteAhead is what a start of the node would replay.
type WriteAhead struct {
	Writes map[ids.Partition][]Write
	// Blocks are the positions in the file of the blocks that it would read.
	Blocks []int
}

// replayBounds is the part of the logs' checkpoint that says what to replay.
type replayBounds struct {
	ID       uint64 `cbor:"1,keyasint"`
	Capacity int    `cbor:"2,keyasint"`
	Start    int    `cbor:"3,keyasint"`
	End      int    `cbor:"5,keyasint"`
	Live     []struct {
		Partition ids.Partition `cbor:"1,keyasint"`
		From      int           `cbor:"2,keyasint"`
	} `cbor:"6,keyasint"`
}

func readReplayBounds(checkpoint []byte) (replayBounds, bool) {
	var file struct {
		Bounds replayBounds `cbor:"6,keyasint"`
	}
	n := len(checkpoint) - crc32.Size
	ok := n > 0 && binary.BigEndian.Uint32(checkpoint[n:]) == crc32.Checksum(checkpoint[:n], castagnoli) && cbor.Unmarshal(checkpoint[:n], &file) == nil
	return file.Bounds, ok
}

func (b *replayBounds) replays(p ids.Partition, lsn int) bool {
	for _, live := range b.Live {
		if live.Partition == p {
			return lsn >= live.From
		}
	}
	return lsn >= b.End
}

// ReadWriteAhead reads a write-ahead log up to its first bad block, by the first sound one of the checkpoint's copies.
func ReadWriteAhead(file []byte, checkpoints ...[]byte) WriteAhead {
	const fileHeader, blockHeader, frameHeader = 16, 24, 81
	var bounds replayBounds
	for _, checkpoint := range checkpoints {
		var ok bool
		if bounds, ok = readReplayBounds(checkpoint); ok {
			break
		}
	}
	found := WriteAhead{Writes: map[ids.Partition][]Write{}}
	if bounds.Capacity == 0 || len(file) < fileHeader {
		return found
	}
	u32 := func(b []byte) int { return int(binary.BigEndian.Uint32(b)) }
	u64 := func(b []byte) int { return int(binary.BigEndian.Uint64(b)) }
	ring := file[fileHeader:min(len(file), fileHeader+bounds.Capacity)]
	read := func(lsn, size int) []byte {
		bytes, at := make([]byte, size), lsn%bounds.Capacity
		copy(bytes, ring[min(at, len(ring)):])
		copy(bytes[min(size, bounds.Capacity-at):], ring)
		return bytes
	}
	for lsn := bounds.Start; ; {
		header := read(lsn, blockHeader)
		if u64(header) != lsn || u32(header[20:]) != int(crc32.Checksum(append(binary.BigEndian.AppendUint64(nil, bounds.ID), header[:20]...), castagnoli)) {
			return found
		}
		block := read(lsn, u32(header[8:]))
		if u32(header[12:]) != int(crc32.Checksum(block[blockHeader:], castagnoli)) {
			return found
		}
		for at := blockHeader; at < len(block); {
			frame := block[at:][:u32(block[at+4:])]
			if p := (ids.Partition{Topic: ids.Topic(frame[8:24]), Index: int32(u32(frame[24:]))}); bounds.replays(p, lsn+at) {
				found.Writes[p] = append(found.Writes[p], Write{ids.Offset(u64(frame[32:])), u64(frame[40:]), frame[frameHeader+int(frame[frameHeader-1]):]})
			}
			at += (len(frame) + 7) / 8 * 8
		}
		found.Blocks, lsn = append(found.Blocks, fileHeader+lsn%bounds.Capacity), lsn+len(block)
	}
}

// Replay returns the segments as the writes would leave them, or nil if they hold all of that
// already. It changes none of the files' bytes. A segment that differs gets the given edition.
func Replay(segments []Segment, writes []Write, edition uint64) []Segment {
	segments, differs := slices.Clone(segments), false
	for _, w := range writes {
		i, exists := slices.BinarySearchFunc(segments, w.SegmentBase, func(s Segment, base ids.Offset) int { return int(s.BaseOffset - base) })
		if !exists {
			segments = slices.Insert(segments, i, Segment{BaseOffset: w.SegmentBase})
		}
		s, end := &segments[i], w.Position+len(w.Bytes)
		if end <= len(s.Bytes) && slices.Equal(s.Bytes[w.Position:end], w.Bytes) {
			continue
		}
		if differs = true; !s.replayed {
			s.Name, s.Edition, s.replayed, s.stored, s.Bytes = fmt.Sprintf("%020d.log", w.SegmentBase), edition, true, s.Bytes, slices.Clone(s.Bytes)
		}
		s.Bytes = append(s.Bytes, make([]byte, max(end-len(s.Bytes), 0))...)
		copy(s.Bytes[w.Position:], w.Bytes)
	}
	if !differs {
		return nil
	}
	return segments
}
