package fetch

import (
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"quipu/core/base/guard"
	"quipu/core/base/settings"
	"quipu/core/cluster/meta"
	"quipu/core/env"
	"quipu/core/protocol/wire"
	"quipu/core/replication/replica"
)

// Handler serves Fetch.
type Handler struct {
	env      env.Env
	cluster  *meta.Member
	replicas *replica.Manager
	maxBytes int
	cache    cache
	// waiting counts the partitions of the large fetches that may wait without a session.
	waiting int
}

// A fetch without a session keeps its partitions in memory while it waits. Past maxWaitingPartitions
// in all, one with more than fewPartitions is answered at once.
const maxWaitingPartitions, fewPartitions = 500_000, 32

// NewHandler makes a handler with no sessions.
func NewHandler(e env.Env, g *guard.Guard, node *settings.Node, cluster *meta.Member, replicas *replica.Manager) *Handler {
	return &Handler{
		env: e, cluster: cluster, replicas: replicas, maxBytes: node.FetchMaxBytes,
		cache: cache{env: e, guard: g, limit: node.MaxFetchSessions, sessions: map[int32]*session{}},
	}
}

// Fetch gives committed records, waiting for some if there are none.
func (h *Handler) Fetch(call *wire.Call, request *kmsg.FetchRequest) {
	if request.IsolationLevel != int8(replica.ReadUncommitted) && request.IsolationLevel != int8(replica.ReadCommitted) {
		call.CloseConnection()
		return
	}
	if request.ReplicaID >= 0 || request.ReplicaState.ID >= 0 {
		// Followers use the peer port. Here, anyone could claim to be one.
		call.Reply(refuseAll(request, kerr.ClusterAuthorizationFailed))
		return
	}
	s, refused := h.cache.open(request, call.Caller.Principal())
	if refused != nil {
		call.Reply(&kmsg.FetchResponse{ErrorCode: refused.Code})
		return
	}
	call.DoneReading()
	s.poll = &delayedFetch{
		handler: h, call: call, session: s, version: request.Version,
		isolation: replica.Isolation(request.IsolationLevel),
		minBytes:  int(request.MinBytes), maxBytes: min(int(request.MaxBytes), h.maxBytes),
		maxWait: time.Duration(request.MaxWaitMillis) * time.Millisecond,
	}
	// The session has all that is needed, and a wait must not keep megabytes that nothing counts.
	*request = kmsg.FetchRequest{Version: request.Version}
	s.poll.start()
}

func refuseAll(request *kmsg.FetchRequest, refused *kerr.Error) *kmsg.FetchResponse {
	response := &kmsg.FetchResponse{ErrorCode: refused.Code}
	for _, asked := range request.Topics {
		topic := kmsg.FetchResponseTopic{Topic: asked.Topic, TopicID: asked.TopicID}
		for _, partition := range asked.Partitions {
			answer := newAnswer(partition.Partition, unknownBounds)
			answer.ErrorCode, answer.RecordBatches = refused.Code, []byte{}
			topic.Partitions = append(topic.Partitions, answer)
		}
		response.Topics = append(response.Topics, topic)
	}
	return response
}
