package consumer

import (
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"quipu/core/base/apierr"
	"quipu/core/base/guard"
	"quipu/core/coordinator/group/budget"
	"quipu/core/coordinator/group/membership"
	"quipu/core/storage/record"
)

// fastHeartbeatInterval is the heartbeat interval of a member that waits for partitions. A revoked
// partition then lies idle for this long, not for a whole ordinary interval.
const fastHeartbeatInterval = 250 * time.Millisecond

var (
	markLostReply    = guard.NewMark("group: a consumer member missed the reply that raised its epoch")
	markStaticReturn = guard.NewMark("group: a static consumer member came back without a rebalance")
)

// ValidateHeartbeat fails for a heartbeat that is invalid in any group.
func ValidateHeartbeat(req *kmsg.ConsumerGroupHeartbeatRequest) error {
	invalid := func(problem string) error { return apierr.New(kerr.InvalidRequest, "%s", problem) }
	badID := func(id *string) bool { return id != nil && (*id == "" || len(*id) > membership.MaxIDBytes) }
	joining, size := req.MemberEpoch == joinEpoch, 0
	for _, name := range req.SubscribedTopicNames {
		size += 1 + len(name)
	}
	switch {
	case req.Group == "":
		return invalid("the group id is empty")
	case badID(&req.MemberID) && (req.MemberID != "" || req.Version > 0 || !joining):
		return invalid("the member id is empty or too long")
	case badID(req.InstanceID):
		return invalid("the instance id is empty or too long")
	case badID(req.RackID):
		return invalid("the rack id is empty or too long")
	case size > membership.MaxMemberBytes:
		return apierr.New(kerr.InvalidRequest, "the subscription has %d bytes, and the limit is %d", size, membership.MaxMemberBytes)
	case req.MemberEpoch < staticLeaveEpoch:
		return invalid("the member epoch is below -2")
	case req.MemberEpoch == staticLeaveEpoch && req.InstanceID == nil:
		return invalid("only a member with an instance id can leave with epoch -2")
	case joining && req.RebalanceTimeoutMillis < 0:
		return invalid("a joining member must give its rebalance timeout")
	case joining && (req.Topics == nil || len(req.Topics) > 0):
		return invalid("a joining member must give an empty list of partitions")
	case joining && req.SubscribedTopicNames == nil && req.SubscribedTopicRegex == nil:
		return invalid("a joining member must give topic names or a pattern")
	case req.ServerAssignor != nil && assignors[*req.ServerAssignor] == nil:
		return apierr.New(kerr.UnsupportedAssignor, "there is no assignor %q: use uniform or range", *req.ServerAssignor)
	}
	return nil
}

// Heartbeat handles a request that has passed ValidateHeartbeat, in the three steps of KIP-848:
// update the member and the group epoch, update the target assignment, and reconcile the member. An
// error leaves the group as it was.
func (g *Group) Heartbeat(client membership.Client, req *kmsg.ConsumerGroupHeartbeatRequest) (*kmsg.ConsumerGroupHeartbeatResponse, error) {
	if req.MemberEpoch < joinEpoch {
		return g.handleLeave(req)
	}
	m, err := g.memberForHeartbeat(client, req)
	if err != nil {
		return nil, err
	}
	timing, aclVersion := g.host.GroupSettings(g.id), g.host.Visibility.Version()
	// A client that may have missed a response sends a full request, and gets its whole assignment. So
	// does one whose last response was under other ACLs, which may have hidden a topic from it.
	sendAssignment := req.Topics != nil || m.aclVersion != aclVersion
	if m.subscription != nil && (sendAssignment || !m.reconciledTo(g.metadata.AssignmentEpoch)) && !g.host.Throttle.Allow(m.partitionCount()) {
		m.session.Set(g.sessionTimeout(m))
		return nil, budget.ErrBusy
	}
	if err := g.updateMember(m, req.MemberID, m.updated(client, req)); err != nil {
		return nil, err
	}
	g.refreshSubscribedTopics()
	g.maybeUpdateTargetAssignment()
	changed := g.reconcile(m, req.MemberEpoch, req.Topics)
	if changed {
		g.writeAssignment(m)
	}

	m.session.Set(timing.SessionTimeout)
	interval := timing.HeartbeatInterval
	if (!m.reconciledTo(g.metadata.Epoch) || g.subscriptions.totals.unresolved > 0) && len(m.pendingRevocation) == 0 {
		interval = min(interval, fastHeartbeatInterval)
	}
	response := &kmsg.ConsumerGroupHeartbeatResponse{MemberID: new(m.id), MemberEpoch: m.epoch, HeartbeatIntervalMillis: int32(interval.Milliseconds())}
	if changed || sendAssignment {
		m.aclVersion = aclVersion
		response.Assignment = &kmsg.ConsumerGroupHeartbeatResponseAssignment{}
		for _, topic := range byTopic(m.assigned.sorted()) {
			response.Assignment.Topics = append(response.Assignment.Topics,
				kmsg.ConsumerGroupHeartbeatResponseAssignmentTopic{TopicID: topic.Topic, Partitions: topic.Indexes})
		}
	}
	return response, nil
}

