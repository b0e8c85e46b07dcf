package conformance

import (
	"fmt"
	"maps"
	"reflect"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"quipu/core/api/monitor"
	"quipu/core/base/ids"
	"quipu/invariants/errorcodes"
)

var groupTopicNames = []string{"a", "ab", "b"}

// groupTopics is a lone node, and some topics that come, grow and go under its groups.
type groupTopics struct {
	*tester
	topics map[string]groupTopic
}

type groupTopic struct {
	id         [16]byte
	partitions int32
}

func newGroupTopics(t *tester, settings map[string]string) *groupTopics {
	g := &groupTopics{tester: t, topics: map[string]groupTopic{}}
	t.startCluster(1, false, settings)
	t.steadyHardware()
	t.coordinator(0)
	g.changeTopics()
	g.changeTopics()
	return g
}

// changeTopics makes, grows or deletes one. It returns its name if it deletes it.
func (g *groupTopics) changeTopics() (deleted string) {
	name := oneOf(g.tester, groupTopicNames...)
	switch topic, exists := g.topics[name]; {
	case !exists:
		count := oneOf(g.tester, 1, 2)
		g.topics[name] = groupTopic{g.createTopic(name, count, []int32{1}, nil), int32(count)}
	case topic.partitions < 4 && g.chance(2):
		g.topics[name] = groupTopic{topic.id, topic.partitions + 1}
		g.anyConn().mustSucceed(&kmsg.CreatePartitionsRequest{Topics: []kmsg.CreatePartitionsRequestTopic{{Topic: name, Count: topic.partitions + 1}}})
	default:
		g.anyConn().mustSucceed(&kmsg.DeleteTopicsRequest{Version: 6, Topics: []kmsg.DeleteTopicsRequestTopic{{Topic: &name}}})
		delete(g.topics, name)
		deleted = name
		g.Sleep(deletedTopicsDelay)
	}
	g.settle()
	g.Sleep(margin)
	return deleted
}

func (g *groupTopics) existing(names []string) []string {
	return slices.DeleteFunc(slices.Clone(names), func(name string) bool { return g.topics[name].partitions == 0 })
}

func (g *groupTopics) partitionsOf(name string) (all []int32) {
	for i := range g.topics[name].partitions {
		all = append(all, i)
	}
	return all
}

// expectSummary requires the console to show a group's members with those partitions, and those offsets.
func (g *groupTopics) expectSummary(group, state string, assigned map[string]map[string][]int32, offsets map[ids.Partition]ids.Offset) {
	uncommitted := map[ids.Partition]bool{}
	for _, topics := range assigned {
		for name, partitions := range topics {
			for _, index := range partitions {
				p := ids.Partition{Topic: g.topics[name].id, Index: index}
				if _, committed := offsets[p]; !committed && offsets != nil {
					uncommitted[p] = true
				}
			}
		}
	}
	want := fmt.Sprint(state, len(assigned), offsets, slices.SortedFunc(maps.Keys(uncommitted), ids.Partition.Compare))
	for _, q := range []monitor.Query{{Group: &group}, {Groups: true}} {
		result, got, members := g.query(1, q), "", map[string]map[string][]int32{}
		for _, s := range result.Groups {
			if s.ID != group {
				continue
			}
			committed := map[ids.Partition]ids.Offset{}
			for _, o := range s.Offsets {
				committed[o.Partition] = o.Committed
			}
			for _, member := range s.Members {
				members[member.ID] = member.Assigned
			}
			got = fmt.Sprint(s.State, s.Size, committed, s.Uncommitted)
		}
		if got != want || result.MoreGroups || q.Group != nil && !reflect.DeepEqual(members, assigned) || q.Groups && len(members) > 0 {
			g.fail(PromiseTold, "the console shows group %s as %s with the members %v, and should as %s with %v. It lists all groups: %t", group, got, members, want, assigned, q.Groups)
		}
	}
}

