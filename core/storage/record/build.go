package record

import (
	"encoding/binary"
	"math/bits"

	"quipu/core/base/assert"
	"quipu/core/base/ids"
)

// Build makes a batch of at least one record. From h it takes the base offset,
// the leader epoch, the attributes (and so the codec) and the producer's fields.
// The records get consecutive offsets, whatever theirs say.
func Build(h Header, records []Record) Batch {
	if len(records) == 0 {
		assert.Failf("a new batch needs at least one record")
	}
	h.FirstTimestamp, h.LastOffsetDelta = records[0].Timestamp, int32(len(records)-1)
	size := 0
	for i := range records {
		size += binary.MaxVarintLen32 + recordSize(&records[i], records[i].Timestamp-h.FirstTimestamp, int64(i))
	}
	w := newWriter(h, size)
	for i, r := range records {
		r.Offset = h.BaseOffset + ids.Offset(i)
		w.add(&r)
	}
	return w.batch()
}

// setBytes gives the batch its bytes, which are room for a header and then the records.
// It writes the header and the CRC into them.
func (b *Batch) setBytes(bytes []byte) {
	b.Bytes, b.Size = bytes, int32(len(bytes))
	b.put(bytes)
	b.UpdateCRC()
}

// writer encodes records behind a header.
type writer struct {
	header Header
	bytes  []byte
	stats  recordStats
}

func newWriter(h Header, expectedSize int) writer {
	h.Count = 0
	return writer{header: h, bytes: make([]byte, HeaderSize, HeaderSize+expectedSize), stats: newRecordStats()}
}

func (w *writer) add(r *Record) {
	timeDelta, offsetDelta := r.Timestamp-w.header.FirstTimestamp, int64(r.Offset-w.header.BaseOffset)
	length := recordSize(r, timeDelta, offsetDelta)
	b := binary.AppendVarint(w.bytes, int64(length))
	b = append(b, 0) // attributes
	b = binary.AppendVarint(b, timeDelta)
	b = binary.AppendVarint(b, offsetDelta)
	b = appendBytes(appendBytes(b, r.Key), r.Value)
	b = binary.AppendVarint(b, int64(len(r.Headers)))
	for _, header := range r.Headers {
		b = append(binary.AppendVarint(b, int64(len(header.Key))), header.Key...)
		b = appendBytes(b, header.Value)
	}
	w.bytes = b
	w.header.Count++
	w.stats.add(r, length)
}

func (w *writer) batch() Batch {
	b := Batch{Header: w.header, MinTimestamp: w.stats.earliest, MissingKey: w.stats.missingKey, LargestRecord: int32(w.stats.largest)}
	if b.MaxTimestamp = w.stats.latest; b.Codec() != None {
		out := newCompressingWriter(b.Codec(), DefaultLevel, 0)
		out.write(w.bytes[HeaderSize:])
		w.bytes = out.finish()
	}
	b.setBytes(w.bytes)
	return b
}

func appendBytes(b, field []byte) []byte {
	if field == nil {
		return binary.AppendVarint(b, -1)
	}
	return append(binary.AppendVarint(b, int64(len(field))), field...)
}

// recordSize is the length of a record's fields, which is written before them.
func recordSize(r *Record, timeDelta, offsetDelta int64) int {
	size := 1 + varintSize(timeDelta) + varintSize(offsetDelta) + fieldSize(len(r.Key)) + fieldSize(len(r.Value))
	size += varintSize(int64(len(r.Headers)))
	for _, header := range r.Headers {
		size += fieldSize(len(header.Key)) + fieldSize(len(header.Value))
	}
	return size
}

// fieldSize serves null as well as empty: -1 and 0 both take one byte.
func fieldSize(length int) int { return varintSize(int64(length)) + length }

func varintSize(n int64) int { return (bits.Len64(uint64(n<<1^n>>63)|1) + 6) / 7 }
