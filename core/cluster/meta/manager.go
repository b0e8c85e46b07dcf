package meta

import (
	"time"

	"quipu/core/base/codec"
	"quipu/core/base/feature"
	"quipu/core/base/guard"
	"quipu/core/base/ids"
	"quipu/core/base/limit"
	"quipu/core/base/settings"
	"quipu/core/cluster/controller"
	"quipu/core/cluster/image"
	"quipu/core/cluster/peer"
	"quipu/core/cluster/quorum"
	"quipu/core/env"
)

// Config is what a node is started with.
type Config struct {
	Node                       ids.Node
	ClientAddress, PeerAddress string
	// Endpoints has the named listeners, if there are any. ClientAddress is then that of the first.
	Endpoints []Endpoint
	// Voters is empty for a lone node.
	Voters []Voter
	// FoundingDelay is as in [quorum.Config].
	FoundingDelay time.Duration
	Settings      *settings.Node
	// CleanShutdownEpoch is the broker epoch in the clean-shutdown file, or ids.NoBrokerEpoch.
	CleanShutdownEpoch ids.BrokerEpoch
	// IncarnationID is a random number that identifies this process.
	IncarnationID uint64
	// DataDir and WriteCachingTopics describe the rest of the data folder, for the registration.
	DataDir            DataDirInfo
	WriteCachingTopics []ids.Topic
}

// Listener is the rest of the node, to which changes of the image are published. Its methods may call the
// member.
type Listener interface {
	// Registered says that this incarnation's registration is applied: read the whole image now. Only Fatal can
	// come before it.
	Registered(epoch ids.BrokerEpoch)
	// Applied follows each change to the image.
	Applied(Delta)
	// CutOffChanged says that [Manager.CutOff] has changed.
	CutOffChanged()
	// LogInfo describes this node's log of a partition, for an election that compares logs. If the log is not
	// ready, ok is false, and it is asked for again later.
	LogInfo(p ids.Partition) (log LogInfo, ok bool)
	// Fatal says why the node cannot go on. The member has stopped.
	Fatal(error)
}

// Manager is one node's part in its cluster: its image, and its way to the controller.
// It is used only on the event loop. A done function is called
// exactly once, and never before the call that it was passed to has returned.
type Manager struct {
	env      env.Env
	guard    *guard.Guard
	config   Config
	listener Listener
	quorum   *quorum.Quorum
	image    *Image
	// validations paces the requests that are only validated.
	validations *limit.Pacer
	// controller is set while this node is Raft's leader, in controllerTerm.
	controller     *controller.Controller
	controllerTerm uint64

	lifecycle    lifecycle
	requests     requestQueue
	logReporter  logReporter
	isrProposals batcher[ISRProposal, ISROutcome]
	failures     batcher[image.ReplicaFailure, struct{}]
	stopped      bool
}

// Start opens the node's files under "meta/", and joins or bootstraps its cluster.
func Start(e env.Env, g *guard.Guard, hub *peer.Hub, config Config, listener Listener) *Manager {
	m := &Manager{env: e, guard: g, config: config, listener: listener, image: image.New("", nil, feature.Initial)}
	m.lifecycle = lifecycle{m: m, epoch: ids.NoBrokerEpoch}
	m.requests, m.validations = requestQueue{m: m}, limit.NewPacer(e.Clock)
	m.logReporter = logReporter{m: m, needed: map[ids.Partition]bool{}}
	m.isrProposals = batcher[ISRProposal, ISROutcome]{clock: e.Clock, send: m.sendAlterPartition}
	m.failures = batcher[image.ReplicaFailure, struct{}]{clock: e.Clock, send: m.sendReplicaFailures}
	m.quorum = quorum.Start(e, g, hub, config.quorum(), stateMachine{m})
	return m
}

// maxLevel is the highest feature level that the node supports, which max.feature.level may lower.
func (c Config) maxLevel() feature.Level { return feature.Level(c.Settings.MaxFeatureLevel) }

func (c Config) quorum() quorum.Config {
	return quorum.Config{
		Node: c.Node, Address: c.PeerAddress, Voters: c.Voters, MaxLevel: c.maxLevel(), DataDir: c.DataDir, IncarnationID: c.IncarnationID,
		ElectionTimeout: c.Settings.ElectionTimeout, MaxStaleness: c.Settings.StallTimeout(), SnapshotEntries: c.Settings.SnapshotEntries, FoundingDelay: c.FoundingDelay,
	}
}

