package world

import (
	"errors"
	"math"
	"time"

	"quipu/core/env"
)

// How a task's dial or read can fail.
var (
	ErrTimeout = errors.New("timed out")
	ErrRefused = errors.New("connection refused")
	ErrReset   = errors.New("connection reset")
)

// Conn is a task's connection. Any task may use it.
type Conn struct {
	world   *World
	conn    env.Conn
	frames  [][]byte
	err     error
	changed Signal
}

// Dial connects to an address, and waits for the handshake. It gives up after
// [simnet.DialTimeout].
func (t *Task) Dial(address string) (*Conn, error) { return t.DialWithin(address, forever) }

// DialWithin is Dial that gives up sooner.
func (t *Task) DialWithin(address string, timeout time.Duration) (*Conn, error) {
	c := &Conn{world: t.world}
	c.conn = t.stack.Connect(address, rawFrames{}, (*connReceiver)(c), c.changed.Notify)
	if !t.Wait(&c.changed, timeout) {
		c.Close()
		return nil, ErrTimeout
	}
	if c.err != nil {
		return nil, c.err
	}
	return c, nil
}

// Write sends bytes as they are: the caller writes each frame's length. It
// never waits, and a failure shows at the next Read.
func (c *Conn) Write(p []byte) { c.conn.Write(p) }

// Read waits for the next frame, and gives it without its length. After
// [ErrTimeout] the connection is still good.
func (c *Conn) Read(timeout time.Duration) ([]byte, error) {
	deadline := c.world.timeAfter(timeout)
	for len(c.frames) == 0 {
		if c.err != nil {
			return nil, c.err
		}
		if !c.world.coroutines.current.task.Wait(&c.changed, deadline-c.world.now) {
			return nil, ErrTimeout
		}
	}
	frame := c.frames[0]
	c.frames = c.frames[1:]
	return frame, nil
}

// Pause stops or resumes taking frames from the network, as a slow reader does.
func (c *Conn) Pause(paused bool) { c.conn.Pause(paused) }

// Close gives the connection up. What was written may still arrive, however late.
func (c *Conn) Close() {
	c.conn.Close()
	c.frames, c.err = nil, ErrReset
	c.changed.Notify()
}

// connReceiver keeps the methods that the network calls out of Conn's.
type connReceiver Conn

// Received keeps the frame's bytes for good, so it never releases them.
func (c *connReceiver) Received(f env.Frame) {
	c.frames = append(c.frames, f.Value().([]byte))
	c.changed.Notify()
}

func (c *connReceiver) Drained() {}

func (c *connReceiver) Closed(cause env.Cause) {
	switch cause {
	case env.Refused:
		c.err = ErrRefused
	case env.TimedOut:
		c.err = ErrTimeout
	default:
		c.err = ErrReset
	}
	c.changed.Notify()
}

// rawFrames is the protocol that takes any frame as it is.
type rawFrames struct{}

func (rawFrames) Untyped()                         {}
func (rawFrames) Limit(uint16) int                 { return math.MaxInt32 }
func (rawFrames) Decode(frame []byte) (any, error) { return frame, nil }
