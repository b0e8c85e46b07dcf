package coordinators

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// The versions of the classic protocol's requests that brought a change.
const (
	joinWithMemberID, joinWithInstance, joinWithProtocolType, joinWithSkipAssignment = 4, 5, 7, 9

	leaveWithManyMembers, syncWithProtocol = 3, 5
)

// pendingMember is a member id that was given out with MEMBER_ID_REQUIRED (KIP-394).
type pendingMember struct {
	group string
	node  *node
	// It is good for a session from when it was made, which is between these two times.
	goodUntilAtLeast, goodUntilAtMost time.Duration
	// joinedTurn is when a member of that id was committed, or 0. answered says that a JoinGroup with it has been answered.
	joinedTurn int
	answered   bool
}

func (c *Checker) mayBePending(call *Call, r *kmsg.JoinGroupRequest) bool {
	p := c.pendingMembers[r.MemberID]
	return p != nil && r.InstanceID == nil && p.group == r.Group && p.node == call.node && call.arrived < p.goodUntilAtMost && (p.joinedTurn == 0 || p.joinedTurn > call.turn)
}

func (c *Checker) mustBePending(call *Call, r *kmsg.JoinGroupRequest) bool {
	p := c.pendingMembers[r.MemberID]
	return c.mayBePending(call, r) && !p.answered && !call.overlapped && c.now < p.goodUntilAtLeast
}

// classicMayJoin reports whether a consumer group takes new classic members. Without a node's topics it goes by the setting alone.
func (c *Checker) classicMayJoin(known *topics) bool {
	return c.terms.Node("group.consumer.migration.policy") != "disabled" && (known == nil || !known.initialLevel)
}

// joinRefusal is the error that a group owes a JoinGroup, or nil.
func (c *Checker) joinRefusal(g *group, call *Call, r *kmsg.JoinGroupRequest, pending, classicMayJoin bool) *kerr.Error {
	joined, maxSize, mixed := joinedAs(call, r), c.number("group.max.size"), g.isConsumerGroup() && !g.isEmpty()
	switch {
	case joined.SessionTimeout < c.terms.Duration("group.min.session.timeout.ms") || joined.SessionTimeout > c.terms.Duration("group.max.session.timeout.ms"):
		return kerr.InvalidSessionTimeout
	case r.ProtocolType == "" || len(r.Protocols) == 0:
		return kerr.InconsistentGroupProtocol
	case mixed:
		if _, readable := readSubscription(joined.Protocols[0].Metadata); !readable || r.ProtocolType != consumerType {
			return kerr.InconsistentGroupProtocol
		}
		maxSize = c.number("group.consumer.max.size")
	}
	known := g.byInstance(r.InstanceID)
	if r.MemberID != "" && (!pending || g.members[r.MemberID] != nil) {
		var err *kerr.Error
		if known, err = g.find(r.MemberID, r.InstanceID); err != nil || known.Classic == nil {
			return cmp.Or(err, kerr.UnknownMemberID)
		}
	}
	common := slices.ContainsFunc(joined.Protocols, func(p storedProtocol) bool { return g.allOffer(p.Name, known) })
	switch {
	case !common, !g.isEmpty() && r.ProtocolType != g.ProtocolType, mixed && !classicMayJoin && (known == nil || known.Classic == nil):
		return kerr.InconsistentGroupProtocol
	case known == nil && len(g.members) >= maxSize:
		return kerr.GroupMaxSizeReached
	}
	return nil
}

