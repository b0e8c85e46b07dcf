package deadletter

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
)

// A header's name is one of these prefixes, and then a field.
const (
	// ErrorsPrefix is Apache Kafka's. Its fields say where the record first came from, and how it last failed.
	ErrorsPrefix = prefix + "errors."
	// previousPrefix is only in a letter of a letter. Its fields say where that earlier letter is, and how it had failed.
	previousPrefix = prefix + "previous."
	// replayHeader is only in a replay topic, and says which letter a record is.
	replayHeader = prefix + "replay"

	prefix = "__dlq."
)

// The fields. Numbers are written in decimal, and the timestamp in milliseconds.
var (
	placeFields   = []string{"topic", "partition", "offset", "timestamp"}
	failureFields = []string{"group", "delivery.count", "message"}
)

// A Place is where a record is. A number that is missing is -1.
type Place struct {
	Topic     string `json:"topic"`
	Partition int32  `json:"partition"`
	Offset    int64  `json:"offset"`
}

// A Failure is what a dead letter's headers say.
type Failure struct {
	// Place is where the record first came from.
	Place
	Group    string `json:"group"`
	Attempts int64  `json:"attempts"`
	Message  string `json:"message"`
	// Previous is nil, unless the record that the group gave up was itself a letter, at that place.
	Previous *Place `json:"previous,omitempty"`
}

// Input is where the group read the record that it gave up.
func (f *Failure) Input() Place {
	if f.Previous != nil {
		return *f.Previous
	}
	return f.Place
}

// New makes the dead letter of a record. The caller sets its topic, and the producer its timestamp.
func New(r *kgo.Record, group string, attempts int, reason string) *kgo.Record {
	headers, here := ownHeaders(r), ErrorsPrefix
	if placeOf(r, ErrorsPrefix) != nil {
		here = previousPrefix
		headers = slices.Concat(headers, copyFields(r, placeFields, ErrorsPrefix, ErrorsPrefix), copyFields(r, failureFields, ErrorsPrefix, previousPrefix))
	}
	add := func(prefix string, fields []string, values ...any) {
		for i, field := range fields {
			headers = append(headers, kgo.RecordHeader{Key: prefix + field, Value: fmt.Append([]byte{}, values[i])})
		}
	}
	add(here, placeFields, r.Topic, r.Partition, r.Offset, r.Timestamp.UnixMilli())
	add(ErrorsPrefix, failureFields, group, attempts, reason)
	return &kgo.Record{Key: r.Key, Value: r.Value, Headers: headers}
}

// FailureOf returns nil for a record that does not say where it came from.
func FailureOf(letter *kgo.Record) *Failure {
	origin := placeOf(letter, ErrorsPrefix)
	if origin == nil {
		return nil
	}
	return &Failure{
		Place: *origin, Previous: placeOf(letter, previousPrefix), Attempts: number(letter, ErrorsPrefix+"delivery.count", 64),
		Group: string(header(letter, ErrorsPrefix+"group")), Message: string(header(letter, ErrorsPrefix+"message")),
	}
}

// FailureUnlessReplay is [FailureOf], but nil also for a letter's copy in a replay topic.
// That has a letter's headers, and must not make its topic pass for a dead-letter topic.
func FailureUnlessReplay(r *kgo.Record) *Failure {
	if letter, _ := FromReplay(r); letter != nil {
		return nil
	}
	return FailureOf(r)
}

// IsHeader reports whether a header is one of those that a dead letter gains.
func IsHeader(name string) bool { return strings.HasPrefix(name, prefix) }

// FirstTimestamp is that of the record at a letter's [Failure.Place], in milliseconds, or -1 if the letter does not say.
func FirstTimestamp(letter *kgo.Record) int64 { return number(letter, ErrorsPrefix+"timestamp", 64) }

