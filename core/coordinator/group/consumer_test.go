package group

import (
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
	"pgregory.net/rapid"

	"quipu/core/base/ids"
)

type beat = kmsg.ConsumerGroupHeartbeatRequest

type consumerMember struct {
	identity
	edits []func(*beat)
	owned []kmsg.ConsumerGroupHeartbeatRequestTopic
	// interval is when it was last told to send the next heartbeat.
	interval time.Duration
}

func (r *rig) consumerMember(id string, edits ...func(*beat)) *consumerMember {
	return &consumerMember{identity: identity{rig: r, id: id}, edits: edits}
}

func (m *consumerMember) beginBeat(edits ...func(*beat)) *answer[*kmsg.ConsumerGroupHeartbeatResponse] {
	req := &beat{
		Group: "g", MemberID: m.id, InstanceID: m.instance, MemberEpoch: m.epoch, SubscribedTopicNames: []string{"t"},
		RebalanceTimeoutMillis: int32(rebalanceTimeout.Milliseconds()), Topics: append([]kmsg.ConsumerGroupHeartbeatRequestTopic{}, m.owned...),
	}
	for _, edit := range slices.Concat(m.edits, edits) {
		edit(req)
	}
	return send[*kmsg.ConsumerGroupHeartbeatResponse](m.rig, m.ConsumerGroupHeartbeat, 1, req)
}

// take acts on a reply: the member owns at once what it is given, and no more.
func (m *consumerMember) take(response *kmsg.ConsumerGroupHeartbeatResponse) int16 {
	if response.ErrorCode == 0 {
		m.epoch, m.interval = response.MemberEpoch, time.Duration(response.HeartbeatIntervalMillis)*time.Millisecond
	}
	if response.Assignment != nil {
		m.owned = nil
		for _, topic := range response.Assignment.Topics {
			m.owned = append(m.owned, kmsg.ConsumerGroupHeartbeatRequestTopic(topic))
		}
	}
	return response.ErrorCode
}

func (m *consumerMember) beat(edits ...func(*beat)) int16 { return m.take(m.beginBeat(edits...).get()) }

func (m *consumerMember) partitions() (all []ids.Partition) {
	for _, topic := range m.owned {
		for _, index := range topic.Partitions {
			all = append(all, ids.Partition{Topic: topic.TopicID, Index: index})
		}
	}
	return all
}

func epoch(e int32) func(*beat) { return func(req *beat) { req.MemberEpoch = e } }

// settle has the members send enough heartbeats, and checks how many partitions each then has.
func (r *rig) settle(members []*consumerMember, want ...int) {
	r.t.Helper()
	counts := make([]int, len(members))
	for range 4 {
		for i, m := range members {
			r.code("heartbeat of "+m.id, m.beat(), nil)
			counts[i] = len(m.partitions())
		}
	}
	r.equal("partitions of each member", counts, want)
}

func (r *rig) consumerPair() (a, b *consumerMember) {
	a, b = r.consumerMember("a"), r.consumerMember("b")
	r.settle([]*consumerMember{a, b}, 2, 2)
	return a, b
}

func (r *rig) describeConsumer() (kmsg.ConsumerGroupDescribeResponseGroup, string) {
	req := &kmsg.ConsumerGroupDescribeRequest{Groups: []string{"g"}}
	req.UnknownTags.Set(RebalanceTag, nil)
	g := send[*kmsg.ConsumerGroupDescribeResponse](r, r.ConsumerGroupDescribe, 1, req).get().Groups[0]
	return g, r.reason(g.UnknownTags)
}

func TestAPartitionIsGivenAgainOnlyAfterItsOwnerHasLetGo(t *testing.T) {
	r := newRig(t)
	a, b := r.consumerMember("a"), r.consumerMember("b")
	r.settle([]*consumerMember{a}, 4)
	r.settle([]*consumerMember{b}, 0)
	r.equal("the waiting member is in a hurry", b.interval < a.interval, true)
	r.code("being told to revoke", a.beat(), nil)
	r.code("a heartbeat that reports nothing", a.beat(func(req *beat) { req.Topics = nil }), nil)
	r.failOver()
	r.settle([]*consumerMember{b}, 0)
	r.code("a commit while handing over", a.commit(3, 9), nil)
	r.groupsAre("g consumer Reconciling")
	r.settle([]*consumerMember{a, b}, 2, 2)
	r.groupsAre("g consumer Stable")
}

func TestAMemberThatKeepsItsPartitionsTooLongIsRemoved(t *testing.T) {
	r := newRig(t)
	a, b := r.consumerMember("a"), r.consumerMember("b")
	r.settle([]*consumerMember{a}, 4)
	r.settle([]*consumerMember{b}, 0)
	r.code("the heartbeat that it ignores", a.beginBeat().get().ErrorCode, nil)
	r.wait(rebalanceTimeout)
	r.settle([]*consumerMember{b}, 4)
	r.code("its commit", a.commit(0, 1), kerr.UnknownMemberID)
	_, reason := r.describeConsumer()
	r.equal("reason", reason, `member "a" did not give up partitions within 30s`)
}

