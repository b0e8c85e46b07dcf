package tcp

import (
	"context"
	"errors"
	"sync/atomic"
	"time"

	"quipu/core/env"
)

// conn is an [env.Conn]. Three goroutines share it: the loop, its reader, and its writer while it has one.
type conn struct {
	network *Network
	port    *port
	remote  string
	socket  atomic.Pointer[socket] // nil while dialing

	// ctx ends with the connection. Its cause is a closeCause.
	ctx    context.Context
	cancel context.CancelCauseFunc

	// listener is the index of the one that accepted it.
	listener int

	// These belong to the loop.
	receiver      env.Receiver
	closed        bool    // the receiver hears nothing more
	pendingOutput *output // what this turn of the loop has written
	flushFunc     func()  // c.flush, made once

	// The reader checks these before each frame, and again after a signal on wake.
	paused          atomic.Bool
	unauthenticated atomic.Bool
	queuedFrames    atomic.Int32 // the frames that wait for the loop
	heldBytes       atomic.Int64 // the cost of the frames that core has not released
	wake            chan struct{}

	// switchedProtocol, unless it is nil, replaces the port's protocol.
	switchedProtocol atomic.Pointer[env.Protocol]

	out sendQueue

	active     atomic.Bool // bytes have moved since the last sweep
	lastActive time.Time   // belongs to the sweep
}

// closeCause carries an [env.Cause] as an error.
type closeCause env.Cause

func (e closeCause) Error() string { return env.Cause(e).String() }

func (n *Network) newConn(p *port, remote string) *conn {
	c := &conn{network: n, port: p, remote: remote, wake: make(chan struct{}, 1), lastActive: time.Now()}
	c.ctx, c.cancel = context.WithCancelCause(n.ctx)
	c.flushFunc = c.flush
	n.mu.Lock()
	defer n.mu.Unlock()
	n.conns[c] = struct{}{}
	return c
}

// unregister closes the connection, and removes it from the network's list.
func (c *conn) unregister() {
	c.closeWithCause(env.Reset)
	c.network.mu.Lock()
	defer c.network.mu.Unlock()
	delete(c.network.conns, c)
}

// readUntilClosed reads until the connection ends.
func (c *conn) readUntilClosed(protocol env.Protocol) {
	s := c.socket.Load()
	// Closing the socket unblocks the reader and the writer.
	context.AfterFunc(c.ctx, s.close)
	c.cancel(newReader(c, s, protocol).readLoop())
	s.close()
	c.notifyClosed()
}

// closeWithCause closes the connection, from any goroutine. The receiver is told the first cause.
func (c *conn) closeWithCause(cause env.Cause) { c.cancel(closeCause(cause)) }

// notifyClosed tells the receiver why the connection ended, after its last frame.
func (c *conn) notifyClosed() {
	c.unregister()
	cause := closeCause(env.Reset)
	errors.As(context.Cause(c.ctx), &cause)
	c.network.loop.Post(func() {
		if !c.closed {
			c.closed = true
			c.receiver.Closed(env.Cause(cause))
		}
	})
}

func (c *conn) wakeReader() {
	select {
	case c.wake <- struct{}{}:
	default:
	}
}

func (c *conn) Write(p []byte) {
	if !c.closed {
		o := c.currentOutput()
		// Flush early, since only queued output counts towards ReplyBytes, and one turn could write far more.
		if o.bytes = append(o.bytes, p...); len(o.bytes) >= congestedBytes {
			c.flush()
		}
	}
}

func (c *conn) WriteSection(section env.Section) {
	switch {
	case !c.closed && section.Length > 0:
		c.currentOutput().addSection(section)
	case section.File != nil:
		section.File.Release()
	}
}

// currentOutput gives the buffer for this turn's writes. The first call in a turn schedules its flush.
func (c *conn) currentOutput() *output {
	if c.pendingOutput == nil {
		c.pendingOutput = outputs.Get().(*output)
		c.network.loop.AtTurnEnd(c.flushFunc)
	}
	return c.pendingOutput
}

func (c *conn) Congested() bool {
	if !c.overCongestionLimit() {
		return false
	}
	c.out.drainAwaited.Store(true)
	return c.overCongestionLimit() // the writer may have drained the queue before it saw drainAwaited
}

func (c *conn) overCongestionLimit() bool {
	weight := int(c.out.weight.Load())
	if c.pendingOutput != nil {
		weight += c.pendingOutput.weight()
	}
	return weight >= congestedBytes
}

func (c *conn) notifyDrained() {
	if !c.closed && !c.overCongestionLimit() && c.out.drainAwaited.Swap(false) {
		c.receiver.Drained()
	}
}

func (c *conn) Pause(paused bool) {
	c.paused.Store(paused)
	if !paused {
		c.wakeReader()
	}
}

// SwitchProtocol implements [env.ProtocolSwitcher].
func (c *conn) SwitchProtocol(protocol env.Protocol) {
	if protocol == nil {
		c.switchedProtocol.Store(nil)
	} else {
		c.switchedProtocol.Store(&protocol)
	}
}

func (c *conn) Close() {
	if !c.closed {
		c.closed = true
		c.network.loop.AtTurnEnd(c.closeWhenSent) // and so after this turn's flush
	}
}

func (c *conn) LocalAddress() string {
	if s := c.socket.Load(); s != nil {
		return s.stream.LocalAddr().String()
	}
	return ""
}

func (c *conn) RemoteAddress() string { return c.remote }

// The broker finds these by type assertion, so only this makes the compiler check them.
var (
	_ env.AuthConn         = (*conn)(nil)
	_ env.ListenerConn     = (*conn)(nil)
	_ env.ProtocolSwitcher = (*conn)(nil)
)
