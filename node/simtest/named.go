package simtest

import (
	"fmt"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"quipu/core/base/ids"
	"quipu/core/cluster/meta"
	"quipu/sim/cluster"
	"quipu/sim/world"
)

// LoseReply loses the next reply without an error to a request of an API, such as "Produce", "OffsetCommit"
// or "EndTxn", and resets its connection. The request has counted. Each call loses one more.
func (c *Cluster) LoseReply(api string) {
	c.t.Helper()
	c.loseNext(c.faults.repliesToLose, api)
}

// LoseRequest loses the next request of an API before it reaches its node, and resets its connection.
func (c *Cluster) LoseRequest(api string) {
	c.t.Helper()
	c.loseNext(c.faults.requestsToLose, api)
}

func (c *Cluster) loseNext(counts map[int16]int, api string) {
	c.t.Helper()
	c.do(func(*world.Task) error {
		for key := range int16(kmsg.MaxKey + 1) {
			if kmsg.RequestForKey(key) != nil && strings.EqualFold(kmsg.NameForKey(key), api) {
				counts[key]++
				return nil
			}
		}
		return fmt.Errorf(`no API is named %q: use Kafka's name for it, such as "Produce", "OffsetCommit" or "EndTxn"`, api)
	})
}

// MoveLeader crashes a partition's leader, and returns when another node leads and the old one is restarting.
func (c *Cluster) MoveLeader(topic string, partition int32) {
	c.t.Helper()
	c.doWithNodes(func(task *world.Task) error {
		return c.nodes.moveLeader(task, topic, partition, fmt.Sprintf("the leader of %s-%d", topic, partition))
	})
}

// MoveCoordinator is [Cluster.MoveLeader] for a group's coordinator.
func (c *Cluster) MoveCoordinator(group string) {
	c.t.Helper()
	c.moveCoordinator(meta.OffsetsTopic, "group", group)
}

// MoveTransactionCoordinator is [Cluster.MoveLeader] for the coordinator of a transactional id.
func (c *Cluster) MoveTransactionCoordinator(id string) {
	c.t.Helper()
	c.moveCoordinator(meta.TransactionsTopic, "transactional id", id)
}

func (c *Cluster) moveCoordinator(topic, noun, key string) {
	c.t.Helper()
	c.doWithNodes(func(task *world.Task) error {
		waitUntil(task, time.Minute, func() bool { return c.nodes.topic(topic) != nil })
		partition, ok := c.nodes.coordinatorPartition(topic, key)
		if !ok {
			return fmt.Errorf("%s %q has no coordinator yet: have a client use it first", noun, key)
		}
		return c.nodes.moveLeader(task, topic, partition, fmt.Sprintf("the coordinator of %s %q", noun, key))
	})
}

// CutOffMember keeps a group's oldest member from its coordinator until its session has ended, and returns
// at once. The member's heartbeats and commits go unanswered, while it can still fetch and produce.
func (c *Cluster) CutOffMember(group string) {
	c.t.Helper()
	c.do(func(task *world.Task) error {
		groups := c.faults.groups
		_, members, err := groups.awaitMembers(task, group)
		if err == nil {
			groups.beginCutOff(members[0], "")
			c.faults.start(func(task *world.Task, healed func() bool) { groups.endCutOff(task, members[0], healed) })
		}
		return err
	})
}

// Rebalance has another member join a group, and returns as the rebalance begins. That member takes
// its share of the partitions, processes nothing, and leaves after 6 to 15 seconds.
func (c *Cluster) Rebalance(group string) {
	c.t.Helper()
	c.do(func(task *world.Task) error {
		groups := c.faults.groups
		g, _, err := groups.awaitMembers(task, group)
		if err != nil {
			return err
		}
		before, _ := groups.describe(task, g)
		c.faults.start(func(task *world.Task, healed func() bool) {
			groups.joinAndLeave(task, g, task.World().Rand("rebalances"), healed)
		})
		waitUntil(task, askTimeout, func() bool {
			now, _ := groups.describe(task, g)
			return len(now) > len(before)
		})
		return nil
	})
}

// Kill ends a node as `kill -9` would, until Restart or Heal.
func (c *Cluster) Kill(id int32) {
	c.t.Helper()
	c.doWithNode(id, func(_ *world.Task, node *cluster.Node) { c.nodes.kill(node, "") })
}

// Stop ends a node as SIGTERM would, once it has handed over what it leads, until Restart or Heal.
func (c *Cluster) Stop(id int32) {
	c.t.Helper()
	c.doWithNode(id, func(task *world.Task, node *cluster.Node) { c.nodes.stop(task, node, "") })
}

// Isolate cuts a node off from the other nodes until Heal. Clients still reach it.
func (c *Cluster) Isolate(id int32) {
	c.t.Helper()
	c.doWithNode(id, func(_ *world.Task, node *cluster.Node) { c.nodes.isolate(node, "") })
}

// Restart starts a node again, and kills it first if it is running. It returns when the node
// serves, or at once if it cannot yet: while it is isolated, or most of the voters are down.
func (c *Cluster) Restart(id int32) {
	c.t.Helper()
	c.doWithNode(id, func(task *world.Task, node *cluster.Node) {
		c.nodes.kill(node, "")
		c.nodes.restart(node)
		if !c.nodes.isolated[node.ID] && c.nodes.requireMajority("") == nil {
			waitUntil(task, awaitTimeout, node.Ready)
		}
	})
}

func (c *Cluster) doWithNode(id int32, work func(*world.Task, *cluster.Node)) {
	c.t.Helper()
	c.doWithNodes(func(task *world.Task) error {
		if id < 1 || int(id) > len(c.nodes.Nodes) {
			return fmt.Errorf("there is no node %d; the ids are 1 to %d", id, len(c.nodes.Nodes))
		}
		work(task, c.nodes.Node(ids.Node(id)))
		return nil
	})
}
