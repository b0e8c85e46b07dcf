package client

import (
	"bytes"
	"compress/gzip"
	"encoding/binary"
	"sync/atomic"

	"github.com/klauspost/compress/zstd"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// MaxBatchBytes is the largest batch that fits a request, whatever its topic would take.
const MaxBatchBytes = MaxRequestBytes - 64<<10

// batchHeaderBytes come before a batch's records, and are never compressed.
const batchHeaderBytes = 61

// A Codec is one way to compress a batch. The zero value leaves it as it is.
type Codec struct {
	Name       string
	compressor kgo.Compressor
}

// NewCodec gives one of franz-go's codecs a name.
func NewCodec(name string, codec kgo.CompressionCodec) Codec {
	compressor, _ := kgo.DefaultCompressor(codec) // it refuses only codecs that it did not make
	return Codec{name, compressor}
}

var (
	// Gzip is the only codec that every Kafka client reads without a plug-in.
	Gzip = NewCodec("gzip", kgo.GzipCompression().WithLevel(gzip.BestCompression))
	// TightZstd is for a record that nothing else makes small enough.
	TightZstd = Codec{"zstd", tightZstd{}}
)

// tightZstd looks megabytes back for repeats, as other producers do. franz-go's own zstd looks back 64 KiB.
type tightZstd struct{}

func (tightZstd) Compress(_ *bytes.Buffer, plain []byte, _ ...kgo.CompressFlag) ([]byte, kgo.CompressionCodecType) {
	encoder, _ := zstd.NewWriter(nil, zstd.WithEncoderLevel(zstd.SpeedBestCompression), zstd.WithEncoderConcurrency(1)) // the options are valid
	return encoder.EncodeAll(plain, nil), kgo.CodecZstd
}

// SizeBound is at least the size of an uncompressed batch that holds only this record, and
// at least what the record adds to any other.
func SizeBound(record *kgo.Record) int {
	const recordOverhead, headerOverhead = 90, 10
	size := recordOverhead + len(record.Key) + len(record.Value)
	for _, header := range record.Headers {
		size += headerOverhead + len(header.Key) + len(header.Value)
	}
	return size
}

// Fit returns the first of the codecs with which a batch of only this record is
// within the limit. A broker applies max.message.bytes after compression.
func Fit(record *kgo.Record, limit int, codecs ...Codec) (_ Codec, fits bool) {
	alone := kmsg.Record{Key: record.Key, Value: record.Value}
	for _, header := range record.Headers {
		alone.Headers = append(alone.Headers, kmsg.Header{Key: header.Key, Value: header.Value})
	}
	body := alone.AppendTo(nil)[1:] // without its length, which is not known yet
	plain := append(binary.AppendVarint(nil, int64(len(body))), body...)
	for _, codec := range codecs {
		if stored, _ := codec.compress(new(bytes.Buffer), plain); batchHeaderBytes+min(len(stored), len(plain)) <= limit {
			return codec, true
		}
	}
	return Codec{}, false
}

func (c Codec) compress(buffer *bytes.Buffer, plain []byte, flags ...kgo.CompressFlag) ([]byte, kgo.CompressionCodecType) {
	if c.compressor == nil {
		return plain, kgo.CodecNone
	}
	return c.compressor.Compress(buffer, plain, flags...)
}

// A CodecSwitch lets one producer use different codecs. Pass it to [kgo.WithCompressor].
type CodecSwitch struct{ current atomic.Pointer[Codec] }

// Use sets the codec of the next batches. Call it before each write, when no record is on its way.
func (s *CodecSwitch) Use(codec Codec) { s.current.Store(&codec) }

// Compress is for franz-go.
func (s *CodecSwitch) Compress(buffer *bytes.Buffer, plain []byte, flags ...kgo.CompressFlag) ([]byte, kgo.CompressionCodecType) {
	return s.current.Load().compress(buffer, plain, flags...)
}
