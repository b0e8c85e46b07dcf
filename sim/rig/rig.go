package rig

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"quipu/core"
	"quipu/core/api/audit"
	"quipu/core/base/ids"
	"quipu/core/base/settings"
	"quipu/sim/cluster"
	"quipu/sim/world"
)

// Timeout is how much simulated time anything may take before a test fails.
const Timeout = time.Minute

// maxVoters is the most that a cluster can have.
const maxVoters = 5

// Cluster is some brokers, numbered from 1. The first five are voters.
type Cluster struct {
	World *world.World
	// Audit has the events of all nodes, if they were started with audit.log.file.
	Audit auditEvents

	t       testing.TB
	cluster *cluster.Cluster
}

type auditEvents []audit.Event

func (a *auditEvents) Record(e audit.Event) { *a = append(*a, e) }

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
	c := &Cluster{World: world.New(1), t: t}
	t.Cleanup(c.World.Close)
	config := cluster.Config{Nodes: nodes, Voters: min(nodes, maxVoters), Settings: resolved, AdvertiseNoHost: nodes == 1}
	if len(resolved.Mechanisms) > 0 {
		config.FirstAdmin = c.newUser(Admin)
	}
	if resolved.AuditFile != "" {
		config.Audit = &c.Audit
	}
	if c.cluster, err = cluster.New(c.World, config); err != nil {
		t.Fatal(err)
	}
	for _, n := range c.cluster.Nodes {
		c.startNode(n)
	}
	c.Await("all nodes to serve", c.cluster.Formed)
	return c
}

// startNode starts a broker whose exit with an error fails the test.
func (c *Cluster) startNode(n *cluster.Node) {
	n.Start(cluster.Hooks{OnExit: func(err error) {
		if err != nil {
			c.t.Errorf("node %d stopped: %v", n.ID, err)
		}
		n.Crash()
	}})
}

// Machine is the machine of a node, for faults.
func (c *Cluster) Machine(id ids.Node) *world.Machine { return c.cluster.Node(id).Machine }

// Broker is the latest process of a node.
func (c *Cluster) Broker(id ids.Node) *core.Broker { return c.cluster.Node(id).Broker() }

// Restart crashes those of the nodes that run, starts them all, and waits until they serve.
func (c *Cluster) Restart(nodes ...ids.Node) {
	c.t.Helper()
	for _, id := range nodes {
		if c.Machine(id).Up() {
			c.Machine(id).Crash()
		}
		c.startNode(c.cluster.Node(id))
	}
	for _, id := range nodes {
		c.Await(fmt.Sprintf("node %d to serve", id), c.cluster.Node(id).Ready)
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
