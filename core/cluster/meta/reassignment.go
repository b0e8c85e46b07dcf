package meta

import (
	"errors"
	"time"

	"quipu/core/base/ids"
	"quipu/core/cluster/image"
)

// ErrUnregistered stops a node that was taken for dead and removed while it ran.
var ErrUnregistered = errors.New("this node was removed from the cluster while it was out of touch; if it is started again, it joins as a new node")

// ReassignPartition starts, changes or cancels a move. It is done when the move is
// recorded, which is long before it ends.
func (m *Member) ReassignPartition(r ReassignPartition, timeout time.Duration, done func(error)) {
	m.submit(&image.Record{ReassignPartition: &r}, timeout, done)
}

// UnregisterBroker makes the cluster forget a node that has stopped and holds nothing.
func (m *Member) UnregisterBroker(node ids.Node, timeout time.Duration, done func(error)) {
	m.submit(&image.Record{UnregisterBroker: &image.UnregisterBroker{Node: node}}, timeout, func(err error) {
		if err == nil {
			m.env.Log.Info("removed a node from the cluster", "node", node)
		}
		done(err)
	})
}

// DescribeQuorum asks the controller how the Raft group is doing. After five seconds it
// refuses, retriably.
func (m *Member) DescribeQuorum(done func(*QuorumStatus, error)) { m.quorum.Describe(done) }
