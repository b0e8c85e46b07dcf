package txn

import (
	"cmp"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"quipu/core/base/apierr"
	"quipu/core/base/countdown"
	"quipu/core/base/ids"
	"quipu/core/cluster/meta"
	"quipu/core/protocol/wire"
	"quipu/core/replication/replica"
	"quipu/core/storage/producerstate"
	"quipu/core/storage/record"
)

func (p *Participant) findPartition(topic string, index int32) (ids.Partition, error) {
	if err := meta.CheckTopicName(topic); err != nil {
		return ids.Partition{}, err
	}
	return lookUpPartition(p.replicas, topic, index)
}

func (p *Participant) lookUpLeader(topic string, index int32) (*replica.Leader, error) {
	partition, err := p.findPartition(topic, index)
	if err != nil {
		return nil, err
	}
	return p.replicas.Leader(partition, ids.NoEpoch)
}

func (p *Participant) lookUpProducers(topic string, index int32) (*producerstate.State, error) {
	partition, err := p.findPartition(topic, index)
	if err != nil {
		return nil, err
	}
	return p.replicas.ProducerState(partition)
}

// DescribeProducers lists the producers that partitions remember, and where
// their open transactions begin. A follower answers too, from its own log: a tool
// that is told to look at one node asks it about every replica that it holds.
func (p *Participant) DescribeProducers(call *wire.Call, request *kmsg.DescribeProducersRequest) {
	response := &kmsg.DescribeProducersResponse{}
	described, count := map[*producerstate.State]bool{}, 0
	for _, t := range request.Topics {
		topic := kmsg.DescribeProducersResponseTopic{Topic: t.Topic}
		for _, index := range t.Partitions {
			state, err := p.lookUpProducers(t.Topic, index)
			if err == nil && described[state] {
				continue
			}
			result := kmsg.DescribeProducersResponseTopicPartition{Partition: index, ErrorCode: apierr.Code(err)}
			if err == nil && count >= maxDescribed {
				described[state], result.ErrorCode = true, kerr.PolicyViolation.Code
			} else if err == nil {
				described[state], result.ActiveProducers = true, describeProducers(state)
				count += len(result.ActiveProducers)
			}
			topic.Partitions = append(topic.Partitions, result)
		}
		response.Topics = append(response.Topics, topic)
	}
	call.Reply(response)
}

type describedProducer = kmsg.DescribeProducersResponseTopicPartitionActiveProducer

func describeProducers(state *producerstate.State) (all []describedProducer) {
	for _, producer := range state.Snapshot().Producers {
		described := describedProducer{
			ProducerID: int64(producer.ID), ProducerEpoch: int32(producer.Epoch), LastSequence: record.NoSequence, LastTimestamp: producer.LastSeen,
			CoordinatorEpoch: producer.CoordinatorEpoch, CurrentTxnStartOffset: int64(producer.TxnFirstOffset),
		}
		if n := len(producer.Batches); n > 0 {
			described.LastSequence, described.LastTimestamp = producer.Batches[n-1].LastSequence, producer.Batches[n-1].MaxTimestamp
		}
		all = append(all, described)
	}
	slices.SortFunc(all, func(a, b describedProducer) int { return cmp.Compare(a.ProducerID, b.ProducerID) })
	return all
}

// WriteTxnMarkers lets an operator abort, in one partition, a transaction that its
// coordinator has lost: a hanging transaction (KIP-664). Coordinators' markers never come this way.
func (p *Participant) WriteTxnMarkers(call *wire.Call, request *kmsg.WriteTxnMarkersRequest) {
	response := &kmsg.WriteTxnMarkersResponse{Markers: make([]kmsg.WriteTxnMarkersResponseMarker, len(request.Markers))}
	all := countdown.NewLatch(func() { call.Reply(response) })
	for i := range request.Markers {
		m := &request.Markers[i]
		topics := make([]kmsg.WriteTxnMarkersResponseMarkerTopic, len(m.Topics))
		response.Markers[i] = kmsg.WriteTxnMarkersResponseMarker{ProducerID: m.ProducerID, Topics: topics}
		for j, t := range m.Topics {
			results := make([]kmsg.WriteTxnMarkersResponseMarkerTopicPartition, len(t.Partitions))
			topics[j] = kmsg.WriteTxnMarkersResponseMarkerTopic{Topic: t.Topic, Partitions: results}
			for k, index := range t.Partitions {
				results[k].Partition = index
				p.abortForOperator(m, t.Topic, index, awaitCode(all, &results[k].ErrorCode))
			}
		}
	}
	all.Done()
}

func (p *Participant) abortForOperator(m *kmsg.WriteTxnMarkersRequestMarker, topic string, index int32, done waiter) {
	if m.Committed {
		done(kerr.ClusterAuthorizationFailed) // what Kafka tells anybody who is not a broker
		return
	}
	leader, err := p.lookUpLeader(topic, index)
	if err != nil {
		done(err)
		return
	}
	asked := producerOf(m.ProducerID, m.ProducerEpoch)
	switch producer, ok := leader.Log().ProducerState().Lookup(asked.Producer); {
	case ok && asked.Epoch != producer.Epoch:
		done(kerr.InvalidProducerEpoch)
	case ok && m.CoordinatorEpoch < producer.CoordinatorEpoch:
		done(kerr.TransactionCoordinatorFenced)
	case !ok || producer.TxnFirstOffset == ids.NoOffset:
		p.awaitLogEndCommitted(leader, done) // it may be a retry
	default:
		p.replicas.Env.Log.Warn("aborting a transaction at an operator's request",
			"topic", topic, "partition", index, "producer", asked.Producer, "from", producer.TxnFirstOffset)
		// A higher coordinator epoch, taken on trust, would shut the real one out.
		p.writeMarker(leader, marker{Producer: asked, CoordinatorEpoch: ids.LeaderEpoch(producer.CoordinatorEpoch)}, done)
	}
}
