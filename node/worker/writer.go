package worker

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"net"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"quipu/core/delivery"
	"quipu/net/deadletter"
)

const (
	// transactionTimeout is how long a dead worker's transaction can hold up readers.
	// No handler runs inside one, so a live worker's takes milliseconds.
	transactionTimeout = 10 * time.Second
	// newTopicLookups gives a new topic's metadata a few seconds to reach every broker.
	newTopicLookups = 10
)

// writer writes a session's outputs and offsets.
type writer struct {
	*worker
	producer *kgo.Client
	// transactionalID is set in ExactlyOnce. It is new in each session, since the group's generation is
	// what fences a worker whose partitions have moved (KIP-447).
	transactionalID string
	// transacted says that a transaction has been committed.
	transacted atomic.Bool
}

func newWriter(w *worker) (*writer, error) {
	options := []kgo.Opt{kgo.ProducerBatchMaxBytesFn(w.topics.batchLimit), kgo.RetryTimeoutFn(w.retryTimeout)}
	wr := &writer{worker: w}
	if w.config.Mode == ExactlyOnce {
		wr.transactionalID = fmt.Sprintf("%s-%016x", deadletter.Name("worker", w.config.Group), rand.Uint64())
		options = append(options, kgo.TransactionalID(wr.transactionalID))
	}
	var err error
	wr.producer, err = w.config.newClient(options...)
	return wr, err
}

// close gives the last transaction's markers a moment to be written, so that
// whoever reads after the worker has stopped sees all of its output.
func (w *writer) close() {
	defer w.producer.Close()
	ctx, cancel := context.WithTimeout(context.Background(), leaveTimeout)
	defer cancel()
	for w.transacted.Load() {
		described, _ := kadm.NewClient(w.producer).DescribeTransactions(ctx, w.transactionalID) // without an answer there is nothing to wait for
		if described[w.transactionalID].State != "PrepareCommit" || !sleep(ctx, retryPause) {
			return
		}
	}
}

// retryTimeout keeps the client from repeating a commit of offsets by itself, since
// the session must hear of each one that goes unanswered.
func (w *worker) retryTimeout(key int16) time.Duration {
	if key == kmsg.OffsetCommit.Int16() {
		return time.Nanosecond // zero would mean for ever
	}
	return w.client.OptValue(kgo.RetryTimeoutFn).(func(int16) time.Duration)(key)
}

// unansweredError is the error of an OffsetCommit that got no reply, and may still reach the coordinator.
type unansweredError struct{ error }

func (w *writer) commit(ctx context.Context, p commitRequest) (delivery.Outcome, error) {
	outputs := p.outputs()
	if w.transactionalID != "" && len(outputs) > 0 {
		err := w.commitTransaction(ctx, outputs, p)
		return delivery.Outcome{Written: err == nil, Stored: err == nil}, err
	}
	if err := w.produce(ctx, outputs); err != nil {
		return delivery.Outcome{}, err
	}
	err := w.commitOffsets(ctx, p)
	return delivery.Outcome{Written: true, Stored: err == nil}, err
}

func restartUnlessPermanent(err error) error {
	if isPermanent(err) {
		return err
	}
	return restartError{err}
}

// produce writes records, and waits until they are safe. Any error ends the
// session: some may have been written, and writing those again would repeat them.
func (w *writer) produce(ctx context.Context, records []*kgo.Record) error {
	copies := make([]*kgo.Record, len(records)) // the client overwrites a record's offset and partition
	for i, r := range records {
		config, err := w.topics.ensure(ctx, r.Topic)
		if err != nil {
			return restartUnlessPermanent(err)
		}
		copies[i] = new(*r)
		copies[i].Topic = config.name
	}
	for _, written := range w.producer.ProduceSync(ctx, copies...) {
		switch topic := written.Record.Topic; {
		case written.Err == nil:
		case isPermanent(written.Err) && w.topics.configChanged(ctx, topic):
			return settingsChanged(topic)
		case errors.Is(written.Err, kerr.MessageTooLarge):
			return fmt.Errorf("a record of about %d bytes does not fit topic %q: raise its max.message.bytes: %w", sizeOf(written.Record), topic, kerr.MessageTooLarge)
		default:
			return restartUnlessPermanent(fmt.Errorf("writing to topic %q: %w", topic, written.Err))
		}
	}
	return nil
}

