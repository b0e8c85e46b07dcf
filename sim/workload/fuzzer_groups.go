package workload

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"quipu/sim/client"
)

// protocolMixes are the chances that a new member of a fuzzed group is classic.
var protocolMixes = [][]bool{{true}, {false}, {true, false}, {true, true, true, false}}

// fuzzedGroup is what the tasks of a group fuzzer share.
type fuzzedGroup struct {
	// number changes now and then, and the members go on in a new group.
	number int
	// past has ids that members have had, to be used when they are stale.
	past []client.Membership
	// alike has all members subscribe to the same topics.
	alike bool
}

// fuzzedMember is one task of a group fuzzer. It keeps only what it needs to take the protocol's next step.
type fuzzedMember struct {
	fuzzer
	shared *fuzzedGroup
	committer
	classic bool
	// synced says that a classic member need only send heartbeats.
	synced          bool
	topics          []string
	regex, assignor *string
	owned           []client.Partition

	// These are what a classic member joins with.
	protocolType         string
	protocols            []string
	sessionMs, timeoutMs int32
}

func runGroupFuzzer(proc *process) {
	shared := &fuzzedGroup{alike: chance(proc.Rand(), 2)}
	proc.runFuzzers(func(f fuzzer) {
		m := &fuzzedMember{fuzzer: f, shared: shared}
		for m.restart(); f.working(); f.pause() {
			switch n := f.r.IntN(100); {
			case m.group != m.groupNumbered(shared.number):
				m.leave()
			case n < 55 && m.classic:
				m.stepClassic()
			case n < 55:
				m.heartbeat()
			default:
				oneOf(f.r, m.describe, m.describe, m.describe, m.describe, m.commit, m.commit, m.commit, m.inspect, m.inspect, m.change, m.change, m.disturb, m.disturb)()
			}
		}
	})
}

func (m *fuzzedMember) groupNumbered(number int) string { return fmt.Sprint(m.Name(), "-", number) }

// restart makes the task a new member, or the same static one again.
func (m *fuzzedMember) restart() {
	if m.ID != "" {
		m.shared.past = append(m.shared.past, m.Membership)
	}
	instance, group := m.InstanceID, m.groupNumbered(m.shared.number)
	if instance == nil || group != m.group || chance(m.r, 3) {
		instance = sometimes(m.fuzzer, 3, nil, new("a"), new("b"), new("c"))
		m.classic = oneOf(m.r, protocolMixes[max(m.plan.Knobs[knobProtocol], 0)%len(protocolMixes)]...)
		m.protocolType, m.sessionMs, m.timeoutMs = sometimes(m.fuzzer, 12, "consumer", "connect"), oneOf[int32](m.r, 1000, 1500, 6000), oneOf[int32](m.r, 200, 400, 700)
		m.subscribe()
	}
	m.committer, m.synced, m.owned = committer{group, client.Membership{InstanceID: instance, Epoch: -1}}, false, nil
}

func (m *fuzzedMember) subscribe() {
	m.topics, m.regex, m.assignor = m.topicNames(), nil, sometimes(m.fuzzer, 3, nil, new("range"), new("range"), new("uniform"))
	m.protocols = sometimes(m.fuzzer, 3, []string{"range", "own"}, []string{"own", "range"}, []string{"own", "range"}, []string{"range"}, []string{"own"}, []string{"other", "range", "range"})
	if !m.shared.alike {
		m.topics = append(some(m.fuzzer, m.topics...), some(m.fuzzer, "absent")...)
		m.regex = sometimes(m.fuzzer, 2, nil, new("topic-.*"), new("opic-.*|__cons"), new("opic-.*|__cons"), new("topic|topic-1"), new(""))
	}
	if m.regex != nil && !m.classic && chance(m.r, 2) {
		m.topics = []string{} // The pattern alone then decides.
	}
}

// claim is who the member says that it is: now and then under a stale epoch or id.
func (m *fuzzedMember) claim(oneIn int) committer {
	as := m.committer
	if chance(m.r, oneIn) {
		switch m.r.IntN(8) {
		case 0, 1, 2:
			as.Epoch += oneOf[int32](m.r, -1, -1, -2, 1)
		case 3:
			as.Membership = oneOf(m.r, append(m.shared.past[max(len(m.shared.past)-3, 0):len(m.shared.past):len(m.shared.past)], client.NoMembership)...)
		case 4:
			as.InstanceID = oneOf(m.r, nil, new("a"), new("b"))
		case 5:
			as.Membership = client.NoMembership
		case 6:
			as.ID = "stranger"
		default:
			as.group = oneOf(m.r, "", m.groupNumbered(m.shared.number-1), m.groupNumbered(-1))
		}
	}
	return as
}

