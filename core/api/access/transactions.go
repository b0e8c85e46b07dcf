package access

import (
	"cmp"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"quipu/core/base/apierr"
	"quipu/core/protocol/auth"
)

const needsTransaction = "WRITE on the transactional id"

func (c check) requireTransaction(id string) error {
	return c.Require(auth.Write, auth.TransactionalID(id))
}

// InitProducerID lets whoever may write to some topic be an idempotent producer (KIP-679).
var InitProducerID = rule(needsTransaction+". Without one, WRITE on any topic or IDEMPOTENT_WRITE on the cluster", func(c check, req *kmsg.InitProducerIDRequest) {
	var err error
	if req.TransactionalID != nil {
		err = c.requireTransaction(*req.TransactionalID)
	} else if !c.MayWriteAnyTopic() {
		err = c.Require(auth.IdempotentWrite, auth.Cluster)
	}
	if err != nil {
		c.call.Reply(&kmsg.InitProducerIDResponse{ErrorCode: apierr.Code(err), ProducerID: -1, ProducerEpoch: -1})
	}
})

// AddPartitionsToTxn adds none of the partitions if any is forbidden.
var AddPartitionsToTxn = rule(needsTransaction+" and the topic", func(c check, req *kmsg.AddPartitionsToTxnRequest) {
	denied := c.requireTransaction(req.TransactionalID)
	refuse := func(t kmsg.AddPartitionsToTxnRequestTopic) error {
		if denied != nil {
			return denied
		}
		return c.Require(auth.Write, auth.Topic(t.Topic))
	}
	if !slices.ContainsFunc(req.Topics, func(t kmsg.AddPartitionsToTxnRequestTopic) bool { return refuse(t) != nil }) {
		return
	}
	denyItems(c, &req.Topics, func(t kmsg.AddPartitionsToTxnRequestTopic) error {
		return cmp.Or[error](refuse(t), kerr.OperationNotAttempted)
	},
		func(resp *kmsg.AddPartitionsToTxnResponse, t kmsg.AddPartitionsToTxnRequestTopic, err error) {
			partitions := mapItems(t.Partitions, func(index int32) kmsg.AddPartitionsToTxnResponseTopicPartition {
				return kmsg.AddPartitionsToTxnResponseTopicPartition{Partition: index, ErrorCode: apierr.Code(err)}
			})
			resp.Topics = append(resp.Topics, kmsg.AddPartitionsToTxnResponseTopic{Topic: t.Topic, Partitions: partitions})
		})
})

// AddOffsetsToTxn denies the whole request, for the transactional id before the group.
var AddOffsetsToTxn = wholeRequestRule(needsTransaction+", and READ on the group", func(c check, req *kmsg.AddOffsetsToTxnRequest) error {
	return cmp.Or(c.requireTransaction(req.TransactionalID), c.Require(auth.Read, auth.Group(req.Group)))
})

// TxnOffsetCommit denies every partition without the id or the group, and otherwise each topic by itself.
var TxnOffsetCommit = rule(needsTransaction+", and READ on the group and the topic", func(c check, req *kmsg.TxnOffsetCommitRequest) {
	denied := cmp.Or(c.requireTransaction(req.TransactionalID), c.Require(auth.Read, auth.Group(req.Group)))
	denyItems(c, &req.Topics, func(t kmsg.TxnOffsetCommitRequestTopic) error {
		return cmp.Or(denied, c.requireTopic(auth.Read, t.Topic, t.TopicID))
	}, func(resp *kmsg.TxnOffsetCommitResponse, t kmsg.TxnOffsetCommitRequestTopic, err error) {
		partitions := mapItems(t.Partitions, func(p kmsg.TxnOffsetCommitRequestTopicPartition) kmsg.TxnOffsetCommitResponseTopicPartition {
			return kmsg.TxnOffsetCommitResponseTopicPartition{Partition: p.Partition, ErrorCode: apierr.Code(err)}
		})
		resp.Topics = append(resp.Topics, kmsg.TxnOffsetCommitResponseTopic{Topic: t.Topic, TopicID: t.TopicID, Partitions: partitions})
	})
})

