package consumer

import (
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"quipu/core/group/budget"
	"quipu/core/group/membership"
	"quipu/core/guard"
	"quipu/core/record"
	"quipu/core/refusal"
)

// eagerInterval is how soon a member that waits for partitions is told to ask
// again. A partition then lies idle for this long, not for a whole interval.
const eagerInterval = 250 * time.Millisecond

var (
	markLostReply    = guard.NewMark("group: a consumer member missed the reply that raised its epoch")
	markStaticReturn = guard.NewMark("group: a static consumer member came back without a rebalance")
)

// Check refuses a heartbeat that no group would take.
func Check(req *kmsg.ConsumerGroupHeartbeatRequest) error {
	invalid := func(problem string) error { return refusal.New(kerr.InvalidRequest, "%s", problem) }
	unfit := func(id *string) bool { return id != nil && (*id == "" || len(*id) > membership.MaxIDBytes) }
	joining, size := req.MemberEpoch == joinEpoch, 0
	for _, name := range req.SubscribedTopicNames {
		size += 1 + len(name)
	}
	switch {
	case req.Group == "":
		return invalid("the group id is empty")
	case unfit(&req.MemberID) && (req.MemberID != "" || req.Version > 0 || !joining):
		return invalid("the member id is empty or too long")
	case unfit(req.InstanceID):
		return invalid("the instance id is empty or too long")
	case unfit(req.RackID):
		return invalid("the rack id is empty or too long")
	case size > membership.MaxMemberBytes:
		return refusal.New(kerr.InvalidRequest, "the subscription has %d bytes, and the limit is %d", size, membership.MaxMemberBytes)
	case req.MemberEpoch < awayEpoch:
		return invalid("the member epoch is below -2")
	case req.MemberEpoch == awayEpoch && req.InstanceID == nil:
		return invalid("only a member with an instance id can leave with epoch -2")
	case joining && req.RebalanceTimeoutMillis < 0:
		return invalid("a joining member must give its rebalance timeout")
	case joining && (req.Topics == nil || len(req.Topics) > 0):
		return invalid("a joining member must give an empty list of partitions")
	case joining && req.SubscribedTopicNames == nil && req.SubscribedTopicRegex == nil:
		return invalid("a joining member must give topic names or a pattern")
	case req.ServerAssignor != nil && assignors[*req.ServerAssignor] == nil:
		return refusal.New(kerr.UnsupportedAssignor, "there is no assignor %q: use uniform or range", *req.ServerAssignor)
	}
	return nil
}

// Heartbeat takes a request that has passed Check. A refusal leaves the group as it was.
func (g *Group) Heartbeat(client membership.Client, req *kmsg.ConsumerGroupHeartbeatRequest) (*kmsg.ConsumerGroupHeartbeatResponse, error) {
	if req.MemberEpoch < joinEpoch {
		return g.leave(req)
	}
	m, err := g.identify(client, req)
	if err != nil {
		return nil, err
	}
	timing, rights := g.host.GroupSettings(g.id), g.host.Visibility.Version()
	// A client that may have missed a reply says everything again, and is told everything.
	// So is one from whose last reply the ACLs may have taken a topic.
	tellAll := req.Topics != nil || m.rights != rights
	if m.subscription != nil && (tellAll || !m.settled(g.header.AssignmentEpoch)) && !g.host.Pace.Take(m.weight()) {
		m.session.Set(g.sessionTimeout(m))
		return nil, budget.ErrBusy
	}
	if err := g.update(m, req.MemberID, m.updated(client, req)); err != nil {
		return nil, err
	}
	g.followTopics()
	g.updateTargets()
	changed := g.reconcile(m, req.MemberEpoch, req.Topics)
	if changed {
		g.saveHoldings(m)
	}

	m.session.Set(timing.SessionTimeout)
	interval := timing.HeartbeatInterval
	if (!m.settled(g.header.Epoch) || g.subscriptions.load.unresolved > 0) && len(m.revoking) == 0 {
		interval = min(interval, eagerInterval)
	}
	response := &kmsg.ConsumerGroupHeartbeatResponse{MemberID: new(m.id), MemberEpoch: m.epoch, HeartbeatIntervalMillis: int32(interval.Milliseconds())}
	if changed || tellAll {
		m.rights = rights
		response.Assignment = &kmsg.ConsumerGroupHeartbeatResponseAssignment{}
		for _, topic := range byTopic(m.assigned.sorted()) {
			response.Assignment.Topics = append(response.Assignment.Topics,
				kmsg.ConsumerGroupHeartbeatResponseAssignmentTopic{TopicID: topic.Topic, Partitions: topic.Indexes})
		}
	}
	return response, nil
}

