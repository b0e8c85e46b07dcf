package fetch

import (
	"github.com/twmb/franz-go/pkg/kbin"
	"github.com/twmb/franz-go/pkg/kmsg"

	"quipu/core/env"
	"quipu/core/protocol/wire"
)

// encodeResponse is kmsg's encoding of a fetch response, from version 4 on, with a gap
// where each partition's records go. kmsg itself would copy them. There is one
// section for each partition, in order; an empty one gives empty records.
func encodeResponse(response *kmsg.FetchResponse, sections []env.Section) ([]byte, []wire.Splice) {
	const usualPartitionBytes = 48
	e := encoder{version: response.Version, flexible: response.IsFlexible(), out: make([]byte, 0, 64+usualPartitionBytes*len(sections))}
	e.int32(response.ThrottleMillis)
	if e.version >= 7 {
		e.out = kbin.AppendInt16(e.out, response.ErrorCode)
		e.int32(response.SessionID)
	}
	e.length(len(response.Topics))
	for _, topic := range response.Topics {
		switch {
		case e.version >= firstTopicIDVersion:
			e.out = kbin.AppendUuid(e.out, topic.TopicID)
		case e.flexible:
			e.out = kbin.AppendCompactString(e.out, topic.Topic)
		default:
			e.out = kbin.AppendString(e.out, topic.Topic)
		}
		e.length(len(topic.Partitions))
		for i := range topic.Partitions {
			e.partition(&topic.Partitions[i], sections[i])
		}
		sections = sections[len(topic.Partitions):]
		e.tags()
	}
	e.tags(brokersField(response.Brokers))
	return e.out, e.splices
}

type encoder struct {
	version  int16
	flexible bool
	out      []byte
	splices  []wire.Splice
}

func (e *encoder) int32(n int32) { e.out = kbin.AppendInt32(e.out, n) }
func (e *encoder) int64(n int64) { e.out = kbin.AppendInt64(e.out, n) }

// length writes the length of an array or of bytes; -1 is null.
func (e *encoder) length(n int) {
	if e.flexible {
		e.out = kbin.AppendUvarint(e.out, uint32(n+1))
	} else {
		e.int32(int32(n))
	}
}

// tags ends a structure with its tagged fields, given in order from tag 0. A nil
// field is left out.
func (e *encoder) tags(fields ...[]byte) {
	if !e.flexible {
		return
	}
	count := len(e.out)
	e.out = append(e.out, 0)
	for tag, field := range fields {
		if field != nil {
			e.out[count]++
			e.out = append(kbin.AppendUvarint(append(e.out, byte(tag)), uint32(len(field))), field...)
		}
	}
}

func (e *encoder) partition(p *kmsg.FetchResponseTopicPartition, records env.Section) {
	e.int32(p.Partition)
	e.out = kbin.AppendInt16(e.out, p.ErrorCode)
	e.int64(p.HighWatermark)
	e.int64(p.LastStableOffset)
	if e.version >= 5 {
		e.int64(p.LogStartOffset)
	}
	if p.AbortedTransactions == nil {
		e.length(-1)
	} else {
		e.length(len(p.AbortedTransactions))
	}
	for _, aborted := range p.AbortedTransactions {
		e.int64(aborted.ProducerID)
		e.int64(aborted.FirstOffset)
		e.tags()
	}
	if e.version >= 11 {
		e.int32(p.PreferredReadReplica)
	}
	if e.length(records.Length); records.Length > 0 {
		e.splices = append(e.splices, wire.Splice{At: len(e.out), Section: records})
	}
	var diverging, leader []byte
	if d := p.DivergingEpoch; d.EndOffset != -1 {
		diverging = append(kbin.AppendInt64(kbin.AppendInt32(nil, d.Epoch), d.EndOffset), 0)
	}
	if l := p.CurrentLeader; l.LeaderID != -1 {
		leader = append(kbin.AppendInt32(kbin.AppendInt32(nil, l.LeaderID), l.LeaderEpoch), 0)
	}
	e.tags(diverging, leader)
}

func brokersField(brokers []kmsg.FetchResponseBroker) []byte {
	if len(brokers) == 0 {
		return nil
	}
	field := kbin.AppendCompactArrayLen(nil, len(brokers))
	for _, broker := range brokers {
		field = kbin.AppendCompactString(kbin.AppendInt32(field, broker.NodeID), broker.Host)
		field = append(kbin.AppendCompactNullableString(kbin.AppendInt32(field, broker.Port), broker.Rack), 0)
	}
	return field
}
