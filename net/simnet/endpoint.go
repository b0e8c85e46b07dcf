package simnet

import (
	"slices"
	"time"

	"quipu/core/env"
)

// endpoint is one end of a connection, and the [env.Conn] of its process.
type endpoint struct {
	host    *Host
	stack   *Stack
	peer    *endpoint
	link    *link
	address string
	tap     Tap // may be nil
	// listener is the index of the one that accepted it.
	listener int

	// isDialer says that this end made the connection, and dialing that it has yet to be answered.
	isDialer, dialing bool
	established       func()
	// closed is set once the process is to hear nothing more.
	closed bool

	// unsent is what this turn has written.
	unsent packet
	// inFlight are the packets on their way. While there are any, exactly one call
	// of transmit is scheduled, or held by a link or a host.
	inFlight     []packet
	transmitting bool
	stalledUntil time.Duration
	// ended is set once the last packet has been sent.
	ended bool
	// queued counts the bytes written that the other process has not taken.
	queued    int
	congested bool

	inbox
}

type packetKind uint8

const (
	dataPacket packetKind = iota
	synPacket
	synAckPacket
	finPacket
)

type packet struct {
	kind  packetKind
	due   time.Duration
	cause env.Cause
	// bytes has room for the sections, which are read into it at the last moment.
	bytes    []byte
	sections []placedSection
}

type placedSection struct {
	env.Section
	at     int
	sender *Host
}

// readSections reads the packet's sections, and reports whether they were all there.
func (p *packet) readSections() bool {
	whole := true
	for _, s := range p.sections {
		n, _ := s.File.ReadAt(p.bytes[s.at:s.at+s.Length], s.Position)
		whole = whole && n == s.Length
	}
	p.release()
	return whole
}

func (p *packet) release() {
	for _, s := range p.sections {
		s.File.Release()
		s.sender.sections--
	}
	p.sections = nil
}

func discard(packets []packet) {
	for i := range packets {
		packets[i].release()
	}
}

func (e *endpoint) Write(p []byte) {
	if e.tap != nil {
		e.tap.Wrote(p, e.closed)
	}
	if e.reserve(len(p)) {
		e.unsent.bytes = append(e.unsent.bytes, p...)
		if hear := e.host.network.OnWrite; hear != nil {
			hear(e.host.name, e.peer.host.name, p)
		}
	}
}

func (e *endpoint) WriteSection(s env.Section) {
	if !e.reserve(s.Length) {
		if s.File != nil {
			s.File.Release()
		}
		return
	}
	e.unsent.sections = append(e.unsent.sections, placedSection{s, len(e.unsent.bytes), e.host})
	e.host.sections++
	e.unsent.bytes = append(e.unsent.bytes, make([]byte, s.Length)...)
}

// reserve accounts for a write, and reports whether there is anything to do.
func (e *endpoint) reserve(size int) bool {
	if e.closed || size == 0 {
		return false
	}
	if len(e.unsent.bytes) == 0 {
		e.stack.loop.AfterTurn(e.flush)
	}
	e.queued += size
	e.congested = e.congested || e.queued > e.host.network.Window
	return true
}

// ackRead notes that the other process has read this many bytes.
func (e *endpoint) ackRead(size int) {
	e.queued -= size
	if e.congested && !e.closed && e.queued <= e.host.network.Window/2 {
		e.stack.loop.Post(func() {
			if e.congested && !e.closed && e.queued <= e.host.network.Window {
				e.congested = false
				e.receiver.Drained()
			}
		})
	}
}

func (e *endpoint) Congested() bool       { return e.congested }
func (e *endpoint) LocalAddress() string  { return e.address }
func (e *endpoint) RemoteAddress() string { return e.peer.address }

// Subject implements [env.AuthConn]. There is no TLS here: a process has only to say whose certificate it holds.
func (e *endpoint) Subject() string {
	if e.peer.stack == nil {
		return ""
	}
	return e.peer.stack.Subject
}

// SetAuthenticated implements [env.AuthConn]. Limits are no lower before authentication here.
func (e *endpoint) SetAuthenticated() {}

// SwitchProtocol implements [env.ProtocolSwitcher].
func (e *endpoint) SwitchProtocol(protocol env.Protocol) { e.switched = protocol }

func (e *endpoint) Close() {
	if e.closed {
		return
	}
	if e.dialing {
		e.hangUp()
		return
	}
	// It stays with its stack until the turn ends, so that a crash finds it.
	e.closed = true
	e.stack.loop.AfterTurn(func() {
		e.flush()
		e.hangUp()
	})
}

func (e *endpoint) flush() {
	if len(e.unsent.bytes) > 0 && !e.dialing {
		e.send(e.unsent)
		e.unsent = packet{}
	}
}

// detach takes the endpoint from its process, and drops what that has not read or sent.
func (e *endpoint) detach() {
	e.closed = true
	e.unsent.release()
	discard(e.arrived)
	e.unsent, e.arrived = packet{}, nil
	e.stack.endpoints = slices.DeleteFunc(e.stack.endpoints, func(other *endpoint) bool { return other == e })
}

func (e *endpoint) hangUp() {
	e.detach()
	e.send(packet{kind: finPacket})
}

// closeOnExit is the end of the endpoint's process. What was on its way may or may not arrive.
func (e *endpoint) closeOnExit(kernelLives bool) {
	e.dropInFlightTail()
	e.detach()
	if kernelLives {
		e.send(packet{kind: finPacket})
	}
}

// reset breaks the connection in the middle: both ends lose a tail, and hear a reset.
func (e *endpoint) reset() {
	for _, end := range []*endpoint{e, e.peer} {
		end.dropInFlightTail()
		end.send(packet{kind: finPacket})
	}
}

func (e *endpoint) dropInFlightTail() {
	if !e.ended {
		keep := e.link.rand.IntN(len(e.inFlight) + 1)
		discard(e.inFlight[keep:])
		e.inFlight = e.inFlight[:keep]
	}
}

func (e *endpoint) send(p packet) {
	if e.ended {
		p.release()
		return
	}
	e.ended = p.kind == finPacket
	network := e.host.network
	latency := network.latency(e.link)
	p.due = network.scheduler.Now() + latency
	e.inFlight = append(e.inFlight, p)
	if !e.transmitting {
		e.transmitting = true
		network.scheduler.After(latency, e.transmit)
	}
}

// transmit delivers the packets that are due, and arranges to be called for the next.
func (e *endpoint) transmit() {
	scheduler := e.host.network.scheduler
	for len(e.inFlight) > 0 {
		switch wait := max(e.inFlight[0].due, e.stalledUntil) - scheduler.Now(); {
		case wait > 0:
			scheduler.After(wait, e.transmit)
			return
		case e.link.blocks(e):
			e.link.held = append(e.link.held, e)
			return
		case !e.peer.host.powered:
			e.peer.host.held = append(e.peer.host.held, e)
			return
		}
		p := e.inFlight[0]
		e.inFlight = slices.Delete(e.inFlight, 0, 1)
		e.peer.arrive(p)
	}
	e.transmitting = false
}

// The broker finds these by type assertion, so only this makes the compiler check them.
var (
	_ env.AuthConn         = (*endpoint)(nil)
	_ env.ProtocolSwitcher = (*endpoint)(nil)
)
