package txn

import (
	"maps"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"quipu/core/base/ids"
	"quipu/core/cluster/meta"
	"quipu/core/cluster/peer"
	"quipu/core/env"
)

// maxMessageBytes has room for half a million partitions.
const maxMessageBytes = 16 << 20

// peerRequest goes from a coordinator to a partition's leader, or the other way.
// One of its parts is set.
type peerRequest struct {
	Number  uint64         `cbor:"1,keyasint"`
	Verify  *verifyRequest `cbor:"2,keyasint,omitempty"`
	Markers *markerRequest `cbor:"3,keyasint,omitempty"`
}

// peerResponse has one of Kafka's error codes for each partition that was asked about.
type peerResponse struct {
	Number uint64  `cbor:"1,keyasint"`
	Codes  []int16 `cbor:"2,keyasint"`
	// CoordinatorEpoch is that of whoever answered a check.
	CoordinatorEpoch ids.LeaderEpoch `cbor:"3,keyasint"`
}

var (
	_ = peer.Register[peerRequest](70, maxMessageBytes)
	_ = peer.Register[peerResponse](71, maxMessageBytes)
)

// errorAt is the result for one partition. With no reply, it is unknown.
func (r *peerResponse) errorAt(i int) error {
	if r == nil || i >= len(r.Codes) {
		return kerr.RequestTimedOut
	}
	return kerr.ErrorForCode(r.Codes[i])
}

// courier takes questions to other nodes, and to this one. It never repeats one,
// and no node acts on a question after a later one from the same sender.
type courier struct {
	clock env.Clock
	self  ids.Node
	hub   *peer.Hub
	serve func(*peerRequest, func(*peerResponse))

	routes map[ids.Node]*route
	heard  map[ids.Node]*peer.Link
	asked  uint64
	closed bool
}

// route is the link to one node, which is made when it is first needed.
type route struct {
	address string
	link    *peer.Link
	pending map[uint64]*errand
}

type errand struct {
	question *peerRequest
	timer    env.Timer
	done     func(*peerResponse)
}

// ask calls done once, later. It gets nil if no reply came in time, and the node
// may then yet act on the question.
func (c *courier) ask(node *meta.Node, q *peerRequest, timeout time.Duration, done func(*peerResponse)) {
	if c.closed {
		c.clock.Soon(func() { done(nil) })
		return
	}
	r := c.route(node)
	c.asked++
	q.Number = c.asked
	r.pending[q.Number] = &errand{question: q, done: done, timer: c.clock.After(timeout, func() { r.end(q.Number, nil) })}
	if node.ID == c.self {
		c.serve(q, func(answer *peerResponse) { c.clock.Soon(func() { r.end(q.Number, answer) }) })
	} else {
		r.link.Send(q)
	}
}

func (c *courier) route(node *meta.Node) *route {
	old := c.routes[node.ID]
	if old != nil && old.address == node.PeerAddress {
		return old
	}
	r := &route{address: node.PeerAddress, pending: map[uint64]*errand{}}
	if node.ID != c.self {
		r.link = c.hub.Connect(peer.Peer{Node: node.ID, Address: node.PeerAddress}, peer.Transactions, r)
	}
	if c.routes[node.ID] = r; old != nil {
		c.clock.Soon(old.close)
	}
	return r
}

func (r *route) end(number uint64, answer *peerResponse) {
	if e := r.pending[number]; e != nil {
		delete(r.pending, number)
		e.timer.Stop()
		e.done(answer)
	}
}

func (r *route) numbers() []uint64 { return slices.Sorted(maps.Keys(r.pending)) }

// Up sends what was asked while the link was down.
func (r *route) Up(link *peer.Link) {
	for _, number := range r.numbers() {
		link.Send(r.pending[number].question)
	}
}

func (r *route) Received(_ *peer.Link, message any) {
	if answer, ok := message.(*peerResponse); ok {
		r.end(answer.Number, answer)
	}
}

func (r *route) Down(*peer.Link, bool) {
	for _, number := range r.numbers() {
		r.end(number, nil)
	}
}

func (r *route) close() {
	if r.link != nil {
		r.link.Close()
	}
	r.Down(nil, false)
}

// giveUpOnFenced spares writes the rest of their wait for a coordinator that has been replaced.
func (c *courier) giveUpOnFenced(image *meta.Image) {
	for _, id := range slices.Sorted(maps.Keys(c.routes)) {
		if node := image.Node(id); node == nil || node.Fenced {
			c.routes[id].Down(nil, false)
		}
	}
}

// accept takes a link from another node, and closes the one before it. That one
// may still hold a marker which its sender has since repeated, and which would end
// the producer's next transaction if it came now.
func (c *courier) accept(link *peer.Link) peer.Receiver {
	if c.closed {
		return nil
	}
	if old := c.heard[link.Remote().Node]; old != nil {
		old.Close()
	}
	c.heard[link.Remote().Node] = link
	return listener{c}
}

// listener is the courier as an accepted link sees it.
type listener struct{ *courier }

func (listener) Up(*peer.Link)         {}
func (listener) Down(*peer.Link, bool) {}

func (l listener) Received(link *peer.Link, message any) {
	if q, ok := message.(*peerRequest); ok {
		l.serve(q, func(answer *peerResponse) {
			answer.Number = q.Number
			link.Send(answer)
		})
	}
}

func (c *courier) close() {
	c.closed = true
	for _, node := range slices.Sorted(maps.Keys(c.routes)) {
		c.routes[node].close()
	}
	for _, node := range slices.Sorted(maps.Keys(c.heard)) {
		c.heard[node].Close()
	}
}
