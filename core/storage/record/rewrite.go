package record

import (
	"encoding/binary"
	"errors"
	"io"

	"github.com/twmb/franz-go/pkg/kerr"

	"quipu/core/base/apierr"
)

// Filter is [Decompressor.Filter] for a caller that has no decompressor.
func (b Batch) Filter(keep func(Record) bool, horizon int64) (Batch, error) {
	return NewLargeDecompressor().Filter(&b, keep, horizon)
}

// Filter gives the batch with only the records that keep wants, for compaction. It shows
// them as [Decompressor.ScanKeys] does. What remains has its old offsets and times, and the batch
// its old range of offsets, producer and codec. If nothing remains the result is a bare header.
//
// Unless horizon is NoTimestamp it becomes the delete horizon of a batch that
// has none yet. If nothing changes, the result shares b's bytes.
func (d *Decompressor) Filter(b *Batch, keep func(Record) bool, horizon int64) (Batch, error) {
	filtered := Batch{Header: b.Header}
	if _, has := b.DeleteHorizon(); !has && horizon != NoTimestamp {
		filtered.Attributes |= HasDeleteHorizon
		filtered.FirstTimestamp = horizon
	}
	var kept []bool
	latest := NoTimestamp
	filtered.Count = 0
	err := d.ScanKeys(b, func(r *Record) bool {
		stays := keep(*r)
		if kept = append(kept, stays); stays {
			filtered.Count, latest = filtered.Count+1, max(latest, r.Timestamp)
		}
		return true
	})
	switch {
	case err != nil:
		return Batch{}, err
	case filtered.Header == b.Header:
		return *b, nil
	case filtered.Count == 0:
		// Clients do not expect a compressed nothing. The time stays, since the
		// producer's state expires by it.
		filtered.Attributes &^= codecBits
		filtered.setBytes(make([]byte, HeaderSize))
		return filtered, nil
	}
	bytes, err := d.copyRecords(b, kept, filtered.FirstTimestamp)
	if err != nil {
		return Batch{}, err
	}
	filtered.MaxTimestamp, filtered.Marker = latest, b.Marker
	filtered.setBytes(bytes)
	return filtered, nil
}

// copyRecords encodes the kept records behind room for a header, with their times counted from
// another first timestamp. All that follows a record's timestamp is copied as a stream.
func (d *Decompressor) copyRecords(b *Batch, kept []bool, firstTimestamp int64) ([]byte, error) {
	s, out := d.newScanner(b), newCompressingWriter(b.Codec(), DefaultLevel, len(b.Bytes))
	var head []byte
	for _, stays := range kept {
		length := s.varint()
		end := s.position() + length
		s.next(1) // attributes
		timestamp := b.FirstTimestamp + s.varlong()
		if b.LogAppendTime() {
			timestamp = b.MaxTimestamp
		}
		rest, delta := end-s.position(), timestamp-firstTimestamp
		if s.err != nil {
			break
		}
		if !stays {
			s.next(rest)
			continue
		}
		head = binary.AppendVarint(head[:0], int64(1+varintSize(delta)+rest))
		head = binary.AppendVarint(append(head, 0), delta)
		out.write(head)
		s.stream(rest, out.write)
	}
	return out.finish(), s.err
}

// Recompress gives the same batch under another codec, in new bytes, unless those would be more
// than maxBytes. The level is on Kafka's scale for that codec, or [DefaultLevel].
func (d *Decompressor) Recompress(b Batch, codec Codec, level, maxBytes int) (Batch, error) {
	out := newCompressingWriter(codec, level, len(b.Bytes))
	var err error
	if b.Codec() == None {
		d.decompressed += int64(len(b.Bytes)) // the work is no less
		out.write(b.Bytes[HeaderSize:])
		err = io.EOF
	} else {
		err = d.open(b.Codec(), b.Bytes[HeaderSize:])
	}
	for err == nil && out.bytes.Len() <= maxBytes {
		var n int
		n, err = (*decompressedReader)(d).Read(d.window[:])
		out.write(d.window[:n])
	}
	bytes := out.finish()
	if len(bytes) > maxBytes {
		return Batch{}, apierr.New(kerr.MessageTooLarge, "with the topic's compression.type of %v the batch has over %d bytes, which is the limit", codec, maxBytes)
	} else if !errors.Is(err, io.EOF) {
		return Batch{}, err
	}
	b.Attributes = b.Attributes&^codecBits | Attributes(codec)
	b.setBytes(bytes)
	return b, nil
}
