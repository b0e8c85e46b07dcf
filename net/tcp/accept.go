package tcp

import (
	"errors"
	"io"
	"net"
	"net/netip"
	"sync"
	"syscall"
	"time"

	"quipu/core/env"
)

// Accept implements [env.Network]. Until it is called, callers wait in the
// kernel's backlog.
func (n *Network) Accept(which env.Port, protocol env.Protocol, accept func(env.Conn) env.Receiver) {
	p := &n.ports[which]
	for _, l := range p.listeners {
		n.spawn(func() { n.acceptLoop(p, l, protocol, accept) })
	}
}

// acceptLoop accepts a listener's connections until the network is closed.
func (n *Network) acceptLoop(p *port, l *listener, protocol env.Protocol, accept func(env.Conn) env.Receiver) {
	for {
		stream, err := l.Accept()
		if err != nil && n.ctx.Err() != nil {
			return
		} else if err != nil {
			n.warnRateLimited("cannot accept connections", "error", err, "port", l.Addr().String())
			time.Sleep(acceptPause)
			continue
		}
		from, _ := netip.ParseAddrPort(stream.RemoteAddr().String())
		if !n.admitConnection(p, l, from.Addr()) {
			_ = stream.Close()
			continue
		}
		n.spawn(func() {
			defer p.connections.remove(l, from.Addr())
			n.serveAccepted(p, l, stream, protocol, accept)
		})
	}
}

// connectionCounts counts a port's open connections, in all and by remote host.
type connectionCounts struct {
	mu     sync.Mutex
	total  int
	byHost map[netip.Addr]int
}

// admitConnection counts a new connection, or reports false if the port, the listener or the host has reached its limit.
func (n *Network) admitConnection(p *port, l *listener, host netip.Addr) bool {
	maxTotal, maxPerHost, remedy := n.limits.Connections, n.limits.ConnectionsPerHost, n.limits.ConnectionsRemedy
	if !n.isClientPort(p) {
		maxTotal, maxPerHost, remedy = n.limits.PeerConnections, peerConnectionsPerHost, "find what else connects to the peer port, or raise ulimit -n"
	}
	s := &p.connections
	s.mu.Lock()
	defer s.mu.Unlock()
	switch {
	case s.total >= maxTotal:
		n.warnRateLimited("turning connections away: too many are open", "limit", maxTotal, "port", l.Addr().String(), "remedy", remedy)
	case l.MaxConnections > 0 && l.open >= l.MaxConnections:
		n.warnRateLimited("turning a listener's connections away: it has too many open", "limit", l.MaxConnections, "port", l.Addr().String(), "remedy", "raise its listener.name.NAME.max.connections")
	case maxPerHost > 0 && s.byHost[host] >= maxPerHost:
		n.warnRateLimited("turning a host's connections away: it has too many open", "host", host.String(), "limit", maxPerHost)
	default:
		s.total++
		l.open++
		s.byHost[host]++
		return true
	}
	return false
}

func (s *connectionCounts) remove(l *listener, host netip.Addr) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.total--
	l.open--
	if s.byHost[host]--; s.byHost[host] == 0 {
		delete(s.byHost, host)
	}
}

// serveAccepted does an accepted connection's TLS handshake, hands it to core, and reads it until it
// closes. Core never sees a connection whose handshake fails.
func (n *Network) serveAccepted(p *port, l *listener, stream net.Conn, protocol env.Protocol, accept func(env.Conn) env.Receiver) {
	c := n.newConn(p, stream.RemoteAddr().String())
	s := newSocket(stream, n.fileSenders, &c.active)
	c.listener = l.index
	if err := l.secure(c.ctx, s, n.limits.Handshake); err != nil {
		// A health check that connects and leaves is not worth a warning.
		if !errors.Is(err, io.EOF) && !errors.Is(err, syscall.ECONNRESET) && n.ctx.Err() == nil {
			n.warnRateLimited("refused a connection in its TLS handshake", "remote", c.remote, "port", l.Addr().String(), "error", err)
			if l.OnRefused != nil {
				l.OnRefused(c.remote, err)
			}
		}
		s.close()
		c.unregister()
		return
	}
	c.socket.Store(s)
	// Core may authenticate the connection as it accepts it, as by its certificate. So reading
	// starts only after that, or a large first frame would be held to the limit before login.
	_, needsLogin := protocol.(env.PreAuthLimiter)
	c.unauthenticated.Store(needsLogin)
	c.paused.Store(needsLogin)
	n.loop.Post(func() {
		if c.receiver = accept(c); needsLogin {
			c.Pause(false)
		}
	})
	c.readUntilClosed(protocol)
}

// SetAuthenticated implements [env.AuthConn].
func (c *conn) SetAuthenticated() {
	c.unauthenticated.Store(false)
	c.wakeReader()
}

// warnRateLimited logs a message, unless the same was logged a moment ago.
func (n *Network) warnRateLimited(message string, args ...any) {
	last, seen := n.lastWarned.Load(message)
	if !seen || time.Since(last.(time.Time)) > warnInterval {
		n.lastWarned.Store(message, time.Now())
		n.log.Warn(message, args...)
	}
}
