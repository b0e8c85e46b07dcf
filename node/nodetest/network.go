package nodetest

import (
	"slices"
	"sync"
	"time"

	"quipu/core/env"
)

// isolatedDialTimeout is how long a connection to or from an isolated node takes to time out. It is
// short, so that nodes reconnect soon after Heal.
const isolatedDialTimeout = 100 * time.Millisecond

// isolatedNodes is the set of isolated nodes, by peer address. All nodes' loops share it.
type isolatedNodes struct {
	mu       sync.Mutex
	isolated map[string]bool
}

func newIsolatedNodes() *isolatedNodes { return &isolatedNodes{isolated: map[string]bool{}} }

func (c *isolatedNodes) isolate(address string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.isolated[address] = true
}

func (c *isolatedNodes) heal() {
	c.mu.Lock()
	defer c.mu.Unlock()
	clear(c.isolated)
}

func (c *isolatedNodes) contains(address string) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.isolated[address]
}

// network wraps a node's real network, and breaks its connections to and from isolated nodes. Every
// connection between two nodes was dialled by one of them, so it is enough to intercept Dial.
type network struct {
	env.Network
	clock    env.Clock
	self     string
	isolated *isolatedNodes
	open     []*connection
}

func (n *network) Dial(address string, protocol env.Protocol, receiver env.Receiver) env.Conn {
	c := &connection{Receiver: receiver, network: n, address: address}
	c.Conn = n.Network.Dial(address, protocol, c)
	n.open = append(n.open, c)
	n.dropIsolatedConnections()
	return c
}

// dropIsolatedConnections makes each connection to or from an isolated node time out. It must not look
// refused, since a node takes that to mean that the other process has died.
func (n *network) dropIsolatedConnections() {
	for _, c := range n.open {
		if c.timeout == nil && (n.isolated.contains(n.self) || n.isolated.contains(c.address)) {
			c.Conn.Close()
			c.timeout = n.clock.After(isolatedDialTimeout, func() { c.Closed(env.TimedOut) })
		}
	}
}

// connection stands between a dialled connection and its receiver.
type connection struct {
	env.Conn
	env.Receiver
	network *network
	address string
	timeout env.Timer // set once either end is isolated
}

func (c *connection) Close() {
	c.forget()
	c.Conn.Close()
}

func (c *connection) Closed(cause env.Cause) {
	c.forget()
	c.Receiver.Closed(cause)
}

func (c *connection) forget() {
	if c.timeout != nil {
		c.timeout.Stop()
	}
	c.network.open = slices.DeleteFunc(c.network.open, func(other *connection) bool { return other == c })
}
