package conformance

import (
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"quipu/core/api/monitor"
	"quipu/core/base/codec"
	"quipu/core/coordinator/share"
)

const (
	maxShareMembers = 3
	// shareSession is the group's share.session.timeout.ms.
	shareSession = 6 * time.Second
)

// shareMembersTest is the model of a share group on its coordinator. Its topics stay empty.
type shareMembersTest struct {
	*groupTopics
	// epoch is 0 while the group does not exist.
	epoch   int32
	members map[string]*shareMember
	// offsets has the start offset of each partition with a state, by topic.
	offsets map[string]map[int32]int64
}

type shareMember struct {
	epoch, previous int32
	rack            *string
	topics          []string
	// assigned describes the topics that it was last given.
	assigned string
}

func testShareMembers(t *tester) {
	m := &shareMembersTest{members: map[string]*shareMember{}, offsets: map[string]map[int32]int64{}}
	m.groupTopics = newGroupTopics(t, map[string]string{
		"group.share.max.size": strconv.Itoa(maxShareMembers), "group.share.max.share.sessions": "2", "group.share.partition.max.waiting.records": "3",
	})
	if t.chance(2) {
		m.createWithSettings()
	} else {
		t.setConfigs(configResource{ofGroup, queueGroup}, map[string]string{"share.session.timeout.ms": "6000", "share.heartbeat.interval.ms": "700"})
	}
	t.takeSteps(45, step{14, m.heartbeat}, step{4, m.heartbeatWrongly}, step{3, m.leave}, step{4, m.changeShareTopics}, step{5, m.describe}, step{4, m.describeOffsets},
		step{4, m.alterOffsets}, step{2, m.deleteOffsets}, step{2, m.useAsAnotherKind}, step{1, m.restart}, step{1, m.expireSession}, step{1, m.deleteGroup})
	m.leaveAll()
	m.deleteGroup()
	m.expectNoGroups(queueGroup + "-member")
	oneOf(t, m.pauseReading, m.readAddedPartition)()
}

// createWithSettings makes the group as a worker does. A second such request changes nothing.
func (m *shareMembersTest) createWithSettings() {
	create := func(configs map[string]string, err *kerr.Error) {
		request, want := &kmsg.ShareGroupHeartbeatRequest{Version: 1, GroupID: queueGroup, MemberID: "maker", MemberEpoch: -1}, &kmsg.ShareGroupHeartbeatResponse{ErrorCode: code(err)}
		request.UnknownTags.Set(share.CreateTag, codec.Marshal(configs))
		got := m.groupCoordinator().ask(request).(*kmsg.ShareGroupHeartbeatResponse)
		if m.groupCoordinator().compare(request, got, want); err == nil && got.UnknownTags.Len() != 1 {
			m.groupCoordinator().wrong(request, "the answer lacks the request's tag")
		}
	}
	m.setConfigs(configResource{ofGroup, queueGroup}, map[string]string{"share.heartbeat.interval.ms": "700"})
	create(oneOf(m.tester, map[string]string{"consumer.session.timeout.ms": "9000"}, map[string]string{"share.session.timeout.ms": "5999"}), kerr.InvalidRequest)
	create(map[string]string{"share.session.timeout.ms": "6000", "share.heartbeat.interval.ms": "800"}, nil)
	create(map[string]string{"share.session.timeout.ms": "9000", "share.ordering": "key"}, nil)
	m.epoch = 1
	if m.settle(); len(m.image().GroupSettings[queueGroup]) != 2 {
		m.fail(PromiseExact, "a group that was made with two settings has %v", m.image().GroupSettings[queueGroup])
	}
}

func (m *shareMembersTest) changeShareTopics() {
	if deleted := m.changeTopics(); deleted != "" {
		delete(m.offsets, deleted)
		m.stay(sortedKeys(m.members)) // A deletion takes a while.
	}
}

func (m *shareMembersTest) drawMember() string {
	return fmt.Sprint(queueGroup, "-member", oneOf(m.tester, "", "", "2", "3", "4"))
}

