package coordinators

import (
	"cmp"
	"fmt"
	"maps"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"quipu/core/base/ids"
	"quipu/invariants/disklog"
	"quipu/invariants/replicas"
)

// producer is all that is known of one producer id.
type producer struct {
	// givenTo says who has the id, and log is its transactional id, if it has one.
	givenTo string
	log     *transactionLog
	// decisions are its transactions as they were prepared, and abortsAsked what operators have sent in WriteTxnMarkers.
	decisions   []*transaction
	abortsAsked []kmsg.WriteTxnMarkersRequestMarker
	partitions  map[partition]*producerInPartition
}

// producerInPartition sums up a producer's committed transactional batches in one partition.
type producerInPartition struct {
	markers          int
	epoch            int16
	coordinatorEpoch int32
}

func (c *Checker) producer(id int64) *producer {
	if c.producers[id] == nil {
		c.producers[id] = &producer{partitions: map[partition]*producerInPartition{}}
	}
	return c.producers[id]
}

func (p *producer) in(id partition) *producerInPartition {
	if p.partitions[id] == nil {
		p.partitions[id] = &producerInPartition{coordinatorEpoch: -1}
	}
	return p.partitions[id]
}

func (c *Checker) claimProducerID(id int64, by string, log *transactionLog) {
	p := c.producer(id)
	if p.givenTo != "" || id < 0 {
		c.broken(PromiseProducerIDs, "producer id %d is given to %s, and was given to %s", id, by, cmp.Or(p.givenTo, "nobody"))
	}
	p.givenTo, p.log = by, log
}

// judgeIdempotentInit judges InitProducerID without a transactional id, which always gives a new producer id.
func (c *Checker) judgeIdempotentInit(call *Call, o transactionOutcome) string {
	r := call.Request.(*kmsg.InitProducerIDRequest)
	switch {
	case (r.ProducerID == -1) != (r.ProducerEpoch == -1):
		return wantCode(o.code, kerr.InvalidRequest)
	case o.code != 0:
		return wantCode(o.code, kerr.CoordinatorLoadInProgress)
	}
	c.countJudged(call)
	c.claimProducerID(o.producer.ID, fmt.Sprintf("%s by node %d at %v", call.Host, call.node.id, c.now), nil)
	return unless(o.producer.Epoch == 0, "a new producer begins at epoch 0")
}

// applyTransactionalBatch checks a committed marker, or a transaction's records, against the transaction log.
func (c *Checker) applyTransactionalBatch(log *partitionLog, b disklog.Batch) {
	p := c.producer(b.ProducerID)
	here := p.in(log.id)
	before := *here
	if here.epoch = b.ProducerEpoch; b.Control() {
		here.markers, here.coordinatorEpoch = here.markers+1, b.Marker.CoordinatorEpoch
	}
	if p.log == nil || p.log.shard.gap || c.mayLag(p.log.shard.partitionLog) {
		return
	}
	var contradiction string
	// The transaction may have ended in this very turn, so the states since the last one count.
	switch states := p.log.states[p.log.states.indexAfter(c.turn-1):]; {
	case !b.Control() && b.BaseOffset < c.logs.UnseenEnd(log.id): // It may have been committed some time ago.
	case !b.Control():
		contradiction = unless(states.any(func(t *transaction) bool { return t.isOpen() && slices.Contains(t.partitions, log.id) }),
			"the partition is in no open transaction: the id is %v", states.latest())
	case b.Marker.CoordinatorEpoch < before.coordinatorEpoch && !c.producersMayExpire():
		contradiction = fmt.Sprintf("it is a marker of coordinator epoch %d, after one of %d", b.Marker.CoordinatorEpoch, before.coordinatorEpoch)
	default:
		contradiction = unless(p.mayMark(log.id, b), "it is a marker, with commit %t, that neither the coordinator nor an operator has decided on: the id is %v", b.Marker.Commit, states.latest())
	}
	if contradiction != "" {
		c.broken(PromiseMarkers, "%s has committed %v from producer %d in epoch %d, of transactional id %q; %s", log.name, b, b.ProducerID, b.ProducerEpoch, p.log.name, contradiction)
	}
}

// producersMayExpire reports whether a partition may have forgotten a producer by now. Half the time leaves room for clock jumps.
func (c *Checker) producersMayExpire() bool {
	return c.terms.ProducersExpire() || c.now > c.terms.Duration("producer.id.expiration.ms")/2
}

func (p *producer) mayMark(id partition, marker disklog.Batch) bool {
	for _, t := range slices.Backward(p.decisions) {
		if t.Marker.Epoch == marker.ProducerEpoch && t.endedWith(marker.Marker.Commit) && slices.Contains(t.partitions, id) {
			return true
		}
	}
	return !marker.Marker.Commit && slices.ContainsFunc(p.abortsAsked, func(m kmsg.WriteTxnMarkersRequestMarker) bool {
		return !m.Committed && m.ProducerEpoch == marker.ProducerEpoch
	})
}

