package produce

import (
	"cmp"

	"github.com/twmb/franz-go/pkg/kerr"

	"quipu/core/base/apierr"
	"quipu/core/base/ids"
	"quipu/core/base/settings"
	"quipu/core/cluster/meta"
	"quipu/core/protocol/auth"
	"quipu/core/storage/record"
)

// findLeader makes the checks that come before any look at the batch. Those that a client has
// yet to hear of are quiet: a denial is then neither logged nor counted.
func (w *write) findLeader(quiet bool) error {
	request := w.operation.request
	if request.Acks < -1 || request.Acks > 1 {
		return apierr.New(kerr.InvalidRequiredAcks, "acks is %d, and must be 0, 1 or -1 for all", request.Acks)
	}
	topic, err := w.findTopic(quiet)
	if err != nil {
		return err
	}
	w.partition = ids.Partition{Topic: topic.ID, Index: w.result.Partition}
	if meta.IsInternal(topic.Name) {
		return apierr.New(kerr.InvalidTopicException, "only the broker writes to %s", topic.Name)
	}
	w.leader, err = w.operation.handler.Replicas.Leader(w.partition, ids.NoEpoch)
	return err
}

// admit finds the write's leader and checks the batch against the topic. It may
// ask for slow work, which the append then waits for.
func (w *write) admit() error {
	request := w.operation.request
	w.leader = nil
	if err := cmp.Or(w.findLeader(false), w.invalid); err != nil {
		return err
	}
	rules, now := w.leader.Settings(), w.operation.handler.Env.Clock.Wall()
	if err := checkBatch(&w.batch, rules); err != nil {
		return err
	}
	if w.unchecked {
		panic("produce: a compressed batch was admitted before its records were validated")
	}
	if err := checkRecords(&w.batch, rules, now); err != nil {
		w.listInvalidRecords(rules, now)
		return err
	}
	if w.batch.Transactional() && request.TransactionID == nil {
		return apierr.New(kerr.TransactionalIDAuthorizationFailed, "the batch is transactional, and the request has no transactional id")
	}
	if codec, fixed := record.CodecNamed(rules.Compression); fixed && codec != w.batch.Codec() {
		w.recompress(codec, rules)
	}
	return nil
}

func (w *write) findTopic(quiet bool) (*meta.Topic, error) {
	image := w.operation.handler.Cluster.Image()
	if w.operation.request.Version >= firstTopicIDVersion {
		if topic := image.TopicByID(w.topic.TopicID); topic != nil {
			return topic, w.authorize(topic.Name, quiet)
		}
		return nil, kerr.UnknownTopicID
	}
	if err := w.authorize(w.topic.Topic, quiet); err != nil {
		return nil, err
	}
	if topic := image.Topic(w.topic.Topic); topic != nil {
		return topic, nil
	}
	return nil, kerr.UnknownTopicOrPartition
}

func (w *write) authorize(topic string, quiet bool) error {
	caller, transaction := w.operation.call.Caller, w.operation.request.TransactionID
	if caller == nil {
		return nil
	}
	if quiet {
		if (transaction == nil || caller.May(auth.Write, auth.TransactionalID(*transaction))) && caller.May(auth.Write, auth.Topic(topic)) {
			return nil
		}
		return kerr.TopicAuthorizationFailed
	}
	if transaction != nil {
		if err := caller.Require(auth.Write, auth.TransactionalID(*transaction)); err != nil {
			return err
		}
	}
	return caller.Require(auth.Write, auth.Topic(topic))
}

func checkBatch(batch *record.Batch, rules *settings.Topic) error {
	if err := checkSize(batch, rules); err != nil {
		return err
	}
	if batch.Codec() != record.None && int(batch.LargestRecord) > rules.MaxDecompressedBytes {
		return apierr.New(kerr.InvalidRecord, "a record has %d bytes once it is decompressed, and max.decompressed.message.bytes is %d", batch.LargestRecord, rules.MaxDecompressedBytes)
	}
	return nil
}

func checkSize(batch *record.Batch, rules *settings.Topic) error {
	if int(batch.Size) > rules.MaxMessageBytes {
		return apierr.New(kerr.MessageTooLarge, "the batch has %d bytes, and max.message.bytes is %d", batch.Size, rules.MaxMessageBytes)
	}
	return nil
}
