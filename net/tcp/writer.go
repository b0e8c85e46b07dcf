package tcp

import (
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"quipu/core/env"
)

// output is what one turn wrote to one connection: bytes, with sections of
// files between them.
type output struct {
	bytes         []byte
	sections      []placedSection
	sectionWeight int
	sent          int // how many of the bytes the socket has taken
}

type placedSection struct {
	env.Section
	after int // it follows this many of the bytes
}

var outputs = sync.Pool{New: func() any { return &output{} }}

// addSection copies a small section that is in the page cache, as the tail of a
// log is. Any other is left for the writer, which may wait for the disk.
func (o *output) addSection(section env.Section) {
	if end := len(o.bytes) + section.Length; section.Length < copyBelow && end <= directBytes {
		o.bytes = slices.Grow(o.bytes, section.Length)
		if readCached(section, o.bytes[len(o.bytes):end]) {
			o.bytes = o.bytes[:end]
			section.File.Release()
			return
		}
	}
	o.sections = append(o.sections, placedSection{section, len(o.bytes)})
	o.sectionWeight += frameOverhead + section.Length/sectionDiscount
}

// weight is what the output counts towards congestion.
func (o *output) weight() int { return len(o.bytes) + o.sectionWeight }

// memory counts the buffer as well as what is in it.
func (o *output) memory() int64 { return int64(cap(o.bytes) + len(o.sections)*frameOverhead) }

func (o *output) release() {
	for _, section := range o.sections {
		section.File.Release()
	}
	if cap(o.bytes) <= congestedBytes { // a rare huge reply is not worth keeping room for
		clear(o.sections)
		*o = output{bytes: o.bytes[:0], sections: o.sections[:0]}
		outputs.Put(o)
	}
}

// sendQueue is the output that the loop could not send by itself.
type sendQueue struct {
	mu      sync.Mutex
	queue   []*output
	busy    bool        // a writer has the socket, or there is none yet
	closing *time.Timer // set once the connection is to end with the queue

	weight atomic.Int64 // of all that is queued or being sent
	memory atomic.Int64 // the part of that which is not in files
	// writerSequence is the value of Network.writersStarted when the present writer began. It belongs to the loop.
	writerSequence int64
	drainAwaited   atomic.Bool // the receiver was told of congestion, and awaits Drained
}

// flush sends what this turn has written. It runs on the loop.
func (c *conn) flush() {
	o := c.pendingOutput
	if o == nil {
		return
	}
	c.pendingOutput = nil
	if n := c.network; c.enqueue(o) > int64(n.limits.ReplyBytes) && n.isClientPort(c.port) {
		n.closeSlowClients()
	}
}

// enqueue tries to send the output without blocking, and queues the rest for the writer. If it queues
// any, it returns the memory that all of the port's queued output takes.
func (c *conn) enqueue(o *output) (unsent int64) {
	c.out.mu.Lock()
	defer c.out.mu.Unlock()
	if s := c.socket.Load(); s != nil && !c.out.busy && len(o.sections) == 0 && len(o.bytes) <= directBytes {
		var done bool
		if o.sent, done = s.trySend(o.bytes); done {
			o.release()
			return 0
		}
	}
	c.out.weight.Add(int64(o.weight()))
	c.out.memory.Add(o.memory())
	c.out.queue = append(c.out.queue, o)
	if !c.out.busy {
		c.network.writersStarted++
		c.out.busy, c.out.writerSequence = true, c.network.writersStarted
		c.network.spawn(c.writeLoop)
	}
	return c.port.unsentBytes.Add(o.memory())
}

// closeWhenSent ends the connection now, or leaves that to its writer.
func (c *conn) closeWhenSent() {
	c.out.mu.Lock()
	defer c.out.mu.Unlock()
	if c.out.busy {
		c.out.closing = time.AfterFunc(closeLinger, func() { c.closeWithCause(env.Reset) })
	} else {
		c.closeWithCause(env.Reset)
	}
}

// writeLoop is the writer goroutine: it sends the queue, and ends when that is empty. Once the
// connection is closed, it only releases what is queued.
func (c *conn) writeLoop() {
	for queue := c.takeQueue(); len(queue) > 0; queue = c.takeQueue() {
		for _, o := range queue {
			if c.ctx.Err() == nil && c.sendOutput(o) != nil {
				c.closeWithCause(env.Reset)
			}
			left := c.out.weight.Add(int64(-o.weight()))
			c.out.memory.Add(-o.memory())
			c.port.unsentBytes.Add(-o.memory())
			o.release()
			if left < congestedBytes && c.out.drainAwaited.Load() {
				c.network.loop.Post(c.notifyDrained)
			}
		}
	}
}

// takeQueue gives the writer the queued output. If there is none, the loop may write to the socket again.
func (c *conn) takeQueue() []*output {
	c.out.mu.Lock()
	defer c.out.mu.Unlock()
	queue := c.out.queue
	c.out.queue, c.out.busy = nil, len(queue) > 0
	if !c.out.busy && c.out.closing != nil {
		c.out.closing.Stop()
		c.closeWithCause(env.Reset)
	}
	return queue
}

func (c *conn) sendOutput(o *output) error {
	s := c.socket.Load()
	for _, section := range o.sections {
		if err := s.send(o.bytes[o.sent:section.after], true); err != nil {
			return err
		}
		o.sent = section.after
		if err := s.sendSection(section.Section); err != nil {
			return err
		}
	}
	return s.send(o.bytes[o.sent:], false)
}
