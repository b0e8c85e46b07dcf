package fault

import (
	"errors"
	"slices"
	"strings"
	"time"

	"quipu/core/base/feature"
	"quipu/core/base/guard"
	"quipu/core/base/ids"
	"quipu/core/cluster/meta"
	"quipu/core/cluster/quorum"
	"quipu/core/env"
	"quipu/disk/simdisk"
	"quipu/invariants/replicas"
	"quipu/sim/cluster"
	"quipu/sim/watch"
)

// PromiseStaysUp is broken by an exit that nothing excuses.
const PromiseStaysUp = "a node exits only when it is told to, or its disk fails"

// PromiseClosesFiles is broken by a leak, which on a real node uses up its descriptors and keeps deleted files on its disk.
const PromiseClosesFiles = "a node releases every file that it opens"

// restartDelay is how long a supervisor takes to restart a process that has exited with an error.
const restartDelay = 500 * time.Millisecond

// NodeStatus is what faults have done to a node.
type NodeStatus struct {
	// Stopping is set once its latest process has been told to shut down.
	Stopping bool
	// DiskFailed is set once the disk has failed its latest process, which excuses an exit with an error.
	DiskFailed bool
	// StoppedCleanly is set while it is down with everything fsynced, so that a power cut can lose nothing.
	StoppedCleanly bool
	// Neglected leaves it out of [Injector.HealAllButNeglected].
	Neglected bool
}

// node is a node of the cluster, with the state of its supervisor and its faults.
type node struct {
	*cluster.Node
	NodeStatus
	injector *Injector

	// generation rises at each start and each end of a process. A callback of an earlier one does nothing.
	generation int
	// After a graceful shutdown it stays down for downTime, and loses power if cutPowerAfterStop is set.
	downTime          time.Duration
	cutPowerAfterStop bool
	// keptDown is set from [Injector.KeepDown] to [Injector.Start].
	keptDown bool

	diskFull bool
	// failOnlySegmentFsync spares other files an fsync failure that is due.
	failOnlySegmentFsync bool
	// upgraded is set once the plan's max.feature.level has been lifted.
	upgraded bool
	dataDirState
}

// Status gives what faults have done to a node.
func (in *Injector) Status(id ids.Node) NodeStatus { return in.node(id).NodeStatus }

// StartNodes starts every node for the first time.
func (in *Injector) StartNodes() {
	for _, n := range in.nodes {
		n.start()
	}
}

// StopNodes tells every node to shut down, and restarts none.
func (in *Injector) StopNodes() {
	in.shuttingDown = true
	for _, n := range in.nodes {
		n.shutDown(0, false)
	}
}

// observed is what the watcher last saw of the node.
func (n *node) observed() watch.Status { return n.injector.watcher.Status(n.ID) }

// start starts a broker, unless one is running.
func (n *node) start() {
	if n.Up() {
		return
	}
	in := n.injector
	n.generation++
	generation := n.generation
	n.Stopping, n.StoppedCleanly, n.DiskFailed = false, false, n.diskFull
	in.watcher.ProcessStarted(n.Node)
	n.Start(cluster.Hooks{
		OnExit: func(err error) {
			// A process exits after its last turn, not in the middle of it.
			in.world.After(0, func() {
				if n.generation == generation {
					n.handleExit(err)
				}
			})
		},
		OnMark: func(mark *guard.Mark) {
			if n.generation == generation {
				in.onMark(n, mark)
			}
		},
	})
}

// endAndRestart ends the process, if there is one, by calling end. Another starts after downTime.
func (n *node) endAndRestart(end func(), downTime time.Duration) {
	in := n.injector
	if n.Up() {
		in.checker.NodeStopped(n.ID)
		if n.DiskFailed {
			in.checker.RecoveryPointsMayBeLost(n.ID)
		}
	}
	end()
	in.watcher.RecordNode(n.Node)
	n.generation++
	generation := n.generation
	in.world.After(downTime, func() {
		if n.generation == generation && !in.shuttingDown && !n.keptDown {
			n.start()
		}
	})
}

