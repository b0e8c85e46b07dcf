package peer

import (
	"encoding/binary"
	"time"

	"quipu/core/base/codec"
	"quipu/core/base/ids"
	"quipu/core/env"
)

const (
	// pingInterval is how long a link may send nothing before it sends a ping.
	pingInterval = time.Second
	// maxSilentIntervals is how many intervals without a frame end a connection. They
	// are counted, not timed, so a node that was itself paused blames nobody.
	maxSilentIntervals = 6
	// The wait before a redial doubles from the first of these to the second.
	firstBackoff, maxBackoff = 5 * time.Millisecond, 500 * time.Millisecond
	// unreachableAfter is how long dials may fail before that is logged. It outlasts a restart.
	unreachableAfter = 10 * time.Second
)

// Link is a connection to one other node. The side that dialled keeps it up, by dialling again.
type Link struct {
	hub *Hub
	// from is this node, or the one that a relay stands in for. to has no address if the other node dialled.
	from     ids.Node
	to       Peer
	channel  Channel
	receiver Receiver
	remote   Hello

	conn  env.Conn  // nil between connections
	timer env.Timer // the next ping, or the next dial
	up    bool
	// wasReset is set from the reset of a working connection until a redial
	// tells whether the process is still there.
	wasReset        bool
	closed          bool
	sentSincePing   bool // since the last ping interval
	silentIntervals int  // ping intervals since the last frame
	failures        int  // connections lost since one lasted
	// downSince is when the link was started, or was last up.
	downSince time.Duration
	// route counts the ways that have been tried since the direct one failed.
	route int
	// misdirected is set from when another node answers until the link is next up.
	misdirected bool
	// tunnel is set on both of the links between which this node relays.
	tunnel *tunnel
}

// Remote is the other node's latest Hello.
func (l *Link) Remote() Hello { return l.remote }

// ExpectListener says that the node of a link just dialled is known to have been
// running. A refused dial then reports it dead, with no reset before it.
func (l *Link) ExpectListener() { l.wasReset = true }

// IsUp reports whether messages can be sent.
func (l *Link) IsUp() bool { return l.up }

// Congested reports that the other node is not keeping up. A receiver with a
// method Drained(*Link) hears when that has passed.
func (l *Link) Congested() bool { return l.up && l.conn.Congested() }

// Send sends a pointer to a registered message, or drops it if the link is
// down. Sections, whose references it takes over, are a Carrier's bytes.
func (l *Link) Send(message any, sections ...env.Section) {
	if l.up {
		l.write(message, sections)
		return
	}
	for _, section := range sections {
		section.File.Release()
	}
}

func (l *Link) write(message any, sections []env.Section) {
	buffer := &l.hub.encodeBuffer
	buffer.Reset()
	var head [6]byte
	binary.BigEndian.PutUint16(head[4:], kindOf(message))
	buffer.Write(head[:])
	codec.MarshalTo(buffer, message)
	length := buffer.Len() - 4
	for _, section := range sections {
		length += section.Length
	}
	binary.BigEndian.PutUint32(buffer.Bytes(), uint32(length))
	l.conn.Write(buffer.Bytes())
	for _, section := range sections {
		l.conn.WriteSection(section)
	}
	l.sentSincePing = true
}

// Close ends the link for good. Its receiver hears nothing more.
func (l *Link) Close() {
	if l.closed {
		return
	}
	l.closed, l.up = true, false
	l.timer.Stop()
	if l.conn != nil {
		l.conn.Close()
	}
	l.hub.removeLink(l)
}

// Redial gives up the present connection, so that the address is resolved anew.
func (l *Link) Redial() {
	if l.conn != nil && !l.closed {
		l.disconnect(env.Malformed)
	}
}

func (l *Link) isOutbound() bool { return l.to.Address != "" }

func (l *Link) dial() {
	next := l.nextHop()
	l.attach(l.hub.env.Network.Dial(next.Address, protocol{}, connection{l}))
	l.write(&Hello{Version: protocolVersion, Node: l.from, Cluster: l.hub.cluster, Channel: l.channel, To: &l.to.Node, Relay: next != l.to}, nil)
}

func (l *Link) attach(conn env.Conn) {
	l.conn, l.silentIntervals = conn, 0
	l.timer = l.hub.env.Clock.After(pingInterval, l.pingOrTimeOut)
}

func (l *Link) sendHello() {
	l.write(&Hello{Version: protocolVersion, Node: l.from, Cluster: l.hub.cluster, Channel: l.channel}, nil)
}

// pingOrTimeOut runs once in each pingInterval of a connection.
func (l *Link) pingOrTimeOut() {
	if l.silentIntervals++; l.silentIntervals > maxSilentIntervals {
		l.disconnect(env.TimedOut)
		return
	}
	if l.up {
		l.failures = 0
		if !l.sentSincePing {
			l.write(&ping{}, nil)
		}
	}
	l.sentSincePing = false
	l.timer = l.hub.env.Clock.After(pingInterval, l.pingOrTimeOut)
}

