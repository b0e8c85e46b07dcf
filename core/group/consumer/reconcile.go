package consumer

import (
	"maps"
	"slices"

	"quipu/core/guard"
	"quipu/core/ids"
)

var markStillHeld = guard.NewMark("group: a partition waited for its last owner to give it up")

// reconcile moves a member as far towards its target as is safe, and reports
// whether that changed what is stored of it.
func (g *Group) reconcile(m *member, knownEpoch int32, owned report) (changed bool) {
	epoch := g.header.AssignmentEpoch
	if m.settled(epoch) {
		return false
	}
	if len(m.revoking) > 0 {
		if !owned.disowns(m.revoking) {
			return false
		}
		g.release(m, &m.revoking)
		changed = true
	}

	if m.epoch != epoch {
		changed = true
		m.revoke()
		if len(m.revoking) > 0 && !owned.disowns(m.revoking) {
			m.revocation.Set(m.RebalanceTimeout)
			return true
		}
		g.release(m, &m.revoking)
		m.previousEpoch, m.epoch = knownEpoch, epoch
	}

	for _, p := range m.target {
		if _, taken := g.held[p]; !taken {
			g.held[p], m.assigned[p] = struct{}{}, epoch
			changed = true
		}
	}
	if !m.settled(epoch) {
		g.host.Guard.Reach(markStillHeld)
	}
	return changed
}

// revoke sets aside what the member has and its target lacks.
func (m *member) revoke() {
	for p, since := range m.assigned {
		if _, keep := slices.BinarySearchFunc(m.target, p, ids.Partition.Compare); !keep {
			m.revoking[p] = since
			delete(m.assigned, p)
		}
	}
	// Maps never shrink, and each member in turn may once have had every partition.
	if len(m.revoking) > 0 {
		m.assigned = maps.Collect(maps.All(m.assigned))
	}
}

// release frees one of a member's two sets of partitions for others.
func (g *Group) release(m *member, partitions *grants) {
	for p := range *partitions {
		delete(g.held, p)
	}
	*partitions = grants{}
	m.revocation.Stop()
}
