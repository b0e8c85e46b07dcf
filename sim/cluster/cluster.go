package cluster

import (
	"cmp"
	"encoding/binary"
	"fmt"
	"slices"
	"strings"
	"time"

	"quipu/core"
	"quipu/core/api/audit"
	"quipu/core/base/guard"
	"quipu/core/base/ids"
	"quipu/core/base/settings"
	"quipu/core/cluster/meta"
	"quipu/core/env"
	"quipu/core/protocol/auth"
	"quipu/core/protocol/wire"
	"quipu/net/simnet"
	"quipu/sim/world"
)

// Config describes a cluster.
type Config struct {
	// Nodes are numbered from 1. The first Voters of them are Raft voters, and the rest are learners.
	Nodes, Voters int
	// NodeZero gives the first node the id 0. Its host is still n1, and the other nodes keep their ids.
	NodeZero bool
	// Settings is what each node's own settings begin as.
	Settings *settings.Node
	// FirstAdmin is the first user of a cluster that authenticates, or nil.
	FirstAdmin *auth.User
	// Audit, unless it is nil, takes the audit events of all nodes.
	Audit audit.Log
	// Without names the safeguards to switch off.
	Without []string
	// AdvertiseNoHost has the nodes advertise only a port, like one that listens on every address.
	AdvertiseNoHost bool
	// FoundingDelay is as in [core.Config].
	FoundingDelay time.Duration
}

// Cluster is some nodes in one world.
type Cluster struct {
	World *world.World
	// Nodes are in the order of their ids.
	Nodes []*Node

	config Config
	// voters is empty for a lone node, which has no peer port.
	voters []meta.Voter
}

// New adds a machine for each node to the world, and starts none of them.
// It fails only if the config names a safeguard that does not exist.
func New(w *world.World, config Config) (*Cluster, error) {
	if _, err := guard.New(config.Without, nil); err != nil {
		return nil, err
	}
	c := &Cluster{World: w, config: config}
	for id := ids.Node(1); int(id) <= config.Nodes; id++ {
		machine := w.AddMachine(HostName(id))
		n := &Node{Machine: machine, ID: id, Settings: *config.Settings, Storage: NewStorage(machine.Disk()), cluster: c, process: &process{}}
		if id == 1 && config.NodeZero {
			n.ID = 0
		}
		c.Nodes = append(c.Nodes, n)
		if config.Nodes > 1 && n.IsVoter() {
			c.voters = append(c.voters, meta.Voter{Node: n.ID, Address: machine.Address(env.PeerPort)})
		}
	}
	return c, nil
}

// Index is a node's place in [Cluster.Nodes]. The first is node 1, or with [Config.NodeZero] node 0.
func Index[N ~int | ~int32](id N) int {
	if id == 0 {
		return 0
	}
	return int(id) - 1
}

// HostName gives "n2" for node 2.
func HostName[N ~int | ~int32](id N) string { return fmt.Sprintf("n%d", Index(id)+1) }

// Node gives the node with that id.
func (c *Cluster) Node(id ids.Node) *Node { return c.Nodes[Index(id)] }

// BootstrapServers lists every node's client address.
func (c *Cluster) BootstrapServers() []string {
	addresses := make([]string, len(c.Nodes))
	for i, n := range c.Nodes {
		addresses[i] = n.Address(env.ClientPort)
	}
	return addresses
}

// Formed reports whether every node serves clients and knows of every other.
func (c *Cluster) Formed() bool {
	return !slices.ContainsFunc(c.Nodes, func(n *Node) bool { return !n.Ready() || len(n.Broker().View().Image.Nodes()) < len(c.Nodes) })
}

// MessageKinds is a range of the kinds of peer message, which are numbered by subject.
type MessageKinds struct{ first, last uint16 }

// The subjects of peer messages.
var (
	ControlMessages     = MessageKinds{10, 49} // Raft and the controller
	ReplicationMessages = MessageKinds{50, 69} // replica fetches and their replies
	TransactionMessages = MessageKinds{70, 89} // verification and markers
)

// PeerMessageHeaderSize is the size of a peer message's length and kind, which its CBOR follows.
const PeerMessageHeaderSize = 6

