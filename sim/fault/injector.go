package fault

import (
	"fmt"
	"slices"
	"time"

	"quipu/core/base/guard"
	"quipu/core/base/ids"
	"quipu/disk/simdisk"
	"quipu/invariants"
	"quipu/invariants/replicas"
	"quipu/net/simnet"
	"quipu/sim/cluster"
	"quipu/sim/plan"
	"quipu/sim/report"
	"quipu/sim/watch"
	"quipu/sim/world"
)

// Clients is what faults need to know of a run's clients.
type Clients interface {
	// Hosts names the hosts that the roles "client" and "clients" stand for.
	Hosts() []string
	// ExpectDamage says that stored batches may fail their checksums from now on.
	ExpectDamage()
}

// Injector applies one plan's faults to one cluster.
type Injector struct {
	plan      *plan.Plan
	cluster   *cluster.Cluster
	world     *world.World
	network   *simnet.Network
	watcher   *watch.Watcher
	checker   *replicas.Checker
	clients   Clients
	violation func(*invariants.Violation)
	nodes     []*node

	// awaitingMark holds the faults that are due, by the name of the mark that they wait for.
	awaitingMark map[string][]plan.Fault
	// cuts counts the faults that hold each link cut.
	cuts map[[2]string]int
	// lostVotes counts the voters that have lost their Raft logs since all last had their votes.
	lostVotes int
	// finished is set once no more faults begin, and healed once none is left in force.
	finished, healed bool
	// shuttingDown is set once nodes that stop are to stay down.
	shuttingDown bool
	injected     map[plan.Kind]int
}

// New makes an injector, which reports each broken promise to violation.
func New(p *plan.Plan, c *cluster.Cluster, watcher *watch.Watcher, violation func(*invariants.Violation)) *Injector {
	in := &Injector{
		plan: p, cluster: c, world: c.World, network: c.World.Network(), watcher: watcher, checker: watcher.Checker, violation: violation,
		awaitingMark: map[string][]plan.Fault{}, cuts: map[[2]string]int{}, injected: map[plan.Kind]int{},
	}
	for _, member := range c.Nodes {
		n := &node{Node: member, injector: in, NodeStatus: NodeStatus{StoppedCleanly: true}}
		n.Disk().MayFail = func(kind simdisk.Operation, path string) bool { return n.allowDiskFailure(kind == simdisk.Sync, path) }
		in.nodes = append(in.nodes, n)
	}
	watcher.OnRegistered = func(id ids.Node) { in.node(id).onRegistered() }
	return in
}

// Begin schedules the plan's faults. Call it before the world runs.
func (in *Injector) Begin(clients Clients) {
	in.clients = clients
	in.schedule(in.plan.Faults, "")
}

// Injected counts the faults that have taken effect, by kind.
func (in *Injector) Injected() map[plan.Kind]int { return in.injected }

func (in *Injector) violate(promise, format string, args ...any) {
	in.violation(invariants.Broken(promise, format, args...))
}

func (in *Injector) tracef(format string, args ...any) {
	in.world.Tracef(report.FaultSource, format, args...)
}

// schedule injects each fault when its time comes. For them the role [plan.Same] means the host same.
func (in *Injector) schedule(faults []plan.Fault, same string) {
	for _, f := range faults {
		in.after(f.After, func() {
			if f.Mark != "" {
				in.awaitingMark[f.Mark] = append(in.awaitingMark[f.Mark], f)
			} else {
				in.after(f.Delay, func() { in.inject(f, same) })
			}
		})
	}
}

// after runs f once d has passed or, if d is zero, within this very event.
func (in *Injector) after(d plan.Duration, f func()) {
	if d == 0 {
		f()
	} else {
		in.world.After(time.Duration(d), f)
	}
}

// onMark releases the faults that wait for a mark. One with no delay takes effect in
// the middle of the node's turn or job, before any of what it is about to send has left.
func (in *Injector) onMark(n *node, mark *guard.Mark) {
	in.watcher.MarkReached(n.Node, mark)
	faults := in.awaitingMark[mark.Name]
	delete(in.awaitingMark, mark.Name)
	for _, f := range faults {
		in.after(f.Delay, func() { in.inject(f, n.Name()) })
	}
}

