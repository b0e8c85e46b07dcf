package client

import (
	"encoding/base64"
	"errors"
	"fmt"
	"time"
	"unicode/utf8"

	"github.com/twmb/franz-go/pkg/kgo"
)

// A Record is a record as `consume --json` prints it and `produce --input json`
// reads it. A key or a value is null, a string if it is UTF-8, or else
// {"base64": "..."}, so that nothing is lost on the way.
type Record struct {
	Topic     string   `json:"topic"`
	Partition int32    `json:"partition"`
	Offset    int64    `json:"offset"`
	Timestamp *int64   `json:"timestamp"` // milliseconds since 1970
	Key       any      `json:"key"`
	Value     any      `json:"value"`
	Headers   []Header `json:"headers"`
}

// A Header is one of a [Record]'s headers. Keys may repeat, and order counts.
type Header struct {
	Key   any `json:"key"`
	Value any `json:"value"`
}

// NewRecord returns the JSON form of a record.
func NewRecord(from *kgo.Record) *Record {
	record := &Record{
		Topic: from.Topic, Partition: from.Partition, Offset: from.Offset, Timestamp: new(from.Timestamp.UnixMilli()),
		Key: encodeBytes(from.Key), Value: encodeBytes(from.Value), Headers: make([]Header, len(from.Headers)),
	}
	for i, header := range from.Headers {
		record.Headers[i] = Header{encodeBytes([]byte(header.Key)), encodeBytes(header.Value)}
	}
	return record
}

// Content returns the record's key, value, headers and time, without its place.
func (r *Record) Content() (*kgo.Record, error) {
	var problem error
	decode := func(field string, value any) []byte {
		data, err := decodeBytes(value)
		if err != nil {
			problem = fmt.Errorf("%s: %w", field, err)
		}
		return data
	}
	record := &kgo.Record{Key: decode("key", r.Key), Value: decode("value", r.Value)}
	for _, header := range r.Headers {
		record.Headers = append(record.Headers, kgo.RecordHeader{
			Key: string(decode("a header's key", header.Key)), Value: decode("a header's value", header.Value),
		})
	}
	if r.Timestamp != nil && *r.Timestamp >= 0 {
		record.Timestamp = time.UnixMilli(*r.Timestamp)
	}
	return record, problem
}

func encodeBytes(data []byte) any {
	switch {
	case data == nil:
		return nil
	case utf8.Valid(data):
		return string(data)
	default:
		return map[string]any{"base64": base64.StdEncoding.EncodeToString(data)}
	}
}

func decodeBytes(value any) ([]byte, error) {
	switch value := value.(type) {
	case nil:
		return nil, nil
	case string:
		return []byte(value), nil
	case map[string]any:
		if text, ok := value["base64"].(string); ok && len(value) == 1 {
			return base64.StdEncoding.DecodeString(text)
		}
	}
	return nil, errors.New(`want a string, null or {"base64": "..."}`)
}
