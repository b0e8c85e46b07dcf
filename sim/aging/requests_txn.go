package aging

import (
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"quipu/sim/client"
)

// initTransactions starts a new producer of a transactional id, which fences the last.
func (s *session) initTransactions(id string, timeout time.Duration) *producer {
	request := kmsg.NewPtrInitProducerIDRequest()
	request.TransactionalID, request.TransactionTimeoutMillis = &id, int32(timeout.Milliseconds())
	response := ask(s, client.TransactionCoordinator, id, request, func(r *kmsg.InitProducerIDResponse) int16 { return r.ErrorCode })
	return &producer{Identity: client.Identity{ID: response.ProducerID, Epoch: response.ProducerEpoch}, transactionalID: &id}
}

// endTransaction decides a transaction under version 2, and takes the producer's next epoch.
func (s *session) endTransaction(w *producer, commit bool) {
	request := &kmsg.EndTxnRequest{TransactionalID: *w.transactionalID, ProducerID: w.ID, ProducerEpoch: w.Epoch, Commit: commit}
	response := ask(s, client.TransactionCoordinator, *w.transactionalID, request, func(r *kmsg.EndTxnResponse) int16 { return r.ErrorCode })
	w.Identity, w.sequence = client.Identity{ID: response.ProducerID, Epoch: response.ProducerEpoch}, 0
}

// awaitMarkers waits until a transaction that has been decided is complete.
func (s *session) awaitMarkers(id string) {
	s.retry("the end of the transaction of "+id, func() error {
		if state := s.describeTransaction(id).State; !strings.HasPrefix(state, "Complete") {
			return notYet("the state " + state)
		}
		return nil
	})
}

// describeTransaction gives no state for an id that the coordinator does not have.
func (s *session) describeTransaction(id string) kmsg.DescribeTransactionsResponseTransactionState {
	return ask(s, client.TransactionCoordinator, id, &kmsg.DescribeTransactionsRequest{TransactionalIDs: []string{id}},
		func(r *kmsg.DescribeTransactionsResponse) int16 { return r.TransactionStates[0].ErrorCode }, kerr.TransactionalIDNotFound).TransactionStates[0]
}

// commitInTransaction makes a group's offset part of the producer's transaction.
func (s *session) commitInTransaction(w *producer, group string, p client.Partition, offset int64) {
	request := &kmsg.TxnOffsetCommitRequest{
		TransactionalID: *w.transactionalID, ProducerID: w.ID, ProducerEpoch: w.Epoch, Group: group, Generation: -1,
		Topics: []kmsg.TxnOffsetCommitRequestTopic{{
			Topic: p.Topic, TopicID: s.Metadata.TopicID(p.Topic), Partitions: []kmsg.TxnOffsetCommitRequestTopicPartition{{Partition: p.Index, Offset: offset, LeaderEpoch: -1}},
		}},
	}
	ask(s, client.GroupCoordinator, group, request, func(r *kmsg.TxnOffsetCommitResponse) int16 { return r.Topics[0].Partitions[0].ErrorCode })
}
