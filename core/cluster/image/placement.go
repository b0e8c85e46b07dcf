package image

import (
	"cmp"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"

	"quipu/core/base/apierr"
	"quipu/core/base/ids"
)

// load counts each node's replicas, and how many of them are preferred leaders.
type load struct {
	replicas, leaders map[ids.Node]int
	// successors counts the assignments that begin with each pair of nodes: a preferred leader, and the replica
	// that takes over if it fails.
	successors map[[2]ids.Node]int
}

func newLoad() load {
	return load{replicas: map[ids.Node]int{}, leaders: map[ids.Node]int{}, successors: map[[2]ids.Node]int{}}
}

func (l load) add(replicas []ids.Node, step int) {
	l.leaders[replicas[0]] += step
	if len(replicas) > 1 {
		l.successors[[2]ids.Node(replicas)] += step
	}
	for _, node := range replicas {
		l.replicas[node] += step
	}
}

// assignableNodes lists the nodes that can be given replicas. A voter counts before it has registered, so that
// topics get their full replication factor even if one failed as the cluster was bootstrapped.
func assignableNodes(im *Image) []ids.Node {
	nodes := slices.Clone(im.Voters)
	for _, node := range im.NodeList {
		nodes = append(nodes, node.ID)
	}
	slices.Sort(nodes)
	return slices.Compact(nodes)
}

func checkAssignment(im *Image, assignment [][]ids.Node, factor int) error {
	known := assignableNodes(im)
	for _, replicas := range assignment {
		if len(replicas) != factor {
			return apierr.New(kerr.InvalidReplicaAssignment, "every partition needs the same number of replicas, but there are %d and %d", factor, len(replicas))
		}
		if err := checkReplicas(known, replicas); err != nil {
			return err
		}
		if !slices.ContainsFunc(replicas, func(n ids.Node) bool { return im.Node(n).Available() }) {
			return apierr.New(kerr.InvalidReplicaAssignment, "a partition needs a replica on a running node, and %v has none", replicas)
		}
	}
	return nil
}

func checkReplicas(known, replicas []ids.Node) error {
	for i, node := range replicas {
		if !slices.Contains(known, node) {
			return apierr.New(kerr.InvalidReplicaAssignment, "the cluster has no node %d", node)
		}
		if slices.Contains(replicas[:i], node) {
			return apierr.New(kerr.InvalidReplicaAssignment, "node %d is named twice for one partition", node)
		}
	}
	return nil
}

// A candidate's availability. Each kind is used only when those before it are too few.
const (
	available = iota
	cordoned
	unavailable
)

// candidate is a node and its counts while partitions are placed.
type candidate struct {
	node         ids.Node
	position     int
	availability int
	// sameRack are the other nodes in its rack. A node with no rack has none.
	sameRack []ids.Node
	// The counts in this topic come first, since its partitions carry like
	// traffic. Those in the cluster break ties, which evens out small topics.
	topicLeaders, leaders, topicReplicas, replicas int
	// successorOf counts, for the candidate at each position, the partitions that this one would take over from
	// it.
	successorOf []int
}

func (c *candidate) add(count int) {
	c.topicReplicas, c.replicas = c.topicReplicas+count, c.replicas+count
}

// isHeavierThan reports whether one of this candidate's followers would be better placed on the other. Where
// that would only swap their counts, the odd replica belongs on the node that leads more: the one that leads
// less will get the next leader, and a replica with it.
func (c *candidate) isHeavierThan(other *candidate) bool {
	return cmp.Or(c.topicReplicas-1-other.topicReplicas, c.replicas-1-other.replicas, other.leaders-c.leaders) > 0
}

// replicasInRack counts the replicas in the candidate's rack, other than itself and the one that is leaving.
func (c *candidate) replicasInRack(replicas []ids.Node, leaving ids.Node) (count int) {
	for _, node := range replicas {
		if node != leaving && slices.Contains(c.sameRack, node) {
			count++
		}
	}
	return count
}

