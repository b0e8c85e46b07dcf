package tcp

import (
	"context"
	"crypto/tls"
	"errors"
	"io"
	"log/slog"
	"net"
	"net/netip"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"golang.org/x/sync/errgroup"

	"quipu/core/env"
)

// Loop is the event loop, as far as the network needs it.
type Loop interface {
	// Post runs f on the loop. It may be called from any goroutine.
	Post(f func())
	// AtTurnEnd, called on the loop, runs f when all else in this turn is done.
	AtTurnEnd(f func())
}

// Network is a node's sockets.
type Network struct {
	loop   Loop
	log    *slog.Logger
	limits Limits
	ports  [2]port // by env.Port
	// fileSenders is a semaphore for the writers that are reading from the disk.
	fileSenders chan struct{}
	dialTLS     func(host string) *tls.Config
	// writersStarted counts the writer goroutines so far, to tell which is oldest. It belongs to the loop.
	writersStarted int64
	lastWarned     sync.Map // when each message was last logged
	hangUps        sync.Map // how many handshakes in a row each peer has cut short

	ctx        context.Context
	cancel     context.CancelFunc
	goroutines errgroup.Group

	mu    sync.Mutex
	conns map[*conn]struct{}
}

// port is the sockets that listen for clients, or for peers, and the limits that their connections share.
type port struct {
	listeners   []*listener
	connections connectionCounts
	// frameBudget is for frames as they arrive, and decodedBudget for their decoded form.
	frameBudget, decodedBudget memoryBudget
	unsentBytes                atomic.Int64 // the memory that its connections' queued output takes
}

func (n *Network) isClientPort(p *port) bool { return p == &n.ports[env.ClientPort] }

// New makes a network that takes connections from the listeners, and closes
// them in the end. A lone node has none for peers.
func New(loop Loop, log *slog.Logger, limits Limits, clients, peers []Listener) *Network {
	n := &Network{
		loop: loop, log: log, limits: limits,
		fileSenders: make(chan struct{}, fileSenders), conns: map[*conn]struct{}{},
	}
	n.ctx, n.cancel = context.WithCancel(context.Background())
	for i, listeners := range [...][]Listener{env.ClientPort: clients, env.PeerPort: peers} {
		for index, l := range listeners {
			n.ports[i].listeners = append(n.ports[i].listeners, &listener{Listener: l, index: index})
		}
		n.ports[i].frameBudget.init(limits.PortBytes)
		n.ports[i].decodedBudget.init(limits.DecodedBytes)
		n.ports[i].connections.byHost = map[netip.Addr]int{}
	}
	n.spawn(n.sweepConnections)
	return n
}

// spawn starts a goroutine that Close waits for. One connection's failure is
// not the network's, so none of them returns an error.
func (n *Network) spawn(f func()) {
	n.goroutines.Go(func() error { f(); return nil })
}

// Close drops every connection, and waits until the network holds no goroutine
// and no file. Call it when the loop has stopped.
func (n *Network) Close() error {
	n.cancel()
	var err error
	for i := range n.ports {
		for _, listener := range n.ports[i].listeners {
			err = errors.Join(err, listener.Close())
		}
	}
	return errors.Join(err, n.goroutines.Wait())
}

// Dial implements [env.Network].
func (n *Network) Dial(address string, protocol env.Protocol, receiver env.Receiver) env.Conn {
	c := n.newConn(&n.ports[env.PeerPort], address)
	c.receiver = receiver
	c.out.busy = true // writes queue until there is a socket
	n.spawn(func() {
		if err := c.dial(); err != nil {
			c.closeWithCause(dialCause(err))
			c.writeLoop() // which now only releases the queued output
			c.notifyClosed()
			return
		}
		n.spawn(c.writeLoop)
		c.readUntilClosed(protocol)
	})
	return c
}

