package consumer

import "quipu/core/base/assert"

// These assert the invariants of [Group]. Each takes constant time.

// checkGroupEpoch asserts that the assignment epoch is not ahead of the group epoch.
func (g *Group) checkGroupEpoch() {
	if !g.unchecked && g.metadata.AssignmentEpoch > g.metadata.Epoch {
		assert.Failf("consumer group %q has assignment epoch %d, above its group epoch %d", g.id, g.metadata.AssignmentEpoch, g.metadata.Epoch)
	}
}

// checkMemberEpoch asserts the order of all three epochs, so that reconciliation can only raise a member's.
func (g *Group) checkMemberEpoch(m *member) {
	g.checkGroupEpoch()
	if !g.unchecked && m.epoch > g.metadata.AssignmentEpoch {
		assert.Failf("member %q of consumer group %q has epoch %d, above the assignment epoch %d", m.id, g.id, m.epoch, g.metadata.AssignmentEpoch)
	}
}

func (g *Group) ownedByOthers(m *member) int { return len(g.owned) - m.ownedCount() }

// checkOwnership asserts that a change to one member's partitions has left the number that others
// own as it was before. It would differ if the member took or released a partition with another owner.
func (g *Group) checkOwnership(m *member, before int) {
	if after := g.ownedByOthers(m); !g.unchecked && after != before {
		assert.Failf("a partition of consumer group %q has two owners: a change to member %q took the others' from %d to %d", g.id, m.id, before, after)
	}
}

// skipChecksIfInconsistent turns the assertions off for a group that breaks an invariant as it is
// loaded or upgraded. That state is input: the log may have been damaged, or have lost records
// in an unclean election, and a panic would stop each node that loads it.
func (g *Group) skipChecksIfInconsistent() {
	consistent, owned := 0 <= g.metadata.AssignmentEpoch && g.metadata.AssignmentEpoch <= g.metadata.Epoch, 0
	for _, m := range g.members {
		consistent = consistent && m.epoch <= g.metadata.AssignmentEpoch
		owned += m.ownedCount()
	}
	g.unchecked = !consistent || owned != len(g.owned)
}