// shutDown asks the broker to stop, as SIGTERM does. It reports false if there is none to ask.
func (n *node) shutDown(downTime time.Duration, cutPower bool) bool {
	if !n.Up() || n.Stopping {
		return false
	}
	n.Stopping, n.downTime, n.cutPowerAfterStop = true, downTime, cutPower
	n.Do(func() { n.Broker().Shutdown() })
	return true
}

// handleExit judges a broker that has stopped by itself, and restarts it if the exit was justified.
func (n *node) handleExit(err error) {
	tracef := func(format string, args ...any) { n.injector.world.Tracef(n.Name(), format, args...) }
	switch {
	case n.DiskFailed && namesDiskFailure(err), n.wasUnregistered(err), n.hadNobodyToLearnFrom(err):
		tracef("exits: %v", err)
		n.endAndRestart(n.Crash, restartDelay)
	case err != nil && n.isTooOldToJoin():
		tracef("is upgraded, since it cannot join: %v", err)
		n.liftFeatureLevel()
		n.endAndRestart(n.Crash, restartDelay)
	case err != nil && n.operatorFix != nil && !n.observed().Registered:
		tracef("refuses to start: %v", err)
		n.endAndRestart(n.crashAndApplyOperatorFix, restartDelay)
	case n.Stopping && !n.Ready():
		// It never finished recovery, so it does not answer for what an earlier process left unsynced.
		tracef("has stopped before it served, with the error %v", err)
		n.endAndRestart(n.Crash, n.downTime)
	case err != nil || !n.Stopping:
		n.injector.violate(PromiseStaysUp, "node %d exits, though it was not told to or its disk has not failed in that way: %v", n.ID, err)
	default:
		tracef("has stopped")
		if open := n.Disk().OpenPaths(); len(open) > 0 && !n.LendsFiles() {
			n.injector.violate(PromiseClosesFiles, "node %d has stopped with no job running, but has not released %v", n.ID, open)
		}
		n.StoppedCleanly = true
		if n.cutPowerAfterStop {
			n.endAndRestart(n.PowerOff, n.downTime)
		} else {
			n.endAndRestart(n.Crash, n.downTime)
		}
	}
}

// namesDiskFailure reports whether an error gives a failed or full disk as its cause. A failure of the disk excuses no other.
func namesDiskFailure(err error) bool {
	causes := []string{simdisk.ErrIO.Error(), env.ErrNoSpace.Error(), "a sync failed"}
	return err != nil && slices.ContainsFunc(causes, func(cause string) bool { return strings.Contains(err.Error(), cause) })
}

// wasUnregistered excuses the exit of a node that the metadata has indeed removed from the cluster.
func (n *node) wasUnregistered(err error) bool {
	if !errors.Is(err, meta.ErrUnregistered) {
		return false
	}
	_, unregistered := n.Broker().View().Image.UnregisteredEpochs[n.ID]
	return unregistered
}

// hadNobodyToLearnFrom excuses the exit of a node without metadata while most voters have indeed
// lost theirs. It cannot know that one which is down has been made the only voter.
func (n *node) hadNobodyToLearnFrom(err error) bool {
	return errors.Is(err, quorum.ErrNoMetadata) && n.altered && n.injector.LostVotes() > n.injector.plan.Voters/2
}

// isTooOldToJoin reports that the cluster has raised its feature level above this
// node's, and was free to because the node is not a member.
func (n *node) isTooOldToJoin() bool {
	latest := n.injector.checker.LatestMetadata()
	member := slices.ContainsFunc(latest.Nodes, func(state replicas.NodeState) bool { return state.ID == n.ID })
	return n.Settings.MaxFeatureLevel < int(feature.Highest) && !latest.InitialFeatureLevel && !member
}

// liftFeatureLevel stands for installing the newest release. It takes effect at the next start.
func (n *node) liftFeatureLevel() {
	n.upgraded, n.Settings.MaxFeatureLevel = true, int(feature.Highest)
}