// handle reacts to an error as a member does, unless the request was not truly its own.
func (m *fuzzedMember) handle(as committer, code int16) {
	switch err := kerr.ErrorForCode(code); {
	case as != m.committer || err == nil || client.Retriable(err):
	case client.OneOf(err, kerr.RebalanceInProgress, kerr.IllegalGeneration):
		m.synced = false
	case client.OneOf(err, kerr.FencedMemberEpoch):
		m.Epoch, m.owned = -1, nil
	default:
		m.restart()
	}
}

func (m *fuzzedMember) stepClassic() {
	if !m.synced {
		m.join()
		return
	}
	as := m.claim(10)
	request := &kmsg.HeartbeatRequest{Group: as.group, MemberID: as.ID, InstanceID: as.InstanceID, Generation: as.Epoch}
	if answer := ask(m.fuzzer, route{key: as.group}, request, func(r *kmsg.HeartbeatResponse) int16 { return r.ErrorCode }); answer != nil {
		m.handle(as, answer.ErrorCode)
	}
}

// joinWithInstance is the first JoinGroup that names an instance id, and knows that it can be fenced.
const joinWithInstance = 5

func (m *fuzzedMember) join() {
	f, as := m.fuzzer, m.claim(20)
	subscription := kmsg.ConsumerMemberMetadata{Version: 3, Topics: m.topics, Rack: sometimes(f, 20, nil, new("rack"))}
	for _, p := range sometimes(f, 3, m.owned, nil) {
		subscription.OwnedPartitions = append(subscription.OwnedPartitions, kmsg.ConsumerMemberMetadataOwnedPartition{Topic: p.Topic, Partitions: []int32{p.Index}})
	}
	request := &kmsg.JoinGroupRequest{
		Group: as.group, MemberID: as.ID, InstanceID: as.InstanceID, ProtocolType: sometimes(f, 60, m.protocolType, ""),
		SessionTimeoutMillis: sometimes(f, 40, m.sessionMs, 999, 1<<30), RebalanceTimeoutMillis: m.timeoutMs,
	}
	for _, name := range sometimes(f, 60, m.protocols, nil) {
		subscription.UserData = []byte(name)
		request.Protocols = append(request.Protocols, kmsg.JoinGroupRequestProtocol{Name: name, Metadata: sometimes(f, 80, subscription.AppendTo(nil), []byte{0})})
	}
	to := route{key: as.group, oldest: sometimes[int16](f, 8, 1, 0), wait: time.Second}
	if as.InstanceID != nil || as != m.committer {
		to.oldest = joinWithInstance
	}
	joined := ask(f, to, request, func(r *kmsg.JoinGroupResponse) int16 { return r.ErrorCode })
	switch {
	case joined == nil || as != m.committer:
	case joined.ErrorCode == kerr.MemberIDRequired.Code:
		m.ID = joined.MemberID
	case joined.ErrorCode != 0:
		m.handle(as, joined.ErrorCode)
	default:
		if m.ID, m.Epoch, m.synced = joined.MemberID, joined.Generation, true; chance(m.r, 4) {
			oneOf(m.r, m.describe, m.commit, m.stepClassic, m.pause)()
		}
		if !chance(m.r, 10) { // One that never asks for its assignment is removed.
			m.sync(joined)
		}
	}
}

