package core

import (
	"errors"

	"quipu/core/access"
	"quipu/core/auth"
	"quipu/core/wire"
)

// ErrNotServing is the answer of a node that is starting or stopping.
var ErrNotServing = errors.New("the node is not serving clients")

// newGate gives nil for a node that does not authenticate. It comes before the
// replicas start, since groups that are loaded then assign topics by its ACLs.
func (b *Broker) newGate() *access.Gate {
	if !b.config.Settings.Authenticates() {
		return nil
	}
	gate := access.New(b.env, b.config.Settings, b.cluster, b.handlers.security.Freshen)
	b.handlers.groups.UsePolicy(gate.Policy())
	return gate
}

// serve opens the client port, behind a gate if clients have to say who they are.
func (b *Broker) serve(gate *access.Gate) {
	listen := func(gate wire.Gate) {
		identity := wire.Identity{Cluster: b.cluster.Image().ClusterID, Node: b.config.Node, Features: b.features, Stale: b.replicas.MayBeReplaced, Leads: b.replicas.LeadsAny}
		b.handlers.vitals.Clients = wire.Listen(b.env, identity, gate, b.handlers.apis())
		b.config.Ready()
	}
	if gate == nil {
		listen(nil)
		return
	}
	gate.Open(b.config.FirstAdmin, func() {
		b.gate = gate
		listen(gate)
	})
}

// Login checks who is calling at something other than the client port, such as a
// web page. The caller that it gives may be used off the loop. It is nil, and so
// may do everything, if the node does not authenticate.
func (b *Broker) Login(proof access.Proof, done func(*auth.Caller, error)) {
	switch {
	case !b.config.Settings.Authenticates():
		done(nil, nil)
	case b.gate == nil || b.closing:
		done(nil, ErrNotServing)
	default:
		b.gate.Login(proof, done)
	}
}
