package record

import (
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"io"

	"github.com/twmb/franz-go/pkg/kerr"

	"quipu/core/base/apierr"
	"quipu/core/base/ids"
)

// scanner walks encoded records. Either data holds them all, or it is a window
// that slides over source. A sliding window checks a batch of any decompressed size
// in fixed memory, but then the keys and values that it gives are good only for
// telling null from not.
//
// The first error sticks, and leaves nothing more to read.
type scanner struct {
	data []byte
	at   int // the next byte of data
	// passed counts the bytes that have slid out of the window.
	passed int
	source io.Reader
	err    error

	// key, unless it is nil, is room for a key, which then stays good when the window slides.
	key []byte
	// maxHeaders is how many headers of one record may be kept.
	maxHeaders int
	// delivery is from the headers of the last record.
	delivery deliveryHeaders
}

// maxWholeKey is the longest key that a scanner copies in full.
const maxWholeKey = 32 << 10

var errTooManyHeaders = apierr.New(kerr.MessageTooLarge, "a record has too many headers to hold in memory")

// readRecord reads the next record into r, and gives its length:
//
//	length, attributes, timestamp delta, offset delta, key, value, header count, headers
//
// The attributes are one unused byte. The numbers are zigzag varints, and bytes
// follow their length, which is -1 for null.
func (s *scanner) readRecord(h *Header, r *Record, withHeaders bool) int {
	length := s.varint()
	start := s.position()
	s.next(1)
	r.Timestamp = h.FirstTimestamp + s.varlong()
	if h.Attributes&LogAppendTime != 0 {
		r.Timestamp = h.MaxTimestamp
	}
	r.Offset = h.BaseOffset + ids.Offset(s.varint())
	if s.key == nil {
		r.Key = s.bytes()
	} else {
		r.Key = s.copyKey()
	}
	r.Value = s.bytes()
	count := s.varint()
	if s.delivery = (deliveryHeaders{}); count < 0 {
		s.failInvalid("a record counts %d headers", count)
	} else if withHeaders && count > s.maxHeaders {
		s.fail(errTooManyHeaders)
	}
	for ; count > 0 && s.err == nil; count-- {
		key, value := s.header()
		if key == nil {
			s.failInvalid("a record's header has a null key")
		}
		if withHeaders {
			r.Headers = append(r.Headers, RecordHeader{Key: string(key), Value: value})
		}
	}
	if got := s.position() - start; got != length {
		s.failInvalid("a record's length is given as %d, but its fields take %d bytes", length, got)
	}
	return length
}

// expectEnd checks that nothing follows the last record.
func (s *scanner) expectEnd() {
	if s.at < len(s.data) || s.slide() {
		s.failInvalid("bytes follow the last record that the batch counts")
	}
}

func (s *scanner) position() int { return s.passed + s.at }

func (s *scanner) varint() int {
	// Nearly every number in a record fits one byte or two.
	if rest := s.data[s.at:]; len(rest) >= 2 {
		if rest[0] < 0x80 {
			s.at++
			return unzigzag(int(rest[0]))
		}
		if rest[1] < 0x80 {
			s.at += 2
			return unzigzag(int(rest[0]&0x7f) | int(rest[1])<<7)
		}
	}
	start := s.position()
	n := s.varlong()
	if s.position()-start > binary.MaxVarintLen32 || n != int64(int32(n)) {
		s.fail(apierr.New(kerr.CorruptMessage, "a number in a record does not fit 32 bits"))
		return 0
	}
	return int(n)
}

func unzigzag(n int) int { return n>>1 ^ -(n & 1) }

func (s *scanner) varlong() int64 {
	for {
		n, size := binary.Varint(s.data[s.at:])
		switch {
		case size > 0:
			s.at += size
			return n
		case size < 0:
			s.fail(apierr.New(kerr.CorruptMessage, "a number in a record does not fit 64 bits"))
			return 0
		case !s.slide():
			s.failEndedEarly()
			return 0
		}
	}
}

// bytes reads a field with its length. It is field(length()) written out, since it is most of a record's cost.
func (s *scanner) bytes() []byte {
	length := s.varint()
	if length >= 0 {
		return s.next(length)
	}
	s.checkLength(length)
	return nil
}

func (s *scanner) length() int { return s.checkLength(s.varint()) }

func (s *scanner) checkLength(length int) int {
	if length < -1 {
		s.failInvalid("a length in a record is given as %d", length)
	}
	return length
}

func (s *scanner) field(length int) []byte {
	if length < 0 {
		return nil
	}
	return s.next(length)
}

// copyKey gives the next key. For a very long one it gives the start and a digest of
// the rest, which together are longer than any key that is given whole.
func (s *scanner) copyKey() []byte {
	length := s.varint()
	if length < 0 {
		return nil
	}
	s.key = s.key[:0]
	s.stream(min(length, maxWholeKey), func(piece []byte) { s.key = append(s.key, piece...) })
	if length > maxWholeKey {
		digest := sha256.New()
		s.stream(length-maxWholeKey, func(piece []byte) { digest.Write(piece) })
		s.key = digest.Sum(s.key)
	}
	return s.key
}

// stream passes n bytes, and shows all of them, a piece at a time.
func (s *scanner) stream(n int, show func([]byte)) {
	for n > 0 {
		if s.at == len(s.data) && !s.slide() {
			s.failEndedEarly()
			return
		}
		piece := s.next(min(n, len(s.data)-s.at))
		show(piece)
		n -= len(piece)
	}
}

// next passes n bytes, and gives those of them that are still in the window.
func (s *scanner) next(n int) []byte {
	for n > len(s.data)-s.at {
		n -= len(s.data) - s.at
		s.at = len(s.data)
		if !s.slide() {
			s.failEndedEarly()
			return nil
		}
	}
	s.at += n
	return s.data[s.at-n : s.at : s.at]
}

// slide drops the bytes that have been read, and reports whether more have come.
func (s *scanner) slide() bool {
	for s.source != nil {
		kept := copy(s.data, s.data[s.at:])
		s.passed, s.at = s.position(), 0
		n, err := s.source.Read(s.data[kept:cap(s.data)])
		s.data = s.data[:kept+n]
		switch {
		case err != nil && !errors.Is(err, io.EOF):
			s.fail(err)
		case err != nil:
			s.source = nil
			return n > 0
		case n > 0:
			return true
		}
	}
	return false
}

func (s *scanner) failEndedEarly() { s.failInvalid("the batch ends before the records that it counts") }

func (s *scanner) failInvalid(format string, args ...any) {
	if s.err == nil {
		s.fail(apierr.New(kerr.InvalidRecord, format, args...))
	}
}

func (s *scanner) fail(err error) {
	if s.err == nil {
		s.err = err
	}
	s.at, s.source = len(s.data), nil
}
