package dlqcmd

import (
	"slices"
	"strconv"
	"strings"

	"github.com/twmb/franz-go/pkg/kgo"

	"quipu/node/worker"
)

// headerPrefix starts the name of each header that a dead letter gains.
const headerPrefix = "__dlq."

// A failure is what a dead letter's headers say. A number that is missing is -1.
type failure struct {
	Topic     string `json:"topic"`
	Partition int32  `json:"partition"`
	Offset    int64  `json:"offset"`
	Group     string `json:"group"`
	Attempts  int64  `json:"attempts"`
	Message   string `json:"message"`
}

// failureOf returns nil for a record that does not say where it came from.
func failureOf(r *kgo.Record) *failure {
	text := func(name string) string { return worker.HeaderID(name)(r) }
	number := func(name string, bits int) int64 {
		if n, err := strconv.ParseUint(text(name), 10, bits-1); err == nil {
			return int64(n)
		}
		return -1
	}
	f := &failure{
		Topic: text(worker.HeaderTopic), Partition: int32(number(worker.HeaderPartition, 32)), Offset: number(worker.HeaderOffset, 64),
		Group: text(worker.HeaderGroup), Attempts: number(worker.HeaderDeliveryCount, 64), Message: text(worker.HeaderMessage),
	}
	if f.Topic == "" || f.Partition < 0 {
		return nil
	}
	return f
}

// original returns the record that a dead letter was made from, but for its time.
func original(letter *kgo.Record, f *failure) *kgo.Record {
	headers := slices.DeleteFunc(slices.Clone(letter.Headers), func(h kgo.RecordHeader) bool { return strings.HasPrefix(h.Key, headerPrefix) })
	return &kgo.Record{Topic: f.Topic, Partition: f.Partition, Key: letter.Key, Value: letter.Value, Headers: headers}
}
