package nodetest

import (
	"slices"
	"sync"
	"time"

	"quipu/core/env"
)

// silenceTime is how long a connection across a cut takes to time out. It is
// short, so that nodes find each other soon after a cut has healed.
const silenceTime = 100 * time.Millisecond

// cuts says which nodes are isolated, by peer address. All nodes' loops share it.
type cuts struct {
	mu       sync.Mutex
	isolated map[string]bool
}

func newCuts() *cuts { return &cuts{isolated: map[string]bool{}} }

func (c *cuts) isolate(address string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.isolated[address] = true
}

func (c *cuts) heal() {
	c.mu.Lock()
	defer c.mu.Unlock()
	clear(c.isolated)
}

func (c *cuts) isolates(address string) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.isolated[address]
}

// network is a node's real network, less what is cut. Every connection between
// two nodes was dialled by one of them, so it is enough to watch the dials.
type network struct {
	env.Network
	clock env.Clock
	self  string
	cuts  *cuts
	open  []*connection
}

func (n *network) Dial(address string, protocol env.Protocol, receiver env.Receiver) env.Conn {
	c := &connection{Receiver: receiver, network: n, address: address}
	c.Conn = n.Network.Dial(address, protocol, c)
	n.open = append(n.open, c)
	n.applyCuts()
	return c
}

// applyCuts makes each connection across a cut time out. A refusal would not do:
// nodes take that to mean that the other process has died.
func (n *network) applyCuts() {
	for _, c := range n.open {
		if c.silence == nil && (n.cuts.isolates(n.self) || n.cuts.isolates(c.address)) {
			c.Conn.Close()
			c.silence = n.clock.After(silenceTime, func() { c.Closed(env.TimedOut) })
		}
	}
}

// connection stands between a dialled connection and its receiver.
type connection struct {
	env.Conn
	env.Receiver
	network *network
	address string
	silence env.Timer // set once it is cut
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
	if c.silence != nil {
		c.silence.Stop()
	}
	c.network.open = slices.DeleteFunc(c.network.open, func(other *connection) bool { return other == c })
}
