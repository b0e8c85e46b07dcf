package learn

import (
	"slices"

	"quipu/core/base/ids"
	"quipu/sim/cluster"
)

// faultKind is how a fault that lasts is labelled, in a picture and on a timeline.
type faultKind string

const (
	stalled  faultKind = "replication stalled"
	paused   faultKind = "paused"
	diskFull faultKind = "disk full"
	isolated faultKind = "isolated"
)

// fault lasts until it is healed.
type fault struct {
	kind faultKind
	// hosts are the nodes or the client that it was done to.
	hosts []string
	undo  []func()
}

func (f *fault) concerns(nodes []ids.Node) bool {
	return slices.ContainsFunc(nodeNames(nodes), func(name string) bool { return slices.Contains(f.hosts, name) })
}

func (s *sceneState) beginFault(kind faultKind, hosts ...string) *fault {
	f := &fault{kind: kind, hosts: hosts}
	s.faults = append(s.faults, f)
	for _, host := range hosts {
		if s.recorder != nil {
			end := s.recorder.BeginFault(host, s.world.Now(), string(kind))
			f.undo = append(f.undo, func() { end(s.world.Now()) })
		}
	}
	return f
}

// endFaults ends the chosen faults, and gives them.
func (s *sceneState) endFaults(chosen func(*fault) bool) (ended []*fault) {
	for _, f := range s.faults {
		if chosen(f) {
			ended = append(ended, f)
			for _, undo := range f.undo {
				undo()
			}
		}
	}
	s.faults = slices.DeleteFunc(s.faults, chosen)
	return ended
}

// suffers reports whether a fault of one of those kinds is in force on a node.
func (s *sceneState) suffers(id ids.Node, kinds ...faultKind) bool {
	return slices.ContainsFunc(s.faults, func(f *fault) bool { return slices.Contains(kinds, f.kind) && f.concerns([]ids.Node{id}) })
}

// link is the way from one host to another.
type link struct{ from, to string }

// cutLink counts the faults on a link, so that the end of one does not undo another.
func (s *sceneState) cutLink(f *fault, l link) {
	s.cuts[l]++
	s.world.Network().Cut(l.from, l.to)
	f.undo = append(f.undo, func() {
		if s.cuts[l]--; s.cuts[l] == 0 {
			s.world.Network().Uncut(l.from, l.to)
		}
	})
}

func parseStall(w *lineArgs) action {
	choose := w.nodeList()
	return func(p *player) {
		nodes := choose(p)
		for _, name := range nodeNames(nodes) {
			f := p.beginFault(stalled, name)
			for _, other := range p.nodes {
				for _, l := range []link{{name, other.Name()}, {other.Name(), name}} {
					f.undo = append(f.undo, p.cluster.HoldMessages(l.from, l.to, cluster.ReplicationMessages))
				}
			}
		}
		p.narrate("From now on, replication to and from %s is held up.", listNodes(nodes))
	}
}

func parseIsolate(w *lineArgs) action {
	choose := w.nodeList()
	return func(p *player) {
		nodes := choose(p)
		rest := missingFrom(nodes, p.resolveNodeName("all"))
		if len(rest) == 0 {
			p.fail("there is no other node to cut %s off from", listNodes(nodes))
		}
		f := p.beginFault(isolated, nodeNames(nodes)...)
		for _, inside := range f.hosts {
			for _, outside := range nodeNames(rest) {
				p.cutLink(f, link{inside, outside})
				p.cutLink(f, link{outside, inside})
			}
		}
		p.narrate("The network cuts %s off from %s. Clients still reach both sides.", listNodes(nodes), listNodes(rest))
	}
}

