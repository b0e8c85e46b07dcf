package image

import (
	"cmp"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"

	"quipu/core/ids"
	"quipu/core/refusal"
)

// load counts, for each node, its replicas and how many of them come first in
// their assignment, and so lead when all is well.
type load struct{ replicas, leaders map[ids.Node]int }

func newLoad() load { return load{replicas: map[ids.Node]int{}, leaders: map[ids.Node]int{}} }

func (l load) add(replicas []ids.Node, step int) {
	l.leaders[replicas[0]] += step
	for _, node := range replicas {
		l.replicas[node] += step
	}
}

// hosts lists the nodes that can be given replicas. A voter counts before it has
// registered, so that a cluster which lost one at its very start is still whole.
func hosts(im *Image) []ids.Node {
	nodes := slices.Clone(im.Voters)
	for _, node := range im.NodeList {
		nodes = append(nodes, node.ID)
	}
	slices.Sort(nodes)
	return slices.Compact(nodes)
}

func checkAssignment(im *Image, assignment [][]ids.Node, factor int) error {
	known := hosts(im)
	for _, replicas := range assignment {
		if len(replicas) != factor {
			return refusal.New(kerr.InvalidReplicaAssignment, "every partition needs the same number of replicas, but there are %d and %d", factor, len(replicas))
		}
		for i, node := range replicas {
			if !slices.Contains(known, node) {
				return refusal.New(kerr.InvalidReplicaAssignment, "the cluster has no node %d", node)
			}
			if slices.Contains(replicas[:i], node) {
				return refusal.New(kerr.InvalidReplicaAssignment, "node %d is named twice for one partition", node)
			}
		}
		if !slices.ContainsFunc(replicas, func(n ids.Node) bool { return im.Node(n).Available() }) {
			return refusal.New(kerr.InvalidReplicaAssignment, "a partition needs a replica on a running node, and %v has none", replicas)
		}
	}
	return nil
}

// host is a node's tally while partitions are placed.
type host struct {
	node     ids.Node
	position int
	away     int // 1 if the node is not available, so that it sorts last
	// The counts in this topic come first, since its partitions carry like
	// traffic. Those in the cluster break ties, which evens out small topics.
	topicLeaders, leaders, topicReplicas, replicas int
}

func (h *host) take() { h.topicReplicas, h.replicas = h.topicReplicas+1, h.replicas+1 }

// place chooses the replicas of new partitions: first every leader, and then
// the followers, each time on the node that has least.
func place(im *Image, topic *Topic, count, factor int) ([][]ids.Node, error) {
	all := tally(im, topic)
	switch {
	case factor < 1:
		return nil, refusal.New(kerr.InvalidReplicationFactor, "the replication factor must be at least 1, not %d", factor)
	case factor > len(all):
		return nil, refusal.New(kerr.InvalidReplicationFactor, "a replication factor of %d needs as many nodes, and the cluster has %d", factor, len(all))
	case !slices.ContainsFunc(all, func(h *host) bool { return h.away == 0 }):
		return nil, refusal.New(kerr.InvalidReplicationFactor, "no node is running")
	}
	leaders, turns := make([]*host, count), make([]int, count)
	for i := range leaders {
		leader := slices.MinFunc(all, func(a, b *host) int {
			return cmp.Or(a.away-b.away, a.topicLeaders-b.topicLeaders, a.leaders-b.leaders, a.replicas-b.replicas)
		})
		leaders[i], turns[i] = leader, leader.leaders
		leader.topicLeaders, leader.leaders = leader.topicLeaders+1, leader.leaders+1
		leader.take()
	}
	assignment := make([][]ids.Node, count)
	for i, leader := range leaders {
		assignment[i] = withFollowers(all, leader, turns[i], factor)
	}
	return assignment, nil
}

// withFollowers lists a leader and its followers. The other nodes stand in a
// ring that turns by one for each partition of this leader. It breaks ties and
// orders the followers, so that a failed node's work falls on all the others.
func withFollowers(all []*host, leader *host, turn, factor int) []ids.Node {
	ring := slices.Concat(all[leader.position+1:], all[:leader.position])
	if len(ring) > 0 {
		ring = slices.Concat(ring[turn%len(ring):], ring[:turn%len(ring)])
	}
	chosen := slices.SortedStableFunc(slices.Values(ring), func(a, b *host) int {
		return cmp.Or(a.away-b.away, a.topicReplicas-b.topicReplicas, a.replicas-b.replicas)
	})[:factor-1]
	replicas := append(make([]ids.Node, 0, factor), leader.node)
	for _, follower := range ring {
		if slices.Contains(chosen, follower) {
			follower.take()
			replicas = append(replicas, follower.node)
		}
	}
	return replicas
}

func tally(im *Image, topic *Topic) []*host {
	own := newLoad()
	for _, p := range topic.Partitions {
		own.add(p.Replicas, 1)
	}
	var all []*host
	for position, node := range hosts(im) {
		h := &host{
			node: node, position: position,
			topicLeaders: own.leaders[node], leaders: im.load.leaders[node],
			topicReplicas: own.replicas[node], replicas: im.load.replicas[node],
		}
		if !im.Node(node).Available() {
			h.away = 1
		}
		all = append(all, h)
	}
	return all
}
