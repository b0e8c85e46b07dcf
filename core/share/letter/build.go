package letter

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

	"quipu/core/base/ids"
	"quipu/core/coordinator/share/progress"
	"quipu/core/storage/record"
)

// A header's name is one of these prefixes, and then a field. Package quipu/net/deadletter explains them.
const (
	prefix         = "__dlq."
	errorsPrefix   = prefix + "errors."
	previousPrefix = prefix + "previous."
	// OmittedHeader marks a letter that lacks its record's key, value and headers, so there is nothing to replay.
	OmittedHeader = errorsPrefix + "omitted"
)

// maxBatchBytes is where a batch of letters ends, if their topic would take more.
const maxBatchBytes = 1 << 20

var (
	placeFields   = []string{"topic", "partition", "offset", "timestamp"}
	failureFields = []string{"group", "delivery.count", "message"}
)

// messages are Kafka's, where it has one.
var messages = map[progress.Cause]string{
	progress.Rejected: "Offset rejected by client.",
	progress.Released: "Offset delivery count exceeded the threshold.",
	progress.Expired:  "Offset delivery count exceeded the threshold. The last lock expired.",
	progress.Closed:   "Offset delivery count exceeded the threshold. The last member's session closed.",
}

// Source is where a group's records come from.
type Source struct {
	Group, Topic string
	Partition    int32
}

// New makes the dead letter of a record. One that is itself a letter keeps the place where it first came from.
func New(r record.Record, from Source, state progress.State, withContents bool, now int64) record.Record {
	letter, here := record.Record{Timestamp: now}, errorsPrefix
	add := func(prefix string, fields []string, values ...any) {
		for i, field := range fields {
			letter.Headers = append(letter.Headers, record.RecordHeader{Key: prefix + field, Value: fmt.Append([]byte{}, values[i])})
		}
	}
	keep := func(prefix string, fields []string) {
		for _, field := range fields {
			if value := lastHeader(r, errorsPrefix+field); value != nil {
				letter.Headers = append(letter.Headers, record.RecordHeader{Key: prefix + field, Value: value})
			}
		}
	}
	if withContents {
		letter.Key, letter.Value = r.Key, r.Value
		letter.Headers = slices.DeleteFunc(slices.Clone(r.Headers), func(h record.RecordHeader) bool { return strings.HasPrefix(h.Key, prefix) })
		if _, err := strconv.ParseUint(string(lastHeader(r, errorsPrefix+"partition")), 10, 31); err == nil && len(lastHeader(r, errorsPrefix+"topic")) > 0 {
			here = previousPrefix
			keep(errorsPrefix, placeFields)
			keep(previousPrefix, failureFields)
		}
	}
	add(here, placeFields, from.Topic, from.Partition, int64(r.Offset), r.Timestamp)
	add(errorsPrefix, failureFields, from.Group, state.Deliveries, messages[state.Cause])
	if !withContents {
		letter.Headers = append(letter.Headers, record.RecordHeader{Key: OmittedHeader, Value: []byte("true")})
	}
	return letter
}

func lastHeader(r record.Record, name string) []byte {
	for _, h := range slices.Backward(r.Headers) {
		if h.Key == name {
			return h.Value
		}
	}
	return nil
}

// Batch gathers as many letters as their topic takes in one batch. It is pure, so a job may use it.
type Batch struct {
	Target *Target
	// Offsets are those of the records whose letters it has.
	Offsets []ids.Offset

	letters []record.Record
	bytes   int
}

// Add takes the letter of the record at an offset, and reports whether there was room. There always is for the first.
func (b *Batch) Add(offset ids.Offset, letter record.Record) bool {
	const perRecord, perHeader = 40, 10 // the most that their lengths and numbers take
	size := perRecord + len(letter.Key) + len(letter.Value)
	for _, h := range letter.Headers {
		size += perHeader + len(h.Key) + len(h.Value)
	}
	// A letter that may be refused goes alone, so that it holds up no other.
	if len(b.letters) > 0 && (record.HeaderSize+b.bytes+size > min(b.Target.settings.MaxMessageBytes, maxBatchBytes) || b.lacksKey(letter) || b.lacksKey(b.letters[0])) {
		return false
	}
	b.letters, b.Offsets, b.bytes = append(b.letters, letter), append(b.Offsets, offset), b.bytes+size
	return true
}

func (b *Batch) lacksKey(letter record.Record) bool {
	return b.Target.settings.Compact && letter.Key == nil
}

// Encode gives a batch of at least one letter, or says why its topic does not take it. A record that
// fitted its own topic only because it was compressed is compressed again.
func (b *Batch) Encode() ([]byte, error) {
	topic := b.Target.settings
	if b.lacksKey(b.letters[0]) {
		return nil, fmt.Errorf("the letter of offset %d has no key, and topic %s is compacted", b.Offsets[0], b.Target.Topic)
	}
	build := func(codec record.Codec) []byte {
		header := record.PlainHeader()
		header.Attributes = record.Attributes(codec)
		return record.Build(header, b.letters).Bytes
	}
	codec, fixed := record.CodecNamed(topic.Compression)
	encoded, limit := build(codec), min(topic.MaxMessageBytes, MaxBytes)
	if len(encoded) > limit && !fixed {
		encoded = build(record.Gzip) // which every client reads
	}
	if len(encoded) > limit {
		return nil, fmt.Errorf("the letter of offset %d has %d bytes, and the max.message.bytes of topic %s allows %d", b.Offsets[0], len(encoded), b.Target.Topic, limit)
	}
	return encoded, nil
}
