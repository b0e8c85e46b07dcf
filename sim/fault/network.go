package fault

import "quipu/sim/cluster"

func (f injection) isolate() bool { return f.separate(0) }
func (f injection) split() bool   { return f.separate(f.Amount) }

// separate cuts the target, and the nodes whose bits are in the mask, off from the other nodes.
func (f injection) separate(mask int) (cutAny bool) {
	mask |= 1 << cluster.Index(f.node.ID)
	for i, inside := range f.nodes {
		for j, outside := range f.nodes {
			if mask>>i&1 == 1 && mask>>j&1 == 0 {
				f.cutLink(inside.Name(), outside.Name())
				f.cutLink(outside.Name(), inside.Name())
				cutAny = true
			}
		}
	}
	return cutAny
}

// cutLink counts the faults on a link, so that the end of one does not undo another.
func (f injection) cutLink(from, to string) {
	link := [2]string{from, to}
	f.cuts[link]++
	f.network.Cut(from, to)
	f.world.After(f.duration(), func() {
		if f.cuts[link]--; f.cuts[link] == 0 && !f.healed {
			f.tracef("the link from %s to %s is mended", from, to)
			f.network.Uncut(from, to)
		}
	})
}

func (f injection) cutBothWays() bool {
	f.cutLink(f.to, f.from)
	return f.cutOneWay()
}

func (f injection) cutOneWay() bool {
	f.cutLink(f.from, f.to)
	return true
}

func (f injection) delayPackets() bool {
	f.network.Delay(f.from, f.to, f.amountInMilliseconds())
	f.undoAtEnd(func() { f.network.Delay(f.from, f.to, 0) })
	return true
}

func (f injection) resetConnections() bool {
	f.network.ResetConnections(f.from, f.to)
	return true
}

func (f injection) stallConnections() bool {
	if f.Amount > 0 {
		f.network.StallOne(f.from, f.to, f.duration())
	} else {
		f.network.Stall(f.from, f.to, f.duration())
	}
	return true
}

func (f injection) refuseConnections() bool {
	f.network.Refuse(f.from, true)
	f.resetPeerConnections()
	f.undoAtEnd(func() { f.network.Refuse(f.from, false) })
	return true
}

func (f injection) resetPeerConnections() {
	for _, other := range f.nodes {
		f.network.ResetConnections(f.from, other.Name())
	}
}

// The faults below are gray failures between two nodes: some traffic still gets
// through, so neither takes the other for dead.

func (f injection) betweenNodes() bool { return f.node != nil && f.nodeNamed(f.to) != nil }

func (f injection) holdControl() bool      { return f.holdMessages(cluster.ControlMessages) }
func (f injection) holdReplication() bool  { return f.holdMessages(cluster.ReplicationMessages) }
func (f injection) holdTransactions() bool { return f.holdMessages(cluster.TransactionMessages) }

func (f injection) holdMessages(kinds cluster.MessageKinds) bool {
	if !f.betweenNodes() {
		return false
	}
	f.undoAtEnd(f.cluster.HoldMessages(f.from, f.to, kinds))
	return true
}

func (f injection) holdLarge() bool {
	if !f.betweenNodes() {
		return false
	}
	f.network.HoldLarge(f.from, f.to, max(f.Amount, 1))
	f.undoAtEnd(func() { f.network.HoldLarge(f.from, f.to, 0) })
	return true
}

func (f injection) holdDials() bool {
	if !f.betweenNodes() {
		return false
	}
	f.network.HoldDials(f.from, f.to, true)
	f.undoAtEnd(func() { f.network.HoldDials(f.from, f.to, false) })
	return true
}

func (f injection) misdirect() bool {
	if !f.betweenNodes() {
		return false
	}
	f.network.Misdirect(f.from, f.to)
	f.resetPeerConnections()
	f.undoAtEnd(func() { f.network.Misdirect(f.from, "") })
	return true
}
