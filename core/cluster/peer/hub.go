package peer

import (
	"bytes"
	"slices"

	"quipu/core/base/ids"
	"quipu/core/env"
)

// Channel is a kind of traffic with connections of its own.
type Channel uint8

// The channels. Only Control is open to a node of no cluster or of another,
// since it is there that nodes find out which cluster they belong to.
const (
	// Control carries Raft, heartbeats and requests to the controller.
	Control Channel = iota + 1
	// Replication carries followers' fetches and leaders' records.
	Replication
	// Transactions carries transaction markers, and the verification of transactional writes.
	Transactions
	// Monitoring carries what one node asks another for its metrics and its console.
	Monitoring
	// Shares carries the state of share-partitions, and their dead letters.
	Shares
)

// Receiver is told what happens on a link.
type Receiver interface {
	// Up says that both sides have sent their Hello, and messages can be sent.
	Up(*Link)
	// Received hands over a pointer to a registered message.
	Received(link *Link, message any)
	// Down says that the connection is lost; for an accepted link, for good. If
	// a dialled link was reset and its redial is then refused, Down comes once
	// more, with dead set: the other process has most likely gone. That is a
	// hint to act sooner, never a fact to base safety on.
	Down(link *Link, dead bool)
}

// Peer is a node and the address of its peer port.
type Peer struct {
	Node    ids.Node `cbor:"1,keyasint"`
	Address string   `cbor:"2,keyasint"`
}

// Hub is one node's end of all its links.
type Hub struct {
	env          env.Env
	self         ids.Node
	cluster      string
	services     map[Channel]func(*Link) Receiver
	relays       map[Channel]func() []Peer
	outbound     []*Link
	encodeBuffer bytes.Buffer
	// unreachable has the peers that have been logged as such, until a link to them is up.
	unreachable map[Peer]bool
}

// NewHub makes a hub that takes no connections yet.
func NewHub(e env.Env, self ids.Node) *Hub {
	return &Hub{env: e, self: self, services: map[Channel]func(*Link) Receiver{}, relays: map[Channel]func() []Peer{}, unreachable: map[Peer]bool{}}
}

// SetCluster names the cluster in every later Hello.
func (h *Hub) SetCluster(id string) { h.cluster = id }

// Serve takes links on a channel. Until it is called they are turned away, and
// their nodes keep trying. The first call opens the peer port, so a lone node
// makes none. If accept returns nil, that link is turned away.
func (h *Hub) Serve(channel Channel, accept func(*Link) Receiver) {
	if len(h.services) == 0 {
		h.env.Network.Accept(env.PeerPort, protocol{}, func(conn env.Conn) env.Receiver {
			link := &Link{hub: h, from: h.self}
			link.attach(conn)
			return connection{link}
		})
	}
	h.services[channel] = accept
}

// Connect starts a link to a node, and keeps it up until it is closed. While another
// node answers at the address, the link stays down and dials again.
func (h *Hub) Connect(to Peer, channel Channel, receiver Receiver) *Link {
	return h.startLink(&Link{hub: h, from: h.self, to: to, channel: channel, receiver: receiver})
}

func (h *Hub) startLink(link *Link) *Link {
	h.outbound = append(h.outbound, link)
	link.downSince = h.env.Clock.Now()
	link.dial()
	return link
}

func (h *Hub) removeLink(link *Link) {
	h.outbound = slices.DeleteFunc(h.outbound, func(l *Link) bool { return l == link })
}

// redialNow ends the backoff of the links to a node that has just dialled this one, and so is back.
func (h *Hub) redialNow(node ids.Node) {
	for _, link := range h.outbound {
		if link.conn == nil && link.to.Node == node {
			link.timer.Stop()
			link.dial()
		}
	}
}

func (h *Hub) acceptsHello(hello *Hello) bool {
	return hello.Version == protocolVersion && (hello.Channel == Control || h.cluster != "" && hello.Cluster == h.cluster)
}
