package txn

import (
	"github.com/twmb/franz-go/pkg/kerr"

	"quipu/core/base/ids"
	"quipu/core/cluster/meta"
	"quipu/core/cluster/peer"
	"quipu/core/cluster/rpc"
)

// maxMessageBytes has room for half a million partitions.
const maxMessageBytes = 16 << 20

var (
	_ = peer.Register[peerRequest](70, maxMessageBytes)
	_ = peer.Register[peerResponse](71, maxMessageBytes)
)

// endpoint carries the calls between coordinators and partitions' leaders. It is [rpc.Ordered]:
// a marker that arrived after its own retry would end the producer's next transaction.
type endpoint = rpc.Endpoint[peerRequest, peerResponse]

// peerRequest has exactly one of its parts set.
type peerRequest struct {
	rpc.Header
	// Verify goes from a leader to a coordinator, like AddPartitionsToTxn v4 in Kafka.
	Verify *verifyRequest `cbor:"2,keyasint,omitempty"`
	// Markers goes from a coordinator to a leader, like WriteTxnMarkers.
	Markers *markerRequest `cbor:"3,keyasint,omitempty"`
}

// peerResponse has one of Kafka's error codes for each partition of the request.
type peerResponse struct {
	rpc.Header
	Codes []int16 `cbor:"2,keyasint"`
	// CoordinatorEpoch is that of the coordinator which answered a verifyRequest.
	CoordinatorEpoch ids.LeaderEpoch `cbor:"3,keyasint"`
}

// errorAt is the result for the request's i-th partition. A call that failed has a nil
// response, and whatever the cause, its outcome is unknown.
func (r *peerResponse) errorAt(i int) error {
	if r == nil || i >= len(r.Codes) {
		return kerr.RequestTimedOut
	}
	return kerr.ErrorForCode(r.Codes[i])
}

func peerOf(node *meta.Node) peer.Peer { return peer.Peer{Node: node.ID, Address: node.PeerAddress} }