func (a *groupAnswer) judgeJoin(r *kmsg.JoinGroupRequest, answer *kmsg.JoinGroupResponse) string {
	code, mayBePending, mustBePending := answer.ErrorCode, a.mayBePending(a.call, r), a.mustBePending(a.call, r)
	asksForID := r.MemberID == "" && r.InstanceID == nil && r.Version >= joinWithMemberID
	// The errors for a JoinGroup that was held: a later one has replaced it, or its member is gone.
	displaced := code == kerr.RebalanceInProgress.Code && a.call.overlapped ||
		is(code, kerr.UnknownMemberID, kerr.FencedInstanceID) && a.call.overlapped && a.lostMember() || a.isBeingReplaced(code, r.MemberID, r.InstanceID)
	due := a.states.some(func(g *group) string {
		refusal := a.joinRefusal(g, a.call, r, mayBePending, a.classicMayJoin(a.call.topics))
		if mayBePending && !mustBePending && code != codeOf(refusal) {
			refusal = a.joinRefusal(g, a.call, r, false, a.classicMayJoin(a.call.topics))
		}
		if refusal == nil && asksForID {
			refusal = kerr.MemberIDRequired
		}
		return wantCode(code, refusal)
	})
	switch {
	case displaced:
		return ""
	case due != "" || code != 0:
		return cmp.Or(due, unless(answer.Generation == -1, "it gives generation %d with an error", answer.Generation))
	case r.MemberID != "" && answer.MemberID != r.MemberID, r.MemberID == "" && a.states[0].state.members[answer.MemberID] != nil:
		return fmt.Sprintf("it gives the member id %q", answer.MemberID)
	}
	return a.states.some(func(g *group) string {
		m := g.members[answer.MemberID]
		switch {
		case m == nil || m.Classic == nil || !slices.Equal(m.Classic.Protocols, joinedAs(a.call, r).Protocols):
			return fmt.Sprintf("no member %q with those protocols is committed", answer.MemberID)
		case r.Version >= joinWithProtocolType && textOf(answer.ProtocolType) != g.ProtocolType:
			return fmt.Sprintf("the protocol type is %q", g.ProtocolType)
		case !m.inConsumerGroup:
			return a.checkGenerationShown(g, r, answer)
		case answer.Generation != m.epoch || answer.LeaderID != "" || len(answer.Members) > 0 || textOf(answer.Protocol) != m.Classic.Protocols[0].Name:
			return fmt.Sprintf("the member is in a consumer group, which has no leader, at epoch %d", m.epoch)
		}
		return cmp.Or(unless(sameJoin(m.Classic, joinedAs(a.call, r)), "the member is stored as %s", show(m.Classic)), a.checkReconciled(g, m, ownedAtJoin(r, a.call.topics)))
	})
}

// noteJoin follows the member ids that are given out, whether or not the answer can be judged.
func (c *Checker) noteJoin(call *Call, r *kmsg.JoinGroupRequest, answer *kmsg.JoinGroupResponse) string {
	if p := c.pendingMembers[r.MemberID]; p != nil {
		p.answered = true
	}
	if answer.ErrorCode != kerr.MemberIDRequired.Code {
		return ""
	}
	session, used := milliseconds(r.SessionTimeoutMillis), c.pendingMembers[answer.MemberID] != nil
	c.pendingMembers[answer.MemberID] = &pendingMember{group: r.Group, node: call.node, goodUntilAtLeast: call.arrived + session, goodUntilAtMost: c.now + session}
	return unless(answer.MemberID != "" && !used, "the member id %q is not new", answer.MemberID)
}

// isBeingReplaced reports whether a held request is fenced by a static member's restart. That answer does not wait for the restart's record.
func (a *groupAnswer) isBeingReplaced(code int16, id string, instance *string) bool {
	if m := a.last().members[id]; m != nil {
		instance = m.Instance
	}
	return code == kerr.FencedInstanceID.Code && instance != nil && wasAsked(&a.log.subject, a.by, func(r *kmsg.JoinGroupRequest) bool {
		return r != a.call.Request && r.MemberID == "" && sameText(r.InstanceID, instance)
	})
}

// lostMember reports whether any member was removed while the call was open.
func (a *groupAnswer) lostMember() bool {
	for i := 1; i < len(a.states); i++ {
		if len(a.states[i].state.members) < len(a.states[i-1].state.members) {
			return true
		}
	}
	return false
}

