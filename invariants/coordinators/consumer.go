package coordinators

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// fastHeartbeatInterval is the documented interval for a member that waits for partitions.
const fastHeartbeatInterval = 250 * time.Millisecond

// invalidHeartbeat is the error that a ConsumerGroupHeartbeat is owed in any group, or nil.
func invalidHeartbeat(r *kmsg.ConsumerGroupHeartbeatRequest) *kerr.Error {
	bad := func(id *string) bool { return id != nil && (*id == "" || len(*id) > maxIDBytes) }
	joins := r.MemberEpoch == joinEpoch
	switch {
	case r.Group == "", bad(r.InstanceID), bad(r.RackID), bad(&r.MemberID) && (r.MemberID != "" || r.Version > 0 || !joins),
		r.MemberEpoch < staticLeaveEpoch, r.MemberEpoch == staticLeaveEpoch && r.InstanceID == nil,
		joins && (r.RebalanceTimeoutMillis < 0 || r.Topics == nil || len(r.Topics) > 0 || r.SubscribedTopicNames == nil && r.SubscribedTopicRegex == nil):
		return kerr.InvalidRequest
	case r.ServerAssignor != nil && *r.ServerAssignor != uniformAssignor && *r.ServerAssignor != rangeAssignor:
		return kerr.UnsupportedAssignor
	}
	return nil
}

// ownedSet is the partitions that a member says it owns. It is nil if the member did not say.
type ownedSet map[partition]bool

func ownedInHeartbeat(r *kmsg.ConsumerGroupHeartbeatRequest) (owned ownedSet) {
	if r.Topics != nil {
		owned = ownedSet{}
	}
	for _, t := range r.Topics {
		for _, index := range t.Partitions {
			owned[partition{Topic: t.TopicID, Index: index}] = true
		}
	}
	return owned
}

func ownedAtJoin(r *kmsg.JoinGroupRequest, known *topics) ownedSet {
	if len(r.Protocols) == 0 {
		return nil
	}
	return ownedInSubscription(string(r.Protocols[0].Metadata), known)
}

func ownedInSubscription(metadata string, known *topics) ownedSet {
	owned := ownedSet{}
	subscription, _ := readSubscription(metadata)
	for _, t := range subscription.OwnedPartitions {
		for _, p := range known.existing(t.Topic, t.Partitions) {
			owned[p] = true
		}
	}
	return owned
}

// hasRevoked reports whether the member is known to own none of the partitions.
func (o ownedSet) hasRevoked(partitions []partition) bool {
	return o != nil && !slices.ContainsFunc(partitions, func(p partition) bool { return o[p] })
}

// canUpgrade reports whether a classic group's members can be taken over by a consumer group.
func (g *group) canUpgrade() bool {
	needsNoUserData := slices.Contains([]string{"range", "roundrobin", "sticky", "cooperative-sticky"}, g.Protocol)
	return g.ProtocolType == consumerType && !g.anyMember(func(m *member) bool {
		if m.Classic == nil {
			return false
		}
		_, subscribes := readSubscription(m.Classic.Protocols[0].Metadata)
		_, userData, readable := readAssignment(m.assignment, &topics{})
		return !subscribes || !readable || len(userData) > 0 && !needsNoUserData
	})
}

