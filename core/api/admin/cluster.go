package admin

import (
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"quipu/core/base/apierr"
	"quipu/core/base/ids"
	"quipu/core/cluster/meta"
	"quipu/core/protocol/wire"
)

// The kinds of port that DescribeCluster can ask about.
const (
	brokerEndpoint     = 1
	controllerEndpoint = 2
)

// What a client may do, with a bit for each operation. With no authorization,
// that is everything that can be done to a topic, or to the cluster.
const (
	sharedOperations = 1<<kmsg.ACLOperationCreate | 1<<kmsg.ACLOperationAlter | 1<<kmsg.ACLOperationDescribe |
		1<<kmsg.ACLOperationDescribeConfigs | 1<<kmsg.ACLOperationAlterConfigs
	topicOperations   = sharedOperations | 1<<kmsg.ACLOperationRead | 1<<kmsg.ACLOperationWrite | 1<<kmsg.ACLOperationDelete
	clusterOperations = sharedOperations | 1<<kmsg.ACLOperationClusterAction | 1<<kmsg.ACLOperationIdempotentWrite
)

// isListed reports whether clients are told of a node. One that is stopping still
// serves what it has not handed over.
func isListed(node *meta.Node) bool { return node != nil && !node.Fenced }

// controllerID is the node to which clients should send changes. Any node takes
// them, but a client that is told of none, or of one that is not listed, waits.
func (a *Admin) controllerID(call *wire.Call) int32 {
	image := a.cluster.Image()
	for _, id := range []ids.Node{a.cluster.Controller(), a.node} {
		if isListedFor(call, image.Node(id)) {
			return int32(id)
		}
	}
	for _, node := range image.Nodes() {
		if isListedFor(call, node) {
			return int32(node.ID)
		}
	}
	return int32(ids.NoNode)
}

// DescribeCluster lists the nodes.
func (a *Admin) DescribeCluster(call *wire.Call, req *kmsg.DescribeClusterRequest) {
	resp := kmsg.NewPtrDescribeClusterResponse()
	if err := checkEndpointType(req); err != nil {
		resp.ErrorCode, resp.ErrorMessage = apierr.Code(err), apierr.Message(err)
		call.Reply(resp)
		return
	}
	image := a.cluster.Image()
	resp.ClusterID, resp.ControllerID = image.ClusterID, a.controllerID(call)
	if req.IncludeClusterAuthorizedOperations {
		resp.ClusterAuthorizedOperations = clusterOperations
	}
	withListeners := wantsListeners(call, req)
	for _, node := range image.Nodes() {
		if host, port, reachable := call.Endpoint(node); (isListed(node) || req.IncludeFencedBrokers) && (reachable || withListeners) {
			broker := kmsg.DescribeClusterResponseBroker{NodeID: int32(node.ID), Host: host, Port: port, Rack: textOrNil(node.Rack), IsFenced: node.Fenced}
			if withListeners {
				addListeners(&broker, node)
			}
			resp.Brokers = append(resp.Brokers, broker)
		}
	}
	call.Reply(resp)
}

func checkEndpointType(req *kmsg.DescribeClusterRequest) error {
	switch {
	case req.Version == 0 || req.EndpointType == brokerEndpoint:
		return nil
	case req.EndpointType == controllerEndpoint:
		return apierr.New(kerr.MismatchedEndpointType, "this is a broker's port, and the controller has none for clients")
	}
	return apierr.New(kerr.UnsupportedEndpointType, "there is no endpoint type %d", req.EndpointType)
}
