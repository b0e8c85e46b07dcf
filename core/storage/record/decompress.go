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

	"quipu/core/base/apierr"
)

const (
	// MaxDecompressedBytes is the most that one batch's records may take when they
	// are decompressed. Consumers hold that much in memory, and a
	// few kilobytes of zstd could otherwise ask for gigabytes. Clients close a
	// batch at about a megabyte, before compression.
	MaxDecompressedBytes = 256 << 20
	// MaxOrdinaryBytes is the same for an ordinary [Decompressor], and bounds the time that it takes.
	MaxOrdinaryBytes = 16 << 20
	// ordinaryHistory bounds its memory: it is the largest zstd window or snappy block that
	// it holds. No lz4 block is larger, and gzip's window is 32 KiB.
	ordinaryHistory = 4 << 20
	// maxZstdWindow is the history that zstd's highest level asks of a reader,
	// and the most that its own library grants.
	maxZstdWindow = 128 << 20
	// maxSnappyRatio: snappy's best element turns 3 bytes into 64. A block that
	// claims more is corrupt, and is refused before memory is set aside for it.
	maxSnappyRatio = 22
	// windowSize is how much of the decompressed records a scanner sees at a time.
	windowSize = 64 << 10
)

// ErrNeedsLargeDecompressor says that a batch is too much for an ordinary [Decompressor]. It says nothing of whether the batch is valid.
var ErrNeedsLargeDecompressor = errors.New("the batch needs more memory or time to decompress than an ordinary one")

var errDecompressedTooLarge = decompressedSizeError(MaxDecompressedBytes)

func decompressedSizeError(limit int) error {
	return apierr.New(kerr.MessageTooLarge, "the batch inflates to more than %d MiB; send smaller batches", limit>>20)
}

// Decompressor is the memory for decompressing one batch at a time, which goes through it as a
// stream. An ordinary one holds a few megabytes, and gives [ErrNeedsLargeDecompressor] for the rare batch that
// needs more. A large one takes every valid batch. It belongs to one goroutine at a time.
type Decompressor struct {
	large bool
	// decompressed counts all that has come out, and began is what it was at this batch's start.
	decompressed, batchStart int64
	source                   io.Reader
	// narrowed says that this batch is read with a smaller zstd window than it asks for.
	narrowed bool

	payload bytes.Reader
	gzip    gzip.Reader
	snappy  snappyReader
	lz4     *lz4.Reader
	zstd    *zstd.Decoder
	window  [windowSize]byte
}

var ordinaryDecompressors = sync.Pool{New: func() any { return new(Decompressor) }}

// GetDecompressor gives an ordinary decompressor. The caller owes a Release.
func GetDecompressor() *Decompressor { return ordinaryDecompressors.Get().(*Decompressor) }

// NewLargeDecompressor makes a decompressor that grows to what its batches need: 128 MiB for zstd's
// widest window, or one snappy block. It is never pooled, since a pool may keep one for each processor.
func NewLargeDecompressor() *Decompressor { return &Decompressor{large: true} }

// Release lets go of the last batch, and gives an ordinary decompressor back.
func (d *Decompressor) Release() {
	d.payload.Reset(nil)
	d.source, d.snappy.rest, d.snappy.unread = nil, nil, nil
	if cap(d.snappy.block) > ordinaryHistory {
		d.snappy.block = nil
	}
	if !d.large {
		ordinaryDecompressors.Put(d)
	}
}

// Large reports whether it takes every valid batch.
func (d *Decompressor) Large() bool { return d.large }

// DecompressedBytes counts the bytes that it has decompressed. The difference of two counts measures the work between them.
func (d *Decompressor) DecompressedBytes() int64 { return d.decompressed }

// withDecompressor is for callers that need no bound on how many batches are decompressed at once.
func withDecompressor(use func(*Decompressor) error) error {
	d := GetDecompressor()
	defer d.Release()
	if err := use(d); !errors.Is(err, ErrNeedsLargeDecompressor) {
		return err
	}
	return use(NewLargeDecompressor())
}

// decompressAll gives all of a batch's records uncompressed.
func decompressAll(codec Codec, payload []byte, limit int) (plain []byte, err error) {
	if codec == None {
		return payload, nil
	}
	err = withDecompressor(func(d *Decompressor) error {
		if err := d.open(codec, payload); err != nil {
			return err
		}
		d.snappy.maxBlock = min(d.snappy.maxBlock, limit)
		plain, err = io.ReadAll(io.LimitReader((*decompressedReader)(d), int64(limit)+1))
		return err
	})
	if len(plain) > limit || errors.Is(err, errDecompressedTooLarge) {
		return nil, decompressedSizeError(limit)
	}
	return plain, err
}