// checkGenerationShown compares the answer to a JoinGroup with a classic group's generation.
func (a *groupAnswer) checkGenerationShown(g *group, r *kmsg.JoinGroupRequest, answer *kmsg.JoinGroupResponse) string {
	leads := g.Leader == answer.MemberID
	// A static leader that returns to a stable group must not assign again (KIP-814).
	returned := leads && g.State == stateStable
	switch {
	case g.State == statePreparing || answer.Generation != g.Epoch || textOf(answer.Protocol) != g.Protocol:
		return fmt.Sprintf("the group is %s in generation %d, with the protocol %q", g.State, g.Epoch, g.Protocol)
	case returned && r.MemberID != "":
		return "the leader of a stable group has asked for a rebalance, and there is none"
	case returned && r.Version < joinWithSkipAssignment:
		return unless(answer.LeaderID != answer.MemberID && answer.LeaderID != "" && len(answer.Members) == 0, "a static leader is told to assign again in generation %d", g.Epoch)
	case answer.LeaderID != g.Leader || answer.SkipAssignment != returned:
		return fmt.Sprintf("the group is %s, and its leader is %q", g.State, g.Leader)
	case a.states[0].state.Epoch != g.Epoch && !a.call.overlapped && !sameJoin(g.members[answer.MemberID].Classic, joinedAs(a.call, r)) && a.alone():
		return fmt.Sprintf("the member is stored as %s", show(g.members[answer.MemberID].Classic))
	case !leads:
		return unless(len(answer.Members) == 0, "a follower is shown the members")
	}
	shown := map[string]bool{}
	for _, listed := range answer.Members {
		m := g.members[listed.MemberID]
		if m == nil || m.Classic == nil {
			return fmt.Sprintf("%q is no member", listed.MemberID)
		}
		if metadata, _ := m.Classic.metadataFor(g.Protocol); metadata != string(listed.ProtocolMetadata) || r.Version >= joinWithInstance && !sameText(m.Instance, listed.InstanceID) {
			return fmt.Sprintf("member %q is stored as %s", m.id, show(m.Classic))
		}
		shown[m.id] = true
	}
	return unless(len(shown) == len(g.members) && len(shown) == len(answer.Members), "generation %d has %d members", g.Epoch, len(g.members))
}

// syncRefusal is the error that a group owes a SyncGroup at once, or else the member.
func (g *group) syncRefusal(r *kmsg.SyncGroupRequest) (*member, *kerr.Error) {
	m, err := g.findClassic(r.MemberID, r.InstanceID, r.Generation)
	if err != nil {
		return nil, err
	}
	_, offered := m.Classic.metadataFor(textOf(r.Protocol))
	switch {
	case r.ProtocolType != nil && *r.ProtocolType != g.ProtocolType, r.Protocol != nil && (!offered && m.inConsumerGroup || *r.Protocol != g.Protocol && !m.inConsumerGroup):
		return nil, kerr.InconsistentGroupProtocol
	case g.State == statePreparing, m.inConsumerGroup && m.epoch != g.AssignmentEpoch && len(m.revoking) == 0:
		return nil, kerr.RebalanceInProgress
	}
	return m, nil
}

func (a *groupAnswer) judgeSync(r *kmsg.SyncGroupRequest, answer *kmsg.SyncGroupResponse) string {
	code, first := answer.ErrorCode, a.states[0].state
	// One that was held is failed by a later one, and by whatever starts a rebalance or an upgrade.
	interrupted := a.call.overlapped || a.states.any(func(g *group) bool { return g.State == statePreparing })
	if code == kerr.RebalanceInProgress.Code && (interrupted && a.states.any(func(g *group) bool { return g.State == stateCompleting }) || a.mayHaveBeenLoading() || !a.isSmall(first)) {
		return ""
	}
	if a.isBeingReplaced(code, r.MemberID, r.InstanceID) {
		return ""
	}
	return a.states.some(func(g *group) string {
		m, refusal := g.syncRefusal(r)
		switch {
		case refusal != nil || code != 0:
			return wantCode(code, refusal)
		case r.Version >= syncWithProtocol && (!sameText(answer.ProtocolType, r.ProtocolType) || !sameText(answer.Protocol, r.Protocol)):
			return "it names another protocol"
		case !m.inConsumerGroup:
			return unless(g.State == stateStable && m.assignment == string(answer.MemberAssignment), "the group is %s, and the member's assignment is %x", g.State, m.assignment)
		}
		given, _, readable := readAssignment(string(answer.MemberAssignment), a.call.topics)
		assigned := a.call.topics.withoutDeleted(sortedPartitions(m.assigned))
		return unless(readable && slices.Equal(given, assigned), "the member is assigned %v", assigned)
	})
}

