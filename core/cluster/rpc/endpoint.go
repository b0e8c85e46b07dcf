package rpc

import (
	"errors"
	"maps"
	"slices"
	"time"

	"quipu/core/base/assert"
	"quipu/core/base/ids"
	"quipu/core/cluster/peer"
	"quipu/core/env"
)

// Mode says how an endpoint's calls use links.
type Mode uint8

const (
	// Ordered is for requests that change state. All calls to a node share one link, and
	// both message types embed a [Header]. A request is never sent twice, and a node never
	// serves it after a later one from the same sender. A lost connection fails its calls.
	Ordered Mode = iota
	// Retried is for requests that only read. Each call has a link of its own, so it needs no
	// Header, and a large response holds up no other. After a lost connection the request is sent again.
	Retried
)

// Header matches a response with its request on a shared link. It takes field number 1
// of the message that embeds it, and the endpoint fills it in.
type Header struct {
	CorrelationID uint64 `cbor:"1,keyasint"`
}

func (h *Header) header() *Header { return h }

type hasHeader interface{ header() *Header }

// The errors of a call that got no response.
var (
	ErrTimeout = errors.New("the node did not answer in time")
	// ErrDisconnected also ends the calls of an endpoint that is closed.
	ErrDisconnected = errors.New("the connection to the node was lost")
	ErrRefused      = errors.New("the node refuses connections")
)

// Config describes an endpoint. Both message types must be registered with [peer.Register].
type Config[Request, Response any] struct {
	Clock   env.Clock
	Hub     *peer.Hub
	Self    ids.Node
	Channel peer.Channel
	Mode    Mode
	// Serve handles a request from any node, and calls respond once, now or later.
	Serve func(request *Request, respond func(*Response))
	// ExpectListener, unless it is nil, tells whether a new link should fail its calls
	// as soon as its first dial is refused. Otherwise they wait for the node to start.
	ExpectListener func() bool
}

// Endpoint makes and serves the calls of one channel. Its methods belong on the loop.
type Endpoint[Request, Response any] struct {
	config Config[Request, Response]
	closed bool

	// These are used in Ordered mode only. Each map has one link for a node, the newest.
	lastID   uint64
	outbound map[ids.Node]*client[Request, Response]
	inbound  map[ids.Node]*peer.Link
}

// New makes an endpoint. It serves other nodes once [Endpoint.Accept] is given to [peer.Hub.Serve].
func New[Request, Response any](config Config[Request, Response]) *Endpoint[Request, Response] {
	if config.Mode == Ordered && (headerOf(new(Request)) == nil || headerOf(new(Response)) == nil) {
		assert.Failf("rpc: %T and %T share a link, so both must embed a Header", new(Request), new(Response))
	}
	return &Endpoint[Request, Response]{config: config, outbound: map[ids.Node]*client[Request, Response]{}, inbound: map[ids.Node]*peer.Link{}}
}

// headerOf gives nil for a message that has no Header.
func headerOf(message any) *Header {
	if m, ok := message.(hasHeader); ok {
		return m.header()
	}
	return nil
}

// correlationID is 0 for a message without a Header, whose link carries one call.
func correlationID(message any) uint64 {
	if h := headerOf(message); h != nil {
		return h.CorrelationID
	}
	return 0
}

// Call sends a request to a node, which may be this one. It calls done once, after it has
// returned, with either a response or an error. The request must not change meanwhile.
func (e *Endpoint[Request, Response]) Call(to peer.Peer, request *Request, timeout time.Duration, done func(*Response, error)) {
	clock := e.config.Clock
	if e.closed {
		clock.Soon(func() { done(nil, ErrDisconnected) })
		return
	}
	c := e.clientFor(to)
	if e.config.Mode == Ordered {
		e.lastID++
		headerOf(request).CorrelationID = e.lastID
	}
	id := correlationID(request)
	c.pending[id] = &call[Request, Response]{request: request, done: done, timer: clock.After(timeout, func() { c.finish(id, nil, ErrTimeout) })}
	if c.link == nil {
		e.config.Serve(request, func(response *Response) { clock.Soon(func() { c.finish(id, response, nil) }) })
	} else {
		c.link.Send(request) // dropped while the link is down, and then sent by Up
	}
}

// clientFor gives the client for the next call to a node, and dials if there is none to share.
func (e *Endpoint[Request, Response]) clientFor(to peer.Peer) *client[Request, Response] {
	old := e.outbound[to.Node]
	if old != nil && old.address == to.Address {
		return old
	}
	c := &client[Request, Response]{mode: e.config.Mode, address: to.Address, pending: map[uint64]*call[Request, Response]{}}
	if to.Node != e.config.Self {
		c.link = e.config.Hub.Connect(to, e.config.Channel, c)
		if e.config.ExpectListener != nil && e.config.ExpectListener() {
			c.link.ExpectListener()
		}
	}
	if e.config.Mode == Ordered {
		e.outbound[to.Node] = c
	}
	if old != nil { // the node has a new address
		e.config.Clock.Soon(old.close)
	}
	return c
}

// FailCalls ends the Ordered calls to each node that is known to be down, without waiting for their timeouts.
func (e *Endpoint[Request, Response]) FailCalls(isDown func(ids.Node) bool) {
	for _, node := range slices.Sorted(maps.Keys(e.outbound)) {
		if isDown(node) {
			e.outbound[node].failAll(ErrDisconnected)
		}
	}
}

// Accept takes a link that another node has dialled.
//
// In Ordered mode it closes that node's previous link, which may still hold a request
// that the sender has given up on. A late transaction marker, for example, would end
// the producer's next transaction.
func (e *Endpoint[Request, Response]) Accept(link *peer.Link) peer.Receiver {
	if e.closed {
		return nil
	}
	if node := link.Remote().Node; e.config.Mode == Ordered {
		if old := e.inbound[node]; old != nil {
			old.Close()
		}
		e.inbound[node] = link
	}
	return server[Request, Response](e.config.Serve)
}

// Close refuses new calls and links, and ends the Ordered ones. A Retried call runs to its own end.
func (e *Endpoint[Request, Response]) Close() {
	e.closed = true
	for _, node := range slices.Sorted(maps.Keys(e.outbound)) {
		e.outbound[node].close()
	}
	for _, node := range slices.Sorted(maps.Keys(e.inbound)) {
		e.inbound[node].Close()
	}
}

// server is the [peer.Receiver] of an accepted link. It keeps no state: a response
// whose link has gone down is dropped.
type server[Request, Response any] func(*Request, func(*Response))

func (server[Request, Response]) Up(*peer.Link)         {}
func (server[Request, Response]) Down(*peer.Link, bool) {}

func (serve server[Request, Response]) Received(link *peer.Link, message any) {
	request, ok := message.(*Request)
	if !ok {
		return
	}
	serve(request, func(response *Response) {
		if h := headerOf(response); h != nil {
			h.CorrelationID = correlationID(request)
		}
		link.Send(response)
	})
}
