package record

import "strconv"

const (
	// DeliverAtHeader is the header before whose time a record is not delivered to a share group. Its
	// value is milliseconds since 1970, in decimal. Of several, the last counts.
	DeliverAtHeader = "quipu.deliver.at"
	// letterHeader is in every dead letter. One that a worker writes keeps its record's headers, whatever they say.
	letterHeader = "__dlq.errors.topic"
	// maxDeliverAtBytes has room for any int64.
	maxDeliverAtBytes = 20
)

// BadDeliverAt stands for a DeliverAtHeader that does not parse.
const BadDeliverAt int64 = -1

// deliveryHeaders is what the headers of one record say about its delivery.
type deliveryHeaders struct {
	// at is 0 without a DeliverAtHeader.
	at            int64
	bad, isLetter bool
}

// checked is the time that a producer is held to.
func (d deliveryHeaders) checked() int64 {
	switch {
	case d.isLetter:
		return 0
	case d.bad:
		return BadDeliverAt
	}
	return d.at
}

// header reads one of a record's headers, and notes it if it is about delivery.
func (s *scanner) header() (key, value []byte) {
	length := s.length()
	if length != len(DeliverAtHeader) && length != len(letterHeader) {
		return s.field(length), s.bytes()
	}
	key = s.whole(length)
	if string(key) != DeliverAtHeader {
		s.delivery.isLetter = s.delivery.isLetter || string(key) == letterHeader
		return key, s.bytes()
	}
	if length = s.length(); length < 0 || length > maxDeliverAtBytes {
		s.delivery.bad = true
		return key, s.field(length)
	}
	value = s.whole(length)
	if at, err := strconv.ParseUint(string(value), 10, 63); err == nil {
		s.delivery.at = int64(at)
	} else {
		s.delivery.bad = true
	}
	return key, value
}

// whole is next for a few bytes that must be seen together, even where the window slides.
func (s *scanner) whole(n int) []byte {
	for more := true; more && len(s.data)-s.at < n; {
		more = s.slide()
	}
	return s.next(n)
}

// ScanDeliveries is [Decompressor.ScanKeys], or without keys [Decompressor.ScanRecords], with the time before which each record is
// not delivered, or 0. A header that does not parse, as in a record from before it had a meaning, counts for nothing.
func (d *Decompressor) ScanDeliveries(b *Batch, withKeys bool, visit func(r *Record, deliverAt int64) bool) error {
	s := d.newScanner(b)
	if withKeys && b.Codec() != None {
		s.key = []byte{}
	}
	return s.visitRecords(b, func(r *Record) bool { return visit(r, s.delivery.at) })
}

// ScanProduced is [Decompressor.ScanRecords], with each record's part in [Batch.LatestDeliverAt].
func (d *Decompressor) ScanProduced(b *Batch, visit func(r *Record, deliverAt int64) bool) error {
	s := d.newScanner(b)
	return s.visitRecords(b, func(r *Record) bool { return visit(r, s.delivery.checked()) })
}
