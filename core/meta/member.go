package meta

import (
	"slices"
	"time"

	"quipu/core/codec"
	"quipu/core/env"
	"quipu/core/feature"
	"quipu/core/guard"
	"quipu/core/ids"
	"quipu/core/limit"
	"quipu/core/meta/controller"
	"quipu/core/meta/image"
	"quipu/core/meta/quorum"
	"quipu/core/peer"
	"quipu/core/settings"
)

// Config is what a node is started with.
type Config struct {
	Node                       ids.Node
	ClientAddress, PeerAddress string
	// Voters is empty for a lone node.
	Voters   []Voter
	Settings *settings.Node
	// CleanEpoch is from the clean-shutdown marker, or ids.NoBrokerEpoch.
	CleanEpoch ids.BrokerEpoch
	// Run is a random number that tells this process's registration from any other.
	Run uint64
	// Holdings and Caching are what the rest of the data folder shows.
	Holdings Holdings
	Caching  []ids.Topic
}

// Watcher is the rest of the node. Its methods may call the member.
type Watcher interface {
	// Registered says that this run's registration is applied: read the whole
	// image now. Only Fatal can come before it.
	Registered(epoch ids.BrokerEpoch)
	// Applied follows each change to the image.
	Applied(Change)
	// CutOffChanged says that [Member.CutOff] has.
	CutOffChanged()
	// LogEnd tells what this node's log of a partition holds, for an election that
	// compares logs. If it cannot say yet, ok is false, and the question comes again.
	LogEnd(p ids.Partition) (log LogEnd, ok bool)
	// Fatal says why the node cannot go on. The member has stopped.
	Fatal(error)
}

// Member is one node's membership. Everything about it happens on the loop. A
// done function is called exactly once, and never before its call has returned.
type Member struct {
	env     env.Env
	guard   *guard.Guard
	config  Config
	watcher Watcher
	quorum  *quorum.Quorum
	image   *Image
	// validations paces the changes that are only checked.
	validations *limit.Pacer
	// controller is set while this node is Raft's leader, in controllerTerm.
	controller     *controller.Controller
	controllerTerm uint64

	session  session
	requests requests
	reports  reports
	isrs     batch[ISRProposal, ISROutcome]
	failures batch[image.Failure, struct{}]
	stopped  bool
}

// Start opens the node's files under "meta/", and joins or founds its cluster.
func Start(e env.Env, g *guard.Guard, hub *peer.Hub, config Config, watcher Watcher) *Member {
	m := &Member{env: e, guard: g, config: config, watcher: watcher, image: image.New("", nil, feature.Initial)}
	m.session = session{m: m, epoch: ids.NoBrokerEpoch}
	m.requests, m.validations = requests{m: m}, limit.NewPacer(e.Clock)
	m.reports = reports{m: m, owed: map[ids.Partition]bool{}}
	m.isrs = batch[ISRProposal, ISROutcome]{clock: e.Clock, send: m.sendISRs}
	m.failures = batch[image.Failure, struct{}]{clock: e.Clock, send: m.sendFailures}
	m.quorum = quorum.Start(e, g, hub, config.quorum(), machine{m})
	return m
}

// level is the highest feature level that the node agrees to.
func (c Config) level() feature.Level { return feature.Level(c.Settings.MaxFeatureLevel) }

