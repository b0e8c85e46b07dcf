package image

import (
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"

	"quipu/core/base/apierr"
	"quipu/core/base/guard"
	"quipu/core/base/ids"
	"quipu/core/base/settings"
)

var markNodeUnregistered = guard.NewMark("meta: a node is removed from the cluster")

// Cordoned reports whether a node is being drained (KIP-1066). It keeps its replicas, and is given a new
// partition only when there are too few other nodes.
func (im *Image) Cordoned(node ids.Node) bool {
	return len(settings.Items(im.NodeSettings[node][settings.Cordon])) > 0
}

// UnregisterBroker makes the cluster forget a node that has stopped and holds nothing.
// If it is started again, it joins as a new one.
type UnregisterBroker struct {
	Node ids.Node `cbor:"1,keyasint"`
}

func (r *UnregisterBroker) apply(t *transition) error {
	im, held := t.image, 0
	for _, p := range im.Partitions {
		if slices.Contains(p.Replicas, r.Node) {
			held++
		}
	}
	node := im.Node(r.Node)
	switch {
	case im.MayVote(r.Node):
		return apierr.New(kerr.InvalidRequest, "node %d is a voter: demote it first, or to replace it, start a node with its id and an empty data folder", r.Node)
	case node == nil:
		return apierr.New(kerr.BrokerIDNotRegistered, "the cluster has no node %d", r.Node)
	case held > 0:
		return apierr.New(kerr.InvalidRequest, "node %d still has replicas, %d in all: drain it first", r.Node, held)
	case node.InControlledShutdown && !node.Fenced:
		return apierr.New(kerr.BrokerNotAvailable, "node %d has not finished stopping", r.Node)
	case !node.Fenced || r.Node == t.sender:
		return apierr.New(kerr.InvalidRequest, "node %d is still running: stop it first", r.Node)
	}
	t.guard.Cover(markNodeUnregistered)
	if im.UnregisteredEpochs == nil {
		im.UnregisteredEpochs = map[ids.Node]ids.BrokerEpoch{}
	}
	im.UnregisteredEpochs[r.Node] = node.Epoch
	im.NodeList = slices.DeleteFunc(im.NodeList, func(n *Node) bool { return n == node })
	delete(im.NodeSettings, r.Node)
	delete(im.ResultCaches, r.Node)
	t.delta.Nodes = true
	return nil
}
