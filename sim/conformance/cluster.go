package conformance

import (
	"maps"
	"net"
	"slices"
	"strconv"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"quipu/core"
	"quipu/core/base/assert"
	"quipu/core/base/ids"
	"quipu/core/base/settings"
	"quipu/core/cluster/meta"
	"quipu/core/env"
	"quipu/core/replication/replica"
	"quipu/sim/cluster"
)

// settleTime is how long a cluster has to settle after a start or a change of roles.
const settleTime = 20 * time.Second

// retransmissionTime is how long the simulated network may take to deliver what was held back.
const retransmissionTime = 500 * time.Millisecond

// followerDelay is how long a follower may take to hear of a new log start offset, if no records carry it.
const followerDelay = 50 * time.Millisecond

// commonSettings make elections short, and leave leaders where they are.
var commonSettings = map[string]string{
	"controller.quorum.election.timeout.ms": "500", "broker.session.timeout.ms": "4000", "broker.heartbeat.interval.ms": "1000",
	"auto.leader.rebalance.enable": "false", "offsets.topic.num.partitions": "1", "transaction.state.log.num.partitions": "1",
}

// startCluster starts that many nodes, of which the first three at most vote. With racks, node 2 is in rack-2.
func (t *tester) startCluster(nodes int, racks bool, own map[string]string) {
	t.settings = maps.Clone(commonSettings)
	maps.Copy(t.settings, own)
	maps.Copy(t.settings, t.extraSettings)
	resolved, err := settings.NewNode(t.settings)
	if err == nil {
		t.cluster, err = cluster.New(t.World(), cluster.Config{Nodes: nodes, Voters: min(nodes, 3), Settings: resolved, FirstAdmin: t.user.asFirstAdmin(), Without: t.without})
	}
	if err != nil {
		assert.Failf("a subject's cluster is valid: %v", err)
	}
	t.World().Tracef("checker", "a cluster of %d starts, for a test without faults: %v", nodes, t.settings)
	t.World().Network().Latency = 100 * time.Microsecond
	for _, n := range t.cluster.Nodes {
		n.DiskTime, n.TurnTime = 20*time.Microsecond, 10*time.Microsecond
		if racks {
			n.Settings.Rack = "rack-" + strconv.Itoa(int(n.ID))
		}
		t.startNode(n)
	}
	if t.settle(); t.guest.name != "" {
		t.anyConn().mustSucceed(&kmsg.AlterUserSCRAMCredentialsRequest{Upsertions: []kmsg.AlterUserSCRAMCredentialsRequestUpsertion{t.guest.upsertion()}})
	}
}

func (t *tester) startNode(n *cluster.Node) {
	t.audit.nodeStarts(int32(n.ID))
	n.Start(cluster.Hooks{OnExit: func(err error) {
		if err != nil {
			t.report(PromiseExact, "node %d exits: %v", n.ID, err)
		}
		t.World().After(0, n.Crash)
	}})
}

// stopNode shuts a node down gracefully.
func (t *tester) stopNode(n *cluster.Node) {
	t.World().Tracef("checker", "node %d is told to stop", n.ID)
	t.audit.causes[downtime] = true
	n.Do(func() { n.Broker().Shutdown() })
	t.await("node "+n.Name()+" has not stopped", settleTime, func() bool { return !n.Up() })
	t.closeConns()
}

// restart stops one node gracefully, or kills them all, or cuts their power. Nothing acknowledged may be lost.
func (t *tester) restart() {
	if t.chance(3) {
		n := oneOf(t, t.cluster.Nodes...)
		t.stopNode(n)
		t.startNode(n)
	} else {
		t.killAll(!t.chance(4))
	}
	t.settle()
}

// killAll ends every process, and starts it again.
func (t *tester) killAll(cutPower bool) {
	t.World().Tracef("checker", "all nodes are killed (with a power cut: %t)", cutPower)
	for _, n := range t.cluster.Nodes {
		if cutPower {
			n.PowerOff()
		} else {
			n.Crash()
		}
	}
	t.closeConns()
	for _, n := range t.cluster.Nodes {
		t.startNode(n)
	}
}

// await polls, ever less often, until done reports true.
func (t *tester) await(complaint string, limit time.Duration, done func() bool) {
	for start := t.Now(); !done(); t.Sleep(min(time.Millisecond+(t.Now()-start)/4, 50*time.Millisecond)) {
		if t.Now()-start > limit {
			t.fail(PromisePrompt, "after %v, %s", limit, complaint)
		}
	}
}

// settle waits until the nodes that run have the same metadata, and nothing is left for them to do about it.
func (t *tester) settle() {
	t.await("the cluster has not settled", settleTime, func() bool {
		var applied uint64
		for _, n := range t.cluster.Nodes {
			if !n.Up() {
				continue
			}
			view := n.View()
			if !n.Ready() || applied != 0 && view.Applied != applied || view.Controller == ids.NoNode || !t.hasSettled(n.ID, &view) {
				return false
			}
			applied = view.Applied
		}
		return true
	})
}