// Original returns the record that a letter first came from, to be appended there again.
func (f *Failure) Original(letter *kgo.Record) *kgo.Record {
	return &kgo.Record{Topic: f.Topic, Partition: f.Partition, Key: letter.Key, Value: letter.Value, Headers: ownHeaders(letter)}
}

// Restore returns the record as its group read it. If the letter lacks the record's timestamp, it gets
// the letter's.
func (f *Failure) Restore(letter *kgo.Record) *kgo.Record {
	r, input, here := f.Original(letter), f.Input(), ErrorsPrefix
	if f.Previous != nil {
		here = previousPrefix
		r.Headers = slices.Concat(r.Headers, copyFields(letter, placeFields, ErrorsPrefix, ErrorsPrefix), copyFields(letter, failureFields, previousPrefix, ErrorsPrefix))
	}
	r.Topic, r.Partition, r.Offset, r.Timestamp = input.Topic, input.Partition, input.Offset, letter.Timestamp
	if ms, err := strconv.ParseInt(string(header(letter, here+"timestamp")), 10, 64); err == nil {
		r.Timestamp = time.UnixMilli(ms)
	}
	return r
}

const replayFormat = "%s %x %d %d %d"

// Replay returns the record that hands a letter to its group. The id is that of the letter's topic.
func (f *Failure) Replay(letter *kgo.Record, topicID [16]byte) *kgo.Record {
	which := fmt.Appendf(nil, replayFormat, letter.Topic, topicID[:], letter.Partition, letter.Offset, letter.Timestamp.UnixMilli())
	return &kgo.Record{
		Topic: ReplayTopic(f.Group, f.Input().Topic), Partition: f.Input().Partition, Key: letter.Key, Value: letter.Value,
		Headers: append(slices.Clip(letter.Headers), kgo.RecordHeader{Key: replayHeader, Value: which}),
	}
}

// FromReplay undoes [Failure.Replay]. It returns nil for any other record.
func FromReplay(r *kgo.Record) (letter *kgo.Record, topicID [16]byte) {
	letter = &kgo.Record{Key: r.Key, Value: r.Value}
	var id []byte
	var ms int64
	_, err := fmt.Sscanf(string(header(r, replayHeader)), replayFormat, &letter.Topic, &id, &letter.Partition, &letter.Offset, &ms)
	if err != nil || placeOf(r, ErrorsPrefix) == nil {
		return nil, topicID
	}
	copy(topicID[:], id)
	letter.Timestamp = time.UnixMilli(ms)
	letter.Headers = slices.DeleteFunc(slices.Clone(r.Headers), func(h kgo.RecordHeader) bool { return h.Key == replayHeader })
	return letter, topicID
}

func placeOf(r *kgo.Record, prefix string) *Place {
	p := &Place{string(header(r, prefix+"topic")), int32(number(r, prefix+"partition", 32)), number(r, prefix+"offset", 64)}
	if p.Topic == "" || p.Partition < 0 {
		return nil
	}
	return p
}

// header gives the value of the last header of that name, or nil.
func header(r *kgo.Record, name string) []byte {
	for _, h := range slices.Backward(r.Headers) {
		if h.Key == name {
			return h.Value
		}
	}
	return nil
}

func number(r *kgo.Record, name string, bits int) int64 {
	if n, err := strconv.ParseUint(string(header(r, name)), 10, bits-1); err == nil {
		return int64(n)
	}
	return -1
}

// ownHeaders are those that a record had before it first became a letter.
func ownHeaders(r *kgo.Record) []kgo.RecordHeader {
	return slices.DeleteFunc(slices.Clone(r.Headers), func(h kgo.RecordHeader) bool { return IsHeader(h.Key) })
}

func copyFields(r *kgo.Record, fields []string, fromPrefix, toPrefix string) (headers []kgo.RecordHeader) {
	for _, field := range fields {
		if value := header(r, fromPrefix+field); value != nil {
			headers = append(headers, kgo.RecordHeader{Key: toPrefix + field, Value: value})
		}
	}
	return headers
}
