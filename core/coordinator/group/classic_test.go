package group

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"quipu/core/base/codec"
	"quipu/core/coordinator/group/grouprecord"
	"quipu/core/coordinator/group/membership"
)

const (
	sessionTimeout   = 10 * time.Second
	rebalanceTimeout = 30 * time.Second
)

type classicMember struct {
	identity
	topics, protocols []string
	padding           int
	assignment        string
}

func (r *rig) classicMember() *classicMember {
	return &classicMember{identity: *r.outsider(), topics: []string{"t"}, protocols: []string{"range"}}
}

func (m *classicMember) joinRequest() *kmsg.JoinGroupRequest {
	req := &kmsg.JoinGroupRequest{
		Group: "g", MemberID: m.id, InstanceID: m.instance, ProtocolType: "consumer",
		SessionTimeoutMillis: int32(sessionTimeout.Milliseconds()), RebalanceTimeoutMillis: int32(rebalanceTimeout.Milliseconds()),
	}
	subscription := kmsg.ConsumerMemberMetadata{Version: 3, Topics: m.topics, UserData: make([]byte, m.padding)}
	for _, name := range m.protocols {
		req.Protocols = append(req.Protocols, kmsg.JoinGroupRequestProtocol{Name: name, Metadata: subscription.AppendTo(nil)})
	}
	return req
}

func (r *rig) sendJoin(version int16, req *kmsg.JoinGroupRequest) *answer[*kmsg.JoinGroupResponse] {
	return send[*kmsg.JoinGroupResponse](r, r.JoinGroup, version, req)
}

func (m *classicMember) beginJoin() *answer[*kmsg.JoinGroupResponse] {
	if m.id == "" && m.instance == nil {
		first := m.sendJoin(9, m.joinRequest()).get()
		m.code("a first join", first.ErrorCode, kerr.MemberIDRequired)
		m.id = first.MemberID
	}
	return m.sendJoin(9, m.joinRequest())
}

func (m *classicMember) endJoin(join *answer[*kmsg.JoinGroupResponse]) *kmsg.JoinGroupResponse {
	m.t.Helper()
	response := join.get()
	m.code("join", response.ErrorCode, nil)
	m.id, m.epoch = response.MemberID, response.Generation
	return response
}

// beginSync gives each of the members an assignment that names it and the generation.
func (m *classicMember) beginSync(members []kmsg.JoinGroupResponseMember) *answer[*kmsg.SyncGroupResponse] {
	req := &kmsg.SyncGroupRequest{Group: "g", MemberID: m.id, InstanceID: m.instance, Generation: m.epoch}
	for _, other := range members {
		req.GroupAssignment = append(req.GroupAssignment,
			kmsg.SyncGroupRequestGroupAssignment{MemberID: other.MemberID, MemberAssignment: fmt.Append(nil, other.MemberID, m.epoch)})
	}
	return send[*kmsg.SyncGroupResponse](m.rig, m.SyncGroup, 4, req)
}

func (m *classicMember) heartbeat() int16 {
	req := &kmsg.HeartbeatRequest{Group: "g", MemberID: m.id, InstanceID: m.instance, Generation: m.epoch}
	return send[*kmsg.HeartbeatResponse](m.rig, m.Heartbeat, 4, req).get().ErrorCode
}

func (m *identity) leave() int16 {
	req := &kmsg.LeaveGroupRequest{Group: "g", Members: []kmsg.LeaveGroupRequestMember{{MemberID: m.id, InstanceID: m.instance}}}
	return send[*kmsg.LeaveGroupResponse](m.rig, m.LeaveGroup, 5, req).get().Members[0].ErrorCode
}

// rebalance has the members join in the order given, and sync.
func (r *rig) rebalance(members ...*classicMember) {
	r.t.Helper()
	joins, syncs := make([]*answer[*kmsg.JoinGroupResponse], len(members)), make([]*answer[*kmsg.SyncGroupResponse], len(members))
	for i, m := range members {
		joins[i] = m.beginJoin()
	}
	for i, m := range members {
		syncs[i] = m.beginSync(m.endJoin(joins[i]).Members)
	}
	for i, m := range members {
		r.code("sync", syncs[i].get().ErrorCode, nil)
		m.assignment = string(syncs[i].get().MemberAssignment)
		r.equal("assignment", m.assignment, fmt.Sprint(m.id, m.epoch))
	}
}

