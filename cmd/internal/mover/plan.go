package mover

import (
	"cmp"
	"fmt"
	"slices"

	"quipu/cmd/internal/client"
)

// Reassignment is one partition's change of assignment.
type Reassignment struct {
	Topic     string  `json:"topic"`
	Partition int32   `json:"partition"`
	From      []int32 `json:"from"`
	To        []int32 `json:"to"`
	// Bytes is about how much has to be copied.
	Bytes int64 `json:"bytes"`
}

// Balance plans to empty the nodes that are draining, to spread each partition over
// the racks, and then to even out replicas, bytes and leaders. Nodes that are down keep
// what they have, and get nothing.
func Balance(c *Cluster) ([]Reassignment, error) {
	p := newPlan(c, func(n *Node) bool { return n.Draining })
	if err := p.evacuate(); err != nil {
		return nil, err
	}
	p.spreadOverRacks()
	for changed := true; changed; {
		changed = p.evenOut(&p.replicas, p.moveReplica) || p.evenOutBytes() || p.evenOut(&p.leaders, p.promote)
	}
	return p.reassignments(), nil
}

// Drain plans to take every replica off one node, and moves nothing else.
func Drain(c *Cluster, id int32) ([]Reassignment, error) {
	if _, err := c.Node(id); err != nil {
		return nil, err
	}
	p := newPlan(c, func(n *Node) bool { return n.ID == id })
	if err := p.evacuate(); err != nil {
		return nil, err
	}
	return p.reassignments(), nil
}

// plan is an assignment that is being improved.
type plan struct {
	// open nodes may be given replicas, and leaving ones are to lose all of theirs.
	open, leaving     []int32
	racks             map[int32]string
	topics            [][]*plannedPartition
	replicas, leaders tally
	// held has each node's partitions, and bytes the sum of their sizes.
	held  map[int32]map[*plannedPartition]bool
	bytes map[int32]int64
}

// plannedPartition is one partition, and the nodes that it is to have.
type plannedPartition struct {
	*Partition
	nodes []int32
	bytes int64
}

// tally counts something for each node: in the whole cluster, and in each topic.
type tally struct {
	all     map[int32]int
	inTopic map[string]map[int32]int
}

func (t *tally) add(topic string, node int32, step int) {
	if t.all == nil {
		t.all, t.inTopic = map[int32]int{}, map[string]map[int32]int{}
	}
	if t.inTopic[topic] == nil {
		t.inTopic[topic] = map[int32]int{}
	}
	t.all[node] += step
	t.inTopic[topic][node] += step
}

// compare orders nodes by what they have of the topic, whose partitions carry like
// traffic, and then by what they have in all.
func (t *tally) compare(topic string, a, b int32) int {
	return cmp.Or(t.inTopic[topic][a]-t.inTopic[topic][b], t.all[a]-t.all[b])
}

// uneven reports whether passing one from a node to another would make things more even.
func (t *tally) uneven(topic string, from, to int32) bool {
	gap := t.inTopic[topic][from] - t.inTopic[topic][to]
	return gap > 1 || gap == 1 && t.all[from]-t.all[to] > 1
}

func newPlan(c *Cluster, leaves func(*Node) bool) *plan {
	p := &plan{racks: map[int32]string{}, held: map[int32]map[*plannedPartition]bool{}, bytes: map[int32]int64{}}
	for _, node := range c.Nodes {
		if p.racks[node.ID] = node.Rack; leaves(node) {
			p.leaving = append(p.leaving, node.ID)
		} else if node.Up && !node.Draining {
			p.open = append(p.open, node.ID)
		}
	}
	for i, partition := range c.Partitions {
		if i == 0 || partition.Topic != c.Partitions[i-1].Topic {
			p.topics = append(p.topics, nil)
		}
		s := &plannedPartition{Partition: partition, nodes: slices.Clone(partition.Target), bytes: c.size(partition.Name)}
		p.topics[len(p.topics)-1] = append(p.topics[len(p.topics)-1], s)
		p.count(s, 1)
	}
	return p
}

func (p *plan) count(s *plannedPartition, step int) {
	p.leaders.add(s.Topic, s.nodes[0], step)
	for _, node := range s.nodes {
		p.replicas.add(s.Topic, node, step)
		p.bytes[node] += int64(step) * s.bytes
		if p.held[node] == nil {
			p.held[node] = map[*plannedPartition]bool{}
		}
		p.held[node][s] = step > 0
	}
}

func (p *plan) replace(s *plannedPartition, from, to int32) {
	p.count(s, -1)
	s.nodes[slices.Index(s.nodes, from)] = to
	p.count(s, 1)
}

