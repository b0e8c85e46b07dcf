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
	"quipu/core/storage/decompress"
	"quipu/core/storage/log"
	"quipu/core/storage/record"
)

// The timestamps that stand for something other than a time. The last three are
// about tiered storage; Quipu keeps everything on its own disk.
const (
	latest = -1 - iota
	earliest
	maxTimestamp
	earliestLocal
	latestTiered
	earliestPendingUpload
)

// firstVersion is the first version of ListOffsets that may ask for each of them.
var firstVersion = map[int64]int16{latest: 1, earliest: 1, maxTimestamp: 7, earliestLocal: 8, latestTiered: 9, earliestPendingUpload: 11}

// maxSearches is how many of one request's look-ups by time run or wait for a decompressor at
// once. Other clients' look-ups would otherwise wait behind thousands.
const maxSearches = decompress.Concurrency

var notFound = log.TimestampAndOffset{Offset: ids.NoOffset, Timestamp: record.NoTimestamp, LeaderEpoch: ids.NoEpoch}

// ListOffsets finds, in each partition, the earliest or the latest offset, or the
// first record at or after a timestamp.
func (h *Handler) ListOffsets(call *wire.Call, request *kmsg.ListOffsetsRequest) {
	isolation := replica.Isolation(request.IsolationLevel)
	if isolation != replica.ReadUncommitted && isolation != replica.ReadCommitted {
		call.CloseConnection()
		return
	}
	call.DoneReading()
	response := &kmsg.ListOffsetsResponse{Topics: make([]kmsg.ListOffsetsResponseTopic, len(request.Topics))}
	pending := countdown.NewLatch(func() { call.Reply(response) })
	occurrences, searches := countOccurrences(request), &limit.Semaphore{Capacity: maxSearches}
	for t, topic := range request.Topics {
		answers := make([]kmsg.ListOffsetsResponseTopicPartition, len(topic.Partitions))
		response.Topics[t].Topic, response.Topics[t].Partitions = topic.Topic, answers
		for i, asked := range topic.Partitions {
			pending.Add(1)
			answers[i].Partition = asked.Partition
			l := &lookup{call: call, searches: searches, version: request.Version, isolation: isolation, timestamp: asked.Timestamp, answer: &answers[i], pending: pending}
			var err error
			if occurrences[topicPartition{topic.Topic, asked.Partition}] > 1 {
				l.complete(notFound, kerr.InvalidRequest)
			} else if l.leader, err = h.findReader(topic.Topic, asked.Partition, asked.CurrentLeaderEpoch); err != nil {
				l.complete(notFound, err)
			} else {
				l.start()
			}
		}
	}
	pending.Done()
}

type topicPartition struct {
	topic string
	index int32
}

func countOccurrences(request *kmsg.ListOffsetsRequest) map[topicPartition]int {
	occurrences := map[topicPartition]int{}
	for _, topic := range request.Topics {
		for _, asked := range topic.Partitions {
			occurrences[topicPartition{topic.Topic, asked.Partition}]++
		}
	}
	return occurrences
}

// lookup answers for one partition. It may wait for the controller's confirmation, or for the disk.
type lookup struct {
	call      *wire.Call
	searches  *limit.Semaphore
	version   int16
	isolation replica.Isolation
	timestamp int64
	leader    replica.Reader
	answer    *kmsg.ListOffsetsResponseTopicPartition
	pending   *countdown.Latch
}

func (l *lookup) start() {
	if since, known := firstVersion[l.timestamp]; l.timestamp < 0 && (!known || l.version < since) {
		l.complete(notFound, kerr.UnsupportedVersion)
		return
	}
	switch l.timestamp {
	case earliest, earliestLocal:
		l.completeAtOffset(l.leader.Bounds().LogStartOffset)
	case latestTiered, earliestPendingUpload:
		l.complete(notFound, nil)
	case latest, maxTimestamp:
		l.leader.ConfirmLeadership(l.handleConfirmation)
	default:
		l.searchByTimestamp()
	}
}

// handleConfirmation goes on with a look-up whose answer a replaced leader would get wrong.
func (l *lookup) handleConfirmation(err error) {
	switch {
	case err != nil:
		l.complete(notFound, err)
	case !l.leader.HighWatermarkIsCurrent():
		l.complete(notFound, l.offsetNotAvailable())
	case l.timestamp == latest:
		l.completeAtOffset(l.leader.Bounds().ReadLimit(l.isolation))
	default:
		l.searchByTimestamp()
	}
}

func (l *lookup) searchByTimestamp() {
	l.searches.Acquire(1, func() {
		done := func(found log.TimestampAndOffset, err error) {
			l.handleSearchResult(found, err)
			l.searches.Release(1)
		}
		switch {
		case l.leader.Resigned() || l.call.Abandoned():
			done(notFound, kerr.NotLeaderForPartition)
		case l.timestamp == maxTimestamp:
			l.leader.Log().OffsetOfMaxTimestamp(l.leader.Bounds().ReadLimit(l.isolation), done)
		default:
			l.leader.Log().OffsetForTimestamp(l.timestamp, l.leader.Bounds().ReadLimit(l.isolation), done)
		}
	})
}

func (l *lookup) handleSearchResult(found log.TimestampAndOffset, err error) {
	switch {
	case l.leader.Resigned():
		l.complete(notFound, kerr.NotLeaderForPartition)
	case errors.Is(err, log.ErrChanged):
		l.searchByTimestamp()
	case err != nil:
		l.complete(notFound, kerr.KafkaStorageError)
	case found.Offset != ids.NoOffset:
		l.complete(found, nil)
	case !l.leader.HighWatermarkIsCurrent(): // the record may be committed, and above the high watermark
		l.complete(notFound, l.offsetNotAvailable())
	default:
		l.complete(notFound, nil)
	}
}

// offsetNotAvailable is the error of a new leader whose high watermark may be behind (KIP-207), in a code that the client knows.
func (l *lookup) offsetNotAvailable() error {
	if l.version < 5 {
		return kerr.LeaderNotAvailable
	}
	return kerr.OffsetNotAvailable
}

func (l *lookup) completeAtOffset(offset ids.Offset) {
	l.complete(log.TimestampAndOffset{Offset: offset, Timestamp: record.NoTimestamp, LeaderEpoch: l.leader.EpochForOffset(offset)}, nil)
}

func (l *lookup) complete(found log.TimestampAndOffset, err error) {
	l.answer.ErrorCode = apierr.Code(err)
	l.answer.Offset, l.answer.Timestamp, l.answer.LeaderEpoch = int64(found.Offset), found.Timestamp, int32(found.LeaderEpoch)
	l.pending.Done()
}