// checkMarkersWritten requires, of a transaction that is complete, a new marker in each partition that still exists.
func (c *Checker) checkMarkersWritten(log *transactionLog, prepared *transaction, before map[partition]int) {
	for _, id := range prepared.partitions {
		followed, here := c.followed[id], c.producer(prepared.Marker.ID).in(id)
		state := partitionState(c.logs.LatestMetadata(), id)
		if followed == nil || state == nil || state.Imported { // An import leaves no room for a marker. No transaction of these clients has records there.
			continue
		}
		if c.readCommitted(followed); !followed.gap && !c.mayLag(followed) && here.markers == before[id] && here.epoch <= prepared.Marker.Epoch {
			c.broken(PromiseMarkers, "transactional id %q was %v, and is complete although %s has committed no marker since", log.name, prepared, followed.name)
		}
	}
}

type describedProducer = kmsg.DescribeProducersResponseTopicPartitionActiveProducer

// producersAt gives what a partition's committed batches below an offset say of each producer, and the offset of its last batch.
func (c *Checker) producersAt(id partition, end ids.Offset) (described map[int64]*describedProducer, last map[int64]ids.Offset) {
	described, last = map[int64]*describedProducer{}, map[int64]ids.Offset{}
	for _, b := range c.logs.CommittedLog(id) {
		if b.ProducerID < 0 || b.BaseOffset >= end {
			continue
		}
		p := cmp.Or(described[b.ProducerID], &describedProducer{ProducerID: b.ProducerID, LastSequence: -1, CoordinatorEpoch: -1, CurrentTxnStartOffset: -1})
		described[b.ProducerID], last[b.ProducerID] = p, b.BaseOffset
		if p.ProducerEpoch != int32(b.ProducerEpoch) {
			p.ProducerEpoch, p.LastSequence = int32(b.ProducerEpoch), -1
		}
		if b.Control() {
			p.CoordinatorEpoch, p.CurrentTxnStartOffset = b.Marker.CoordinatorEpoch, -1
			continue
		}
		if b.BaseSequence >= 0 {
			p.LastSequence, p.LastTimestamp = int32((int64(b.BaseSequence)+int64(b.NextOffset-b.BaseOffset)-1)%(1<<31)), b.MaxTimestamp
		}
		if b.Transactional() && p.CurrentTxnStartOffset < 0 {
			p.CurrentTxnStartOffset = int64(b.BaseOffset)
		}
	}
	return described, last
}

// steadyReplica gives a node's replica if all its batches are committed, and none has come while the call was open.
func (c *Checker) steadyReplica(call *Call, id partition) *replicas.ReplicaState {
	was, is := replicaOf(call.replicas, id), replicaOf(call.node.replicas, id)
	if was == nil || is == nil || !was.Ready || !is.Ready || !is.Leading || !was.Leading || was.LeaderEpoch != is.LeaderEpoch || call.metadata != call.node.metadata ||
		was.NextOffset != is.NextOffset || is.HighWatermark != is.NextOffset || partitionState(c.logs.LatestMetadata(), id) == nil {
		return nil
	}
	// The committed log lacks the batches that were removed before it saw them.
	next := ids.Offset(0)
	for _, b := range c.logs.CommittedLog(id) {
		if b.BaseOffset != next {
			return nil
		}
		next = b.NextOffset
	}
	return is
}

// checkPartitionNamed gives the partition if it exists, and otherwise checks the error code.
func checkPartitionNamed(call *Call, name string, index int32, code int16) (_ partition, exists bool, contradiction string) {
	t := call.topics.named(name)
	if t.has(index) || call.topics != call.node.topics {
		return partition{Topic: t.id, Index: index}, call.topics == call.node.topics, ""
	}
	return partition{}, false, unless(is(code, kerr.UnknownTopicOrPartition, kerr.InvalidTopicException), "it gives %s for a partition that does not exist", codeName(code))
}

func (c *Checker) judgeDescribeProducers(call *Call, r *kmsg.DescribeProducersRequest) string {
	answer := call.Response.(*kmsg.DescribeProducersResponse)
	if !slices.EqualFunc(r.Topics, answer.Topics, func(t kmsg.DescribeProducersRequestTopic, shown kmsg.DescribeProducersResponseTopic) bool {
		return t.Topic == shown.Topic && (len(r.Topics) > 1 || len(shown.Partitions) >= len(distinct(t.Partitions)))
	}) {
		return "it is about other partitions"
	}
	for _, t := range answer.Topics {
		for _, shown := range t.Partitions {
			id, exists, contradiction := checkPartitionNamed(call, t.Topic, shown.Partition, shown.ErrorCode)
			if state := c.steadyReplica(call, id); exists && state != nil {
				c.countJudged(call)
				contradiction = cmp.Or(wantCode(shown.ErrorCode, nil), c.checkProducersShown(state, shown.ActiveProducers))
			}
			if contradiction != "" {
				return fmt.Sprintf("for %s-%d: %s", t.Topic, shown.Partition, contradiction)
			}
		}
	}
	return ""
}

