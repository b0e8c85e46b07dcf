package elections_test

import (
	"slices"
	"testing"
	"time"

	"quipu/core/base/ids"
	"quipu/invariants"
	"quipu/invariants/elections"
	"quipu/invariants/replicas"
	"quipu/invariants/terms"
)

type nodes = []ids.Node

// cluster is four nodes, and a partition on three of them that node 1 leads. A test changes next and p, and applies that.
type cluster struct {
	*elections.Checker
	now        time.Duration
	last, next replicas.Metadata
	p          replicas.PartitionState
	first      *invariants.Violation
}

func newCluster() *cluster {
	c := &cluster{Checker: elections.NewChecker(terms.New(map[string]string{"replica.stale.time.ms": "1000"}, 3))}
	c.next.Nodes = []replicas.NodeState{{ID: 1, Epoch: 1}, {ID: 2, Epoch: 2}, {ID: 3, Epoch: 3}, {ID: 4, Epoch: 4}}
	c.p = replicas.PartitionState{
		Name: "t-0", Replicas: nodes{1, 2, 3}, ISR: nodes{1, 2, 3}, Leader: 1, AppliedMinISR: 2, TopicConfig: replicas.TopicConfig{MinISR: 2, GreatestMinISR: 2},
	}
	c.apply(nil)
	return c
}

func (c *cluster) apply(record *elections.Record) {
	c.p.PartitionEpoch++
	c.next.Applied++
	c.next.Partitions = []replicas.PartitionState{c.p}
	if v := c.Check(c.now, &c.last, &c.next, record); c.first == nil {
		c.first = v
	}
	c.last = c.next
	c.next.Nodes = slices.Clone(c.next.Nodes)
}

func (c *cluster) fence(node, leader ids.Node, isr, eligible nodes) {
	c.next.Nodes[node-1].Fenced, c.p.Leader, c.p.ISR, c.p.Eligible = true, leader, isr, eligible
	c.apply(&elections.Record{Kind: elections.FenceBroker, Node: node, Epoch: ids.BrokerEpoch(node)})
}

// alter makes the ISR what node 1 proposed so many partition epochs ago.
func (c *cluster) alter(age ids.PartitionEpoch, isr ...ids.Node) {
	proposal := elections.Proposal{PartitionEpoch: c.p.PartitionEpoch - age, ISR: map[ids.Node]ids.BrokerEpoch{}, Successor: ids.NoNode}
	for _, node := range isr {
		proposal.ISR[node] = ids.BrokerEpoch(node)
	}
	c.p.ISR = isr
	c.apply(&elections.Record{Kind: elections.AlterPartition, Node: 1, Epoch: 1, Proposals: []elections.Proposal{proposal}})
}

func (c *cluster) markStaleAfter(d time.Duration, epochs ids.LeaderEpoch) {
	c.alter(0, 1, 2)
	c.now, c.p.Stale, c.p.LeaderEpoch = d, nodes{3}, epochs
	c.apply(&elections.Record{Kind: elections.MarkStale, Node: ids.NoNode})
}

func TestEachRuleCanBeSeenBroken(t *testing.T) {
	other := &elections.Record{Kind: elections.Other, Node: ids.NoNode}
	for name, s := range map[string]struct {
		breaks string
		run    func(*cluster)
	}{
		"the next in the ISR leads":    {"", func(c *cluster) { c.fence(1, 2, nodes{2, 3}, nil) }},
		"the last leads":               {elections.PromiseLeader, func(c *cluster) { c.fence(1, 3, nodes{2, 3}, nil) }},
		"nobody leads":                 {elections.PromiseLeader, func(c *cluster) { c.fence(1, ids.NoNode, nodes{2, 3}, nil) }},
		"a sound leader is deposed":    {elections.PromiseLeader, func(c *cluster) { c.fence(3, 2, nodes{1, 2}, nil) }},
		"a fenced node stays":          {elections.PromiseISR, func(c *cluster) { c.fence(3, 1, nodes{1, 2, 3}, nil) }},
		"an ISR shrinks and expands":   {"", func(c *cluster) { c.alter(0, 1, 2); c.alter(0, 1, 2, 3) }},
		"an old proposal shrinks it":   {elections.PromiseISR, func(c *cluster) { c.alter(1, 1, 2) }},
		"an old proposal expands it":   {elections.PromiseISR, func(c *cluster) { c.alter(0, 1, 2); c.alter(1, 1, 2, 3) }},
		"the last to go is eligible":   {"", func(c *cluster) { c.alter(0, 1, 2); c.fence(2, 1, nodes{1}, nodes{2}) }},
		"it is forgotten":              {elections.PromiseEligible, func(c *cluster) { c.alter(0, 1, 2); c.fence(2, 1, nodes{1}, nil) }},
		"one is eligible too soon":     {elections.PromiseEligible, func(c *cluster) { c.fence(3, 1, nodes{1, 2}, nodes{3}) }},
		"a replica becomes stale":      {"", func(c *cluster) { c.markStaleAfter(time.Second, 1) }},
		"too early":                    {elections.PromiseStale, func(c *cluster) { c.markStaleAfter(time.Second-1, 1) }},
		"in the same leader epoch":     {elections.PromiseEpochs, func(c *cluster) { c.markStaleAfter(time.Second, 0) }},
		"the minimum is no majority":   {elections.PromiseSettings, func(c *cluster) { c.p.AppliedMinISR = 1; c.apply(nil) }},
		"a node is fenced for nothing": {elections.PromiseFencing, func(c *cluster) { c.next.Nodes[3].Fenced = true; c.apply(other) }},
		"a move ends too early": {elections.PromiseMove, func(c *cluster) {
			c.p.Replicas, c.p.ISR, c.p.LeaderEpoch = nodes{1, 2, 4}, nodes{1, 2}, 1
			c.apply(other)
		}},
		"one node leads all of a topic": {elections.PromisePlacement, func(c *cluster) {
			c.next.Partitions = []replicas.PartitionState{c.p, c.p}
			c.first = c.Check(0, &c.last, &c.next, &elections.Record{Kind: elections.CreateTopic, Node: ids.NoNode})
		}},
	} {
		c := newCluster()
		if s.run(c); (c.first == nil) != (s.breaks == "") || c.first != nil && c.first.Promise != s.breaks {
			t.Errorf("%s: want %q broken, got %v", name, s.breaks, c.first)
		}
	}
}
