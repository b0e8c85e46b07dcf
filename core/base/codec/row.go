package codec

import (
	"encoding/binary"
	"errors"
)

// Packed is a value that is sent too often to pay for CBOR's reflection. It is
// encoded as a row: a length, and then its fields in order, without names.
//
// A reader skips what follows the fields that it knows, and leaves zero those
// that the row ends before. So a later release may add fields at the end.
type Packed interface {
	// Fields visits each field with the function for its type. The same visit
	// writes a row or reads one, so the two cannot disagree.
	Fields(*Row)
}

// Row is the place that a [Packed] value is being written to or read from.
type Row struct {
	// bytes is what has been written, or what is left to read.
	bytes     []byte
	reading   bool
	malformed bool
}

const rowLengthSize = 4

var errMalformedRow = errors.New("a packed value is cut off or malformed")

// nest visits a value as a row within this one.
func (r *Row) nest(v Packed) {
	if !r.reading {
		r.bytes = append(r.bytes, make([]byte, rowLengthSize)...)
		start := len(r.bytes)
		v.Fields(r)
		binary.BigEndian.PutUint32(r.bytes[start-rowLengthSize:], uint32(len(r.bytes)-start))
		return
	}
	head := r.consume(rowLengthSize)
	if r.malformed {
		return
	}
	inner := r.consume(int64(binary.BigEndian.Uint32(head)))
	after := r.bytes
	r.bytes = inner
	v.Fields(r)
	r.bytes = after
}

func (r *Row) consume(n int64) (taken []byte) {
	if n < 0 || n > int64(len(r.bytes)) {
		r.bytes, r.malformed = nil, true
		return nil
	}
	taken, r.bytes = r.bytes[:n], r.bytes[n:]
	return taken
}

// Omits reports that a row which is being written can end here, given that all its remaining fields are zero.
func (r *Row) Omits(restIsZero bool) bool { return restIsZero && !r.reading }

// Int visits an integer.
func Int[T ~int | ~int16 | ~int32 | ~int64 | ~uint8 | ~uint64](r *Row, v *T) {
	switch {
	case !r.reading:
		r.bytes = binary.AppendVarint(r.bytes, int64(*v))
	case len(r.bytes) > 0:
		value, size := binary.Varint(r.bytes)
		if *v = T(value); size <= 0 || int64(*v) != value {
			size = -1
		}
		r.consume(int64(size))
	}
}

// Bool visits a truth value.
func Bool(r *Row, v *bool) {
	var n uint8
	if *v {
		n = 1
	}
	if Int(r, &n); r.reading {
		*v = n != 0
	}
}

// Array visits bytes whose number is fixed.
func Array(r *Row, v []byte) {
	switch {
	case !r.reading:
		r.bytes = append(r.bytes, v...)
	case len(r.bytes) > 0:
		copy(v, r.consume(int64(len(v))))
	}
}

// Bytes visits any number of bytes, or a string.
func Bytes[T ~[]byte | ~string](r *Row, v *T) {
	length := int64(len(*v))
	switch Int(r, &length); {
	case !r.reading:
		r.bytes = append(r.bytes, *v...)
	case length != 0:
		*v = T(string(r.consume(length))) // a copy, whichever T is
	}
}

// packedPointer is a pointer to T that has the Fields method.
type packedPointer[T any] interface {
	*T
	Packed
}

// Optional visits a pointer that may be nil.
func Optional[T any, P packedPointer[T]](r *Row, v **T) {
	present := *v != nil
	if Bool(r, &present); !present {
		return
	}
	if r.reading {
		*v = new(T)
	}
	r.nest(P(*v))
}

// List visits a slice. It never makes room for more items than the input could hold.
func List[T any, P packedPointer[T]](r *Row, v *[]T) {
	count := len(*v)
	if Int(r, &count); count < 0 || r.reading && count > len(r.bytes)/rowLengthSize {
		r.consume(-1)
		return
	}
	if r.reading && count > 0 {
		*v = make([]T, count)
	}
	for i := range *v {
		r.nest(P(&(*v)[i]))
	}
}