func (c *Checker) checkProducersShown(state *replicas.ReplicaState, shown []describedProducer) string {
	due, last := c.producersAt(state.Partition, state.LogEndOffset)
	// A replica that has copied a log after retention or compaction has not seen all of a producer's batches.
	config := partitionState(c.logs.LatestMetadata(), state.Partition).TopicConfig
	whole := !config.Compacted && !c.producersMayExpire() && state.LogStartOffset == 0
	for _, p := range shown {
		want := due[p.ProducerID]
		if delete(due, p.ProducerID); want == nil {
			return fmt.Sprintf("producer %d is shown twice, or has written nothing", p.ProducerID)
		}
		if !whole && (last[p.ProducerID] < state.LogStartOffset || config.Compacted && want.CurrentTxnStartOffset < 0) {
			continue
		}
		start := p.CurrentTxnStartOffset == want.CurrentTxnStartOffset || 0 <= want.CurrentTxnStartOffset && want.CurrentTxnStartOffset < int64(state.LogStartOffset)
		sequence := p.LastSequence == want.LastSequence && (p.LastSequence < 0 || p.LastTimestamp == want.LastTimestamp) || !whole && p.LastSequence < 0
		if p.ProducerEpoch != want.ProducerEpoch || !start || !sequence || whole && p.CoordinatorEpoch != want.CoordinatorEpoch {
			return fmt.Sprintf("the committed batches give %s", show(want))
		}
	}
	for _, id := range slices.Sorted(maps.Keys(due)) {
		if whole || due[id].CurrentTxnStartOffset >= int64(state.LogStartOffset) {
			return fmt.Sprintf("it leaves out %s", show(due[id]))
		}
	}
	return ""
}

// judgeWriteTxnMarkers judges an operator's request to abort a hanging transaction (KIP-664).
func (c *Checker) judgeWriteTxnMarkers(call *Call, r *kmsg.WriteTxnMarkersRequest) string {
	answer := call.Response.(*kmsg.WriteTxnMarkersResponse)
	if !slices.EqualFunc(r.Markers, answer.Markers, func(m kmsg.WriteTxnMarkersRequestMarker, shown kmsg.WriteTxnMarkersResponseMarker) bool {
		return m.ProducerID == shown.ProducerID && len(m.Topics) == len(shown.Topics)
	}) {
		return "it is about other producers or topics"
	}
	for i, m := range r.Markers {
		for _, t := range answer.Markers[i].Topics {
			for _, outcome := range t.Partitions {
				id, exists, contradiction := checkPartitionNamed(call, t.Topic, outcome.Partition, outcome.ErrorCode)
				if m.Committed {
					contradiction = wantCode(outcome.ErrorCode, kerr.ClusterAuthorizationFailed)
				} else if exists && partitionState(c.logs.LatestMetadata(), id) != nil {
					contradiction = c.checkAborted(call, &m, id, outcome.ErrorCode)
				}
				if contradiction != "" {
					return fmt.Sprintf("for %s-%d: %s", t.Topic, outcome.Partition, contradiction)
				}
			}
		}
	}
	return ""
}

func (c *Checker) checkAborted(call *Call, m *kmsg.WriteTxnMarkersRequestMarker, id partition, code int16) string {
	was, is := replicaOf(call.replicas, id), replicaOf(call.node.replicas, id)
	if was == nil || is == nil || !was.Leading || !is.Leading || !is.Ready || c.followed[id] == nil || c.followed[id].gap {
		return ""
	}
	c.countJudged(call)
	all, _ := c.producersAt(id, c.logs.HighWatermark(id))
	if p := all[m.ProducerID]; code == 0 && p != nil && p.CurrentTxnStartOffset >= int64(is.LogStartOffset) && p.CurrentTxnStartOffset < int64(was.HighWatermark) {
		return fmt.Sprintf("no marker is committed for the transaction that begins at offset %d", p.CurrentTxnStartOffset)
	}
	if c.steadyReplica(call, id) == nil {
		return ""
	}
	all, _ = c.producersAt(id, is.LogEndOffset)
	switch p := all[m.ProducerID]; {
	case p == nil || p.ProducerEpoch == int32(m.ProducerEpoch) && m.CoordinatorEpoch >= p.CoordinatorEpoch && p.CurrentTxnStartOffset >= 0:
		return unless(code != kerr.InvalidProducerEpoch.Code && code != kerr.TransactionCoordinatorFenced.Code, "it gives %s, and the committed batches give %s", codeName(code), show(p))
	case p.CurrentTxnStartOffset < int64(is.LogStartOffset): // The replica may have forgotten the producer.
		return ""
	case p.ProducerEpoch != int32(m.ProducerEpoch):
		return wantCode(code, kerr.InvalidProducerEpoch)
	}
	return unless(code != 0, "the transaction is still open")
}
