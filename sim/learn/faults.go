package learn

import (
	"slices"

	"quipu/core/base/ids"
	"quipu/sim/cluster"
)

func parseCrash(w *lineArgs) action {
	return takeDown(w.nodeList(), "crashes", func(n *node) { n.Crash() })
}

func parseUnplug(w *lineArgs) action {
	return takeDown(w.nodeList(), "loses power", func(n *node) {
		n.Disk().PowerOffKeepingOnlySynced()
		n.PowerOff()
	})
}

func parseWipe(w *lineArgs) action {
	choose := w.nodeList()
	return func(p *player) {
		victims := choose(p)
		for _, id := range victims {
			n := p.nodes[id-1]
			n.Crash()
			n.Disk().Wipe()
			for _, state := range p.snapshots {
				if state.logs[id] != nil {
					state.logs[id] = &replicaLog{} // or the next snapshot would take this for a truncation
				}
			}
			p.narrate("%s is down, and its disk is wiped.", n.Name())
			p.recordFault(n.Name(), "is wiped")
		}
		p.awaitFencing(victims)
	}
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
		p.awaitFencing(victims)
	}
}

// awaitFencing gives the cluster time to notice that some processes have ended.
func (p *player) awaitFencing(victims []ids.Node) {
	p.endFaults(func(f *fault) bool { return f.kind == paused && f.concerns(victims) })
	p.poll(func() bool {
		image := p.image()
		return image == nil || !slices.ContainsFunc(victims, func(id ids.Node) bool { return image.Node(id).Available() })
	})
	p.passTime(4 * settleTime)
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