// heartbeat joins, stays, or changes a subscription or a rack. It may be an epoch behind, as after a lost answer.
func (m *shareMembersTest) heartbeat() {
	request := &kmsg.ShareGroupHeartbeatRequest{Version: 1, GroupID: queueGroup, MemberID: m.drawMember(), RackID: oneOf(m.tester, nil, nil, nil, new("r1"), new("r2"))}
	if member := m.members[request.MemberID]; member != nil && !m.chance(8) {
		request.MemberEpoch = oneOf(m.tester, member.epoch, member.epoch, member.epoch, member.previous)
	}
	if request.MemberEpoch == 0 || m.chance(5) {
		request.SubscribedTopicNames = append(someOf(m.tester, groupTopicNames...), groupTopicNames[:m.Rand().IntN(2)]...)
	}
	m.sendHeartbeat(request)
}

func (m *shareMembersTest) sendHeartbeat(request *kmsg.ShareGroupHeartbeatRequest) {
	old := m.members[request.MemberID]
	if old == nil && len(m.members) == maxShareMembers {
		m.groupCoordinator().expect(request, &kmsg.ShareGroupHeartbeatResponse{ErrorCode: kerr.GroupMaxSizeReached.Code})
		return
	}
	var next shareMember
	if old != nil {
		next = *old
	}
	if request.RackID != nil {
		next.rack = request.RackID
	}
	if request.SubscribedTopicNames != nil {
		next.topics = slices.Compact(slices.Sorted(slices.Values(request.SubscribedTopicNames)))
	}
	assignment := &kmsg.ShareGroupHeartbeatResponseAssignment{}
	for _, name := range m.existing(next.topics) {
		assignment.TopicPartitions = append(assignment.TopicPartitions, kmsg.ShareGroupHeartbeatResponseAssignmentTopicPartition{TopicID: m.topics[name].id, Partitions: m.partitionsOf(name)})
	}
	next.assigned = fmt.Sprint(assignment.TopicPartitions)
	if old == nil || !slices.Equal(old.topics, next.topics) || old.assigned != next.assigned {
		m.epoch++
	}
	if old == nil || old.epoch != m.epoch || next.rack != nil && (old.rack == nil || *old.rack != *next.rack) {
		next.epoch, next.previous = m.epoch, request.MemberEpoch
	}
	want := &kmsg.ShareGroupHeartbeatResponse{MemberID: &request.MemberID, MemberEpoch: next.epoch, HeartbeatIntervalMillis: 700}
	if request.SubscribedTopicNames != nil || request.MemberEpoch != old.epoch || old.assigned != next.assigned {
		want.Assignment = assignment
	}
	m.members[request.MemberID] = &next
	m.groupCoordinator().expect(request, want)
}

func (m *shareMembersTest) heartbeatWrongly() {
	request, err := &kmsg.ShareGroupHeartbeatRequest{Version: 1, GroupID: queueGroup, MemberID: m.drawMember(), SubscribedTopicNames: groupTopicNames}, kerr.InvalidRequest
	switch long := strings.Repeat("x", maxIDBytes+1); m.Rand().IntN(8) {
	case 0:
		*oneOf(m.tester, &request.GroupID, &request.MemberID) = ""
	case 1:
		request.MemberID = long
	case 2:
		request.RackID = oneOf(m.tester, new(""), &long)
	case 3:
		request.GroupID, err = long, kerr.InvalidGroupID
	case 4:
		request.MemberEpoch = -2
	case 5:
		request.SubscribedTopicNames = oneOf(m.tester, nil, []string{})
	default:
		if request.MemberEpoch, err = m.epoch+1, kerr.FencedMemberEpoch; m.chance(3) {
			request.MemberID, request.RackID = long[1:], new(long[1:])
		}
		if m.epoch == 0 {
			err = kerr.GroupIDNotFound
		} else if m.members[request.MemberID] == nil {
			err = kerr.UnknownMemberID
		}
	}
	m.groupCoordinator().expect(request, &kmsg.ShareGroupHeartbeatResponse{ErrorCode: err.Code})
}

func (m *shareMembersTest) leave() {
	if len(m.members) > 0 {
		id := oneOf(m.tester, sortedKeys(m.members)...)
		m.groupCoordinator().expect(&kmsg.ShareGroupHeartbeatRequest{Version: 1, GroupID: queueGroup, MemberID: id, MemberEpoch: -1}, &kmsg.ShareGroupHeartbeatResponse{MemberID: &id, MemberEpoch: -1})
		delete(m.members, id)
		m.epoch++
	}
}

