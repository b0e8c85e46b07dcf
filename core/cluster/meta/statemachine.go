package meta

import (
	"slices"

	"quipu/core/base/feature"
	"quipu/core/base/ids"
	"quipu/core/cluster/controller"
	"quipu/core/cluster/image"
)

// stateMachine is the member as a quorum.StateMachine. A separate type keeps those methods out of Member's API.
type stateMachine struct{ *Manager }

func (m stateMachine) Init(cluster string, voters []ids.Node, level feature.Level) {
	m.image = image.New(cluster, voters, level)
	m.publishVoters()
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
	delta := m.image.Apply(m.guard, record)
	if err := m.publishDelta(delta); err != nil {
		return 0, err
	}
	if from := record.Request; from != nil && from.Node == m.config.Node && from.Epoch == m.lifecycle.epoch {
		m.requests.tryComplete(from.Sequence)
	}
	return len(delta.Partitions), nil
}

func (m stateMachine) Restore(snapshot []byte) error {
	restored, err := image.Restore(snapshot)
	if err != nil {
		return err
	}
	delta := Delta{All: true, Nodes: true, Level: restored.Level() > m.image.Level()}
	for _, topic := range m.image.Topics() {
		if restored.TopicByID(topic.ID) == nil {
			delta.Deleted = append(delta.Deleted, topic)
		}
	}
	m.image = restored
	m.closeController()
	if err := m.publishDelta(delta); err != nil {
		return err
	}
	m.requests.tryCompleteAll()
	return nil
}

// LeaderChanged starts or closes this node's controller, and sends again whatever the last leader may have
// lost.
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

func (m stateMachine) HandleLeaderMessage(from ids.Node, heartbeat []byte) {
	if m.controller != nil {
		m.controller.HandleHeartbeat(from, heartbeat)
	}
}

func (m stateMachine) KnowsLaterIncarnation(id ids.Node, epoch ids.BrokerEpoch, incarnations []uint64) bool {
	node := m.image.Node(id)
	return m.image.Level() >= feature.Durability && node != nil && node.Epoch >= epoch && !slices.Contains(incarnations, node.IncarnationID)
}

func (m stateMachine) IsUnregistered(node ids.Node) bool {
	_, removed := m.image.UnregisteredEpochs[node]
	return removed
}

func (m stateMachine) HasEverRegistered(node ids.Node) bool {
	return m.image.BrokerEpoch(node) != ids.NoBrokerEpoch
}

func (m stateMachine) PeerAddressOf(id ids.Node) string {
	if node := m.image.Node(id); node != nil {
		return node.PeerAddress
	}
	return ""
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
