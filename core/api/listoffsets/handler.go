package listoffsets

import (
	"github.com/twmb/franz-go/pkg/kerr"

	"quipu/core/base/ids"
	"quipu/core/cluster/meta"
	"quipu/core/env"
	"quipu/core/replication/replica"
)

// Handler serves the package's APIs.
type Handler struct {
	Clock    env.Clock
	Cluster  *meta.Member
	Replicas *replica.Manager
}

func (h *Handler) leader(topicName string, index, epoch int32) (*replica.Leader, error) {
	topic := h.Cluster.Image().Topic(topicName)
	if topic == nil {
		return nil, kerr.UnknownTopicOrPartition
	}
	return h.Replicas.Leader(ids.Partition{Topic: topic.ID, Index: index}, ids.LeaderEpoch(epoch))
}