func (m *shareMembersTest) leaveAll() {
	for len(m.members) > 0 {
		m.leave()
	}
}

func (m *shareMembersTest) stay(ids []string) {
	for _, id := range ids {
		m.sendHeartbeat(&kmsg.ShareGroupHeartbeatRequest{Version: 1, GroupID: queueGroup, MemberID: id, MemberEpoch: m.members[id].epoch})
	}
}

// expireSession has all members but one stay in touch. After a restart that one has a whole session again.
func (m *shareMembersTest) expireSession() {
	if len(m.members) == 0 {
		return
	}
	all, slack := shuffled(m.tester, sortedKeys(m.members)), 2*Prompt
	if m.stay(all); m.chance(3) {
		m.Sleep(time.Second)
		m.restart()
		slack *= 2
	}
	m.Sleep(shareSession - slack)
	m.stay(all[1:])
	m.describe()
	m.Sleep(slack + Prompt)
	delete(m.members, all[0])
	m.epoch++
	m.describe()
}

// restart must leave the groups as they were, and count as much memory for them.
func (m *shareMembersTest) restart() {
	before := m.metrics(1).GroupBytes
	if m.restartAndLoad(); m.metrics(1).GroupBytes != before {
		m.fail(PromiseTold, "the groups were counted as %d bytes before a restart, and are as %d", before, m.metrics(1).GroupBytes)
	}
	m.expectGroupMemory(min(int(m.epoch), 1)*1500+len(m.members)*1000, 2000+len(m.members)*1500+20*500)
}

func (m *shareMembersTest) state() string {
	return map[bool]string{true: "Empty", false: "Stable"}[len(m.members) == 0]
}

func (m *shareMembersTest) describe() {
	request := &kmsg.ShareGroupDescribeRequest{Version: 1, GroupIDs: []string{queueGroup, "", queueGroup}, IncludeAuthorizedOperations: m.chance(2)}
	want := kmsg.ShareGroupDescribeResponseGroup{GroupID: queueGroup, GroupState: m.state(), GroupEpoch: m.epoch, AssignmentEpoch: m.epoch, Assignor: "simple", AuthorizedOperations: notAsked}
	if request.IncludeAuthorizedOperations {
		want.AuthorizedOperations = operationBits(onGroup, nil)
	}
	shown := map[string]map[string][]int32{}
	for _, id := range sortedKeys(m.members) {
		member := m.members[id]
		described := kmsg.ShareGroupDescribeResponseGroupMember{
			MemberID: id, RackID: member.rack, MemberEpoch: member.epoch, ClientID: "conformance", ClientHost: "/" + clientHost, SubscribedTopicNames: member.topics,
		}
		shown[id] = map[string][]int32{}
		for _, name := range m.existing(member.topics) {
			shown[id][name] = m.partitionsOf(name)
			described.Assignment.TopicPartitions = append(described.Assignment.TopicPartitions,
				kmsg.ShareGroupDescribeResponseGroupMemberAssignmentTopicPartition{TopicID: m.topics[name].id, Topic: name, Partitions: m.partitionsOf(name)})
		}
		want.Members = append(want.Members, described)
	}
	listed := &kmsg.ListGroupsResponse{}
	if m.epoch == 0 {
		want = kmsg.ShareGroupDescribeResponseGroup{GroupID: queueGroup, ErrorCode: kerr.GroupIDNotFound.Code, AuthorizedOperations: notAsked}
	} else {
		listed.Groups = []kmsg.ListGroupsResponseGroup{{Group: queueGroup, ProtocolType: "share", GroupState: m.state(), GroupType: "share"}}
		m.expectSummary(queueGroup, m.state(), shown, nil)
	}
	c := m.groupCoordinator()
	c.expect(request, &kmsg.ShareGroupDescribeResponse{Groups: []kmsg.ShareGroupDescribeResponseGroup{want, {ErrorCode: kerr.InvalidGroupID.Code, AuthorizedOperations: notAsked}}})
	c.expect(&kmsg.ListGroupsRequest{Version: 5, TypesFilter: oneOf(m.tester, nil, []string{" Share"})}, listed)
	started := 0
	for _, offsets := range m.offsets {
		started += len(slices.DeleteFunc(slices.Collect(maps.Values(offsets)), func(offset int64) bool { return offset < 0 }))
	}
	for _, group := range m.query(1, monitor.Query{Groups: true}).Groups {
		if len(group.Shares) != started {
			m.fail(PromiseTold, "the console shows the share group in %d partitions, and it has started in %d", len(group.Shares), started)
		}
	}
}

