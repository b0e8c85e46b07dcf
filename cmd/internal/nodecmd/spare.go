package nodecmd

import (
	"fmt"
	"slices"
	"strings"

	"quipu/cmd/internal/client"
	"quipu/cmd/internal/mover"
)

// need is why the cluster cannot do without one node. A node with no reason can be spared.
type need struct {
	reasons []string
	// loss says that wiping the node may lose data. Without it, the cost is only an outage.
	loss bool
}

// needOf works out what would become of the voters and of each partition without a node.
// Only running nodes count as its substitutes, since one that is down may never return.
func needOf(id int32, v view) need {
	if v.quorum.roles == nil {
		return need{reasons: []string{"nothing is certain without the controller"}, loss: true}
	}
	others := map[int32]bool{}
	for _, node := range v.cluster.Nodes {
		others[node.ID] = node.Up && node.ID != id
	}
	n := need{reasons: []string{}}
	n.checkQuorum(id, others, v.quorum)
	n.checkReplicas(id, others, v)
	return n
}

func (n *need) checkQuorum(id int32, others map[int32]bool, quorum quorumStatus) {
	votes := count(quorum.voters, func(voter int32) bool { return others[voter] && quorum.behind[voter] == "" })
	switch {
	case !slices.Contains(quorum.voters, id) || votes > len(quorum.voters)/2:
	case len(quorum.voters) == 1:
		n.reasons, n.loss = append(n.reasons, "it is the only voter"), true
	default:
		n.reasons, n.loss = append(n.reasons, "without it the voters have no majority"), true
	}
}

func (n *need) checkReplicas(id int32, others map[int32]bool, v view) {
	var onlyCopy, onlyInSync, offline, underMinimum []mover.Name
	for _, p := range v.cluster.Partitions {
		if !slices.Contains(p.Replicas, id) {
			continue
		}
		switch inSync := count(p.ISR, func(replica int32) bool { return others[replica] }); {
		case len(p.Replicas) == 1:
			onlyCopy = append(onlyCopy, p.Name)
		case slices.Equal(p.ISR, []int32{id}):
			onlyInSync = append(onlyInSync, p.Name)
		case inSync == 0:
			offline = append(offline, p.Name)
		case inSync < v.minISRs.of(p):
			underMinimum = append(underMinimum, p.Name)
		}
	}
	add := func(format string, partitions []mover.Name, loss bool) {
		if len(partitions) > 0 {
			n.reasons, n.loss = append(n.reasons, fmt.Sprintf(format, summarizePartitions(partitions))), n.loss || loss
		}
	}
	add("it has the only copy of %s", onlyCopy, true)
	add("it has the only in-sync copy of %s", onlyInSync, true)
	add("no other running node is in sync for %s", offline, true)
	add("without it %s would be under min.insync.replicas", underMinimum, false)
}

// remark is the line about a node that cannot be spared.
func (n need) remark(id int32) string {
	cost := "though wiping it would lose no data"
	if n.loss {
		cost = "and wiping it may lose data"
	}
	return fmt.Sprintf("node %d cannot be spared, %s: %s", id, cost, strings.Join(n.reasons, "; "))
}

func count(nodes []int32, counts func(int32) bool) (n int) {
	for _, node := range nodes {
		if counts(node) {
			n++
		}
	}
	return n
}

// summarizePartitions names one of the partitions, and counts the rest.
func summarizePartitions(partitions []mover.Name) string {
	// A user's topic tells an operator more than an internal one, but internal ones sort first.
	first := partitions[max(0, slices.IndexFunc(partitions, func(p mover.Name) bool { return !strings.HasPrefix(p.Topic, "__") }))]
	text := fmt.Sprintf("%s-%d", client.Safe(first.Topic), first.Index)
	if len(partitions) > 1 {
		text += " and " + client.Count(len(partitions)-1, "other partition")
	}
	return text
}
