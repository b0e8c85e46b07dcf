package classic

import (
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"quipu/core/group/budget"
	"quipu/core/group/membership"
	"quipu/core/guard"
	"quipu/core/refusal"
)

// maxProtocols bounds the protocols that a member offers. Real ones offer up to four.
const maxProtocols = 64

// leaderBytesPerItem turns a group's memory into the work of telling its leader of
// all members, which the leader can ask for again and again with a small request.
const leaderBytesPerItem = 1024

// The versions of JoinGroup that brought a change of behaviour.
const (
	VersionWithTickets        = 4
	versionWithNullProtocol   = 7
	versionWithSkipAssignment = 9
)

var markStaticReturn = guard.NewMark("group: a static classic member came back without a rebalance")

// JoinRefusal is the reply to a JoinGroup that failed.
func JoinRefusal(memberID string, err error) *kmsg.JoinGroupResponse {
	return &kmsg.JoinGroupResponse{ErrorCode: refusal.Code(err), Generation: -1, MemberID: memberID}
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
func (g *Group) Join(client membership.Client, req *kmsg.JoinGroupRequest, tickets *Tickets, reply func(*kmsg.JoinGroupResponse)) {
	if err := CheckJoin(g.host, req); err != nil {
		reply(JoinRefusal(req.MemberID, err))
		return
	}
	p := NewProfile(client, req)
	known, err := g.identify(req, tickets)
	if err == nil {
		err = g.checkFit(req, &p, known)
	}
	switch {
	case err != nil:
		reply(JoinRefusal(req.MemberID, err))
	case known != nil && req.MemberID == "":
		g.replace(known, p, req, reply)
	case known != nil:
		g.rejoin(known, p, req, reply)
	case req.MemberID != "":
		tickets.Redeem(req.MemberID)
		g.enter(req.MemberID, p, req, reply)
	case req.InstanceID != nil:
		g.enter(g.host.NewMemberID(*req.InstanceID), p, req, reply)
	case req.Version < VersionWithTickets:
		g.enter(g.host.NewMemberID(client.ID), p, req, reply)
	default:
		reply(JoinRefusal(tickets.Issue(g.host, g.id, &p)))
	}
}

// CheckJoin refuses a request that no group would take.
func CheckJoin(host *membership.Host, req *kmsg.JoinGroupRequest) error {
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

// identify finds the member whose place the request is for. It is nil for a newcomer.
func (g *Group) identify(req *kmsg.JoinGroupRequest, tickets *Tickets) (*member, error) {
	switch {
	case req.MemberID == "" && req.InstanceID != nil:
		return g.roster.static[*req.InstanceID], nil
	case req.MemberID == "" || req.InstanceID == nil && tickets.Holds(g.host, g.id, req.MemberID):
		return nil, nil
	default:
		return g.roster.find(req.MemberID, req.InstanceID)
	}
}

// checkFit refuses a member that this group cannot take, in the place of known or as a newcomer.
func (g *Group) checkFit(req *kmsg.JoinGroupRequest, p *Profile, known *member) error {
	var replaced *Profile
	if known != nil {
		replaced = &known.Profile
	}
	switch support := &g.roster.support; {
	case !g.Empty() && req.ProtocolType != g.header.ProtocolType || !support.Agrees(p, replaced):
		return kerr.InconsistentGroupProtocol
	case known == nil && len(g.roster.members) >= g.host.Settings.GroupMaxSize || support.BytesWith(p, replaced) > membership.MaxGroupBytes:
		return kerr.GroupMaxSizeReached
	case known != nil && known.id == g.header.Leader && !g.host.Pace.Take(g.roster.bytes/leaderBytesPerItem):
		return budget.ErrBusy
	case known != nil:
		return g.host.Memory.CheckGrowth(p.Bytes(known.id)-known.Bytes(known.id), 1)
	}
	return g.host.Memory.CheckNew(g.header.Bytes(g.id) + g.roster.bytes + p.Bytes(req.MemberID) - g.Bytes())
}

// enter takes in a newcomer.
func (g *Group) enter(id string, p Profile, req *kmsg.JoinGroupRequest, reply func(*kmsg.JoinGroupResponse)) {
	m, first := g.newMember(id, p), g.Empty()
	g.header.ProtocolType = req.ProtocolType
	g.roster.add(m)
	g.prepare(withReason(m.name()+" joined", req))
	if first && g.host.Settings.GroupInitialRebalanceDelay > 0 {
		g.gatherUntil = g.host.Env.Clock.Now() + p.RebalanceTimeout
	}
	if g.gatherUntil > 0 {
		g.deadline.Set(max(0, min(g.host.Settings.GroupInitialRebalanceDelay, g.gatherUntil-g.host.Env.Clock.Now())))
	}
	g.saveProfile(m)
	g.await(m, reply)
}

// rejoin takes a member's JoinGroup under the id that it has. One that changes
// nothing is a retry, unless the leader of a stable group sends it: that is how
// the leader asks to assign anew, for instance when a topic has grown.
func (g *Group) rejoin(m *member, p Profile, req *kmsg.JoinGroupRequest, reply func(*kmsg.JoinGroupResponse)) {
	p.Instance, p.MemberEpoch = m.Instance, m.MemberEpoch
	phase := g.header.Phase
	retry := m.wantsTheSame(&p) && (phase == completing || phase == stable && m.id != g.header.Leader)
	if retry {
		m.alive()
		reply(g.welcome(m))
		return
	}
	changed := !m.equal(&p)
	g.roster.update(m, p)
	g.prepare(withReason(m.name()+" asked to rebalance", req))
	if changed {
		g.saveProfile(m)
	}
	g.await(m, reply)
}

// replace gives a static member's place to its next run.
func (g *Group) replace(old *member, p Profile, req *kmsg.JoinGroupRequest, reply func(*kmsg.JoinGroupResponse)) {
	m := g.newMember(g.host.NewMemberID(*p.Instance), p)
	m.assignment, m.synced = old.assignment, true
	g.roster.drop(old, kerr.FencedInstanceID)
	g.roster.add(m)
	if g.header.Leader == old.id {
		g.header.Leader = m.id
	}
	// While a rebalance completes, the leader may be assigning to the old id.
	seamless := g.header.Phase == stable && g.assignmentSuits(old, m)
	if !seamless {
		g.prepare(withReason(m.name()+" restarted", req))
	}
	profileKey, assignmentKey := membership.Keys(g.id, m.id)
	g.host.Ledger.Write(append(membership.Tombstones(g.id, old.id),
		profileKey.Put(m.Profile), assignmentKey.Put(m.assignment), g.header.Record(g.id))...)
	if !seamless {
		g.await(m, reply)
		return
	}

	g.host.Guard.Reach(markStaticReturn)
	g.charge()
	m.alive()
	response := g.welcome(m)
	// A leader must not assign again in the same generation. One too old to be
	// told so is left to believe that it does not lead.
	if response.SkipAssignment = response.LeaderID == m.id; response.SkipAssignment && req.Version < versionWithSkipAssignment {
		response.LeaderID, response.Members, response.SkipAssignment = old.id, nil, false
	}
	reply(response)
}

// assignmentSuits reports whether what was assigned to old is right for m too.
func (g *Group) assignmentSuits(old, m *member) bool {
	sameNames := slices.EqualFunc(old.Protocols, m.Protocols, func(a, b protocol) bool { return a.Name == b.Name })
	if !sameNames && g.roster.vote() != g.header.Protocol {
		return false
	}
	before, _ := topics(old.metadata(g.header.Protocol))
	now, _ := topics(m.metadata(g.header.Protocol))
	slices.Sort(before)
	slices.Sort(now)
	return g.header.ProtocolType != membership.ConsumerProtocol || slices.Equal(before, now)
}

// welcome tells a member of the present generation. The leader learns of all members.
func (g *Group) welcome(m *member) *kmsg.JoinGroupResponse {
	response := &kmsg.JoinGroupResponse{
		Generation: g.header.Epoch, ProtocolType: new(g.header.ProtocolType), Protocol: new(g.header.Protocol),
		LeaderID: g.header.Leader, MemberID: m.id,
	}
	if m.id == g.header.Leader {
		for _, other := range g.roster.sorted() {
			response.Members = append(response.Members, kmsg.JoinGroupResponseMember{
				MemberID: other.id, InstanceID: other.Instance, ProtocolMetadata: other.metadata(g.header.Protocol),
			})
		}
	}
	return response
}

func (g *Group) saveProfile(m *member) {
	key, _ := membership.Keys(g.id, m.id)
	g.host.Ledger.Write(key.Put(m.Profile))
}

func withReason(event string, req *kmsg.JoinGroupRequest) string {
	if req.Reason == nil || *req.Reason == "" {
		return event
	}
	return event + ": " + membership.Quote(*req.Reason)
}
