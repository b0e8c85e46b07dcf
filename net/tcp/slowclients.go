package tcp

import (
	"cmp"
	"slices"

	"quipu/core/env"
)

// closeSlowClients closes the clients that have been behind with their replies for longest, when all
// unsent replies together exceed [Limits.ReplyBytes]. Backpressure alone does not bound that memory: a
// congested connection gets no further reply, but one reply can be large and connections are many.
//
// The client that fell behind last is kept, so that a reply of any size can be sent.
func (n *Network) closeSlowClients() {
	type slowClient struct {
		conn         *conn
		since, bytes int64
	}
	var slowClients []slowClient
	var total int64
	n.mu.Lock()
	for c := range n.conns {
		if bytes := c.out.memory.Load(); bytes > 0 && n.isClientPort(c.port) && c.ctx.Err() == nil {
			slowClients, total = append(slowClients, slowClient{c, c.out.writerSequence, bytes}), total+bytes
		}
	}
	n.mu.Unlock()
	limit := int64(n.limits.ReplyBytes)
	if total <= limit {
		return // the excess belongs to connections that are closed already
	}
	slices.SortFunc(slowClients, func(a, b slowClient) int { return cmp.Compare(a.since, b.since) })
	for _, l := range slowClients[:len(slowClients)-1] {
		if total <= limit/4*3 { // free a quarter more, so that this scan is rare
			break
		}
		l.conn.closeWithCause(env.TimedOut)
		total -= l.bytes
		n.warnRateLimited("closing connections that do not take their replies", "remote", l.conn.remote, "limit_bytes", limit)
	}
}
