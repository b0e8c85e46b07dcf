package learn

import (
	"slices"

	"quipu/core/ids"
)

// The kinds of peer message that carry replication, and not Raft or transactions.
const firstReplicationKind, lastReplicationKind = 50, 69

func nodeNames(nodes []ids.Node) (names []string) {
	for _, id := range nodes {
		names = append(names, nodeName(id))
	}
	return names
}

func parseCrash(w *words) action {
	return takeDown(w.nodeList(), "crashes", func(n *node) { n.Crash() })
}

func parseUnplug(w *words) action {
	return takeDown(w.nodeList(), "loses power", func(n *node) { n.PowerOff() })
}

// takeDown ends some nodes at one instant, and gives the others time to notice.
func takeDown(victims []ids.Node, what string, end func(*node)) action {
	return func(p *play) {
		for _, id := range victims {
			n := p.nodes[id-1]
			if !n.Up() {
				p.fail("%s is down already", n.Name())
			}
			end(n)
			p.tell("%s %s.", n.Name(), what)
			p.recordFault(n.Name(), what)
		}
		p.await(func() bool {
			image := p.image()
			return image == nil || !slices.ContainsFunc(victims, func(id ids.Node) bool { return image.Node(id).Available() })
		}, patience)
		p.pass(4 * rest)
	}
}

func parseRestart(w *words) action {
	nodes := w.nodeList()
	return func(p *play) {
		for _, id := range nodes {
			if p.nodes[id-1].Up() {
				p.fail("%s is running; crash it first", nodeName(id))
			}
			p.boot(p.nodes[id-1])
			p.tell("%s starts again.", nodeName(id))
		}
		p.await(func() bool { return !slices.ContainsFunc(nodes, func(id ids.Node) bool { return !p.nodes[id-1].serving }) }, patience)
		p.pass(4 * rest)
	}
}

func parseStall(w *words) action {
	nodes := w.nodeList()
	return func(p *play) {
		for _, id := range nodes {
			for _, from := range p.nodes {
				p.mends = append(p.mends, p.world.Network().Hold(from.Name(), nodeName(id), firstReplicationKind, lastReplicationKind))
			}
			p.recordFault(nodeName(id), "stalls")
		}
		p.tell("From now on, no records reach %s.", list(nodeNames(nodes), "or"))
	}
}

func parseLose(w *words) action {
	what, name := w.asChoice("lose", w.next("requests or replies"), "requests", "replies"), w.name(aProducer)
	return func(p *play) {
		network, producer := p.world.Network(), p.cast[name].(*producer)
		for _, n := range p.nodes {
			from, to := name, n.Name()
			if what == "replies" {
				from, to = to, from
			}
			network.Cut(from, to)
			p.mends = append(p.mends, func() {
				// A cut link only holds packets back. What makes them lost is that the connection ends.
				producer.client.Close()
				network.Mend(from, to)
			})
		}
		p.recordFault(name, "loses "+what)
		p.tell("From now on, the network loses %s's %s.", name, what)
	}
}

func parseHeal(*words) action {
	return func(p *play) {
		for _, mend := range p.mends {
			mend()
		}
		p.mends = nil
		p.tell("The network heals.")
		p.pass(6 * rest)
	}
}
