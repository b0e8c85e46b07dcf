package wire

import "time"

// A client keeps asking the node that it last used, and believes what that says. Kafka's protocol
// has no answer that means "ask another node", but every client does so when its connection ends.
const (
	// askingTime is how long a client may ask in vain. One that needs no more than this node knows is left alone.
	askingTime = 500 * time.Millisecond
	// workingTime is how long it may if it also has other work here. Clients wait longer
	// and longer to connect again, unless their last connection has lasted this long.
	workingTime = 10 * time.Second
)

// AnyNode marks an API that clients send to whichever node they like, to find their way.
func (a API) AnyNode() API {
	a.anyNode = true
	return a
}

// redirection is a connection's time with a node whose metadata may be out of date.
type redirection struct {
	// asking is set from the first look-up in that time, at since.
	asking bool
	since  time.Duration
	// working says that the client has sent something else since.
	working bool
}

// endsWith reports whether the connection is to be closed after the reply to a call.
func (r *redirection) endsWith(call *Call, s *Server) bool {
	if !call.api.anyNode {
		r.working = true
		return false
	}
	now := s.clock.Now()
	if stale := s.identity.Stale != nil && s.identity.Stale(); !stale || !r.asking {
		*r = redirection{asking: stale, since: now}
		return false
	}
	if r.working && now-r.since < workingTime && s.identity.Leads() {
		return false
	}
	return now-r.since >= askingTime
}
