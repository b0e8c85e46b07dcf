package core

import (
	"github.com/twmb/franz-go/pkg/kmsg"

	"quipu/core/api/admin"
	"quipu/core/api/clientquota"
	"quipu/core/api/fetch"
	"quipu/core/api/importer"
	"quipu/core/api/listoffsets"
	"quipu/core/api/monitor"
	"quipu/core/api/produce"
	"quipu/core/api/sharefetch"
	"quipu/core/cluster/meta"
	"quipu/core/coordinator/group"
	"quipu/core/coordinator/runtime"
	"quipu/core/coordinator/share"
	"quipu/core/coordinator/txn"
	"quipu/core/protocol/quota"
	"quipu/core/protocol/wire"
	"quipu/core/replication/replica"
	"quipu/core/share/sharepartition"
)

// handlers are the parts of a broker that answer clients.
type handlers struct {
	admin        *admin.Admin
	security     *admin.Security
	produce      *produce.Handler
	producerIDs  *produce.IDManager
	fetch        *fetch.Handler
	listOffsets  *listoffsets.Handler
	groups       *group.Coordinator
	transactions *txn.Coordinator
	participant  *txn.Participant
	monitor      *monitor.Monitor
	quotas       *clientquota.Manager

	shareFetch      *sharefetch.Handler
	sharePartitions *sharepartition.Manager
	sharePeers      *share.Peers
}

func newHandlers(cluster *meta.Manager, replicas *replica.Manager) *handlers {
	e, g, node := replicas.Env, replicas.Guard, replicas.Settings
	h := &handlers{
		admin:       admin.New(e, replicas.Self, node, cluster),
		produce:     &produce.Handler{Env: e, Guard: g, Settings: node, Cluster: cluster, Replicas: replicas, Decompressors: replicas.Logs.Decompressors},
		producerIDs: &produce.IDManager{Cluster: cluster},
		fetch:       fetch.NewHandler(e, g, replicas.Self, node, cluster, replicas),
		listOffsets: &listoffsets.Handler{Clock: e.Clock, Cluster: cluster, Replicas: replicas},
	}
	h.admin.Replicas = replicas
	h.quotas = clientquota.New(e, node, func() *quota.Table { return &cluster.Image().Quotas })
	h.produce.Importer = &importer.Handler{Env: e, Guard: g, Cluster: cluster, Replicas: replicas, Decompressors: replicas.Logs.Decompressors}
	h.security = admin.NewSecurity(h.admin)
	h.transactions, h.participant = txn.New(txn.Config{Replicas: replicas, NewProducerID: h.producerIDs.Next, EnsureTopic: h.admin.EnsureTopic})
	h.produce.Transactions, h.producerIDs.Transactional = h.participant, h.transactions.InitProducerID
	h.groups = group.New(e, g, node, cluster.Image, func(newShard group.NewShard) group.Runtime {
		shards := runtime.New(replicas, meta.OffsetsTopic, newShard)
		shards.Verify = h.participant.VerifyWrite
		return shards
	})
	h.groups.OnMetadataUpdate(meta.Delta{All: true})

	h.sharePeers = share.NewPeers(e.Clock, replicas.Hub, replicas.Self, cluster.Image)
	h.groups.UseShares(cluster, h.sharePeers)
	h.sharePartitions = sharepartition.NewManager(cluster, replicas, h.sharePeers)
	h.shareFetch = sharefetch.NewHandler(cluster, replicas, h.sharePartitions)
	return h
}

func (h *handlers) offsetCommit(call *wire.Call, request *kmsg.OffsetCommitRequest) {
	if !h.produce.Importer.FenceCommit(call, request) {
		h.groups.OffsetCommit(call, request)
	}
}

func (h *handlers) alterShareGroupOffsets(call *wire.Call, request *kmsg.AlterShareGroupOffsetsRequest) {
	if !h.produce.Importer.FenceShareOffsets(call, request) {
		h.groups.AlterShareGroupOffsets(call, request)
	}
}

// applyMetadata passes a change of the metadata to all that keep state. The order matters.
// The replicas may start to lead, which loads groups, so the groups must know the
// new topics by then. And transactions send their markers to the new leaders.
func (h *handlers) applyMetadata(change meta.Delta, replicas *replica.Manager) {
	h.monitor.ApplyMetadata(change)
	h.applyTopics(change)
	replicas.Apply(change)
	h.transactions.ApplyMetadata(change)
	h.sharePeers.ApplyMetadata(change)
}

// applyTopics is the part of applyMetadata that goes on after the replicas have stopped. Clients are
// answered until the node exits, and a topic that Metadata shows them must not be unknown to OffsetCommit.
func (h *handlers) applyTopics(change meta.Delta) {
	h.groups.OnMetadataUpdate(change)
	h.producerIDs.ApplyMetadata(change)
}
