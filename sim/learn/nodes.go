package learn

import (
	"slices"
	"strconv"
	"strings"

	"quipu/core/base/ids"
	"quipu/core/cluster/meta"
	"quipu/core/coordinator/runtime"
	"quipu/sim/client"
	"quipu/sim/cluster"
)

func nodeNames(nodes []ids.Node) (names []string) {
	for _, id := range nodes {
		names = append(names, cluster.HostName(id))
	}
	return names
}

func listNodes(nodes []ids.Node) string { return joinList(nodeNames(nodes), "and") }

// nodeSelector gives the nodes that a line means, at the moment when it is played.
type nodeSelector func(*player) []ids.Node

// The first three roles refer to the first partition of the scene's first topic. A follower is one
// that runs, and is neither stalled, paused nor isolated.
var roles = []string{"leader", "follower", "followers", "controller", "coordinator", "down", "all"}

// nodeList takes one or more of n1, n2... and of the roles.
func (w *lineArgs) nodeList() nodeSelector {
	var names []string
	for len(names) == 0 || w.more() {
		names = append(names, w.nodeName())
	}
	return func(p *player) (nodes []ids.Node) {
		for _, name := range names {
			nodes = append(nodes, p.mustResolve(name)...)
		}
		slices.Sort(nodes)
		return slices.Compact(nodes)
	}
}

// nodeName takes a node's name, a role, or coordinator:NAME.
func (w *lineArgs) nodeName() string {
	word := w.next("a node")
	w.mentionsController = w.mentionsController || word == "controller"
	id, err := strconv.Atoi(strings.TrimPrefix(word, "n"))
	if name, named := strings.CutPrefix(word, "coordinator:"); named {
		w.declared(name, aGroup, aProcessor, aWorker)
	} else if !slices.Contains(roles, word) && (err != nil || id < 1 || id > w.nodes || word != cluster.HostName(id)) {
		w.failf("the cluster has no node %.40q; write one from n1 to %s, or %s", word, cluster.HostName(w.nodes), joinList(roles, "or"))
	}
	return word
}

func (p *player) mustResolve(name string) []ids.Node {
	found := p.resolveNodeName(name)
	if len(found) == 0 {
		p.fail("no node is %q now", name)
	}
	return found
}

func (s *sceneState) resolveNodeName(name string) (nodes []ids.Node) {
	first := &partitionSnapshot{Partition: meta.Partition{Leader: ids.NoNode}}
	if len(s.topics) > 0 {
		first = s.snapshots[client.Partition{Topic: s.topics[0]}]
	}
	holder := ids.NoNode
	switch role, of, _ := strings.Cut(name, ":"); role {
	case "leader":
		holder = first.Leader
	case "controller":
		holder = s.controller()
	case "coordinator":
		holder = s.coordinator(of)
	}
	for _, n := range s.nodes {
		follows := n.ID != first.Leader && n.Up() && !s.suffers(n.ID, stalled, paused, isolated) && slices.Contains(first.Replicas, n.ID)
		switch {
		case name == n.Name(), n.ID == holder, name == "all", name == "followers" && follows, name == "down" && !n.Up():
			nodes = append(nodes, n.ID)
		case name == "follower" && follows:
			nodes = []ids.Node{n.ID} // the last
		}
	}
	return nodes
}

// controller is the running node that a majority of the voters follow, or ids.NoNode.
// A node's own word is not enough: one that is cut off may not know that it has been replaced.
func (s *sceneState) controller() ids.Node {
	voters, followers := 0, map[ids.Node]int{}
	for _, n := range s.nodes {
		if n.IsVoter() {
			voters++
			followers[n.View().Controller]++
		}
	}
	for _, n := range s.nodes {
		if n.Up() && 2*followers[n.ID] > voters {
			return n.ID
		}
	}
	return ids.NoNode
}

// coordinated is a client that has a coordinator: the leader of its key's partition in an internal topic.
type coordinated interface {
	coordinatorKey() (topic, key string)
}

func (g *group) coordinatorKey() (topic, key string)      { return meta.OffsetsTopic, g.name }
func (wk *worker) coordinatorKey() (topic, key string)    { return meta.OffsetsTopic, wk.name }
func (pr *processor) coordinatorKey() (topic, key string) { return meta.TransactionsTopic, pr.id }

// coordinator is that of the named client or, for "", of the scene's first that has one. It may be ids.NoNode.
func (s *sceneState) coordinator(name string) ids.Node {
	image := s.image()
	for _, role := range s.clients {
		if c, ok := role.(coordinated); ok && image != nil && (name == "" || role == s.clientsByName[name]) {
			internal, key := c.coordinatorKey()
			if topic := image.Topic(internal); topic != nil {
				return topic.Partitions[runtime.PartitionFor(key, topic)].Leader
			}
		}
	}
	return ids.NoNode
}