// EndTxn denies the whole request.
var EndTxn = wholeRequestRule(needsTransaction, func(c check, req *kmsg.EndTxnRequest) error { return c.requireTransaction(req.TransactionalID) })

// DescribeTransactions also hides the topics that the caller may not describe.
var DescribeTransactions = rule("DESCRIBE on the transactional id", func(c check, req *kmsg.DescribeTransactionsRequest) {
	amend(c, func(resp *kmsg.DescribeTransactionsResponse) {
		for i := range resp.TransactionStates {
			s := &resp.TransactionStates[i]
			s.Topics = slices.DeleteFunc(s.Topics, func(t kmsg.DescribeTransactionsResponseTransactionStateTopic) bool { return !c.mayDescribe(t.Topic) })
		}
	})
	denyItems(c, &req.TransactionalIDs, func(id string) error { return c.Require(auth.Describe, auth.TransactionalID(id)) },
		func(resp *kmsg.DescribeTransactionsResponse, id string, err error) {
			resp.TransactionStates = append(resp.TransactionStates, kmsg.DescribeTransactionsResponseTransactionState{TransactionalID: id, ErrorCode: apierr.Code(err)})
		})
})

// ListTransactions denies nothing, and leaves out the ids that the caller may not describe.
var ListTransactions = rule("DESCRIBE on the transactional id, to see it listed", func(c check, _ *kmsg.ListTransactionsRequest) {
	amend(c, func(resp *kmsg.ListTransactionsResponse) {
		resp.TransactionStates = slices.DeleteFunc(resp.TransactionStates, func(s kmsg.ListTransactionsResponseTransactionState) bool {
			return !c.May(auth.Describe, auth.TransactionalID(s.TransactionalID))
		})
	})
})

// DescribeProducers denies each topic by itself.
var DescribeProducers = rule("READ on the topic", func(c check, req *kmsg.DescribeProducersRequest) {
	denyItems(c, &req.Topics, func(t kmsg.DescribeProducersRequestTopic) error { return c.Require(auth.Read, auth.Topic(t.Topic)) },
		func(resp *kmsg.DescribeProducersResponse, t kmsg.DescribeProducersRequestTopic, err error) {
			partitions := mapItems(t.Partitions, func(index int32) kmsg.DescribeProducersResponseTopicPartition {
				return kmsg.DescribeProducersResponseTopicPartition{Partition: index, ErrorCode: apierr.Code(err)}
			})
			resp.Topics = append(resp.Topics, kmsg.DescribeProducersResponseTopic{Topic: t.Topic, Partitions: partitions})
		})
})

// WriteTxnMarkers repeats a denial for each partition of each marker.
var WriteTxnMarkers = rule("ALTER or CLUSTER_ACTION on the cluster", func(c check, req *kmsg.WriteTxnMarkersRequest) {
	if c.May(auth.ClusterAction, auth.Cluster) {
		return
	}
	denied := c.Require(auth.Alter, auth.Cluster)
	denyItems(c, &req.Markers, func(kmsg.WriteTxnMarkersRequestMarker) error { return denied },
		func(resp *kmsg.WriteTxnMarkersResponse, m kmsg.WriteTxnMarkersRequestMarker, err error) {
			topics := mapItems(m.Topics, func(t kmsg.WriteTxnMarkersRequestMarkerTopic) kmsg.WriteTxnMarkersResponseMarkerTopic {
				return kmsg.WriteTxnMarkersResponseMarkerTopic{Topic: t.Topic, Partitions: mapItems(t.Partitions, func(index int32) kmsg.WriteTxnMarkersResponseMarkerTopicPartition {
					return kmsg.WriteTxnMarkersResponseMarkerTopicPartition{Partition: index, ErrorCode: apierr.Code(err)}
				})}
			})
			resp.Markers = append(resp.Markers, kmsg.WriteTxnMarkersResponseMarker{ProducerID: m.ProducerID, Topics: topics})
		})
})
