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

// leaderBytesPerItem turns a group's memory into the work of telling its leader of
// all members, which the leader can ask for again and again with a small request.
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

// ForVersion gives a reply the form that the version allows: older ones have no null protocol.
func ForVersion(response *kmsg.JoinGroupResponse, version int16) *kmsg.JoinGroupResponse {
	if response.Protocol == nil && version < versionWithNullProtocol {
		response.Protocol = new("")
	}
	return response
}

// Join takes a JoinGroup, and calls reply exactly once: at once if the member
// can stay in this generation or is refused, or else when the next is complete.
func (g *Group) Join(client membership.Client, req *kmsg.JoinGroupRequest, tickets *PendingMembers, reply func(*kmsg.JoinGroupResponse)) {
	if err := ValidateJoin(g.host, req); err != nil {
		reply(JoinError(req.MemberID, err))
		return
	}
	p := NewMemberMetadata(client, req)
	known, err := g.findJoiningMember(req, tickets)
	if err == nil {
		err = g.checkCanAccept(req, &p, known)
	}
	switch {
	case err != nil:
		reply(JoinError(req.MemberID, err))
	case known != nil && req.MemberID == "":
		g.replaceStaticMember(known, p, req, reply)
	case known != nil:
		g.rejoinExistingMember(known, p, req, reply)
	case req.MemberID != "":
		tickets.Remove(req.MemberID)
		g.addMemberAndRebalance(req.MemberID, p, req, reply)
	case req.InstanceID != nil:
		g.addMemberAndRebalance(g.host.NewMemberID(*req.InstanceID), p, req, reply)
	case req.Version < VersionRequiringMemberID:
		g.addMemberAndRebalance(g.host.NewMemberID(client.ID), p, req, reply)
	default:
		reply(JoinError(tickets.Add(g.host, g.id, &p)))
	}
}

// ValidateJoin refuses a request that no group would take.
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

// findJoiningMember finds the member whose place the request is for. It is nil for a newcomer.
func (g *Group) findJoiningMember(req *kmsg.JoinGroupRequest, tickets *PendingMembers) (*member, error) {
	switch {
	case req.MemberID == "" && req.InstanceID != nil:
		return g.members.byInstance[*req.InstanceID], nil
	case req.MemberID == "" || req.InstanceID == nil && tickets.Contains(g.host, g.id, req.MemberID):
		return nil, nil
	default:
		return g.members.find(req.MemberID, req.InstanceID)
	}
}

// checkCanAccept refuses a member that this group cannot take, in the place of known or as a newcomer.
func (g *Group) checkCanAccept(req *kmsg.JoinGroupRequest, p *MemberMetadata, known *member) error {
	var replaced *MemberMetadata
	if known != nil {
		replaced = &known.MemberMetadata
	}
	switch support := &g.members.support; {
	case !g.Empty() && req.ProtocolType != g.metadata.ProtocolType || !support.HasCommonProtocol(p, replaced):
		return kerr.InconsistentGroupProtocol
	case known == nil && len(g.members.byID) >= g.host.Settings.GroupMaxSize || support.BytesWith(p, replaced) > membership.MaxGroupBytes:
		return kerr.GroupMaxSizeReached
	case known != nil && known.id == g.metadata.Leader && !g.host.Throttle.Allow(g.members.bytes/leaderBytesPerItem):
		return budget.ErrBusy
	case known != nil:
		return g.host.Memory.CheckGrowth(p.Bytes(known.id)-known.Bytes(known.id), 1)
	}
	return g.host.Memory.CheckNew(g.metadata.Bytes(g.id) + g.members.bytes + p.Bytes(req.MemberID) - g.Bytes())
}

// addMemberAndRebalance takes in a newcomer.
func (g *Group) addMemberAndRebalance(id string, p MemberMetadata, req *kmsg.JoinGroupRequest, reply func(*kmsg.JoinGroupResponse)) {
	m, first := g.newMember(id, p), g.Empty()
	g.metadata.ProtocolType = req.ProtocolType
	g.members.add(m)
	g.prepareRebalance(withReason(m.name()+" joined", req))
	if first && g.host.Settings.GroupInitialRebalanceDelay > 0 {
		g.initialDelayEnd = g.host.Env.Clock.Now() + p.RebalanceTimeout
	}
	if g.initialDelayEnd > 0 {
		g.rebalanceTimer.Set(max(0, min(g.host.Settings.GroupInitialRebalanceDelay, g.initialDelayEnd-g.host.Env.Clock.Now())))
	}
	g.writeMemberMetadata(m)
	g.awaitJoin(m, reply)
}

// rejoinExistingMember takes a member's JoinGroup under the id that it has. One that changes
// nothing is a retry, unless the leader of a stable group sends it: that is how
// the leader asks to assign anew, for instance when a topic has grown.
func (g *Group) rejoinExistingMember(m *member, p MemberMetadata, req *kmsg.JoinGroupRequest, reply func(*kmsg.JoinGroupResponse)) {
	p.Instance, p.MemberEpoch = m.Instance, m.MemberEpoch
	phase := g.metadata.State
	retry := m.sameProtocols(&p) && (phase == stateCompletingRebalance || phase == stateStable && m.id != g.metadata.Leader)
	if retry {
		m.resetSession()
		reply(g.joinResponse(m))
		return
	}
	changed := !m.equal(&p)
	g.members.update(m, p)
	g.prepareRebalance(withReason(m.name()+" asked to rebalance", req))
	if changed {
		g.writeMemberMetadata(m)
	}
	g.awaitJoin(m, reply)
}

// replaceStaticMember gives a static member's place to its next run.
func (g *Group) replaceStaticMember(old *member, p MemberMetadata, req *kmsg.JoinGroupRequest, reply func(*kmsg.JoinGroupResponse)) {
	m := g.newMember(g.host.NewMemberID(*p.Instance), p)
	m.assignment, m.synced = old.assignment, true
	g.members.remove(old, kerr.FencedInstanceID)
	g.members.add(m)
	if g.metadata.Leader == old.id {
		g.metadata.Leader = m.id
	}
	// While a rebalance completes, the leader may be assigning to the old id.
	seamless := g.metadata.State == stateStable && g.canKeepAssignment(old, m)
	if !seamless {
		g.prepareRebalance(withReason(m.name()+" restarted", req))
	}
	profileKey, assignmentKey := membership.MemberKeys(g.id, m.id)
	g.host.Writer.Write(append(membership.MemberTombstones(g.id, old.id),
		profileKey.Record(m.MemberMetadata), assignmentKey.Record(m.assignment), g.metadata.Record(g.id))...)
	if !seamless {
		g.awaitJoin(m, reply)
		return
	}

	g.host.Guard.Reach(markStaticReturn)
	g.updateAccount()
	m.resetSession()
	response := g.joinResponse(m)
	// A leader must not assign again in the same generation. One too old to be
	// told so is left to believe that it does not lead.
	if response.SkipAssignment = response.LeaderID == m.id; response.SkipAssignment && req.Version < versionWithSkipAssignment {
		response.LeaderID, response.Members, response.SkipAssignment = old.id, nil, false
	}
	reply(response)
}

// canKeepAssignment reports whether what was assigned to old is right for m too.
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

// joinResponse tells a member of the present generation. The leader learns of all members.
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
