package produce

import (
	"cmp"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"quipu/core/base/apierr"
	"quipu/core/base/settings"
	"quipu/core/storage/record"
)

// maxRecordErrors bounds the records that one response names. A small compressed batch can hold millions.
const maxRecordErrors = 10_000

var errNoKey = apierr.New(kerr.InvalidRecord, "the topic is compacted, so every record needs a key")

// checkSizes holds a batch, and the largest record of a compressed one, to the topic's limits.
func checkSizes(batch *record.Batch, topic *settings.Topic) error {
	if err := checkBatchSize(batch, topic); err != nil {
		return err
	}
	if batch.Codec() != record.None && int(batch.LargestRecord) > topic.MaxDecompressedBytes {
		return apierr.New(kerr.InvalidRecord, "a record has %d bytes once it is decompressed, and max.decompressed.message.bytes is %d", batch.LargestRecord, topic.MaxDecompressedBytes)
	}
	return nil
}

func checkBatchSize(batch *record.Batch, topic *settings.Topic) error {
	if int(batch.Size) > topic.MaxMessageBytes {
		return apierr.New(kerr.MessageTooLarge, "the batch has %d bytes, and max.message.bytes is %d", batch.Size, topic.MaxMessageBytes)
	}
	return nil
}

// checkRecords holds a batch's records to the topic's settings, by what validation found among them.
func (w *write) checkRecords(topic *settings.Topic, now int64) error {
	batch := &w.batch
	return cmp.Or(checkKey(!batch.MissingKey, topic), checkTimestamp(batch.MaxTimestamp, topic, now), checkTimestamp(batch.MinTimestamp, topic, now),
		w.checkDeliverAt(batch.LatestDeliverAt, topic, now))
}

// checkDeliverAt refuses a time by which retention may have removed the record, so that it would never be delivered.
func (w *write) checkDeliverAt(at int64, topic *settings.Topic, now int64) error {
	if at == 0 {
		return nil
	}
	written := w.batch.MaxTimestamp // a segment goes by its newest record
	if topic.LogAppendTime || written < 0 {
		written = now
	}
	switch {
	case at == record.BadDeliverAt:
		return apierr.New(kerr.InvalidRecord, "the header %s must be milliseconds since 1970, in decimal", record.DeliverAtHeader)
	case at > now && topic.Delete && topic.RetentionMs >= 0 && at-written > topic.RetentionMs:
		return apierr.New(kerr.InvalidRecord, "the header %s is %d ms after the record's timestamp, and the topic's retention.ms of %d would remove the record before then",
			record.DeliverAtHeader, at-written, topic.RetentionMs)
	}
	return nil
}

func checkKey(hasKey bool, topic *settings.Topic) error {
	if topic.Compact && !hasKey {
		return errNoKey
	}
	return nil
}

func checkTimestamp(timestamp int64, topic *settings.Topic, now int64) error {
	// Each limit may be the largest int64, so it is compared and never added to.
	switch {
	case topic.LogAppendTime || timestamp == record.NoTimestamp:
	case timestamp > now && timestamp-now > topic.TimestampAfterMaxMs:
		return apierr.New(kerr.InvalidTimestamp, "timestamp %d is further ahead of %d than message.timestamp.after.max.ms allows", timestamp, now)
	case topic.TimestampBeforeMaxMs != settings.Never && timestamp < now-topic.TimestampBeforeMaxMs:
		return apierr.New(kerr.InvalidTimestamp, "timestamp %d is further behind %d than message.timestamp.before.max.ms allows", timestamp, now)
	}
	return nil
}

// addRecordErrorsTask has a job list the records for which the batch is rejected (KIP-467), so
// that a client can send the others again. As in Kafka, a bad timestamp decides the batch's code.
//
// A request's tasks run one after another, so each has the room in the response that the others left.
func (w *write) addRecordErrorsTask(topic *settings.Topic, now int64) {
	op := w.operation
	if op.request.Version < firstRecordErrorsVersion || op.request.Acks == 0 {
		return
	}
	op.slowTasks = append(op.slowTasks, task{w, func(d *record.Decompressor) error {
		room := maxRecordErrors - op.recordErrors
		if room == 0 {
			return w.err
		}
		var listed []kmsg.ProduceResponseTopicPartitionErrorRecord
		var badTimestamp error
		err := d.ScanProduced(&w.batch, func(r *record.Record, deliverAt int64) bool {
			err := checkKey(r.Key != nil, topic)
			if err == nil {
				err = checkTimestamp(r.Timestamp, topic, now)
				badTimestamp = cmp.Or(badTimestamp, err)
			}
			if err = cmp.Or(err, w.checkDeliverAt(deliverAt, topic, now)); err != nil {
				listed = append(listed, kmsg.ProduceResponseTopicPartitionErrorRecord{RelativeOffset: int32(r.Offset), ErrorMessage: apierr.Message(err)})
			}
			return len(listed) < room
		})
		if err == nil {
			w.result.ErrorRecords, op.recordErrors = listed, op.recordErrors+len(listed)
		}
		return cmp.Or(err, badTimestamp, w.err)
	}})
}