func (c Config) quorum() quorum.Config {
	return quorum.Config{
		Node: c.Node, Address: c.PeerAddress, Voters: c.Voters, Level: c.level(), Holdings: c.Holdings, Run: c.Run,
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

// FolderIsNewer reports, once the node has registered, that its folder is from a later run
// than any that the cluster knew of. The other voters must have been restored from older copies.
func (m *Member) FolderIsNewer() bool { return m.config.Holdings.Epoch > max(m.session.replaces, 0) }

// Applied is the Raft index of the image. Nodes at one index have equal images.
func (m *Member) Applied() uint64 { return m.quorum.Applied() }

// Voting reports whether this node's folder has a vote. A voter that was wiped
// has none until it has caught up, and counts until then as one that is down.
func (m *Member) Voting() bool { return m.quorum.Voting() }

// Confirm calls done once this node has applied all that the cluster had
// committed before the call. After five seconds it refuses, retriably.
func (m *Member) Confirm(done func(error)) { m.quorum.Confirm(done) }

// Leave hands over the node's partitions, and Raft's leadership if it has it.
// It gives up if there is plainly nobody to hand over to, but may otherwise wait
// for ever: the caller bounds the wait.
func (m *Member) Leave(done func()) { m.session.leave(done) }

// Close refuses whatever is still waiting, and closes the member's files and
// links. Nothing is left to write by then, so the error is always nil.
func (m *Member) Close(done func(error)) {
	m.stopped = true
	m.quorum.Close(func() { done(nil) })
	m.requests.abandon()
}

// tell sends the controller a heartbeat, with a record unless that is nil.
func (m *Member) tell(record *image.Record) {
	note := controller.Note{Epoch: m.session.epoch, Level: m.config.level(), Pausing: m.PausingFor() >= m.config.Settings.StallTimeout()}
	if record != nil {
		note.Record = codec.Marshal(record)
	}
	m.quorum.Tell(codec.Marshal(note))
}

// changed lets everyone follow a change to the image.
func (m *Member) changed(change Change) error {
	if err := quorum.CheckLevel(m.image.Level(), m.config.level()); err != nil {
		return err
	}
	if m.controller != nil {
		m.controller.Applied(change)
	}
	wasRegistered := m.session.registered()
	if change.Nodes {
		if err := m.session.follow(); err != nil {
			return err
		}
	}
	switch {
	case !m.session.registered():
		return nil
	case !wasRegistered:
		m.watcher.Registered(m.session.epoch)
		m.requests.sendAll()
		change.All = true
	case !change.Empty():
		m.watcher.Applied(change)
	}
	m.reports.follow(change)
	return nil
}

// machine is the member as the quorum sees it.
type machine struct{ *Member }

func (m machine) Begin(cluster string, voters []ids.Node, level feature.Level) {
	m.image = image.New(cluster, voters, level)
}

func (m machine) Level() feature.Level { return m.image.Level() }

func (m machine) LevelOf(node ids.Node) feature.Level {
	if m.controller == nil {
		return 0
	}
	return m.controller.LevelOf(node)
}

func (m machine) Snapshot() []byte { return m.image.Snapshot() }

func (m machine) Apply(encoded []byte) (steps int, err error) {
	record, err := image.Decode(encoded)
	if err != nil {
		return 0, err
	}
	change := m.image.Apply(m.guard, record)
	if err := m.changed(change); err != nil {
		return 0, err
	}
	if from := record.From; from != nil && from.Node == m.config.Node && from.Epoch == m.session.epoch {
		m.requests.settle(from.Sequence)
	}
	return len(change.Partitions), nil
}

func (m machine) Restore(snapshot []byte) error {
	restored, err := image.Restore(snapshot)
	if err != nil {
		return err
	}
	change := Change{All: true, Nodes: true, Level: restored.Level() > m.image.Level()}
	for _, topic := range m.image.Topics() {
		if restored.TopicByID(topic.ID) == nil {
			change.Deleted = append(change.Deleted, topic)
		}
	}
	m.image = restored
	m.dismissController()
	if err := m.changed(change); err != nil {
		return err
	}
	m.requests.settleAll()
	return nil
}

func (m machine) LeaderChanged() {
	leads := m.quorum.Leader() == m.config.Node
	if !leads || m.controllerTerm != m.quorum.Term() {
		m.dismissController()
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
		m.session.announce()
		m.requests.sendAll()
	}
	m.session.tryToLeave()
}

func (m machine) CutOffChanged() {
	if m.CutOff() {
		m.env.Log.Warn("this node is cut off: it has no controller, or cannot keep up with its metadata", "for", m.quorum.Staleness())
	} else {
		m.env.Log.Info("this node has the controller's metadata again")
		m.session.announce()
		m.requests.sendAll()
	}
	m.watcher.CutOffChanged()
}

func (m machine) dismissController() {
	if m.controller != nil {
		m.controller.Close()
		m.controller = nil
	}
}

func (m machine) Note(from ids.Node, note []byte) {
	if m.controller != nil {
		m.controller.Note(from, note)
	}
}

func (m machine) Outlived(id ids.Node, epoch ids.BrokerEpoch, runs []uint64) bool {
	node := m.image.Node(id)
	return m.image.Level() >= feature.Durability && node != nil && node.Epoch >= epoch && !slices.Contains(runs, node.Run)
}

func (m machine) Removed(node ids.Node) bool {
	_, removed := m.image.Removed[node]
	return removed
}

func (m machine) Died(node ids.Node) {
	if m.controller != nil {
		m.controller.Died(node)
	}
	m.session.tryToLeave()
}

func (m machine) Tick() {
	if m.controller != nil {
		m.controller.Tick()
	}
	m.session.tick()
	m.requests.tick()
}

func (m machine) Fatal(err error) {
	m.stopped = true
	m.watcher.Fatal(err)
	m.requests.abandon()
}
