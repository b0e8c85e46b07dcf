package core

import (
	"errors"
	"time"

	"quipu/core/access"
	"quipu/core/auth"
	"quipu/core/env"
	"quipu/core/feature"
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
	formatRetry  = 10 * time.Second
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

	store *log.Store
	hub   *peer.Hub
	// found are the logs on disk at the start, and evidence what the data folder showed.
	found    []log.Stored
	evidence log.Evidence
	// format is what the data folder's format file says, and formatting is set while it is written.
	format     folder.Format
	formatting bool
	cluster    *meta.Member
	// These exist once this run's registration has been applied.
	replicas *replica.Set
	handlers *handlers
	// gate exists once clients are served, if they have to authenticate.
	gate *access.Gate

	leaving, closing, stopped bool
	// whole says that the metadata knew of every loss when the replicas stopped.
	whole bool
}

// Start begins a run: it opens the data folder, joins the cluster, recovers the
// logs and serves clients, each step when the one before has finished.
func Start(e env.Env, config Config) *Broker {
	b := &Broker{env: e, config: config, store: log.NewStore(e, config.Guard, config.Settings), hub: peer.NewHub(e, config.Node)}
	var format folder.Format
	var clean ids.BrokerEpoch
	var err error
	e.Disk.Run(func(fs env.FS) { format, clean, err = folder.Open(fs, config.Guard, config.Node) }, func() {
		if err != nil {
			b.stop(err)
			return
		}
		run := e.Rand.Uint64()
		b.store.Load(run, func(found []log.Stored, evidence log.Evidence, err error) {
			b.format, b.found, b.evidence = format, found, evidence
			b.join(run, clean, err)
		})
	})
	return b
}

func (b *Broker) join(run uint64, clean ids.BrokerEpoch, err error) {
	if err != nil {
		b.stop(err)
		return
	}
	if b.leaving {
		b.store.Close(b.stop) // a run that crashed may have left something to sync
		return
	}
	if b.evidence.Missing {
		clean = ids.NoBrokerEpoch
	}
	b.cluster = meta.Start(b.env, b.config.Guard, b.hub, meta.Config{
		Node: b.config.Node, ClientAddress: b.config.ClientAddress, PeerAddress: b.config.PeerAddress,
		Voters: b.config.Voters, Settings: b.config.Settings, CleanEpoch: clean, Run: run, Caching: b.evidence.Caching,
		Holdings: meta.Holdings{Logs: b.evidence.HasLogs, Cluster: b.format.Cluster, Runs: b.evidence.Runs, Epoch: b.evidence.Epoch},
	}, clusterWatcher{b})
}

func (b *Broker) registered(epoch ids.BrokerEpoch) {
	if b.leaving {
		return
	}
	b.replicas = replica.NewSet(replica.Config{
		Env: b.env, Guard: b.config.Guard, Settings: b.config.Settings, Self: b.config.Node, BrokerEpoch: epoch,
		Cluster: b.cluster, Store: b.store, Hub: b.hub, LogsMissing: b.evidence.Missing, FolderIsNewer: b.cluster.FolderIsNewer(),
	})
	b.handlers = newHandlers(b.cluster, b.replicas)
	b.handlers.vitals = b.newVitals()
	if !b.alone() {
		b.hub.Serve(peer.Vitals, b.handlers.vitals.Accept)
		b.hub.Serve(peer.Replication, b.replicas.Accept)
		b.hub.Serve(peer.Transactions, b.handlers.transactions.Accept)
		b.hub.Relay(peer.Transactions, b.relays)
	}
	gate := b.newGate()
	b.replicas.Start(b.found, func() {
		b.store.ScheduleFirstCheck()
		b.serve(gate)
	})
	b.found = nil
	b.raiseFormat()
}

// raiseFormat has the data folder name its cluster, and that cluster's feature level.
// The metadata keeps an older release out meanwhile: see [meta.Image.Snapshot].
func (b *Broker) raiseFormat() {
	image := b.cluster.Image()
	format := folder.Format{Version: max(b.format.Version, image.Level()), Node: b.config.Node, Cluster: image.ClusterID}
	if format == b.format || b.formatting || b.closing {
		return
	}
	var err error
	b.formatting = true
	b.env.Disk.Run(func(fs env.FS) { err = format.Write(fs, b.config.Guard) }, func() {
		if b.formatting = false; err != nil {
			b.env.Log.Warn("could not write the data folder's format, and will try again", "error", err)
			b.env.Clock.After(formatRetry, b.raiseFormat)
		} else {
			b.format = format
			b.raiseFormat()
		}
		if b.closing && !b.stopped {
			b.closeFiles()
		}
	})
}

// relays lists the nodes that can pass on a link between two others. The first release cannot.
func (b *Broker) relays() (nodes []peer.Peer) {
	image := b.cluster.Image()
	for _, node := range image.Nodes() {
		if !node.Fenced && image.Level() > feature.Initial {
			nodes = append(nodes, peer.Peer{Node: node.ID, Address: node.PeerAddress})
		}
	}
	return nodes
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
	b.whole = b.replicas != nil && b.replicas.Stop()
	if b.handlers != nil {
		b.handlers.transactions.Stop()
	}
	if !b.formatting {
		b.closeFiles()
	}
}

func (b *Broker) closeFiles() {
	b.store.Close(func(logsErr error) {
		b.cluster.Close(func(err error) {
			if err = errors.Join(logsErr, err); err != nil || !b.whole {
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
		w.raiseFormat()
	}
}

func (w clusterWatcher) CutOffChanged() {
	if w.replicas != nil && !w.closing {
		w.replicas.Review()
	}
}

func (w clusterWatcher) LogEnd(p ids.Partition) (meta.LogEnd, bool) {
	if w.replicas == nil {
		return meta.LogEnd{}, false
	}
	return w.replicas.LogEnd(p)
}
