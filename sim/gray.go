package sim

import "time"

// The faults that leave a node half broken: it still answers some, so nobody takes it for dead.

func (b blow) betweenNodes() bool { return b.node != nil && b.nodeNamed(b.to) != nil }

func (b blow) holdLarge() bool {
	if !b.betweenNodes() {
		return false
	}
	b.network.HoldLarge(b.from, b.to, max(b.Amount, 1))
	b.afterwards(func() { b.network.HoldLarge(b.from, b.to, 0) })
	return true
}

func (b blow) holdDials() bool {
	if !b.betweenNodes() {
		return false
	}
	b.network.HoldDials(b.from, b.to, true)
	b.afterwards(func() { b.network.HoldDials(b.from, b.to, false) })
	return true
}

func (b blow) misdirect() bool {
	if !b.betweenNodes() {
		return false
	}
	b.network.Misdirect(b.from, b.to)
	b.breakLinks()
	b.afterwards(func() { b.network.Misdirect(b.from, "") })
	return true
}

func (b blow) breakLinks() {
	for _, other := range b.nodes {
		b.network.ResetConnections(b.from, other.Name())
	}
}

func (b blow) freezeDisk() bool {
	b.node.DiskFrozen = true
	b.afterwards(func() { b.node.RestoreDisk(time.Duration(b.plan.Hardware.Disk)) })
	return true
}

func (b blow) stutter() bool {
	until, frozen := b.world.Now()+b.lasts(), max(b.milliseconds(), time.Millisecond)
	var again func()
	again = func() {
		if b.world.Now() < until && !b.healed && (!b.calm || b.node.neglected) {
			b.node.Pause(frozen)
			b.world.After(frozen+frozen/20, again)
		}
	}
	again()
	return true
}
