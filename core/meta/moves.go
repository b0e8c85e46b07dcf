package meta

import (
	"errors"
	"time"

	"quipu/core/ids"
	"quipu/core/meta/image"
)

// ErrRemoved stops a node that was taken for dead and removed while it ran.
var ErrRemoved = errors.New("this node was removed from the cluster while it was out of touch; if it is started again, it joins as a new node")

// Reassign starts, changes or cancels a move. It is done when the move is
// recorded, which is long before it ends.
func (m *Member) Reassign(r Reassignment, timeout time.Duration, done func(error)) {
	m.request(&image.Record{Reassign: &r}, timeout, done)
}

// Unregister makes the cluster forget a node that has stopped and holds nothing.
func (m *Member) Unregister(node ids.Node, timeout time.Duration, done func(error)) {
	m.request(&image.Record{Unregister: &image.Unregister{Node: node}}, timeout, func(err error) {
		if err == nil {
			m.env.Log.Info("removed a node from the cluster", "node", node)
		}
		done(err)
	})
}

// CallRoll asks the controller how the Raft group is doing. After five seconds it
// refuses, retriably.
func (m *Member) CallRoll(done func(*Roll, error)) { m.quorum.CallRoll(done) }