// heartbeatRefusal is the error that a group which exists owes a valid ConsumerGroupHeartbeat, or nil.
func (c *Checker) heartbeatRefusal(g *group, r *kmsg.ConsumerGroupHeartbeatRequest, mayUpgrade bool) *kerr.Error {
	if g.Type == classicType && !g.isEmpty() {
		if r.MemberEpoch != joinEpoch {
			return kerr.UnknownMemberID
		}
		if !mayUpgrade || !g.canUpgrade() {
			return kerr.GroupIDNotFound
		}
	}
	if r.MemberEpoch == joinEpoch {
		switch m, holder := g.members[r.MemberID], g.byInstance(r.InstanceID); {
		case m != nil && !sameText(m.Instance, r.InstanceID):
			return kerr.FencedInstanceID
		case m == nil && holder != nil && holder.Classic == nil && holder.epoch != staticLeaveEpoch:
			return kerr.UnreleasedInstanceID
		case m == nil && holder == nil && len(g.members) >= c.number("group.consumer.max.size"):
			return kerr.GroupMaxSizeReached
		}
		return nil
	}
	m, err := g.find(r.MemberID, r.InstanceID)
	switch {
	case err != nil || r.MemberEpoch < joinEpoch:
		return err
	case m.Classic != nil:
		return kerr.UnknownMemberID
	case r.MemberEpoch == m.epoch:
		return nil
	}
	// A member that has only missed an answer names its previous epoch, and owns nothing that it should not.
	owned := ownedInHeartbeat(r)
	ownsMore := slices.ContainsFunc(sortedPartitions(owned), func(p partition) bool { return m.ownedSince(p) == 0 })
	if r.MemberEpoch != m.previousEpoch || m.epoch == staticLeaveEpoch || owned == nil || ownsMore {
		return kerr.FencedMemberEpoch
	}
	return nil
}

// updatedBy is a member as a heartbeat leaves it. A field that is null stays as it was, except in a join.
func updatedBy(m storedMember, call *Call, r *kmsg.ConsumerGroupHeartbeatRequest) storedMember {
	if r.MemberEpoch == joinEpoch {
		m = storedMember{Instance: r.InstanceID}
	}
	m.Client.ID, m.Client.Host, m.Rack = call.ClientID, "/"+call.Host, cmp.Or(r.RackID, m.Rack)
	m.Assignor, m.Regex = *cmp.Or(r.ServerAssignor, &m.Assignor), *cmp.Or(r.SubscribedTopicRegex, &m.Regex)
	if r.RebalanceTimeoutMillis >= 0 {
		m.RebalanceTimeout = milliseconds(r.RebalanceTimeoutMillis)
	}
	if r.SubscribedTopicNames != nil {
		m.Topics = sortedSet(r.SubscribedTopicNames)
	}
	return m
}

func (m *storedMember) sameAs(other storedMember) bool {
	return sameText(m.Instance, other.Instance) && m.Client.ID == other.Client.ID && m.Client.Host == other.Client.Host && sameText(m.Rack, other.Rack) &&
		m.RebalanceTimeout == other.RebalanceTimeout && m.Assignor == other.Assignor && m.Regex == other.Regex && slices.Equal(m.Topics, other.Topics)
}

func sameSubscription(a, b *member) bool {
	return a.Assignor == b.Assignor && a.Regex == b.Regex && slices.Equal(a.Topics, b.Topics)
}

func (a *groupAnswer) judgeConsumerHeartbeat(r *kmsg.ConsumerGroupHeartbeatRequest, answer *kmsg.ConsumerGroupHeartbeatResponse) string {
	mayUpgrade := a.mayMigrate("upgrade") && !a.call.topics.initialLevel
	due := a.someExisting(func(g *group, exists bool) string {
		if !exists && r.MemberEpoch != joinEpoch {
			return wantCode(answer.ErrorCode, kerr.GroupIDNotFound)
		}
		return wantCode(answer.ErrorCode, a.heartbeatRefusal(g, r, mayUpgrade))
	})
	id, first := textOf(answer.MemberID), a.states[0].state
	switch {
	case due != "" || answer.ErrorCode != 0:
		return due
	case id == "" || r.MemberID != "" && id != r.MemberID:
		return fmt.Sprintf("it gives the member id %q", id)
	case r.MemberEpoch < joinEpoch:
		return cmp.Or(unless(answer.MemberEpoch == r.MemberEpoch, "it gives epoch %d to a member that leaves", answer.MemberEpoch), a.checkLeft(r))
	case r.MemberEpoch != joinEpoch && a.alone() && a.heartbeatRefusal(first, r, mayUpgrade) != nil:
		return wantCode(0, a.heartbeatRefusal(first, r, mayUpgrade))
	}
	return a.states.some(func(g *group) string {
		m := g.members[id]
		if m == nil || m.Classic != nil || !m.reconciles || m.epoch != answer.MemberEpoch || m.epoch == joinEpoch {
			return fmt.Sprintf("no member %q at epoch %d is committed", id, answer.MemberEpoch)
		}
		return cmp.Or(
			unless(m.sameAs(updatedBy(m.storedMember, a.call, r)), "the member is stored as %s", show(m.storedMember)),
			a.checkAssignmentSent(m, r, answer.Assignment), a.checkReconciled(g, m, ownedInHeartbeat(r)), a.checkInterval(g, m, milliseconds(answer.HeartbeatIntervalMillis)),
		)
	})
}

