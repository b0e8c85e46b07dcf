package fault

import (
	"time"

	"quipu/core/base/ids"
	"quipu/sim/plan"
)

// These end and start a process outside a plan's faults, once those are over. Exits are still judged.

// untilStarted is a time to stay down that no run reaches.
const untilStarted = 1000 * plan.MaxDuration

// StartAgain undoes [Injector.StopNodes].
func (in *Injector) StartAgain() {
	in.shuttingDown = false
	in.StartNodes()
}

// CrashNode kills a node's process. It stays down until [Injector.StartNodes].
func (in *Injector) CrashNode(id ids.Node) {
	n := in.node(id)
	in.tracef("%s of %s", plan.Crash, n.Name())
	n.endAndRestart(n.Crash, time.Duration(untilStarted))
}

// StopNode tells a node to shut down. It stays down until [Injector.StartNodes].
func (in *Injector) StopNode(id ids.Node) {
	n := in.node(id)
	in.tracef("%s of %s", plan.Stop, n.Name())
	n.shutDown(time.Duration(untilStarted), false)
}
