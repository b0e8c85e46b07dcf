package core

import (
	"errors"

	"quipu/core/api/access"
	"quipu/core/api/audit"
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
	authenticator := access.New(b.env, b.config.Settings, b.cluster, b.handlers.security.TryCatchUp,
		access.Options{Tokens: b.config.Tokens, Audit: b.config.Audit, Guard: b.config.Guard})
	b.handlers.groups.UsePolicy(authenticator.Policy())
	b.handlers.sharePartitions.Letters.Policy = authenticator.Policy()
	return authenticator
}

// openClientPort opens the client port, once the authenticator, if there is one, is ready.
func (b *Broker) openClientPort(authenticator *access.Authenticator) {
	listen := func(authenticator wire.Authenticator) {
		identity := wire.Identity{Cluster: b.cluster.Image().ClusterID, Node: b.config.Node, Features: b.features, Stale: b.replicas.MayBeReplaced, Leads: b.replicas.LeadsAny}
		b.handlers.monitor.Clients = wire.Listen(b.env, identity, b.listeners(), authenticator, b.auditedAPIs())
		b.handlers.monitor.Clients.UseQuotas(b.handlers.quotas, b.config.Guard, b.config.Settings.QueuedRequestBytes)
		b.config.Ready()
	}
	if authenticator == nil {
		listen(nil)
		return
	}
	authenticator.Start(b.config.FirstAdmin, func() {
		b.authenticator = authenticator
		listen(authenticator)
	})
}

// listeners lists the node's listeners, and marks the one whose address it has registered as its default.
func (b *Broker) listeners() []wire.Listener {
	registered := b.cluster.Image().Node(b.config.Node)
	listeners := make([]wire.Listener, len(b.config.Settings.Listeners))
	for i, l := range b.config.Settings.Listeners {
		listeners[i] = wire.Listener{Listener: l, IsDefault: l.Name == "" || registered != nil && b.config.Endpoints[i].Address == registered.ClientAddress}
	}
	return listeners
}

// auditedAPIs is the table of APIs, whose rows report their changes if the node has an audit log.
func (b *Broker) auditedAPIs() []wire.API {
	if b.config.Audit == nil {
		return b.handlers.apis()
	}
	b.handlers.admin.Audit = audit.NewChanges(b.config.Audit)
	return b.handlers.admin.Audit.Watch(b.handlers.apis())
}

// Login checks who is calling at something other than the client port, such as a
// web page. The caller that it gives may be used off the loop. It is nil, and so
// may do everything, if the node does not authenticate.
func (b *Broker) Login(credentials access.Credentials, done func(*auth.Caller, error)) {
	switch {
	case !b.config.Settings.Authenticates():
		done(nil, nil)
	case b.authenticator == nil || b.closing:
		done(nil, ErrNotServing)
	default:
		b.authenticator.Login(credentials, done)
	}
}
