package admin

import (
	"fmt"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"quipu/core/base/codec"
	"quipu/core/cluster/meta"
	"quipu/core/protocol/auth"
	"quipu/core/protocol/wire"
)

// ListenersTag is a tagged field of Quipu's own in DescribeCluster. A request that has it, from a caller who may
// describe the cluster, is told of every node, with a port of -1 for one that lacks the caller's listener.
// Each node that has named listeners then has the tag too, with its [meta.Endpoint] list in CBOR.
const ListenersTag = 10_001

// firstWithListenerError is the version of Metadata from which clients know LISTENER_NOT_FOUND.
const firstWithListenerError = 6

// isListedFor reports whether a caller is told of a node: that also takes the listener by which the caller has come.
func isListedFor(call *wire.Call, node *meta.Node) bool { return isListed(node) && call.CanReach(node) }

// missingListenerCode is the error of a partition whose leader lacks the caller's listener, as some do while
// a rolling restart adds or removes one. Clients retry on both, and go on with the other partitions.
func missingListenerCode(version int16) int16 {
	if version < firstWithListenerError {
		return kerr.LeaderNotAvailable.Code
	}
	return kerr.ListenerNotFound.Code
}

func explainMissingListener(call *wire.Call, leader *meta.Node) []byte {
	return fmt.Appendf(nil, "node %d leads it, but has no listener %s, by which this request came", leader.ID, call.Listener().Name)
}

func wantsListeners(call *wire.Call, req *kmsg.DescribeClusterRequest) (wanted bool) {
	req.UnknownTags.Each(func(tag uint32, _ []byte) { wanted = wanted || tag == ListenersTag })
	return wanted && call.Caller.May(auth.Describe, auth.Cluster)
}

func addListeners(broker *kmsg.DescribeClusterResponseBroker, node *meta.Node) {
	if len(node.Endpoints) > 0 {
		broker.UnknownTags.Set(ListenersTag, codec.Marshal(node.Endpoints))
	}
}
