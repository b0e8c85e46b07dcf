package answers

import (
	"github.com/twmb/franz-go/pkg/kmsg"

	"quipu/core/base/ids"
	"quipu/invariants"
	"quipu/invariants/disklog"
)

// batchAt finds the committed batch that has an offset. There is none if retention took it before it was seen.
func (p partition) batchAt(offset ids.Offset) (b disklog.Batch, ok bool) {
	if rest := disklog.From(p.Committed, offset); len(rest) > 0 && rest[0].BaseOffset <= offset {
		return rest[0], true
	}
	return b, false
}

// judgeProduce requires that a batch which is acknowledged with acks=all is committed, at the offset and with the time that are given.
func (x *Exchange) judgeProduce(response *kmsg.ProduceResponse) *invariants.Violation {
	request := x.request.(*kmsg.ProduceRequest)
	for t, topic := range response.Topics {
		for i, answer := range topic.Partitions {
			if answer.ErrorCode != 0 || request.Acks != -1 || t >= len(request.Topics) || i >= len(request.Topics[t].Partitions) {
				continue
			}
			p, ok := x.find(topic.Topic, topic.TopicID, answer.Partition)
			if !ok {
				continue
			}
			if start := ids.Offset(answer.LogStartOffset); start > p.HighestStart {
				return p.broken("gives the log start offset %d, and no replica's has been past %d", start, p.HighestStart)
			}
			if v := p.judgeAcknowledged(&answer, request.Topics[t].Partitions[i].Records, request.UnknownTags.Len() > 0); v != nil {
				return v
			}
		}
	}
	return nil
}

// judgeAcknowledged is for one partition. The answer to an import has the log's end, and package copies judges its records.
func (p partition) judgeAcknowledged(answer *kmsg.ProduceResponseTopicPartition, records []byte, isImport bool) *invariants.Violation {
	base := ids.Offset(answer.BaseOffset)
	if isImport && base > p.End {
		return p.broken("tells an importer that the log ends at offset %d, and only those below %d are committed", base, p.End)
	} else if isImport {
		return nil
	}
	for _, sent := range disklog.Batches(records) {
		if base < 0 || base+sent.NextOffset > p.End {
			return p.broken("acknowledges offsets %d-%d, and only those below %d are committed", base, base+sent.NextOffset-1, p.End)
		}
		if b, ok := p.batchAt(base); ok && (b.BaseOffset != base || b.NextOffset != base+sent.NextOffset || b.ProducerID != sent.ProducerID || b.BaseSequence != sent.BaseSequence) {
			return p.broken("puts %d records of producer %d from sequence %d at offset %d, where the log has %v of producer %d from sequence %d",
				sent.NextOffset, sent.ProducerID, sent.BaseSequence, base, b, b.ProducerID, b.BaseSequence)
		} else if ok && answer.LogAppendTime != -1 && answer.LogAppendTime != b.MaxTimestamp {
			return p.broken("gives the append time %d for %v, which has %d", answer.LogAppendTime, b, b.MaxTimestamp)
		}
	}
	return nil
}

func (x *Exchange) judgeFetch(response *kmsg.FetchResponse) *invariants.Violation {
	for _, topic := range response.Topics {
		for i := range topic.Partitions {
			answer := &topic.Partitions[i]
			if v := x.judgeDirections(&topic, answer); v != nil {
				return v
			}
			if answer.ErrorCode != 0 {
				continue
			}
			if p, ok := x.find(topic.Topic, topic.TopicID, answer.Partition); ok {
				if v := p.judgeFetched(answer, x.request.(*kmsg.FetchRequest)); v != nil {
					return v
				}
			}
		}
	}
	return nil
}

// judgeFetched holds the offsets to those that the replica can have had, and the batches to the committed ones below them.
func (p partition) judgeFetched(answer *kmsg.FetchResponseTopicPartition, request *kmsg.FetchRequest) *invariants.Violation {
	start, stable, high := ids.Offset(answer.LogStartOffset), ids.Offset(answer.LastStableOffset), ids.Offset(answer.HighWatermark)
	switch {
	case start > stable || stable > high || high > p.End || start > p.HighestStart:
		return p.broken("gives the start %d, last stable offset %d and high watermark %d. They must be in order, no start has been past %d, and the committed log ends at %d",
			start, stable, high, p.HighestStart, p.End)
	case request.Version >= 5 && start < p.before.LogStartOffset || stable < p.before.LastStableOffset || high < p.before.HighWatermark:
		return p.broken("gives the start %d, last stable offset %d and high watermark %d, and had %d, %d and %d before it was asked",
			start, stable, high, p.before.LogStartOffset, p.before.LastStableOffset, p.before.HighWatermark)
	}
	limit, next := high, ids.NoOffset
	if request.IsolationLevel == 1 {
		limit = stable
	}
	for _, b := range disklog.Batches(answer.RecordBatches) {
		committed, known := p.batchAt(b.BaseOffset)
		switch {
		case b.NextOffset > limit:
			return p.broken("gives %v, and may read only below offset %d", b, limit)
		case b.BaseOffset < next || b.BaseOffset > next && next != ids.NoOffset && !p.Compacted && !p.Imported:
			return p.broken("gives %v after a batch that ends at offset %d", b, next-1)
		case known && (b.BaseOffset != committed.BaseOffset || b.LeaderEpoch != committed.LeaderEpoch || b.CRC != committed.CRC && !p.Compacted):
			return p.broken("gives %v, and the committed batch is %v", b, committed)
		}
		next = b.NextOffset
	}
	return nil
}