func (m *fuzzedMember) sync(joined *kmsg.JoinGroupResponse) {
	f, as := m.fuzzer, m.claim(20)
	request := &kmsg.SyncGroupRequest{
		Group: as.group, MemberID: as.ID, InstanceID: as.InstanceID, Generation: as.Epoch,
		ProtocolType: sometimes(f, 30, &m.protocolType, nil, new("other")), Protocol: sometimes(f, 30, joined.Protocol, nil, new("none")),
	}
	shares := make([]kmsg.ConsumerMemberAssignment, len(joined.Members))
	for _, topic := range m.topics {
		for _, p := range m.Metadata.Partitions(topic) {
			if i := m.r.IntN(len(shares) + 1); i < len(shares) {
				shares[i].Topics = append(shares[i].Topics, kmsg.ConsumerMemberAssignmentTopic{Topic: p.Topic, Partitions: []int32{p.Index}})
			}
		}
	}
	for i, member := range joined.Members {
		if shares[i].UserData = sometimes(f, 10, nil, []byte("state")); !chance(m.r, 10) {
			request.GroupAssignment = append(request.GroupAssignment, kmsg.SyncGroupRequestGroupAssignment{MemberID: member.MemberID, MemberAssignment: shares[i].AppendTo(nil)})
		}
	}
	answer := ask(f, route{key: as.group, wait: time.Second}, request, func(r *kmsg.SyncGroupResponse) int16 { return r.ErrorCode })
	if answer == nil || answer.ErrorCode != 0 {
		m.synced = false
		return
	}
	var assignment kmsg.ConsumerMemberAssignment
	_ = assignment.ReadFrom(answer.MemberAssignment) // One that the leader left out is empty.
	m.owned = nil
	for _, t := range assignment.Topics {
		for _, index := range t.Partitions {
			m.owned = append(m.owned, client.Partition{Topic: t.Topic, Index: index})
		}
	}
}

// heartbeat sends a ConsumerGroupHeartbeat with any of its optional fields.
func (m *fuzzedMember) heartbeat() {
	f := m.fuzzer
	if m.ID == "" && !chance(m.r, 4) {
		m.ID = fmt.Sprintf("%08x", m.r.Uint32())
	}
	as := m.claim(12)
	request := &kmsg.ConsumerGroupHeartbeatRequest{Group: as.group, MemberID: as.ID, MemberEpoch: max(as.Epoch, 0), RebalanceTimeoutMillis: -1}
	joins := request.MemberEpoch == 0
	given := func() bool { return joins != chance(m.r, 30) || !joins && chance(m.r, 2) }
	if given() {
		request.InstanceID, request.RackID = as.InstanceID, sometimes(f, 8, nil, new("rack-1"), new("rack-2"), new("rack-2"), new(""))
	}
	if given() {
		request.RebalanceTimeoutMillis, request.ServerAssignor = m.timeoutMs, sometimes(f, 40, m.assignor, new("other"))
	}
	if given() {
		request.SubscribedTopicNames, request.SubscribedTopicRegex = m.topics, sometimes(f, 40, m.regex, new("("))
	}
	if given() {
		request.Topics = []kmsg.ConsumerGroupHeartbeatRequestTopic{}
		for _, p := range m.owned {
			request.Topics = append(request.Topics, kmsg.ConsumerGroupHeartbeatRequestTopic{TopicID: m.Metadata.TopicID(p.Topic), Partitions: []int32{p.Index}})
		}
	}
	answer := ask(f, route{key: as.group}, request, func(r *kmsg.ConsumerGroupHeartbeatResponse) int16 { return r.ErrorCode })
	switch {
	case answer == nil || as != m.committer || answer.ErrorCode == kerr.InvalidRequest.Code || chance(m.r, 12): // It may miss the answer.
	case answer.ErrorCode != 0:
		m.handle(as, answer.ErrorCode)
	default:
		m.ID, m.Epoch = *cmp.Or(answer.MemberID, &m.ID), answer.MemberEpoch
		if answer.Assignment != nil && !chance(m.r, 6) { // It may be slow to revoke.
			m.adopt(answer.Assignment)
		}
	}
}

func (m *fuzzedMember) adopt(assignment *kmsg.ConsumerGroupHeartbeatResponseAssignment) {
	m.owned = nil
	for _, t := range assignment.Topics {
		i := slices.IndexFunc(m.topicNames(), func(name string) bool { return m.Metadata.TopicID(name) == t.TopicID })
		if i < 0 {
			_ = m.Metadata.Refresh(m.topicNames()...) // It takes these partitions with a later assignment.
			continue
		}
		for _, index := range t.Partitions {
			m.owned = append(m.owned, client.Partition{Topic: m.topicNames()[i], Index: index})
		}
	}
}

