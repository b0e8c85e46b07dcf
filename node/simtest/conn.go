package simtest

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"math"
	"net"
	"os"
	"slices"
	"sync"
	"syscall"
	"time"

	"quipu/core/env"
	"quipu/sim/cluster"
)

// Dial connects to a node through the simulated network. It takes an address from [Cluster.Addrs]
// or from the cluster's metadata, and suits kgo.Dialer and kafka-go's DialFunc. The first call
// starts the seed's faults.
func (c *Cluster) Dial(ctx context.Context, network, address string) (net.Conn, error) {
	i := max(slices.Index(c.run.addresses, address), slices.Index(c.nodes.BootstrapServers(), address))
	if i < 0 {
		return nil, fmt.Errorf("simtest: no node has the address %q: give the client c.Addrs()", address)
	}
	if err := ctx.Err(); err != nil {
		return nil, &net.OpError{Op: "dial", Net: network, Err: err}
	}
	conn := &conn{loop: c.loop, traffic: c.traffic, node: c.nodes.Nodes[i], changed: sync.NewCond(&c.loop.mutex)}
	c.loop.mutex.Lock()
	defer c.loop.mutex.Unlock()
	if err := c.loop.post(func() { c.traffic.connect(conn) }); err != nil {
		return nil, err
	}
	c.dialed.Store(true)
	defer context.AfterFunc(ctx, conn.wake)()
	for !conn.established && conn.err == nil && ctx.Err() == nil {
		conn.changed.Wait()
	}
	if conn.established {
		return conn, nil
	}
	err := conn.err
	if err == nil {
		err = ctx.Err()
	}
	conn.close()
	return nil, conn.opError("dial", err)
}

// conn is a program's connection to a node. The loop's mutex guards it. Its errors are those of a real
// socket, since clients decide by them whether to retry.
type conn struct {
	loop    *loop
	traffic *traffic
	node    *cluster.Node
	changed *sync.Cond

	established, closed         bool
	readDeadline, writeDeadline time.Time
	// partial is the start of a request whose rest is still to be written.
	partial []byte
	unread  bytes.Buffer
	// err is why the connection broke. It is returned once all that came before has been read.
	err error

	// The rest belongs to the world.
	link env.Conn
	// pending are the requests that await their replies, in order.
	pending []*exchange
	// silent drops all that is sent either way, until the connection is reset.
	silent bool
}

func (c *conn) Read(p []byte) (int, error) {
	c.loop.mutex.Lock()
	defer c.loop.mutex.Unlock()
	for {
		switch {
		case c.closed:
			return 0, c.opError("read", net.ErrClosed)
		case hasPassed(c.readDeadline):
			return 0, c.opError("read", os.ErrDeadlineExceeded)
		case c.unread.Len() > 0 || len(p) == 0:
			return c.unread.Read(p)
		case c.err != nil:
			return 0, c.opError("read", c.err)
		case outsideBubble():
			return 0, errOutside
		case c.readDeadline.IsZero():
			c.changed.Wait()
		default:
			timer := time.AfterFunc(time.Until(c.readDeadline), c.wake)
			c.changed.Wait()
			timer.Stop()
		}
	}
}

// Write never waits. It hands the world whole requests, so that a fault can strike at one.
func (c *conn) Write(p []byte) (int, error) {
	c.loop.mutex.Lock()
	defer c.loop.mutex.Unlock()
	switch {
	case c.closed:
		return 0, c.opError("write", net.ErrClosed)
	case hasPassed(c.writeDeadline):
		return 0, c.opError("write", os.ErrDeadlineExceeded)
	case c.err != nil:
		return 0, c.opError("write", c.err)
	}
	c.partial = append(c.partial, p...)
	for len(c.partial) >= lengthSize {
		size := lengthSize + int(int32(binary.BigEndian.Uint32(c.partial)))
		if size < lengthSize || size > maxRequestSize {
			size = len(c.partial) // not Kafka's protocol, so the node will hang up
		} else if size > len(c.partial) {
			break
		}
		frame := c.partial[:size:size]
		c.partial = c.partial[size:]
		if err := c.loop.post(func() { c.traffic.send(c, frame) }); err != nil {
			return 0, err
		}
	}
	return len(p), nil
}

func (c *conn) Close() error {
	c.loop.mutex.Lock()
	defer c.loop.mutex.Unlock()
	if c.closed {
		return c.opError("close", net.ErrClosed)
	}
	if outsideBubble() && !c.loop.ended {
		return errOutside
	}
	c.close()
	return nil
}

func (c *conn) close() {
	c.closed = true
	c.changed.Broadcast()
	_ = c.loop.post(func() { c.fail(net.ErrClosed) }) // After the end there is nothing to tell.
}

func (c *conn) SetDeadline(t time.Time) error {
	_ = c.SetWriteDeadline(t) // It never fails.
	return c.SetReadDeadline(t)
}

func (c *conn) SetReadDeadline(t time.Time) error {
	c.loop.mutex.Lock()
	defer c.loop.mutex.Unlock()
	c.readDeadline = t
	c.changed.Broadcast()
	return nil
}

func (c *conn) SetWriteDeadline(t time.Time) error {
	c.loop.mutex.Lock()
	defer c.loop.mutex.Unlock()
	c.writeDeadline = t
	return nil
}

func (c *conn) LocalAddr() net.Addr  { return address(programHost + ":0") }
func (c *conn) RemoteAddr() net.Addr { return address(c.node.Address(env.ClientPort)) }

type address string

func (address) Network() string  { return "tcp" }
func (a address) String() string { return string(a) }

func hasPassed(deadline time.Time) bool { return !deadline.IsZero() && !time.Now().Before(deadline) }

func (c *conn) opError(op string, err error) error {
	if errno, ok := errors.AsType[syscall.Errno](err); ok {
		err = os.NewSyscallError(op, errno)
	}
	return &net.OpError{Op: op, Net: "tcp", Addr: c.RemoteAddr(), Err: err}
}

func (c *conn) wake() {
	c.loop.mutex.Lock()
	defer c.loop.mutex.Unlock()
	c.changed.Broadcast()
}

// fail ends the connection, from inside the world. What it has sent may still arrive.
func (c *conn) fail(err error) {
	if c.err != nil {
		return
	}
	c.err = err
	c.link.Close()
	c.traffic.forget(c)
	c.loop.afterStep(c.changed.Broadcast)
}

func (c *conn) reset() { c.fail(syscall.ECONNRESET) }

// receiver is the connection as the simulated network sees it.
type receiver struct{ *conn }

func (receiver) Limit(uint16) int                 { return math.MaxInt32 }
func (receiver) Decode(frame []byte) (any, error) { return frame, nil }
func (receiver) Drained()                         {}

// Received never releases the frame, which would overwrite it under the decoded reply.
func (r receiver) Received(frame env.Frame) {
	if reply := frame.Value().([]byte); r.traffic.receive(r.conn, reply) {
		r.unread.Write(binary.BigEndian.AppendUint32(nil, uint32(len(reply))))
		r.unread.Write(reply)
		r.loop.afterStep(r.changed.Broadcast)
	}
}

func (r receiver) Closed(cause env.Cause) {
	switch {
	case r.silent: // The fault that silenced it will reset it.
	case cause == env.Refused:
		r.fail(syscall.ECONNREFUSED)
	case cause == env.TimedOut:
		r.fail(syscall.ETIMEDOUT)
	default:
		r.reset()
	}
}
