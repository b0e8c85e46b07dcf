package core

import (
	"errors"
	"time"

	"quipu/core/api/access"
	"quipu/core/api/audit"
	"quipu/core/base/feature"
	"quipu/core/base/guard"
	"quipu/core/base/ids"
	"quipu/core/base/settings"
	"quipu/core/cluster/meta"
	"quipu/core/cluster/peer"
	"quipu/core/env"
	"quipu/core/protocol/auth"
	"quipu/core/replication/replica"
	"quipu/core/storage/datadir"
	"quipu/core/storage/log"
)

const (
	// controlledShutdownTimeout is how long a stopping node waits for others to lead its partitions.
	controlledShutdownTimeout = 5 * time.Second
	// shutdownGracePeriod then lets its clients hear of the new leaders, before they find
	// their connections closed.
	shutdownGracePeriod = 50 * time.Millisecond
	formatRetryDelay    = 10 * time.Second
)

// Config is a broker's identity, addresses and settings.
type Config struct {
	Node ids.Node
	// ClientAddress is where clients are told to find this node. With no host,
	// each is told the address at which it reached the node.
	ClientAddress string
	// Endpoints has the same for each of Settings.Listeners, if they are named. ClientAddress is then the first's.
	Endpoints []meta.Endpoint
	// PeerAddress and Voters are empty for a node that is a cluster by itself.
	PeerAddress string
	Voters      []meta.Voter
	// FoundingDelay is how long a node that Voters lists alone listens for its cluster before it founds a new one.
	FoundingDelay time.Duration
	Settings      *settings.Node
	// FirstAdmin, unless it is nil, is made if the cluster has never had a user.
	FirstAdmin *auth.User
	// Tokens is needed where a listener offers OAUTHBEARER. Audit is nil without an audit log.
	Tokens access.TokenVerifier
	Audit  audit.Log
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

	logManager *log.Manager
	hub        *peer.Hub
	// storedLogs are the logs on disk at the start, and evidence what the data folder showed.
	storedLogs []log.StoredLog
	evidence   log.Evidence
	// format is what the data folder's format file says, and writingFormat is set while it is written.
	format        datadir.Format
	writingFormat bool
	cluster       *meta.Manager
	// These exist once this run's registration has been applied.
	replicas *replica.Manager
	handlers *handlers
	// authenticator exists once clients are served, if they have to authenticate.
	authenticator *access.Authenticator

	// The stages of stopping: Shutdown was called; the replicas have stopped; Stopped was called.
	shuttingDown, closing, stopped bool
	// lossesReported says that the metadata knew of every log that had lost records when the
	// replicas stopped. Without that, the next run must not claim a clean shutdown.
	lossesReported bool
}

// Start begins a run: it opens the data folder, joins the cluster, recovers the
// logs and serves clients, each step when the one before has finished.
func Start(e env.Env, config Config) *Broker {
	b := &Broker{env: e, config: config, logManager: log.NewManager(e, config.Guard, config.Settings), hub: peer.NewHub(e, config.Node)}
	var format datadir.Format
	var cleanShutdownEpoch ids.BrokerEpoch
	var err error
	e.Disk.Run(func(fs env.FS) { format, cleanShutdownEpoch, err = datadir.Open(fs, config.Guard, config.Node) }, func() {
		if err != nil {
			b.stop(err)
			return
		}
		incarnation := e.Rand.Uint64()
		b.useFormat(format)
		b.logManager.Load(incarnation, func(found []log.StoredLog, evidence log.Evidence, err error) {
			b.storedLogs, b.evidence = found, evidence
			b.joinCluster(incarnation, cleanShutdownEpoch, err)
		})
	})
	return b
}

// joinCluster starts the metadata quorum's member, which registers this run with the controller.
func (b *Broker) joinCluster(incarnation uint64, cleanShutdownEpoch ids.BrokerEpoch, err error) {
	if err != nil {
		b.stop(err)
		return
	}
	if b.shuttingDown {
		b.logManager.Close(b.stop) // a run that crashed may have left something to sync
		return
	}
	if b.evidence.Missing {
		cleanShutdownEpoch = ids.NoBrokerEpoch
	}
	b.cluster = meta.Start(b.env, b.config.Guard, b.hub, meta.Config{
		Node: b.config.Node, ClientAddress: b.config.ClientAddress, Endpoints: b.config.Endpoints, PeerAddress: b.config.PeerAddress,
		Voters: b.config.Voters, FoundingDelay: b.config.FoundingDelay, Settings: b.config.Settings, CleanShutdownEpoch: cleanShutdownEpoch, IncarnationID: incarnation, WriteCachingTopics: b.evidence.Caching,
		DataDir: meta.DataDirInfo{HasLogs: b.evidence.HasLogs, ClusterID: b.format.Cluster, KnownIncarnations: b.evidence.Runs, BrokerEpoch: b.evidence.Epoch},
	}, metadataListener{b})
}

