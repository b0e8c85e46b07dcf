package client

import (
	"cmp"
	"errors"
	"math"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// heartbeatsPerSession is how many heartbeats are sent within one session timeout.
const heartbeatsPerSession = 5

func (m *Member) classicHeartbeat() error {
	answer, err := m.requestCoordinator(&kmsg.HeartbeatRequest{Group: m.options.Group, Generation: m.membership.Epoch, MemberID: m.membership.ID, InstanceID: m.membership.InstanceID}, 0)
	if err != nil {
		return err
	}
	if err := m.coordinatorError(answer.(*kmsg.HeartbeatResponse).ErrorCode); err != nil {
		return err
	}
	m.nextRequestAt = m.client.Now() + m.options.SessionTimeout/heartbeatsPerSession
	// Under the classic protocol only a member can notice new partitions, and start a rebalance.
	if m.client.Rand().IntN(heartbeatsPerSession) == 0 {
		_ = m.client.Metadata.Refresh(m.options.Topics...)
	}
	m.stable = len(m.subscribed()) <= m.assignedInGroup
	return nil
}

// joinAndSync goes through one rebalance: JoinGroup, then SyncGroup.
func (m *Member) joinAndSync() error {
	if m.options.Protocol == Eager {
		m.revoke(m.owned, true)
	}
	joined, err := m.joinGroup()
	if errors.Is(err, kerr.MemberIDRequired) {
		joined, err = m.joinGroup()
	}
	if err != nil {
		return err
	}
	if m.mayHaveLostPartitions(joined) {
		m.revoke(m.owned, false)
	}
	m.membership.Epoch = joined.Generation

	request := &kmsg.SyncGroupRequest{
		Group: m.options.Group, Generation: m.membership.Epoch, MemberID: m.membership.ID, InstanceID: m.membership.InstanceID, ProtocolType: new("consumer"), Protocol: joined.Protocol,
	}
	if joined.LeaderID == m.membership.ID && !joined.SkipAssignment {
		_ = m.client.Metadata.Refresh(m.options.Topics...) // If it fails, a later rebalance gives out the rest.
		request.GroupAssignment = m.assignRoundRobin(joined.Members)
	}
	answer, err := m.requestCoordinator(request, m.options.RebalanceTimeout)
	if err != nil {
		return err
	}
	synced := answer.(*kmsg.SyncGroupResponse)
	if err := m.coordinatorError(synced.ErrorCode); err != nil {
		return err
	}
	var assignment kmsg.ConsumerMemberAssignment
	if err := assignment.ReadFrom(synced.MemberAssignment); err != nil || len(synced.MemberAssignment) > len(assignment.AppendTo(nil))+1 {
		m.client.ReportBadResponse("member %q was given %x, which no leader sent", m.membership.ID, synced.MemberAssignment)
		return kerr.RebalanceInProgress
	}
	var assigned []Partition
	for _, topic := range assignment.Topics {
		for _, index := range topic.Partitions {
			assigned = append(assigned, Partition{topic.Topic, index})
		}
	}
	m.assignedInGroup = math.MaxInt // The coordinator of a consumer group sees for itself that a topic has grown.
	if extra := synced.MemberAssignment[len(assignment.AppendTo(nil)):]; len(extra) > 0 {
		m.assignedInGroup = int(extra[0])
	}
	if m.applyAssignment(assigned) {
		m.stable = false // It takes another rebalance to assign the revoked partitions.
	}
	return nil
}

// mayHaveLostPartitions reports whether a generation went by without the member, in which its
// partitions may have been assigned to others. In a KIP-848 group, which has no leader, generations
// skip anyway. There only a static member, or one with a JoinGroup still in flight, can be moved
// to the next without knowing.
func (m *Member) mayHaveLostPartitions(joined *kmsg.JoinGroupResponse) bool {
	if joined.LeaderID != "" {
		return joined.Generation > m.membership.Epoch+1
	}
	return joined.Generation != m.membership.Epoch && (m.membership.InstanceID != nil || m.joinUnanswered)
}

func (m *Member) joinGroup() (*kmsg.JoinGroupResponse, error) {
	subscription := kmsg.ConsumerMemberMetadata{Version: 2, Topics: m.options.Topics, Generation: m.membership.Epoch}
	for _, p := range m.owned {
		subscription.OwnedPartitions = append(subscription.OwnedPartitions, kmsg.ConsumerMemberMetadataOwnedPartition{Topic: p.Topic, Partitions: []int32{p.Index}})
	}
	answer, err := m.requestCoordinator(&kmsg.JoinGroupRequest{
		Group: m.options.Group, MemberID: m.membership.ID, InstanceID: m.membership.InstanceID, ProtocolType: "consumer",
		SessionTimeoutMillis: int32(m.options.SessionTimeout.Milliseconds()), RebalanceTimeoutMillis: int32(m.options.RebalanceTimeout.Milliseconds()),
		Protocols: []kmsg.JoinGroupRequestProtocol{{Name: "round-robin", Metadata: subscription.AppendTo(nil)}},
	}, max(m.options.RebalanceTimeout, m.options.SessionTimeout))
	if err != nil {
		m.joinUnanswered = m.joinUnanswered || !errors.Is(err, ErrNotSent)
		return nil, err
	}
	joined := answer.(*kmsg.JoinGroupResponse)
	if err = m.coordinatorError(joined.ErrorCode); err == nil || errors.Is(err, kerr.MemberIDRequired) {
		m.membership.ID = joined.MemberID
	}
	return joined, err
}

// assignRoundRobin is the group leader's assignor. A partition that another member still owns goes
// to nobody, until that member has revoked it. A byte after each assignment says how many partitions
// were assigned in all, so that any member can see when another rebalance is needed. It is not sent
// as user data, since that would keep the group from being converted to KIP-848.
func (m *Member) assignRoundRobin(members []kmsg.JoinGroupResponseMember) []kmsg.SyncGroupRequestGroupAssignment {
	slices.SortFunc(members, func(a, b kmsg.JoinGroupResponseMember) int { return cmp.Compare(a.MemberID, b.MemberID) })
	owners := map[Partition][]int{}
	for i, member := range members {
		var subscription kmsg.ConsumerMemberMetadata
		if err := subscription.ReadFrom(member.ProtocolMetadata); err != nil {
			m.client.ReportBadResponse("the leader was told that member %q wants %x", member.MemberID, member.ProtocolMetadata)
		}
		for _, owned := range subscription.OwnedPartitions {
			p := Partition{owned.Topic, owned.Partitions[0]}
			owners[p] = append(owners[p], i)
		}
	}
	shares, assignedCount := make([]kmsg.ConsumerMemberAssignment, len(members)), byte(0)
	for turn, p := range m.subscribed() {
		i := turn % len(members)
		if !slices.ContainsFunc(owners[p], func(owner int) bool { return owner != i }) {
			shares[i].Topics = append(shares[i].Topics, kmsg.ConsumerMemberAssignmentTopic{Topic: p.Topic, Partitions: []int32{p.Index}})
			assignedCount++
		}
	}
	assignments := make([]kmsg.SyncGroupRequestGroupAssignment, len(members))
	for i, member := range members {
		assignments[i] = kmsg.SyncGroupRequestGroupAssignment{MemberID: member.MemberID, MemberAssignment: append(shares[i].AppendTo(nil), assignedCount)}
	}
	return assignments
}