// expectGroupMemory holds the count of the groups' memory to the figures in docs/groups.md.
func (g *groupTopics) expectGroupMemory(least, most int) {
	if got := int(g.metrics(1).GroupBytes); got < least || got > most {
		g.fail(PromiseTold, "the groups are counted as %d bytes, and should be as %d to %d", got, least, most)
	}
}

// expectNoGroups requires that the deleted groups count for nothing, and that those of their names are forgotten, also after a restart.
func (g *groupTopics) expectNoGroups(names ...string) {
	g.Sleep(margin)
	g.expectGroupMemory(0, 0)
	if g.expectNamesForgotten(1, names...); g.chance(3) {
		g.restartAndLoad()
		g.expectGroupMemory(0, 0)
	}
}

// expectCodes asks, and requires just that error, wherever in the answer. With nil it requires none.
func (c *conn) expectCodes(request kmsg.Request, err *kerr.Error) {
	c.compareCodes(request, c.ask(request), err)
}

func (c *conn) compareCodes(request kmsg.Request, got kmsg.Response, err *kerr.Error) {
	c.result.Judged[kmsg.Key(request.Key())]++
	if codes := append(slices.Compact(errorcodes.All(got)), 0); codes[0] != code(err) || len(codes) > 2 {
		c.wrong(request, "the answer has the errors %v, and should have %s", codes[:len(codes)-1], codeName(int64(code(err))))
	}
}

func joinRequest(group string, topics ...string) *kmsg.JoinGroupRequest {
	subscription := kmsg.ConsumerMemberMetadata{Topics: topics}
	return &kmsg.JoinGroupRequest{
		Version: 3, Group: group, SessionTimeoutMillis: 60_000, RebalanceTimeoutMillis: 60_000, ProtocolType: "consumer",
		Protocols: []kmsg.JoinGroupRequestProtocol{{Name: "range", Metadata: subscription.AppendTo(nil)}},
	}
}

// commitRequest commits offset 7 in a topic's first partition, from outside the group.
func commitRequest(group, topic, metadata string) *kmsg.OffsetCommitRequest {
	return &kmsg.OffsetCommitRequest{Version: 9, Group: group, Generation: -1, Topics: []kmsg.OffsetCommitRequestTopic{{
		Topic: topic, Partitions: []kmsg.OffsetCommitRequestTopicPartition{{Offset: 7, LeaderEpoch: -1, Metadata: &metadata}},
	}}}
}

const (
	consumerGroup = "readers"
	// coordinatorBytes is the least that group.coordinator.max.bytes and transaction.coordinator.max.bytes can be.
	coordinatorBytes = 1 << 20
)

// groupsTest is the model of a consumer group once its members have caught up. The checkers of coordinators judge each step there, under faults.
type groupsTest struct {
	*groupTopics
	members map[string]*consumerMember
	offsets map[ids.Partition]ids.Offset
	// hidden has, for each topic that the guest may not describe, what shows it again.
	hidden    map[string]func()
	guestConn *conn
}

type consumerMember struct {
	isGuest bool
	epoch   int32
	topics  []string
	pattern string
	owned   []kmsg.ConsumerGroupHeartbeatRequestTopic
}

func testGroups(t *tester) {
	m := &groupsTest{members: map[string]*consumerMember{}, offsets: map[ids.Partition]ids.Offset{}, hidden: map[string]func(){}}
	if t.chance(2) {
		t.requireLogins()
	}
	limit := fmt.Sprint(coordinatorBytes)
	m.groupTopics = newGroupTopics(t, map[string]string{"group.coordinator.max.bytes": limit, "transaction.coordinator.max.bytes": limit, "offset.metadata.max.bytes": "32767"})
	t.setConfigs(configResource{ofGroup, consumerGroup}, map[string]string{"consumer.session.timeout.ms": "7000", "consumer.heartbeat.interval.ms": "900"})
	if t.guest.name != "" {
		t.grant(onGroup, consumerGroup, opRead, allow)
		t.grant(onTopic, "*", opRead, allow)
	}
	m.subscribe()
	for range 14 {
		t.takeSteps(1, step{6, m.subscribe}, step{2, m.leave}, step{5, m.changeGroupTopics}, step{3, m.hideTopic}, step{2, m.commit}, step{2, m.subscribeWrongly},
			step{1, m.restart}, step{1, m.expireSession})
		m.converge()
	}
	for len(m.members) > 0 {
		m.leave()
	}
	m.groupCoordinator().mustSucceed(&kmsg.DeleteGroupsRequest{Groups: []string{consumerGroup}})
	m.expectNoGroups(append([]string{"reader-1", "reader-2", "reader-3"}, patterns...)...)
	oneOf(t, m.useClassicGroup, m.useClassicGroup, m.watchTransactions, m.watchTransactions, m.fillGroupMemory, m.fillGroupMemory, m.fillTransactionMemory)()
}

