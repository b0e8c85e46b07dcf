package mover

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"quipu/cmd/internal/client"
)

// noNode stands where a replica is added, and replaces none.
const noNode = -1

// Resize plans to give each partition of a topic that many replicas. It keeps all the replicas that it can.
//
// New replicas get their share of the leaders. That also tells producers of the new nodes: one that knew only a
// topic's first node would otherwise not ask for metadata for minutes, and have nobody to ask if that node died.
func Resize(c *Cluster, topic string, factor int) ([]Reassignment, error) {
	p := newPlan(c, func(*Node) bool { return false })
	p.topics = slices.DeleteFunc(p.topics, func(partitions []*plannedPartition) bool { return partitions[0].Topic != topic })
	grows := false
	for _, s := range slices.Concat(p.topics...) {
		for grows = grows || len(s.nodes) < factor; len(s.nodes) != factor; {
			nodes := slices.Clone(s.nodes)
			if len(nodes) > factor {
				nodes = without(nodes, []int32{p.leastNeeded(s)})
			} else if added, ok := p.successor(s, noNode); ok {
				nodes = append(nodes, added)
			} else {
				return nil, fmt.Errorf("a replication factor of %d needs as many nodes, and topic %s can have only %d: "+
					"a node that is down or being drained takes no replica", factor, client.Safe(topic), len(nodes))
			}
			p.count(s, -1)
			s.nodes = nodes
			p.count(s, 1)
		}
	}
	for changed := grows; changed; {
		changed = p.evenOut(&p.leaders, p.promote)
	}
	return p.reassignments(), nil
}

// CheckResize says why [Session.Resize] would be refused now, if it would. It changes nothing.
func CheckResize(ctx context.Context, kafka *kgo.Client, topic string, factor int) error {
	c, err := DescribeWithReassignments(ctx, kafka)
	if err == nil {
		_, err = Resize(c, topic, factor)
	}
	if err != nil {
		return err
	}
	// A request that moves nothing still shows whether the user may move replicas.
	return reassignmentError((&kmsg.AlterPartitionAssignmentsRequest{TimeoutMillis: int32(nodeTimeout.Milliseconds())}).RequestWith(ctx, kafka))
}

// leastNeeded finds the replica that a partition can best do without: one that is out of sync or on its way out,
// one that shares a rack, not the leader, and then that of the node which has most.
func (p *plan) leastNeeded(s *plannedPartition) int32 {
	is := func(condition bool) int {
		if condition {
			return 1
		}
		return 0
	}
	return slices.MaxFunc(s.nodes, func(a, b int32) int {
		return cmp.Or(
			is(slices.Contains(s.ISR, b))-is(slices.Contains(s.ISR, a)),
			is(slices.Contains(p.open, b))-is(slices.Contains(p.open, a)),
			p.replicasInRack(s, a, a)-p.replicasInRack(s, b, b),
			is(b == s.nodes[0])-is(a == s.nodes[0]),
			p.replicas.compare(s.Topic, a, b),
		)
	})
}
