package core

import (
	"errors"

	"quipu/core/access"
	"quipu/core/auth"
	"quipu/core/wire"
)

// ErrNotServing is the answer to a login at a node that is starting or stopping.
var ErrNotServing = errors.New("the node is not serving clients")

// serve opens the client port, behind a gate if clients have to say who they are.
func (b *Broker) serve() {
	listen := func(gate wire.Gate) {
		wire.Listen(b.env, wire.Identity{Cluster: b.cluster.Image().ClusterID, Node: b.config.Node, Features: features}, gate, b.handlers.apis())
		b.config.Ready()
	}
	if !b.config.Settings.Authenticates() {
		listen(nil)
		return
	}
	gate := access.New(b.env, b.config.Settings, b.cluster, b.handlers.security.Freshen)
	gate.Open(b.config.FirstAdmin, func() {
		b.gate = gate
		listen(gate)
	})
}

// Login checks a password for something other than the client port, such as a
// web page. The caller that it gives may be used off the loop. It is nil, and so
// may do everything, if the node does not authenticate.
func (b *Broker) Login(user, password, host string, done func(*auth.Caller, error)) {
	switch {
	case !b.config.Settings.Authenticates():
		done(nil, nil)
	case b.gate == nil || b.closing:
		done(nil, ErrNotServing)
	default:
		b.gate.Login(user, password, host, done)
	}
}