func TestAGroupsOwnSettingsGovernItsSessions(t *testing.T) {
	r := newRig(t)
	r.image.GroupSettings = map[string]map[string]string{"g": {"consumer.session.timeout.ms": "50000", "consumer.heartbeat.interval.ms": "7000"}}
	a, _ := r.consumerPair()
	r.equal("interval", a.interval, 7*time.Second)
	r.wait(49 * time.Second)
	r.settle([]*consumerMember{a}, 2)
	r.wait(2 * time.Second)
	r.settle([]*consumerMember{a}, 4)
}

func TestAnOldEpochCommitsOnlyWhatItHasHeldSince(t *testing.T) {
	r := newRig(t)
	a, b := r.consumerPair()
	old, kept, gained := a.identity, a.partitions()[0].Index, b.partitions()[0].Index
	r.code("leave", b.beat(epoch(-1)), nil)
	r.settle([]*consumerMember{a}, 4)
	r.failOver()
	r.code("a partition that it kept", old.commit(kept, 1), nil)
	r.code("a partition that it has gained", old.commit(gained, 1), kerr.StaleMemberEpoch)
	r.code("at a version without member epochs", commitCode(r.sendCommit(8, a.commitRequest(kept, 1))), kerr.UnsupportedVersion)
	old.epoch = a.epoch + 1
	r.code("an epoch never given", old.commit(kept, 1), kerr.StaleMemberEpoch)
	r.code("in a transaction", old.txnCommit(6, 1), kerr.StaleMemberEpoch)
	r.code("in an older transaction", old.txnCommit(5, 1), kerr.IllegalGeneration)
	r.code("fetching", r.fetchOffsets(false, kmsg.OffsetFetchRequestGroup{Group: "g", MemberID: &old.id, MemberEpoch: old.epoch}).ErrorCode, kerr.StaleMemberEpoch)
}

func TestAMembersFetchWaitsForTheStateThatAcceptsIt(t *testing.T) {
	r := newRig(t)
	a, b := r.consumerPair()
	r.log.held = true
	b.beginBeat(epoch(-1))
	asked := &kmsg.OffsetFetchRequest{Groups: []kmsg.OffsetFetchRequestGroup{{Group: "g", MemberID: &a.id, MemberEpoch: a.epoch}}}
	fetching := send[*kmsg.OffsetFetchResponse](r, r.OffsetFetch, 9, asked)
	fetching.mustWait("a change of the group is not replicated")
	r.release()
	r.code("fetching", fetching.get().Groups[0].ErrorCode, nil)
}

func TestBadHeartbeatsLeaveAConsumerGroupUndisturbed(t *testing.T) {
	r := newRig(t, "group.consumer.max.size", "2")
	a, b := r.consumerPair()
	written := len(r.log.batches)
	join := func(q *beat) { q.MemberID, q.MemberEpoch, q.Topics = "c", 0, q.Topics[:0] }
	for name, c := range map[string]struct {
		edit func(*beat)
		want *kerr.Error
	}{
		"no group id":               {func(q *beat) { q.Group = "" }, kerr.InvalidRequest},
		"no member id":              {func(q *beat) { q.MemberID = "" }, kerr.InvalidRequest},
		"epoch -3":                  {epoch(-3), kerr.InvalidRequest},
		"away without instance":     {epoch(-2), kerr.InvalidRequest},
		"joining with partitions":   {epoch(0), kerr.InvalidRequest},
		"joining for nothing":       {func(q *beat) { join(q); q.SubscribedTopicNames = nil }, kerr.InvalidRequest},
		"an epoch never given":      {epoch(99), kerr.FencedMemberEpoch},
		"unknown member":            {func(q *beat) { q.MemberID = "c" }, kerr.UnknownMemberID},
		"unknown group":             {func(q *beat) { q.Group = "x" }, kerr.GroupIDNotFound},
		"unknown instance":          {func(q *beat) { q.InstanceID = new("x") }, kerr.UnknownMemberID},
		"unknown assignor":          {func(q *beat) { q.ServerAssignor = new("x") }, kerr.UnsupportedAssignor},
		"bad pattern":               {func(q *beat) { q.SubscribedTopicRegex = new("a)(b") }, kerr.InvalidRegularExpression},
		"a pattern that unfolds":    {func(q *beat) { q.SubscribedTopicRegex = new(strings.Repeat("(ab){1000}", 100)) }, kerr.InvalidRegularExpression},
		"bad pattern of a newcomer": {func(q *beat) { join(q); q.Group, q.SubscribedTopicRegex = "new", new("[") }, kerr.InvalidRegularExpression},
		"one too many":              {join, kerr.GroupMaxSizeReached},
	} {
		r.code(name, a.beat(c.edit), c.want)
	}
	r.settle([]*consumerMember{a, b}, 2, 2)
	r.equal("batches", len(r.log.batches), written)
	r.groupsAre("g consumer Stable")
}

