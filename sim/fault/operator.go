package fault

import "quipu/core/base/ids"

// KeepDown stops or kills a node after the plan's faults are over. It stays down until [Injector.Start].
func (in *Injector) KeepDown(id ids.Node, graceful bool) {
	n := in.node(id)
	if n.keptDown = true; graceful {
		in.tracef("%s is told to stop", n.Name())
		n.shutDown(0, false)
	} else {
		in.tracef("%s is killed", n.Name())
		n.endAndRestart(n.Crash, 0)
	}
}

// Start starts a node that has been kept down.
func (in *Injector) Start(id ids.Node) {
	n := in.node(id)
	n.keptDown = false
	n.start()
}
