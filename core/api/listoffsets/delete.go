package listoffsets

import (
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"quipu/core/base/apierr"
	"quipu/core/base/countdown"
	"quipu/core/base/ids"
	"quipu/core/cluster/meta"
	"quipu/core/protocol/wire"
	"quipu/core/replication/replica"
)

// minDeleteWait lets the new log start offset be saved even for a request with no timeout,
// which a lone Kafka broker would answer with success.
const minDeleteWait = time.Second

// DeleteRecords advances each partition's log start offset to an offset, or with -1
// to its high watermark.
func (h *Handler) DeleteRecords(call *wire.Call, request *kmsg.DeleteRecordsRequest) {
	call.DoneReading()
	response := &kmsg.DeleteRecordsResponse{Topics: make([]kmsg.DeleteRecordsResponseTopic, len(request.Topics))}
	pending := countdown.NewLatch(func() { call.Reply(response) })
	deadline := h.Clock.Now() + max(time.Duration(request.TimeoutMillis)*time.Millisecond, minDeleteWait)
	for t, topic := range request.Topics {
		answers := make([]kmsg.DeleteRecordsResponseTopicPartition, len(topic.Partitions))
		response.Topics[t].Topic, response.Topics[t].Partitions = topic.Topic, answers
		for i, asked := range topic.Partitions {
			pending.Add(1)
			answers[i].Partition = asked.Partition
			d := &deletion{answer: &answers[i], pending: pending}
			leader, err := h.findLeader(topic.Topic, asked.Partition)
			if err == nil {
				err = d.start(leader, ids.Offset(asked.Offset), deadline)
			}
			if err != nil {
				d.Complete(err)
			}
		}
	}
	pending.Done()
}

// deletion is the work on one partition.
type deletion struct {
	answer  *kmsg.DeleteRecordsResponseTopicPartition
	pending *countdown.Latch
}

// start checks the offset and begins the deletion. After an error, the caller has to call Complete.
func (d *deletion) start(leader *replica.Leader, offset ids.Offset, deadline time.Duration) error {
	bounds := leader.Bounds()
	switch {
	case meta.IsInternal(leader.Topic()):
		return kerr.InvalidTopicException
	case leader.Settings().Compact && !leader.Settings().Delete, leader.Settings().Importing(): // a copy's start is its source's
		return kerr.PolicyViolation
	case offset < ids.NoOffset || offset > bounds.LogEndOffset:
		return kerr.OffsetOutOfRange
	case (offset == ids.NoOffset || offset > bounds.HighWatermark) && !leader.HighWatermarkIsCurrent():
		return kerr.LeaderNotAvailable
	case offset > bounds.HighWatermark:
		return kerr.OffsetOutOfRange
	case offset == ids.NoOffset:
		offset = bounds.HighWatermark
	}
	offset = max(offset, bounds.LogStartOffset)
	d.answer.LowWatermark = int64(offset)
	leader.DeleteRecords(offset, deadline, d)
	return nil
}

// Complete puts the deletion's outcome in the response.
func (d *deletion) Complete(err error) {
	if err != nil {
		d.answer.LowWatermark, d.answer.ErrorCode = int64(ids.NoOffset), apierr.Code(err)
	}
	d.pending.Done()
}
