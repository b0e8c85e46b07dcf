package image

import (
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"

	"quipu/core/guard"
	"quipu/core/ids"
	"quipu/core/refusal"
	"quipu/core/settings"
)

var nodeRemoved = guard.NewMark("meta: a node is removed from the cluster")

// Cordoned reports whether a node is being drained. It keeps what it has, and is
// given a new partition only when there are too few other nodes.
func (im *Image) Cordoned(node ids.Node) bool {
	return len(settings.Items(im.NodeSettings[node][settings.Cordon])) > 0
}

// Unregister makes the cluster forget a node that has stopped and holds nothing.
// If it is started again, it joins as a new one.
type Unregister struct {
	Node ids.Node `cbor:"1,keyasint"`
}

func (r *Unregister) apply(t *transition) error {
	im, held := t.image, 0
	for _, p := range im.Partitions {
		if slices.Contains(p.Replicas, r.Node) {
			held++
		}
	}
	node := im.Node(r.Node)
	switch {
	case slices.Contains(im.Voters, r.Node):
		return refusal.New(kerr.InvalidRequest, "node %d is a voter, and stays one: to replace it, start a node with its id and an empty data folder", r.Node)
	case node == nil:
		return refusal.New(kerr.BrokerIDNotRegistered, "the cluster has no node %d", r.Node)
	case held > 0:
		return refusal.New(kerr.InvalidRequest, "node %d still has replicas, %d in all: drain it first", r.Node, held)
	case node.Stopping && !node.Fenced:
		return refusal.New(kerr.BrokerNotAvailable, "node %d has not finished stopping", r.Node)
	case !node.Fenced || r.Node == t.from:
		return refusal.New(kerr.InvalidRequest, "node %d is still running: stop it first", r.Node)
	}
	t.guard.Reach(nodeRemoved)
	if im.Removed == nil {
		im.Removed = map[ids.Node]ids.BrokerEpoch{}
	}
	im.Removed[r.Node] = node.Epoch
	im.NodeList = slices.DeleteFunc(im.NodeList, func(n *Node) bool { return n == node })
	delete(im.NodeSettings, r.Node)
	delete(im.Ledgers, r.Node)
	t.change.Nodes = true
	return nil
}