// patterns must match a whole name.
var patterns = []string{"a.*", "[ab]", ".b", "a|ab", "[^_]{1,2}", "c+"}

func (m *groupsTest) connOf(member *consumerMember) *conn {
	if !member.isGuest {
		return m.conn(1)
	} else if m.guestConn == nil {
		m.guestConn = m.dial(1)
		m.guestConn.logIn(m.guest, true)
	}
	return m.guestConn
}

// subscribe has a member join, or change its names and its pattern.
func (m *groupsTest) subscribe() {
	id := fmt.Sprint("reader-", m.between(1, 3))
	if m.members[id] == nil {
		m.members[id] = &consumerMember{isGuest: m.guest.name != "" && !m.chance(3)}
	}
	member := m.members[id]
	if member.topics, member.pattern = []string{}, oneOf(m.tester, patterns...); !member.isGuest && m.chance(2) {
		member.topics, member.pattern = someOf(m.tester, groupTopicNames...), oneOf(m.tester, "", member.pattern)
	}
	m.heartbeat(id, &kmsg.ConsumerGroupHeartbeatRequest{RebalanceTimeoutMillis: 60_000, SubscribedTopicNames: member.topics, SubscribedTopicRegex: &member.pattern})
}

// heartbeat acknowledges what a member was last given, and takes what it is given now.
func (m *groupsTest) heartbeat(id string, request *kmsg.ConsumerGroupHeartbeatRequest) {
	member := m.members[id]
	request.Version, request.Group, request.MemberID, request.MemberEpoch = 1, consumerGroup, id, member.epoch
	request.Topics = append([]kmsg.ConsumerGroupHeartbeatRequestTopic{}, member.owned...)
	got := m.connOf(member).mustSucceed(request).(*kmsg.ConsumerGroupHeartbeatResponse)
	if member.epoch = got.MemberEpoch; got.HeartbeatIntervalMillis > 900 || got.HeartbeatIntervalMillis <= 0 {
		m.connOf(member).wrong(request, "the member is to come back in %d ms, and its group's interval is 900", got.HeartbeatIntervalMillis)
	}
	if got.Assignment != nil {
		member.owned = nil
		for _, topic := range got.Assignment.Topics {
			member.owned = append(member.owned, kmsg.ConsumerGroupHeartbeatRequestTopic{TopicID: topic.TopicID, Partitions: topic.Partitions})
		}
	}
}

func (m *groupsTest) heartbeats(ids []string) {
	for _, id := range ids {
		m.heartbeat(id, &kmsg.ConsumerGroupHeartbeatRequest{RebalanceTimeoutMillis: -1})
	}
}

func (m *groupsTest) subscribeWrongly() {
	pattern := oneOf(m.tester, "(", "a**", strings.Repeat("x", 16_385), strings.Repeat("(abcdefghij){1000}", 2))
	m.conn(1).expectCodes(&kmsg.ConsumerGroupHeartbeatRequest{
		Version: 1, Group: consumerGroup, MemberID: "wrong", RebalanceTimeoutMillis: 1000, SubscribedTopicRegex: &pattern, Topics: []kmsg.ConsumerGroupHeartbeatRequestTopic{},
	}, kerr.InvalidRegularExpression)
}

