package watch

import (
	"slices"
	"time"

	"quipu/core"
	"quipu/core/base/guard"
	"quipu/core/base/ids"
	"quipu/core/base/settings"
	"quipu/core/cluster/meta"
	"quipu/invariants"
	"quipu/invariants/disklog"
	"quipu/invariants/replicas"
	"quipu/sim/cluster"
	"quipu/sim/report"
	"quipu/sim/world"
)

// Watcher observes one cluster.
type Watcher struct {
	// Checker has seen each broker's state after every turn of its event loop.
	Checker *replicas.Checker
	// OnRegistered is called when a node's process is first seen registered with the controller.
	OnRegistered func(ids.Node)

	world     *world.World
	settings  *settings.Node
	recorder  *report.Recorder
	violation func(*invariants.Violation)

	processes []process // by node id, from 1
	topics    map[ids.Topic]replicas.TopicConfig
	// controller is the last node to have become the controller, in its own view.
	controller ids.Node
	counts     Counts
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
	Status
	// view is kept so that the next turn can reuse its memory.
	view       core.View
	controller ids.Node
	replicas   []replicas.ReplicaState
	// What the trace last said, so that it does not repeat itself.
	tracedReplicas map[ids.Partition]tracedReplica
	tracedMarks    map[*guard.Mark]time.Duration
}

// New watches a cluster whose nodes have those settings. It passes each result of
// the checker to violation, nil included. The recorder may be nil.
func New(c *cluster.Cluster, s *settings.Node, recorder *report.Recorder, violation func(*invariants.Violation)) *Watcher {
	w := &Watcher{
		world: c.World, settings: s, recorder: recorder, violation: violation, processes: make([]process, len(c.Nodes)),
		topics: map[ids.Topic]replicas.TopicConfig{}, controller: ids.NoNode, counts: Counts{Marks: map[string]int{}},
	}
	disks := map[ids.Node]disklog.Storage{}
	for _, n := range c.Nodes {
		disks[n.ID], n.AfterTurn = n.Storage, func() { w.afterTurn(n) }
	}
	w.Checker = replicas.NewChecker(disks)
	return w
}

// Status gives what was last seen of a node.
func (w *Watcher) Status(id ids.Node) Status { return w.processes[id-1].Status }

// Controller is the last node to have become the controller in its own view, or ids.NoNode.
func (w *Watcher) Controller() ids.Node { return w.controller }

// Counts gives the totals so far.
func (w *Watcher) Counts() Counts { return w.counts }

// ProcessStarted forgets what was seen of the node's previous process.
func (w *Watcher) ProcessStarted(n *cluster.Node) {
	w.processes[n.ID-1] = process{tracedReplicas: map[ids.Partition]tracedReplica{}, tracedMarks: map[*guard.Mark]time.Duration{}}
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
	p := &w.processes[n.ID-1]
	p.view = n.Broker().ViewReusing(p.view)
	view := &p.view
	if view.Controller == n.ID && p.controller != n.ID {
		w.controller = n.ID
		w.counts.ControllerElections++
	}
	p.controller = view.Controller
	if view.Image != nil && view.Applied != p.Applied {
		p.Applied = view.Applied
		metadata := cluster.Metadata(view, w.topicConfig)
		if latest := w.Checker.LatestMetadata(); metadata.Applied > latest.Applied {
			w.compareRoles(latest.Partitions, metadata.Partitions)
		}
		w.violation(w.Checker.MetadataApplied(n.ID, metadata))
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

// topicConfig resolves a topic's settings once. No plan changes those that matter here during a run.
func (w *Watcher) topicConfig(image *meta.Image, topic *meta.Topic) replicas.TopicConfig {
	config, ok := w.topics[topic.ID]
	if !ok {
		s := w.settings.Topic(image.Defaults, topic.Settings)
		_, mayBeToggled := topic.Settings["write.caching"] // where a topic sets it, a client may change it
		config = replicas.TopicConfig{
			Durable: !s.WriteCaching && !mayBeToggled || s.FlushMessages == 1, Unclean: s.UncleanLeaderElection, Compacted: s.Compact,
			RetentionMs: -1, RetentionBytes: -1, DeleteRetentionMs: s.DeleteRetentionMs,
			Recreated: topic.InheritedProducersBelow > 0, ProducersExpire: w.ProducersExpire(),
		}
		if s.Delete {
			config.RetentionMs, config.RetentionBytes = s.RetentionMs, s.RetentionBytes
		}
		w.topics[topic.ID] = config
	}
	return config
}

// ProducersExpire reports whether a run, with its clock jumps, can outlast producer.id.expiration.ms.
func (w *Watcher) ProducersExpire() bool { return w.settings.ProducerIDExpiration < 24*time.Hour }
