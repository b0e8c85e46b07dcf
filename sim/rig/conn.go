package rig

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"quipu/core/base/ids"
	"quipu/core/env"
	"quipu/invariants/errorcodes"
	"quipu/sim/world"
)

// Conn is a client's connection to one node. It never retries.
type Conn struct {
	cluster        *Cluster
	conn           *world.Conn
	sent, received int32
}

// runTask runs the world until a client's task has ended.
func (c *Cluster) runTask(body func(*world.Task)) {
	c.World.RunUntil(c.World.Go("client", body).Done, 24*time.Hour) // each task has a timeout of its own
}

// Dial connects to a node.
func (c *Cluster) Dial(id ids.Node) *Conn {
	c.t.Helper()
	conn := &Conn{cluster: c}
	var err error
	c.runTask(func(task *world.Task) { conn.conn, err = task.Dial(c.Machine(id).Address(env.ClientPort)) })
	if err != nil {
		c.t.Fatalf("dialing node %d: %v", id, err)
	}
	return conn
}

// Write sends bytes as they are.
func (c *Conn) Write(p []byte) { c.cluster.runTask(func(*world.Task) { c.conn.Write(p) }) }

// Read waits for a frame, and gives it without its length.
func (c *Conn) Read(timeout time.Duration) (frame []byte, err error) {
	c.cluster.runTask(func(*world.Task) { frame, err = c.conn.Read(timeout) })
	return frame, err
}

// Close closes the connection.
func (c *Conn) Close() { c.cluster.runTask(func(*world.Task) { c.conn.Close() }) }

// Send sends a request, and does not wait for its reply.
func (c *Conn) Send(version int16, request kmsg.Request) {
	request.SetVersion(version)
	c.sent++
	c.Write(kmsg.NewRequestFormatter(kmsg.FormatterClientID("rig")).AppendRequest(nil, request, c.sent))
}

// Receive reads the next reply, which must be to the request. An error is the
// connection's. A reply that is not well formed fails the test.
func (c *Conn) Receive(request kmsg.Request) (kmsg.Response, error) {
	t := c.cluster.t
	t.Helper()
	frame, err := c.Read(Timeout)
	if err != nil {
		return nil, err
	}
	correlation, response, err := Decode(request, frame)
	if err != nil {
		t.Fatal(err)
	}
	if correlation <= c.received || correlation > c.sent {
		t.Fatalf("reply %d came after reply %d, with %d requests sent", correlation, c.received, c.sent)
	}
	c.received = correlation
	return response, nil
}

// Decode reads a reply, and makes sure that it holds just what its version does, and
// no error code that clients do not expect there.
func Decode(request kmsg.Request, frame []byte) (correlation int32, response kmsg.Response, err error) {
	name := fmt.Sprintf("the reply to %s v%d", kmsg.NameForKey(request.Key()), request.GetVersion())
	header := 4
	if request.IsFlexible() && request.Key() != kmsg.ApiVersions.Int16() {
		header++ // an empty list of tags
	}
	if len(frame) < header {
		return 0, nil, fmt.Errorf("%s has only %d bytes", name, len(frame))
	}
	response = request.ResponseKind()
	if err := response.ReadFrom(frame[header:]); err != nil {
		return 0, nil, fmt.Errorf("decoding %s: %w", name, err)
	}
	if !bytes.Equal(response.AppendTo(nil), frame[header:]) {
		return 0, nil, fmt.Errorf("%s decodes to %+v, which has other bytes than %x", name, response, frame[header:])
	}
	if err := errorcodes.Check(response); err != nil {
		return 0, nil, err
	}
	return int32(binary.BigEndian.Uint32(frame)), response, nil
}

// Ask sends a request and waits for its reply, which is an R.
func Ask[R kmsg.Response](c *Conn, version int16, request kmsg.Request) R {
	c.cluster.t.Helper()
	c.Send(version, request)
	response, err := c.Receive(request)
	if err != nil {
		c.cluster.t.Fatalf("%s v%d: %v", kmsg.NameForKey(request.Key()), version, err)
	}
	return response.(R)
}