// describeOffsets asks for all partitions that have a state or a member, or for some that need not exist.
func (m *shareMembersTest) describeOffsets() {
	asked, want := kmsg.DescribeShareGroupOffsetsRequestGroup{GroupID: queueGroup}, kmsg.DescribeShareGroupOffsetsResponseGroup{GroupID: queueGroup}
	all := m.chance(2)
	for _, name := range groupTopicNames {
		partitions := []int32{0, 1}
		if !all {
			asked.Topics = append(asked.Topics, kmsg.DescribeShareGroupOffsetsRequestGroupTopic{Topic: name, Partitions: partitions})
		} else if partitions = slices.Collect(maps.Keys(m.offsets[name])); slices.ContainsFunc(slices.Collect(maps.Values(m.members)), func(s *shareMember) bool { return slices.Contains(s.topics, name) }) {
			partitions = m.partitionsOf(name)
		}
		topic := kmsg.DescribeShareGroupOffsetsResponseGroupTopic{Topic: name, TopicID: m.topics[name].id}
		for _, index := range slices.Sorted(slices.Values(partitions)) {
			answer := kmsg.DescribeShareGroupOffsetsResponseGroupTopicPartition{Partition: index, StartOffset: -1, Lag: -1}
			if offset, has := m.offsets[name][index]; has && offset >= 0 {
				answer.StartOffset, answer.Lag, answer.LeaderEpoch = offset, 0, int32(m.image().Topic(name).Partitions[index].LeaderEpoch)
			}
			topic.Partitions = append(topic.Partitions, answer)
		}
		if topic.Partitions != nil {
			want.Topics = append(want.Topics, topic)
		}
	}
	m.groupCoordinator().expect(&kmsg.DescribeShareGroupOffsetsRequest{Version: m.version(kmsg.DescribeShareGroupOffsets), Groups: []kmsg.DescribeShareGroupOffsetsRequestGroup{asked, asked}},
		&kmsg.DescribeShareGroupOffsetsResponse{Groups: []kmsg.DescribeShareGroupOffsetsResponseGroup{want}})
}

func (m *shareMembersTest) alterOffsets() {
	if m.chance(2) {
		m.leaveAll()
	}
	name := oneOf(m.tester, groupTopicNames...)
	asked, want := kmsg.AlterShareGroupOffsetsRequestTopic{Topic: name}, kmsg.AlterShareGroupOffsetsResponseTopic{Topic: name, TopicID: m.topics[name].id}
	set := map[int32]int64{}
	for range 3 {
		index, offset, err := oneOf[int32](m.tester, 0, 0, 1, 2), oneOf[int64](m.tester, -2, -1, 0, 0, 5), (*kerr.Error)(nil)
		if earlier, repeated := set[index]; !slices.Contains(m.partitionsOf(name), index) {
			err = kerr.UnknownTopicOrPartition
		} else if offset < -1 || repeated && earlier != offset {
			err = kerr.InvalidRequest
		} else {
			set[index] = offset
		}
		asked.Partitions = append(asked.Partitions, kmsg.AlterShareGroupOffsetsRequestTopicPartition{Partition: index, StartOffset: offset})
		want.Partitions = append(want.Partitions, kmsg.AlterShareGroupOffsetsResponseTopicPartition{Partition: index, ErrorCode: code(err)})
	}
	request := &kmsg.AlterShareGroupOffsetsRequest{GroupID: queueGroup, Topics: []kmsg.AlterShareGroupOffsetsRequestTopic{asked}}
	if len(m.members) > 0 {
		m.groupCoordinator().expect(request, &kmsg.AlterShareGroupOffsetsResponse{ErrorCode: kerr.NonEmptyGroup.Code})
		return
	}
	m.groupCoordinator().expect(request, &kmsg.AlterShareGroupOffsetsResponse{Topics: []kmsg.AlterShareGroupOffsetsResponseTopic{want}})
	if m.epoch = max(m.epoch, 1); m.offsets[name] == nil {
		m.offsets[name] = map[int32]int64{}
	}
	maps.Copy(m.offsets[name], set)
}

