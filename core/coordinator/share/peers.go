package share

import (
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"quipu/core/base/apierr"
	"quipu/core/base/ids"
	"quipu/core/cluster/meta"
	"quipu/core/cluster/peer"
	"quipu/core/cluster/rpc"
	"quipu/core/coordinator/runtime"
	"quipu/core/coordinator/share/progress"
	"quipu/core/env"
)

// maxMessageBytes has room for the largest dead letter, and for the largest state.
const maxMessageBytes = 128 << 20

var (
	_ = peer.Register[Request](80, maxMessageBytes)
	_ = peer.Register[Response](81, maxMessageBytes)
)

// Kind says what a request asks for. The package's description has a line on each.
type Kind uint8

// The kinds of request.
const (
	Load Kind = iota + 1
	Write
	Confirm
	Describe
	Append
)

// Request is a call from one node to another, or to itself.
type Request struct {
	rpc.Header
	Kind      Kind          `cbor:"2,keyasint"`
	Group     string        `cbor:"3,keyasint,omitempty"`
	Partition ids.Partition `cbor:"4,keyasint"`
	// LeaderEpoch is for Load.
	LeaderEpoch ids.LeaderEpoch `cbor:"5,keyasint,omitempty"`
	// Token is for Write and Confirm. Sequence numbers a token's writes from 1, so that one which is repeated or late changes nothing.
	Token    uint64           `cbor:"6,keyasint,omitempty"`
	Sequence uint64           `cbor:"7,keyasint,omitempty"`
	Update   *progress.Update `cbor:"8,keyasint,omitempty"`
	// Described is for Describe. With Start, the leader loads those that it has not, and reads their records.
	Described []Described `cbor:"9,keyasint,omitempty"`
	Start     bool        `cbor:"10,keyasint,omitempty"`
	// Batch is for Append.
	Batch []byte `cbor:"11,keyasint,omitempty"`
}

// Described is a share-partition with the token that its coordinator now has.
type Described struct {
	Partition ids.Partition `cbor:"1,keyasint"`
	Token     uint64        `cbor:"2,keyasint"`
}

// Response has the fields for its request's kind, unless it has an error.
type Response struct {
	rpc.Header
	Code    int16  `cbor:"2,keyasint,omitempty"`
	Message string `cbor:"3,keyasint,omitempty"`
	// Token, State and WrittenEpoch answer Load. The state's end offset is ids.NoOffset if the group has yet to start
	// there. WrittenEpoch is the leader epoch of its last write, or ids.NoEpoch if an operator has set it.
	Token        uint64           `cbor:"4,keyasint,omitempty"`
	State        *progress.Update `cbor:"5,keyasint,omitempty"`
	WrittenEpoch ids.LeaderEpoch  `cbor:"6,keyasint,omitempty"`
	// Full says that the coordinator is short of memory, so the state should not grow.
	Full bool `cbor:"7,keyasint,omitempty"`
	// Statuses answer Describe, in its order.
	Statuses []Status `cbor:"8,keyasint,omitempty"`
}

// Failure is the response for an API error, or the empty one for nil.
func Failure(err error) *Response {
	if err == nil {
		return &Response{}
	}
	return &Response{Code: apierr.Code(err), Message: *apierr.Message(err)}
}

// Peers makes and serves one node's calls. It dials nobody until a share group needs it.
type Peers struct {
	*rpc.Endpoint[Request, Response]
	// Coordinator serves Load, Write and Confirm, and Leader the others.
	Coordinator, Leader func(*Request, func(*Response))

	clock env.Clock
	image func() *meta.Image
}

// NewPeers makes the endpoint. Its two servers must be set before it is used.
func NewPeers(clock env.Clock, hub *peer.Hub, self ids.Node, image func() *meta.Image) *Peers {
	p := &Peers{clock: clock, image: image}
	p.Endpoint = rpc.New(rpc.Config[Request, Response]{Clock: clock, Hub: hub, Self: self, Channel: peer.Shares, Mode: rpc.Ordered, Serve: p.serve})
	return p
}

func (p *Peers) serve(request *Request, respond func(*Response)) {
	switch request.Kind {
	case Load, Write, Confirm:
		p.Coordinator(request, respond)
	case Describe, Append:
		p.Leader(request, respond)
	default:
		respond(Failure(kerr.InvalidRequest))
	}
}

// ApplyMetadata ends the calls to nodes that have been fenced, so that they are made again to their successors.
func (p *Peers) ApplyMetadata(change meta.Delta) {
	if change.Nodes || change.All {
		p.FailCalls(func(id ids.Node) bool { node := p.image().Node(id); return node == nil || node.Fenced })
	}
}

// CallCoordinator sends a request to its group's coordinator. See [Peers.CallNode].
func (p *Peers) CallCoordinator(request Request, timeout time.Duration, done func(*Response, error)) {
	p.CallNode(runtime.FindCoordinator(p.image(), meta.OffsetsTopic, request.Group), request, timeout, done)
}

// CallNode sends a request to a node, which may be nil. It calls done later, with a response or an API error.
// After REQUEST_TIMED_OUT the outcome is unknown.
func (p *Peers) CallNode(node *meta.Node, request Request, timeout time.Duration, done func(*Response, error)) {
	if node == nil {
		p.clock.Soon(func() { done(nil, kerr.LeaderNotAvailable) })
		return
	}
	p.Call(peer.Peer{Node: node.ID, Address: node.PeerAddress}, &request, timeout, func(response *Response, err error) {
		switch {
		case err != nil:
			done(nil, apierr.New(kerr.RequestTimedOut, "node %d: %v", node.ID, err))
		case response.Code != 0:
			done(nil, apierr.New(kerr.TypedErrorForCode(response.Code), "%s", response.Message))
		default:
			done(response, nil)
		}
	})
}
