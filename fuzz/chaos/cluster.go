package chaos

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"quipu/fuzz/harness"
)

// A cluster is real nodes that are known to each other, and to clients, only by their gates.
type cluster struct {
	*harness.Cluster
	t       *testing.T
	network *network
	gates   map[int32][]*gate
	// seeds are the clients' gates, in order of id.
	seeds []string
	down  map[int32]bool
	// disks is empty unless the plan has a power cut.
	disks map[int32]*disk
}

func startCluster(t *testing.T, p plan) *cluster {
	t.Helper()
	c := &cluster{Cluster: harness.New(t, p.nodes, p.settings...), t: t, network: newNetwork(), gates: map[int32][]*gate{}, down: map[int32]bool{}}
	port, voters := harness.Ports(t, 2*p.nodes), []string{}
	for i, node := range c.Nodes {
		forClients := &gate{network: c.network, node: node.ID, front: harness.Address(port + 2*i), back: node.Address}
		forPeers := &gate{network: c.network, node: node.ID, front: harness.Address(port + 2*i + 1), back: *flagOf(node, "--peer-listen"), forPeers: true}
		c.gates[node.ID], c.down[node.ID] = []*gate{forClients, forPeers}, true
		c.seeds, voters = append(c.seeds, forClients.front), append(voters, fmt.Sprintf("%d@%s", node.ID, forPeers.front))
	}
	for i, node := range c.Nodes {
		*flagOf(node, "--voters") = strings.Join(voters, ",")
		node.Flags = append(node.Flags, "--advertise", c.seeds[i])
	}
	if len(p.powerCuts()) > 0 {
		c.giveDisks()
	}
	t.Cleanup(func() { // after the nodes have been killed
		for _, node := range c.Nodes {
			c.refuse(node.ID)
			c.network.reset(node.ID)
		}
		c.network.heal()
		c.network.carriers.Wait()
	})
	c.heal()
	c.StartAll()
	return c
}

func flagOf(node *harness.Node, name string) *string {
	return &node.Flags[slices.Index(node.Flags, name)+1]
}

func (c *cluster) injectFault(f fault) {
	c.t.Helper()
	switch target := f.target; f.kind {
	case kill:
		c.refuse(target)
		c.Node(target).Kill()
	case killAll:
		c.KillAll()
		for _, node := range c.Nodes {
			c.refuse(node.ID)
		}
	case powerCut:
		c.cutPower(f)
	case pause:
		c.Node(target).Pause()
	case isolate:
		for _, other := range c.Nodes {
			c.network.cut(way{target, other.ID}, way{other.ID, target})
		}
	case cut:
		c.network.cut(way{target, f.other}, way{f.other, target})
	case oneWay:
		c.network.cut(way{target, f.other})
	case holdReplies:
		c.network.cut(way{target, clients})
	case reset:
		c.network.reset(target)
	}
}

func (c *cluster) refuse(node int32) {
	for _, g := range c.gates[node] {
		g.refuse()
	}
	c.down[node] = true
}

// heal ends every fault, and does not wait for the cluster to recover.
func (c *cluster) heal() {
	c.t.Helper()
	c.network.heal()
	for _, node := range c.Nodes {
		if !c.down[node.ID] {
			node.Resume()
			continue
		}
		for _, g := range c.gates[node.ID] {
			// A child that is just starting may hold the old socket for a moment.
			harness.Eventually(c.t, "a gate to open", g.listen)
		}
		node.Launch()
	}
	clear(c.down)
}
