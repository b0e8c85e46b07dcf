package aging

import (
	"cmp"
	"strconv"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"quipu/sim/client"
)

// groupKind is how a member joins its group.
type groupKind string

const (
	classicConsumer groupKind = "classic"
	// connectWorker has another protocol type, so its coordinator cannot read its subscription.
	connectWorker   groupKind = "connect"
	namedConsumer   groupKind = "consumer"
	patternConsumer groupKind = "pattern"
)

func (k groupKind) isClassic() bool { return k == classicConsumer || k == connectWorker }

// member is the only member of a group.
type member struct {
	client.Membership
	group string
	kind  groupKind
}

func (s *session) commit(group string, as client.Membership, offsets ...client.CommittedOffset) {
	s.retry("OffsetCommit for "+group, func() error { return cmp.Or(s.Offsets.Commit(group, as, offsets)...) })
}

func (s *session) fetchOffsets(group string, partitions ...client.Partition) (offsets []client.CommittedOffset) {
	s.retry("OffsetFetch for "+group, func() (err error) {
		offsets, err = s.Offsets.Fetch(group, partitions, false)
		return err
	})
	return offsets
}

// groupExists asks with the request that suits the group's protocol.
func (s *session) groupExists(group string, kind groupKind) bool {
	if kind.isClassic() {
		return ask(s, client.GroupCoordinator, group, &kmsg.DescribeGroupsRequest{Groups: []string{group}},
			func(r *kmsg.DescribeGroupsResponse) int16 { return r.Groups[0].ErrorCode }, kerr.GroupIDNotFound).Groups[0].ErrorCode == 0
	}
	return ask(s, client.GroupCoordinator, group, &kmsg.ConsumerGroupDescribeRequest{Groups: []string{group}},
		func(r *kmsg.ConsumerGroupDescribeResponse) int16 { return r.Groups[0].ErrorCode }, kerr.GroupIDNotFound).Groups[0].ErrorCode == 0
}

// join makes a stable group of one member, which subscribes to a topic.
func (s *stage) join(group string, kind groupKind, topic string, sessionTimeout time.Duration) *member {
	m := &member{group: group, kind: kind}
	if kind.isClassic() {
		s.retry("joining "+group, func() error { return s.joinClassic(m, topic, sessionTimeout) })
		return m
	}
	s.retry("configuring "+group, func() error {
		answer, err := s.RequestAny(&kmsg.IncrementalAlterConfigsRequest{Resources: []kmsg.IncrementalAlterConfigsRequestResource{{
			ResourceType: kmsg.ConfigResourceTypeGroupConfig, ResourceName: group,
			Configs: []kmsg.IncrementalAlterConfigsRequestResourceConfig{{Name: "consumer.session.timeout.ms", Value: new(inMilliseconds(sessionTimeout))}},
		}}})
		if err != nil {
			return err
		}
		return kerr.ErrorForCode(answer.(*kmsg.IncrementalAlterConfigsResponse).Resources[0].ErrorCode)
	})
	s.settle()
	m.ID = group + "-member"
	request := m.consumerHeartbeat()
	if request.RebalanceTimeoutMillis = 5000; kind == patternConsumer {
		request.SubscribedTopicRegex = &topic
	} else {
		request.SubscribedTopicNames = []string{topic}
	}
	s.retry("an assignment for "+m.ID, func() error {
		response := ask(s.session, client.GroupCoordinator, group, request, consumerHeartbeatCode)
		if m.Epoch = response.MemberEpoch; response.Assignment == nil || len(response.Assignment.Topics) == 0 {
			return notYet("no partition")
		}
		return nil
	})
	return m
}

func (s *session) joinClassic(m *member, topic string, sessionTimeout time.Duration) error {
	protocolType, subscription := "consumer", kmsg.ConsumerMemberMetadata{Topics: []string{topic}}
	if m.kind == connectWorker {
		protocolType = "connect"
	}
	// As a static member it replaces itself, if a join whose response was lost has left it in the group.
	m.InstanceID = new(m.group + "-instance")
	joined := ask(s, client.GroupCoordinator, m.group, &kmsg.JoinGroupRequest{
		Group: m.group, InstanceID: m.InstanceID, ProtocolType: protocolType, SessionTimeoutMillis: int32(sessionTimeout.Milliseconds()), RebalanceTimeoutMillis: 5000,
		Protocols: []kmsg.JoinGroupRequestProtocol{{Name: "range", Metadata: subscription.AppendTo(nil)}},
	}, func(r *kmsg.JoinGroupResponse) int16 { return r.ErrorCode })
	m.ID, m.Epoch = joined.MemberID, joined.Generation
	synced := ask(s, client.GroupCoordinator, m.group, &kmsg.SyncGroupRequest{
		Group: m.group, Generation: m.Epoch, MemberID: m.ID, InstanceID: m.InstanceID, ProtocolType: &protocolType, Protocol: joined.Protocol,
	}, func(r *kmsg.SyncGroupResponse) int16 { return r.ErrorCode }, kerr.RebalanceInProgress, kerr.UnknownMemberID, kerr.IllegalGeneration)
	if synced.ErrorCode != 0 {
		return notYet("another rebalance")
	}
	return nil
}

func (m *member) consumerHeartbeat() *kmsg.ConsumerGroupHeartbeatRequest {
	return &kmsg.ConsumerGroupHeartbeatRequest{
		Group: m.group, MemberID: m.ID, MemberEpoch: m.Epoch, RebalanceTimeoutMillis: -1, Topics: []kmsg.ConsumerGroupHeartbeatRequestTopic{},
	}
}

func consumerHeartbeatCode(r *kmsg.ConsumerGroupHeartbeatResponse) int16 { return r.ErrorCode }

// heartbeat requires that the member still is one, and that its group has not begun to rebalance.
func (s *session) heartbeat(m *member) {
	if m.kind.isClassic() {
		ask(s, client.GroupCoordinator, m.group, &kmsg.HeartbeatRequest{Group: m.group, Generation: m.Epoch, MemberID: m.ID, InstanceID: m.InstanceID},
			func(r *kmsg.HeartbeatResponse) int16 { return r.ErrorCode })
	} else {
		m.Epoch = ask(s, client.GroupCoordinator, m.group, m.consumerHeartbeat(), consumerHeartbeatCode).MemberEpoch
	}
}

// leave takes the member out of its group. A retry finds that it has left.
func (s *session) leave(m *member) {
	if m.kind.isClassic() {
		ask(s, client.GroupCoordinator, m.group, &kmsg.LeaveGroupRequest{Group: m.group, Members: []kmsg.LeaveGroupRequestMember{{MemberID: m.ID, InstanceID: m.InstanceID}}},
			func(r *kmsg.LeaveGroupResponse) int16 { return r.ErrorCode })
	} else {
		m.Epoch = -1
		ask(s, client.GroupCoordinator, m.group, m.consumerHeartbeat(), consumerHeartbeatCode, kerr.UnknownMemberID)
	}
}

func inMilliseconds(d time.Duration) string { return strconv.FormatInt(d.Milliseconds(), 10) }
