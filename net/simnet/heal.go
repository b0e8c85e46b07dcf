package simnet

// HealWhere is Heal for the links for which shouldHeal reports true. A host stops
// refusing connections, and its name resolves to it again, if shouldHeal(host, host) is true.
func (n *Network) HealWhere(shouldHeal func(from, to string) bool) {
	chosen := map[*link]bool{}
	for ends, l := range n.links {
		chosen[l] = shouldHeal(ends[0], ends[1])
	}
	for _, l := range n.linkList {
		if chosen[l] {
			l.cut, l.delay, l.holds, l.maxPacketSize, l.holdsDialed = false, 0, nil, 0, false
			n.retryHeld(l)
		}
	}
	for name, h := range n.hosts {
		if shouldHeal(name, name) {
			h.refusing, h.resolvesTo = false, ""
		}
	}
}

// AdmitClients keeps a host's client port open from now on, even while it refuses other connections.
func (n *Network) AdmitClients(host string) { n.Host(host).admitsClients = true }
