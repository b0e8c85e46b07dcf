package monitor

import (
	"time"

	"quipu/core/base/ids"
	"quipu/core/cluster/peer"
	"quipu/core/env"
)

// QueryTimeout is how long a node may take to answer.
const QueryTimeout = 3 * time.Second

var (
	_ = peer.Register[Query](90, 4<<20) // room for the ids of 200,000 topics
	_ = peer.Register[Result](91, 128<<20)
)

// Query puts a question to a node, which may be this one, and calls done once, now
// or later.
func (v *Monitor) Query(id ids.Node, q Query, done func(*Result)) {
	node := v.Cluster.Image().Node(id)
	if id != v.Replicas.Self && (node == nil || node.Fenced) {
		done(unreachable("node %d is down", id))
		return
	}
	a := &asker{node: id, question: &q, done: done}
	a.timer = v.Replicas.Env.Clock.After(QueryTimeout, func() { a.finish(unreachable("node %d did not answer within %v", id, QueryTimeout)) })
	if id == v.Replicas.Self {
		v.handleQuery(&q, a.finish)
	} else {
		a.link = v.Replicas.Hub.Connect(peer.Peer{Node: id, Address: node.PeerAddress}, peer.Monitoring, a)
		if v.Cluster.Controller() == ids.NoNode { // nobody will fence a dead node, so each question would wait for it
			a.link.ExpectListener()
		}
	}
}

// asker is one question on its way. Each has a link of its own, which the answer
// ends: they are few, and so there is nothing to match up or to clean away.
type asker struct {
	node     ids.Node
	question *Query
	done     func(*Result) // nil once it has been called
	link     *peer.Link
	timer    env.Timer
}

func (a *asker) Up(link *peer.Link) { link.Send(a.question) }

func (a *asker) Received(_ *peer.Link, message any) {
	if answer, ok := message.(*Result); ok {
		a.finish(answer)
	}
}

// Down leaves the link to dial again, for as long as the timer lets it, unless the node's process has gone.
func (a *asker) Down(_ *peer.Link, dead bool) {
	if dead {
		a.finish(unreachable("node %d refuses connections", a.node))
	}
}

func (a *asker) finish(answer *Result) {
	done := a.done
	if done == nil {
		return
	}
	a.done = nil
	a.timer.Stop()
	if a.link != nil {
		a.link.Close()
	}
	done(answer)
}

// Accept takes a link on which another node will ask.
func (v *Monitor) Accept(*peer.Link) peer.Receiver { return answerer{v} }

type answerer struct{ vitals *Monitor }

func (answerer) Up(*peer.Link) {}

func (answerer) Down(*peer.Link, bool) {}

func (a answerer) Received(link *peer.Link, message any) {
	if q, ok := message.(*Query); ok {
		a.vitals.handleQuery(q, func(answer *Result) { link.Send(answer) })
	}
}
