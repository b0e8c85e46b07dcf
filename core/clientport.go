package core

import (
	"errors"

	"quipu/core/api/access"
	"quipu/core/protocol/auth"
	"quipu/core/protocol/wire"
)

// ErrNotServing is the answer of a node that is starting or stopping.
var ErrNotServing = errors.New("the node is not serving clients")

// newAuthenticator gives nil for a node that does not authenticate. It comes before the
// replicas start, since groups that are loaded then assign topics by its ACLs.
func (b *Broker) newAuthenticator() *access.Authenticator {
	if !b.config.Settings.Authenticates() {
		return nil
	}
	gate := access.New(b.env, b.config.Settings, b.cluster, b.handlers.security.TryCatchUp)
	b.handlers.groups.UsePolicy(gate.Policy())
	return gate
}

// openClientPort opens the client port, behind a gate if clients have to say who they are.
func (b *Broker) openClientPort(gate *access.Authenticator) {
	listen := func(gate wire.Authenticator) {
		identity := wire.Identity{Cluster: b.cluster.Image().ClusterID, Node: b.config.Node, Features: b.features, Stale: b.replicas.MayBeReplaced, Leads: b.replicas.LeadsAny}
		b.handlers.monitor.Clients = wire.Listen(b.env, identity, gate, b.handlers.apis())
		b.config.Ready()
	}
	if gate == nil {
		listen(nil)
		return
	}
	gate.Start(b.config.FirstAdmin, func() {
		b.authenticator = gate
		listen(gate)
	})
}

// Login checks who is calling at something other than the client port, such as a
// web page. The caller that it gives may be used off the loop. It is nil, and so
// may do everything, if the node does not authenticate.
func (b *Broker) Login(proof access.Credentials, done func(*auth.Caller, error)) {
	switch {
	case !b.config.Settings.Authenticates():
		done(nil, nil)
	case b.authenticator == nil || b.closing:
		done(nil, ErrNotServing)
	default:
		b.authenticator.Login(proof, done)
	}
}
