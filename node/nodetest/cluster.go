package nodetest

import (
	"log/slog"
	"maps"
	"path/filepath"
	"strconv"
	"testing"

	"quipu/node"
)

// maxNodes is more nodes than are of any use in one process.
const maxNodes = 50

// quickSettings make a cluster notice a node that is cut off within three
// seconds, where one in production takes nine.
var quickSettings = map[string]string{
	"broker.session.timeout.ms":    "3000",
	"broker.heartbeat.interval.ms": "250",
}

// An Option changes the cluster that [Start] makes.
type Option func(*options)

type options struct {
	nodes    int
	settings map[string]string
}

// Nodes sets the number of nodes, which is otherwise 1. The first one, three or
// five are the voters, and with three or more a topic has three replicas.
func Nodes(count int) Option { return func(o *options) { o.nodes = count } }

// Set gives every node a setting, as `quipu serve --set name=value` does.
func Set(name, value string) Option { return func(o *options) { o.settings[name] = value } }

// A Cluster is some nodes that run in this process until the test ends.
type Cluster struct {
	t        testing.TB
	members  []*member // node i has id i+1
	voters   int
	isolated *isolatedNodes
}

// Start runs a cluster, and returns when every node serves and knows the others.
func Start(t testing.TB, with ...Option) *Cluster {
	t.Helper()
	o := options{nodes: 1, settings: maps.Clone(quickSettings)}
	for _, option := range with {
		option(&o)
	}
	if o.nodes < 1 || o.nodes > maxNodes {
		t.Fatalf("nodetest: a cluster has from 1 to %d nodes, not %d", maxNodes, o.nodes)
	}
	c := &Cluster{t: t, voters: min(o.nodes-1+o.nodes%2, 5), isolated: newIsolatedNodes()}
	folder, lines, voters := t.TempDir(), &logTail{}, map[int32]string{}
	log := slog.New(slog.NewTextHandler(lines, nil))
	for id := int32(1); int(id) <= o.nodes; id++ {
		config := node.Config{
			ID: id, Data: filepath.Join(folder, strconv.Itoa(int(id))), Listen: reservePort(t),
			Settings: o.settings, Log: log.With("on", id),
		}
		if o.nodes > 1 {
			config.PeerListen, config.Voters = reservePort(t), voters
		}
		if int(id) <= c.voters {
			voters[id] = config.PeerListen
		}
		c.members = append(c.members, &member{config: config, isolated: c.isolated})
	}
	t.Cleanup(func() {
		for _, m := range c.members {
			if err := m.kill(); err != nil {
				t.Errorf("nodetest: node %d: %v", m.config.ID, err)
			}
		}
		if t.Failed() {
			t.Logf("nodetest: the nodes' log:\n%s", lines)
		}
	})
	for _, m := range c.members {
		c.launch(m)
	}
	c.awaitMembers()
	return c
}

// Addrs returns the HOST:PORT at which each node serves clients, in order of id.
// A node keeps its address when it is restarted.
func (c *Cluster) Addrs() []string {
	addresses := make([]string, len(c.members))
	for i, m := range c.members {
		addresses[i] = m.config.Listen
	}
	return addresses
}

// Kill ends a node as `kill -9` would: it hands over nothing, its connections
// break, and its folder keeps what it had written. A node that is down stays so.
func (c *Cluster) Kill(id int32) {
	c.t.Helper()
	c.failOnError(id, c.member(id).kill())
}

// Stop ends a node as SIGTERM would, once it has handed over what it leads.
func (c *Cluster) Stop(id int32) {
	c.t.Helper()
	c.failOnError(id, c.member(id).stop())
}

// Restart starts a node again on its folder, and kills it first if it is running.
// It returns when the node serves, or at once if it cannot yet: while it is
// isolated, or most of the voters are down.
func (c *Cluster) Restart(id int32) {
	c.t.Helper()
	c.Kill(id)
	c.launch(c.member(id))
	c.awaitMembers()
}

// Isolate cuts a node off from the other nodes until [Cluster.Heal]. Clients can
// still reach it, and it goes on believing that it leads what it led, though it
// can commit nothing. The others replace it after broker.session.timeout.ms.
func (c *Cluster) Isolate(id int32) {
	c.t.Helper()
	c.isolated.isolate(c.member(id).config.PeerListen)
	for _, m := range c.members {
		m.dropIsolatedConnections()
	}
}

// Heal undoes every Isolate, and returns when the nodes know each other again, or
// at once if most of the voters are down.
func (c *Cluster) Heal() {
	c.t.Helper()
	c.isolated.heal()
	c.awaitMembers()
}

func (c *Cluster) member(id int32) *member {
	c.t.Helper()
	if id < 1 || int(id) > len(c.members) {
		c.t.Fatalf("nodetest: there is no node %d; the ids are 1 to %d", id, len(c.members))
	}
	return c.members[id-1]
}

func (c *Cluster) launch(m *member) {
	c.t.Helper()
	c.failOnError(m.config.ID, m.launch())
}

func (c *Cluster) failOnError(id int32, err error) {
	c.t.Helper()
	if err != nil {
		c.t.Fatalf("nodetest: node %d: %v", id, err)
	}
}