// memberForHeartbeat finds the member that a heartbeat is for, and checks its epoch. The previous
// epoch is accepted if the member owns nothing that it should not: it has only missed a response.
func (g *Group) memberForHeartbeat(client membership.Client, req *kmsg.ConsumerGroupHeartbeatRequest) (*member, error) {
	if req.MemberEpoch == joinEpoch {
		if req.MemberID == "" {
			req.MemberID = g.host.NewMemberID(client.ID)
		}
		return g.memberForJoin(req.MemberID, req.InstanceID)
	}
	m, err := g.find(req.MemberID, req.InstanceID)
	switch {
	case err == nil && m.Classic != nil:
		return nil, kerr.UnknownMemberID
	case err != nil || req.MemberEpoch == m.epoch:
		return m, err
	case req.MemberEpoch == m.previousEpoch && m.epoch != staticLeaveEpoch && ownedPartitions(req.Topics).subsetOf(m):
		g.host.Guard.Cover(markLostReply)
		return m, nil
	}
	return nil, apierr.New(kerr.FencedMemberEpoch, "the member's epoch is %d, not %d: it must give up its partitions and join again", m.epoch, req.MemberEpoch)
}

// memberForJoin finds the existing member that a join is for, by member id or instance id, or else
// makes one that is not yet in the group.
func (g *Group) memberForJoin(id string, instance *string) (*member, error) {
	m := g.members[id]
	switch {
	case m != nil && !sameText(m.Instance, instance):
		return nil, apierr.New(kerr.FencedInstanceID, "member %q joined with another instance id", id)
	case m != nil:
		return m, nil
	case instance != nil && g.byInstance[*instance] != nil:
		// A classic member cannot leave with epoch -2, so its instance id is taken over without that.
		if m = g.byInstance[*instance]; m.epoch != staticLeaveEpoch && m.Classic == nil {
			return nil, apierr.New(kerr.UnreleasedInstanceID, "instance %q is in use by member %q, which has not left", *instance, m.id)
		}
		return m, nil
	case len(g.members) >= g.host.Settings.ConsumerMaxSize:
		return nil, apierr.New(kerr.GroupMaxSizeReached, "the group has %d members, the limit that group.consumer.max.size sets", len(g.members))
	}
	return g.newMember(id), nil
}

// updateMember stores a member's new metadata, and bumps the group epoch if the target assignment
// may have to change. That is one atomic write, which begins with the records given. An id other
// than the member's own means that a static member has restarted.
func (g *Group) updateMember(m *member, id string, md memberMetadata, records ...record.Record) error {
	newcomer := m.subscription == nil
	restarted := !newcomer && (m.epoch == staticLeaveEpoch || m.id != id)
	if !newcomer && !restarted && md.equal(&m.memberMetadata) {
		return nil
	}
	s, err := g.acquireSubscription(m, &md)
	if err != nil {
		return err
	}
	cause := ""
	switch {
	case newcomer:
		cause = "joined"
	case s != m.subscription:
		cause = "changed its subscription"
	case md.Assignor != m.Assignor:
		cause = "asked for another assignor"
	case len(records) > 0:
		cause = "changed to the consumer protocol"
	}
	wasClassic := m.Classic != nil
	if !newcomer {
		g.unindexMember(m)
	}
	if restarted {
		g.host.Guard.Cover(markStaticReturn)
		records = append(records, membership.MemberTombstones(g.id, m.id)...)
		m.id, m.epoch, m.previousEpoch = id, joinEpoch, joinEpoch
	}
	m.memberMetadata, m.subscription = md, s
	m.classicRebalanceTimer.Stop()
	g.indexMember(m)
	metadataKey, assignmentKey := membership.MemberKeys(g.id, m.id)
	records = append(records, metadataKey.Record(m.memberMetadata), assignmentKey.Record(m.currentAssignment()))
	if cause != "" {
		records = append(records, g.bumpGroupEpoch(m.name()+" "+cause))
	}
	g.host.Writer.Write(records...)
	m.session.Set(g.sessionTimeout(m))
	if g.updateAccount(); !newcomer && !wasClassic {
		g.maybeScheduleDowngrade()
	}
	return nil
}

// acquireSubscription gives the subscription for a member's new metadata, if the node has memory
// and time for it.
func (g *Group) acquireSubscription(m *member, md *memberMetadata) (*subscription, error) {
	g.refreshACLClasses()
	s, err := g.subscriptions.acquireResolved(md)
	if err != nil {
		return nil, err
	}
	// The first target assignment cannot be put off, so the throttle is asked here, where the join can
	// still fail.
	if err = g.checkRoom(m, md); err == nil && g.metadata.AssignmentEpoch == joinEpoch && !g.host.Throttle.Allow(g.assignorWork()) {
		err = budget.ErrBusy
	}
	if err != nil {
		g.subscriptions.release(s)
		return nil, err
	}
	return s, nil
}

// handleLeave fences a member that leaves. A static member that leaves with epoch -2 keeps its
// assignment until it comes back, or its session expires.
func (g *Group) handleLeave(req *kmsg.ConsumerGroupHeartbeatRequest) (*kmsg.ConsumerGroupHeartbeatResponse, error) {
	m, err := g.find(req.MemberID, req.InstanceID)
	if err != nil {
		return nil, err
	}
	if req.MemberEpoch == leaveEpoch || m.Classic != nil {
		g.fenceMember(m, "left")
	} else {
		g.releasePartitions(m, &m.pendingRevocation)
		m.epoch = staticLeaveEpoch
		g.writeAssignment(m)
	}
	return &kmsg.ConsumerGroupHeartbeatResponse{MemberID: new(m.id), MemberEpoch: req.MemberEpoch}, nil
}