func (m *groupsTest) leave() {
	if len(m.members) > 0 {
		id := oneOf(m.tester, sortedKeys(m.members)...)
		m.conn(1).mustSucceed(&kmsg.ConsumerGroupHeartbeatRequest{Version: 1, Group: consumerGroup, MemberID: id, MemberEpoch: -1, RebalanceTimeoutMillis: -1})
		delete(m.members, id)
	}
}

func (m *groupsTest) changeGroupTopics() {
	before := maps.Clone(m.topics)
	deleted := before[m.changeTopics()].id
	maps.DeleteFunc(m.offsets, func(p ids.Partition, _ ids.Offset) bool { return p.Topic == deleted })
}

// hideTopic takes a topic from the guest's patterns, or gives it back. An ACL for another host does neither.
func (m *groupsTest) hideTopic() {
	name := oneOf(m.tester, groupTopicNames...)
	switch {
	case m.guest.name == "":
	case m.chance(4):
		m.addACL(acl{onTopic, literal, name, "User:" + guestName, oneOf(m.tester, otherHosts...), opAll, deny})
	case m.hidden[name] != nil:
		m.hidden[name]()
		delete(m.hidden, name)
	default:
		m.hidden[name] = m.addACL(acl{onTopic, literal, name, "User:" + guestName, oneOf(m.tester, ownHosts...), opAll, deny})
	}
}

func (m *groupsTest) commit() {
	if names := m.existing(groupTopicNames); len(names) > 0 && len(m.members) == 0 {
		name := oneOf(m.tester, names...)
		m.conn(1).mustSucceed(commitRequest(consumerGroup, name, "text"))
		m.offsets[ids.Partition{Topic: m.topics[name].id}] = 7
	} else if len(names) > 0 {
		id, name := oneOf(m.tester, sortedKeys(m.members)...), oneOf(m.tester, names...)
		request := commitRequest(consumerGroup, name, "")
		request.MemberID, request.Generation, request.Topics[0].Partitions[0].Offset = id, m.members[id].epoch, 0
		m.conn(1).mustSucceed(request)
		m.offsets[ids.Partition{Topic: m.topics[name].id}] = 0
	}
}

// restart must not raise the count of the groups' memory. It may lower it: a group counts the most partitions that it has had.
func (m *groupsTest) restart() {
	before := int(m.metrics(1).GroupBytes)
	m.restartAndLoad()
	m.guestConn = nil
	m.converge()
	m.expectGroupMemory(before-12*128-len(m.members)*200, before)
}

// expireSession has one member fall silent for its group's own timeout.
func (m *groupsTest) expireSession() {
	if len(m.members) == 0 {
		return
	}
	all := shuffled(m.tester, sortedKeys(m.members))
	m.heartbeats(all)
	m.Sleep(7*time.Second - Prompt)
	m.heartbeats(all[1:])
	if got := m.query(1, monitor.Query{Group: new(consumerGroup)}).Groups; len(got) != 1 || got[0].Size != len(all) {
		m.fail(PromiseExact, "a member is gone before its group's consumer.session.timeout.ms: the group is %+v", got)
	}
	m.Sleep(2 * Prompt)
	delete(m.members, all[0])
}

func (m *groupsTest) subscribes(member *consumerMember, name string) bool {
	matches := member.pattern != "" && regexp.MustCompile("^(?:"+member.pattern+")$").MatchString(name)
	return slices.Contains(member.topics, name) || matches && (!member.isGuest || m.hidden[name] == nil)
}