// handleHello takes the first message of a connection, and brings the link up if the right node sent it.
func (l *Link) handleHello(hello *Hello) {
	switch {
	case !l.hub.acceptsHello(hello):
		l.disconnect(env.Malformed)
	case !l.isOutbound():
		l.acceptInbound(hello)
	case hello.Node != l.to.Node:
		if !l.misdirected && l.channel == Control {
			l.hub.env.Log.Warn("another node answers at a peer's address: trying again until its name or --voters is right",
				"node", l.to.Node, "address", l.to.Address, "answered", hello.Node)
		}
		l.misdirected = true
		l.disconnect(env.Malformed)
	default:
		l.remote = *hello
		l.setUp()
	}
}

// acceptInbound answers the Hello of a node that has dialled this one, or relays it to the node that it wants.
func (l *Link) acceptInbound(hello *Hello) {
	l.remote, l.channel = *hello, hello.Channel
	if hello.To != nil && *hello.To != l.hub.self {
		if !hello.Relay {
			l.sendHello() // which tells it whom it has reached
			l.Close()
		} else if !l.hub.startTunnel(l) {
			l.Close()
		}
		return
	}
	if accept := l.hub.services[l.channel]; accept != nil {
		l.receiver = accept(l)
	}
	if l.receiver == nil || l.closed {
		l.Close()
		return
	}
	l.sendHello()
	l.hub.redialNow(hello.Node)
	l.setUp()
}

func (l *Link) setUp() {
	l.up, l.wasReset, l.misdirected, l.failures = true, false, false, min(l.failures, 1)
	delete(l.hub.unreachable, l.to)
	l.receiver.Up(l)
}

func (l *Link) disconnect(cause env.Cause) {
	l.conn.Close()
	l.handleDisconnect(cause)
}

// handleDisconnect plans the next dial of an outbound link, and tells the receiver.
func (l *Link) handleDisconnect(cause env.Cause) {
	wasUp, dead := l.up, l.wasReset && cause == env.Refused
	l.wasReset = cause == env.Reset && (wasUp || l.wasReset)
	l.conn, l.up = nil, false
	l.timer.Stop()
	if l.tunnel != nil {
		l.tunnel.close()
		return
	}
	if !l.isOutbound() {
		l.closed = true
	} else {
		l.maybeLogUnreachable(wasUp, cause)
		l.chooseRoute(wasUp, cause)
		l.timer = l.hub.env.Clock.After(l.backoff(), l.dial)
		l.failures++
	}
	if wasUp || dead {
		l.receiver.Down(l, dead)
	}
}

// maybeLogUnreachable names, once for all its links, an address at which a node cannot be reached. A learner
// dials the voters, so it joins and leads even if nobody can dial it, and nothing else would say why it has no followers.
func (l *Link) maybeLogUnreachable(wasUp bool, cause env.Cause) {
	h := l.hub
	if wasUp {
		l.downSince = h.env.Clock.Now()
	}
	// A node that is starting takes connections, and resets those of the channels that it does not serve yet.
	failed := cause == env.Refused || cause == env.TimedOut
	if failed && h.env.Clock.Now()-l.downSince >= unreachableAfter && !h.unreachable[l.to] {
		h.unreachable[l.to] = true
		h.env.Log.Warn("cannot reach a node at its peer address: if it is running, check that this machine can resolve and connect to that, or give the node another with --peer-advertise or in --voters",
			"node", l.to.Node, "address", l.to.Address)
	}
}

func (l *Link) backoff() time.Duration {
	if l.failures == 0 {
		return 0
	}
	return min(firstBackoff<<min(l.failures-1, 10), maxBackoff)
}

// connection is a link as an [env.Receiver].
type connection struct{ link *Link }

func (c connection) Closed(cause env.Cause) { c.link.handleDisconnect(cause) }

func (c connection) Drained() {
	if receiver, ok := c.link.receiver.(interface{ Drained(*Link) }); ok && c.link.up {
		receiver.Drained(c.link)
	}
}

func (c connection) Received(frame env.Frame) {
	l, message := c.link, frame.Value()
	l.silentIntervals = 0
	if carrier, ok := message.(Carrier); ok && l.up {
		carrier.Hold(frame.Release)
	} else {
		frame.Release()
	}
	hello, isHello := message.(*Hello)
	_, isPing := message.(*ping)
	switch {
	case isHello == l.up || isHello && l.tunnel != nil && !l.isOutbound(): // the first frame is a Hello, and no other is
		l.disconnect(env.Malformed)
	case isHello:
		l.handleHello(hello)
	case !isPing:
		l.receiver.Received(l, message)
	}
}