// checkLeft requires that a member which leaves is gone. A static one that will be back keeps what it is assigned.
func (a *groupAnswer) checkLeft(r *kmsg.ConsumerGroupHeartbeatRequest) string {
	return a.states.some(func(g *group) string {
		m := g.members[r.MemberID]
		switch {
		case m == nil:
			return "the member was not in the group"
		case r.MemberEpoch == leaveEpoch || m.Classic != nil:
			return a.checkGone(m)
		}
		return unless(m.epoch == staticLeaveEpoch && len(m.revoking) == 0, "the member is stored at epoch %d, with %d partitions to revoke", m.epoch, len(m.revoking))
	})
}

func (a *groupAnswer) checkAssignmentSent(m *member, r *kmsg.ConsumerGroupHeartbeatRequest, sent *kmsg.ConsumerGroupHeartbeatResponseAssignment) string {
	assigned := sortedPartitions(m.assigned)
	if sent == nil {
		old := a.states[0].state.members[m.id]
		changed := a.alone() && old != nil && !maps.Equal(old.assigned, m.assigned)
		return unless(r.Topics == nil && !changed, "it leaves out the assignment %v, which the member may not know", assigned)
	}
	var given []partition
	for _, t := range sent.Topics {
		for _, index := range t.Partitions {
			given = append(given, partition{Topic: t.TopicID, Index: index})
		}
	}
	slices.SortFunc(given, partition.Compare)
	return unless(slices.Equal(given, assigned), "the member is assigned %v", assigned)
}

// assignsAtOnce reports whether a request must leave the group with the target assignment of its epoch.
func (a *groupAnswer) assignsAtOnce(g *group) bool { return a.isSmall(g) && a.patternsMatched(g) }

// checkReconciled requires that a heartbeat or a JoinGroup has taken its member as far as it can go.
func (a *groupAnswer) checkReconciled(g *group, m *member, owned ownedSet) string {
	switch revoking := sortedPartitions(m.revoking); {
	case g.Epoch != g.AssignmentEpoch && a.assignsAtOnce(g):
		return fmt.Sprintf("the group epoch is %d, and the assignment epoch has stayed at %d", g.Epoch, g.AssignmentEpoch)
	case len(revoking) > 0:
		return unless(!owned.hasRevoked(revoking), "the member has revoked %v, and they are still its own", revoking)
	case m.epoch != g.AssignmentEpoch:
		return fmt.Sprintf("the member has nothing to revoke, and stays at epoch %d of %d", m.epoch, g.AssignmentEpoch)
	}
	target, known := a.targetOf(g, m)
	for _, p := range target {
		if m.ownedSince(p) == 0 && g.ownerOf(p, m.id) == nil {
			return fmt.Sprintf("%v is free and in the member's target, and is not assigned", p)
		}
	}
	extra := slices.DeleteFunc(sortedPartitions(m.assigned), func(p partition) bool { return slices.Contains(target, p) })
	return unless(!known || len(extra) == 0, "the member keeps %v at epoch %d, and its target is %v", extra, m.epoch, target)
}

func (a *groupAnswer) checkInterval(g *group, m *member, given time.Duration) string {
	usual := a.terms.Duration("group.consumer.heartbeat.interval.ms")
	fast := min(usual, fastHeartbeatInterval)
	target, known := a.targetOf(g, m)
	switch {
	case a.ownSettings[a.log.name]:
		return ""
	case len(m.revoking) > 0, known && len(target) == len(m.assigned):
		return unless(given == usual, "the member waits for no partition, and the heartbeat interval is %v", usual)
	case known:
		return unless(given == fast, "the member waits for partitions, and its heartbeat interval is then %v", fast)
	}
	return unless(given == usual || given == fast, "the heartbeat interval is %v", usual)
}
