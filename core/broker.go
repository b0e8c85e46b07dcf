package core

import (
	"errors"
	"time"

	"quipu/core/access"
	"quipu/core/auth"
	"quipu/core/env"
	"quipu/core/folder"
	"quipu/core/guard"
	"quipu/core/ids"
	"quipu/core/log"
	"quipu/core/meta"
	"quipu/core/peer"
	"quipu/core/replica"
	"quipu/core/settings"
)

const (
	// handOverTime is how long a stopping node tries to pass its partitions on.
	handOverTime = 5 * time.Second
	// farewellTime lets the clients of a node that has handed over hear where
	// their partitions went, before they find the connection closed.
	farewellTime = 50 * time.Millisecond
)

// Config is who a broker is.
type Config struct {
	Node ids.Node
	// ClientAddress is where clients are told to find this node. With no host,
	// each is told the address at which it reached the node.
	ClientAddress string
	// PeerAddress and Voters are empty for a node that is a cluster by itself.
	PeerAddress string
	Voters      []meta.Voter
	Settings    *settings.Node
	// FirstAdmin, unless it is nil, is made if the cluster has never had a user.
	FirstAdmin *auth.User
	// Guard is nil outside the simulator.
	Guard *guard.Guard

	// Ready is called when the node starts to serve clients.
	Ready func()
	// Stopped is called once, after Shutdown or when the node cannot go on. The
	// loop should then end.
	Stopped func(error)
}

// Broker is one run of one node. Its methods belong on the loop.
type Broker struct {
	env    env.Env
	config Config

	store   *log.Store
	hub     *peer.Hub
	found   []ids.Partition // the logs on disk at the start
	cluster *meta.Member
	// These exist once this run's registration has been applied.
	replicas *replica.Set
	handlers *handlers
	// gate exists once clients are served, if they have to authenticate.
	gate *access.Gate

	leaving, closing, stopped bool
}

// Start begins a run: it opens the data folder, joins the cluster, recovers the
// logs and serves clients, each step when the one before has finished.
func Start(e env.Env, config Config) *Broker {
	b := &Broker{env: e, config: config, store: log.NewStore(e, config.Guard, config.Settings), hub: peer.NewHub(e, config.Node)}
	var clean ids.BrokerEpoch
	var err error
	e.Disk.Run(func(fs env.FS) { clean, err = folder.Open(fs, config.Guard, config.Node) }, func() {
		if err != nil {
			b.stop(err)
			return
		}
		b.store.Load(func(found []ids.Partition, err error) { b.join(clean, found, err) })
	})
	return b
}

func (b *Broker) join(clean ids.BrokerEpoch, found []ids.Partition, err error) {
	if err != nil {
		b.stop(err)
		return
	}
	if b.leaving {
		b.store.Close(b.stop) // a run that crashed may have left something to sync
		return
	}
	b.found = found
	b.cluster = meta.Start(b.env, b.config.Guard, b.hub, meta.Config{
		Node: b.config.Node, ClientAddress: b.config.ClientAddress, PeerAddress: b.config.PeerAddress,
		Voters: b.config.Voters, Settings: b.config.Settings, CleanEpoch: clean,
	}, clusterWatcher{b})
}

func (b *Broker) registered(epoch ids.BrokerEpoch) {
	if b.leaving {
		return
	}
	b.replicas = replica.NewSet(replica.Config{
		Env: b.env, Guard: b.config.Guard, Settings: b.config.Settings, Self: b.config.Node, BrokerEpoch: epoch,
		Cluster: b.cluster, Store: b.store, Hub: b.hub,
	})
	b.handlers = newHandlers(b.cluster, b.replicas)
	b.handlers.vitals = b.newVitals()
	if !b.alone() {
		b.hub.Serve(peer.Vitals, b.handlers.vitals.Accept)
		b.hub.Serve(peer.Replication, b.replicas.Accept)
		b.hub.Serve(peer.Transactions, b.handlers.transactions.Accept)
	}
	b.replicas.Start(b.found, b.serve)
	b.found = nil
}

func (b *Broker) alone() bool { return len(b.config.Voters) == 0 }

// Shutdown hands the node's partitions to others if it can, syncs everything,
// and calls Stopped.
func (b *Broker) Shutdown() {
	if b.leaving {
		return
	}
	b.leaving = true
	switch {
	case b.cluster == nil: // join will see it
	case b.replicas == nil:
		b.close()
	default:
		b.env.Clock.After(handOverTime, b.close)
		b.cluster.Leave(func() { b.env.Clock.After(farewellTime, b.close) })
	}
}

func (b *Broker) close() {
	if b.closing {
		return
	}
	b.closing = true
	// A run that never registered has not made up for whatever the last one lost.
	whole := b.replicas != nil && b.replicas.Stop()
	if b.handlers != nil {
		b.handlers.transactions.Stop()
	}
	b.store.Close(func(logsErr error) {
		b.cluster.Close(func(err error) {
			if err = errors.Join(logsErr, err); err != nil || !whole {
				b.stop(err)
				return
			}
			b.markClean()
		})
	})
}

func (b *Broker) markClean() {
	g, epoch := b.config.Guard, b.replicas.BrokerEpoch
	var err error
	b.env.Disk.Run(func(fs env.FS) { err = folder.MarkClean(fs, g, epoch) }, func() { b.stop(err) })
}

func (b *Broker) stop(err error) {
	if !b.stopped {
		b.leaving, b.closing, b.stopped = true, true, true
		b.config.Stopped(err)
	}
}

// clusterWatcher is the broker as the metadata sees it.
type clusterWatcher struct{ *Broker }

func (w clusterWatcher) Registered(epoch ids.BrokerEpoch) { w.registered(epoch) }

func (w clusterWatcher) Fatal(err error) { w.stop(err) }

func (w clusterWatcher) Applied(change meta.Change) {
	if w.replicas != nil && !w.closing {
		w.handlers.follow(change, w.replicas)
	}
}

func (w clusterWatcher) LogEnd(p ids.Partition) (ids.LeaderEpoch, ids.Offset, bool) {
	if w.replicas == nil {
		return ids.NoEpoch, ids.NoOffset, false
	}
	return w.replicas.LogEnd(p)
}
