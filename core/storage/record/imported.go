package record

import (
	"errors"
	"math"

	"github.com/twmb/franz-go/pkg/kerr"

	"quipu/core/base/apierr"
	"quipu/core/base/ids"
)

// An imported batch has no producer, so nothing reads its base sequence. That field keeps the leader epoch that
// the batch had in its source, as importedSequence minus the epoch. With NoEpoch that is still below NoSequence.
const importedSequence = -3

// SourceEpoch is the leader epoch that an imported batch had in the log that it was copied from, or NoEpoch.
func (h Header) SourceEpoch() (_ ids.LeaderEpoch, imported bool) {
	if h.BaseSequence >= NoSequence {
		return ids.NoEpoch, false
	}
	return ids.LeaderEpoch(importedSequence - h.BaseSequence), true
}

// Sparse reports that the batch covers offsets for which it has no record.
func (h Header) Sparse() bool { return h.Count <= h.LastOffsetDelta }

// MarkImported makes a committed batch of another cluster fit for an import, in place. It loses its producer and its transaction,
// and its delete horizon, since the copy may still hold the values that its tombstones delete. Its records are not touched.
func (b *Batch) MarkImported(sourceEpoch ids.LeaderEpoch) {
	b.Attributes &= codecBits | LogAppendTime
	b.Producer, b.ProducerEpoch = ids.NoProducer, -1
	b.BaseSequence = importedSequence - int32(min(max(sourceEpoch, ids.NoEpoch), math.MaxInt32+importedSequence))
	b.setBytes(b.Bytes)
}

// BuildEmpty makes an imported batch that covers one offset, and has no record.
func BuildEmpty(offset ids.Offset, sourceEpoch ids.LeaderEpoch) Batch {
	b := Batch{Header: Header{BaseOffset: offset, FirstTimestamp: NoTimestamp, MaxTimestamp: NoTimestamp}, Bytes: make([]byte, HeaderSize)}
	b.MarkImported(sourceEpoch)
	return b
}

// BuildAtOffsets is [Build] for records that keep their own offsets. Those must rise, and lie below next, where the batch ends.
func BuildAtOffsets(h Header, records []Record, next ids.Offset) Batch {
	h.BaseOffset, h.FirstTimestamp = records[0].Offset, records[0].Timestamp
	h.LastOffsetDelta, h.Attributes = int32(next-1-h.BaseOffset), h.Attributes&^HasDeleteHorizon
	w := newWriter(h, 0)
	for i := range records {
		w.add(&records[i])
	}
	return w.batch()
}

// ParseForeign is [Parse] for a batch of another broker, whose control batches may be of kinds that
// Quipu does not have. Such a one comes back with a Count of 0, like a marker that compaction has emptied.
func ParseForeign(b []byte) (Batch, error) {
	batch, err := Parse(b)
	if h, headerErr := ParseHeader(b); errors.Is(err, ErrCorrupt) && headerErr == nil && h.Control() && h.LastOffsetDelta >= 0 {
		if batch = (Batch{Header: h, Bytes: b[:h.Size:h.Size]}); batch.checksum() == h.CRC {
			batch.Count = 0
			return batch, nil
		}
	}
	return batch, err
}

// ValidateImported is [ValidateUnlessCompressed] for the first batch in b, which names its own offsets and may lack records for some.
func ValidateImported(b []byte) (Batch, error) {
	batch, err := Parse(b)
	if err != nil {
		return Batch{}, apierr.New(kerr.CorruptMessage, "%v", err)
	}
	_, imported := batch.SourceEpoch()
	switch {
	case batch.Codec() > Zstd:
		return Batch{}, apierr.New(kerr.CorruptMessage, "compression codec %d is unknown", batch.Codec())
	case !imported || batch.Attributes&^(codecBits|LogAppendTime) != 0:
		return Batch{}, apierr.New(kerr.InvalidRecord, "an imported batch needs its source's leader epoch, and cannot be transactional, be a marker or have a delete horizon")
	case batch.BaseOffset < 0 || batch.NextOffset() <= batch.BaseOffset:
		return Batch{}, apierr.New(kerr.InvalidRecord, "a batch cannot begin at offset %d", batch.BaseOffset)
	case batch.Count == 0:
		return Batch{}, apierr.New(kerr.InvalidRecord, "the batch at offset %d has no record", batch.BaseOffset)
	case batch.Codec() == None:
		err = validateRecords(&batch, &scanner{data: batch.Bytes[HeaderSize:]})
	}
	return batch, err
}
