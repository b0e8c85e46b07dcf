package dlqcmd

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"quipu/cmd/internal/client"
)

// transactionTimeout is how long a killed command holds up readers, unless it is run again.
const transactionTimeout = 15 * time.Second

// A transactor writes for one dead-letter topic.
type transactor struct {
	cluster
	id    string
	codec *client.CodecSwitch
}

func newTransactor(topic string) *transactor {
	return &transactor{id: "quipu-dlq-replay." + topic, codec: new(client.CodecSwitch)}
}

// options are for its client. That would take batches of any size: writeAll keeps them within their topic's limit.
func (t *transactor) options() []kgo.Opt {
	return []kgo.Opt{
		kgo.TransactionalID(t.id), kgo.TransactionTimeout(transactionTimeout), kgo.RecordPartitioner(kgo.ManualPartitioner()),
		kgo.ProducerBatchMaxBytes(client.MaxBatchBytes), kgo.WithCompressor(t.codec),
	}
}

// fence ends any other command on the topic, so the progress cannot move once it is read.
func (t *transactor) fence(ctx context.Context) error {
	if err := t.retry(ctx, func(ctx context.Context) error { _, _, err := t.client.ProducerID(ctx); return err }); err != nil {
		return fmt.Errorf("starting a transaction: %w", client.APIError(err, ""))
	}
	return nil
}

// transact commits what work writes. A transaction that has begun is finished, even after Ctrl-C.
func (t *transactor) transact(ctx context.Context, work func(context.Context) error) error {
	err := t.WithinTimeout(context.WithoutCancel(ctx), func(ctx context.Context) error {
		err := t.client.BeginTransaction()
		if err == nil {
			err = work(ctx)
		}
		unended := t.client.EndTransaction(ctx, kgo.TransactionEndTry(err == nil))
		if _, refused := errors.AsType[letterError](err); refused && unended != nil {
			return fmt.Errorf("%s; then, aborting the transaction: %w", err.Error(), unended)
		}
		return cmp.Or(err, unended)
	})
	if errors.Is(err, kerr.ProducerFenced) || errors.Is(err, kerr.InvalidProducerEpoch) {
		return fmt.Errorf("another replay or discard has taken over, or a transaction took more than %v: %w", transactionTimeout, err)
	}
	return err
}

// writeAll sends as many records together as cannot make a batch that is over its topic's limit.
func (t *transactor) writeAll(ctx context.Context, writes []*write) error {
	// Only closing the client takes back a record that has been sent.
	defer context.AfterFunc(ctx, t.client.Close)()
	for len(writes) > 0 {
		t.codec.Use(writes[0].codec)
		var records []*kgo.Record
		for size := 0; len(writes) > 0; writes = writes[1:] {
			if size += client.SizeBound(writes[0].Record); size > writes[0].maxBytes && len(records) > 0 {
				break
			}
			records = append(records, new(*writes[0].Record)) // the client overwrites a record's offset and partition
			if size > writes[0].maxBytes {
				size = client.MaxBatchBytes // it goes alone, with its codec
			}
		}
		for _, result := range t.client.ProduceSync(ctx, records...) {
			if result.Err != nil {
				return fmt.Errorf("writing to partition %d of topic %q: %w", result.Record.Partition, result.Record.Topic, client.APIError(result.Err, ""))
			}
		}
	}
	return nil
}

// ownWrites are for records that the command needs to write, and has no say in the size of.
func ownWrites(records []*kgo.Record) (writes []*write) {
	const anyTopicTakes = 64 << 10
	for _, r := range records {
		writes = append(writes, &write{Record: r, maxBytes: anyTopicTakes})
	}
	return writes
}

// commitOffset adds a group's offset to the transaction. A member that is given the partition later waits for its end.
func (t *transactor) commitOffset(ctx context.Context, replays replayTopic, partition int32, offset int64) error {
	producer, epoch, err := t.client.ProducerID(ctx)
	if err != nil {
		return err
	}
	add := &kmsg.AddOffsetsToTxnRequest{TransactionalID: t.id, ProducerID: producer, ProducerEpoch: epoch, Group: replays.group}
	commit := &kmsg.TxnOffsetCommitRequest{TransactionalID: t.id, ProducerID: producer, ProducerEpoch: epoch, Group: replays.group, Generation: -1}
	commit.Topics = []kmsg.TxnOffsetCommitRequestTopic{{
		Topic: replays.Topic.Topic, TopicID: replays.Topic.ID,
		Partitions: []kmsg.TxnOffsetCommitRequestTopicPartition{{Partition: partition, Offset: offset, LeaderEpoch: -1}},
	}}
	return client.Retry(ctx, func() error {
		added, err := add.RequestWith(ctx, t.client)
		if err == nil {
			err = kerr.ErrorForCode(added.ErrorCode)
		}
		if errors.Is(err, kerr.ConcurrentTransactions) { // the last one's markers are still on their way
			return kerr.CoordinatorLoadInProgress
		} else if err != nil {
			return err
		}
		committed, err := commit.RequestWith(ctx, t.client)
		if err != nil {
			return err
		}
		for _, topic := range committed.Topics {
			for _, answer := range topic.Partitions {
				err = cmp.Or(err, kerr.ErrorForCode(answer.ErrorCode))
			}
		}
		return err
	})
}

// awaitMarkers waits until the last transaction shows in all its partitions, so that
// the next line of a script finds the records. They are safe whether it does or not.
func (t *transactor) awaitMarkers(ctx context.Context) {
	_ = t.WithinTimeout(ctx, func(ctx context.Context) error {
		return client.Retry(ctx, func() error {
			described, err := t.admin.DescribeTransactions(ctx, t.id)
			if described[t.id].State == "PrepareCommit" {
				return kerr.OffsetNotAvailable
			}
			return err
		})
	})
}
