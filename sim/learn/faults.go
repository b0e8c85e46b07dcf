package learn

import (
	"slices"
	"strconv"
	"strings"

	"quipu/core/base/ids"
	"quipu/core/cluster/meta"
	"quipu/sim/client"
	"quipu/sim/cluster"
)

func nodeNames(nodes []ids.Node) (names []string) {
	for _, id := range nodes {
		names = append(names, cluster.HostName(id))
	}
	return names
}

// nodeSelector gives the nodes that a line means, at the moment when it is played.
type nodeSelector func(*player) []ids.Node

// nodeList takes one or more of n1, n2... and of the roles.
func (w *lineArgs) nodeList() nodeSelector {
	var names []string
	for len(names) == 0 || w.more() {
		word := w.next("a node")
		id, err := strconv.Atoi(strings.TrimPrefix(word, "n"))
		if !slices.Contains(roles, word) && (err != nil || id < 1 || id > w.nodes || word != cluster.HostName(id)) {
			w.failf("the cluster has no node %.40q; write one from n1 to %s, or %s", word, cluster.HostName(w.nodes), joinList(roles, "or"))
		}
		names = append(names, word)
	}
	return func(p *player) (nodes []ids.Node) {
		for _, name := range names {
			found := p.resolveNodeName(name)
			if len(found) == 0 {
				p.fail("no node is %q now", name)
			}
			nodes = append(nodes, found...)
		}
		slices.Sort(nodes)
		return slices.Compact(nodes)
	}
}

// Roles refer to the first partition of the scene's first topic. A follower is one
// that runs and is not stalled.
var roles = []string{"leader", "follower", "followers", "down"}

func (s *sceneState) resolveNodeName(name string) (nodes []ids.Node) {
	first := &partitionSnapshot{Partition: meta.Partition{Leader: ids.NoNode}}
	if len(s.topics) > 0 {
		first = s.snapshots[client.Partition{Topic: s.topics[0]}]
	}
	for _, n := range s.nodes {
		leads := n.ID == first.Leader
		follows := !leads && n.Up() && !n.stalled && slices.Contains(first.Replicas, n.ID)
		switch {
		case name == n.Name(), name == "leader" && leads, name == "followers" && follows, name == "down" && !n.Up():
			nodes = append(nodes, n.ID)
		case name == "follower" && follows:
			nodes = []ids.Node{n.ID} // the last
		}
	}
	return nodes
}

func parseCrash(w *lineArgs) action {
	return takeDown(w.nodeList(), "crashes", func(n *node) { n.Crash() })
}

func parseUnplug(w *lineArgs) action {
	return takeDown(w.nodeList(), "loses power", func(n *node) { n.PowerOff() })
}

// takeDown ends some nodes at one instant, and gives the others time to notice.
func takeDown(choose nodeSelector, what string, end func(*node)) action {
	return func(p *player) {
		victims := choose(p)
		for _, id := range victims {
			n := p.nodes[id-1]
			if !n.Up() {
				p.fail("%s is down already", n.Name())
			}
			end(n)
			p.narrate("%s %s.", n.Name(), what)
			p.recordFault(n.Name(), what)
		}
		p.poll(func() bool {
			image := p.image()
			return image == nil || !slices.ContainsFunc(victims, func(id ids.Node) bool { return image.Node(id).Available() })
		})
		p.passTime(4 * settleTime)
	}
}

func parseRestart(w *lineArgs) action {
	choose := w.nodeList()
	return func(p *player) {
		nodes := choose(p)
		for _, id := range nodes {
			if p.nodes[id-1].Up() {
				p.fail("%s is running; crash it first", cluster.HostName(id))
			}
			p.nodes[id-1].start()
			p.narrate("%s starts again.", cluster.HostName(id))
		}
		p.await(func() bool {
			return !slices.ContainsFunc(nodes, func(id ids.Node) bool { return !p.nodes[id-1].Ready() })
		}, actionTimeout)
		p.passTime(4 * settleTime)
	}
}

func parseStall(w *lineArgs) action {
	choose := w.nodeList()
	return func(p *player) {
		nodes := choose(p)
		for _, id := range nodes {
			p.stall(p.nodes[id-1])
			p.recordFault(cluster.HostName(id), "stalls")
		}
		p.narrate("From now on, replication to and from %s is held up.", joinList(nodeNames(nodes), "and"))
	}
}

func (s *sceneState) stall(n *node) {
	n.stalled, s.undoFaults = true, append(s.undoFaults, func() { n.stalled = false })
	for _, other := range s.nodes {
		for _, way := range [][2]*node{{n, other}, {other, n}} {
			s.undoFaults = append(s.undoFaults, s.cluster.HoldMessages(way[0].Name(), way[1].Name(), cluster.ReplicationMessages))
		}
	}
}

func parseLose(w *lineArgs) action {
	what, name := w.asChoice("lose", w.next("requests or replies"), "requests", "replies"), w.name(aProducer)
	return func(p *player) {
		network, producer := p.world.Network(), p.clientsByName[name].(*producer)
		for _, n := range p.nodes {
			from, to := name, n.Name()
			if what == "replies" {
				from, to = to, from
			}
			network.Cut(from, to)
			p.undoFaults = append(p.undoFaults, func() {
				// A cut link only holds packets back. Those of the connections so far must never arrive.
				network.Stall(from, to, 100*maxWait)
				producer.client.Close()
				network.Uncut(from, to)
			})
		}
		p.recordFault(name, "loses "+what)
		p.narrate("From now on, the network loses %s's %s.", name, what)
	}
}

func parseHeal(*lineArgs) action {
	return func(p *player) {
		for _, undo := range p.undoFaults {
			undo()
		}
		p.undoFaults = nil
		p.narrate("The network heals.")
		p.passTime(6 * settleTime)
	}
}
