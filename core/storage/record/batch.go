package record

import (
	"encoding/binary"
	"fmt"
	"hash/crc32"
	"iter"

	"quipu/core/base/ids"
)

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

// Batch is a batch's bytes, with its header decoded.
type Batch struct {
	Header
	// Bytes is the whole batch. It points into the buffer that was parsed.
	Bytes []byte
	// Marker is what a control batch says. One that compaction has emptied
	// (Count is 0) says nothing.
	Marker Marker
	// MinTimestamp is the earliest time that a record gives, or NoTimestamp if
	// none gives one. Parse does not read the records, and leaves it unset.
	MinTimestamp int64
	// MissingKey says that a record's key is null. Parse leaves it unset.
	MissingKey bool
	// LargestRecord is the greatest length that a record gives for itself. Parse leaves it unset.
	LargestRecord int32
	// LatestDeliverAt is the latest time in a [DeliverAtHeader], or 0, or [BadDeliverAt] if one does not
	// parse. Dead letters do not count. Only validation sets it.
	LatestDeliverAt int64
}

// Record is one message. A nil Key or Value is null, which is not the same as empty.
type Record struct {
	Offset     ids.Offset
	Timestamp  int64
	Key, Value []byte
	Headers    []RecordHeader
}

// RecordHeader is a named value that travels with a record.
//
//nolint:revive // Header is the batch's; this is Kafka's name for the other.
type RecordHeader struct {
	Key   string
	Value []byte
}

// Parse reads the first batch in b, which a leader has validated before. Its
// errors are [ErrTruncated] and [ErrCorrupt].
func Parse(b []byte) (Batch, error) {
	h, err := ParseHeader(b)
	if err != nil {
		return Batch{}, err
	}
	if int(h.Size) > len(b) {
		return Batch{}, fmt.Errorf("%w: %d of its %d bytes are there", ErrTruncated, len(b), h.Size)
	}
	batch := Batch{Header: h, Bytes: b[:h.Size:h.Size]}
	if sum := batch.checksum(); sum != h.CRC {
		return Batch{}, fmt.Errorf("%w: its CRC is given as %08x, but its bytes make %08x", ErrCorrupt, h.CRC, sum)
	}
	if h.LastOffsetDelta < 0 || h.Count < 0 {
		return Batch{}, fmt.Errorf("%w: it counts %d records up to offset delta %d", ErrCorrupt, h.Count, h.LastOffsetDelta)
	}
	if h.Control() {
		if batch.Marker, err = readMarker(batch); err != nil {
			return Batch{}, err
		}
	}
	return batch, nil
}

func (b *Batch) checksum() uint32 { return crc32.Checksum(b.Bytes[atAttributes:], castagnoli) }

// Assign sets the base offset and leader epoch. Both lie outside the CRC, which stays right.
func (b *Batch) Assign(base ids.Offset, epoch ids.LeaderEpoch) {
	b.BaseOffset, b.LeaderEpoch = base, epoch
	binary.BigEndian.PutUint64(b.Bytes[atBaseOffset:], uint64(base))
	binary.BigEndian.PutUint32(b.Bytes[atLeaderEpoch:], uint32(epoch))
}

// SetAppendTime gives every record the leader's time. It touches only the
// header, so the CRC is wrong until [Batch.UpdateCRC].
func (b *Batch) SetAppendTime(ms int64) {
	b.Attributes |= LogAppendTime
	b.MinTimestamp, b.MaxTimestamp = ms, ms
	b.put(b.Bytes)
}

// UpdateCRC computes the CRC again. It reads every byte, which is work for a job.
func (b *Batch) UpdateCRC() {
	b.CRC = b.checksum()
	binary.BigEndian.PutUint32(b.Bytes[atCRC:], b.CRC)
}

// Records gives the batch's records in order, and stops after the first error.
// Keys and values point into Bytes, or into a new buffer if those are compressed.
func (b Batch) Records() iter.Seq2[Record, error] { return b.RecordsWithin(MaxDecompressedBytes) }

// RecordsWithin is Records for a reader that would rather have an error than
// decompress more than limit bytes, or give one record's headers more memory than that.
func (b Batch) RecordsWithin(limit int) iter.Seq2[Record, error] {
	return func(yield func(Record, error) bool) {
		plain, err := decompressAll(b.Codec(), b.Bytes[HeaderSize:], limit)
		if err != nil {
			yield(Record{}, err)
			return
		}
		const headerBytes = 40 // in memory, for as little as two in a record
		s := scanner{data: plain, maxHeaders: limit / headerBytes}
		for range b.Count {
			var r Record
			if s.readRecord(&b.Header, &r, true); s.err != nil {
				break
			}
			if !yield(r, nil) {
				return
			}
		}
		if s.expectEnd(); s.err != nil {
			yield(Record{}, s.err)
		}
	}
}

// ScanRecords shows visit each record of a stored or validated batch, until it returns false. A record
// has its offset and timestamp, but its key and value are good only for telling null from not.
func (d *Decompressor) ScanRecords(b *Batch, visit func(*Record) bool) error {
	s := d.newScanner(b)
	return s.visitRecords(b, visit)
}

// ScanKeys is ScanRecords with keys that are equal if and only if the records' keys are. Each is good until visit returns.
func (d *Decompressor) ScanKeys(b *Batch, visit func(*Record) bool) error {
	s := d.newScanner(b)
	s.key = []byte{}
	return s.visitRecords(b, visit)
}

func (s *scanner) visitRecords(b *Batch, visit func(*Record) bool) error {
	var r Record
	for range b.Count {
		if s.readRecord(&b.Header, &r, false); s.err != nil || !visit(&r) {
			return s.err
		}
	}
	s.expectEnd()
	return s.err
}

// recordStats gathers what a Batch says about all of its records.
type recordStats struct {
	earliest, latest int64
	missingKey       bool
	largest          int
}

func newRecordStats() recordStats { return recordStats{earliest: NoTimestamp, latest: NoTimestamp} }

func (s *recordStats) add(r *Record, length int) {
	s.largest = max(s.largest, length)
	s.latest = max(s.latest, r.Timestamp)
	if r.Timestamp != NoTimestamp && (s.earliest == NoTimestamp || r.Timestamp < s.earliest) {
		s.earliest = r.Timestamp
	}
	s.missingKey = s.missingKey || r.Key == nil
}
