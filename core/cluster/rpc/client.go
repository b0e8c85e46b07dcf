package rpc

import (
	"maps"
	"slices"

	"quipu/core/cluster/peer"
	"quipu/core/env"
)

// client is one dialled link and the calls that wait on it. It is that link's [peer.Receiver].
type client[Request, Response any] struct {
	mode    Mode
	address string
	link    *peer.Link // nil for calls to this node
	// pending is keyed by correlation id, which is also the order of sending.
	pending map[uint64]*call[Request, Response]
}

// call is a request that has had neither a response nor an error.
type call[Request, Response any] struct {
	request *Request
	timer   env.Timer
	done    func(*Response, error)
}

func (c *client[Request, Response]) pendingIDs() []uint64 { return slices.Sorted(maps.Keys(c.pending)) }

// Up sends the pending requests. In Ordered mode these have never been sent, since Down fails all that were.
func (c *client[Request, Response]) Up(link *peer.Link) {
	for _, id := range c.pendingIDs() {
		link.Send(c.pending[id].request)
	}
}

func (c *client[Request, Response]) Received(_ *peer.Link, message any) {
	if response, ok := message.(*Response); ok {
		c.finish(correlationID(response), response, nil)
	}
}

// Down leaves a Retried call to the link's next connection, unless the node's process has gone.
func (c *client[Request, Response]) Down(_ *peer.Link, dead bool) {
	switch {
	case dead:
		c.failAll(ErrRefused)
	case c.mode == Ordered:
		c.failAll(ErrDisconnected)
	}
}

// finish ends a call, unless it has ended already, as when its response comes after its timeout.
func (c *client[Request, Response]) finish(id uint64, response *Response, err error) {
	call := c.pending[id]
	if call == nil {
		return
	}
	delete(c.pending, id)
	call.timer.Stop()
	if c.mode == Retried && c.link != nil {
		c.link.Close()
	}
	call.done(response, err)
}

func (c *client[Request, Response]) failAll(err error) {
	for _, id := range c.pendingIDs() {
		c.finish(id, nil, err)
	}
}

func (c *client[Request, Response]) close() {
	if c.link != nil {
		c.link.Close()
	}
	c.failAll(ErrDisconnected)
}
