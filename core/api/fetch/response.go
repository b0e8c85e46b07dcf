package fetch

import (
	"errors"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"quipu/core/base/apierr"
	"quipu/core/base/ids"
	"quipu/core/env"
	"quipu/core/replication/replica"
)

// finish turns the last round into the reply, and leaves the session with the
// entries that the next request must look at.
func (p *delayedFetch) finish() {
	if p.timer != nil {
		p.timer.Stop()
	}
	p.handler.waiting -= p.waiting
	s := p.session
	response := &kmsg.FetchResponse{Version: p.version, SessionID: s.id}
	var sections []env.Section
	var unserved, served []*entry
	for i, e := range s.news {
		f := &p.findings[i]
		if e.dropped {
			continue
		}
		if f.err != nil {
			f.bounds = unknownBounds
		}
		f.bounds.LogEndOffset = 0 // clients are not told of it
		trouble := f.err != nil || f.diverged != nil
		if trouble || f.slice.Section.Length > 0 || f.bounds != e.told {
			p.answer(response, e, f)
			sections, e.told = append(sections, f.slice.Section), f.bounds
		}
		switch {
		case f.slice.Section.Length > 0:
			served = append(served, e)
			e.leader.CountBytesOut(f.slice.Section.Length)
		case trouble || p.stirred || ids.Offset(e.asked.FetchOffset) < f.bounds.ReadLimit(p.isolation):
			unserved = append(unserved, e)
		default:
			e.listed = false
		}
	}
	s.news, s.poll = append(unserved, served...), nil
	if !p.handler.cache.holds(s) {
		s.end()
	}
	p.call.ReplySpliced(encode(response, sections))
}

func newAnswer(index int32, bounds replica.Bounds) kmsg.FetchResponseTopicPartition {
	answer := kmsg.NewFetchResponseTopicPartition()
	answer.Partition, answer.HighWatermark = index, int64(bounds.HighWatermark)
	answer.LastStableOffset, answer.LogStartOffset = int64(bounds.LastStableOffset), int64(bounds.LogStartOffset)
	return answer
}

// firstStorageErrorVersion is the first Fetch whose clients know KAFKA_STORAGE_ERROR.
const firstStorageErrorVersion = 6

// answer adds one partition to the reply, but for its records.
func (p *delayedFetch) answer(response *kmsg.FetchResponse, e *entry, f *finding) {
	answer := newAnswer(e.index, f.bounds)
	answer.ErrorCode = apierr.Code(f.err)
	if p.version < firstStorageErrorVersion && errors.Is(f.err, kerr.KafkaStorageError) {
		answer.ErrorCode = kerr.NotLeaderForPartition.Code // the nearest code that such a client retries
	}
	if f.diverged != nil {
		answer.DivergingEpoch.Epoch, answer.DivergingEpoch.EndOffset = int32(f.diverged.epoch), int64(f.diverged.end)
	}
	if p.isolation == replica.ReadCommitted && f.err == nil {
		// Aborted records are sent like any others; with this list the client skips them.
		answer.AbortedTransactions = make([]kmsg.FetchResponseTopicPartitionAbortedTransaction, len(f.slice.AbortedTxns))
		for i, aborted := range f.slice.AbortedTxns {
			answer.AbortedTransactions[i].ProducerID, answer.AbortedTransactions[i].FirstOffset = int64(aborted.Producer), int64(aborted.FirstOffset)
		}
	}
	if replica.IsLeaderChange(f.err) {
		p.hint(response, e, &answer)
	}
	if n := len(response.Topics); n == 0 || response.Topics[n-1].Topic != e.name || response.Topics[n-1].TopicID != e.id {
		response.Topics = append(response.Topics, kmsg.FetchResponseTopic{Topic: e.name, TopicID: e.id})
	}
	topic := &response.Topics[len(response.Topics)-1]
	topic.Partitions = append(topic.Partitions, answer)
}

// hint names the partition's leader, which saves the client a look-up.
func (p *delayedFetch) hint(response *kmsg.FetchResponse, e *entry, answer *kmsg.FetchResponseTopicPartition) {
	const firstHintVersion = 16
	topic, err := p.findTopic(e)
	if err != nil || p.version < firstHintVersion {
		return
	}
	image := p.handler.cluster.Image()
	id := ids.Partition{Topic: topic.ID, Index: e.index}
	state := image.Partition(id)
	if state == nil || state.Leader == ids.NoNode || p.handler.replicas.SteppedDown(id) {
		return
	}
	answer.CurrentLeader.LeaderID, answer.CurrentLeader.LeaderEpoch = int32(state.Leader), int32(state.LeaderEpoch)
	if !slices.ContainsFunc(response.Brokers, func(b kmsg.FetchResponseBroker) bool { return b.NodeID == int32(state.Leader) }) {
		host, port := p.call.Endpoint(image.Node(state.Leader).ClientAddress)
		response.Brokers = append(response.Brokers, kmsg.FetchResponseBroker{NodeID: int32(state.Leader), Host: host, Port: port})
	}
}