// identify finds the member whose place the request is for, or makes one that is not yet enrolled.
func (g *Group) identify(client membership.Client, req *kmsg.ConsumerGroupHeartbeatRequest) (*member, error) {
	if req.MemberEpoch == joinEpoch {
		if req.MemberID == "" {
			req.MemberID = g.host.NewMemberID(client.ID)
		}
		return g.place(req.MemberID, req.InstanceID)
	}
	m, err := g.find(req.MemberID, req.InstanceID)
	switch {
	case err == nil && m.Classic != nil:
		return nil, kerr.UnknownMemberID
	case err != nil || req.MemberEpoch == m.epoch:
		return m, err
	case req.MemberEpoch == m.previousEpoch && m.epoch != awayEpoch && report(req.Topics).within(m):
		g.host.Guard.Reach(markLostReply)
		return m, nil
	}
	return nil, refusal.New(kerr.FencedMemberEpoch, "the member's epoch is %d, not %d: it must give up its partitions and join again", m.epoch, req.MemberEpoch)
}

// place finds the place for a member that joins.
func (g *Group) place(id string, instance *string) (*member, error) {
	m := g.members[id]
	switch {
	case m != nil && !sameText(m.Instance, instance):
		return nil, refusal.New(kerr.FencedInstanceID, "member %q joined with another instance id", id)
	case m != nil:
		return m, nil
	case instance != nil && g.static[*instance] != nil:
		// A classic member cannot say that it is away.
		if m = g.static[*instance]; m.epoch != awayEpoch && m.Classic == nil {
			return nil, refusal.New(kerr.UnreleasedInstanceID, "instance %q is in use by member %q, which has not left", *instance, m.id)
		}
		return m, nil
	case len(g.members) >= g.host.Settings.ConsumerMaxSize:
		return nil, refusal.New(kerr.GroupMaxSizeReached, "the group has %d members, the limit that group.consumer.max.size sets", len(g.members))
	}
	return g.newMember(id), nil
}

// update takes in what a member says of itself, as one write, which begins with
// the records given. Under another id it is a static member's next run.
func (g *Group) update(m *member, id string, p profile, records ...record.Record) error {
	newcomer := m.subscription == nil
	nextRun := !newcomer && (m.epoch == awayEpoch || m.id != id)
	if !newcomer && !nextRun && p.equal(&m.profile) {
		return nil
	}
	s, err := g.subscribe(m, &p)
	if err != nil {
		return err
	}
	cause := ""
	switch {
	case newcomer:
		cause = "joined"
	case s != m.subscription:
		cause = "changed its subscription"
	case p.Assignor != m.Assignor:
		cause = "asked for another assignor"
	case len(records) > 0:
		cause = "changed to the consumer protocol"
	}
	wasClassic := m.Classic != nil
	if !newcomer {
		g.withdraw(m)
	}
	if nextRun {
		g.host.Guard.Reach(markStaticReturn)
		records = append(records, membership.Tombstones(g.id, m.id)...)
		m.id, m.epoch, m.previousEpoch = id, joinEpoch, joinEpoch
	}
	m.profile, m.subscription = p, s
	m.rebalance.Stop()
	g.enroll(m)
	profileKey, holdingsKey := membership.Keys(g.id, m.id)
	records = append(records, profileKey.Put(m.profile), holdingsKey.Put(m.holdings()))
	if cause != "" {
		records = append(records, g.nextEpoch(m.name()+" "+cause))
	}
	g.host.Ledger.Write(records...)
	m.session.Set(g.sessionTimeout(m))
	if g.charge(); !newcomer && !wasClassic {
		g.offerDowngrade()
	}
	return nil
}

// subscribe gives the subscription for a member's new profile, if there is room and time for it.
func (g *Group) subscribe(m *member, p *profile) (*subscription, error) {
	g.followRights()
	s, err := g.subscriptions.acquireResolved(p)
	if err != nil {
		return nil, err
	}
	// The first target is computed whatever the pace, so it is asked here.
	if err = g.checkRoom(m, p); err == nil && g.header.AssignmentEpoch == joinEpoch && !g.host.Pace.Take(g.assignorWork()) {
		err = budget.ErrBusy
	}
	if err != nil {
		g.subscriptions.release(s)
		return nil, err
	}
	return s, nil
}

func (g *Group) leave(req *kmsg.ConsumerGroupHeartbeatRequest) (*kmsg.ConsumerGroupHeartbeatResponse, error) {
	m, err := g.find(req.MemberID, req.InstanceID)
	if err != nil {
		return nil, err
	}
	if req.MemberEpoch == leaveEpoch || m.Classic != nil {
		g.expel(m, "left")
	} else {
		g.release(m, &m.revoking)
		m.epoch = awayEpoch
		g.saveHoldings(m)
	}
	return &kmsg.ConsumerGroupHeartbeatResponse{MemberID: new(m.id), MemberEpoch: req.MemberEpoch}, nil
}