func (a *groupAnswer) judgeHeartbeat(r *kmsg.HeartbeatRequest, code int16) string {
	if code == 0 && a.mayHaveBeenLoading() { // That is Kafka's answer during a load.
		return ""
	}
	return a.states.some(func(g *group) string {
		m, err := g.findClassic(r.MemberID, r.InstanceID, r.Generation)
		switch {
		case err != nil:
			return wantCode(code, err)
		case g.State == statePreparing, m.inConsumerGroup && (m.epoch != g.AssignmentEpoch || len(m.revoking) > 0):
			return wantCode(code, kerr.RebalanceInProgress)
		case !m.inConsumerGroup:
			return wantCode(code, nil)
		case g.Epoch != g.AssignmentEpoch && a.assignsAtOnce(g):
			return fmt.Sprintf("the group epoch is %d, and the assignment epoch has stayed at %d", g.Epoch, g.AssignmentEpoch)
		}
		// It must rejoin when all the partitions that it lacks are free, and not before.
		if target, known := a.targetOf(g, m); known {
			lacking := slices.DeleteFunc(slices.Clone(target), func(p partition) bool { return m.ownedSince(p) != 0 })
			if len(lacking) > 0 && !slices.ContainsFunc(lacking, func(p partition) bool { return g.ownerOf(p, m.id) != nil }) {
				return wantCode(code, kerr.RebalanceInProgress)
			}
			return wantCode(code, nil)
		}
		return unless(is(code, nil, kerr.RebalanceInProgress), "it refuses a member with %s", codeName(code))
	})
}

// leavers lists whom a LeaveGroup of any version names.
func leavers(r *kmsg.LeaveGroupRequest) []kmsg.LeaveGroupRequestMember {
	if r.Version < leaveWithManyMembers {
		return []kmsg.LeaveGroupRequestMember{{MemberID: r.MemberID}}
	}
	return r.Members
}

// findLeaver is find for LeaveGroup, in which an operator may name a static member by its instance id alone.
func (g *group) findLeaver(named kmsg.LeaveGroupRequestMember) (*member, *kerr.Error) {
	if m := g.byInstance(named.InstanceID); m != nil && named.MemberID == "" {
		return m, nil
	}
	return g.find(named.MemberID, named.InstanceID)
}

func (a *groupAnswer) judgeLeave(r *kmsg.LeaveGroupRequest, answer *kmsg.LeaveGroupResponse) string {
	outcomes := answer.Members
	if r.Version < leaveWithManyMembers {
		outcomes = []kmsg.LeaveGroupResponseMember{{MemberID: r.MemberID, ErrorCode: answer.ErrorCode}}
	} else if answer.ErrorCode != 0 || len(outcomes) != len(r.Members) {
		return fmt.Sprintf("it gives %s and %d outcomes for %d members", codeName(answer.ErrorCode), len(outcomes), len(r.Members))
	}
	for i, named := range leavers(r) {
		contradiction := a.states.some(func(g *group) string {
			m, err := g.findLeaver(named)
			if err == nil && outcomes[i].ErrorCode == 0 {
				return a.checkGone(m)
			}
			return wantCode(outcomes[i].ErrorCode, err)
		})
		if contradiction != "" || outcomes[i].MemberID != named.MemberID || !sameText(outcomes[i].InstanceID, named.InstanceID) {
			return fmt.Sprintf("for member %q: %s", named.MemberID, cmp.Or(contradiction, "the outcome is another member's"))
		}
	}
	return ""
}

// checkGone requires that a member's removal is committed.
func (a *groupAnswer) checkGone(m *member) string {
	still := a.last().members[m.id]
	return unless(still == nil || still.joinedAt != m.joinedAt, "the removal of member %q is not committed", m.id)
}