// placeReplicas assigns the replicas of new partitions: first every leader, and then the followers. Each
// follower goes to the rack with the fewest replicas of that partition (KIP-36), and there to the least loaded
// node.
func placeReplicas(im *Image, topic *Topic, count, factor int) ([][]ids.Node, error) {
	all := placementCandidates(im, topic)
	switch {
	case factor < 1:
		return nil, apierr.New(kerr.InvalidReplicationFactor, "the replication factor must be at least 1, not %d", factor)
	case factor > len(all):
		return nil, apierr.New(kerr.InvalidReplicationFactor, "a replication factor of %d needs as many nodes, and the cluster has %d", factor, len(all))
	case !slices.ContainsFunc(all, func(c *candidate) bool { return c.availability != unavailable }):
		return nil, apierr.New(kerr.InvalidReplicationFactor, "no node is running")
	}
	// A small topic goes to the least loaded nodes. One that reaches all nodes takes its leaders from the most
	// loaded, so that later topics' leaders fall on nodes that have room.
	byWeight := func(a, b *candidate) int { return a.replicas - b.replicas }
	if count*factor >= len(all) {
		byWeight = func(a, b *candidate) int { return b.replicas - a.replicas }
	}
	leaders := make([]*candidate, count)
	for i := range leaders {
		leader := slices.MinFunc(all, func(a, b *candidate) int {
			return cmp.Or(a.availability-b.availability, a.topicLeaders-b.topicLeaders, a.leaders-b.leaders, byWeight(a, b))
		})
		leaders[i] = leader
		leader.topicLeaders, leader.leaders = leader.topicLeaders+1, leader.leaders+1
		leader.add(1)
	}
	assignment := make([][]ids.Node, count)
	for i, leader := range leaders {
		assignment[i] = chooseFollowers(all, leader, factor)
	}
	for moved := true; moved; {
		moved = rebalanceOneFollower(all, assignment)
	}
	return assignment, nil
}

// rebalanceOneFollower shifts one follower from a node that has too many to one that has too few, and reports
// whether it did. Choosing greedily can leave the last partitions with no good choice, since a leader cannot
// follow itself.
func rebalanceOneFollower(all []*candidate, assignment [][]ids.Node) bool {
	for _, from := range all {
		for _, to := range all {
			if from.availability != to.availability || !from.isHeavierThan(to) {
				continue
			}
			for _, replicas := range slices.Backward(assignment) {
				if i := slices.Index(replicas, from.node); i > 0 && !slices.Contains(replicas, to.node) &&
					to.replicasInRack(replicas, from.node) <= from.replicasInRack(replicas, from.node) {
					replicas[i] = to.node
					from.add(-1)
					to.add(1)
					return true
				}
			}
		}
	}
	return false
}

// chooseFollowers gives a partition's assignment, leader first. The first follower takes over if the leader
// fails, so that position rotates: a failed node's load should spread over all the others.
func chooseFollowers(all []*candidate, leader *candidate, factor int) []ids.Node {
	bySuccessions := func(a, b *candidate) int {
		return cmp.Or(a.availability-b.availability, a.successorOf[leader.position]-b.successorOf[leader.position])
	}
	others := slices.Concat(all[leader.position+1:], all[:leader.position])
	slices.SortStableFunc(others, func(a, b *candidate) int {
		return cmp.Or(a.availability-b.availability, a.topicReplicas-b.topicReplicas, a.replicas-b.replicas, bySuccessions(a, b))
	})
	followers := chooseAcrossRacks(leader, others, factor-1)
	slices.SortStableFunc(followers, bySuccessions)
	replicas := append(make([]ids.Node, 0, factor), leader.node)
	for i, follower := range followers {
		if i == 0 {
			follower.successorOf[leader.position]++
		}
		follower.add(1)
		replicas = append(replicas, follower.node)
	}
	return replicas
}

// chooseAcrossRacks takes candidates in order, but skips one whose rack has more replicas of the partition than
// a later one's.
func chooseAcrossRacks(leader *candidate, candidates []*candidate, count int) (chosen []*candidate) {
	for taken := []ids.Node{leader.node}; len(chosen) < count; {
		next := slices.MinFunc(candidates, func(a, b *candidate) int {
			return cmp.Or(a.availability-b.availability, a.replicasInRack(taken, ids.NoNode)-b.replicasInRack(taken, ids.NoNode))
		})
		chosen, taken = append(chosen, next), append(taken, next.node)
		candidates = slices.DeleteFunc(candidates, func(c *candidate) bool { return c == next })
	}
	return chosen
}

func nodesInSameRack(im *Image, id ids.Node) (nodes []ids.Node) {
	node := im.Node(id)
	for _, other := range im.NodeList {
		if node != nil && other != node && other.Rack != "" && other.Rack == node.Rack {
			nodes = append(nodes, other.ID)
		}
	}
	return nodes
}

func placementCandidates(im *Image, topic *Topic) []*candidate {
	own := newLoad()
	for _, p := range topic.Partitions {
		own.add(p.TargetReplicas(), 1)
	}
	var all []*candidate
	nodes := assignableNodes(im)
	for position, node := range nodes {
		c := &candidate{
			node: node, position: position, availability: available, sameRack: nodesInSameRack(im, node),
			topicLeaders: own.leaders[node], leaders: im.load.leaders[node],
			topicReplicas: own.replicas[node], replicas: im.load.replicas[node],
		}
		if !im.Node(node).Available() {
			c.availability = unavailable
		} else if im.Cordoned(node) {
			c.availability = cordoned
		}
		for _, leader := range nodes {
			c.successorOf = append(c.successorOf, im.load.successors[[2]ids.Node{leader, node}])
		}
		all = append(all, c)
	}
	return all
}
