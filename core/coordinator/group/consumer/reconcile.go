package consumer

import (
	"maps"
	"slices"

	"quipu/core/base/guard"
	"quipu/core/base/ids"
)

var markUnreleasedPartition = guard.NewMark("group: a partition waited for its last owner to give it up")

// reconcile moves a member as far towards its target as is safe, and reports
// whether that changed what is stored of it.
func (g *Group) reconcile(m *member, knownEpoch int32, owned ownedPartitions) (changed bool) {
	epoch := g.metadata.AssignmentEpoch
	if m.reconciledTo(epoch) {
		return false
	}
	if len(m.pendingRevocation) > 0 {
		if !owned.excludesAll(m.pendingRevocation) {
			return false
		}
		g.releasePartitions(m, &m.pendingRevocation)
		changed = true
	}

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

	for _, p := range m.target {
		if _, taken := g.owned[p]; !taken {
			g.owned[p], m.assigned[p] = struct{}{}, epoch
			changed = true
		}
	}
	if !m.reconciledTo(epoch) {
		g.host.Guard.Reach(markUnreleasedPartition)
	}
	return changed
}

// startRevocation sets aside what the member has and its target lacks.
func (m *member) startRevocation() {
	for p, since := range m.assigned {
		if _, keep := slices.BinarySearchFunc(m.target, p, ids.Partition.Compare); !keep {
			m.pendingRevocation[p] = since
			delete(m.assigned, p)
		}
	}
	// Maps never shrink, and each member in turn may once have had every partition.
	if len(m.pendingRevocation) > 0 {
		m.assigned = maps.Collect(maps.All(m.assigned))
	}
}

// releasePartitions frees one of a member's two sets of partitions for others.
func (g *Group) releasePartitions(m *member, partitions *partitionEpochs) {
	for p := range *partitions {
		delete(g.owned, p)
	}
	*partitions = partitionEpochs{}
	m.revocationTimer.Stop()
}
