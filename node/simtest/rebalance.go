package simtest

import (
	"fmt"
	"math/rand/v2"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"quipu/sim/report"
	"quipu/sim/world"
)

// heartbeatInterval is that of an extra member.
const heartbeatInterval = 500 * time.Millisecond

// extraMember joins one of the program's groups to cause a rebalance. It takes the partitions that it
// is given, and neither reads nor commits.
type extraMember struct {
	task   *world.Task
	groups *groups
	group  *group
	// mustLeave ends any wait.
	mustLeave func() bool

	id string
	// epoch is its generation in a classic group.
	epoch int32
	// owned is its assignment under the consumer protocol.
	owned []kmsg.ConsumerGroupHeartbeatRequestTopic
}

// joinAndLeave keeps an extra member in a group for long enough that the others hear of it.
func (gs *groups) joinAndLeave(task *world.Task, g *group, random *rand.Rand, healed func() bool) {
	timeIsUp := after(task, between(random, 6*time.Second, 15*time.Second))
	m := &extraMember{task: task, groups: gs, group: g, mustLeave: func() bool { return timeIsUp() || healed() }}
	gs.history.add(nil, "another member joins group %q, which rebalances", g.name)
	var leave func() kmsg.Request
	var heartbeat func() (stays bool)
	id := fmt.Sprintf("simtest-%016x", random.Uint64())
	switch join := g.join.(type) {
	case *kmsg.JoinGroupRequest:
		heartbeat = func() bool { return m.classicHeartbeat(join) }
		leave = func() kmsg.Request { return &kmsg.LeaveGroupRequest{Group: g.name, MemberID: m.id} }
	case *kmsg.ConsumerGroupHeartbeatRequest:
		m.id, heartbeat = id, func() bool { return m.consumerHeartbeat(join) }
		leave = func() kmsg.Request {
			return &kmsg.ConsumerGroupHeartbeatRequest{Group: g.name, MemberID: id, MemberEpoch: -1, RebalanceTimeoutMillis: -1}
		}
	case *kmsg.ShareGroupHeartbeatRequest:
		m.id, heartbeat = id, func() bool { return m.shareHeartbeat(join) }
		leave = func() kmsg.Request {
			return &kmsg.ShareGroupHeartbeatRequest{GroupID: g.name, MemberID: id, MemberEpoch: -1}
		}
	}
	for heartbeat() {
		if waitUntil(task, heartbeatInterval, m.mustLeave) {
			break
		}
	}
	waitUntil(task, time.Minute, func() bool {
		response, err := ask[kmsg.Response](task, gs.coordinator(g), 1, leave(), after(task, askTimeout))
		return err == nil && !isRetriable(report.ErrorCode(response))
	})
	gs.history.add(nil, "the other member leaves group %q, which rebalances again", g.name)
}

func isRetriable(code int16) bool { return kerr.IsRetriable(kerr.ErrorForCode(code)) }

// askCoordinator reports whether there is a reply.
func askCoordinator[R kmsg.Response](m *extraMember, version int16, request kmsg.Request) (R, bool) {
	response, err := ask[R](m.task, m.groups.coordinator(m.group), version, request, m.mustLeave)
	return response, err == nil
}

// classicHeartbeat joins the group whenever that rebalances. It reports false if the member
// is made the group's leader, since it cannot assign as the program would.
func (m *extraMember) classicHeartbeat(like *kmsg.JoinGroupRequest) bool {
	if m.epoch > 0 {
		response, ok := askCoordinator[*kmsg.HeartbeatResponse](m, 3, &kmsg.HeartbeatRequest{Group: like.Group, MemberID: m.id, Generation: m.epoch})
		if !ok || response.ErrorCode == 0 {
			return true
		}
	}
	join := *like
	join.MemberID, join.InstanceID, join.Protocols = m.id, nil, nil
	for _, protocol := range like.Protocols {
		// Only the topics are copied, or it would claim to own the other member's partitions.
		var subscription kmsg.ConsumerMemberMetadata
		if like.ProtocolType == "consumer" && subscription.ReadFrom(protocol.Metadata) == nil {
			protocol.Metadata = (&kmsg.ConsumerMemberMetadata{Topics: subscription.Topics}).AppendTo(nil)
		}
		join.Protocols = append(join.Protocols, protocol)
	}
	joined, ok := askCoordinator[*kmsg.JoinGroupResponse](m, 5, &join)
	switch {
	case !ok:
	case joined.ErrorCode == kerr.MemberIDRequired.Code && m.id == "":
		m.id = joined.MemberID
		return m.classicHeartbeat(like)
	case joined.ErrorCode == kerr.UnknownMemberID.Code || joined.ErrorCode == 0 && joined.LeaderID == m.id:
		return false
	case joined.ErrorCode == 0:
		m.epoch = joined.Generation
		askCoordinator[*kmsg.SyncGroupResponse](m, 3, &kmsg.SyncGroupRequest{Group: like.Group, MemberID: m.id, Generation: m.epoch})
	}
	return true
}

func (m *extraMember) consumerHeartbeat(like *kmsg.ConsumerGroupHeartbeatRequest) bool {
	request := *like
	request.MemberID, request.MemberEpoch, request.InstanceID = m.id, m.epoch, nil
	request.Topics = append([]kmsg.ConsumerGroupHeartbeatRequestTopic{}, m.owned...)
	response, ok := askCoordinator[*kmsg.ConsumerGroupHeartbeatResponse](m, 1, &request)
	if !ok || response.ErrorCode != 0 {
		return !ok || isRetriable(response.ErrorCode)
	}
	if m.epoch = response.MemberEpoch; response.Assignment != nil {
		m.owned = nil
		for _, topic := range response.Assignment.Topics {
			m.owned = append(m.owned, kmsg.ConsumerGroupHeartbeatRequestTopic{TopicID: topic.TopicID, Partitions: topic.Partitions})
		}
	}
	return true
}

func (m *extraMember) shareHeartbeat(like *kmsg.ShareGroupHeartbeatRequest) bool {
	request := *like
	request.MemberID, request.MemberEpoch = m.id, m.epoch
	response, ok := askCoordinator[*kmsg.ShareGroupHeartbeatResponse](m, 1, &request)
	if !ok || response.ErrorCode != 0 {
		return !ok || isRetriable(response.ErrorCode)
	}
	m.epoch = response.MemberEpoch
	return true
}