// newScanner starts on a batch's records.
func (d *Decompressor) newScanner(b *Batch) scanner {
	if b.Codec() == None {
		return scanner{data: b.Bytes[HeaderSize:]}
	}
	if err := d.open(b.Codec(), b.Bytes[HeaderSize:]); err != nil {
		return scanner{err: err}
	}
	return scanner{data: d.window[:0], source: (*decompressedReader)(d)}
}

// decompressedReader is an open decompressor as a reader. Its errors are io.EOF, ErrNeedsLargeDecompressor and API errors.
type decompressedReader Decompressor

func (r *decompressedReader) Read(p []byte) (int, error) {
	d := (*Decompressor)(r)
	n, err := d.source.Read(p)
	d.decompressed += int64(n)
	if size := d.decompressed - d.batchStart; size > MaxDecompressedBytes || size > MaxOrdinaryBytes && !d.large {
		err = errDecompressedTooLarge
	}
	return n, d.translateError(err)
}

// translateError turns a codec's error into one of this package's.
func (d *Decompressor) translateError(err error) error {
	if err == nil || err == io.EOF { //nolint:errorlint // a reader's end is never wrapped
		return err
	}
	tooFar := errors.Is(err, errDecompressedTooLarge)
	switch {
	case !d.large && (tooFar || d.narrowed || errors.Is(err, zstd.ErrWindowSizeExceeded) || errors.Is(err, zstd.ErrDecoderSizeExceeded)):
		return ErrNeedsLargeDecompressor
	case tooFar:
		return err
	}
	return undecodable(err)
}

func undecodable(err error) error {
	return apierr.New(kerr.CorruptMessage, "the batch's records cannot be decompressed: %v", err)
}

func (d *Decompressor) open(codec Codec, payload []byte) (err error) {
	d.payload.Reset(payload)
	d.batchStart, d.narrowed = d.decompressed, false
	maxWindow, maxBlock := ordinaryHistory, ordinaryHistory
	if d.large {
		maxWindow, maxBlock = maxZstdWindow, MaxDecompressedBytes
	}
	switch codec {
	case Gzip:
		d.source, err = &d.gzip, d.gzip.Reset(&d.payload)
	case Snappy:
		d.snappy.reset(payload)
		d.source, d.snappy.maxBlock = &d.snappy, maxBlock
	case LZ4:
		if d.lz4 == nil {
			d.lz4 = lz4.NewReader(nil)
		}
		d.lz4.Reset(&d.payload)
		d.source, err = d.lz4, checkLZ4Frame(payload)
	case Zstd:
		if d.zstd == nil {
			// With a concurrency of one it starts no goroutine.
			d.zstd, err = zstd.NewReader(nil, zstd.WithDecoderConcurrency(1), zstd.WithDecoderMaxWindow(uint64(maxWindow)))
			must(err)
		}
		d.source, err = d.zstd, d.zstd.Reset(d.narrowZstdWindow(payload))
	default:
		err = fmt.Errorf("%v is unknown", codec)
	}
	if err != nil {
		return undecodable(err)
	}
	return nil
}

// narrowZstdWindow gives an ordinary decompressor the payload with a window that it can afford.
// At zstd's high levels a producer asks for up to 128 MiB, however small its batch. A frame
// that does reach further back fails to decode, and is then left to a large decompressor.
func (d *Decompressor) narrowZstdWindow(payload []byte) io.Reader {
	const (
		frameMagic, singleSegment = 0xfd2fb528, 1 << 5
		atFlags, atWindow         = 4, 5
		// A window's byte has its binary logarithm, less 10, above three bits of mantissa.
		ordinary, widest = (22 - 10) << 3, (27 - 10) << 3
	)
	d.narrowed = !d.large && len(payload) > atWindow && binary.LittleEndian.Uint32(payload) == frameMagic &&
		payload[atFlags]&singleSegment == 0 && payload[atWindow] > ordinary && payload[atWindow] <= widest
	if !d.narrowed {
		return &d.payload
	}
	d.payload.Reset(payload[atWindow+1:])
	return io.MultiReader(bytes.NewReader(append(payload[:atWindow:atWindow], ordinary)), &d.payload)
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
	maxBlock      int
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
	case size > r.maxBlock:
		return errDecompressedTooLarge
	}
	// The plain Decode also takes the S2 extensions, which consumers do not.
	r.block, err = snappy.DecodeStrict(r.block[:cap(r.block)], encoded)
	r.unread = r.block
	return err
}
