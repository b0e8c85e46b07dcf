package disklog

import (
	"cmp"
	"encoding/binary"
	"fmt"
	"hash/crc32"
	"iter"
	"slices"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"quipu/core/base/ids"
)

// The positions of the fields in a batch's header, by Kafka's description of format 2.
const (
	atLength, atLeaderEpoch                   = 8, 12
	atCRC, atAttributes                       = 17, 21
	atLastOffsetDelta, atMaxTimestamp         = 23, 35
	atProducerID, atProducerEpoch, atSequence = 43, 51, 53
	atCount, atRecords                        = 57, 61

	// AtMagic is the position of the format's number. Damage from there on always makes a batch invalid.
	AtMagic = 16
)

// The bits of a batch's attributes.
const codecBits, transactionalBit, controlBit = 0x07, 0x10, 0x20

var (
	castagnoli   = crc32.MakeTable(crc32.Castagnoli)
	decompressor = kgo.DefaultDecompressor()
)

// Batch is the header of a record batch in a file.
type Batch struct {
	// The batch covers the offsets [BaseOffset, NextOffset).
	BaseOffset, NextOffset ids.Offset
	LeaderEpoch            ids.LeaderEpoch
	CRC                    uint32
	// Size is in bytes, with the header.
	Size          int
	MaxTimestamp  int64
	ProducerID    int64
	ProducerEpoch int16
	BaseSequence  int32
	attributes    uint16
	// Marker is zero unless the batch is a transaction marker.
	Marker Marker
	// Contents is nil unless the partition is compacted.
	Contents *Contents
}

// Marker is what the control record of a transaction marker says.
type Marker struct {
	Commit           bool
	CoordinatorEpoch int32
}

// parseMarker reads a control record, whose key and value each begin with a version of two bytes.
func parseMarker(record []byte) Marker {
	var r kmsg.Record
	if r.ReadFrom(record) != nil || len(r.Key) < 4 || len(r.Value) < 6 {
		return Marker{} // Compaction can leave a marker's batch empty.
	}
	return Marker{Commit: binary.BigEndian.Uint16(r.Key[2:]) == 1, CoordinatorEpoch: int32(binary.BigEndian.Uint32(r.Value[2:]))}
}

// Transactional reports whether the batch belongs to a transaction.
func (b Batch) Transactional() bool { return b.attributes&transactionalBit != 0 }

// Control reports whether the batch is a transaction marker.
func (b Batch) Control() bool { return b.attributes&controlBit != 0 }

// SameAs reports whether two batches are copies of one, with the same records.
func (b Batch) SameAs(other Batch) bool {
	return b.BaseOffset == other.BaseOffset && b.LeaderEpoch == other.LeaderEpoch && b.CRC == other.CRC
}

func (b Batch) String() string {
	return fmt.Sprintf("offsets %d-%d of epoch %d with CRC %08x", b.BaseOffset, b.NextOffset-1, b.LeaderEpoch, b.CRC)
}

// parseBatch reads the batch at the start of bytes, if a whole one with a correct CRC is there.
func parseBatch(bytes []byte) (b Batch, ok bool) {
	if len(bytes) < atRecords || bytes[AtMagic] != 2 {
		return b, false
	}
	u16, u32, u64 := binary.BigEndian.Uint16, binary.BigEndian.Uint32, binary.BigEndian.Uint64
	b.Size, b.CRC = atLeaderEpoch+int(u32(bytes[atLength:])), u32(bytes[atCRC:])
	if b.Size < atRecords || b.Size > len(bytes) || crc32.Checksum(bytes[atAttributes:b.Size], castagnoli) != b.CRC {
		return b, false
	}
	b.BaseOffset = ids.Offset(u64(bytes))
	b.NextOffset = b.BaseOffset + ids.Offset(u32(bytes[atLastOffsetDelta:])) + 1
	b.LeaderEpoch, b.MaxTimestamp = ids.LeaderEpoch(u32(bytes[atLeaderEpoch:])), int64(u64(bytes[atMaxTimestamp:]))
	b.ProducerID, b.attributes = int64(u64(bytes[atProducerID:])), u16(bytes[atAttributes:])
	b.ProducerEpoch, b.BaseSequence = int16(u16(bytes[atProducerEpoch:])), int32(u32(bytes[atSequence:]))
	if b.Control() {
		b.Marker = parseMarker(bytes[atRecords:b.Size])
	}
	return b, true
}

// Batches yields the position and the header of each batch in bytes, up to the first that is torn or damaged.
func Batches(bytes []byte) iter.Seq2[int, Batch] {
	return func(yield func(int, Batch) bool) {
		for position := 0; ; {
			b, ok := parseBatch(bytes[position:])
			if !ok || !yield(position, b) {
				return
			}
			position += b.Size
		}
	}
}

// From drops the batches that lie wholly below an offset. They must be in order.
func From(batches []Batch, offset ids.Offset) []Batch {
	i, _ := slices.BinarySearchFunc(batches, offset+1, func(b Batch, next ids.Offset) int { return cmp.Compare(b.NextOffset, next) })
	return batches[i:]
}

// Contents is the records that compaction has left in a batch.
type Contents struct{ Records []Record }

// Record is what matters of a record to compaction.
type Record struct {
	Key, Value string
	Offset     ids.Offset
	ValueCRC   uint32
	Tombstone  bool
}

// ContentsCache has each batch of a partition decoded only once, however many replicas and compactions copy it.
type ContentsCache map[Batch]*Contents

// decode returns the records of the batch with that header and those bytes. Records that
// cannot be read are left out, and so show up as missing.
func (cache ContentsCache) decode(b Batch, bytes []byte) *Contents {
	if c := cache[b]; c != nil {
		return c
	}
	c := &Contents{}
	cache[b] = c
	rest, _ := decompressor.Decompress(bytes[atRecords:], kgo.CompressionCodecType(b.attributes&codecBits))
	for range binary.BigEndian.Uint32(bytes[atCount:]) {
		length, prefix := binary.Varint(rest)
		var r kmsg.Record
		if prefix <= 0 || length < 0 || length > int64(len(rest)-prefix) || r.ReadFrom(rest[:prefix+int(length)]) != nil {
			break
		}
		rest = rest[prefix+int(length):]
		c.Records = append(c.Records, Record{
			Key: string(r.Key), Value: string(r.Value), Offset: b.BaseOffset + ids.Offset(r.OffsetDelta), ValueCRC: crc32.ChecksumIEEE(r.Value), Tombstone: r.Value == nil,
		})
	}
	return c
}
