package simtest

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"time"

	"quipu/core/base/ids"
	"quipu/core/cluster/meta"
	"quipu/core/coordinator/runtime"
	"quipu/core/replication/replica"
	"quipu/sim/cluster"
	"quipu/sim/world"
)

// longestOutage is how long a seed keeps a node away. It is above the time after which the controller fences one.
const longestOutage = 15 * time.Second

// nodes starts and stops the brokers, and reads their metadata. It belongs to the world.
type nodes struct {
	*cluster.Cluster
	run      *seedRun
	history  *history
	voters   int
	isolated map[ids.Node]bool
}

func newNodes(l *loop, h *history) *nodes {
	r := l.run
	n := &nodes{run: r, history: h, voters: min(r.nodes-1+r.nodes%2, 5), isolated: map[ids.Node]bool{}}
	l.world.Network().Latency = []time.Duration{200 * time.Microsecond, time.Millisecond, 3 * time.Millisecond}[l.world.Rand("latency").IntN(3)]
	n.Cluster, _ = cluster.New(l.world, cluster.Config{Nodes: r.nodes, Voters: n.voters, Settings: r.settings}) // No safeguard is named.
	for _, node := range n.Nodes {
		h.watch(node)
		n.start(node)
	}
	return n
}

func (n *nodes) start(node *cluster.Node) {
	node.Start(cluster.Hooks{OnExit: func(err error) {
		if err != nil {
			n.run.abandon(fmt.Sprintf("node %d stopped by itself: %v", node.ID, err))
		}
		node.Crash()
	}})
}

func (n *nodes) kill(node *cluster.Node, role string) {
	if node.Up() {
		node.Crash()
		n.history.add(node, "node %d%s crashes", node.ID, role)
	}
}

func (n *nodes) stop(task *world.Task, node *cluster.Node, role string) {
	if !node.Up() {
		return
	}
	n.history.add(node, "node %d%s shuts down", node.ID, role)
	node.Do(func() { node.Broker().Shutdown() })
	waitUntil(task, time.Minute, func() bool { return !node.Up() })
	n.kill(node, "")
	n.history.recordNode(node)
}

func (n *nodes) isolate(node *cluster.Node, role string) {
	n.history.add(node, "node %d%s is cut off from the other nodes", node.ID, role)
	n.isolated[node.ID] = true
	for _, other := range n.Nodes {
		n.World.Network().Cut(node.Name(), other.Name())
		n.World.Network().Cut(other.Name(), node.Name())
	}
}

func (n *nodes) restart(node *cluster.Node) {
	if !node.Up() {
		n.history.add(node, "node %d restarts", node.ID)
		n.start(node)
	}
}

// restore restarts a node that is down, and reconnects one that is isolated.
func (n *nodes) restore(node *cluster.Node) {
	n.restart(node)
	if !n.isolated[node.ID] {
		return
	}
	n.history.add(node, "node %d reaches the other nodes again", node.ID)
	delete(n.isolated, node.ID)
	for _, other := range n.Nodes {
		if !n.isolated[other.ID] {
			n.World.Network().Uncut(node.Name(), other.Name())
			n.World.Network().Uncut(other.Name(), node.Name())
		}
	}
}

// failForAWhile takes a node away in one of five ways, and brings it back.
func (n *nodes) failForAWhile(task *world.Task, node *cluster.Node, role string, random *rand.Rand, cutShort func() bool) {
	outage := between(random, time.Second, longestOutage)
	switch way := random.IntN(5); {
	case way == 0:
		n.stop(task, node, role)
	case way == 1 && len(n.Nodes) >= 3: // With fewer, write.caching or acks=1 could lose the only copy.
		node.PowerOff()
		n.history.add(node, "node %d%s loses power", node.ID, role)
	case way == 2 && len(n.Nodes) > 1:
		n.isolate(node, role)
	case way == 3:
		n.history.add(node, "node %d%s pauses", node.ID, role)
		waitUntil(task, outage, func() bool {
			node.Pause(2 * pollInterval)
			return cutShort()
		})
		n.history.add(node, "node %d resumes", node.ID)
		outage = 0
	default:
		n.kill(node, role)
	}
	waitUntil(task, outage, cutShort)
	n.restore(node)
	waitUntil(task, awaitTimeout, n.whole)
}

