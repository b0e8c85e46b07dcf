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
		n.spawn(func() { n.acceptAll(p, protocol, accept) })
	}
}

func (n *Network) acceptAll(p *port, protocol env.Protocol, accept func(env.Conn) env.Receiver) {
	for {
		stream, err := p.listener.Accept()
		if err != nil && n.ctx.Err() != nil {
			return
		} else if err != nil {
			n.warn("cannot accept connections", "error", err, "port", p.listener.Addr().String())
			time.Sleep(acceptPause)
			continue
		}
		from, _ := netip.ParseAddrPort(stream.RemoteAddr().String())
		if !n.takeSeat(p, from.Addr()) {
			_ = stream.Close()
			continue
		}
		n.spawn(func() {
			defer p.seats.leave(from.Addr())
			n.welcome(p, stream, protocol, accept)
		})
	}
}

// seats counts a port's connections.
type seats struct {
	mu     sync.Mutex
	taken  int
	byHost map[netip.Addr]int
}

func (n *Network) takeSeat(p *port, host netip.Addr) bool {
	all, each, remedy := n.limits.Connections, n.limits.ConnectionsPerHost, n.limits.ConnectionsRemedy
	if !n.forClients(p) {
		all, each, remedy = n.limits.PeerConnections, peerConnectionsPerHost, "find what else connects to the peer port, or raise ulimit -n"
	}
	s := &p.seats
	s.mu.Lock()
	defer s.mu.Unlock()
	switch {
	case s.taken >= all:
		n.warn("turning connections away: too many are open", "limit", all, "port", p.listener.Addr().String(), "remedy", remedy)
	case each > 0 && s.byHost[host] >= each:
		n.warn("turning a host's connections away: it has too many open", "host", host.String(), "limit", each)
	default:
		s.taken++
		s.byHost[host]++
		return true
	}
	return false
}

func (s *seats) leave(host netip.Addr) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.taken--
	if s.byHost[host]--; s.byHost[host] == 0 {
		delete(s.byHost, host)
	}
}

// welcome serves one caller. Core never hears of one that fails its handshake.
func (n *Network) welcome(p *port, stream net.Conn, protocol env.Protocol, accept func(env.Conn) env.Receiver) {
	c := n.newConn(p, stream.RemoteAddr().String())
	s := newSocket(stream, n.fileSenders, &c.active)
	if p.tls != nil {
		if err := s.handshake(c.ctx, n.limits.Handshake, tls.Server, p.tls()); err != nil {
			// A probe that connects and leaves is no news.
			if !errors.Is(err, io.EOF) && !errors.Is(err, syscall.ECONNRESET) && n.ctx.Err() == nil {
				n.warn("refused a connection in its TLS handshake", "remote", c.remote, "port", p.listener.Addr().String(), "error", err)
			}
			s.close()
			c.forget()
			return
		}
	}
	c.socket.Store(s)
	// Core may trust a connection at sight, so a stranger's first frame waits for that.
	_, wary := protocol.(env.Wary)
	c.stranger.Store(wary)
	c.paused.Store(wary)
	n.loop.Post(func() {
		if c.receiver = accept(c); wary {
			c.Pause(false)
		}
	})
	c.serve(protocol)
}

// Trust implements [env.Vetted].
func (c *conn) Trust() {
	c.stranger.Store(false)
	c.wakeReader()
}

// warn logs a message, unless the same was logged a moment ago.
func (n *Network) warn(message string, args ...any) {
	last, seen := n.warned.Load(message)
	if !seen || time.Since(last.(time.Time)) > warnEvery {
		n.warned.Store(message, time.Now())
		n.log.Warn(message, args...)
	}
}
