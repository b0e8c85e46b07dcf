package simnet

import (
	"slices"
	"strconv"
	"strings"
	"time"

	"quipu/core/env"
)

const (
	// DialTimeout is how long a dial waits for an answer.
	DialTimeout = 5 * time.Second
	// firstPort is the number of env.ClientPort. The peer port follows it.
	firstPort = 9092
	// firstDialPort is where the numbers of outgoing connections begin.
	firstDialPort = 30000
)

// Loop is the process on a host.
type Loop interface {
	// Post runs f in a turn of the loop, unless the process ends first.
	Post(f func())
	// AfterTurn runs f at the end of this turn, or of the next if none is running.
	AfterTurn(f func())
}

// Host is a machine's place on the network.
type Host struct {
	// resolvesTo, unless it is empty, is the host whose peer port is reached in place of this one's.
	resolvesTo string

	network *Network
	name    string
	powered bool
	// admitsClients exempts the client port from refusing.
	refusing, admitsClients bool
	// stack belongs to the running process, and is nil when there is none.
	stack *Stack
	// held are the senders whose next packet waits for the power to return.
	held     []*endpoint
	dials    int
	sections int
}

// SectionsInFlight counts the sections of files that the host has sent, and that the network has yet to release.
func (h *Host) SectionsInFlight() int { return h.sections }

// Address is where a port of this host is dialed.
func (h *Host) Address(port env.Port) string { return h.name + ":" + strconv.Itoa(firstPort+int(port)) }

// Attach powers the host and gives a new process its network.
func (h *Host) Attach(loop Loop) *Stack {
	h.powered = true
	h.network.retransmit(h.held)
	h.held = nil
	h.stack = &Stack{host: h, loop: loop}
	return h.stack
}

// Crash ends the host's process. Its kernel lives on: it resets the process's
// connections, and refuses new ones.
func (h *Host) Crash() {
	if h.stack == nil {
		return
	}
	for _, e := range slices.Clone(h.stack.endpoints) {
		e.closeOnExit(h.powered)
	}
	h.stack.dead = true
	h.stack = nil
}

// PowerOff silences the host. Others learn of it only by waiting in vain, or
// from the reset that their packets get once the power is back.
func (h *Host) PowerOff() {
	h.powered = false
	h.Crash()
}

// Stack is the [env.Network] of one process.
type Stack struct {
	// Subject is that of the certificate which the process shows on its connections, or empty.
	Subject string
	// ClientPorts, unless it is nil, has the number of each listener's port, in place of the usual client port.
	ClientPorts []int

	host      *Host
	loop      Loop
	dead      bool
	listeners [2]listener
	endpoints []*endpoint
	// frames counts the frames that have been received and not released.
	frames int
}

type listener struct {
	protocol env.Protocol
	accept   func(env.Conn) env.Receiver
	backlog  []*endpoint
}

// Frames counts the frames that the process has received and not released.
func (s *Stack) Frames() int { return s.frames }

// Accept implements [env.Network].
func (s *Stack) Accept(port env.Port, protocol env.Protocol, accept func(env.Conn) env.Receiver) {
	l := &s.listeners[port]
	l.protocol, l.accept = protocol, accept
	s.loop.Post(l.acceptBacklog)
}

func (l *listener) acceptBacklog() {
	for l.accept != nil && len(l.backlog) > 0 {
		e := l.backlog[0]
		l.backlog = l.backlog[1:]
		e.protocol, e.receiver = l.protocol, l.accept(e)
		e.scheduleRead()
	}
}

// Dial implements [env.Network]. It reaches client ports too.
func (s *Stack) Dial(address string, protocol env.Protocol, receiver env.Receiver) env.Conn {
	return s.Connect(address, protocol, receiver, nil)
}

// Connect is Dial that calls established, unless it is nil, after the handshake.
func (s *Stack) Connect(address string, protocol env.Protocol, receiver env.Receiver, established func()) env.Conn {
	network, here := s.host.network, s.host
	name, _, _ := strings.Cut(address, ":")
	if meant := network.Host(name); meant.resolvesTo != "" && address == meant.Address(env.PeerPort) {
		name, address = meant.resolvesTo, network.Host(meant.resolvesTo).Address(env.PeerPort)
	}
	here.dials++
	near := &endpoint{
		host: here, link: network.link(here.name, name), address: here.name + ":" + strconv.Itoa(firstDialPort+here.dials),
		inbox: inbox{protocol: protocol, receiver: receiver}, isDialer: true, dialing: true, established: established,
	}
	far := &endpoint{host: network.Host(name), link: network.link(name, here.name), address: address, peer: near}
	near.peer = far
	s.addEndpoint(near)
	if s.dead {
		near.detach()
		return near
	}
	near.send(packet{kind: synPacket})
	network.scheduler.After(DialTimeout, func() {
		if near.dialing && !near.closed {
			near.fail(env.TimedOut)
		}
	})
	return near
}

func (s *Stack) addEndpoint(e *endpoint) {
	e.stack = s
	s.endpoints = append(s.endpoints, e)
}

// listenerAt gives the index of the port's listener that has the address, or -1.
func (s *Stack) listenerAt(port env.Port, address string) int {
	if port == env.ClientPort && s.ClientPorts != nil {
		return slices.IndexFunc(s.ClientPorts, func(number int) bool { return address == s.host.name+":"+strconv.Itoa(number) })
	} else if address == s.host.Address(port) {
		return 0
	}
	return -1
}

// Listener implements [env.ListenerConn].
func (e *endpoint) Listener() int { return e.listener }

// handleSyn is the kernel's reply to a dial that has reached the endpoint e.
func (h *Host) handleSyn(e *endpoint) {
	for _, port := range []env.Port{env.ClientPort, env.PeerPort} {
		if open := !h.refusing || h.admitsClients && port == env.ClientPort; h.stack == nil || !open {
			continue
		}
		if e.listener = h.stack.listenerAt(port, e.address); e.listener >= 0 {
			h.stack.addEndpoint(e)
			if tap := h.network.TapClientPort; tap != nil && port == env.ClientPort {
				e.tap = tap(e.peer.host.name, h.name)
			}
			e.send(packet{kind: synAckPacket})
			l := &h.stack.listeners[port]
			l.backlog = append(l.backlog, e)
			h.stack.loop.Post(l.acceptBacklog)
			return
		}
	}
	e.closed = true
	e.send(packet{kind: finPacket, cause: env.Refused})
}
