package fetch

import (
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"quipu/core/base/guard"
	"quipu/core/base/ids"
	"quipu/core/base/settings"
	"quipu/core/cluster/meta"
	"quipu/core/env"
	"quipu/core/protocol/wire"
	"quipu/core/replication/replica"
)

// Replicas is what Fetch needs of the [replica.Manager]. It can only read.
type Replicas interface {
	Reader(ids.Partition, ids.LeaderEpoch) (replica.Reader, error)
	ConsumerReader(ids.Partition, ids.LeaderEpoch) (replica.ConsumerReader, error)
	LeaderHint(ids.Partition) (*meta.Node, ids.LeaderEpoch)
}

// Handler serves Fetch.
type Handler struct {
	env       env.Env
	guard     *guard.Guard
	self      ids.Node
	cluster   *meta.Manager
	replicas  Replicas
	maxBytes  int
	sessions  sessionCache
	redirects redirects
	// waitingPartitions counts those of the large fetches that wait without a cached session.
	waitingPartitions int
}

// NewHandler makes a handler with no sessions.
func NewHandler(e env.Env, g *guard.Guard, self ids.Node, node *settings.Node, cluster *meta.Manager, replicas Replicas) *Handler {
	return &Handler{
		env: e, guard: g, self: self, cluster: cluster, replicas: replicas, maxBytes: node.FetchMaxBytes, redirects: redirects{env: e, guard: g},
		sessions: sessionCache{env: e, guard: g, maxSessions: node.MaxFetchSessions, sessions: map[int32]*session{}},
	}
}

// Fetch gives records from below the high watermark, and waits for some if there are too few.
func (h *Handler) Fetch(call *wire.Call, request *kmsg.FetchRequest) {
	isolation := replica.Isolation(request.IsolationLevel)
	if isolation != replica.ReadUncommitted && isolation != replica.ReadCommitted {
		call.CloseConnection()
		return
	}
	if request.ReplicaID >= 0 || request.ReplicaState.ID >= 0 {
		// Followers use the peer port. Here, anyone could claim to be one.
		call.Reply(errorResponse(request, kerr.ClusterAuthorizationFailed))
		return
	}
	s, err := h.sessions.open(request, call.Caller.Principal())
	if err != nil {
		call.Reply(&kmsg.FetchResponse{ErrorCode: err.Code})
		return
	}
	call.DoneReading()
	s.fetch = &delayedFetch{
		handler: h, call: call, session: s, version: request.Version, isolation: isolation,
		minBytes: int(request.MinBytes), maxBytes: min(int(request.MaxBytes), h.maxBytes),
		maxWait: time.Duration(request.MaxWaitMillis) * time.Millisecond, rack: request.Rack,
	}
	if len(request.Rack) > settings.MaxValueBytes { // no node has such a rack
		s.fetch.rack = ""
	}
	if allowed, limited := call.RecordLimit(); limited {
		s.fetch.applyQuota(allowed)
	}
	// The session has all that is needed, and a wait must not keep megabytes that nothing counts.
	*request = kmsg.FetchRequest{Version: request.Version}
	s.fetch.start()
}
