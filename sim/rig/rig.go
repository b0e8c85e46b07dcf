// Package rig is for scripted tests of real brokers in a simulated world. Where
// the simulator throws random faults at clients that retry, a test here sends one
// exact request and looks at the exact reply. Each call runs the world until it
// has its answer, so a test is straight-line code and takes milliseconds.
//
// Like every package outside quipu/node, it is there to be read, not imported.
package rig

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"quipu/core"
	"quipu/core/base/ids"
	"quipu/core/base/settings"
	"quipu/core/cluster/meta"
	"quipu/core/env"
	"quipu/sim/world"
)

// Timeout is how much simulated time anything may take before a test fails.
const Timeout = time.Minute

// maxVoters is the most that a cluster can have.
const maxVoters = 5

// Cluster is some brokers, numbered from 1. The first five are voters.
type Cluster struct {
	World *world.World

	t        testing.TB
	settings *settings.Node
	nodes    []*node
}

type node struct {
	machine *world.Machine
	broker  *core.Broker
	ready   bool
}

// Start starts a cluster with settings of the form "name=value", and waits until
// every node serves and knows of every other. The test's end ends it.
func Start(t testing.TB, nodes int, nodeSettings ...string) *Cluster {
	t.Helper()
	values := map[string]string{}
	for _, setting := range nodeSettings {
		name, value, _ := strings.Cut(setting, "=")
		values[name] = value
	}
	resolved, err := settings.NewNode(values)
	if err != nil {
		t.Fatal(err)
	}
	c := &Cluster{World: world.New(1), t: t, settings: resolved}
	t.Cleanup(c.World.Close)
	for id := 1; id <= nodes; id++ {
		c.nodes = append(c.nodes, &node{machine: c.World.AddMachine(fmt.Sprint("n", id))})
	}
	for i := range c.nodes {
		c.boot(ids.Node(i + 1))
	}
	c.Await("all nodes to serve", func() bool {
		return !slices.ContainsFunc(c.nodes, func(n *node) bool { return !n.ready || len(n.broker.View().Image.Nodes()) < nodes })
	})
	return c
}

func (c *Cluster) boot(id ids.Node) {
	n := c.nodes[id-1]
	config := core.Config{
		// A lone node advertises no host, like one that listens on every address.
		Node: id, ClientAddress: strings.TrimPrefix(n.machine.Address(env.ClientPort), n.machine.Name()), Settings: c.settings,
		Ready: func() { n.ready = true },
		Stopped: func(err error) {
			if err != nil {
				c.t.Errorf("node %d stopped: %v", id, err)
			}
			n.machine.Crash()
		},
	}
	if len(c.settings.Mechanisms) > 0 {
		config.FirstAdmin = c.newUser(Admin)
	}
	if len(c.nodes) > 1 {
		config.ClientAddress, config.PeerAddress = n.machine.Address(env.ClientPort), n.machine.Address(env.PeerPort)
		for i, voter := range c.nodes[:min(len(c.nodes), maxVoters)] {
			config.Voters = append(config.Voters, meta.Voter{Node: ids.Node(i + 1), Address: voter.machine.Address(env.PeerPort)})
		}
	}
	n.ready = false
	e := n.machine.Boot()
	n.machine.Do(func() { n.broker = core.Start(e, config) })
}

// Machine is the machine of a node, for faults.
func (c *Cluster) Machine(id ids.Node) *world.Machine { return c.nodes[id-1].machine }

// Broker is the latest process of a node.
func (c *Cluster) Broker(id ids.Node) *core.Broker { return c.nodes[id-1].broker }

// Restart crashes those of the nodes that run, starts them all, and waits until they serve.
func (c *Cluster) Restart(nodes ...ids.Node) {
	c.t.Helper()
	for _, id := range nodes {
		if c.Machine(id).Up() {
			c.Machine(id).Crash()
		}
		c.boot(id)
	}
	for _, id := range nodes {
		c.Await(fmt.Sprintf("node %d to serve", id), func() bool { return c.nodes[id-1].ready })
	}
}

// Logged collects, from now on, the nodes' log lines that have the phrase.
func (c *Cluster) Logged(phrase string) *[]string {
	lines := new([]string)
	c.World.OnTrace(func(entry world.TraceEntry) {
		if strings.Contains(entry.Text, phrase) {
			*lines = append(*lines, entry.Text)
		}
	})
	return lines
}

// Await runs the world until the condition holds. The condition must not run it.
func (c *Cluster) Await(what string, condition func() bool) {
	c.t.Helper()
	if !c.World.RunUntil(condition, Timeout) {
		c.t.Fatalf("waited %v for %s", Timeout, what)
	}
}
