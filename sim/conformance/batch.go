package conformance

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"strings"
	"sync"

	"github.com/twmb/franz-go/pkg/kbin"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// The bits of a batch's attributes, and the positions of some of its fields.
const (
	codecBits, logAppendTimeBit, transactionalBit, controlBit, deleteHorizonBit = 0x07, 0x08, 0x10, 0x20, 0x40

	atLength, atLeaderEpoch, atMagic, atCRC, atAttributes = 8, 12, 16, 17, 21
	atLastOffsetDelta, atMaxTimestamp, atCount, atRecords = 23, 35, 57, 61
)

// codecs are the values of compression.type, by the codec's number.
var codecs = []string{"uncompressed", "gzip", "snappy", "lz4", "zstd"}

const zstd = 4

var (
	castagnoli   = crc32.MakeTable(crc32.Castagnoli)
	decompressor = kgo.DefaultDecompressor()
	compressors  = sync.OnceValue(func() (all []kgo.Compressor) {
		for _, codec := range []kgo.CompressionCodec{kgo.GzipCompression().WithLevel(1), kgo.SnappyCompression(), kgo.Lz4Compression(), kgo.ZstdCompression().WithLevel(1)} {
			compressor, _ := kgo.DefaultCompressor(codec) // It fails only for an unknown codec.
			all = append(all, compressor)
		}
		return all
	})
)

// record is one record. An empty key or value is null, and header has a line for each, as NAME=VALUE or, with a null value, NAME.
type record struct {
	offset, timestamp  int64
	key, value, header string
}

func (r *record) headerValue(name string) string {
	_, rest, _ := strings.Cut("\n"+r.header, "\n"+name+"=")
	value, _, _ := strings.Cut(rest, "\n")
	return value
}

// batchHeader is what a batch says besides its records. It covers the offsets [base, next).
type batchHeader struct {
	base, next    int64
	leaderEpoch   int32
	attributes    int16
	producer      int64
	producerEpoch int16
	sequence      int32
}

// batch is a record batch.
type batch struct {
	batchHeader
	records []record
	// stored is its bytes in the log, or nil until they are known.
	stored []byte
	// aborted is set for the data and the marker of a transaction that was aborted.
	aborted bool
}

func (b *batch) control() bool { return b.attributes&controlBit != 0 }

func (b *batch) maxTimestamp() (latest int64) {
	for _, r := range b.records {
		latest = max(latest, r.timestamp)
	}
	return latest
}

func nullable(text string) []byte {
	if text == "" {
		return nil
	}
	return []byte(text)
}

// encode gives the batch as a producer sends it.
func (b *batch) encode() []byte {
	var records []byte
	for i, r := range b.records {
		body := kbin.AppendVarint(kbin.AppendVarlong([]byte{0}, r.timestamp-b.records[0].timestamp), int32(i))
		body = kbin.AppendVarintBytes(kbin.AppendVarintBytes(body, nullable(r.key)), nullable(r.value))
		headers := strings.FieldsFunc(r.header, func(c rune) bool { return c == '\n' })
		body = kbin.AppendVarint(body, int32(len(headers)))
		for _, header := range headers {
			name, value, _ := strings.Cut(header, "=")
			body = kbin.AppendVarintBytes(kbin.AppendVarintString(body, name), nullable(value))
		}
		records = kbin.AppendVarintBytes(records, body)
	}
	if codec := b.attributes & codecBits; codec != 0 {
		records, _ = compressors()[codec-1].Compress(new(bytes.Buffer), records)
	}
	count := int32(len(b.records))
	header := kmsg.RecordBatch{
		PartitionLeaderEpoch: -1, Magic: 2, Attributes: b.attributes, LastOffsetDelta: count - 1, FirstTimestamp: b.records[0].timestamp, MaxTimestamp: b.maxTimestamp(),
		ProducerID: b.producer, ProducerEpoch: b.producerEpoch, FirstSequence: b.sequence, NumRecords: count, Records: records,
	}
	return withLengthAndCRC(header.AppendTo(nil))
}

func withLengthAndCRC(encoded []byte) []byte {
	binary.BigEndian.PutUint32(encoded[atLength:], uint32(len(encoded)-atLeaderEpoch))
	binary.BigEndian.PutUint32(encoded[atCRC:], crc32.Checksum(encoded[atAttributes:], castagnoli))
	return encoded
}

// decodeBatch reads the batch with which the bytes begin.
func decodeBatch(encoded []byte) (*batch, error) {
	var h kmsg.RecordBatch
	if err := h.ReadFrom(encoded); err != nil {
		return nil, err
	}
	encoded = encoded[:atLeaderEpoch+h.Length]
	if h.Magic != 2 || uint32(h.CRC) != crc32.Checksum(encoded[atAttributes:], castagnoli) {
		return nil, errors.New("it has a wrong CRC or format")
	}
	b := &batch{stored: encoded, batchHeader: batchHeader{
		h.FirstOffset, h.FirstOffset + int64(h.LastOffsetDelta) + 1, h.PartitionLeaderEpoch, h.Attributes, h.ProducerID, h.ProducerEpoch, h.FirstSequence,
	}}
	rest, err := decompressor.Decompress(h.Records, kgo.CompressionCodecType(h.Attributes&codecBits))
	if err != nil {
		return nil, err
	}
	for len(rest) > 0 {
		length, prefix := binary.Varint(rest)
		var r kmsg.Record
		if prefix <= 0 || length < 0 || length > int64(len(rest)-prefix) || r.ReadFrom(rest[:prefix+int(length)]) != nil {
			return nil, errors.New("a record cannot be read")
		}
		rest = rest[prefix+int(length):]
		decoded := record{offset: b.base + int64(r.OffsetDelta), timestamp: h.FirstTimestamp + r.TimestampDelta64, key: string(r.Key), value: string(r.Value)}
		if h.Attributes&logAppendTimeBit != 0 {
			decoded.timestamp = h.MaxTimestamp
		}
		for _, header := range r.Headers {
			decoded.header += "\n" + strings.TrimSuffix(header.Key+"="+string(header.Value), "=")
		}
		decoded.header = strings.TrimPrefix(decoded.header, "\n")
		b.records = append(b.records, decoded)
	}
	if len(b.records) != int(h.NumRecords) || len(b.records) > 0 && b.maxTimestamp() != h.MaxTimestamp {
		return nil, fmt.Errorf("its header counts %d records up to time %d, and it has %d up to time %d", h.NumRecords, h.MaxTimestamp, len(b.records), b.maxTimestamp())
	}
	return b, nil
}
