package consumer

import (
	"maps"
	"slices"

	"quipu/core/base/guard"
	"quipu/core/base/ids"
)

var markUnreleasedPartition = guard.NewMark("group: a partition waited for its last owner to give it up")

// reconcile moves a member as far towards its target assignment as is safe, and reports whether its
// current assignment has changed. Owned is what its heartbeat says that it owns, and knownEpoch the
// epoch that it names.
func (g *Group) reconcile(m *member, knownEpoch int32, owned ownedPartitions) (changed bool) {
	epoch := g.metadata.AssignmentEpoch
	g.checkMemberEpoch(m)
	if m.reconciledTo(epoch) {
		return false
	}
	defer g.checkOwnership(m, g.ownedByOthers(m))
	// Nothing else changes until the member has acknowledged the revocation that is pending.
	if len(m.pendingRevocation) > 0 {
		if !owned.excludesAll(m.pendingRevocation) {
			return false
		}
		g.releasePartitions(m, &m.pendingRevocation)
		changed = true
	}

	// There is a new target. The member gets its epoch only once it has revoked what that lacks.
	if m.epoch != epoch {
		changed = true
		m.startRevocation()
		if len(m.pendingRevocation) > 0 && !owned.excludesAll(m.pendingRevocation) {
			m.revocationTimer.Set(m.RebalanceTimeout)
			return true
		}
		g.releasePartitions(m, &m.pendingRevocation)
		m.previousEpoch, m.epoch = knownEpoch, epoch
	}

	// Assign what is free. A partition that its last owner has not revoked yet waits for a later
	// heartbeat.
	for _, p := range m.target {
		if _, taken := g.owned[p]; !taken {
			g.owned[p], m.assigned[p] = struct{}{}, epoch
			changed = true
		}
	}
	if !m.reconciledTo(epoch) {
		g.host.Guard.Cover(markUnreleasedPartition)
	}
	return changed
}

// startRevocation moves the partitions that the member's target lacks from assigned to
// pendingRevocation.
func (m *member) startRevocation() {
	for p, since := range m.assigned {
		if _, keep := slices.BinarySearchFunc(m.target, p, ids.Partition.Compare); !keep {
			m.pendingRevocation[p] = since
			delete(m.assigned, p)
		}
	}
	// Copy the map, since a Go map keeps its largest size, and each member in turn may have had every
	// partition.
	if len(m.pendingRevocation) > 0 {
		m.assigned = maps.Collect(maps.All(m.assigned))
	}
}

// releasePartitions frees a member's assigned partitions, or those pending revocation, for others.
func (g *Group) releasePartitions(m *member, partitions *partitionEpochs) {
	defer g.checkOwnership(m, g.ownedByOthers(m))
	for p := range *partitions {
		delete(g.owned, p)
	}
	*partitions = partitionEpochs{}
	m.revocationTimer.Stop()
}