func (c *conn) dial() error {
	n := c.network
	stream, err := (&net.Dialer{Timeout: dialTimeout}).DialContext(c.ctx, "tcp", c.remote)
	if err != nil {
		n.hangUps.Delete(c.remote)
		return err
	}
	s := newSocket(stream, n.fileSenders, &c.active)
	if n.dialTLS != nil {
		host, _, _ := net.SplitHostPort(c.remote) // it has just been dialled
		if err := s.handshake(c.ctx, n.limits.Handshake, tls.Client, n.dialTLS(host)); err != nil {
			s.close()
			if c.ctx.Err() == nil {
				n.logHandshakeFailure(c.remote, err)
			}
			return err
		}
		n.hangUps.Delete(c.remote)
	}
	c.socket.Store(s)
	return nil
}

// tolerableHangUps is more than the dials that a stopping node cuts short.
const tolerableHangUps = 10

// logHandshakeFailure warns of a failed handshake with a peer, unless a restart explains it.
// A node that is starting keeps callers waiting, and one that is stopping hangs up on them.
func (n *Network) logHandshakeFailure(peer string, err error) {
	switch {
	case errors.Is(err, context.DeadlineExceeded):
	case dialCause(err) != env.Reset:
		n.warnRateLimited("the TLS handshake with a peer failed: check that all nodes have the same peer settings", "peer", peer, "error", err)
	default:
		if count, _ := n.hangUps.LoadOrStore(peer, new(atomic.Int32)); count.(*atomic.Int32).Add(1) > tolerableHangUps {
			n.warnRateLimited("a peer keeps hanging up in the TLS handshake: it has no TLS at its peer port, or is down behind a proxy", "peer", peer)
		}
	}
}

// dialCause gives Refused only if the other machine's kernel refused, since core takes that to mean
// that the process is dead. A name that does not resolve, or a missing route, proves no more than a
// timeout does.
func dialCause(err error) env.Cause {
	switch {
	case errors.Is(err, syscall.ECONNREFUSED):
		return env.Refused
	case errors.Is(err, syscall.ECONNRESET), errors.Is(err, syscall.EPIPE), errors.Is(err, io.EOF):
		return env.Reset
	}
	return env.TimedOut
}

// sweepConnections periodically closes the connections that are idle, or that hold memory for which
// others wait. A periodic check is cheaper than resetting a timer at every read and write.
func (n *Network) sweepConnections() {
	interval := n.limits.MemoryWait / 4
	if n.limits.Idle > 0 {
		interval = max(min(interval, n.limits.Idle/4), time.Millisecond)
	}
	ticker := time.NewTicker(interval)
	defer ticker.Stop()
	for {
		select {
		case <-n.ctx.Done():
			return
		case now := <-ticker.C:
			n.closeIdle(now)
			n.closeMemoryHolders(now)
		}
	}
}

// closeIdle enforces connections.max.idle.ms. A client that waits for a reply, or to be read, is not idle.
func (n *Network) closeIdle(now time.Time) {
	if n.limits.Idle <= 0 {
		return
	}
	n.mu.Lock()
	defer n.mu.Unlock()
	for c := range n.conns {
		awaitsAnswer := (c.heldBytes.Load() > 0 || c.paused.Load()) && c.out.weight.Load() == 0
		if c.active.Swap(false) || awaitsAnswer {
			c.lastActive = now
		} else if n.isClientPort(c.port) && now.Sub(c.lastActive) > n.limits.Idle {
			c.closeWithCause(env.TimedOut)
		}
	}
}

// closeMemoryHolders closes the connections that have held request memory for [Limits.MemoryWait] while
// others waited.
func (n *Network) closeMemoryHolders(now time.Time) {
	for i := range n.ports {
		closed, cutoff := 0, now.Add(-n.limits.MemoryWait)
		for _, c := range append(n.ports[i].frameBudget.longHolders(cutoff), n.ports[i].decodedBudget.longHolders(cutoff)...) {
			if c.ctx.Err() == nil {
				c.closeWithCause(env.TimedOut)
				closed++
			}
		}
		if closed > 0 {
			n.log.Warn("closed connections that held request memory while others waited for it",
				"connections", closed, "limit_bytes", n.limits.PortBytes)
		}
	}
}