// Image is the cluster's state as this node knows it. Ask again in each turn of
// the loop: a snapshot replaces the image and everything in it.
func (m *Manager) Image() *Image { return m.image }

// Controller is the node that is thought to be the controller, or ids.NoNode.
func (m *Manager) Controller() ids.Node { return m.quorum.Leader() }

// CutOff reports that the image has for some seconds not been known to be current. There
// may be no controller at all, or one that has given this node's partitions to others.
func (m *Manager) CutOff() bool { return m.quorum.CutOff() }

// PausingFor is how long this process has been paused again and again, or 0.
func (m *Manager) PausingFor() time.Duration { return m.quorum.PausingFor() }

// ImageAge is how long ago the image was last known to be current.
func (m *Manager) ImageAge() time.Duration { return m.quorum.Staleness() }

// DataDirIsNewer reports, once the node has registered, that its data folder has a later broker epoch than any
// that the cluster knew for it. The other voters must have been restored from older copies.
func (m *Manager) DataDirIsNewer() bool {
	return m.config.DataDir.BrokerEpoch > max(m.lifecycle.previousEpoch, 0)
}

// AppliedIndex is the Raft index of the image. Nodes at one index have equal images.
func (m *Manager) AppliedIndex() uint64 { return m.quorum.AppliedIndex() }

// IsVoter reports whether this node's data folder has a vote. A voter that was wiped has none until it has
// caught up, and counts until then as one that is down.
func (m *Manager) IsVoter() bool { return m.quorum.IsVoter() }

// ReadBarrier calls done once this node has applied all that Raft had committed before the call. After five
// seconds it fails with a retriable error.
func (m *Manager) ReadBarrier(done func(error)) { m.quorum.ReadBarrier(done) }

// ControlledShutdown hands over the node's partitions, and Raft's leadership if it has it. It gives up if there
// is plainly nobody to hand over to, but may otherwise wait for ever: the caller bounds the wait.
func (m *Manager) ControlledShutdown(done func()) { m.lifecycle.beginControlledShutdown(done) }

// Close fails whatever is still waiting, and closes the member's files and links. Nothing is left to write by
// then, so the error is always nil.
func (m *Manager) Close(done func(error)) {
	m.stopped = true
	m.quorum.Close(func() { done(nil) })
	m.requests.failAll()
}

// sendHeartbeat sends the controller a heartbeat, which carries the record unless that is nil.
func (m *Manager) sendHeartbeat(record *image.Record) {
	heartbeat := controller.Heartbeat{Epoch: m.lifecycle.epoch, MaxLevel: m.config.maxLevel(), Pausing: m.PausingFor() >= m.config.Settings.StallTimeout()}
	if record != nil {
		heartbeat.Record = codec.Marshal(record)
	}
	m.quorum.SendToLeader(codec.Marshal(heartbeat))
}

// publishDelta passes a change of the image to the controller, the lifecycle and, once this node has
// registered, the listener. An error stops the node.
func (m *Manager) publishDelta(delta Delta) error {
	if err := quorum.CheckLevel(m.image.Level(), m.config.maxLevel()); err != nil {
		return err
	}
	if delta.Nodes {
		m.publishVoters()
	}
	if m.controller != nil {
		m.controller.Applied(delta)
	}
	wasRegistered := m.lifecycle.registered()
	if delta.Nodes {
		if err := m.lifecycle.handleNodesChanged(); err != nil {
			return err
		}
	}
	switch {
	case !m.lifecycle.registered():
		return nil
	case !wasRegistered:
		m.listener.Registered(m.lifecycle.epoch)
		m.requests.sendAll()
		delta.All = true
	case !delta.Empty():
		m.listener.Applied(delta)
	}
	m.lifecycle.maybeAdvertiseEndpoints()
	m.logReporter.handleDelta(delta)
	return nil
}

// DescribeQuorum gets the quorum status from the controller. After five seconds it fails with a retriable
// error.
func (m *Manager) DescribeQuorum(done func(*QuorumStatus, error)) { m.quorum.Describe(done) }

// UnregisterBroker makes the cluster forget a node that has stopped and holds nothing.
func (m *Manager) UnregisterBroker(node ids.Node, timeout time.Duration, done func(error)) {
	m.submit(&image.Record{UnregisterBroker: &image.UnregisterBroker{Node: node}}, timeout, func(err error) {
		if err == nil {
			m.env.Log.Info("removed a node from the cluster", "node", node)
		}
		done(err)
	})
}