// The timestamps of ListOffsets that stand for something else.
const latest, earliest, greatestTimestamp = -1, -2, -3

func (x *Exchange) judgeListOffsets(response *kmsg.ListOffsetsResponse) *invariants.Violation {
	request := x.request.(*kmsg.ListOffsetsRequest)
	if len(request.Topics) != 1 || len(request.Topics[0].Partitions) != 1 || len(response.Topics) != 1 || len(response.Topics[0].Partitions) != 1 {
		return nil // These clients ask about one partition at a time.
	}
	asked, answer := request.Topics[0].Partitions[0], response.Topics[0].Partitions[0]
	if answer.ErrorCode != 0 {
		return nil
	}
	p, ok := x.find(request.Topics[0].Topic, ids.Topic{}, asked.Partition)
	offset, limit := ids.Offset(answer.Offset), p.limitBefore(request.IsolationLevel)
	switch {
	case !ok:
	case asked.Timestamp == earliest && (offset < p.before.LogStartOffset || offset > p.HighestStart):
		return p.broken("gives the earliest offset %d, which must be from %d to %d", offset, p.before.LogStartOffset, p.HighestStart)
	case asked.Timestamp == latest && (offset < limit || offset > p.End):
		return p.broken("gives the latest offset %d, which must be from %d to %d", offset, limit, p.End)
	case (asked.Timestamp >= 0 || asked.Timestamp == greatestTimestamp) && !p.Compacted:
		return p.judgeSearch(asked.Timestamp, offset, answer.Timestamp, limit)
	}
	return nil
}

// judgeSearch checks a look-up by time that found an offset with a timestamp, or none, and that had to search at least up to limit.
// It goes by the greatest timestamp of each batch, among those that no replica has begun to delete.
func (p partition) judgeSearch(asked int64, offset ids.Offset, timestamp int64, limit ids.Offset) *invariants.Violation {
	if b, known := p.batchAt(offset); offset >= p.End || known && (timestamp < asked || timestamp > b.MaxTimestamp) {
		return p.broken("finds offset %d with time %d for time %d. The committed log ends at %d, and its batch there has times up to %d", offset, timestamp, asked, p.End, b.MaxTimestamp)
	}
	for _, b := range disklog.From(p.Committed, p.HighestStart) {
		passed, searched := b.NextOffset <= offset, b.NextOffset <= limit
		better := b.MaxTimestamp >= asked && (passed || searched && offset == ids.NoOffset)
		if asked == greatestTimestamp {
			better = passed && b.MaxTimestamp >= timestamp || searched && b.MaxTimestamp > timestamp
		}
		if better && b.BaseOffset >= p.HighestStart {
			return p.broken("finds offset %d with time %d for time %d, and should have found %v, with time %d", offset, timestamp, asked, b, b.MaxTimestamp)
		}
	}
	return nil
}

// judgeEpochs requires that an epoch's end parts the batches which its leader had committed into those up to that epoch, and later ones.
func (x *Exchange) judgeEpochs(response *kmsg.OffsetForLeaderEpochResponse) *invariants.Violation {
	request := x.request.(*kmsg.OffsetForLeaderEpochRequest)
	if len(request.Topics) != 1 || len(request.Topics[0].Partitions) != 1 || len(response.Topics) != 1 || len(response.Topics[0].Partitions) != 1 {
		return nil
	}
	asked, answer := ids.LeaderEpoch(request.Topics[0].Partitions[0].LeaderEpoch), response.Topics[0].Partitions[0]
	p, ok := x.find(request.Topics[0].Topic, ids.Topic{}, answer.Partition)
	if !ok || answer.ErrorCode != 0 || asked < 0 || asked > p.before.LeaderEpoch || p.Compacted {
		return nil
	}
	for _, b := range disklog.From(p.Committed, p.HighestStart) {
		if b.NextOffset <= p.before.HighWatermark && (b.LeaderEpoch <= asked) != (b.NextOffset <= ids.Offset(answer.EndOffset)) {
			return p.broken("ends epoch %d at offset %d, and the log has %v", asked, answer.EndOffset, b)
		}
	}
	return nil
}

// recordDeletions keeps what is confirmed, to which every leader from now on is held.
func (x *Exchange) recordDeletions(response *kmsg.DeleteRecordsResponse) {
	for _, topic := range response.Topics {
		for _, answer := range topic.Partitions {
			if answer.ErrorCode != 0 {
				continue
			}
			if p, ok := x.find(topic.Topic, ids.Topic{}, answer.Partition); ok && ids.Offset(answer.LowWatermark) > x.deletions[p.ID].below {
				x.deletions[p.ID] = deletion{ids.Offset(answer.LowWatermark), p.LeaderEpoch}
			}
		}
	}
}