// classicGroup makes a stable group. Its last member leads.
func (r *rig) classicGroup(count int, edits ...func(int, *classicMember)) []*classicMember {
	members := make([]*classicMember, count)
	for i := range members {
		members[i] = r.classicMember()
		for _, edit := range edits {
			edit(i, members[i])
		}
	}
	r.rebalance(members[count-1])
	if count > 1 {
		r.rebalance(members...)
	}
	return members
}

func static(i int, m *classicMember) { m.instance = new(fmt.Sprint("host-", i)) }

func (r *rig) describeClassic() (kmsg.DescribeGroupsResponseGroup, string) {
	req := &kmsg.DescribeGroupsRequest{Groups: []string{"g"}}
	req.UnknownTags.Set(RebalanceTag, nil)
	g := send[*kmsg.DescribeGroupsResponse](r, r.DescribeGroups, 6, req).get().Groups[0]
	return g, r.reason(g.UnknownTags)
}

func (r *rig) reason(tags kmsg.Tags) string {
	var last membership.Rebalance
	tags.Each(func(_ uint32, value []byte) { r.equal("decoding the tag", codec.Unmarshal(value, &last), nil) })
	return last.Reason
}

// keepAlive has a member send heartbeats for a time, and gives the last code.
func (m *classicMember) keepAlive(d time.Duration) (code int16) {
	for range d / time.Second {
		m.wait(time.Second)
		code = m.heartbeat()
	}
	return code
}

func TestARebalanceFencesTheOldGenerationButLetsItHandOver(t *testing.T) {
	r := newRig(t)
	a, b := r.classicGroup(1)[0], r.classicMember()
	old := *a
	joining := b.beginJoin()
	joining.mustWait("a member has not joined again")
	r.code("heartbeat", a.heartbeat(), kerr.RebalanceInProgress)
	r.code("a commit while handing over", a.commit(0, 5), nil)
	leader := a.endJoin(a.beginJoin())
	r.equal("generation, members told to the leader and the other", []int{int(a.epoch), len(leader.Members), len(b.endJoin(joining).Members)}, []int{2, 2, 0})
	r.code("a commit before the assignment", a.commit(0, 6), kerr.RebalanceInProgress)
	syncing := b.beginSync(nil)
	syncing.mustWait("the leader has not assigned")
	a.beginSync(leader.Members)
	r.equal("assignment", string(syncing.get().MemberAssignment), b.id+"2")
	r.code("the old generation's heartbeat", old.heartbeat(), kerr.IllegalGeneration)
	r.code("the old generation's commit", old.commit(0, 7), kerr.IllegalGeneration)
	r.code("an outsider's commit", r.outsider().commit(0, 8), kerr.UnknownMemberID)
	r.offsetIs("offset", 5)
}

func TestBadJoinsLeaveAClassicGroupUndisturbed(t *testing.T) {
	type request = kmsg.JoinGroupRequest
	r := newRig(t, "group.max.size", "1")
	m := r.classicGroup(1)[0]
	written := len(r.log.batches)
	for name, c := range map[string]struct {
		edit func(*request)
		want *kerr.Error
	}{
		"no group id":         {func(q *request) { q.Group = "" }, kerr.InvalidGroupID},
		"short session":       {func(q *request) { q.SessionTimeoutMillis = 1 }, kerr.InvalidSessionTimeout},
		"long session":        {func(q *request) { q.SessionTimeoutMillis = 1 << 30 }, kerr.InvalidSessionTimeout},
		"another type":        {func(q *request) { q.ProtocolType = "connect" }, kerr.InconsistentGroupProtocol},
		"another protocol":    {func(q *request) { q.Protocols[0].Name = "x" }, kerr.InconsistentGroupProtocol},
		"no protocol":         {func(q *request) { q.Protocols = nil }, kerr.InconsistentGroupProtocol},
		"an id never given":   {func(q *request) { q.MemberID = "x" }, kerr.UnknownMemberID},
		"an unknown instance": {func(q *request) { q.MemberID, q.InstanceID = m.id, new("x") }, kerr.UnknownMemberID},
		"oversized metadata":  {func(q *request) { q.Protocols[0].Metadata = make([]byte, 2<<20) }, kerr.MessageTooLarge},
		"one too many":        {func(*request) {}, kerr.GroupMaxSizeReached},
		"a bad first join":    {func(q *request) { q.Group, q.ProtocolType = "new", "" }, kerr.InconsistentGroupProtocol},
	} {
		req := r.classicMember().joinRequest()
		c.edit(req)
		r.code(name, r.sendJoin(5, req).get().ErrorCode, c.want)
	}
	r.code("heartbeat", m.heartbeat(), nil)
	r.equal("batches", len(r.log.batches), written)
	r.groupsAre("g classic Stable")
}

