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

const (
	// firstStorageErrorVersion is the first Fetch whose clients know KAFKA_STORAGE_ERROR.
	firstStorageErrorVersion = 6
	firstLeaderHintVersion   = 16
)

var unknownBounds = replica.Bounds{LogStartOffset: ids.NoOffset, LastStableOffset: ids.NoOffset, HighWatermark: ids.NoOffset}

// complete turns the last try's results into the response, and leaves in
// session.changed the partitions that the next request has to read.
func (f *delayedFetch) complete() {
	if f.timer != nil {
		f.timer.Stop()
	}
	f.handler.waitingPartitions -= f.waitingPartitions
	s := f.session
	response := &kmsg.FetchResponse{Version: f.version, SessionID: s.id}
	var sections []env.Section
	var unserved, served []*sessionPartition
	for i, p := range s.changed {
		if p.removed {
			continue
		}
		result := &f.results[i]
		if result.err != nil {
			result.bounds = unknownBounds
		}
		result.bounds.LogEndOffset = 0 // clients are not told of it, so it is no change to them
		bytes := result.slice.Section.Length
		if result.needsClientAction() || bytes > 0 || result.bounds != p.lastSent {
			f.addToResponse(response, p, result)
			sections, p.lastSent = append(sections, result.slice.Section), result.bounds
		}
		switch {
		case bytes > 0:
			served = append(served, p)
			p.source.CountBytesOut(bytes)
		case result.needsClientAction() || f.wokenDuringTry || ids.Offset(p.request.FetchOffset) < result.bounds.ReadLimit(f.isolation):
			unserved = append(unserved, p)
		default:
			p.inChanged = false
		}
	}
	s.changed, s.fetch = append(unserved, served...), nil
	if !f.handler.sessions.contains(s) {
		s.close()
	}
	f.call.ReplySpliced(encodeResponse(response, sections))
}

// addToResponse adds all of one partition's result but its records.
func (f *delayedFetch) addToResponse(response *kmsg.FetchResponse, p *sessionPartition, result *partitionResult) {
	answer := newPartitionResponse(p.index, result.bounds)
	answer.ErrorCode = apierr.Code(result.err)
	if f.version < firstStorageErrorVersion && errors.Is(result.err, kerr.KafkaStorageError) {
		answer.ErrorCode = kerr.NotLeaderForPartition.Code // the nearest code that such a client retries
	}
	if d := result.divergingEpoch; d != nil {
		answer.DivergingEpoch.Epoch, answer.DivergingEpoch.EndOffset = int32(d.Epoch), int64(d.EndOffset)
	}
	if f.isolation == replica.ReadCommitted && result.err == nil {
		// Aborted records are sent like any others; with this list the client skips them.
		answer.AbortedTransactions = make([]kmsg.FetchResponseTopicPartitionAbortedTransaction, len(result.slice.AbortedTxns))
		for i, aborted := range result.slice.AbortedTxns {
			answer.AbortedTransactions[i].ProducerID, answer.AbortedTransactions[i].FirstOffset = int64(aborted.Producer), int64(aborted.FirstOffset)
		}
	}
	if node := result.preferredReplica; node != nil {
		answer.PreferredReadReplica = int32(*node)
	}
	if replica.IsLeaderChange(result.err) {
		f.sendBackToLeader(p, result.err, &answer)
		f.addLeaderHint(response, p, &answer)
	}
	if n := len(response.Topics); n == 0 || response.Topics[n-1].Topic != p.topicName || response.Topics[n-1].TopicID != p.topicID {
		response.Topics = append(response.Topics, kmsg.FetchResponseTopic{Topic: p.topicName, TopicID: p.topicID})
	}
	topic := &response.Topics[len(response.Topics)-1]
	topic.Partitions = append(topic.Partitions, answer)
}

// addLeaderHint names the partition's leader, which saves the client a Metadata request (KIP-951).
func (f *delayedFetch) addLeaderHint(response *kmsg.FetchResponse, p *sessionPartition, answer *kmsg.FetchResponseTopicPartition) {
	topic, err := f.findTopic(p)
	if err != nil || f.version < firstLeaderHintVersion {
		return
	}
	leader, epoch := f.handler.replicas.LeaderHint(ids.Partition{Topic: topic.ID, Index: p.index})
	if leader == nil || !f.call.CanReach(leader) {
		return
	}
	id := int32(leader.ID)
	answer.CurrentLeader.LeaderID, answer.CurrentLeader.LeaderEpoch = id, int32(epoch)
	if !slices.ContainsFunc(response.Brokers, func(b kmsg.FetchResponseBroker) bool { return b.NodeID == id }) {
		host, port, _ := f.call.Endpoint(leader)
		response.Brokers = append(response.Brokers, kmsg.FetchResponseBroker{NodeID: id, Host: host, Port: port})
	}
}

func newPartitionResponse(index int32, bounds replica.Bounds) kmsg.FetchResponseTopicPartition {
	answer := kmsg.NewFetchResponseTopicPartition()
	answer.Partition, answer.HighWatermark = index, int64(bounds.HighWatermark)
	answer.LastStableOffset, answer.LogStartOffset = int64(bounds.LastStableOffset), int64(bounds.LogStartOffset)
	return answer
}

// errorResponse gives the same error for the request and for each of its partitions.
func errorResponse(request *kmsg.FetchRequest, err *kerr.Error) *kmsg.FetchResponse {
	response := &kmsg.FetchResponse{ErrorCode: err.Code}
	for _, asked := range request.Topics {
		topic := kmsg.FetchResponseTopic{Topic: asked.Topic, TopicID: asked.TopicID}
		for _, partition := range asked.Partitions {
			answer := newPartitionResponse(partition.Partition, unknownBounds)
			answer.ErrorCode, answer.RecordBatches = err.Code, []byte{}
			topic.Partitions = append(topic.Partitions, answer)
		}
		response.Topics = append(response.Topics, topic)
	}
	return response
}
