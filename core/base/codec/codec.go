// Package codec is the encoding of everything that Quipu stores or sends in a
// format of its own: CBOR, with a small number for each field.
//
// A reader skips fields that it does not know and leaves missing ones zero. So
// a later release may add a field, but never gives a number a new meaning, and
// two releases can share a cluster or a data folder. The few messages that go
// with every record between nodes are [Packed] instead, which can grow likewise.
//
// Like every package outside quipu/node, it is there to be read, not imported.
package codec

import (
	"bytes"
	"encoding/binary"
	"errors"
	"hash/crc32"
	"math"

	"github.com/fxamacker/cbor/v2"

	"quipu/core/base/assert"
)

// ErrDamaged says that checksummed bytes are not the ones that were written.
var ErrDamaged = errors.New("checksum does not match")

var (
	// Sorted map keys keep Go's map order out of the bytes.
	encoder = must(cbor.EncOptions{Sort: cbor.SortBytewiseLexical}.UserBufferEncMode())
	// Counts are bounded by the input's length, which the decoder checks before
	// it allocates. Clients' names need not be UTF-8, and must come back as given.
	decoder = must(cbor.DecOptions{
		MaxArrayElements: math.MaxInt32,
		MaxMapPairs:      math.MaxInt32,
		UTF8:             cbor.UTF8DecodeInvalid,
	}.DecMode())
	castagnoli = crc32.MakeTable(crc32.Castagnoli)
)

func must[T any](value T, err error) T {
	if err != nil {
		assert.Failf("codec: %v", err)
	}
	return value
}

// Marshal encodes v. A type that cannot be encoded is a bug, and panics.
func Marshal(v any) []byte { return must(encoder.Marshal(v)) }

// MarshalTo encodes a message, which may be [Packed], onto the end of a buffer.
func MarshalTo(buffer *bytes.Buffer, v any) {
	if packed, is := v.(Packed); is {
		row := Row{bytes: buffer.AvailableBuffer()}
		row.nest(packed)
		buffer.Write(row.bytes)
		return
	}
	must(v, encoder.MarshalToBuffer(v, buffer))
}

// Unmarshal decodes all of b into v, which keeps no pointer into b.
func Unmarshal(b []byte, v any) error { return decoder.Unmarshal(b, v) }

// UnmarshalFirst decodes what MarshalTo put at the start of b, and returns what follows it.
func UnmarshalFirst(b []byte, v any) (rest []byte, err error) {
	packed, is := v.(Packed)
	if !is {
		return decoder.UnmarshalFirst(b, v)
	}
	row := Row{bytes: b, reading: true}
	if row.nest(packed); row.malformed {
		return nil, errMalformedRow
	}
	return row.bytes, nil
}

// EncodeWithCRC encodes v, followed by a CRC-32C of the encoding.
func EncodeWithCRC(v any) []byte {
	b := Marshal(v)
	return binary.BigEndian.AppendUint32(b, crc32.Checksum(b, castagnoli))
}

// DecodeWithCRC checks and decodes what EncodeWithCRC made.
func DecodeWithCRC(b []byte, v any) error {
	n := len(b) - crc32.Size
	if n <= 0 || binary.BigEndian.Uint32(b[n:]) != crc32.Checksum(b[:n], castagnoli) {
		return ErrDamaged
	}
	return Unmarshal(b[:n], v)
}
