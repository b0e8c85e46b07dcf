package listoffsets

import (
	"github.com/twmb/franz-go/pkg/kerr"

	"quipu/core/base/ids"
	"quipu/core/cluster/meta"
	"quipu/core/env"
	"quipu/core/replication/replica"
)

// Replicas is what the package needs of the [replica.Manager].
type Replicas interface {
	Reader(ids.Partition, ids.LeaderEpoch) (replica.Reader, error)
	// Leader is only for DeleteRecords.
	Leader(ids.Partition, ids.LeaderEpoch) (*replica.Leader, error)
}

// Handler serves the package's APIs.
type Handler struct {
	Clock    env.Clock
	Cluster  *meta.Manager
	Replicas Replicas
}

func (h *Handler) findPartition(topicName string, index int32) (ids.Partition, error) {
	topic := h.Cluster.Image().Topic(topicName)
	if topic == nil {
		return ids.Partition{}, kerr.UnknownTopicOrPartition
	}
	return ids.Partition{Topic: topic.ID, Index: index}, nil
}

func (h *Handler) findReader(topicName string, index, currentLeaderEpoch int32) (replica.Reader, error) {
	partition, err := h.findPartition(topicName, index)
	if err != nil {
		return nil, err
	}
	return h.Replicas.Reader(partition, ids.LeaderEpoch(currentLeaderEpoch))
}

func (h *Handler) findLeader(topicName string, index int32) (*replica.Leader, error) {
	partition, err := h.findPartition(topicName, index)
	if err != nil {
		return nil, err
	}
	return h.Replicas.Leader(partition, ids.NoEpoch)
}