// injection is a fault whose roles have been resolved to hosts.
type injection struct {
	*Injector
	plan.Fault
	// from is the target, and to the other end of a fault on a link.
	from, to string
	// node is the target, or nil if that is a client.
	node      *node
	partition ids.Partition
}

// applier gives the function for a kind of fault. That reports whether the fault took effect.
func applier(kind plan.Kind) func(injection) bool {
	return map[plan.Kind]func(injection) bool{
		plan.Crash: injection.crash, plan.PowerLoss: injection.cutPower, plan.Stop: injection.stop, plan.Upgrade: injection.upgrade,
		plan.Pause: injection.pause, plan.Stutter: injection.stutter, plan.ClockJump: injection.jumpClock, plan.Neglect: injection.neglect,

		plan.Isolate: injection.isolate, plan.Split: injection.split, plan.Cut: injection.cutBothWays, plan.OneWay: injection.cutOneWay,
		plan.Delay: injection.delayPackets, plan.Break: injection.resetConnections, plan.Stall: injection.stallConnections,
		plan.HoldControl: injection.holdControl, plan.HoldReplication: injection.holdReplication, plan.HoldTransactions: injection.holdTransactions,
		plan.HoldLarge: injection.holdLarge, plan.HoldDials: injection.holdDials, plan.Misdirect: injection.misdirect, plan.Refuse: injection.refuseConnections,

		plan.SlowDisk: injection.slowDisk, plan.FreezeDisk: injection.freezeDisk, plan.FullDisk: injection.fillDisk,
		plan.DiskError: injection.failDisk, plan.SyncError: injection.failFsync, plan.Flip: injection.flipBatchBit, plan.Spoil: injection.flipDerivedFileBit,

		plan.Wipe: injection.wipe, plan.LoseLogs: injection.loseLogs, plan.LoseMeta: injection.loseMetadata, plan.LosePartition: injection.losePartition,
		plan.LoseSegment: injection.loseSegment, plan.CutShort: injection.truncateSegment, plan.Repair: injection.repairSegment,
		plan.FlipRaft: injection.flipRaftLogBit, plan.CutRaft: injection.truncateRaftLog, plan.SoleVoter: injection.makeSoleVoter,
		plan.LoseWAL: injection.loseWriteAhead, plan.CutWAL: injection.truncateWriteAhead, plan.FlipWAL: injection.flipWriteAheadBit, plan.OldWAL: injection.restoreWriteAhead,
		plan.Backup: injection.takeBackup, plan.OldLogs: injection.restoreLogs, plan.OldFolder: injection.restoreDataFolder, plan.Stray: injection.addStrayLog,
	}[kind]
}

// inject applies a fault to every host that has its role, and schedules the faults that follow it.
func (in *Injector) inject(fault plan.Fault, same string) {
	if in.finished {
		return
	}
	apply, onLink := applier(fault.Kind), fault.Kind.OnLink()
	f := injection{Injector: in, Fault: fault}
	partition := replicas.PartitionState{Leader: ids.NoNode} // until the first topic is made
	if all := in.checker.LatestMetadata().Partitions; len(all) > 0 {
		partition = all[fault.Partition%len(all)]
		f.partition = partition.ID
	}
	for _, f.from = range in.resolveRole(fault.Target, fault.Pick, &partition, same, "") {
		f.node = in.nodeNamed(f.from)
		others := []string{""}
		if onLink && fault.Target == plan.AllNodes {
			others = in.resolveRole(fault.Other, fault.Pick, &partition, same, "")
		} else if onLink {
			others = in.resolveRole(fault.Other, fault.Pick, &partition, same, f.from)
		}
		for _, f.to = range others {
			if f.to != f.from && (onLink || f.node != nil) && apply(f) {
				f.record()
			}
		}
	}
	if f.from != "" {
		same = f.from
	}
	in.schedule(fault.Then, same)
}

// resolveRole names the hosts that a role stands for, leaving out except.
func (in *Injector) resolveRole(role plan.Role, pick int, p *replicas.PartitionState, same, except string) []string {
	var hosts []string
	switch role {
	case plan.Client, plan.AllClients:
		hosts = slices.Clone(in.clients.Hosts())
	case plan.Same:
		hosts = []string{same}
	default:
		for _, n := range in.nodes {
			if in.hasRole(n, role, p) {
				hosts = append(hosts, n.Name())
			}
		}
	}
	hosts = slices.DeleteFunc(hosts, func(host string) bool { return host == except || host == "" })
	if role == plan.AllNodes || role == plan.AllClients || len(hosts) == 0 {
		return hosts
	}
	return hosts[pick%len(hosts):][:1]
}

