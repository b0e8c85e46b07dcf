package wire

import "time"

// A client keeps asking the node that it last used, and believes what that says. Kafka's protocol
// has no answer that means "ask another node", but every client does so when its connection ends.
const (
	// redirectIdleAfter is how long a client may ask in vain. One that needs no more than this node knows is left alone.
	redirectIdleAfter = 500 * time.Millisecond
	// redirectBusyAfter is how long it may if it also has other work here. Clients wait longer
	// and longer to connect again, unless their last connection has lasted this long.
	redirectBusyAfter = 10 * time.Second
)

// AnyNode marks an API that clients send to whichever node they like, to find their way.
func (a API) AnyNode() API {
	a.anyNode = true
	return a
}

// redirection is a connection's time with a node whose metadata may be out of date.
type redirection struct {
	// active is set from the first look-up in that time, at since.
	active bool
	since  time.Duration
	// busy says that the client has sent something else since.
	busy bool
}

// shouldClose reports whether the connection is to be closed after the reply to a call.
func (r *redirection) shouldClose(call *Call, s *Server) bool {
	if !call.api.anyNode {
		r.busy = true
		return false
	}
	now := s.clock.Now()
	if stale := s.identity.Stale != nil && s.identity.Stale(); !stale || !r.active {
		*r = redirection{active: stale, since: now}
		return false
	}
	if r.busy && now-r.since < redirectBusyAfter && s.identity.Leads() {
		return false
	}
	return now-r.since >= redirectIdleAfter
}