func TestAPatternFollowsTopicsAsTheyComeGrowAndGo(t *testing.T) {
	r := newRig(t)
	group := []*consumerMember{r.consumerMember("a", func(q *beat) { q.SubscribedTopicNames, q.SubscribedTopicRegex = nil, new("log|logs-.*") })}
	r.setTopic("my-logs-1", 2, 1)
	r.setTopic("login", 3, 1)
	r.settle(group, 0)
	r.setTopic("logs-1", 4, 2)
	r.settle(group, 2)
	r.setTopic("logs-1", 4, 5)
	r.failOver()
	r.settle(group, 5)
	r.setTopic("logs-1", 4, 0)
	r.settle(group, 0)
}

func TestAStaticConsumerMemberComesBackWithoutARebalance(t *testing.T) {
	r := newRig(t)
	ranged := func(q *beat) { q.ServerAssignor = new("range") }
	old, other, back := r.consumerMember("a", ranged), r.consumerMember("b", ranged), r.consumerMember("z", ranged)
	old.instance, other.instance, back.instance = new("host-1"), new("host-2"), new("host-1")
	r.settle([]*consumerMember{old, other}, 2, 2)
	r.code("while the old run is there", back.beat(), kerr.UnreleasedInstanceID)
	zombie := *old
	r.code("going away", old.beat(epoch(-2)), nil)
	r.code("a commit while away", zombie.commit(0, 1), kerr.StaleMemberEpoch)
	r.compactAndFailOver()
	r.settle([]*consumerMember{other, back}, 2, 2)
	r.compactAndFailOver()
	r.settle([]*consumerMember{other, back}, 2, 2)
	r.equal("epoch and partitions", []any{back.epoch, back.partitions()}, []any{zombie.epoch, zombie.partitions()})
	r.code("the old run's heartbeat", zombie.beat(), kerr.FencedInstanceID)
	r.code("removal by instance id", (&identity{rig: r, instance: back.instance}).leave(), nil)
	r.settle([]*consumerMember{other}, 4)
}

func TestAStableConsumerGroupSurvivesItsCoordinator(t *testing.T) {
	r := newRig(t)
	a, b := r.consumerPair()
	before, _ := r.describeConsumer()
	r.compactAndFailOver()
	r.settle([]*consumerMember{a, b}, 2, 2)
	after, _ := r.describeConsumer()
	r.equal("description", after, before)
}

func TestWithoutMigrationOnlyAnEmptyGroupChangesProtocolAndItKeepsItsOffsets(t *testing.T) {
	r := newRig(t, "group.consumer.migration.policy", "disabled")
	first, second := r.classicGroup(1)[0], r.consumerMember("a")
	r.code("commit", first.commit(0, 5), nil)
	r.code("joining a live classic group", second.beat(), kerr.GroupIDNotFound)
	r.code("leave", first.leave(), nil)
	r.settle([]*consumerMember{second}, 4)
	r.code("joining a live consumer group", r.sendJoin(3, r.classicMember().joinRequest()).get().ErrorCode, kerr.InconsistentGroupProtocol)
	r.equal("filtered by type", r.list(&kmsg.ListGroupsRequest{TypesFilter: []string{"Classic"}}), []string(nil))
	r.equal("filtered by state", r.list(&kmsg.ListGroupsRequest{StatesFilter: []string{"STABLE"}}), []string{"g consumer Stable"})
	r.code("leave", second.beat(epoch(-1)), nil)
	r.compactAndFailOver()
	r.classicGroup(1)
	r.offsetIs("offset", 5)
	r.equal("live records: group, member, assignment, offset", len(r.live()), 4)
}

func TestNoPartitionEverHasTwoOwnersAndEveryGroupSettles(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		r := newRig(t)
		r.setTopic("t", 1, 6)
		members := []*consumerMember{r.consumerMember("a"), r.consumerMember("b"), r.consumerMember("c")}
		anyone := rapid.Map(rapid.IntRange(0, 2), func(i int) *consumerMember { return members[i] })
		t.Repeat(map[string]func(*rapid.T){
			"beat":         func(t *rapid.T) { r.code("heartbeat", anyone.Draw(t, "member").beat(), nil) },
			"lose a reply": func(t *rapid.T) { anyone.Draw(t, "member").beginBeat().get() },
			"leave": func(t *rapid.T) {
				m := anyone.Draw(t, "member")
				m.beat(epoch(-1))
				m.epoch, m.owned = 0, nil
			},
			"lose a write": func(t *rapid.T) {
				m := anyone.Draw(t, "member")
				r.log.held = true
				reply := m.beginBeat()
				r.wait(moment)
				r.failOver()
				m.take(reply.get())
			},
			"": func(t *rapid.T) {
				owners := map[ids.Partition]string{}
				for _, m := range members {
					for _, p := range m.partitions() {
						if owners[p] != "" {
							t.Fatalf("%v belongs to %s and %s", p, owners[p], m.id)
						}
						owners[p] = m.id
					}
				}
			},
		})
		r.settle(members, 2, 2, 2)
	})
}