func TestTheProtocolIsTheFavouriteAmongThoseThatAllKnow(t *testing.T) {
	r := newRig(t)
	offers := [][]string{{"new", "sticky", "range"}, {"sticky", "range"}, {"range", "sticky", "new"}}
	r.classicGroup(3, func(i int, m *classicMember) { m.protocols = offers[i] })
	g, _ := r.describeClassic()
	r.equal("protocol", g.Protocol, "sticky")
}

func TestASilentClassicMemberIsRemovedAndTheGroupSaysWhy(t *testing.T) {
	r := newRig(t)
	members := r.classicGroup(2)
	r.code("just before", members[0].keepAlive(sessionTimeout-time.Second), nil)
	r.code("just after", members[0].keepAlive(2*time.Second), kerr.RebalanceInProgress)
	r.rebalance(members[0])
	r.code("the silent member's commit", members[1].commit(0, 1), kerr.UnknownMemberID)
	_, reason := r.describeClassic()
	r.equal("reason", reason, fmt.Sprintf("member %q sent no heartbeat for 10s", members[1].id))
	unasked := send[*kmsg.DescribeGroupsResponse](r, r.DescribeGroups, 6, &kmsg.DescribeGroupsRequest{Groups: []string{"g"}}).get()
	r.equal("tags for a client that did not ask", unasked.Groups[0].UnknownTags.Len(), 0)
}

func TestARebalanceGoesOnWithoutAMemberThatOnlyHeartbeats(t *testing.T) {
	r := newRig(t)
	stuck, newcomer := r.classicGroup(1)[0], r.classicMember()
	joining := newcomer.beginJoin()
	r.code("just before", stuck.keepAlive(rebalanceTimeout-time.Second), kerr.RebalanceInProgress)
	r.code("just after", stuck.keepAlive(2*time.Second), kerr.UnknownMemberID)
	r.equal("members", len(newcomer.endJoin(joining).Members), 1)
}

func TestALeaderThatNeverAssignsIsRemoved(t *testing.T) {
	r := newRig(t)
	leader, follower := r.classicGroup(1)[0], r.classicMember()
	joining := follower.beginJoin()
	leader.endJoin(leader.beginJoin())
	follower.endJoin(joining)
	syncing := follower.beginSync(nil)
	r.code("the leader", leader.keepAlive(rebalanceTimeout+time.Second), kerr.UnknownMemberID)
	r.code("the follower", syncing.get().ErrorCode, kerr.RebalanceInProgress)
}

func TestANewGroupCanBeSetToWaitForMoreMembers(t *testing.T) {
	r := newRig(t, "group.initial.rebalance.delay.ms", "3000")
	a, b := r.classicMember(), r.classicMember()
	first := a.beginJoin()
	r.wait(2 * time.Second)
	b.beginJoin()
	r.wait(2 * time.Second)
	first.mustWait("another member came within the delay")
	r.wait(time.Second)
	r.equal("generation", a.endJoin(first).Generation, int32(1))
	g, _ := r.describeClassic()
	r.equal("members", len(g.Members), 2)
}

