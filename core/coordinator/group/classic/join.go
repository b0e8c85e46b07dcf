package classic

import (
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"quipu/core/base/apierr"
	"quipu/core/base/guard"
	"quipu/core/coordinator/group/budget"
	"quipu/core/coordinator/group/membership"
)

// maxProtocols bounds the protocols that a member offers. Real ones offer up to four.
const maxProtocols = 64

// leaderBytesPerItem converts a group's memory to the work of listing all members for its leader,
// which the leader can ask for again and again with a small request.
const leaderBytesPerItem = 1024

// The versions of JoinGroup that brought a change of behaviour.
const (
	VersionRequiringMemberID  = 4
	versionWithNullProtocol   = 7
	versionWithSkipAssignment = 9
)

var markStaticReturn = guard.NewMark("group: a static classic member came back without a rebalance")

// JoinError is the reply to a JoinGroup that failed.
func JoinError(memberID string, err error) *kmsg.JoinGroupResponse {
	return &kmsg.JoinGroupResponse{ErrorCode: apierr.Code(err), Generation: -1, MemberID: memberID}
}

// ForVersion adapts a response to its version: older ones cannot have a null protocol.
func ForVersion(response *kmsg.JoinGroupResponse, version int16) *kmsg.JoinGroupResponse {
	if response.Protocol == nil && version < versionWithNullProtocol {
		response.Protocol = new("")
	}
	return response
}

// Join handles a JoinGroup, and calls reply exactly once: at once if the join fails or the member
// can stay in this generation, or else when the next generation starts.
func (g *Group) Join(client membership.Client, req *kmsg.JoinGroupRequest, pending *PendingMembers, reply func(*kmsg.JoinGroupResponse)) {
	if err := ValidateJoin(g.host, req); err != nil {
		reply(JoinError(req.MemberID, err))
		return
	}
	md := NewMemberMetadata(client, req)
	known, err := g.findJoiningMember(req, pending)
	if err == nil {
		err = g.checkCanAccept(req, &md, known)
	}
	switch {
	case err != nil:
		reply(JoinError(req.MemberID, err))
	case known != nil && req.MemberID == "":
		g.replaceStaticMember(known, md, req, reply)
	case known != nil:
		g.rejoinExistingMember(known, md, req, reply)
	case req.MemberID != "":
		pending.Remove(req.MemberID)
		g.addMemberAndRebalance(req.MemberID, md, req, reply)
	case req.InstanceID != nil:
		g.addMemberAndRebalance(g.host.NewMemberID(*req.InstanceID), md, req, reply)
	case req.Version < VersionRequiringMemberID:
		g.addMemberAndRebalance(g.host.NewMemberID(client.ID), md, req, reply)
	default:
		reply(JoinError(pending.Add(g.host, g.id, &md)))
	}
}

// ValidateJoin fails for a request that is invalid in any group.
func ValidateJoin(host *membership.Host, req *kmsg.JoinGroupRequest) error {
	session, limits := int64(req.SessionTimeoutMillis), host.Settings
	size := 0
	for _, offered := range req.Protocols {
		if len(offered.Name) > membership.MaxIDBytes {
			return kerr.InconsistentGroupProtocol
		}
		size += len(offered.Name) + len(offered.Metadata)
	}
	switch {
	case session < limits.GroupMinSessionTimeout.Milliseconds() || session > limits.GroupMaxSessionTimeout.Milliseconds():
		return kerr.InvalidSessionTimeout
	case req.ProtocolType == "" || len(req.ProtocolType) > membership.MaxIDBytes || len(req.Protocols) == 0 || len(req.Protocols) > maxProtocols:
		return kerr.InconsistentGroupProtocol
	case req.InstanceID != nil && len(*req.InstanceID) > membership.MaxIDBytes:
		return kerr.InvalidRequest
	case size > membership.MaxMemberBytes:
		return kerr.MessageTooLarge
	}
	return nil
}

// findJoiningMember finds the existing member that a JoinGroup is for, by member id or instance id.
// It is nil for a new member.
func (g *Group) findJoiningMember(req *kmsg.JoinGroupRequest, pending *PendingMembers) (*member, error) {
	switch {
	case req.MemberID == "" && req.InstanceID != nil:
		return g.members.byInstance[*req.InstanceID], nil
	case req.MemberID == "" || req.InstanceID == nil && pending.Contains(g.host, g.id, req.MemberID):
		return nil, nil
	default:
		return g.members.find(req.MemberID, req.InstanceID)
	}
}

// checkCanAccept fails if the member shares no protocol with the group, or there is no room or time
// for it. Known is the member that it would replace, or nil.
func (g *Group) checkCanAccept(req *kmsg.JoinGroupRequest, md *MemberMetadata, known *member) error {
	var replaced *MemberMetadata
	if known != nil {
		replaced = &known.MemberMetadata
	}
	switch support := &g.members.support; {
	case !g.Empty() && req.ProtocolType != g.metadata.ProtocolType || !support.HasCommonProtocol(md, replaced):
		return kerr.InconsistentGroupProtocol
	case known == nil && len(g.members.byID) >= g.host.Settings.GroupMaxSize || support.BytesWith(md, replaced) > membership.MaxGroupBytes:
		return kerr.GroupMaxSizeReached
	case known != nil && known.id == g.metadata.Leader && !g.host.Throttle.Allow(g.members.bytes/leaderBytesPerItem):
		return budget.ErrBusy
	case known != nil:
		return g.host.Memory.CheckGrowth(md.Bytes(known.id)-known.Bytes(known.id), 1)
	}
	return g.host.Memory.CheckNew(g.metadata.Bytes(g.id) + g.members.bytes + md.Bytes(req.MemberID) - g.Bytes())
}

