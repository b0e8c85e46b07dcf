package record

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"sync"

	"github.com/klauspost/compress/gzip"
	"github.com/klauspost/compress/snappy"
	"github.com/klauspost/compress/zstd"
	"github.com/pierrec/lz4/v4"
	"github.com/twmb/franz-go/pkg/kerr"

	"quipu/core/refusal"
)

const (
	// MaxInflatedBytes is the most that one batch's records may take when they
	// are decompressed. Consumers and compaction hold that much in memory, and a
	// few kilobytes of zstd could otherwise ask for gigabytes. Clients close a
	// batch at about a megabyte, before compression.
	MaxInflatedBytes = 256 << 20
	// maxZstdWindow is the history that zstd's highest level asks of a reader,
	// and the most that its own library grants. Only what is filled is touched.
	maxZstdWindow = 128 << 20
	// maxSnappyRatio: snappy's best element turns 3 bytes into 64. A block that
	// claims more is lying, and is refused before memory is set aside for it.
	maxSnappyRatio = 22
	// windowSize is how much of the inflated records Validate sees at a time.
	windowSize = 64 << 10
	// maxPooledBlock keeps one huge snappy block from staying in the pool.
	maxPooledBlock = 4 << 20
)

var errInflatesTooFar = inflatesPast(MaxInflatedBytes)

func inflatesPast(limit int) error {
	return refusal.New(kerr.MessageTooLarge, "the batch inflates to more than %d MiB; send smaller batches", limit>>20)
}

func undecodable(err error) error {
	if errors.Is(err, errInflatesTooFar) {
		return err
	}
	return refusal.New(kerr.CorruptMessage, "the batch's records cannot be decompressed: %v", err)
}

// inflate gives all of a batch's records uncompressed.
func inflate(codec Codec, payload []byte, limit int) ([]byte, error) {
	if codec == None {
		return payload, nil
	}
	in := takeInflater()
	defer in.release()
	source, err := in.open(codec, payload)
	if err != nil {
		return nil, undecodable(err)
	}
	plain, err := io.ReadAll(io.LimitReader(source, int64(limit)+1))
	if err != nil {
		return nil, undecodable(err)
	}
	if len(plain) > limit {
		return nil, inflatesPast(limit)
	}
	return plain, nil
}

// inflater holds the readers of every codec, to be used again.
type inflater struct {
	payload bytes.Reader
	gzip    gzip.Reader
	snappy  snappyReader
	lz4     *lz4.Reader
	zstd    *zstd.Decoder
	window  [windowSize]byte
}

var inflaters = sync.Pool{New: func() any { return new(inflater) }}

func takeInflater() *inflater { return inflaters.Get().(*inflater) }

func (in *inflater) release() {
	in.payload.Reset(nil)
	in.snappy.rest, in.snappy.unread = nil, nil
	if cap(in.snappy.block) > maxPooledBlock {
		in.snappy.block = nil
	}
	inflaters.Put(in)
}

func (in *inflater) open(codec Codec, payload []byte) (io.Reader, error) {
	in.payload.Reset(payload)
	switch codec {
	case Gzip:
		return &in.gzip, in.gzip.Reset(&in.payload)
	case Snappy:
		in.snappy.reset(payload)
		return &in.snappy, nil
	case LZ4:
		if in.lz4 == nil {
			in.lz4 = lz4.NewReader(nil)
		}
		in.lz4.Reset(&in.payload)
		return in.lz4, checkLZ4Frame(payload)
	case Zstd:
		if in.zstd == nil {
			// With a concurrency of one it starts no goroutine.
			decoder, err := zstd.NewReader(nil, zstd.WithDecoderConcurrency(1), zstd.WithDecoderMaxWindow(maxZstdWindow))
			must(err)
			in.zstd = decoder
		}
		return in.zstd, in.zstd.Reset(&in.payload)
	}
	return nil, fmt.Errorf("%v is unknown", codec)
}

// checkLZ4Frame holds a payload to what Java consumers can read, which is less
// than the library can: exactly one whole frame, of independent blocks.
func checkLZ4Frame(payload []byte) error {
	const (
		frameMagic                           = 0x184d2204
		dictionary, contentSum, contentSize  = 1 << 0, 1 << 2, 1 << 3
		blockSums, independent, uncompressed = 1 << 4, 1 << 5, 1 << 31
	)
	if len(payload) < 5 || binary.LittleEndian.Uint32(payload) != frameMagic || payload[4]&(independent|dictionary) != independent {
		return errors.New("they are not an lz4 frame of independent blocks")
	}
	optional := func(flag byte, size int) int {
		if payload[4]&flag == 0 {
			return 0
		}
		return size
	}
	for at := 7 + optional(contentSize, 8); at+4 <= len(payload); {
		block := binary.LittleEndian.Uint32(payload[at:]) &^ uncompressed
		if block == 0 {
			if at+4+optional(contentSum, 4) == len(payload) {
				return nil
			}
			break
		}
		if int(block) > len(payload)-at { // or the sum could overflow a 32-bit int
			break
		}
		at += 4 + int(block) + optional(blockSums, 4)
	}
	return errors.New("the lz4 frame does not end where the batch does")
}

// Java frames snappy as the xerial library does: this magic, two version
// numbers, and blocks that each follow their length. Others send one raw block.
var xerialMagic = []byte("\x82SNAPPY\x00")

const xerialHeaderSize = 16

// snappyReader reads either form, one block at a time.
type snappyReader struct {
	framed        bool
	rest          []byte // not yet decoded
	block, unread []byte
}

func (r *snappyReader) reset(payload []byte) {
	r.framed = len(payload) >= xerialHeaderSize && bytes.HasPrefix(payload, xerialMagic)
	r.rest, r.unread = payload, nil
	if r.framed {
		r.rest = payload[xerialHeaderSize:]
	}
}

func (r *snappyReader) Read(p []byte) (int, error) {
	for len(r.unread) == 0 {
		if len(r.rest) == 0 {
			return 0, io.EOF
		}
		if err := r.decodeBlock(); err != nil {
			return 0, err
		}
	}
	n := copy(p, r.unread)
	r.unread = r.unread[n:]
	return n, nil
}

func (r *snappyReader) decodeBlock() error {
	start, end := 0, len(r.rest)
	if r.framed {
		if end < 4 || int64(binary.BigEndian.Uint32(r.rest)) > int64(end-4) {
			return errors.New("a snappy block is cut off")
		}
		start, end = 4, 4+int(binary.BigEndian.Uint32(r.rest))
	}
	encoded := r.rest[start:end]
	r.rest = r.rest[end:]
	size, err := snappy.DecodedLen(encoded)
	switch {
	case err != nil:
		return err
	case size > maxSnappyRatio*len(encoded):
		return fmt.Errorf("a snappy block of %d bytes cannot hold the %d that it claims", len(encoded), size)
	case size > MaxInflatedBytes:
		return errInflatesTooFar
	}
	// The plain Decode also takes the S2 extensions, which consumers do not.
	r.block, err = snappy.DecodeStrict(r.block[:cap(r.block)], encoded)
	r.unread = r.block
	return err
}
