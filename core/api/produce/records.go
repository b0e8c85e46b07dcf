package produce

import (
	"cmp"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"quipu/core/base/apierr"
	"quipu/core/base/settings"
	"quipu/core/storage/record"
)

// maxRecordErrors bounds the records that one reply names. A small compressed batch can hold millions.
const maxRecordErrors = 10_000

var errNoKey = apierr.New(kerr.InvalidRecord, "the topic is compacted, so every record needs a key")

// checkRecords holds a batch's records to the topic's settings, by what validation found among them.
func checkRecords(batch *record.Batch, rules *settings.Topic, now int64) error {
	return cmp.Or(checkKey(!batch.MissingKey, rules), checkTimestamp(batch.MaxTimestamp, rules, now), checkTimestamp(batch.MinTimestamp, rules, now))
}

func checkKey(hasKey bool, rules *settings.Topic) error {
	if rules.Compact && !hasKey {
		return errNoKey
	}
	return nil
}

func checkTimestamp(timestamp int64, rules *settings.Topic, now int64) error {
	// Each limit may be the largest int64, so it is compared and never added to.
	switch {
	case rules.LogAppendTime || timestamp == record.NoTimestamp:
	case timestamp > now && timestamp-now > rules.TimestampAfterMaxMs:
		return apierr.New(kerr.InvalidTimestamp, "timestamp %d is further ahead of %d than message.timestamp.after.max.ms allows", timestamp, now)
	case rules.TimestampBeforeMaxMs != settings.Never && timestamp < now-rules.TimestampBeforeMaxMs:
		return apierr.New(kerr.InvalidTimestamp, "timestamp %d is further behind %d than message.timestamp.before.max.ms allows", timestamp, now)
	}
	return nil
}

// listInvalidRecords finds, in a job, the records for which the batch is refused (KIP-467), so
// that a client can send the others again. As in Kafka, a bad timestamp decides the batch's code.
//
// A request's batches take turns, so that each has the room in the reply that the others left.
func (w *write) listInvalidRecords(rules *settings.Topic, now int64) {
	op := w.operation
	if op.request.Version < firstRecordErrorsVersion || op.request.Acks == 0 {
		return
	}
	op.rework = append(op.rework, step{w, func(in *record.Decompressor) error {
		room := maxRecordErrors - op.listed
		if room == 0 {
			return w.refused
		}
		var listed []kmsg.ProduceResponseTopicPartitionErrorRecord
		var badTimestamp error
		err := in.ScanRecords(&w.batch, func(r *record.Record) bool {
			err := checkKey(r.Key != nil, rules)
			if err == nil {
				err = checkTimestamp(r.Timestamp, rules, now)
				badTimestamp = cmp.Or(badTimestamp, err)
			}
			if err != nil {
				listed = append(listed, kmsg.ProduceResponseTopicPartitionErrorRecord{RelativeOffset: int32(r.Offset), ErrorMessage: apierr.Message(err)})
			}
			return len(listed) < room
		})
		if err == nil {
			w.result.ErrorRecords, op.listed = listed, op.listed+len(listed)
		}
		return cmp.Or(err, badTimestamp, w.refused)
	}})
}
