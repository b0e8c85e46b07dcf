package record

import (
	"bytes"
	"fmt"
	"io"
	"slices"
	"sync"

	"github.com/klauspost/compress/gzip"
	"github.com/klauspost/compress/snappy/xerial"
	"github.com/klauspost/compress/zstd"
	"github.com/pierrec/lz4/v4"

	"quipu/core/base/assert"
)

// Codec is a way of compressing a batch's records.
type Codec int8

// The codecs, by their numbers on the wire.
const (
	None Codec = iota
	Gzip
	Snappy
	LZ4
	Zstd
)

// DefaultLevel asks a codec for its usual balance of speed and size.
const DefaultLevel = 0

var codecNames = []string{"none", "gzip", "snappy", "lz4", "zstd"}

func (c Codec) String() string {
	if c < None || c > Zstd {
		return fmt.Sprintf("codec %d", int8(c))
	}
	return codecNames[c]
}

// CodecNamed finds a codec by the name that a producer or a topic gives it.
func CodecNamed(name string) (Codec, bool) {
	if name == "uncompressed" {
		return None, true
	}
	i := slices.Index(codecNames, name)
	return Codec(max(i, 0)), i >= 0
}

// compressor is what the writers of gzip, lz4 and zstd have in common.
type compressor interface {
	io.WriteCloser
	Reset(io.Writer)
}

// Compressors are costly to make, so each codec keeps a pool for each effort,
// which is a level on its library's own scale.
const efforts = 10

var compressors [Zstd + 1][efforts]sync.Pool

// compressingWriter compresses a stream of records, behind room for a batch's header.
type compressingWriter struct {
	bytes *bytes.Buffer
	// compressor is nil if there is no codec, and pool is nil unless it came from there.
	compressor io.WriteCloser
	pool       *sync.Pool
}

func newCompressingWriter(codec Codec, level, expectedBytes int) *compressingWriter {
	c := &compressingWriter{bytes: bytes.NewBuffer(make([]byte, HeaderSize, max(HeaderSize, expectedBytes)))}
	switch codec {
	case None:
	case Snappy:
		c.bytes.Write(xerial.Encode(nil, nil))
		c.compressor = &snappyWriter{out: c.bytes}
	default:
		effort := effortOf(codec, level)
		c.pool = &compressors[codec][effort]
		w, ok := c.pool.Get().(compressor)
		if !ok {
			w = newCompressor(codec, effort)
		}
		w.Reset(c.bytes)
		c.compressor = w
	}
	return c
}

func (c *compressingWriter) write(plain []byte) {
	if c.compressor == nil {
		c.bytes.Write(plain)
		return
	}
	_, err := c.compressor.Write(plain)
	must(err)
}

// finish gives the room for the header, and the compressed records.
func (c *compressingWriter) finish() []byte {
	if c.compressor != nil {
		must(c.compressor.Close())
	}
	if c.pool != nil {
		c.compressor.(compressor).Reset(io.Discard)
		c.pool.Put(c.compressor)
	}
	return c.bytes.Bytes()
}

// snappyWriter writes the blocks that follow a xerial header.
type snappyWriter struct {
	out          *bytes.Buffer
	plain, block []byte
}

func (w *snappyWriter) Write(p []byte) (int, error) {
	const blockBytes = 32 << 10
	for rest := p; len(rest) > 0; {
		n := min(len(rest), blockBytes-len(w.plain))
		if w.plain, rest = append(w.plain, rest[:n]...), rest[n:]; len(w.plain) == blockBytes {
			w.flush()
		}
	}
	return len(p), nil
}

func (w *snappyWriter) flush() {
	w.block = xerial.Encode(slices.Grow(w.block[:0], 2*len(w.plain)), w.plain) // with less room it allocates
	w.out.Write(w.block[xerialHeaderSize:])
	w.plain = w.plain[:0]
}

func (w *snappyWriter) Close() error {
	w.flush()
	return nil
}

// effortOf turns a level of Kafka's into the nearest one that the library has.
func effortOf(codec Codec, level int) int {
	const usualGzip, usualLZ4, usualZstd = 5, 9, 3
	switch {
	case codec == Gzip && level <= DefaultLevel:
		return usualGzip
	case codec == Gzip:
		return min(level, gzip.BestCompression)
	case codec == LZ4 && (level <= DefaultLevel || level == usualLZ4):
		return 0 // as in Kafka, the default level means the fast compressor
	case codec == LZ4:
		return min((level+1)/2, efforts-1)
	case level == DefaultLevel:
		level = usualZstd
	}
	return int(zstd.EncoderLevelFromZstd(level))
}

func newCompressor(codec Codec, effort int) compressor {
	switch codec {
	case Gzip:
		w, err := gzip.NewWriterLevel(nil, effort)
		must(err)
		return w
	case LZ4:
		levels := [efforts]lz4.CompressionLevel{lz4.Fast, lz4.Level1, lz4.Level2, lz4.Level3, lz4.Level4, lz4.Level5, lz4.Level6, lz4.Level7, lz4.Level8, lz4.Level9}
		w := lz4.NewWriter(nil)
		must(w.Apply(lz4.BlockSizeOption(lz4.Block64Kb), lz4.ChecksumOption(false), lz4.CompressionLevelOption(levels[effort])))
		return w
	default:
		// With a concurrency of one it starts no goroutine.
		w, err := zstd.NewWriter(nil, zstd.WithEncoderConcurrency(1), zstd.WithWindowSize(1<<20),
			zstd.WithZeroFrames(true), zstd.WithEncoderLevel(zstd.EncoderLevel(effort)))
		must(err)
		return w
	}
}

// must is for errors that only a wrong option or a failing writer could cause.
func must(err error) {
	if err != nil {
		assert.Failf("a codec failed on fixed options and memory: %v", err)
	}
}