// converge requires that after a few heartbeats each partition that anyone subscribes to has one owner among them, and no other has any.
func (m *groupsTest) converge() {
	for range 4 {
		m.Sleep(time.Millisecond)
		m.heartbeats(sortedKeys(m.members))
	}
	m.result.Judged[kmsg.ConsumerGroupHeartbeat] += len(m.members)
	assigned, partitions := map[string]map[string][]int32{}, 0
	for id := range m.members {
		assigned[id] = map[string][]int32{}
	}
	for _, name := range m.existing(groupTopicNames) {
		var owned, want []int32
		for _, id := range sortedKeys(m.members) {
			member := m.members[id]
			if m.subscribes(member, name) {
				want = m.partitionsOf(name)
			}
			for _, topic := range member.owned {
				if topic.TopicID == m.topics[name].id && len(topic.Partitions) > 0 {
					if assigned[id][name], owned = topic.Partitions, append(owned, topic.Partitions...); !m.subscribes(member, name) {
						m.fail(PromiseExact, "member %s, %+v, is assigned topic %s, which it does not subscribe to or may not describe", id, member, name)
					}
				}
			}
		}
		if slices.Sort(owned); !slices.Equal(owned, want) {
			m.fail(PromiseExact, "the members own the partitions %v of topic %s, and should own %v. Their assignments are %v", owned, name, want, assigned)
		}
		partitions += len(owned)
	}
	m.expectSummary(consumerGroup, map[bool]string{true: "Empty", false: "Stable"}[len(m.members) == 0], assigned, m.offsets)
	least := 1500 + len(m.members)*1024 + min(len(m.members), 1)*384 + partitions*128 + len(m.offsets)*144 + min(len(m.offsets), 1)*700
	m.expectGroupMemory(least, least+500+12*128+len(m.members)*1500)
}

// useClassicGroup requires the console to show what a classic group's leader has assigned, as far as that exists.
func (m *groupsTest) useClassicGroup() {
	c, name := m.conn(1), "classic"
	m.topics[name] = groupTopic{m.createTopic(name, 2, []int32{1}, nil), 2}
	joined := c.mustSucceed(joinRequest(name, name)).(*kmsg.JoinGroupResponse)
	before := int(m.metrics(1).GroupBytes)
	assignment := (&kmsg.ConsumerMemberAssignment{Topics: []kmsg.ConsumerMemberAssignmentTopic{{Topic: name, Partitions: []int32{0, 1}}}, UserData: make([]byte, 2000)}).AppendTo(nil)
	c.mustSucceed(&kmsg.SyncGroupRequest{Version: 2, Group: name, Generation: joined.Generation, MemberID: joined.MemberID,
		GroupAssignment: []kmsg.SyncGroupRequestGroupAssignment{{MemberID: joined.MemberID, MemberAssignment: assignment}}})
	m.expectGroupMemory(max(before, 2500)+2000, min(before, 3200)+2200)
	m.expectSummary(name, "Stable", map[string]map[string][]int32{joined.MemberID: {name: {0, 1}}}, map[ids.Partition]ids.Offset{})
	if m.expectLogged(1, "group rebalances"); m.chance(2) {
		before = int(m.metrics(1).GroupBytes)
		m.restartAndLoad()
		m.expectGroupMemory(before, before)
	}
	m.conn(1).mustSucceed(&kmsg.LeaveGroupRequest{Version: 2, Group: name, MemberID: joined.MemberID})
	m.expectGroupMemory(1500, 2000)
	m.conn(1).mustSucceed(&kmsg.DeleteGroupsRequest{Groups: []string{name}})
	m.expectNoGroups(joined.MemberID)
}

