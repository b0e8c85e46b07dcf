package monitor

import (
	"errors"
	"time"

	"quipu/core/base/ids"
	"quipu/core/cluster/peer"
	"quipu/core/cluster/rpc"
)

// QueryTimeout is how long a node may take to answer.
const QueryTimeout = 3 * time.Second

var (
	_ = peer.Register[Query](90, 4<<20) // room for the ids of 200,000 topics
	_ = peer.Register[Result](91, 128<<20)
)

func (m *Monitor) newEndpoint() *rpc.Endpoint[Query, Result] {
	return rpc.New(rpc.Config[Query, Result]{
		Clock: m.Replicas.Env.Clock, Hub: m.Replicas.Hub, Self: m.Replicas.Self,
		Channel: peer.Monitoring, Mode: rpc.Retried, Serve: m.handleQuery,
		// Without a controller a dead node is never fenced, and every query would wait out its timeout.
		ExpectListener: func() bool { return m.Cluster.Controller() == ids.NoNode },
	})
}

// Accept takes a link on the [peer.Monitoring] channel.
func (m *Monitor) Accept(link *peer.Link) peer.Receiver { return m.peers.Accept(link) }

// Query asks a node, which may be this one, and calls done once, now or later.
func (m *Monitor) Query(id ids.Node, q Query, done func(*Result)) {
	to := peer.Peer{Node: id}
	if id != m.Replicas.Self {
		node := m.Cluster.Image().Node(id)
		if node == nil || node.Fenced {
			done(unreachable("node %d is down", id))
			return
		}
		to.Address = node.PeerAddress
	}
	m.peers.Call(to, &q, QueryTimeout, func(result *Result, err error) {
		switch {
		case errors.Is(err, rpc.ErrRefused):
			done(unreachable("node %d refuses connections", id))
		case err != nil:
			done(unreachable("node %d did not answer within %v", id, QueryTimeout))
		default:
			done(result)
		}
	})
}