// commitTransaction writes outputs and offsets in one transaction. After an error neither is written,
// unless it is a restartError: then the outcome is unknown.
func (w *writer) commitTransaction(ctx context.Context, outputs []*kgo.Record, p commitRequest) error {
	if err := w.producer.BeginTransaction(); err != nil {
		return restartUnlessPermanent(err)
	}
	err := w.produce(ctx, outputs)
	if err == nil {
		err = w.commitOffsetsInTransaction(ctx, p)
	}
	if unended := w.producer.EndTransaction(ctx, kgo.TransactionEndTry(err == nil)); unended != nil && !isPermanent(err) {
		return restartUnlessPermanent(fmt.Errorf("ending a transaction: %w", unended))
	}
	if err == nil {
		w.transacted.Store(true)
	}
	return err
}

func (w *writer) commitOffsets(ctx context.Context, p commitRequest) error {
	request := kmsg.NewPtrOffsetCommitRequest()
	request.Group, request.MemberID, request.Generation = w.config.Group, p.from.member, p.from.generation
	for topic, entries := range p.byTopic() {
		stored := kmsg.OffsetCommitRequestTopic{Topic: topic, TopicID: p.topicIDs[topic]}
		for _, e := range entries {
			stored.Partitions = append(stored.Partitions, kmsg.OffsetCommitRequestTopicPartition{
				Partition: e.Partition.Index, Offset: e.Checkpoint.Offset, LeaderEpoch: -1, Metadata: new(e.Checkpoint.Metadata()),
			})
		}
		request.Topics = append(request.Topics, stored)
	}
	response, err := request.RequestWith(ctx, w.producer)
	if err != nil {
		w.producer.ForceMetadataRefresh() // so that the client forgets a coordinator that has died
		// An API error here comes from FindCoordinator. As after a failed dial, the commit was not sent.
		if failed, ok := errors.AsType[*net.OpError](err); ok && failed.Op == "dial" || is[*kerr.Error](err) {
			return err
		}
		return unansweredError{err}
	}
	for _, topic := range response.Topics {
		for _, answer := range topic.Partitions {
			err = cmp.Or(err, kerr.ErrorForCode(answer.ErrorCode))
		}
	}
	return err
}

func (w *writer) commitOffsetsInTransaction(ctx context.Context, p commitRequest) error {
	id, epoch, err := w.producer.ProducerID(ctx)
	if err != nil {
		return err
	}
	add := &kmsg.AddOffsetsToTxnRequest{TransactionalID: w.transactionalID, ProducerID: id, ProducerEpoch: epoch, Group: w.config.Group}
	added, err := add.RequestWith(ctx, w.producer)
	if err == nil {
		err = kerr.ErrorForCode(added.ErrorCode)
	}
	if err != nil {
		return err
	}
	request := &kmsg.TxnOffsetCommitRequest{
		TransactionalID: w.transactionalID, ProducerID: id, ProducerEpoch: epoch,
		Group: w.config.Group, MemberID: p.from.member, Generation: p.from.generation,
	}
	for topic, entries := range p.byTopic() {
		stored := kmsg.TxnOffsetCommitRequestTopic{Topic: topic, TopicID: p.topicIDs[topic]}
		for _, e := range entries {
			stored.Partitions = append(stored.Partitions, kmsg.TxnOffsetCommitRequestTopicPartition{
				Partition: e.Partition.Index, Offset: e.Checkpoint.Offset, LeaderEpoch: -1, Metadata: new(e.Checkpoint.Metadata()),
			})
		}
		request.Topics = append(request.Topics, stored)
	}
	response, err := request.RequestWith(ctx, w.producer)
	if err != nil {
		return err
	}
	for _, topic := range response.Topics {
		for _, answer := range topic.Partitions {
			err = cmp.Or(err, kerr.ErrorForCode(answer.ErrorCode))
		}
	}
	return err
}

func (p commitRequest) outputs() (outputs []*kgo.Record) {
	for _, entry := range p.Entries {
		outputs = append(outputs, entry.Outputs...)
	}
	return outputs
}

func (p commitRequest) byTopic() map[string][]delivery.Entry[*kgo.Record] {
	topics := map[string][]delivery.Entry[*kgo.Record]{}
	for _, entry := range p.Entries {
		topics[entry.Partition.Topic] = append(topics[entry.Partition.Topic], entry)
	}
	return topics
}
