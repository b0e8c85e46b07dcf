package simnet

import (
	"encoding/binary"
	"math/rand/v2"
	"slices"
	"time"
)

// Scheduler is the simulation that a network lives in.
type Scheduler interface {
	Now() time.Duration
	After(d time.Duration, f func())
	// Rand gives the random stream of that name.
	Rand(name string) *rand.Rand
	// Digest adds delivered bytes to the run's trace hash.
	Digest(p []byte)
}

// Tap sees one end of a connection as its process does. It must not keep the bytes.
type Tap interface {
	// Read is given each frame without its length, and whether the connection is congested.
	Read(frame []byte, congested bool)
	// Wrote is given what the process writes, even after the connection has closed.
	Wrote(p []byte, closed bool)
}

// Network joins hosts. Its fields may be set before the first connection.
type Network struct {
	// Latency is the usual one-way delay of a packet.
	Latency time.Duration
	// Window is how many bytes may be on their way before a connection is congested.
	Window int
	// TapClientPort, unless it is nil, gives a tap for each connection that a host accepts on its client port.
	TapClientPort func(client, server string) Tap
	// OnFrame, unless it is nil, hears of each frame that a process is given.
	OnFrame func(from, to string, message any)
	// OnWrite, unless it is nil, hears of the bytes that a process writes to an open connection, as it does so.
	OnWrite func(from, to string, p []byte)

	scheduler Scheduler
	hosts     map[string]*Host
	links     map[[2]string]*link
	// linkList holds the links in the order in which they were made.
	linkList []*link
}

// link is the way from one host to another. The way back is another link.
type link struct {
	rand  *rand.Rand
	cut   bool
	delay time.Duration
	holds []*kindRange
	// largest, unless 0, is the size of the largest packet that gets through.
	maxPacketSize int
	// holdsDialed holds back what goes over the connections that this end dials.
	holdsDialed bool
	// held are the senders whose next packet waits for the link to let it through.
	held []*endpoint
}

// New makes a network with no hosts.
func New(scheduler Scheduler) *Network {
	return &Network{
		Latency: 200 * time.Microsecond, Window: 1 << 20,
		scheduler: scheduler, hosts: map[string]*Host{}, links: map[[2]string]*link{},
	}
}

// Host gives the host of that name, making it if need be.
func (n *Network) Host(name string) *Host {
	if n.hosts[name] == nil {
		n.hosts[name] = &Host{network: n, name: name, powered: true}
	}
	return n.hosts[name]
}

func (n *Network) link(from, to string) *link {
	key := [2]string{from, to}
	if n.links[key] == nil {
		n.links[key] = &link{rand: n.scheduler.Rand("link " + from + " " + to)}
		n.linkList = append(n.linkList, n.links[key])
	}
	return n.links[key]
}

// latency draws one packet's delay. One in 64 is slow, so that packets on
// different connections overtake each other even with no fault.
func (n *Network) latency(l *link) time.Duration {
	usual := n.Latency + l.delay
	if l.rand.IntN(64) == 0 {
		usual += 20 * n.Latency
	}
	return usual/2 + time.Duration(l.rand.Int64N(int64(usual)+1))
}

// Cut holds back all that one host sends to another. The way back stays open.
func (n *Network) Cut(from, to string) { n.link(from, to).cut = true }

// Uncut undoes Cut. What was held back arrives, each connection at its own pace.
func (n *Network) Uncut(from, to string) {
	n.link(from, to).cut = false
	n.retryHeld(n.link(from, to))
}

// Hold is Cut for the frames whose kinds lie from first to last, and for
// whatever is behind them on their connections. It returns what undoes it.
func (n *Network) Hold(from, to string, first, last uint16) (release func()) {
	l := n.link(from, to)
	hold := &kindRange{first, last}
	l.holds = append(l.holds, hold)
	return func() {
		l.holds = slices.DeleteFunc(l.holds, func(other *kindRange) bool { return other == hold })
		n.retryHeld(l)
	}
}

type kindRange struct{ first, last uint16 }

// HoldLarge is Cut for the packets of over size bytes, and for whatever is behind
// them on their connections, as on a path whose MTU is too small. Zero ends that.
func (n *Network) HoldLarge(from, to string, size int) {
	n.link(from, to).maxPacketSize = size
	n.retryHeld(n.link(from, to))
}

// HoldDials is Cut for the connections that one host makes to another, as by a
// firewall, or ends that. Those that the other makes work both ways.
func (n *Network) HoldDials(from, to string, hold bool) {
	n.link(from, to).holdsDialed = hold
	n.retryHeld(n.link(from, to))
}

// Misdirect has new connections to a host's peer port reach another's, as when
// its name resolves to the wrong address. An empty name ends that.
func (n *Network) Misdirect(host, to string) { n.Host(host).resolvesTo = to }

// blocks reports whether the sender's next packet has to wait.
func (l *link) blocks(sender *endpoint) bool {
	p := &sender.inFlight[0]
	if l.holdsDialed && sender.isDialer || l.maxPacketSize > 0 && len(p.bytes) > l.maxPacketSize {
		return true
	}
	for rest := p.bytes; len(l.holds) > 0 && len(rest) >= lengthSize+kindSize; {
		kind := binary.BigEndian.Uint16(rest[lengthSize:])
		if slices.ContainsFunc(l.holds, func(r *kindRange) bool { return r.first <= kind && kind <= r.last }) {
			return true
		}
		rest = rest[min(len(rest), lengthSize+int(binary.BigEndian.Uint32(rest))):]
	}
	return l.cut
}

func (n *Network) retryHeld(l *link) {
	n.retransmit(l.held)
	l.held = nil
}

// retransmissionTime bounds the wait until a held packet is tried again.
const retransmissionTime = 200 * time.Millisecond

func (n *Network) retransmit(senders []*endpoint) {
	for _, e := range senders {
		n.scheduler.After(time.Duration(e.link.rand.Int64N(int64(retransmissionTime))), e.transmit)
	}
}

// Delay adds about d to every packet from one host to another. Zero ends that.
func (n *Network) Delay(from, to string, d time.Duration) { n.link(from, to).delay = d }

// Refuse makes a host refuse new connections, as a firewall might, or stop doing so.
func (n *Network) Refuse(host string, refuse bool) { n.Host(host).refusing = refuse }

// ResetConnections resets every connection between two hosts.
func (n *Network) ResetConnections(a, b string) {
	for _, e := range n.Host(a).endpointsTo(b) {
		e.reset()
	}
}

// Stall holds back for d what from sends on its present connections with to.
// New connections are not affected, so a retry overtakes the original.
func (n *Network) Stall(from, to string, d time.Duration) {
	for _, e := range n.Host(from).endpointsTo(to) {
		e.stalledUntil = n.scheduler.Now() + d
	}
}

// StallOne is Stall for one of the connections, picked at random, so that one
// kind of message is late while the others flow.
func (n *Network) StallOne(from, to string, d time.Duration) {
	if all := n.Host(from).endpointsTo(to); len(all) > 0 {
		all[n.link(from, to).rand.IntN(len(all))].stalledUntil = n.scheduler.Now() + d
	}
}

// Heal ends every cut, hold, delay and refusal. Stalls run out by themselves.
func (n *Network) Heal() { n.HealWhere(func(_, _ string) bool { return true }) }

func (h *Host) endpointsTo(name string) []*endpoint {
	if h.stack == nil {
		return nil
	}
	return slices.DeleteFunc(slices.Clone(h.stack.endpoints), func(e *endpoint) bool { return e.peer.host.name != name })
}