// watchTransactions holds the metrics of open transactions to two that begin at different times.
func (m *groupsTest) watchTransactions() {
	m.createTopic("written", 1, []int32{1}, nil)
	c := m.coordinator(1)
	expect := func(count int, oldest time.Duration) {
		if got := m.metrics(1); got.OpenTransactions != count || (got.OldestTransaction-oldest).Abs() > Prompt {
			m.fail(PromiseTold, "the node counts %d open transactions, of up to %v, and has %d of up to %v", got.OpenTransactions, got.OldestTransaction, count, oldest)
		}
	}
	var ends []*kmsg.EndTxnRequest
	for i, id := range []string{"first", "second"} {
		given := c.mustSucceed(&kmsg.InitProducerIDRequest{Version: 2, TransactionalID: &id, TransactionTimeoutMillis: 60_000}).(*kmsg.InitProducerIDResponse)
		expect(i, time.Duration(i)*time.Second)
		c.mustSucceed(&kmsg.AddPartitionsToTxnRequest{TransactionalID: id, ProducerID: given.ProducerID, ProducerEpoch: given.ProducerEpoch,
			Topics: []kmsg.AddPartitionsToTxnRequestTopic{{Topic: "written", Partitions: []int32{0}}}})
		ends = append(ends, &kmsg.EndTxnRequest{TransactionalID: id, ProducerID: given.ProducerID, ProducerEpoch: given.ProducerEpoch, Commit: m.chance(2)})
		m.Sleep(time.Second)
	}
	for i, end := range ends {
		expect(2-i, time.Duration(2-i)*time.Second)
		c.mustSucceed(end)
		m.Sleep(margin)
	}
	expect(0, 0)
}

// fillGroupMemory commits offsets for new groups until there is no room: large ones at seven eighths of the limit, and small ones at all of it.
func (m *groupsTest) fillGroupMemory() {
	const overhead = 144 + 768
	m.createTopic("full", 1, []int32{1}, nil)
	m.audit.causes[fullMemory] = true
	c, groups := m.conn(1), 0
	for _, stage := range []struct{ size, threshold int }{{32_000, coordinatorBytes / 8 * 7}, {14_000, coordinatorBytes}, {0, coordinatorBytes}} {
		for metadata := strings.Repeat(".", stage.size); ; groups++ {
			used, request := int(m.metrics(1).GroupBytes), commitRequest(fmt.Sprint("g", groups), "full", metadata)
			got := c.ask(request)
			if refused := len(errorcodes.All(got)) > 0; refused && used+stage.size+overhead+100 > stage.threshold {
				c.compareCodes(request, got, kerr.PolicyViolation)
				break
			}
			c.compareCodes(request, got, nil)
			m.expectGroupMemory(used+stage.size+overhead-100, min(used+stage.size+overhead+100, stage.threshold+overhead))
		}
	}
	m.expectLogged(1, "groups are refused more memory")
	c.mustSucceed(commitRequest("g0", "full", strings.Repeat("-", 32_000)))
	c.expectCodes(joinRequest("late", "full"), kerr.PolicyViolation)
	c.expectCodes(&kmsg.ShareGroupHeartbeatRequest{Version: 1, GroupID: "late", MemberID: "m", SubscribedTopicNames: []string{"full"}}, kerr.PolicyViolation)
	c.expectCodes(&kmsg.ConsumerGroupHeartbeatRequest{
		Version: 1, Group: "late", MemberID: "m", RebalanceTimeoutMillis: 1000, SubscribedTopicNames: []string{"full"}, Topics: []kmsg.ConsumerGroupHeartbeatRequestTopic{},
	}, kerr.PolicyViolation)
	c.mustSucceed(&kmsg.DeleteGroupsRequest{Groups: []string{"g0"}})
	c.mustSucceed(joinRequest("late", "full"))
}

// fillTransactionMemory makes transactional ids, each of which counts as its length and 400 bytes. Known ones go on once new ones are refused.
func (m *groupsTest) fillTransactionMemory() {
	const length = 4096
	m.audit.causes[fullMemory] = true
	c, padding := m.coordinator(1), strings.Repeat(".", length-3)
	request := func(number int) *kmsg.InitProducerIDRequest {
		return &kmsg.InitProducerIDRequest{Version: 2, TransactionalID: new(fmt.Sprintf("%03d%s", number, padding)), TransactionTimeoutMillis: 60_000}
	}
	c.expectCodes(request(1000), kerr.InvalidRequest)
	const room = coordinatorBytes / (length + 400)
	for number := range room {
		c.mustSucceed(request(number))
	}
	if m.chance(2) {
		m.restartAndLoad()
		c = m.coordinator(1)
	}
	c.expectCodes(request(room), kerr.PolicyViolation)
	c.mustSucceed(request(0))
	m.expectLogged(1, "lack of memory")
}
