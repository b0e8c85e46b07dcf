package coordinators

import (
	"cmp"
	"fmt"
	"maps"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// checkHeartbeatStored requires a heartbeat that the group had to accept, for the record of a member of the consumer protocol.
func (w *groupWrite) checkHeartbeatStored(before, after *member) string {
	for call, r := range requestsTo[*kmsg.ConsumerGroupHeartbeatRequest](&w.log.subject, w.by) {
		valid := invalidHeartbeat(r) == nil && r.MemberEpoch >= joinEpoch && compilePattern(textOf(r.SubscribedTopicRegex)) != nil
		if valid && (r.MemberID == after.id || r.MemberID == "" && before == nil) && w.admits(w.heartbeatRefusal(w.before, r, false), after) &&
			after.sameAs(updatedBy(cmp.Or(before, &member{}).storedMember, call, r)) {
			return ""
		}
	}
	return fmt.Sprintf("member %q is stored as %s, and no heartbeat that the group had to accept says so", after.id, show(after.storedMember))
}

// admits reports whether a member may be stored, given what the group owed its request just before that record. A static
// member that takes over needs no room. Its predecessor is gone by then, and a group that changed protocol may still be full.
func (w *groupWrite) admits(refusal *kerr.Error, m *member) bool {
	n := len(w.removed)
	return refusal == nil || refusal == kerr.GroupMaxSizeReached && m.Instance != nil && n > 0 && sameText(w.removed[n-1].Instance, m.Instance)
}

// checkReconciliation checks one step of a member of a consumer group. It is here that a partition changes hands.
func (w *groupWrite) checkReconciliation(before, after *member) string {
	g := w.after
	for _, p := range after.owned() {
		if owner := g.ownerOf(p, after.id); owner != nil {
			return fmt.Sprintf("%v is given to %q at epoch %d, and %q has owned it since epoch %d", p, after.id, after.epoch, owner.id, owner.ownedSince(p))
		}
	}
	if !before.reconciles {
		return w.checkFirstAssignment(after)
	}
	var released []partition
	for _, p := range before.owned() {
		if since := after.ownedSince(p); since == 0 {
			released = append(released, p)
		} else if since != before.ownedSince(p) && before.revoking[p] != 0 {
			released = append(released, p) // It was revoked, and at once assigned again.
		} else if since != before.ownedSince(p) || before.revoking[p] != 0 && after.assigned[p] != 0 {
			return fmt.Sprintf("%q had %v from epoch %d, and now has it from epoch %d, without a revocation", after.id, p, before.ownedSince(p), since)
		}
	}
	if len(released) > 0 && !w.hasRevoked(before, after, released) {
		return fmt.Sprintf("%v are taken from %q, which is still a member and has not said that it has revoked them", released, after.id)
	}
	return cmp.Or(w.checkMemberEpoch(before, after), w.checkNewPartitions(before, after))
}

// checkFirstAssignment requires that a new member owns nothing, unless it takes over from a static member or from a classic group.
func (w *groupWrite) checkFirstAssignment(m *member) string {
	if w.converted == m.id {
		return ""
	}
	if n := len(w.removed); n > 0 && w.removed[n-1].identity() == m.identity() && m.Instance != nil {
		if old := w.removed[n-1]; maps.Equal(old.assigned, m.assigned) && maps.Equal(old.revoking, m.revoking) {
			return ""
		} else if !w.mayHaveLeft {
			return fmt.Sprintf("%s restarts, and has %v in the place of %v", m.identity(), m.owned(), old.owned())
		}
	}
	return unless(len(m.owned()) == 0 && m.epoch == joinEpoch, "new member %q begins with %v at epoch %d", m.id, m.owned(), m.epoch)
}

// hasRevoked reports whether a request of the member's gives up the partitions.
func (w *groupWrite) hasRevoked(before, after *member, released []partition) bool {
	if after.epoch == staticLeaveEpoch {
		return !slices.ContainsFunc(released, func(p partition) bool { return before.revoking[p] == 0 })
	}
	for call, r := range requestsTo[*kmsg.JoinGroupRequest](&w.log.subject, w.by) {
		// A topic that is made again under its name is another one, so the member need not name the old one's partitions.
		if isFrom(r, after) && (ownedAtJoin(r, call.topics).hasRevoked(released) || call.topics != call.node.topics) {
			return true
		}
	}
	return wasAsked(&w.log.subject, w.by, func(r *kmsg.ConsumerGroupHeartbeatRequest) bool {
		return (r.MemberID == after.id || r.MemberID == "") && r.MemberEpoch >= joinEpoch && ownedInHeartbeat(r).hasRevoked(released)
	})
}

func (w *groupWrite) checkMemberEpoch(before, after *member) string {
	named := func(epoch int32) bool {
		return wasAsked(&w.log.subject, w.by, func(r *kmsg.ConsumerGroupHeartbeatRequest) bool {
			return (r.MemberID == after.id || r.MemberID == "") && r.MemberEpoch == epoch
		})
	}
	switch {
	case after.epoch == before.epoch:
		return unless(after.previousEpoch == before.previousEpoch, "the previous epoch of %q changes, and its epoch does not", after.id)
	case after.epoch == staticLeaveEpoch:
		return unless(named(staticLeaveEpoch), "%q is stored as having left, and has not asked to", after.id)
	case after.epoch != w.after.AssignmentEpoch || len(after.revoking) > 0:
		return fmt.Sprintf("%q moves to epoch %d with %d partitions to revoke, and the assignment epoch is %d", after.id, after.epoch, len(after.revoking), w.after.AssignmentEpoch)
	}
	return unless(after.Classic != nil || named(after.previousEpoch), "%q is stored with the previous epoch %d, which it did not name", after.id, after.previousEpoch)
}

// checkNewPartitions requires that a member gains partitions only at the assignment epoch, and of topics that it subscribes to.
func (w *groupWrite) checkNewPartitions(before, after *member) string {
	g := w.after
	for _, p := range after.owned() {
		if after.ownedSince(p) == before.ownedSince(p) {
			continue
		}
		if after.assigned[p] != after.epoch || after.epoch != g.AssignmentEpoch || len(after.revoking) > 0 {
			return fmt.Sprintf("%q is at epoch %d of %d with %d partitions to revoke, and gains %v as of epoch %d", after.id, after.epoch, g.AssignmentEpoch, len(after.revoking), p, after.assigned[p])
		}
		if t := w.by.node.topics.withID(p.Topic); t.partitions > 0 && g.Epoch == g.AssignmentEpoch && (!t.has(p.Index) || !after.subscribesTo(t.name)) {
			return fmt.Sprintf("%q is assigned %s-%d, and subscribes to %q and the pattern %q", after.id, t.name, p.Index, after.Topics, after.Regex)
		}
	}
	return ""
}

// checkGroupEpoch requires that a consumer group's epoch rises when its members or subscriptions change, and not without cause.
func (w *groupWrite) checkGroupEpoch() string {
	first, g := w.first, w.after
	changed := len(first.members) != len(g.members) || g.anyMember(func(m *member) bool {
		old := cmp.Or(first.byInstance(m.Instance), first.members[m.id])
		return old == nil || old.identity() != m.identity() || !sameSubscription(old, m)
	})
	switch {
	case w.deleted || !first.isConsumerGroup():
		return ""
	case first.Epoch == g.Epoch:
		return unless(!changed, "its members or their subscriptions change, and its epoch stays %d", g.Epoch)
	case changed || w.resubscribed || w.mayHaveLeft || len(w.added) != len(w.removed) || len(w.added) > 1:
		return ""
	}
	// What is left is a change of topics or of ACLs, and a new coordinator that finds the group unsettled.
	settled := w.log.createdIn == w.by.epoch || w.wasStable(first)
	usesPattern := g.anyMember(func(m *member) bool {
		return m.Regex != "" && (m.Client.Principal != "" || w.log.createdIn != w.by.epoch)
	})
	return unless(w.topicsKnown(w.log.created-patternTime) == nil || !settled || usesPattern,
		"its epoch rises from %d to %d, although no member, subscription or topic has changed", first.Epoch, g.Epoch)
}

// wasStable reports whether every member was at the group's epoch, with all partitions assigned.
func (w *groupWrite) wasStable(g *group) bool {
	behind := g.anyMember(func(m *member) bool { return m.epoch != g.Epoch || len(m.revoking) > 0 })
	return !behind && !slices.ContainsFunc(g.subscribedPartitions(w.by.node.topics), func(p partition) bool { return g.ownerOf(p, "") == nil })
}

// checkMigration checks the record with which a group that has members changes protocol.
func (w *groupWrite) checkMigration() string {
	before, after := w.before, w.after
	if after.Epoch != before.Epoch {
		return fmt.Sprintf("it changes protocol, and its epoch goes from %d to %d", before.Epoch, after.Epoch)
	}
	if after.isConsumerGroup() {
		return unless(wasAsked(&w.log.subject, w.by, func(r *kmsg.ConsumerGroupHeartbeatRequest) bool {
			return invalidHeartbeat(r) == nil && w.heartbeatRefusal(before, r, w.mayMigrate("upgrade")) == nil
		}), "it becomes a consumer group, and no heartbeat that it had to accept asks for that")
	}
	return cmp.Or(
		unless(w.mayMigrate("downgrade"), "it becomes a classic group, which the migration policy forbids"),
		unless(!before.anyMember(func(m *member) bool { return m.Classic == nil }), "it becomes a classic group, and has a member of the consumer protocol"),
		unless(after.State == statePreparing && after.Downgraded, "it becomes a classic group, and does not rebalance"),
	)
}

// checkMigratedPartitions requires that a change of protocol leaves each member its epoch and the partitions that it may be working on.
func (w *groupWrite) checkMigratedPartitions() string {
	for i := len(w.log.states) - 1; w.log.states[i].offset >= w.batch.BaseOffset; i-- {
		old, g := w.log.states[i-1].state, w.log.states[i].state
		migrates := old.Type != g.Type && old.anyMember(func(m *member) bool { return m.inConsumerGroup != g.isConsumerGroup() })
		if !migrates || i+2*len(old.members) >= len(w.log.states) {
			continue
		}
		converted := w.log.states[i+2*len(old.members)].state // Each member has two records.
		for _, m := range old.sortedMembers() {
			if contradiction := w.checkMigrated(old, converted, m); contradiction != "" {
				return fmt.Sprintf("it changes protocol, and member %q %s", m.id, contradiction)
			}
		}
	}
	return ""
}

func (w *groupWrite) checkMigrated(old, converted *group, was *member) string {
	m, known := converted.members[was.id], w.topicsKnown(w.log.created)
	switch {
	case m == nil || m.inConsumerGroup == was.inConsumerGroup || m.Classic == nil || was.Classic == nil:
		return "is not converted"
	case converted.generationOf(m) != old.generationOf(was) && old.generationOf(was) > 0:
		return fmt.Sprintf("goes from epoch %d to %d", old.generationOf(was), converted.generationOf(m))
	case known == nil:
		return ""
	case was.inConsumerGroup:
		kept, _, _ := readAssignment(m.assignment, known)
		owned := slices.SortedFunc(slices.Values(known.withoutDeleted(was.owned())), partition.Compare)
		return unless(slices.Equal(kept, owned), "owned %v, and is left with %v", owned, kept)
	}
	assigned, _, _ := readAssignment(was.assignment, known)
	claimed := slices.Concat(assigned, sortedPartitions(ownedInSubscription(was.Classic.Protocols[0].Metadata, known)))
	if i := slices.IndexFunc(claimed, func(p partition) bool { return converted.ownerOf(p, "") == nil }); i >= 0 {
		return fmt.Sprintf("may be working on %v, which is now free", claimed[i])
	}
	return unless(!slices.ContainsFunc(m.owned(), func(p partition) bool { return !slices.Contains(claimed, p) }), "had %v, and now has %v", claimed, m.owned())
}
