package simnet

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"time"

	"quipu/core/base/assert"
	"quipu/core/env"
)

const (
	lengthSize = 4
	kindSize   = 2
	// FrameTimeout is how long half a frame may wait for its other half.
	FrameTimeout = 30 * time.Second
)

// inbox is the receiving half of an endpoint.
type inbox struct {
	protocol env.Protocol
	// switched, unless it is nil, takes the protocol's place.
	switched env.Protocol
	receiver env.Receiver
	// arrived are the packets that the kernel holds and the process has not read.
	arrived []packet
	// stream holds the bytes read that have not been handed over as frames.
	stream        []byte
	frames        int
	paused        bool
	readScheduled bool
}

// arrive is the kernel's part in receiving a packet.
func (e *endpoint) arrive(p packet) {
	switch {
	case p.kind == synPacket:
		e.host.handleSyn(e)
	case e.closed || e.stack == nil:
		p.release()
		if e.stack == nil || e.stack.dead {
			e.send(packet{kind: finPacket})
		}
	case p.kind == synAckPacket:
		e.dialing = false
		e.flush()
		if e.established != nil {
			e.stack.loop.Post(e.established)
		}
	default:
		e.arrived = append(e.arrived, p)
		e.scheduleRead()
	}
}

func (e *endpoint) Pause(paused bool) {
	e.paused = paused
	e.scheduleRead()
}

func (e *endpoint) scheduleRead() {
	if !e.readScheduled && !e.paused && e.receiver != nil && len(e.arrived)+len(e.stream) > 0 {
		e.readScheduled = true
		e.stack.loop.Post(e.read)
	}
}

// read is the process's part in receiving packets. A pause takes hold between packets, since a real
// reader has often got ahead of the loop.
func (e *endpoint) read() {
	e.readScheduled = false
	for !e.closed && !e.paused && len(e.arrived) > 0 {
		p := e.arrived[0]
		e.arrived = e.arrived[1:]
		if p.kind == finPacket || !p.readSections() {
			e.hangUp()
			e.receiver.Closed(p.cause)
			return
		}
		e.host.network.scheduler.Digest(p.bytes)
		e.peer.ackRead(len(p.bytes))
		if len(e.stream) == 0 {
			e.stream = p.bytes
		} else {
			e.stream = append(e.stream, p.bytes...)
		}
		e.deliverFrames()
	}
}

// UntypedProtocol is that of a simulated client. Its frames have no kind, and so may be empty, as SASL's bare replies are.
type UntypedProtocol interface{ Untyped() }

func (e *endpoint) deliverFrames() {
	for !e.closed && len(e.stream) >= lengthSize {
		length := int(int32(binary.BigEndian.Uint32(e.stream)))
		body, protocol := e.stream[lengthSize:], cmp.Or(e.switched, e.protocol)
		_, anyLength := protocol.(UntypedProtocol)
		if length < 0 || length < kindSize && !anyLength || length >= kindSize && len(body) >= kindSize && length > protocol.Limit(binary.BigEndian.Uint16(body)) {
			e.fail(env.Malformed)
			return
		}
		if len(body) < length {
			break
		}
		f := &frame{stack: e.stack, bytes: body[:length:length]}
		e.stream = body[length:]
		var err error
		if f.value, err = protocol.Decode(f.bytes); err != nil {
			e.fail(env.Malformed)
			return
		}
		e.frames++
		e.stack.frames++
		if hear := e.host.network.OnFrame; hear != nil {
			hear(e.peer.host.name, e.host.name, f.value)
		}
		if e.tap != nil && e.switched == nil {
			e.tap.Read(f.bytes, e.congested)
		}
		e.receiver.Received(f)
	}
	if len(e.stream) > 0 {
		e.awaitRestOfFrame()
	}
}

func (e *endpoint) awaitRestOfFrame() {
	frames := e.frames
	e.host.network.scheduler.After(FrameTimeout, func() {
		if !e.closed && !e.paused && e.frames == frames {
			e.fail(env.TimedOut)
		}
	})
}

// fail ends the connection from this side's kernel, and tells the process why.
func (e *endpoint) fail(cause env.Cause) {
	discard(e.arrived)
	e.arrived, e.stream, e.paused = []packet{{kind: finPacket, cause: cause}}, nil, false
	e.scheduleRead()
}

type frame struct {
	stack    *Stack
	bytes    []byte
	value    any
	released bool
}

var poison = bytes.Repeat([]byte{0xDB}, 1024)

func (f *frame) Value() any { return f.value }

// Release overwrites the bytes, as the next user of a pooled buffer would, so that a use after release shows.
func (f *frame) Release() {
	if f.released {
		assert.Failf("a frame is released twice")
	}
	f.released = true
	f.stack.frames--
	for rest := f.bytes; len(rest) > 0; {
		rest = rest[copy(rest, poison):]
	}
}
