package record

import (
	"github.com/twmb/franz-go/pkg/kerr"

	"quipu/core/base/apierr"
	"quipu/core/base/ids"
)

// Validate checks that b is exactly one batch such as a client may send, down to
// the last byte of its last record. Its errors are API errors, with Kafka's codes.
//
// Some clients leave MaxTimestamp unset, and look-ups by time depend on it, so a
// wrong one is mended in b. Nothing else is changed. An uncompressed batch is
// checked without allocating.
func Validate(b []byte) (Batch, error) {
	batch, err := ValidateUnlessCompressed(b)
	if err == nil && batch.Codec() != None {
		err = withDecompressor(func(d *Decompressor) error { return d.ValidateRecords(&batch) })
	}
	if err != nil {
		return Batch{}, err
	}
	return batch, nil
}

// ValidateUnlessCompressed is all of [Validate] that needs no decompression. A
// compressed batch is not valid until it has passed [Decompressor.ValidateRecords] too.
func ValidateUnlessCompressed(b []byte) (Batch, error) {
	h, err := parseSingleBatchHeader(b)
	if err != nil {
		return Batch{}, err
	}
	batch := Batch{Header: h, Bytes: b[:len(b):len(b)]}
	if sum := batch.checksum(); sum != h.CRC {
		return Batch{}, apierr.New(kerr.CorruptMessage, "the batch's CRC is given as %08x, but its bytes make %08x", h.CRC, sum)
	}
	if err := validateHeader(&h); err != nil {
		return Batch{}, err
	}
	if h.Codec() == None {
		if err := validateRecords(&batch, &scanner{data: b[HeaderSize:]}); err != nil {
			return Batch{}, err
		}
	}
	return batch, nil
}

// ValidateRecords is the rest of [Validate] for a compressed batch.
func (d *Decompressor) ValidateRecords(b *Batch) error {
	s := d.newScanner(b)
	return validateRecords(b, &s)
}

// parseSingleBatchHeader reads the header of a batch that must fill b exactly.
func parseSingleBatchHeader(b []byte) (Header, error) {
	if len(b) > atMagic && b[atMagic] < magic {
		return Header{}, apierr.New(kerr.InvalidRecord, "the records are in format %d; only format 2 (Kafka 0.11 and later) is taken", b[atMagic])
	}
	if len(b) < HeaderSize {
		return Header{}, apierr.New(kerr.InvalidRecord, "a partition needs one record batch, and %d bytes are too few for that", len(b))
	}
	h, err := ParseHeader(b)
	switch {
	case err != nil:
		return Header{}, apierr.New(kerr.CorruptMessage, "%v", err)
	case int(h.Size) > len(b):
		return Header{}, apierr.New(kerr.InvalidRecord, "the batch's size is given as %d bytes, but only %d came", h.Size, len(b))
	case int(h.Size) < len(b):
		return Header{}, apierr.New(kerr.InvalidRecord, "a partition takes exactly one record batch in a request, but %d bytes follow the first", len(b)-int(h.Size))
	}
	return h, nil
}

// validateHeader refuses a header that contradicts itself, or says what only a broker may.
func validateHeader(h *Header) error {
	switch {
	case h.Codec() > Zstd:
		return apierr.New(kerr.CorruptMessage, "compression codec %d is unknown", h.Codec())
	case h.BaseOffset != 0:
		return apierr.New(kerr.InvalidRecord, "a client's batch must have base offset 0, not %d", h.BaseOffset)
	case h.Count <= 0:
		return apierr.New(kerr.InvalidRecord, "the batch counts %d records, and needs at least one", h.Count)
	case h.LastOffsetDelta != h.Count-1:
		return apierr.New(kerr.InvalidRecord, "the batch counts %d records, but its last offset delta is %d", h.Count, h.LastOffsetDelta)
	case h.Control():
		return apierr.New(kerr.InvalidRecord, "a client may not write a control batch")
	case h.Attributes&HasDeleteHorizon != 0:
		return apierr.New(kerr.InvalidRecord, "a client may not set a batch's delete horizon")
	case h.LogAppendTime():
		return apierr.New(kerr.InvalidTimestamp, "a client may not mark a batch as LogAppendTime; the topic's message.timestamp.type decides that")
	case h.Producer == ids.NoProducer && h.Transactional():
		return apierr.New(kerr.InvalidRecord, "a transactional batch needs a producer id")
	case h.Producer == ids.NoProducer:
		// Clients differ in what they then put for the epoch and the sequence.
		return nil
	case h.Producer < 0 || h.ProducerEpoch < 0 || h.BaseSequence < 0:
		return apierr.New(kerr.InvalidRecord, "producer id %d, epoch %d and sequence %d must all be 0 or more", h.Producer, h.ProducerEpoch, h.BaseSequence)
	}
	return nil
}

// validateRecords reads every record, and notes in the batch what it has found.
func validateRecords(b *Batch, s *scanner) error {
	found := newRecordStats()
	var r Record
	// Offsets rise, and leave room for the records that follow. In a producer's batch, that leaves each record one choice.
	least, most := b.BaseOffset, b.NextOffset()-ids.Offset(b.Count)
	for i := int32(0); i < b.Count && s.err == nil; i++ {
		length := s.readRecord(&b.Header, &r, false)
		if r.Offset < least || r.Offset > most {
			s.failInvalid("record %d of the batch has offset delta %d", i, int64(r.Offset-b.BaseOffset))
		}
		least, most = r.Offset+1, most+1
		found.add(&r, length)
		if at := s.delivery.checked(); at != 0 && b.LatestDeliverAt != BadDeliverAt && (at == BadDeliverAt || at > b.LatestDeliverAt) {
			b.LatestDeliverAt = at
		}
	}
	if s.expectEnd(); s.err != nil {
		return s.err
	}
	b.MinTimestamp, b.MissingKey, b.LargestRecord = found.earliest, found.missingKey, int32(found.largest)
	if b.MaxTimestamp != found.latest {
		b.MaxTimestamp = found.latest
		b.put(b.Bytes)
		b.UpdateCRC()
	}
	return nil
}
