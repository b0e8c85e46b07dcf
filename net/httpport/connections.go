package httpport

import (
	"crypto/tls"
	"net"
	"net/http"
	"slices"
	"sync"
)

// connections bounds the open connections. At the limit, a new one evicts the one that has waited
// longest for a request, so silent connections cannot lock a health check out.
type connections struct {
	limit int
	open  sync.WaitGroup

	mu      sync.Mutex
	count   int
	waiting []net.Conn // oldest first
}

func (c *connections) trackState(conn net.Conn, state http.ConnState) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.waiting = slices.DeleteFunc(c.waiting, func(other net.Conn) bool { return other == conn })
	switch state {
	case http.StateNew:
		c.open.Add(1)
		c.waiting = append(c.waiting, conn)
		if c.count++; c.count > c.limit {
			closeAbruptly(c.waiting[0])
			c.waiting = c.waiting[1:]
		}
	case http.StateIdle:
		c.waiting = append(c.waiting, conn)
	case http.StateClosed:
		c.count--
		c.open.Done()
	}
}

// closeAbruptly closes a connection without TLS's close_notify alert, whose write could block.
func closeAbruptly(conn net.Conn) {
	if secured, ok := conn.(*tls.Conn); ok {
		conn = secured.NetConn()
	}
	_ = conn.Close()
}