// replicasInRack counts the replicas in a node's rack, besides the one that it would
// replace. A node with no rack shares it with nobody.
func (p *plan) replicasInRack(s *plannedPartition, replaced, node int32) (count int) {
	for _, other := range s.nodes {
		if other != replaced && p.racks[node] != "" && p.racks[other] == p.racks[node] {
			count++
		}
	}
	return count
}

// successor finds the best node to take over a replica.
func (p *plan) successor(s *plannedPartition, from int32) (int32, bool) {
	candidates := without(p.open, s.nodes)
	if len(candidates) == 0 {
		return 0, false
	}
	return slices.MinFunc(candidates, func(a, b int32) int {
		return cmp.Or(p.replicasInRack(s, from, a)-p.replicasInRack(s, from, b), p.replicas.compare(s.Topic, a, b), cmp.Compare(p.bytes[a], p.bytes[b]))
	}), true
}

// adviseFewerReplicas gives the other way to drain a node whose replica no other can take.
func (p *plan) adviseFewerReplicas(s *plannedPartition) string {
	if len(p.open) == 0 {
		return ""
	}
	return fmt.Sprintf(", or once this one is down, keep fewer copies with `quipu topic alter %s --replication-factor %d`", client.Safe(s.Topic), len(p.open))
}

func (p *plan) evacuate() error {
	for _, s := range slices.Concat(p.topics...) {
		led := s.nodes[0]
		for _, from := range without(s.nodes, without(s.nodes, p.leaving)) {
			to, ok := p.successor(s, from)
			if !ok {
				return fmt.Errorf("partition %d of %s has %s, and no other running node can take the one on node %d: add a node first%s",
					s.Index, client.Safe(s.Topic), client.Count(len(s.nodes), "replica"), from, p.adviseFewerReplicas(s))
			}
			p.replace(s, from, to)
		}
		if s.nodes[0] != led {
			p.promote(s, s.nodes[0], slices.MinFunc(without(s.nodes, without(s.nodes, p.open)), func(a, b int32) int { return p.leaders.compare(s.Topic, a, b) }))
		}
	}
	return nil
}

func (p *plan) spreadOverRacks() {
	for _, s := range slices.Concat(p.topics...) {
		for _, from := range slices.Backward(slices.Clone(s.nodes)) {
			if to, ok := p.successor(s, from); ok && slices.Contains(p.open, from) && p.replicasInRack(s, from, to) < p.replicasInRack(s, from, from) {
				p.replace(s, from, to)
			}
		}
	}
}

// evenOut offers each partition to pass, wherever one node has too much and another
// too little. It reports whether anything changed.
func (p *plan) evenOut(t *tally, pass func(s *plannedPartition, from, to int32) bool) (changed bool) {
	for _, slots := range p.topics {
		for _, s := range slots {
			// From the node that has most to the one that has least, so that a replica moves once.
			ranked := slices.SortedStableFunc(slices.Values(p.open), func(a, b int32) int { return t.compare(s.Topic, a, b) })
			for _, from := range slices.Backward(ranked) {
				if slices.Contains(s.nodes, from) && slices.ContainsFunc(ranked, func(to int32) bool { return t.uneven(s.Topic, from, to) && pass(s, from, to) }) {
					changed = true
					break
				}
			}
		}
	}
	return changed
}

// canMove reports whether a replica can go to a node: that has none of the partition, and no more replicas end up in one rack.
func (p *plan) canMove(s *plannedPartition, from, to int32) bool {
	return !slices.Contains(s.nodes, to) && p.replicasInRack(s, from, to) <= p.replicasInRack(s, from, from)
}

func (p *plan) moveReplica(s *plannedPartition, from, to int32) bool {
	if !p.canMove(s, from, to) {
		return false
	}
	p.replace(s, from, to)
	return true
}

// promote makes another replica the preferred leader, which copies nothing.
func (p *plan) promote(s *plannedPartition, from, to int32) bool {
	i := slices.Index(s.nodes, to)
	if s.nodes[0] != from || i < 0 {
		return false
	}
	p.count(s, -1)
	s.nodes[0], s.nodes[i] = to, from
	p.count(s, 1)
	return true
}

func (p *plan) reassignments() (reassignments []Reassignment) {
	for _, s := range slices.Concat(p.topics...) {
		if !slices.Equal(s.nodes, s.Target) {
			copies := int64(len(without(s.nodes, s.Replicas)))
			reassignments = append(reassignments, Reassignment{Topic: s.Topic, Partition: s.Index, From: s.Target, To: s.nodes, Bytes: copies * s.bytes})
		}
	}
	return reassignments
}
