package listoffsets

import (
	"errors"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"quipu/core/base/apierr"
	"quipu/core/base/countdown"
	"quipu/core/base/ids"
	"quipu/core/base/limit"
	"quipu/core/protocol/wire"
	"quipu/core/replication/replica"
	"quipu/core/storage/log"
	"quipu/core/storage/record"
)

// The timestamps that stand for something other than a time. The last three are
// about tiered storage; Quipu keeps everything on its own disk.
const (
	latest = -1 - iota
	earliest
	highestTime
	earliestLocal
	latestTiered
	earliestPendingUpload
)

// firstVersion is the first version of ListOffsets that may ask for each of them.
var firstVersion = map[int64]int16{latest: 1, earliest: 1, highestTime: 7, earliestLocal: 8, latestTiered: 9, earliestPendingUpload: 11}

// maxSearches is how many of one request's look-ups by time run or wait for an inflater at
// once. Other clients' look-ups would otherwise wait behind thousands.
const maxSearches = limit.OrdinaryDecompressors

var nothing = log.TimestampAndOffset{Offset: ids.NoOffset, Timestamp: record.NoTimestamp, LeaderEpoch: ids.NoEpoch}

// ListOffsets finds, in each partition, an end of the log or the first record at
// or after a time.
func (h *Handler) ListOffsets(call *wire.Call, request *kmsg.ListOffsetsRequest) {
	isolation := replica.Isolation(request.IsolationLevel)
	if isolation != replica.ReadUncommitted && isolation != replica.ReadCommitted {
		call.CloseConnection()
		return
	}
	call.DoneReading()
	response := &kmsg.ListOffsetsResponse{Topics: make([]kmsg.ListOffsetsResponseTopic, len(request.Topics))}
	all := countdown.NewLatch(func() { call.Reply(response) })
	mentions, searches := countMentions(request), &limit.Semaphore{Capacity: maxSearches}
	for t, topic := range request.Topics {
		answers := make([]kmsg.ListOffsetsResponseTopicPartition, len(topic.Partitions))
		response.Topics[t].Topic, response.Topics[t].Partitions = topic.Topic, answers
		for i, asked := range topic.Partitions {
			all.Add(1)
			answers[i].Partition = asked.Partition
			q := &query{call: call, searches: searches, version: request.Version, isolation: isolation, timestamp: asked.Timestamp, answer: &answers[i], all: all}
			var err error
			if mentions[mention{topic.Topic, asked.Partition}] > 1 {
				q.finish(nothing, kerr.InvalidRequest)
			} else if q.leader, err = h.leader(topic.Topic, asked.Partition, asked.CurrentLeaderEpoch); err != nil {
				q.finish(nothing, err)
			} else {
				q.start()
			}
		}
	}
	all.Done()
}

type mention struct {
	topic string
	index int32
}

func countMentions(request *kmsg.ListOffsetsRequest) map[mention]int {
	mentions := map[mention]int{}
	for _, topic := range request.Topics {
		for _, asked := range topic.Partitions {
			mentions[mention{topic.Topic, asked.Partition}]++
		}
	}
	return mentions
}

// query is the look-up in one partition.
type query struct {
	call      *wire.Call
	searches  *limit.Semaphore
	version   int16
	isolation replica.Isolation
	timestamp int64
	leader    *replica.Leader
	answer    *kmsg.ListOffsetsResponseTopicPartition
	all       *countdown.Latch
}

func (q *query) start() {
	if since, known := firstVersion[q.timestamp]; q.timestamp < 0 && (!known || q.version < since) {
		q.finish(nothing, kerr.UnsupportedVersion)
		return
	}
	switch q.timestamp {
	case earliest, earliestLocal:
		q.finishAt(q.leader.Bounds().LogStartOffset)
	case latestTiered, earliestPendingUpload:
		q.finish(nothing, nil)
	case latest, highestTime:
		q.leader.ConfirmLeadership(q.confirmed)
	default:
		q.search()
	}
}

// confirmed goes on with a look-up whose answer depends on where the log ends.
func (q *query) confirmed(err error) {
	switch {
	case err != nil:
		q.finish(nothing, err)
	case !q.leader.HighWatermarkIsCurrent():
		q.finish(nothing, q.notYet())
	case q.timestamp == latest:
		q.finishAt(q.leader.Bounds().ReadLimit(q.isolation))
	default:
		q.search()
	}
}

func (q *query) search() {
	q.searches.Acquire(1, func() {
		searched := func(found log.TimestampAndOffset, err error) {
			q.searched(found, err)
			q.searches.Release(1)
		}
		switch {
		case q.leader.Resigned() || q.call.Abandoned():
			searched(nothing, kerr.NotLeaderForPartition)
		case q.timestamp == highestTime:
			q.leader.Log().OffsetOfMaxTimestamp(q.leader.Bounds().ReadLimit(q.isolation), searched)
		default:
			q.leader.Log().OffsetForTimestamp(q.timestamp, q.leader.Bounds().ReadLimit(q.isolation), searched)
		}
	})
}

func (q *query) searched(found log.TimestampAndOffset, err error) {
	switch {
	case q.leader.Resigned():
		q.finish(nothing, kerr.NotLeaderForPartition)
	case errors.Is(err, log.ErrStale):
		q.search()
	case err != nil:
		q.finish(nothing, kerr.KafkaStorageError)
	case found.Offset != ids.NoOffset:
		q.finish(found, nil)
	case !q.leader.HighWatermarkIsCurrent(): // the record may be committed, and above the watermark
		q.finish(nothing, q.notYet())
	default:
		q.finish(nothing, nil)
	}
}

// notYet is the refusal of a new leader, in words that the client knows.
func (q *query) notYet() error {
	if q.version < 5 {
		return kerr.LeaderNotAvailable
	}
	return kerr.OffsetNotAvailable
}

func (q *query) finishAt(offset ids.Offset) {
	q.finish(log.TimestampAndOffset{Offset: offset, Timestamp: record.NoTimestamp, LeaderEpoch: q.leader.EpochAt(offset)}, nil)
}

func (q *query) finish(found log.TimestampAndOffset, err error) {
	q.answer.ErrorCode = apierr.Code(err)
	q.answer.Offset, q.answer.Timestamp, q.answer.LeaderEpoch = int64(found.Offset), found.Timestamp, int32(found.LeaderEpoch)
	q.all.Done()
}
