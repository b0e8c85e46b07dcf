package produce

import (
	"cmp"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"quipu/core/env"
	"quipu/core/record"
	"quipu/core/refusal"
	"quipu/core/settings"
)

// maxRecordErrors bounds the records that one reply names. A small compressed batch can hold millions.
const maxRecordErrors = 10_000

var errNoKey = refusal.New(kerr.InvalidRecord, "the topic is compacted, so every record needs a key")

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
		return refusal.New(kerr.InvalidTimestamp, "timestamp %d is further ahead of %d than message.timestamp.after.max.ms allows", timestamp, now)
	case rules.TimestampBeforeMaxMs != settings.Never && timestamp < now-rules.TimestampBeforeMaxMs:
		return refusal.New(kerr.InvalidTimestamp, "timestamp %d is further behind %d than message.timestamp.before.max.ms allows", timestamp, now)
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
	ready := w.delay()
	op.listings = append(op.listings, func() {
		batch, room := w.batch, maxRecordErrors-op.listed
		var listed []recordError
		var badTimestamp error
		op.handler.Env.Disk.Run(func(env.FS) {
			listed, badTimestamp = findInvalidRecords(&batch, rules, now, room)
		}, func() {
			w.result.ErrorRecords, w.refused = listed, cmp.Or(badTimestamp, w.refused)
			op.listed += len(listed)
			if op.listings = op.listings[1:]; len(op.listings) > 0 {
				op.listings[0]()
			}
			ready(nil)
		})
	})
	if len(op.listings) == 1 {
		op.listings[0]()
	}
}

type recordError = kmsg.ProduceResponseTopicPartitionErrorRecord

func findInvalidRecords(batch *record.Batch, rules *settings.Topic, now int64, limit int) (listed []recordError, badTimestamp error) {
	if limit == 0 {
		return nil, nil
	}
	batch.Skim(func(index int32, timestamp int64, hasKey bool) bool {
		err := checkKey(hasKey, rules)
		if err == nil {
			err = checkTimestamp(timestamp, rules, now)
			badTimestamp = cmp.Or(badTimestamp, err)
		}
		if err != nil {
			listed = append(listed, recordError{RelativeOffset: index, ErrorMessage: refusal.Message(err)})
		}
		return len(listed) < limit
	})
	return listed, badTimestamp
}
