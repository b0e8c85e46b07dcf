package record

import (
	"encoding/binary"
	"errors"
	"fmt"
	"math"

	"quipu/core/base/ids"
)

// HeaderSize is the length of a batch that holds no records.
const HeaderSize = 61

// NoTimestamp stands for a time that was not given.
const NoTimestamp int64 = -1

// NoSequence is the base sequence of a marker, and of a batch without a producer.
const NoSequence int32 = -1

const magic = 2

// Where each field of the header starts.
const (
	atBaseOffset      = 0
	atLength          = 8
	atLeaderEpoch     = 12 // the length counts from here
	atMagic           = 16
	atCRC             = 17
	atAttributes      = 21 // the CRC covers from here
	atLastOffsetDelta = 23
	atFirstTimestamp  = 27
	atMaxTimestamp    = 35
	atProducer        = 43
	atProducerEpoch   = 51
	atBaseSequence    = 53
	atCount           = 57
)

// The two ways in which stored bytes can be a bad batch, for errors.Is.
var (
	ErrTruncated = errors.New("the batch is cut off")
	ErrCorrupt   = errors.New("the batch is corrupt")
)

// Attributes holds a batch's codec in its lowest three bits, and then its flags.
// Attributes(Zstd) | Transactional is a compressed batch of a transaction.
type Attributes int16

// The flags.
const (
	// LogAppendTime: every record's time is the header's MaxTimestamp.
	LogAppendTime Attributes = 1 << (3 + iota)
	// Transactional: the producer's next marker decides whether the batch counts.
	Transactional
	// Control: the batch is a marker, written by a broker.
	Control
	// HasDeleteHorizon: the header's FirstTimestamp is a delete horizon (KIP-534).
	HasDeleteHorizon

	codecBits Attributes = 0b111
)

// Header is the fixed part of a batch.
type Header struct {
	BaseOffset ids.Offset
	// Size is the length of the whole batch, header included.
	Size            int32
	LeaderEpoch     ids.LeaderEpoch
	CRC             uint32
	Attributes      Attributes
	LastOffsetDelta int32
	// FirstTimestamp is what the records' timestamps count from.
	FirstTimestamp int64
	MaxTimestamp   int64
	Producer       ids.Producer
	ProducerEpoch  ids.ProducerEpoch
	BaseSequence   int32
	Count          int32
}

// PlainHeader is the header to give [Build] for a batch that has no producer.
// (The zero Header names producer 0.)
func PlainHeader() Header {
	return Header{Producer: ids.NoProducer, ProducerEpoch: -1, BaseSequence: NoSequence}
}

// LastOffset is the last offset that the batch covers.
func (h Header) LastOffset() ids.Offset { return h.BaseOffset + ids.Offset(h.LastOffsetDelta) }

// NextOffset is the first offset after the batch.
func (h Header) NextOffset() ids.Offset { return h.LastOffset() + 1 }

// LastSequence is the sequence number at LastOffset. After the largest int32 comes 0.
func (h Header) LastSequence() int32 {
	if h.BaseSequence < 0 {
		return NoSequence
	}
	return (h.BaseSequence + h.LastOffsetDelta) & math.MaxInt32
}

// Codec is how the records are compressed.
func (h Header) Codec() Codec { return Codec(h.Attributes & codecBits) }

// Transactional reports whether the batch belongs to a transaction, or ends one.
func (h Header) Transactional() bool { return h.Attributes&Transactional != 0 }

// Control reports whether the batch is a marker.
func (h Header) Control() bool { return h.Attributes&Control != 0 }

// LogAppendTime reports whether the leader's clock has replaced the producer's.
func (h Header) LogAppendTime() bool { return h.Attributes&LogAppendTime != 0 }

// DeleteHorizon is the time after which compaction may drop the batch's
// tombstones, or the marker that it is, if one has been set.
func (h Header) DeleteHorizon() (int64, bool) {
	if h.Attributes&HasDeleteHorizon == 0 {
		return NoTimestamp, false
	}
	return h.FirstTimestamp, true
}

// ParseHeader reads the header at the start of b. It does not check the CRC, and
// needs no more than HeaderSize bytes.
func ParseHeader(b []byte) (Header, error) {
	if len(b) < HeaderSize {
		return Header{}, fmt.Errorf("%w: %d bytes are too few for a header", ErrTruncated, len(b))
	}
	if b[atMagic] != magic {
		return Header{}, fmt.Errorf("%w: its format is %d, not %d", ErrCorrupt, b[atMagic], magic)
	}
	length := binary.BigEndian.Uint32(b[atLength:])
	if length < HeaderSize-atLeaderEpoch || length > math.MaxInt32-atLeaderEpoch {
		return Header{}, fmt.Errorf("%w: its length is given as %d", ErrCorrupt, int32(length))
	}
	return Header{
		BaseOffset:      ids.Offset(binary.BigEndian.Uint64(b[atBaseOffset:])),
		Size:            int32(length) + atLeaderEpoch,
		LeaderEpoch:     ids.LeaderEpoch(binary.BigEndian.Uint32(b[atLeaderEpoch:])),
		CRC:             binary.BigEndian.Uint32(b[atCRC:]),
		Attributes:      Attributes(binary.BigEndian.Uint16(b[atAttributes:])),
		LastOffsetDelta: int32(binary.BigEndian.Uint32(b[atLastOffsetDelta:])),
		FirstTimestamp:  int64(binary.BigEndian.Uint64(b[atFirstTimestamp:])),
		MaxTimestamp:    int64(binary.BigEndian.Uint64(b[atMaxTimestamp:])),
		Producer:        ids.Producer(binary.BigEndian.Uint64(b[atProducer:])),
		ProducerEpoch:   ids.ProducerEpoch(binary.BigEndian.Uint16(b[atProducerEpoch:])),
		BaseSequence:    int32(binary.BigEndian.Uint32(b[atBaseSequence:])),
		Count:           int32(binary.BigEndian.Uint32(b[atCount:])),
	}, nil
}

// put writes the header over the start of b.
func (h Header) put(b []byte) {
	binary.BigEndian.PutUint64(b[atBaseOffset:], uint64(h.BaseOffset))
	binary.BigEndian.PutUint32(b[atLength:], uint32(h.Size-atLeaderEpoch))
	binary.BigEndian.PutUint32(b[atLeaderEpoch:], uint32(h.LeaderEpoch))
	b[atMagic] = magic
	binary.BigEndian.PutUint32(b[atCRC:], h.CRC)
	binary.BigEndian.PutUint16(b[atAttributes:], uint16(h.Attributes))
	binary.BigEndian.PutUint32(b[atLastOffsetDelta:], uint32(h.LastOffsetDelta))
	binary.BigEndian.PutUint64(b[atFirstTimestamp:], uint64(h.FirstTimestamp))
	binary.BigEndian.PutUint64(b[atMaxTimestamp:], uint64(h.MaxTimestamp))
	binary.BigEndian.PutUint64(b[atProducer:], uint64(h.Producer))
	binary.BigEndian.PutUint16(b[atProducerEpoch:], uint16(h.ProducerEpoch))
	binary.BigEndian.PutUint32(b[atBaseSequence:], uint32(h.BaseSequence))
	binary.BigEndian.PutUint32(b[atCount:], uint32(h.Count))
}
