package watch

import (
	"slices"
	"time"

	"quipu/core"
	"quipu/core/base/guard"
	"quipu/core/base/ids"
	"quipu/invariants"
	"quipu/invariants/consensus"
	"quipu/invariants/coordinators"
	"quipu/invariants/disklog"
	"quipu/invariants/elections"
	"quipu/invariants/replicas"
	"quipu/invariants/terms"
	"quipu/sim/cluster"
	"quipu/sim/report"
	"quipu/sim/world"
)

// Watcher observes one cluster.
type Watcher struct {
	// Checker has seen each broker's state after every turn of its event loop.
	Checker *replicas.Checker
	// Terms is what the cluster has promised. It must be told of the clients' requests.
	Terms *terms.Terms
	// Raft has seen each Raft message, and each entry that a node has applied.
	Raft *consensus.Checker
	// Coordinators has seen each request to a coordinator, and each answer.
	Coordinators *coordinators.Checker
	// Administrator is the user that ACLs deny nothing, if the nodes authenticate.
	Administrator string
	// OnRegistered is called when a node's process is first seen registered with the controller.
	OnRegistered func(ids.Node)

	world     *world.World
	recorder  *report.Recorder
	violation func(*invariants.Violation)

	processes []process // by node id, from 1
	topics    map[ids.Topic]*topicTerms
	// controller is the last node to have become the controller, in its own view.
	controller ids.Node
	counts     Counts
	// fencings counts how often each node was seen to become fenced.
	fencings map[ids.Node]int

	rules      *elections.Checker
	brokenRule *invariants.Violation
}

// Counts is how often things have happened.
type Counts struct {
	// Elections counts partitions' changes of leader, and ControllerElections the controller's.
	Elections, ControllerElections int
	// Marks counts by name.
	Marks map[string]int
}

// Status is what was last seen of a node's latest process. It stays while the node is down.
type Status struct {
	Registered bool
	// Applied is the Raft index of its metadata.
	Applied uint64
	// VotingSince is what it had applied when it was first seen to be a voter, or 0.
	VotingSince uint64
}

// process is all that was last seen of one process.
type process struct {
	counters elections.Counters
	Status
	// view is kept so that the next turn can reuse its memory.
	view       core.View
	metadata   *replicas.Metadata
	controller ids.Node
	replicas   []replicas.ReplicaState
	// What the trace last said, so that it does not repeat itself.
	tracedReplicas map[ids.Partition]tracedReplica
	tracedMarks    map[*guard.Mark]time.Duration
}

// New watches a cluster under those terms. It passes each result of
// the checker to violation, nil included. The recorder may be nil.
func New(c *cluster.Cluster, t *terms.Terms, recorder *report.Recorder, violation func(*invariants.Violation)) *Watcher {
	w := &Watcher{
		Terms: t, world: c.World, recorder: recorder, violation: violation, processes: make([]process, len(c.Nodes)),
		topics: map[ids.Topic]*topicTerms{}, controller: ids.NoNode, counts: Counts{Marks: map[string]int{}},
	}
	disks := map[ids.Node]disklog.Storage{}
	for _, n := range c.Nodes {
		disks[n.ID], n.AfterTurn = n.Storage, func() { w.afterTurn(n) }
	}
	w.Checker, w.rules, w.fencings = replicas.NewChecker(disks), elections.NewChecker(t), map[ids.Node]int{}
	w.watchRaft(c)
	w.watchCoordinators(c)
	w.checkTimeouts(&c.Nodes[0].Settings)
	return w
}

// Status gives what was last seen of a node.
func (w *Watcher) Status(id ids.Node) Status { return w.processes[cluster.Index(id)].Status }

// Metadata is what the node's latest process has applied, or nil. Each change gives a new pointer.
func (w *Watcher) Metadata(id ids.Node) *replicas.Metadata {
	return w.processes[cluster.Index(id)].metadata
}

// Controller is the last node to have become the controller in its own view, or ids.NoNode.
func (w *Watcher) Controller() ids.Node { return w.controller }