func (m *shareMembersTest) deleteOffsets() {
	name := oneOf(m.tester, groupTopicNames...)
	want := &kmsg.DeleteShareGroupOffsetsResponse{ErrorCode: code(m.whyNotDeletable())}
	if want.ErrorCode == 0 {
		want.Topics = []kmsg.DeleteShareGroupOffsetsResponseTopic{{Topic: name, TopicID: m.topics[name].id}}
		if len(m.offsets[name]) == 0 {
			want.Topics[0].ErrorCode = kerr.UnknownTopicOrPartition.Code
		}
		delete(m.offsets, name)
	}
	m.groupCoordinator().expect(&kmsg.DeleteShareGroupOffsetsRequest{GroupID: queueGroup, Topics: []kmsg.DeleteShareGroupOffsetsRequestTopic{{Topic: name}, {Topic: name}}}, want)
}

func (m *shareMembersTest) whyNotDeletable() *kerr.Error {
	if m.epoch == 0 {
		return kerr.GroupIDNotFound
	} else if len(m.members) > 0 {
		return kerr.NonEmptyGroup
	}
	return nil
}

func (m *shareMembersTest) deleteGroup() {
	err := m.whyNotDeletable()
	m.groupCoordinator().expect(&kmsg.DeleteGroupsRequest{Version: m.version(kmsg.DeleteGroups), Groups: []string{queueGroup}},
		&kmsg.DeleteGroupsResponse{Groups: []kmsg.DeleteGroupsResponseGroup{{Group: queueGroup, ErrorCode: code(err)}}})
	if err == nil {
		m.epoch = 0
		clear(m.offsets)
	}
}

// useAsAnotherKind sends a consumer's requests to the share group, and a member's to a consumer's group.
func (m *shareMembersTest) useAsAnotherKind() {
	if m.epoch == 0 {
		return
	}
	c := m.groupCoordinator()
	c.expectCodes(&kmsg.ConsumerGroupHeartbeatRequest{
		Version: 1, Group: queueGroup, MemberID: "m", RebalanceTimeoutMillis: 1000, SubscribedTopicNames: groupTopicNames, Topics: []kmsg.ConsumerGroupHeartbeatRequestTopic{},
	}, kerr.GroupIDNotFound)
	c.expectCodes(joinRequest(queueGroup), kerr.InconsistentGroupProtocol)
	c.expectCodes(&kmsg.OffsetDeleteRequest{Group: queueGroup}, kerr.GroupIDNotFound)
	c.expectCodes(&kmsg.ConsumerGroupDescribeRequest{Groups: []string{queueGroup}}, kerr.GroupIDNotFound)
	c.expectCodes(&kmsg.DescribeGroupsRequest{Version: 6, Groups: []string{queueGroup}}, kerr.GroupIDNotFound)
	if names := m.existing(groupTopicNames); len(names) > 0 {
		c.expectCodes(commitRequest(queueGroup, names[0], ""), kerr.GroupIDNotFound)
		c.mustSucceed(commitRequest("consumers", names[0], ""))
		c.expectCodes(&kmsg.ShareGroupHeartbeatRequest{Version: 1, GroupID: "consumers", MemberID: "m", SubscribedTopicNames: names}, kerr.GroupIDNotFound)
		c.expectCodes(&kmsg.AlterShareGroupOffsetsRequest{GroupID: "consumers"}, kerr.GroupIDNotFound)
		c.mustSucceed(&kmsg.DeleteGroupsRequest{Groups: []string{"consumers"}})
	}
}

// shareReader is one member's session with [logTopic].
type shareReader struct {
	*conn
	id    string
	topic [16]byte
	epoch int32
}