func parseCut(w *lineArgs) action {
	first, second, oneWay := w.nodeName(), w.nodeName(), w.boolOption("one-way", "no")
	return func(p *player) {
		senders, receivers := nodeNames(p.mustResolve(first)), nodeNames(p.mustResolve(second))
		for _, from := range senders {
			for _, to := range receivers {
				switch {
				case from == to:
					p.fail("a link joins two nodes, and both ends are %s", from)
				case oneWay:
					p.cutLink(p.beginFault(faultKind("cut from "+from+" to "+to), from, to), link{from, to})
					p.narrate("From now on, nothing from %s reaches %s.", from, to)
				default:
					f := p.beginFault(faultKind("cut between "+from+" and "+to), from, to)
					p.cutLink(f, link{from, to})
					p.cutLink(f, link{to, from})
					p.narrate("The link between %s and %s is cut.", from, to)
				}
			}
		}
	}
}

func parsePause(w *lineArgs) action {
	choose := w.nodeList()
	return func(p *player) {
		for _, id := range choose(p) {
			n := p.nodes[id-1]
			if !n.Up() || p.suffers(id, paused) {
				p.fail("%s is down or paused already", n.Name())
			}
			p.keepPaused(n, p.beginFault(paused, n.Name()))
			p.narrate("%s is paused.", n.Name())
		}
	}
}

// keepPaused renews a short pause while the fault lasts, since a machine's pause cannot be cut short.
func (s *sceneState) keepPaused(n *node, f *fault) {
	if slices.Contains(s.faults, f) {
		n.Pause(settleTime)
		s.world.After(settleTime/2, func() { s.keepPaused(n, f) })
	}
}

func parseResume(w *lineArgs) action {
	choose := w.nodeList()
	return func(p *player) {
		nodes := choose(p)
		ended := p.endFaults(func(f *fault) bool { return f.kind == paused && f.concerns(nodes) })
		if len(ended) == 0 {
			p.fail("there is no pause to end on %s", listNodes(nodes))
		}
		p.narrateHealing(ended)
	}
}

func parseFill(w *lineArgs) action {
	choose := w.nodeList()
	return func(p *player) {
		for _, id := range choose(p) {
			n := p.nodes[id-1]
			f := p.beginFault(diskFull, n.Name())
			n.Disk().SetCapacity(max(n.Disk().Used(), 1)) // Zero would lift the limit.
			f.undo = append(f.undo, func() { n.Disk().SetCapacity(0) })
			p.narrate("The disk of %s is full.", n.Name())
		}
	}
}

func parseLose(w *lineArgs) action {
	what, name := w.asChoice("lose", w.next("requests or replies"), "requests", "replies"), w.name(aProducer)
	return func(p *player) {
		producer, f := p.clientsByName[name].(*producer), p.beginFault(faultKind("loses "+what), name)
		for _, n := range p.nodes {
			l := link{name, n.Name()}
			if what == "replies" {
				l = link{n.Name(), name}
			}
			f.undo = append(f.undo, func() {
				// A cut link only holds packets back. Those of the connections so far must never arrive.
				p.world.Network().Stall(l.from, l.to, 100*maxWait)
				producer.client.Close()
			})
			p.cutLink(f, l)
		}
		p.narrate("From now on, the network loses %s's %s.", name, what)
	}
}

func parseHeal(w *lineArgs) action {
	if !w.more() {
		return func(p *player) { p.narrateHealing(p.endFaults(func(*fault) bool { return true })) }
	}
	choose := w.nodeList()
	return func(p *player) {
		nodes := choose(p)
		ended := p.endFaults(func(f *fault) bool { return f.concerns(nodes) })
		if len(ended) == 0 {
			p.fail("there is nothing to heal on %s", listNodes(nodes))
		}
		p.narrateHealing(ended)
	}
}

// narrateHealing tells of the faults that have ended, and gives the cluster time to recover.
func (p *player) narrateHealing(ended []*fault) {
	network := len(ended) == 0
	for _, f := range ended {
		switch f.kind {
		case paused:
			p.narrate("%s runs again.", f.hosts[0])
		case diskFull:
			p.narrate("The disk of %s has room again.", f.hosts[0])
		default:
			network = true
		}
	}
	if network && len(p.faults) == 0 {
		p.narrate("The network heals.")
	} else if network {
		p.narrate("That part of the network heals.")
	}
	p.passTime(6 * settleTime)
}
