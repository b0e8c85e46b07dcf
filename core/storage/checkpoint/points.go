package checkpoint

import (
	"encoding/binary"
	"errors"
	"hash/crc32"
	"slices"

	"quipu/core/base/codec"
	"quipu/core/base/ids"
	"quipu/core/env"
	"quipu/core/storage/segment"
	"quipu/core/storage/wal"
)

const (
	// PointsFile is beside the folder of all logs. It has slots for the write-ahead log, and for each log that this run has synced.
	PointsFile = "recovery-points"
	// slotBytes divides a sector, so that a power cut keeps a slot whole or not at all.
	slotBytes = 64
)

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

// Point is a log's recovery point as of one fsync. Its fields mean what they do in an
// [Entry]. A slot holds them in this order, followed by a CRC-32C.
type Point struct {
	Partition ids.Partition
	// Sequence is that of the last checkpoint begun before the fsync.
	Sequence                     uint64
	RecoveryPoint, HighWatermark ids.Offset
	HeaderHash                   uint64
	SyncedEpochPlusOne           ids.LeaderEpoch
}

// PointAfter is a log's recovery point once a frame of the write-ahead log is synced, and all before it.
func PointAfter(f *wal.Frame) Point {
	return Point{Partition: f.Partition, RecoveryPoint: f.Next, HighWatermark: f.HighWatermark, HeaderHash: f.HeaderHash, SyncedEpochPlusOne: f.LeaderEpoch + 1}
}

// writeAheadSlot stands in place of the partition in the write-ahead log's own slot. That has
// the file's id as its header hash, and the LSN up to which it is synced as its recovery point.
var writeAheadSlot = ids.Partition{Index: -1}

// WriteSynced is Write for the write-ahead log's own slot.
func (w *PointWriter) WriteSynced(id uint64, synced wal.LSN) {
	w.Point = Point{Partition: writeAheadSlot, RecoveryPoint: ids.Offset(synced), HeaderHash: id}
	w.Write()
}

// decodePoint undoes encode, if the CRC is right.
func decodePoint(slot []byte) (p Point, ok bool) {
	if len(slot) < slotBytes || crc32.Checksum(slot[:56], castagnoli) != binary.BigEndian.Uint32(slot[56:]) {
		return p, false
	}
	u32, u64 := binary.BigEndian.Uint32, binary.BigEndian.Uint64
	return Point{
		Partition: ids.Partition{Topic: ids.Topic(slot[:16]), Index: int32(u32(slot[16:]))}, Sequence: u64(slot[20:]),
		RecoveryPoint: ids.Offset(u64(slot[28:])), HighWatermark: ids.Offset(u64(slot[36:])), HeaderHash: u64(slot[44:]), SyncedEpochPlusOne: ids.LeaderEpoch(u32(slot[52:])),
	}, true
}

// encode is binary.Append without its reflection, which would cost each fsync several allocations.
func (p *Point) encode(slot []byte) []byte {
	slot = binary.BigEndian.AppendUint32(append(slot, p.Partition.Topic[:]...), uint32(p.Partition.Index))
	for _, field := range [...]uint64{p.Sequence, uint64(p.RecoveryPoint), uint64(p.HighWatermark), p.HeaderHash} {
		slot = binary.BigEndian.AppendUint64(slot, field)
	}
	slot = binary.BigEndian.AppendUint32(slot, uint32(p.SyncedEpochPlusOne))
	slot = binary.BigEndian.AppendUint32(slot, crc32.Checksum(slot, castagnoli))
	return append(slot, make([]byte, slotBytes-len(slot))...)
}

// PointWriter lets a job write one Point to its log's slot. The zero value writes nothing.
type PointWriter struct {
	Point
	file env.File
	slot int
	// The bytes are here, so that a write allocates nothing.
	buffer  [slotBytes]byte
	buffers [1][]byte
}

// NewPointWriter prepares a write to a slot of the open [PointsFile].
func NewPointWriter(file env.File, slot int, p Point) PointWriter {
	return PointWriter{Point: p, file: file, slot: slot}
}

// Write writes the slot, without an fsync. It ignores a failure: the batches are
// safe, and the next checkpoint records the same recovery point.
func (w *PointWriter) Write() {
	if w.file != nil {
		w.buffers[0] = w.encode(w.buffer[:0])
		_ = w.file.WriteAt(int64(w.slot)*slotBytes, w.buffers[:]...)
	}
}

// OpenPoints opens or creates the [PointsFile] in a data folder. On a full disk it
// gives nil and no error, since the node must start in order to delete something.
func OpenPoints(data segment.Dir) (env.File, error) {
	file, err := data.FS.Open(data.Join(PointsFile))
	if errors.Is(err, env.ErrNotExist) {
		file, err = data.FS.Create(data.Join(PointsFile))
	}
	if errors.Is(err, env.ErrNoSpace) {
		return nil, nil
	}
	return file, segment.WrapError("opening", data.Join(PointsFile), err)
}

// readPoints gives the slots whose CRC is right.
func readPoints(data segment.Dir) (points []Point, err error) {
	content, err := codec.ReadAll(data.FS, data.Join(PointsFile))
	if err != nil && !errors.Is(err, env.ErrNotExist) {
		return nil, segment.WrapError("reading", data.Join(PointsFile), err)
	}
	for slot := range slices.Chunk(content, slotBytes) {
		if p, ok := decodePoint(slot); ok {
			points = append(points, p)
		}
	}
	return points, nil
}