func TestAStaticClassicMemberComesBackWithoutARebalance(t *testing.T) {
	r := newRig(t)
	members := r.classicGroup(2, static)
	for i, old := range members {
		back := r.classicMember()
		back.instance = old.instance
		joined := back.endJoin(back.beginJoin())
		r.equal("generation, skips assigning", []any{back.epoch, joined.SkipAssignment}, []any{old.epoch, i == 1})
		r.compactAndFailOver()
		r.equal("assignment", string(back.beginSync(nil).get().MemberAssignment), old.assignment)
		r.code("the old run's heartbeat", old.heartbeat(), kerr.FencedInstanceID)
		r.code("the old run's commit", old.commit(0, 1), kerr.FencedInstanceID)
	}
	oldClient := r.classicMember()
	oldClient.instance = members[1].instance
	joined := oldClient.endJoin(r.sendJoin(5, oldClient.joinRequest()))
	r.equal("a leader too old to skip believes that it leads", joined.LeaderID == joined.MemberID, false)

	oldClient.id, oldClient.topics = "", []string{"other"}
	oldClient.beginJoin().mustWait("it came back with another subscription")
	r.code("removal by instance id", (&identity{rig: r, instance: members[0].instance}).leave(), nil)
}

func TestAStaticMemberThatMissesARebalanceKeepsItsPlace(t *testing.T) {
	r := newRig(t)
	absent, newcomer := r.classicGroup(1, static)[0], r.classicMember()
	joining := newcomer.beginJoin()
	absent.keepAlive(rebalanceTimeout)
	joined := newcomer.endJoin(joining)
	r.equal("leader, members", []any{joined.LeaderID, len(joined.Members)}, []any{newcomer.id, 2})
}

func TestAStableClassicGroupSurvivesItsCoordinator(t *testing.T) {
	r := newRig(t)
	members := r.classicGroup(3)
	before, _ := r.describeClassic()
	r.wait(sessionTimeout - time.Second)
	r.compactAndFailOver()
	r.wait(sessionTimeout - time.Second)
	for _, m := range members {
		r.code("heartbeat", m.heartbeat(), nil)
		r.code("commit", m.commit(0, 1), nil)
	}
	after, _ := r.describeClassic()
	r.equal("description", after, before)
}

func TestNoGenerationIsShownBeforeItIsDurable(t *testing.T) {
	r := newRig(t)
	m := r.classicGroup(1)[0]
	r.log.held = true
	joining := m.beginJoin()
	joining.mustWait("the generation is not replicated")
	r.failOver()
	r.code("join", joining.get().ErrorCode, kerr.NotCoordinator)
	r.code("heartbeat", m.heartbeat(), nil)
}

func TestRefusedWritesAreOfferedAgainInOrder(t *testing.T) {
	r := newRig(t)
	members := r.classicGroup(2)
	r.log.appendErr = kerr.CoordinatorNotAvailable
	members[1].beginJoin()
	r.code("heartbeat", members[0].heartbeat(), kerr.CoordinatorNotAvailable)
	r.code("join", members[0].beginJoin().get().ErrorCode, kerr.CoordinatorNotAvailable)
	r.code("a newcomer, which must leave no trace", r.sendJoin(3, r.classicMember().joinRequest()).get().ErrorCode, kerr.CoordinatorNotAvailable)
	r.log.appendErr = nil
	r.wait(time.Second)
	r.failOver()
	r.rebalance(members...)
	r.equal("generation", members[0].epoch, int32(3))
}

func TestALargeGroupSpansBatchesAndEveryPrefixIsSound(t *testing.T) {
	r := newRig(t)
	members := r.classicGroup(12, func(_ int, m *classicMember) { m.padding = 900_000 })
	log := r.log.batches
	for _, batch := range log {
		if len(batch.Bytes) > grouprecord.MaxWriteBytes {
			t.Fatalf("a batch has %d bytes", len(batch.Bytes))
		}
	}
	for end := range log {
		r.failOverTo(log[:end+1])
		g, _ := r.describeClassic()
		unassigned := func(m kmsg.DescribeGroupsResponseGroupMember) bool {
			return !strings.HasPrefix(string(m.MemberAssignment), m.MemberID)
		}
		if g.State == "Stable" && slices.ContainsFunc(g.Members, unassigned) {
			t.Fatalf("after %d batches the group is stable, but a member has no assignment", end+1)
		}
	}
	r.code("heartbeat", members[0].heartbeat(), nil)
}
