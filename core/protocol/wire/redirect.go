package wire

import "time"

// A client keeps asking the node that it last used, and believes what that says. Kafka's protocol
// has no answer that means "ask another node", but every client does so when its connection ends.
const (
	// redirectIdleAfter is how long a client may keep asking a node whose metadata is stale, before
	// its connection is closed. A client that asks once and is content is left alone.
	redirectIdleAfter = 500 * time.Millisecond
	// redirectBusyAfter takes its place for a client that also has other work here. Clients back off
	// longer and longer before they connect again, unless their last connection has lasted this long.
	redirectBusyAfter = 10 * time.Second
)

// AnyNode is for an API that clients send to any node that they know, such as Metadata.
// A node with stale metadata closes a connection that keeps calling it.
func (a API) AnyNode() API {
	a.anyNode = true
	return a
}

// redirection decides when a node with stale metadata closes a connection, to send its client elsewhere.
type redirection struct {
	// active is set from the first AnyNode call while the metadata is stale, which came at since.
	active bool
	since  time.Duration
	// busy says that the client has called another kind of API since then.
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
