package meta

import (
	"slices"

	"quipu/core/base/feature"
	"quipu/core/cluster/image"
)

// Endpoint is where the clients of one of a node's listeners find it.
type Endpoint = image.Endpoint

// clientAddress is the address to register as that of the node's default listener: see [Node.AddressFor].
// A node keeps its last one while any of its listeners advertises that. So the clients of nodes without
// named listeners go on finding it where they did, in whatever order it lists its own.
func (m *Manager) clientAddress() string {
	last := m.image.Node(m.config.Node)
	if last != nil && slices.ContainsFunc(m.config.Endpoints, func(e Endpoint) bool { return e.Address == last.ClientAddress }) {
		return last.ClientAddress
	}
	return m.config.ClientAddress
}

// maybeAdvertiseEndpoints makes up for a registration that was applied without its endpoints, once the
// cluster's feature level allows them.
func (l *lifecycle) maybeAdvertiseEndpoints() {
	m := l.m
	if len(m.config.Endpoints) == 0 || !l.registered() || l.advertised || len(m.image.Node(m.config.Node).Endpoints) > 0 {
		return
	}
	if m.image.Level() >= feature.Listeners {
		l.advertised = true
		m.requests.submit(&image.Record{AdvertiseEndpoints: &image.AdvertiseEndpoints{Endpoints: m.config.Endpoints}}, noTimeout, func(image.Result, error) {})
	} else if len(m.config.Endpoints) > 1 && !l.warnedOfLevel {
		l.warnedOfLevel = true
		m.env.Log.Warn("until all nodes are upgraded and the feature level rises, clients are told of only one of this node's listeners",
			"address", m.image.Node(m.config.Node).ClientAddress, "level", m.image.Level(), "needed", feature.Listeners)
	}
}