// onRegistered makes the parts that need a broker epoch, recovers the logs, and then opens the client port.
func (b *Broker) onRegistered(epoch ids.BrokerEpoch) {
	if b.shuttingDown {
		return
	}
	b.replicas = replica.NewManager(replica.Config{
		Env: b.env, Guard: b.config.Guard, Settings: b.config.Settings, Self: b.config.Node, BrokerEpoch: epoch,
		Cluster: b.cluster, Logs: b.logManager, Hub: b.hub, LogsMissing: b.evidence.Missing, DataDirIsNewer: b.cluster.DataDirIsNewer(),
	})
	b.handlers = newHandlers(b.cluster, b.replicas)
	b.handlers.monitor = b.newMonitor()
	if !b.isSingleNode() {
		b.hub.Serve(peer.Monitoring, b.handlers.monitor.Accept)
		b.hub.Serve(peer.Replication, b.replicas.Accept)
		b.hub.Serve(peer.Transactions, b.handlers.transactions.Accept)
		b.hub.EnableRelay(peer.Transactions, b.relayNodes)
		b.hub.Serve(peer.Shares, b.handlers.sharePeers.Accept)
		b.hub.EnableRelay(peer.Shares, b.relayNodes)
	}
	authenticator := b.newAuthenticator()
	b.replicas.Start(b.storedLogs, func() {
		b.logManager.ScheduleFirstRetentionCheck()
		b.openClientPort(authenticator)
	})
	b.storedLogs = nil
	b.maybeRaiseFormat()
}

// maybeRaiseFormat writes the cluster's id and feature level to the data folder's format file, so
// that an older release refuses the folder. Until then the metadata's snapshot keeps it out.
func (b *Broker) maybeRaiseFormat() {
	image := b.cluster.Image()
	format := datadir.Format{Version: max(b.format.Version, image.Level()), Node: b.config.Node, Cluster: image.ClusterID}
	if format == b.format || b.writingFormat || b.closing {
		return
	}
	var err error
	b.writingFormat = true
	b.env.Disk.Run(func(fs env.FS) { err = format.Write(fs, b.config.Guard) }, func() {
		if b.writingFormat = false; err != nil {
			b.env.Log.Warn("could not write the data folder's format, and will try again", "error", err)
			b.env.Clock.After(formatRetryDelay, b.maybeRaiseFormat)
		} else {
			b.useFormat(format)
			b.maybeRaiseFormat()
		}
		if b.closing && !b.stopped {
			b.closeStorage()
		}
	})
}

// useFormat notes the format that the data folder durably has, and lets the logs store what that allows.
func (b *Broker) useFormat(format datadir.Format) {
	if b.format = format; format.Version >= feature.WriteAheadLog {
		b.logManager.EnableWriteAheadLog()
	}
}

// relayNodes lists the nodes that can pass on a link between two others. The first release cannot.
func (b *Broker) relayNodes() (nodes []peer.Peer) {
	image := b.cluster.Image()
	for _, node := range image.Nodes() {
		if !node.Fenced && image.Level() > feature.Initial {
			nodes = append(nodes, peer.Peer{Node: node.ID, Address: node.PeerAddress})
		}
	}
	return nodes
}

func (b *Broker) isSingleNode() bool { return len(b.config.Voters) == 0 }

// Shutdown is a controlled shutdown: it has other nodes lead this one's partitions if it
// can, syncs everything, and calls Stopped.
func (b *Broker) Shutdown() {
	if b.shuttingDown {
		return
	}
	b.shuttingDown = true
	switch {
	case b.cluster == nil: // joinCluster will see shuttingDown
	case b.replicas == nil:
		b.stopReplicas()
	default:
		b.env.Clock.After(controlledShutdownTimeout, b.stopReplicas)
		b.cluster.ControlledShutdown(func() { b.env.Clock.After(shutdownGracePeriod, b.stopReplicas) })
	}
}

func (b *Broker) stopReplicas() {
	if b.closing {
		return
	}
	b.closing = true
	// A run that never registered has not reported what the one before it may have lost.
	b.lossesReported = b.replicas != nil && b.replicas.Stop()
	if b.handlers != nil {
		b.handlers.transactions.Stop()
		b.handlers.sharePeers.Close()
	}
	if !b.writingFormat {
		b.closeStorage()
	}
}

func (b *Broker) closeStorage() {
	b.logManager.Close(func(logsErr error) {
		b.cluster.Close(func(err error) {
			if err = errors.Join(logsErr, err); err != nil || !b.lossesReported {
				b.stop(err)
				return
			}
			b.writeCleanShutdownFile()
		})
	})
}

func (b *Broker) writeCleanShutdownFile() {
	g, epoch := b.config.Guard, b.replicas.BrokerEpoch
	var err error
	b.env.Disk.Run(func(fs env.FS) { err = datadir.WriteCleanShutdown(fs, g, epoch) }, func() { b.stop(err) })
}

func (b *Broker) stop(err error) {
	if !b.stopped {
		b.shuttingDown, b.closing, b.stopped = true, true, true
		b.config.Stopped(err)
	}
}

// metadataListener passes the metadata's events to the broker.
type metadataListener struct{ *Broker }

func (l metadataListener) Registered(epoch ids.BrokerEpoch) { l.onRegistered(epoch) }

func (l metadataListener) Fatal(err error) { l.stop(err) }

func (l metadataListener) Applied(change meta.Delta) {
	switch {
	case l.replicas == nil || l.stopped:
	case l.closing:
		l.handlers.applyTopics(change)
	default:
		l.handlers.applyMetadata(change, l.replicas)
		l.maybeRaiseFormat()
	}
}

func (l metadataListener) CutOffChanged() {
	if l.replicas != nil && !l.closing {
		l.replicas.ReevaluateLeaders()
	}
}

func (l metadataListener) LogInfo(p ids.Partition) (meta.LogInfo, bool) {
	if l.replicas == nil {
		return meta.LogInfo{}, false
	}
	return l.replicas.ReportLogEnd(p)
}