// PeerMessageKind gives the kind of the message that a node has written to another, if it is long enough to be one.
func PeerMessageKind(frame []byte) (uint16, bool) {
	if len(frame) <= PeerMessageHeaderSize {
		return 0, false
	}
	return binary.BigEndian.Uint16(frame[PeerMessageHeaderSize-2:]), true
}

// HoldMessages holds back those messages from one host to another, until release is called.
func (c *Cluster) HoldMessages(from, to string, kinds MessageKinds) (release func()) {
	return c.World.Network().Hold(from, to, kinds.first, kinds.last)
}

// Node is a machine on which a broker can run. To end the broker, crash the machine or power it off.
type Node struct {
	*world.Machine
	ID ids.Node
	// Settings may be changed, and take effect at the next Start.
	Settings settings.Node
	Storage  *Storage
	// Voters, unless nil, is its own --voters in place of the first voters, from the next Start.
	Voters []meta.Voter

	cluster *Cluster
	// process is the latest one, even after it has ended.
	process *process
}

// process is what belongs to one start of a node.
type process struct {
	broker *core.Broker
	ready  bool
}

// Hooks tell the caller of [Node.Start] what that process does. They run in the
// middle of its turn or of one of its jobs.
type Hooks struct {
	// OnExit is called when the broker has stopped by itself, with nil after a
	// graceful shutdown. The process lives on until the caller ends it.
	OnExit func(error)
	// OnMark, unless nil, is called at each mark that the broker reaches.
	OnMark func(*guard.Mark)
}

// Start boots the machine, which must be down, and starts a broker in its first turn.
func (n *Node) Start(hooks Hooks) {
	c, p, own := n.cluster, &process{}, n.Settings
	config := core.Config{
		Node: n.ID, ClientAddress: n.Address(env.ClientPort), Settings: &own, FirstAdmin: c.config.FirstAdmin,
		Ready: func() { p.ready = true }, Stopped: hooks.OnExit,
	}
	if c.config.AdvertiseNoHost {
		config.ClientAddress = strings.TrimPrefix(config.ClientAddress, n.Name())
	}
	if len(c.voters) > 0 {
		config.PeerAddress, config.Voters, config.FoundingDelay = n.Address(env.PeerPort), c.voters, c.config.FoundingDelay
	}
	if n.Voters != nil {
		config.Voters = n.Voters
	}
	config.Guard, _ = guard.New(c.config.Without, hooks.OnMark) // New has checked the names.
	n.process = p
	environment := n.Boot()
	config.Tokens, config.Audit = tokenVerifier{environment}, c.config.Audit
	n.openListeners(&config, environment.Network.(*simnet.Stack))
	n.Do(func() { p.broker = core.Start(environment, config) })
}

// openListeners gives a node that has the setting listeners their ports, on its own machine whatever hosts they name.
func (n *Node) openListeners(config *core.Config, stack *simnet.Stack) {
	for _, l := range config.Settings.Listeners {
		if l.Name != "" {
			_, port := wire.SplitAddress(l.Address)
			stack.ClientPorts = append(stack.ClientPorts, int(port))
			config.Endpoints = append(config.Endpoints, meta.Endpoint{Listener: l.Name, Protocol: l.Protocol, Address: cmp.Or(l.Advertised, fmt.Sprintf("%s:%d", n.Name(), port))})
			config.ClientAddress = config.Endpoints[0].Address
		}
	}
}

// Broker is that of the latest process, or nil before its first turn.
func (n *Node) Broker() *core.Broker { return n.process.broker }

// Ready reports whether the latest process has recovered its logs and begun to serve clients.
func (n *Node) Ready() bool { return n.process.ready }

// IsVoter reports whether the node is one of the voters that founded the cluster.
func (n *Node) IsVoter() bool { return int(n.ID) <= n.cluster.config.Voters }

// View is the broker's own picture of its state. It is empty while no broker runs.
func (n *Node) View() core.View {
	if !n.Up() || n.Broker() == nil {
		return core.View{}
	}
	return n.Broker().View()
}
