package peer

import (
	"slices"

	"quipu/core/env"
)

// EnableRelay lets a channel's links go through a third node where the direct way is blocked,
// and has this node pass on the links of others. nodes lists those that do the same.
// The channel must have no [Carrier] among its messages.
func (h *Hub) EnableRelay(channel Channel, nodes func() []Peer) { h.relays[channel] = nodes }

// chooseRoute picks the way for the next dial. A timeout moves on to the next route, and so does a
// relay that failed, or a long run of refused dials. Anything else goes back to the direct way.
func (l *Link) chooseRoute(wasUp bool, cause env.Cause) {
	if cause == env.TimedOut || !wasUp && (l.route > 0 || l.failures >= refusalsBeforeRelay) {
		l.route++
	} else {
		l.route = 0
	}
}

// refusalsBeforeRelay is how many dials in a row are refused, over about a second, before relays are tried too.
const refusalsBeforeRelay = 8

// nextHop is the node to dial. Every other route is the direct one.
func (l *Link) nextHop() Peer {
	if nodes := l.hub.relays[l.channel]; nodes != nil && l.route%2 == 1 {
		others := slices.DeleteFunc(nodes(), func(p Peer) bool { return p.Node == l.from || p.Node == l.to.Node })
		if len(others) > 0 {
			return others[l.route/2%len(others)]
		}
	}
	return l.to
}

// tunnel joins a link that was accepted to one that this node dials in its sender's name.
// It lasts for one connection on each side, so the two ends see one connection.
type tunnel struct{ in, out *Link }

// startTunnel starts a tunnel for an accepted link, and reports whether it could.
func (h *Hub) startTunnel(in *Link) bool {
	nodes := h.relays[in.channel]
	if nodes == nil {
		return false
	}
	known := nodes()
	i := slices.IndexFunc(known, func(p Peer) bool { return p.Node == *in.remote.To })
	if i < 0 {
		return false
	}
	t := &tunnel{in: in}
	t.out = &Link{hub: h, from: in.remote.Node, to: known[i], channel: in.channel, receiver: t, tunnel: t}
	in.from, in.receiver, in.tunnel = known[i].Node, t, t
	h.startLink(t.out)
	return true
}

// Up answers the sender's Hello only when the far end has answered. So a tunnel that comes up
// late, after its sender has moved on to another link, carries nothing.
func (t *tunnel) Up(link *Link) {
	if link == t.out {
		t.in.sendHello()
		t.in.setUp()
	}
}

func (t *tunnel) Received(link *Link, message any) {
	to := t.in
	if link == t.in {
		to = t.out
	}
	if to.Congested() {
		t.close()
	} else {
		to.Send(message)
	}
}

func (t *tunnel) Down(*Link, bool) {}

func (t *tunnel) close() {
	t.in.Close()
	t.out.Close()
}