// reachable lists the nodes that run and are not isolated.
func (n *nodes) reachable() []*cluster.Node {
	return slices.DeleteFunc(slices.Clone(n.Nodes), func(node *cluster.Node) bool { return !node.Up() || n.isolated[node.ID] && len(n.Nodes) > 1 })
}

// requireMajority fails unless the metadata can change.
func (n *nodes) requireMajority(job string) error {
	if up := slices.DeleteFunc(n.reachable(), func(node *cluster.Node) bool { return !node.IsVoter() }); len(up) <= n.voters/2 {
		return fmt.Errorf("the cluster cannot %s while most of its %d voters are down or isolated: call Restart or Heal first", job, n.voters)
	}
	return nil
}

// whole reports whether all nodes serve with the same metadata, and every partition has a leader and a full ISR.
func (n *nodes) whole() bool {
	if len(n.reachable()) < len(n.Nodes) || !n.Formed() {
		return false
	}
	first := n.Nodes[0].View()
	for _, node := range n.Nodes {
		view, known := node.View(), first.Image.Node(node.ID)
		if view.Applied != first.Applied || !known.Available() || known.Epoch != view.BrokerEpoch {
			return false
		}
		if slices.ContainsFunc(view.Replicas, func(r replica.View) bool {
			p := view.Image.Partition(r.Partition)
			return p != nil && p.Leader == node.ID && !r.Leading
		}) {
			return false
		}
	}
	for _, p := range first.Image.Partitions {
		if p.Leader == ids.NoNode || len(p.ISR) < len(p.Replicas) {
			return false
		}
	}
	return true
}

// topic gives a topic as the newest metadata has it, or nil.
func (n *nodes) topic(name string) (topic *meta.Topic) {
	var applied uint64
	for _, node := range n.Nodes {
		if view := node.View(); view.Image != nil && view.Applied > applied {
			applied, topic = view.Applied, view.Image.Topic(name)
		}
	}
	return topic
}

// leader gives the node that leads a partition by the word of all reachable nodes, or nil.
func (n *nodes) leader(topic string, partition int32) *cluster.Node {
	reachable, known := n.reachable(), n.topic(topic)
	if known == nil || int(partition) >= len(known.Partitions) {
		return nil
	}
	id, leader := ids.Partition{Topic: known.ID, Index: partition}, known.Partitions[partition].Leader
	var found *cluster.Node
	for _, node := range reachable {
		view := node.View()
		if !node.Ready() || view.Image.Partition(id) == nil || view.Image.Partition(id).Leader != leader {
			return nil
		}
		if node.ID == leader && slices.ContainsFunc(view.Replicas, func(r replica.View) bool { return r.Partition == id && r.Leading }) {
			found = node
		}
	}
	return found
}

// awaitLeader waits for a partition that must exist to have a leader.
func (n *nodes) awaitLeader(task *world.Task, topic string, partition int32) (leader *cluster.Node, err error) {
	if err := n.requireMajority("elect a leader"); err != nil {
		return nil, err
	}
	waitUntil(task, time.Minute, func() bool { return n.topic(topic) != nil })
	if known := n.topic(topic); known == nil || partition < 0 || int(partition) >= len(known.Partitions) {
		return nil, fmt.Errorf("there is no partition %d of a topic %q", partition, topic)
	}
	err = awaitIn(task, fmt.Sprintf("a leader of %s-%d", topic, partition), func() bool {
		leader = n.leader(topic, partition)
		return leader != nil
	})
	return leader, err
}

// coordinatorPartition gives the partition of an internal topic that holds a key, if that topic has been made.
func (n *nodes) coordinatorPartition(topic, key string) (int32, bool) {
	if known := n.topic(topic); known != nil {
		return runtime.PartitionFor(key, known), true
	}
	return 0, false
}

// moveLeader crashes a partition's leader, and restarts it once another node leads.
func (n *nodes) moveLeader(task *world.Task, topic string, partition int32, role string) error {
	old, err := n.awaitLeader(task, topic, partition)
	if err != nil {
		return err
	}
	if len(n.topic(topic).Partitions[partition].Replicas) < 2 || n.voters < 3 {
		return fmt.Errorf("%s cannot move: that takes three nodes, and a topic with several replicas", role)
	}
	if len(n.reachable()) == len(n.Nodes) {
		waitUntil(task, awaitTimeout, n.whole)
	}
	n.kill(old, ", "+role+",")
	if _, err = n.awaitLeader(task, topic, partition); err != nil {
		return err
	}
	n.restart(old)
	return nil
}
