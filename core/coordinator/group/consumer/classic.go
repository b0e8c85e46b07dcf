package consumer

import (
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"quipu/core/base/guard"
	"quipu/core/base/ids"
	"quipu/core/coordinator/group/budget"
	"quipu/core/coordinator/group/classic"
	"quipu/core/coordinator/group/membership"
)

// A classic member of a consumer group is reconciled like any other, with three requests in the
// place of one. Heartbeat tells it when to rejoin, JoinGroup reconciles it, and SyncGroup gives it
// the assignment. Its generation is its member epoch, it is never the leader, and none of its
// requests is held.

var (
	markClassicJoined = guard.NewMark("group: a classic member joined a consumer group")
	markClassicLate   = guard.NewMark("group: a classic member of a consumer group did not join or sync in time")
)

// ClassicJoin handles a JoinGroup. An error leaves the group as it was.
func (g *Group) ClassicJoin(client membership.Client, req *kmsg.JoinGroupRequest, pending *classic.PendingMembers) *kmsg.JoinGroupResponse {
	if err := classic.ValidateJoin(g.host, req); err != nil {
		return classic.JoinError(req.MemberID, err)
	}
	joined := classic.NewMemberMetadata(client, req)
	md, owned, readable := g.parseClassicSubscription(&joined)
	if !readable || req.ProtocolType != membership.ConsumerProtocol {
		return classic.JoinError(req.MemberID, kerr.InconsistentGroupProtocol)
	}
	m, err := g.findJoiningClassicMember(req, pending)
	if err == nil {
		err = g.checkCanAcceptClassic(m, &joined)
	}
	id := req.MemberID
	switch {
	case err != nil:
		return classic.JoinError(id, err)
	case id != "":
	case req.InstanceID != nil:
		id = g.host.NewMemberID(*req.InstanceID)
	case req.Version < classic.VersionRequiringMemberID:
		id = g.host.NewMemberID(client.ID)
	default:
		return classic.JoinError(pending.Add(g.host, g.id, &joined))
	}
	if m == nil {
		m = g.newMember(id)
	} else {
		md.Instance, joined.Instance = m.Instance, m.Instance
	}
	if err := g.updateMember(m, id, md); err != nil {
		return classic.JoinError(req.MemberID, err)
	}
	g.host.Guard.Cover(markClassicJoined)
	pending.Remove(id)
	g.reconcileClassic(m, owned)
	return &kmsg.JoinGroupResponse{
		Generation: m.epoch, MemberID: id, ProtocolType: new(membership.ConsumerProtocol), Protocol: new(joined.Protocols[0].Name),
	}
}

// findJoiningClassicMember finds the existing member that a JoinGroup is for. It is nil for a new
// member. A static member replaces the one with its instance id, whichever protocol that used.
func (g *Group) findJoiningClassicMember(req *kmsg.JoinGroupRequest, pending *classic.PendingMembers) (*member, error) {
	switch {
	case req.MemberID == "" && req.InstanceID != nil:
		return g.byInstance[*req.InstanceID], nil
	case req.MemberID == "" || req.InstanceID == nil && g.members[req.MemberID] == nil && pending.Contains(g.host, g.id, req.MemberID):
		return nil, nil
	}
	return g.findClassic(req.MemberID, req.InstanceID)
}

// checkCanAcceptClassic fails if the group cannot take this metadata for m, or for a new member if
// m is nil. Classic members must have an assignor in common, since the group may be downgraded.
func (g *Group) checkCanAcceptClassic(m *member, md *classic.MemberMetadata) error {
	var replaced *classic.MemberMetadata
	if m != nil {
		replaced = m.Classic
	}
	switch {
	case replaced == nil && !g.host.MigrationPolicy().ClassicMayJoin, !g.classicProtocols.HasCommonProtocol(md, replaced):
		return kerr.InconsistentGroupProtocol
	case m == nil && len(g.members) >= g.host.Settings.ConsumerMaxSize, g.classicProtocols.BytesWith(md, replaced) > membership.MaxGroupBytes:
		return kerr.GroupMaxSizeReached
	case m != nil && !g.host.Throttle.Allow(m.partitionCount()):
		m.session.Set(g.sessionTimeout(m))
		return budget.ErrBusy
	}
	return nil
}

