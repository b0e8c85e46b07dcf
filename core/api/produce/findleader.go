package produce

import (
	"github.com/twmb/franz-go/pkg/kerr"

	"quipu/core/base/apierr"
	"quipu/core/base/ids"
	"quipu/core/cluster/meta"
	"quipu/core/protocol/auth"
)

// denials says whether a failed authorization is logged and counted. It is not
// in a trial ahead of the request's turn, or each would be counted twice.
type denials bool

const logDenials, quietDenials denials = true, false

// findLeader makes the checks that need no look at the batch, and sets the write's partition and leader.
func (w *write) findLeader(report denials) error {
	request := w.operation.request
	if request.Acks < -1 || request.Acks > 1 {
		return apierr.New(kerr.InvalidRequiredAcks, "acks is %d, and must be 0, 1 or -1 for all", request.Acks)
	}
	topic, err := w.findTopic(report)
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

// findTopic authorizes a name before it looks it up, so that a client cannot learn which topics exist.
func (w *write) findTopic(report denials) (*meta.Topic, error) {
	image := w.operation.handler.Cluster.Image()
	if w.operation.request.Version >= firstTopicIDVersion {
		if topic := image.TopicByID(w.topic.TopicID); topic != nil {
			return topic, w.authorize(topic.Name, report)
		}
		return nil, kerr.UnknownTopicID
	}
	if err := w.authorize(w.topic.Topic, report); err != nil {
		return nil, err
	}
	if topic := image.Topic(w.topic.Topic); topic != nil {
		return topic, nil
	}
	return nil, kerr.UnknownTopicOrPartition
}

func (w *write) authorize(topic string, report denials) error {
	caller, transaction := w.operation.call.Caller, w.operation.request.TransactionID
	if caller == nil {
		return nil
	}
	if report == quietDenials {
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
