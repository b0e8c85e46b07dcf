package meta

import (
	"slices"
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
	// Voters is empty for a lone node.
	Voters   []Voter
	Settings *settings.Node
	// CleanShutdownEpoch is from the clean-shutdown marker, or ids.NoBrokerEpoch.
	CleanShutdownEpoch ids.BrokerEpoch
	// IncarnationID is a random number that tells this process's registration from any other.
	IncarnationID uint64
	// DataDir and Caching are what the rest of the data folder shows.
	DataDir            DataDirInfo
	WriteCachingTopics []ids.Topic
}

// Listener is the rest of the node. Its methods may call the member.
type Listener interface {
	// Registered says that this run's registration is applied: read the whole
	// image now. Only Fatal can come before it.
	Registered(epoch ids.BrokerEpoch)
	// Applied follows each change to the image.
	Applied(Delta)
	// CutOffChanged says that [Member.CutOff] has.
	CutOffChanged()
	// LogInfo tells what this node's log of a partition holds, for an election that
	// compares logs. If it cannot say yet, ok is false, and the question comes again.
	LogInfo(p ids.Partition) (log LogInfo, ok bool)
	// Fatal says why the node cannot go on. The member has stopped.
	Fatal(error)
}

// Member is one node's membership. Everything about it happens on the loop. A
// done function is called exactly once, and never before its call has returned.
type Member struct {
	env      env.Env
	guard    *guard.Guard
	config   Config
	listener Listener
	quorum   *quorum.Quorum
	image    *Image
	// validations paces the changes that are only checked.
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

// Start opens the node's files under "meta/", and joins or founds its cluster.
func Start(e env.Env, g *guard.Guard, hub *peer.Hub, config Config, watcher Listener) *Member {
	m := &Member{env: e, guard: g, config: config, listener: watcher, image: image.New("", nil, feature.Initial)}
	m.lifecycle = lifecycle{m: m, epoch: ids.NoBrokerEpoch}
	m.requests, m.validations = requestQueue{m: m}, limit.NewPacer(e.Clock)
	m.logReporter = logReporter{m: m, needed: map[ids.Partition]bool{}}
	m.isrProposals = batcher[ISRProposal, ISROutcome]{clock: e.Clock, send: m.sendAlterPartition}
	m.failures = batcher[image.ReplicaFailure, struct{}]{clock: e.Clock, send: m.sendReplicaFailures}
	m.quorum = quorum.Start(e, g, hub, config.quorum(), stateMachine{m})
	return m
}

// maxLevel is the highest feature level that the node agrees to.
func (c Config) maxLevel() feature.Level { return feature.Level(c.Settings.MaxFeatureLevel) }

func (c Config) quorum() quorum.Config {
	return quorum.Config{
		Node: c.Node, Address: c.PeerAddress, Voters: c.Voters, MaxLevel: c.maxLevel(), DataDir: c.DataDir, IncarnationID: c.IncarnationID,
		ElectionTimeout: c.Settings.ElectionTimeout, MaxStaleness: c.Settings.StallTimeout(), SnapshotEntries: c.Settings.SnapshotEntries,
	}
}

// Image is the cluster's state as this node knows it. Ask again in each turn of
// the loop: a snapshot replaces the image and everything in it.
func (m *Member) Image() *Image { return m.image }

// Controller is the node that is thought to be the controller, or ids.NoNode.
func (m *Member) Controller() ids.Node { return m.quorum.Leader() }

// CutOff reports that the image has for some seconds not been known to be current. There
// may be no controller at all, or one that has given this node's partitions to others.
func (m *Member) CutOff() bool { return m.quorum.CutOff() }

// PausingFor is how long this process has been paused again and again, or 0.
func (m *Member) PausingFor() time.Duration { return m.quorum.PausingFor() }

// ImageAge is how long ago the image was last known to be current.
func (m *Member) ImageAge() time.Duration { return m.quorum.Staleness() }

// DataDirIsNewer reports, once the node has registered, that its folder is from a later run
// than any that the cluster knew of. The other voters must have been restored from older copies.
func (m *Member) DataDirIsNewer() bool {
	return m.config.DataDir.BrokerEpoch > max(m.lifecycle.previousEpoch, 0)
}

// AppliedIndex is the Raft index of the image. Nodes at one index have equal images.
func (m *Member) AppliedIndex() uint64 { return m.quorum.AppliedIndex() }

// IsVoter reports whether this node's folder has a vote. A voter that was wiped
// has none until it has caught up, and counts until then as one that is down.
func (m *Member) IsVoter() bool { return m.quorum.IsVoter() }

// ReadBarrier calls done once this node has applied all that the cluster had
// committed before the call. After five seconds it refuses, retriably.
func (m *Member) ReadBarrier(done func(error)) { m.quorum.ReadBarrier(done) }

// ControlledShutdown hands over the node's partitions, and Raft's leadership if it has it.
// It gives up if there is plainly nobody to hand over to, but may otherwise wait
// for ever: the caller bounds the wait.
func (m *Member) ControlledShutdown(done func()) { m.lifecycle.beginControlledShutdown(done) }

// Close refuses whatever is still waiting, and closes the member's files and
// links. Nothing is left to write by then, so the error is always nil.
func (m *Member) Close(done func(error)) {
	m.stopped = true
	m.quorum.Close(func() { done(nil) })
	m.requests.failAll()
}

// sendHeartbeat sends the controller a heartbeat, with a record unless that is nil.
func (m *Member) sendHeartbeat(record *image.Record) {
	note := controller.Heartbeat{Epoch: m.lifecycle.epoch, MaxLevel: m.config.maxLevel(), Pausing: m.PausingFor() >= m.config.Settings.StallTimeout()}
	if record != nil {
		note.Record = codec.Marshal(record)
	}
	m.quorum.SendToLeader(codec.Marshal(note))
}

// publishDelta lets everyone follow a change to the image.
func (m *Member) publishDelta(change Delta) error {
	if err := quorum.CheckLevel(m.image.Level(), m.config.maxLevel()); err != nil {
		return err
	}
	if m.controller != nil {
		m.controller.Applied(change)
	}
	wasRegistered := m.lifecycle.registered()
	if change.Nodes {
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
		change.All = true
	case !change.Empty():
		m.listener.Applied(change)
	}
	m.logReporter.handleDelta(change)
	return nil
}

// stateMachine is the member as the quorum sees it.
type stateMachine struct{ *Member }

func (m stateMachine) Init(cluster string, voters []ids.Node, level feature.Level) {
	m.image = image.New(cluster, voters, level)
}

func (m stateMachine) Level() feature.Level { return m.image.Level() }

func (m stateMachine) MaxLevelOf(node ids.Node) feature.Level {
	if m.controller == nil {
		return 0
	}
	return m.controller.MaxLevelOf(node)
}

func (m stateMachine) Snapshot() []byte { return m.image.Snapshot() }

func (m stateMachine) Apply(encoded []byte) (steps int, err error) {
	record, err := image.Decode(encoded)
	if err != nil {
		return 0, err
	}
	change := m.image.Apply(m.guard, record)
	if err := m.publishDelta(change); err != nil {
		return 0, err
	}
	if from := record.Request; from != nil && from.Node == m.config.Node && from.Epoch == m.lifecycle.epoch {
		m.requests.tryComplete(from.Sequence)
	}
	return len(change.Partitions), nil
}

func (m stateMachine) Restore(snapshot []byte) error {
	restored, err := image.Restore(snapshot)
	if err != nil {
		return err
	}
	change := Delta{All: true, Nodes: true, Level: restored.Level() > m.image.Level()}
	for _, topic := range m.image.Topics() {
		if restored.TopicByID(topic.ID) == nil {
			change.Deleted = append(change.Deleted, topic)
		}
	}
	m.image = restored
	m.closeController()
	if err := m.publishDelta(change); err != nil {
		return err
	}
	m.requests.tryCompleteAll()
	return nil
}

func (m stateMachine) LeaderChanged() {
	leads := m.quorum.Leader() == m.config.Node
	if !leads || m.controllerTerm != m.quorum.Term() {
		m.closeController()
	}
	fresh := !leads || m.controller == nil
	if leads && fresh {
		m.controller = controller.New(m.env, m.guard, m.config.Settings, m.quorum, m.image, m.config.quorum().TickInterval())
		m.controllerTerm = m.quorum.Term()
	}
	if leads {
		m.controller.Activate()
	}
	if fresh {
		m.lifecycle.registerOrHeartbeat()
		m.requests.sendAll()
	}
	m.lifecycle.advanceControlledShutdown()
}

func (m stateMachine) CutOffChanged() {
	if m.CutOff() {
		m.env.Log.Warn("this node is cut off: it has no controller, or cannot keep up with its metadata", "for", m.quorum.Staleness())
	} else {
		m.env.Log.Info("this node has the controller's metadata again")
		m.lifecycle.registerOrHeartbeat()
		m.requests.sendAll()
	}
	m.listener.CutOffChanged()
}

func (m stateMachine) closeController() {
	if m.controller != nil {
		m.controller.Close()
		m.controller = nil
	}
}

func (m stateMachine) HandleLeaderMessage(from ids.Node, note []byte) {
	if m.controller != nil {
		m.controller.HandleHeartbeat(from, note)
	}
}

func (m stateMachine) KnowsLaterIncarnation(id ids.Node, epoch ids.BrokerEpoch, runs []uint64) bool {
	node := m.image.Node(id)
	return m.image.Level() >= feature.Durability && node != nil && node.Epoch >= epoch && !slices.Contains(runs, node.IncarnationID)
}

func (m stateMachine) IsUnregistered(node ids.Node) bool {
	_, removed := m.image.UnregisteredEpochs[node]
	return removed
}

func (m stateMachine) NodeDied(node ids.Node) {
	if m.controller != nil {
		m.controller.NodeDied(node)
	}
	m.lifecycle.advanceControlledShutdown()
}

func (m stateMachine) Tick() {
	if m.controller != nil {
		m.controller.Tick()
	}
	m.lifecycle.tick()
	m.requests.tick()
}

func (m stateMachine) Fatal(err error) {
	m.stopped = true
	m.listener.Fatal(err)
	m.requests.failAll()
}
