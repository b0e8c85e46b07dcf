package fault

import (
	"quipu/core/base/ids"
	"quipu/invariants/expiry"
)

// KeepDown stops or kills a node after the plan's faults are over. It stays down until [Injector.Start].
func (in *Injector) KeepDown(id ids.Node, graceful bool) {
	if n := in.nodes[id-1]; graceful {
		in.tracef("%s is told to stop", n.Name())
		n.shutDown(expiry.Never, false)
	} else {
		in.tracef("%s is killed", n.Name())
		n.endAndRestart(n.Crash, expiry.Never)
	}
}

// Start starts a node, unless it is running.
func (in *Injector) Start(id ids.Node) { in.nodes[id-1].start() }
