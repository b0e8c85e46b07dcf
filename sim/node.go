package sim

import (
	"slices"
	"time"

	"quipu/core"
	"quipu/core/base/feature"
	"quipu/core/base/guard"
	"quipu/core/base/ids"
	"quipu/core/env"
	"quipu/disk/simdisk"
	"quipu/invariants/replicas"
	"quipu/sim/world"
)

// restartTime is how long a supervisor takes to start a process that has exited with an error.
const restartTime = 500 * time.Millisecond

// node is a machine with a broker on it, and the supervisor that restarts that.
type node struct {
	*world.Machine
	run     *run
	id      ids.Node
	storage *storage
	life

	// boots counts starts and ends, so that a restart which has been overtaken does nothing.
	boots int
	// synced is set while the node is down and a power cut can lose nothing.
	synced   bool
	diskFull bool
	// segmentsOnly spares other files the failure of a sync that is due.
	segmentsOnly bool
	// neglected leaves it out of the first healing.
	neglected bool
	// upgraded lifts the plan's max.feature.level.
	upgraded bool
	folderHistory
}

// life is what belongs to one process.
type life struct {
	broker *core.Broker
	// served is set once it has recovered its logs and taken clients.
	served bool
	// diskFailed excuses an exit with an error.
	diskFailed bool
	// stopping is set once it has been told to stop. It will be down for
	// downTime, and lose power if cutPower is set.
	stopping, cutPower bool
	downTime           time.Duration
	// What was seen after the last turn.
	view       core.View
	registered bool
	applied    uint64
	controller ids.Node
	// votingSince is what it had applied when it was first seen to have a vote, or 0.
	votingSince uint64
	states      []replicas.ReplicaState
	// What the story has last said.
	told      map[ids.Partition]told
	toldMarks map[*guard.Mark]time.Duration
}

func newNode(r *run, id int) *node {
	n := &node{Machine: r.world.AddMachine(HostName(id)), run: r, id: ids.Node(id), synced: true}
	n.DiskTime, n.TurnTime = time.Duration(r.plan.Hardware.Disk), time.Duration(r.plan.Hardware.Turn)
	n.storage = newStorage(n.Disk())
	n.AfterTurn = n.watch
	n.Disk().MayFail = func(kind simdisk.Operation, path string) bool { return n.mayFail(kind == simdisk.Sync, path) }
	return n
}

// boot starts a broker, unless one is running.
func (n *node) boot() {
	if n.Up() {
		return
	}
	r := n.run
	n.boots++
	boot := n.boots
	n.life, n.synced = life{diskFailed: n.diskFull, told: map[ids.Partition]told{}, toldMarks: map[*guard.Mark]time.Duration{}}, false
	r.world.Tracef(n.Name(), "starts")
	e := n.Boot()
	config := core.Config{
		Node: n.id, ClientAddress: n.Address(env.ClientPort), Settings: n.settings(), Ready: func() { n.served = n.served || n.boots == boot },
		Stopped: func(err error) {
			// A process exits after its last turn, not in the middle of it.
			r.world.After(0, func() {
				if n.boots == boot {
					n.exited(err)
				}
			})
		},
	}
	config.FirstAdmin = firstAdmin(r.settings)
	if len(r.voters) > 0 {
		config.PeerAddress, config.Voters = n.Address(env.PeerPort), r.voters
	}
	// Run has checked the names.
	config.Guard, _ = guard.New(r.options.Without, func(mark *guard.Mark) {
		if n.boots == boot {
			r.reached(n, mark)
		}
	})
	n.Do(func() { n.broker = core.Start(e, config) })
}

// end ends the process, if there is one, by calling how. Another starts after downTime.
func (n *node) end(how func(), downTime time.Duration) bool {
	if n.Up() {
		n.run.replicas.NodeStopped(n.id)
		if n.diskFailed {
			n.run.replicas.RecoveryPointsMayBeLost(n.id)
		}
	}
	how()
	n.draw()
	n.boots++
	boot := n.boots
	n.run.world.After(downTime, func() {
		if n.boots == boot && !n.run.closing {
			n.boot()
		}
	})
	return true
}

// stop asks the broker to stop, as SIGTERM does.
func (n *node) stop(downTime time.Duration, cutPower bool) bool {
	if !n.Up() || n.stopping {
		return false
	}
	n.stopping, n.downTime, n.cutPower = true, downTime, cutPower
	n.Do(func() { n.broker.Shutdown() })
	return true
}

func (n *node) exited(err error) {
	switch {
	case err != nil && n.diskFailed, n.wasRemoved(err):
		n.run.world.Tracef(n.Name(), "exits: %v", err)
		n.end(n.Crash, restartTime)
	case err != nil && n.isTooOldToJoin():
		n.run.world.Tracef(n.Name(), "is upgraded, since it cannot join: %v", err)
		n.upgraded = true
		n.end(n.Crash, restartTime)
	case err != nil && n.mendFolder != nil && !n.registered:
		n.run.world.Tracef(n.Name(), "refuses to start: %v", err)
		n.end(n.crashAndMend, restartTime)
	case n.stopping && !n.served:
		// It does not answer for what an earlier process left unsynced or half done.
		n.run.world.Tracef(n.Name(), "has stopped before it served, with the error %v", err)
		n.end(n.Crash, n.downTime)
	case err != nil || !n.stopping:
		n.run.violate(PromiseStaysUp, "node %d exits, though its disk is sound: %v", n.id, err)
	default:
		n.run.world.Tracef(n.Name(), "has stopped")
		n.synced = true
		if n.cutPower {
			n.end(n.PowerOff, n.downTime)
		} else {
			n.end(n.Crash, n.downTime)
		}
	}
}

// isTooOldToJoin reports that the node has yet to be upgraded, and is none that the cluster had to wait for.
func (n *node) isTooOldToJoin() bool {
	latest := n.run.replicas.LatestMetadata()
	member := slices.ContainsFunc(latest.Nodes, func(state replicas.NodeState) bool { return state.ID == n.id })
	return n.settings().MaxFeatureLevel < int(feature.Highest) && !latest.InitialFeatureLevel && !member
}