// Counts gives the totals so far.
func (w *Watcher) Counts() Counts { return w.counts }

// ProcessStarted forgets what was seen of the node's previous process.
func (w *Watcher) ProcessStarted(n *cluster.Node) {
	w.processes[cluster.Index(n.ID)] = process{tracedReplicas: map[ids.Partition]tracedReplica{}, tracedMarks: map[*guard.Mark]time.Duration{}}
	w.Raft.NodeStarted(n.ID)
	w.Coordinators.ProcessStarted(n.ID)
	w.world.Tracef(n.Name(), "starts")
}

// MarkReached counts a mark, and mentions it in the trace.
func (w *Watcher) MarkReached(n *cluster.Node, mark *guard.Mark) {
	w.counts.Marks[mark.Name]++
	if w.world.Tracing() {
		w.traceMark(n, mark)
	}
}

// afterTurn shows the checker what has changed in a broker's metadata, and then its replicas.
func (w *Watcher) afterTurn(n *cluster.Node) {
	p := &w.processes[cluster.Index(n.ID)]
	p.view = n.Broker().ViewReusing(p.view)
	view := &p.view
	if view.Controller == n.ID && p.controller != n.ID {
		w.controller = n.ID
		w.counts.ControllerElections++
	}
	p.controller = view.Controller
	if view.Image != nil && view.Applied != p.Applied {
		p.Applied = view.Applied
		w.noteBrokenRule(w.Raft.Applied(n.ID, view.Applied))
		w.checkCounters(&p.counters, view)
		for _, topic := range view.Image.Topics() {
			if w.topics[topic.ID] == nil {
				w.checkTopicSettings(&n.Settings, view.Image, topic)
			}
		}
		metadata := cluster.Metadata(view, w.topicConfig)
		if latest := w.Checker.LatestMetadata(); metadata.Applied > latest.Applied {
			w.compareRoles(latest.Partitions, metadata.Partitions)
			w.countFencings(latest, &metadata)
			w.checkRules(latest, &metadata)
		}
		p.metadata = &metadata
		w.violation(w.Checker.MetadataApplied(n.ID, metadata))
		w.Coordinators.MetadataApplied(n.ID, metadata)
	}
	if view.Voting && p.VotingSince == 0 {
		p.VotingSince = view.Applied
	}
	if view.Registered && !p.Registered {
		p.Registered = true
		w.OnRegistered(n.ID)
		w.Checker.NodeRegistered(n.ID)
	}
	p.replicas = cluster.AppendReplicaStates(p.replicas[:0], view)
	if w.world.Tracing() {
		w.traceOffsets(n, p)
		w.RecordNode(n)
	}
	w.violation(w.Checker.ObserveReplicas(n.ID, n.Wall(), p.replicas))
	w.noteBrokenRule(w.Coordinators.TurnEnded(n.ID, w.world.Now(), n.Wall(), p.replicas))
}

// Fencings counts how often a node has been fenced.
func (w *Watcher) Fencings(id ids.Node) int { return w.fencings[id] }

func (w *Watcher) countFencings(before, now *replicas.Metadata) {
	for _, n := range now.Nodes {
		if old, _ := before.Node(n.ID); n.Fenced && !old.Fenced {
			w.fencings[n.ID]++
		}
	}
}

// compareRoles counts elections, and traces each change of a partition's leader or ISR.
func (w *Watcher) compareRoles(before, now []replicas.PartitionState) {
	for _, p := range now {
		var old replicas.PartitionState
		if i := slices.IndexFunc(before, func(q replicas.PartitionState) bool { return q.ID == p.ID }); i >= 0 {
			old = before[i]
		}
		if old.Name != "" && p.Leader != ids.NoNode && p.Leader != old.Leader {
			w.counts.Elections++
		}
		if w.world.Tracing() && describeRoles(p) != describeRoles(old) {
			w.world.Tracef(report.MetadataSource, "%s", describeRoles(p))
		}
	}
}
