package tcp

import (
	"cmp"
	"slices"

	"quipu/core/env"
)

// closeSlowClients closes the clients that have been taking their replies for longest, when
// those of all clients together hold too much memory. A congested connection is
// given no further reply, but one reply can be large and connections are many.
//
// The client that began last is spared, so a reply of any size can be sent.
func (n *Network) closeSlowClients() {
	type laggard struct {
		conn         *conn
		since, bytes int64
	}
	var laggards []laggard
	var total int64
	n.mu.Lock()
	for c := range n.conns {
		if bytes := c.out.memory.Load(); bytes > 0 && n.isClientPort(c.port) && c.ctx.Err() == nil {
			laggards, total = append(laggards, laggard{c, c.out.writerSequence, bytes}), total+bytes
		}
	}
	n.mu.Unlock()
	limit := int64(n.limits.ReplyBytes)
	if total <= limit {
		return // those shed last have yet to let go
	}
	slices.SortFunc(laggards, func(a, b laggard) int { return cmp.Compare(a.since, b.since) })
	for _, l := range laggards[:len(laggards)-1] {
		if total <= limit/4*3 { // going further than needed makes this rare
			break
		}
		l.conn.closeWithCause(env.TimedOut)
		total -= l.bytes
		n.warnRateLimited("closing connections that do not take their replies", "remote", l.conn.remote, "limit_bytes", limit)
	}
}