// read accepts the offsets below one, and counts the records that it is then given.
func (r *shareReader) read(partition int32, acceptBelow int64, wait time.Duration, err *kerr.Error) (count int64) {
	asked := kmsg.ShareFetchRequestTopicPartition{Partition: partition}
	if acceptBelow > 0 {
		asked.AcknowledgementBatches = []kmsg.ShareFetchRequestTopicPartitionAcknowledgementBatch{{LastOffset: acceptBelow - 1, AcknowledgeTypes: []int8{accept}}}
	}
	request := &kmsg.ShareFetchRequest{
		Version: 1, GroupID: new(queueGroup), MemberID: &r.id, ShareSessionEpoch: r.epoch, MaxRecords: 100, MaxBytes: 1 << 20, MaxWaitMillis: int32(wait.Milliseconds()),
		Topics: []kmsg.ShareFetchRequestTopic{{TopicID: r.topic, Partitions: []kmsg.ShareFetchRequestTopicPartition{asked}}},
	}
	r.epoch++
	r.send(request)
	got := r.receive(request, wait).(*kmsg.ShareFetchResponse)
	r.compareCodes(request, got, err)
	for _, topic := range got.Topics {
		for _, p := range topic.Partitions {
			for _, acquired := range p.AcquiredRecords {
				count += acquired.LastOffset - acquired.FirstOffset + 1
			}
		}
	}
	return count
}

// startReading makes a topic, and has a member start at its end. On the way it meets the errors of a fetch that comes too soon, and the limit on sessions.
func (m *shareMembersTest) startReading() *shareReader {
	id := m.createTopic("work", 1, []int32{1}, nil)
	r := &shareReader{conn: m.dial(1), id: "reader", topic: id}
	r.read(0, 0, Prompt, kerr.UnknownTopicOrPartition)
	other := &shareReader{conn: m.dial(1), id: "other", topic: [16]byte{1}}
	other.read(0, 0, longWait, kerr.UnknownTopicID)
	(&shareReader{conn: other.conn, id: "third", topic: id}).read(0, 0, 0, kerr.ShareSessionLimitReached)
	m.groupCoordinator().mustSucceed(&kmsg.ShareGroupHeartbeatRequest{Version: 1, GroupID: queueGroup, MemberID: r.id, SubscribedTopicNames: []string{"work"}})
	r.read(0, 0, 0, nil)
	return r
}

func (m *shareMembersTest) writeWork(partition int32, records ...record) {
	b := batch{batchHeader: batchHeader{producer: -1}, records: records}
	m.conn(1).mustSucceed(produceRequest(12, -1, []write{{target: target{topic: "work", index: partition}, encoded: b.encode()}}))
	m.Sleep(margin)
}

// pauseReading has as many records wait as may. The next is not read until they are settled, and the operator is told why.
func (m *shareMembersTest) pauseReading() {
	r, delay := m.startReading(), 300*time.Millisecond
	m.audit.causes[queueing] = true
	m.writeWork(0, slices.Repeat([]record{{timestamp: m.Wall(), header: fmt.Sprint(deliverAtHeader, "=", m.Wall()+delay.Milliseconds())}}, 3)...)
	m.writeWork(0, record{timestamp: m.Wall()})
	paused := m.metrics(1).Shares.Paused
	m.expectLogged(1, "reads no further")
	got := [...]int64{r.read(0, 0, 0, nil), r.read(0, 0, delay, nil), r.read(0, 3, Prompt, nil), int64(paused), int64(m.metrics(1).Shares.Paused)}
	if want := [...]int64{0, 3, 1, 1, 0}; got != want {
		m.fail(PromiseExact, "with three delayed records, a fourth and a limit of three, the fetches and then the paused partitions count %v, and should count %v", got, want)
	}
}

// readAddedPartition requires that the group starts at the first record of a partition that came after it.
func (m *shareMembersTest) readAddedPartition() {
	r := m.startReading()
	m.anyConn().mustSucceed(&kmsg.CreatePartitionsRequest{Topics: []kmsg.CreatePartitionsRequestTopic{{Topic: "work", Count: 3}}})
	m.settle()
	index := oneOf[int32](m.tester, 1, 2)
	if m.writeWork(index, record{timestamp: m.Wall()}); r.read(index, 0, Prompt, nil) != 1 {
		m.fail(PromiseExact, "a share group skips the record in a partition that was added after it had started")
	}
}
