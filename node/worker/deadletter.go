package worker

import (
	"context"
	"errors"
	"strings"

	"github.com/twmb/franz-go/pkg/kgo"

	"quipu/core/delivery"
	"quipu/net/deadletter"
)

// The headers that a dead letter gains. The numbers are written in decimal. The first
// four say where the record first came from, also if it has been a dead letter before.
// The names are Apache Kafka's, but for the timestamp, which is in milliseconds.
const (
	HeaderTopic         = deadletter.ErrorsPrefix + "topic"
	HeaderPartition     = deadletter.ErrorsPrefix + "partition"
	HeaderOffset        = deadletter.ErrorsPrefix + "offset"
	HeaderTimestamp     = deadletter.ErrorsPrefix + "timestamp"
	HeaderGroup         = deadletter.ErrorsPrefix + "group"
	HeaderDeliveryCount = deadletter.ErrorsPrefix + "delivery.count"
	HeaderMessage       = deadletter.ErrorsPrefix + "message"
)

// maxReasonBytes is the most of an error's text that a dead letter keeps.
const maxReasonBytes = 4096

func clip(reason string) string {
	return strings.ToValidUTF8(reason[:min(len(reason), maxReasonBytes)], "\uFFFD")
}

// records is a group's records as the delivery machine sees them.
type records struct {
	*worker
	ctx context.Context
}

func (records) Offset(r *kgo.Record) int64 { return r.Offset }

// DeadLetter also reports a record that has killed its workers, which has no attempt to do so.
func (rs records) DeadLetter(r *kgo.Record, attempts int, reason string) *kgo.Record {
	r = rs.originalRecord(r)
	if dead := rs.config.Hooks.Dead; dead != nil && reason == delivery.KilledReason {
		rs.callHook(rs.ctx, dead, Outcome{Record: r, Attempt: attempts, Err: errors.New(reason)})
	}
	return rs.newDeadLetter(r, attempts, reason)
}

// newDeadLetter keeps the record's key, value and headers.
func (w *worker) newDeadLetter(r *kgo.Record, attempts int, reason string) *kgo.Record {
	reason = clip(reason)
	w.config.Logger.Error("giving up on a record", "topic", r.Topic, "partition", r.Partition, "offset", r.Offset,
		"attempts", attempts, "dead_letter_topic", w.topics.actualName(w.config.DeadLetterTopic), "error", reason)
	letter := deadletter.New(r, w.config.Group, attempts, reason)
	letter.Topic = w.config.DeadLetterTopic
	return letter
}