func (t *tester) hasSettled(self ids.Node, view *core.View) bool {
	for _, n := range t.cluster.Nodes {
		if known := view.Image.Node(n.ID); n.Up() != (known != nil && !known.Fenced) || n.Up() && known.InControlledShutdown {
			return false
		}
	}
	for _, topic := range view.Image.Topics() {
		for i, p := range topic.Partitions {
			running := slices.DeleteFunc(slices.Clone(p.Replicas), func(n ids.Node) bool { return !t.cluster.Node(n).Up() })
			if len(running) > 0 && (p.Leader == ids.NoNode || len(p.ISR) != len(running)) || p.Reassignment != nil && len(running) == len(p.Replicas) {
				return false
			}
			if slices.Contains(p.Replicas, self) && p.Leader != ids.NoNode && !slices.ContainsFunc(view.Replicas, func(r replica.View) bool {
				return r.Partition == ids.Partition{Topic: topic.ID, Index: int32(i)} && r.Ready && r.LeaderEpoch == p.LeaderEpoch &&
					r.Leading == (p.Leader == self) && r.HighWatermark == r.LogEndOffset
			}) {
				return false
			}
		}
	}
	return true
}

// image is the metadata of a settled cluster.
func (t *tester) image() *meta.Image { return t.node(t.running()[0]).View().Image }

func (t *tester) node(id int32) *cluster.Node { return t.cluster.Node(ids.Node(id)) }

// running lists the nodes that are up.
func (t *tester) running() (nodes []int32) {
	for _, n := range t.cluster.Nodes {
		if n.Up() {
			nodes = append(nodes, int32(n.ID))
		}
	}
	return nodes
}

func (t *tester) endpoint(node int32, kind env.Port) (host string, port int32) {
	host, text, _ := net.SplitHostPort(t.node(node).Address(kind))
	number, _ := strconv.ParseInt(text, 10, 32)
	return host, int32(number)
}

// whileOneLags has change made through one node, and returns the node that is to be asked about it next.
// If there are several, that is another, which gets its messages late and so has to catch up.
func (t *tester) whileOneLags(change func(through *conn)) (lagging int32) {
	nodes := shuffled(t, t.running())
	if lagging = nodes[len(nodes)-1]; len(nodes) == 1 || t.node(lagging).View().Controller == ids.Node(lagging) {
		change(t.conn(lagging))
		return lagging
	}
	delay := func(d time.Duration) {
		for _, other := range nodes[:len(nodes)-1] {
			t.World().Network().Delay(cluster.HostName(other), cluster.HostName(lagging), d)
		}
	}
	delay(Prompt / 8)
	change(t.conn(nodes[0]))
	delay(0)
	return lagging
}

// createTopic makes a topic whose partitions all have those replicas, and returns its id.
func (t *tester) createTopic(name string, partitions int, replicas []int32, configs map[string]string) [16]byte {
	topic := kmsg.CreateTopicsRequestTopic{Topic: name, NumPartitions: -1, ReplicationFactor: -1}
	for i := range partitions {
		topic.ReplicaAssignment = append(topic.ReplicaAssignment, kmsg.CreateTopicsRequestTopicReplicaAssignment{Partition: int32(i), Replicas: replicas})
	}
	for _, config := range sortedKeys(configs) {
		topic.Configs = append(topic.Configs, kmsg.CreateTopicsRequestTopicConfig{Name: config, Value: new(configs[config])})
	}
	t.anyConn().mustSucceed(&kmsg.CreateTopicsRequest{Version: 4, Topics: []kmsg.CreateTopicsRequestTopic{topic}})
	t.settle()
	return t.image().Topic(name).ID
}

// setLogConfig sets one config of [logTopic], on every node by the time it returns.
func (t *tester) setLogConfig(name string, value int64) {
	t.anyConn().mustSucceed(&kmsg.IncrementalAlterConfigsRequest{Resources: []kmsg.IncrementalAlterConfigsRequestResource{{
		ResourceType: kmsg.ConfigResourceTypeTopic, ResourceName: logTopic,
		Configs: []kmsg.IncrementalAlterConfigsRequestResourceConfig{{Name: name, Value: new(strconv.FormatInt(value, 10))}},
	}}})
	t.settle()
}

// coordinator returns a connection to the coordinator of all groups (kind 0) or transactions (kind 1).
func (t *tester) coordinator(kind int8) *conn {
	request := &kmsg.FindCoordinatorRequest{Version: 3, CoordinatorType: kind, CoordinatorKey: "any"}
	t.anyConn().ask(request) // The first request makes the internal topic.
	t.settle()
	t.Sleep(Prompt) // for the coordinator to load
	return t.conn(t.anyConn().mustSucceed(request).(*kmsg.FindCoordinatorResponse).NodeID)
}

// whileHolding holds back one kind of message between a node and all others, both ways, and lets the cluster settle afterwards.
func (t *tester) whileHolding(node int32, kinds cluster.MessageKinds, do func()) {
	var releases []func()
	t.audit.causes[downtime] = true
	for _, other := range t.running() {
		a, b := cluster.HostName(node), cluster.HostName(other)
		releases = append(releases, t.cluster.HoldMessages(a, b, kinds), t.cluster.HoldMessages(b, a, kinds))
	}
	do()
	for _, release := range releases {
		release()
	}
	t.Sleep(retransmissionTime)
	t.settle()
}
