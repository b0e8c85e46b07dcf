package image

import "quipu/core/base/feature"

// Endpoint is where the clients of one of a node's listeners find it (KIP-103).
type Endpoint struct {
	Listener string `cbor:"1,keyasint"`
	// Protocol is the listener's security protocol, for people to read.
	Protocol string `cbor:"2,keyasint"`
	Address  string `cbor:"3,keyasint"`
}

// AddressFor is where a client that has come by another node's listener finds this node. It reports false
// if this node has no such listener, or is nil.
//
// Listeners go by name. A node that is started with --listen has a single one without a name, and so have
// the nodes of earlier releases. That one pairs with each other node's default listener, whose address is
// ClientAddress, so that a cluster can name its listeners one node at a time.
func (n *Node) AddressFor(listener string, isDefault bool) (string, bool) {
	if n == nil {
		return "", false
	} else if listener == "" || len(n.Endpoints) == 0 {
		return n.ClientAddress, isDefault
	}
	for _, e := range n.Endpoints {
		if e.Listener == listener {
			return e.Address, true
		}
	}
	return "", false
}

// AdvertiseEndpoints adds the endpoints of a node that registered before the cluster had feature.Listeners.
type AdvertiseEndpoints struct {
	Endpoints []Endpoint `cbor:"1,keyasint"`
}

func (r *AdvertiseEndpoints) apply(t *transition) error {
	if err := t.image.RequireLevel(feature.Listeners, "a node with several listeners"); err != nil {
		return err
	}
	node := *t.image.Node(t.sender)
	node.Endpoints = r.Endpoints
	t.image.putNode(node)
	t.delta.Nodes = true
	return nil
}
