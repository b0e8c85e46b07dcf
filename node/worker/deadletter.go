package worker

import (
	"slices"
	"strconv"
	"strings"

	"github.com/twmb/franz-go/pkg/kgo"
)

// The headers that a dead letter gains. The names are Apache Kafka's, and the
// numbers are written in decimal.
const (
	HeaderTopic         = headerPrefix + "topic"
	HeaderPartition     = headerPrefix + "partition"
	HeaderOffset        = headerPrefix + "offset"
	HeaderGroup         = headerPrefix + "group"
	HeaderDeliveryCount = headerPrefix + "delivery.count"
	HeaderMessage       = headerPrefix + "message"

	headerPrefix = "__dlq.errors."
)

// maxReasonBytes is the most of an error's text that a dead letter keeps.
const maxReasonBytes = 4096

func clip(reason string) string {
	return strings.ToValidUTF8(reason[:min(len(reason), maxReasonBytes)], "\uFFFD")
}

// records is a group's records as the delivery machine sees them.
type records struct{ config *Config }

func (records) Offset(r *kgo.Record) int64 { return r.Offset }

// DeadLetter keeps the record's key, value and headers. Its time is now, so that
// retention does not take the dead letter of an old record at once.
func (rs records) DeadLetter(r *kgo.Record, attempts int, reason string) *kgo.Record {
	reason = clip(reason)
	rs.config.Logger.Error("giving up on a record", "topic", r.Topic, "partition", r.Partition, "offset", r.Offset,
		"attempts", attempts, "dead_letter_topic", rs.config.DeadLetterTopic, "error", reason)
	headers := slices.DeleteFunc(slices.Clone(r.Headers), func(h kgo.RecordHeader) bool { return strings.HasPrefix(h.Key, headerPrefix) })
	for _, pair := range [][2]string{
		{HeaderTopic, r.Topic},
		{HeaderPartition, strconv.Itoa(int(r.Partition))},
		{HeaderOffset, strconv.FormatInt(r.Offset, 10)},
		{HeaderGroup, rs.config.Group},
		{HeaderDeliveryCount, strconv.Itoa(attempts)},
		{HeaderMessage, reason},
	} {
		headers = append(headers, kgo.RecordHeader{Key: pair[0], Value: []byte(pair[1])})
	}
	return &kgo.Record{Topic: rs.config.DeadLetterTopic, Key: r.Key, Value: r.Value, Headers: headers}
}
