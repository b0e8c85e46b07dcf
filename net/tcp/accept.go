package tcp

import (
	"crypto/tls"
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
	if p := &n.ports[which]; p.listener != nil {
		n.spawn(func() { n.acceptLoop(p, protocol, accept) })
	}
}

func (n *Network) acceptLoop(p *port, protocol env.Protocol, accept func(env.Conn) env.Receiver) {
	for {
		stream, err := p.listener.Accept()
		if err != nil && n.ctx.Err() != nil {
			return
		} else if err != nil {
			n.warnRateLimited("cannot accept connections", "error", err, "port", p.listener.Addr().String())
			time.Sleep(acceptPause)
			continue
		}
		from, _ := netip.ParseAddrPort(stream.RemoteAddr().String())
		if !n.admitConnection(p, from.Addr()) {
			_ = stream.Close()
			continue
		}
		n.spawn(func() {
			defer p.connections.remove(from.Addr())
			n.serveAccepted(p, stream, protocol, accept)
		})
	}
}

// connectionCounts counts a port's connections.
type connectionCounts struct {
	mu     sync.Mutex
	total  int
	byHost map[netip.Addr]int
}

func (n *Network) admitConnection(p *port, host netip.Addr) bool {
	all, each, remedy := n.limits.Connections, n.limits.ConnectionsPerHost, n.limits.ConnectionsRemedy
	if !n.isClientPort(p) {
		all, each, remedy = n.limits.PeerConnections, peerConnectionsPerHost, "find what else connects to the peer port, or raise ulimit -n"
	}
	s := &p.connections
	s.mu.Lock()
	defer s.mu.Unlock()
	switch {
	case s.total >= all:
		n.warnRateLimited("turning connections away: too many are open", "limit", all, "port", p.listener.Addr().String(), "remedy", remedy)
	case each > 0 && s.byHost[host] >= each:
		n.warnRateLimited("turning a host's connections away: it has too many open", "host", host.String(), "limit", each)
	default:
		s.total++
		s.byHost[host]++
		return true
	}
	return false
}

func (s *connectionCounts) remove(host netip.Addr) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.total--
	if s.byHost[host]--; s.byHost[host] == 0 {
		delete(s.byHost, host)
	}
}

// serveAccepted serves one caller. Core never hears of one that fails its handshake.
func (n *Network) serveAccepted(p *port, stream net.Conn, protocol env.Protocol, accept func(env.Conn) env.Receiver) {
	c := n.newConn(p, stream.RemoteAddr().String())
	s := newSocket(stream, n.fileSenders, &c.active)
	if p.tls != nil {
		if err := s.handshake(c.ctx, n.limits.Handshake, tls.Server, p.tls()); err != nil {
			// A probe that connects and leaves is no news.
			if !errors.Is(err, io.EOF) && !errors.Is(err, syscall.ECONNRESET) && n.ctx.Err() == nil {
				n.warnRateLimited("refused a connection in its TLS handshake", "remote", c.remote, "port", p.listener.Addr().String(), "error", err)
			}
			s.close()
			c.unregister()
			return
		}
	}
	c.socket.Store(s)
	// Core may trust a connection at sight, so a stranger's first frame waits for that.
	_, wary := protocol.(env.PreAuthLimiter)
	c.unauthenticated.Store(wary)
	c.paused.Store(wary)
	n.loop.Post(func() {
		if c.receiver = accept(c); wary {
			c.Pause(false)
		}
	})
	c.readUntilClosed(protocol)
}

// SetAuthenticated implements [env.Vetted].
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
