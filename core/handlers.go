package core

import (
	"quipu/core/admin"
	"quipu/core/fetch"
	"quipu/core/group"
	"quipu/core/journal"
	"quipu/core/meta"
	"quipu/core/offsets"
	"quipu/core/produce"
	"quipu/core/replica"
	"quipu/core/txn"
	"quipu/core/vitals"
)

// handlers are the parts of a broker that answer clients.
type handlers struct {
	admin        *admin.Admin
	security     *admin.Security
	produce      *produce.Handler
	producerIDs  *produce.IDs
	fetch        *fetch.Handler
	offsets      *offsets.Handler
	groups       *group.Coordinator
	transactions *txn.Coordinator
	participant  *txn.Participant
	vitals       *vitals.Vitals
}

func newHandlers(cluster *meta.Member, replicas *replica.Set) *handlers {
	e, g, node := replicas.Env, replicas.Guard, replicas.Settings
	h := &handlers{
		admin:       admin.New(e, replicas.Self, node, cluster),
		produce:     &produce.Handler{Env: e, Cluster: cluster, Replicas: replicas},
		producerIDs: &produce.IDs{Cluster: cluster},
		fetch:       fetch.NewHandler(e, g, node, cluster, replicas),
		offsets:     &offsets.Handler{Clock: e.Clock, Cluster: cluster, Replicas: replicas},
	}
	h.admin.Replicas = replicas
	h.security = admin.NewSecurity(h.admin)
	h.transactions, h.participant = txn.New(txn.Config{Replicas: replicas, NewProducer: h.producerIDs.Next, EnsureTopic: h.admin.EnsureTopic})
	h.produce.Transactions, h.producerIDs.Transactional = h.participant, h.transactions.InitProducerID
	h.groups = group.New(e, g, node, cluster.Image, func(newShard group.NewShard) group.Shards {
		shards := journal.NewSet(replicas, meta.OffsetsTopic, newShard)
		shards.Verify = h.participant.Verify
		return shards
	})
	h.groups.Follow(meta.Change{All: true})
	return h
}

// follow passes a change of the metadata to all that keep state. The order matters.
// The replicas may start to lead, which loads groups, so the groups must know the
// new topics by then. And transactions send their markers to the new leaders.
func (h *handlers) follow(change meta.Change, replicas *replica.Set) {
	h.vitals.Follow(change)
	h.groups.Follow(change)
	h.producerIDs.Follow(change)
	replicas.Apply(change)
	h.transactions.Follow(change)
}