func (m *fuzzedMember) leave() {
	as := m.claim(8)
	if m.classic || chance(m.r, 5) {
		named := []kmsg.LeaveGroupRequestMember{{MemberID: sometimes(m.fuzzer, 4, as.ID, ""), InstanceID: as.InstanceID, Reason: oneOf(m.r, nil, new("done"))}}
		named = append(named, sometimes(m.fuzzer, 5, nil, []kmsg.LeaveGroupRequestMember{{InstanceID: new("a")}}, named)...)
		ask[*kmsg.LeaveGroupResponse](m.fuzzer, route{key: as.group}, &kmsg.LeaveGroupRequest{Group: as.group, MemberID: as.ID, Members: named}, nil)
	} else {
		request := &kmsg.ConsumerGroupHeartbeatRequest{Group: as.group, MemberID: as.ID, InstanceID: as.InstanceID, MemberEpoch: -1, RebalanceTimeoutMillis: -1}
		if as.InstanceID != nil || chance(m.r, 10) {
			request.MemberEpoch = oneOf[int32](m.r, -2, -2, -2, -2, -1, -3)
		}
		ask[*kmsg.ConsumerGroupHeartbeatResponse](m.fuzzer, route{key: as.group}, request, nil)
	}
	if chance(m.r, 4) {
		m.commit()
	}
	m.restart()
}

func (m *fuzzedMember) commit() {
	partitions := some(m.fuzzer, m.owned...)
	if len(partitions) == 0 || chance(m.r, 4) {
		partitions = append(partitions, m.anyPartition())
	}
	as := m.claim(3)
	m.run.fuzzedMembers = append(m.run.fuzzedMembers[:0], as, m.committer)
	m.commitOffsets(as, partitions)
}

func (m *fuzzedMember) describe() {
	groups := append([]string{m.group}, sometimes(m.fuzzer, 4, nil, []string{m.group, ""}, []string{m.groupNumbered(m.shared.number - 1)}, []string{"group-1"})...)
	if m.classic == chance(m.r, 4) {
		ask[*kmsg.ConsumerGroupDescribeResponse](m.fuzzer, route{key: m.group}, &kmsg.ConsumerGroupDescribeRequest{Groups: groups, IncludeAuthorizedOperations: chance(m.r, 2)}, nil)
	} else {
		ask[*kmsg.DescribeGroupsResponse](m.fuzzer, route{key: m.group}, &kmsg.DescribeGroupsRequest{Groups: groups, IncludeAuthorizedOperations: chance(m.r, 2)}, nil)
	}
}

// inspect does what an operator does, to this group or to the one that the members have left.
func (m *fuzzedMember) inspect() {
	f, group := m.fuzzer, oneOf(m.r, m.group, m.groupNumbered(m.shared.number-1), m.groupNumbered(-1))
	switch m.r.IntN(10) {
	case 0:
		ask[*kmsg.DeleteGroupsResponse](f, route{key: group}, &kmsg.DeleteGroupsRequest{Groups: append([]string{group}, some(f, group, m.groupNumbered(-1))...)}, nil)
	case 1, 6:
		m.deleteOffsets(oneOf(m.r, m.group, group))
	case 2:
		m.commitOffsets(committer{group, client.NoMembership}, []client.Partition{m.anyPartition(), m.anyPartition()})
	case 3, 4:
		request := &kmsg.ListGroupsRequest{StatesFilter: sometimes(f, 2, nil, some(f, "Stable", " empty", "Reconciling", "PreparingRebalance")), TypesFilter: sometimes(f, 2, nil, some(f, "Classic", "consumer"))}
		ask[*kmsg.ListGroupsResponse](f, route{key: group}, request, nil)
	case 5:
		m.findCoordinators()
	default:
		m.fetchOffsets(m.claim(3), group)
	}
}

// change has the member ask for something else, or for the same again.
func (m *fuzzedMember) change() {
	if m.synced = false; chance(m.r, 2) {
		m.subscribe()
	} else if chance(m.r, 2) {
		m.timeoutMs = oneOf[int32](m.r, 200, 400, 700)
	}
}

// disturb has the member leave, crash, stall past a timeout, or move all members to a new group.
func (m *fuzzedMember) disturb() {
	switch n := m.r.IntN(16); {
	case n < 6:
		m.leave()
	case n < 9:
		m.restart()
	case n < 11:
		m.Epoch, m.owned, m.synced = -1, nil, false
	case n < 15:
		m.Wait(&m.run.finished, randomDuration(m.r, oneOf(m.r, 300*time.Millisecond, time.Second)))
	default:
		m.shared.number++
	}
}