// reconcileClassic reconciles a classic member that has joined, and starts the wait for its
// SyncGroup.
func (g *Group) reconcileClassic(m *member, owned ownedPartitions) {
	g.refreshSubscribedTopics()
	g.maybeUpdateTargetAssignment()
	// Everything that it must revoke is asked for at once. A partition is then released only with a
	// new generation, which fences a member that thinks it still owns it.
	before := len(m.pendingRevocation)
	if m.epoch != g.metadata.AssignmentEpoch {
		m.startRevocation()
	}
	revoked := len(m.pendingRevocation) > before
	if revoked {
		m.revocationTimer.Set(m.RebalanceTimeout)
	}
	if g.reconcile(m, m.epoch, owned) || revoked {
		g.writeAssignment(m)
	}
	m.session.Set(g.sessionTimeout(m))
	m.classicRebalanceTimer.Set(m.RebalanceTimeout)
}

func (g *Group) findClassic(id string, instance *string) (*member, error) {
	m, err := g.find(id, instance)
	if err == nil && m.Classic == nil {
		return nil, kerr.UnknownMemberID
	}
	return m, err
}

// validateClassicMember finds the classic member that a request comes from, and checks that its
// generation is the member epoch.
func (g *Group) validateClassicMember(id string, instance *string, generation int32) (*member, error) {
	m, err := g.findClassic(id, instance)
	if err == nil && generation != m.epoch {
		return nil, kerr.IllegalGeneration
	}
	return m, err
}

// ClassicSync handles a SyncGroup, and gives the member its assigned partitions.
func (g *Group) ClassicSync(req *kmsg.SyncGroupRequest) *kmsg.SyncGroupResponse {
	m, err := g.validateClassicMember(req.MemberID, req.InstanceID, req.Generation)
	if err != nil {
		return classic.SyncError(err)
	}
	// A member that joined before the upgrade names the protocol that the classic group chose.
	protocol := m.Classic.Protocols[0].Name
	if req.Protocol != nil {
		protocol = *req.Protocol
	}
	if req.ProtocolType != nil && *req.ProtocolType != membership.ConsumerProtocol || !m.Classic.Supports(protocol) {
		return classic.SyncError(kerr.InconsistentGroupProtocol)
	}
	m.session.Set(g.sessionTimeout(m))
	if m.epoch != g.metadata.AssignmentEpoch && len(m.pendingRevocation) == 0 || !g.host.Throttle.Allow(len(m.assigned)) {
		return classic.SyncError(kerr.RebalanceInProgress)
	}
	m.classicRebalanceTimer.Stop()
	return &kmsg.SyncGroupResponse{
		ProtocolType: new(membership.ConsumerProtocol), Protocol: &protocol, MemberAssignment: g.encodeAssignment(m, m.assigned.sorted()),
	}
}

// ClassicHeartbeat keeps a classic member's session alive, and tells it when to join again.
func (g *Group) ClassicHeartbeat(req *kmsg.HeartbeatRequest) error {
	m, err := g.validateClassicMember(req.MemberID, req.InstanceID, req.Generation)
	if err != nil {
		return err
	}
	m.session.Set(g.sessionTimeout(m))
	g.refreshSubscribedTopics()
	g.maybeUpdateTargetAssignment()
	if !g.mustRejoin(m) {
		return nil
	}
	if !m.classicRebalanceTimer.Running() {
		m.classicRebalanceTimer.Set(m.RebalanceTimeout)
	}
	return kerr.RebalanceInProgress
}

// mustRejoin reports whether a classic member has reconciling to do. An eager member revokes
// everything to rejoin, so it is not asked to until all the partitions that it lacks are free.
func (g *Group) mustRejoin(m *member) bool {
	if m.epoch != g.metadata.AssignmentEpoch || len(m.pendingRevocation) > 0 {
		return true
	}
	return !m.reconciledTo(m.epoch) && g.host.Throttle.Allow(len(m.target)) && !slices.ContainsFunc(m.target, func(p ids.Partition) bool {
		_, taken := g.owned[p]
		return taken && m.ownedSince(p) == 0
	})
}