func (in *Injector) hasRole(n *node, role plan.Role, p *replicas.PartitionState) bool {
	switch role {
	case plan.AnyNode, plan.AllNodes:
		return true
	case plan.Controller:
		return n.ID == in.watcher.Controller()
	case plan.Leader:
		return n.ID == p.Leader
	case plan.Follower:
		return n.ID != p.Leader && slices.Contains(p.ISR, n.ID)
	case plan.Outsider:
		return slices.Contains(p.Replicas, n.ID) && !slices.Contains(p.ISR, n.ID)
	default:
		return string(role) == n.Name()
	}
}

func (in *Injector) node(id ids.Node) *node { return in.nodes[cluster.Index(id)] }

// nodeNamed gives nil for a client's host.
func (in *Injector) nodeNamed(name string) *node {
	for _, n := range in.nodes {
		if n.Name() == name {
			return n
		}
	}
	return nil
}

func (f injection) duration() time.Duration { return time.Duration(f.For) }

func (f injection) amountInMilliseconds() time.Duration {
	limit := int(time.Duration(plan.MaxDuration).Milliseconds())
	return time.Duration(max(-limit, min(f.Amount, limit))) * time.Millisecond
}

// undoAtEnd calls undo when the fault is over, unless everything has been healed by then.
func (f injection) undoAtEnd(undo func()) {
	f.world.After(f.duration(), func() {
		if !f.healed {
			f.tracef("%s of %s ends", f.Kind, f.from)
			undo()
		}
	})
}

// record counts a fault that has taken effect, and adds it to the trace and the timeline.
func (f injection) record() {
	f.injected[f.Kind]++
	if !f.world.Tracing() {
		return
	}
	var otherEnd, details string
	if f.to != "" {
		otherEnd = " to " + f.to
	}
	if f.For > 0 {
		details += fmt.Sprintf(" for %v", f.For)
	}
	if f.Amount != 0 {
		details += fmt.Sprintf(", amount %d", f.Amount)
	}
	f.tracef("%s of %s%s%s", f.Kind, f.from, otherEnd, details)
	f.watcher.RecordFault(f.from, f.endInTimeline(), string(f.Kind)+otherEnd)
	if f.node != nil {
		f.watcher.RecordNode(f.node.Node)
	}
}

// endInTimeline is when the fault's bar ends in a report. The time for which a node is
// down shows in its own lane, so a fault that ends a process is drawn as an instant.
func (f injection) endInTimeline() time.Duration {
	now := f.world.Now()
	switch f.Kind {
	case plan.Crash, plan.PowerLoss, plan.Stop, plan.Upgrade, plan.Backup, plan.Break, plan.DiskError, plan.SyncError, plan.Flip, plan.Spoil, plan.FlipRaft, plan.ClockJump:
		return now
	case plan.Pause, plan.Stall: // Healing does not end these.
		return now + f.duration()
	}
	if f.Kind.AltersDataDir() {
		return now
	}
	return max(now, min(now+f.duration(), time.Duration(f.plan.Duration)))
}

// Heal ends every fault, and starts every node that is down. Pauses and stalls
// run out by themselves.
func (in *Injector) Heal() {
	in.finished, in.healed = true, true
	in.tracef("everything is healed")
	in.network.Heal()
	for _, n := range in.nodes {
		n.heal()
	}
}

// HealAllButNeglected is Heal for all but the neglected nodes and their links to other
// nodes. Links to clients are all healed: no cluster can know whom its clients cannot reach.
func (in *Injector) HealAllButNeglected() {
	in.finished = true
	in.tracef("all but the neglected nodes are healed")
	in.network.HealWhere(func(from, to string) bool {
		a, b := in.nodeNamed(from), in.nodeNamed(to)
		return a == nil || b == nil || !a.Neglected && !b.Neglected
	})
	for _, n := range in.nodes {
		in.network.AdmitClients(n.Name())
		if !n.Neglected {
			n.heal()
		}
	}
}

func (n *node) heal() {
	n.restoreDiskSpeed()
	n.Disk().SetCapacity(0)
	n.Disk().Fail(0, 0)
	n.diskFull, n.downTime = false, 0
	n.start()
}