// addMemberAndRebalance adds a new member, and holds its JoinGroup.
func (g *Group) addMemberAndRebalance(id string, md MemberMetadata, req *kmsg.JoinGroupRequest, reply func(*kmsg.JoinGroupResponse)) {
	m, first := g.newMember(id, md), g.Empty()
	g.metadata.ProtocolType = req.ProtocolType
	g.members.add(m)
	g.prepareRebalance(withReason(m.name()+" joined", req))
	if first && g.host.Settings.GroupInitialRebalanceDelay > 0 {
		g.initialDelayEnd = g.host.Env.Clock.Now() + md.RebalanceTimeout
	}
	if g.initialDelayEnd > 0 {
		g.rebalanceTimer.Set(max(0, min(g.host.Settings.GroupInitialRebalanceDelay, g.initialDelayEnd-g.host.Env.Clock.Now())))
	}
	g.writeMemberMetadata(m)
	g.awaitJoin(m, reply)
}

// rejoinExistingMember handles a JoinGroup under an id that the group knows. One that changes
// nothing is a retry, and gets the current generation. The exception is the leader of a stable
// group: rejoining is how it asks for a rebalance, for instance when a topic has gained partitions.
func (g *Group) rejoinExistingMember(m *member, md MemberMetadata, req *kmsg.JoinGroupRequest, reply func(*kmsg.JoinGroupResponse)) {
	md.Instance, md.MemberEpoch = m.Instance, m.MemberEpoch
	state := g.metadata.State
	retry := m.sameProtocols(&md) && (state == stateCompletingRebalance || state == stateStable && m.id != g.metadata.Leader)
	if retry {
		m.resetSession()
		reply(g.joinResponse(m))
		return
	}
	changed := !m.equal(&md)
	g.members.update(m, md)
	g.prepareRebalance(withReason(m.name()+" asked to rebalance", req))
	if changed {
		g.writeMemberMetadata(m)
	}
	g.awaitJoin(m, reply)
}

// replaceStaticMember gives a restarted static member a new member id, and fences the old one. A
// stable group does not rebalance if the old assignment still suits it (KIP-345).
func (g *Group) replaceStaticMember(old *member, md MemberMetadata, req *kmsg.JoinGroupRequest, reply func(*kmsg.JoinGroupResponse)) {
	m := g.newMember(g.host.NewMemberID(*md.Instance), md)
	m.assignment, m.synced = old.assignment, true
	g.members.remove(old, kerr.FencedInstanceID)
	g.members.add(m)
	if g.metadata.Leader == old.id {
		g.metadata.Leader = m.id
	}
	// In CompletingRebalance the leader may be assigning to the old member id, so the rebalance must
	// start again.
	skipRebalance := g.metadata.State == stateStable && g.canKeepAssignment(old, m)
	if !skipRebalance {
		g.prepareRebalance(withReason(m.name()+" restarted", req))
	}
	metadataKey, assignmentKey := membership.MemberKeys(g.id, m.id)
	g.host.Writer.Write(append(membership.MemberTombstones(g.id, old.id),
		metadataKey.Record(m.MemberMetadata), assignmentKey.Record(m.assignment), g.metadata.Record(g.id))...)
	if !skipRebalance {
		g.awaitJoin(m, reply)
		return
	}

	g.host.Guard.Cover(markStaticReturn)
	g.updateAccount()
	m.resetSession()
	response := g.joinResponse(m)
	// A leader must not compute a second assignment in the same generation (KIP-814). If its version
	// has no SkipAssignment, it is told that another member leads.
	if response.SkipAssignment = response.LeaderID == m.id; response.SkipAssignment && req.Version < versionWithSkipAssignment {
		response.LeaderID, response.Members, response.SkipAssignment = old.id, nil, false
	}
	reply(response)
}

// canKeepAssignment reports whether the assignment of old is right for m too: the group's protocol
// and the member's topics are unchanged.
func (g *Group) canKeepAssignment(old, m *member) bool {
	sameNames := slices.EqualFunc(old.Protocols, m.Protocols, func(a, b protocol) bool { return a.Name == b.Name })
	if !sameNames && g.members.selectProtocol() != g.metadata.Protocol {
		return false
	}
	before, _ := subscribedTopics(old.protocolMetadata(g.metadata.Protocol))
	now, _ := subscribedTopics(m.protocolMetadata(g.metadata.Protocol))
	slices.Sort(before)
	slices.Sort(now)
	return g.metadata.ProtocolType != membership.ConsumerProtocol || slices.Equal(before, now)
}

// joinResponse tells a member of the current generation. The leader also gets every member's
// subscription.
func (g *Group) joinResponse(m *member) *kmsg.JoinGroupResponse {
	response := &kmsg.JoinGroupResponse{
		Generation: g.metadata.Epoch, ProtocolType: new(g.metadata.ProtocolType), Protocol: new(g.metadata.Protocol),
		LeaderID: g.metadata.Leader, MemberID: m.id,
	}
	if m.id == g.metadata.Leader {
		for _, other := range g.members.sorted() {
			response.Members = append(response.Members, kmsg.JoinGroupResponseMember{
				MemberID: other.id, InstanceID: other.Instance, ProtocolMetadata: other.protocolMetadata(g.metadata.Protocol),
			})
		}
	}
	return response
}

func (g *Group) writeMemberMetadata(m *member) {
	key, _ := membership.MemberKeys(g.id, m.id)
	g.host.Writer.Write(key.Record(m.MemberMetadata))
}

func withReason(event string, req *kmsg.JoinGroupRequest) string {
	if req.Reason == nil || *req.Reason == "" {
		return event
	}
	return event + ": " + membership.Quote(*req.Reason)
}
