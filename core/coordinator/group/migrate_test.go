package group

import (
	"slices"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
	"pgregory.net/rapid"

	"quipu/core/base/feature"
)

// cooperative is a classic member that speaks the consumers' embedded format, and
// keeps its partitions of "t" through a rebalance.
type cooperative struct {
	*classicMember
	owned []int32
	// userData is what it sends to all when it leads.
	userData []byte
}

func (r *rig) cooperative() *cooperative { return &cooperative{classicMember: r.classicMember()} }

func (m *cooperative) beginJoin() *answer[*kmsg.JoinGroupResponse] {
	req := m.joinRequest()
	subscription := kmsg.ConsumerMemberMetadata{Version: 3, Topics: m.topics, OwnedPartitions: []kmsg.ConsumerMemberMetadataOwnedPartition{{Topic: "t", Partitions: m.owned}}}
	req.Protocols[0].Metadata = subscription.AppendTo(nil)
	if m.id == "" && m.instance == nil {
		first := m.sendJoin(9, req).get()
		m.code("a first join", first.ErrorCode, kerr.MemberIDRequired)
		m.id, req.MemberID = first.MemberID, first.MemberID
	}
	return m.sendJoin(9, req)
}

// sync asks for its assignment. If it leads, it gives each member its share.
func (m *cooperative) sync(shares map[*cooperative][]int32) {
	m.t.Helper()
	req := &kmsg.SyncGroupRequest{Group: "g", MemberID: m.id, InstanceID: m.instance, Generation: m.epoch}
	for member, share := range shares {
		assignment := kmsg.ConsumerMemberAssignment{Topics: []kmsg.ConsumerMemberAssignmentTopic{{Topic: "t", Partitions: share}}, UserData: m.userData}
		req.GroupAssignment = append(req.GroupAssignment, kmsg.SyncGroupRequestGroupAssignment{MemberID: member.id, MemberAssignment: assignment.AppendTo(nil)})
	}
	response := send[*kmsg.SyncGroupResponse](m.rig, m.SyncGroup, 4, req).get()
	m.code("sync", response.ErrorCode, nil)
	var assignment kmsg.ConsumerMemberAssignment
	m.equal("reading the assignment", assignment.ReadFrom(response.MemberAssignment), nil)
	m.owned = nil
	for _, topic := range assignment.Topics {
		m.owned = append(m.owned, topic.Partitions...)
	}
}

// rejoin is a rebalance in a consumer group, which waits for nobody.
func (m *cooperative) rejoin() {
	m.t.Helper()
	m.equal("leader", m.endJoin(m.beginJoin()).LeaderID, "")
	m.sync(nil)
}

// poll heartbeats, and joins again if it is told to.
func (m *cooperative) poll() {
	m.t.Helper()
	if code := m.heartbeat(); code != 0 {
		m.code("heartbeat", code, kerr.RebalanceInProgress)
		m.rejoin()
	}
}

// lead is the rebalance of a classic group that has no other member.
func (m *cooperative) lead(share ...int32) {
	m.t.Helper()
	joined := m.endJoin(m.beginJoin())
	m.equal("leader", joined.LeaderID, m.id)
	m.sync(map[*cooperative][]int32{m: share})
}

// mixedPair is a classic member, and one of the consumer protocol that joined it, with two partitions each.
func (r *rig) mixedPair() (*cooperative, *consumerMember) {
	old, young := r.cooperative(), r.consumerMember("young")
	old.lead(0, 1, 2, 3)
	r.settle([]*consumerMember{young}, 0)
	old.poll()
	old.poll()
	r.settle([]*consumerMember{young}, 2)
	return old, young
}

func TestAGroupChangesProtocolBothWaysThroughFailoversAndRefusesNoCommit(t *testing.T) {
	r := newRig(t)
	old, young := r.cooperative(), r.consumerMember("young")
	old.lead(0, 1, 2, 3)
	r.settle([]*consumerMember{young}, 0)
	r.compactAndFailOver()
	r.code("a commit after the upgrade", commitCode(r.sendCommit(7, old.commitRequest(3, 1))), nil)
	old.poll()
	r.equal("what the classic member is to keep", len(old.owned), 2)
	r.settle([]*consumerMember{young}, 0)
	r.failOver()
	r.code("a commit while handing over", old.commit(3, 2), nil)
	before := old.identity
	old.poll()
	r.settle([]*consumerMember{young}, 2)
	r.code("a late commit for what it gave up", before.commit(young.partitions()[0].Index, 3), kerr.IllegalGeneration)
	r.compactAndFailOver()
	r.code("a heartbeat in a settled group", old.heartbeat(), nil)
	described, _ := r.describeConsumer()
	r.equal("state and types", []any{described.State, described.Members[0].MemberType, described.Members[1].MemberType}, []any{"Stable", int8(0), int8(1)})

	r.code("leave", young.beat(epoch(-1)), nil)
	r.compactAndFailOver()
	r.groupsAre("g classic PreparingRebalance")
	r.code("a heartbeat after the downgrade", old.heartbeat(), kerr.RebalanceInProgress)
	r.code("a commit after the downgrade", old.commit(0, 4), nil)
	r.code("a heartbeat of the member that left", young.beat(), kerr.UnknownMemberID)
	before = old.identity
	old.lead(0, 1, 2, 3)
	r.failOver()
	r.code("a commit at its member epoch", before.commit(0, 5), kerr.IllegalGeneration)
	r.groupsAre("g classic Stable")
	r.offsetIs("offset", 4)
}

func TestAPartitionThatAClassicMemberIsStillRevokingIsNotGivenAwayByAnUpgrade(t *testing.T) {
	r := newRig(t)
	old, young := r.cooperative(), r.consumerMember("young")
	old.protocols, old.userData = []string{"cooperative-sticky"}, []byte("as librdkafka sends")
	old.lead(0, 1, 2, 3)
	old.lead(0, 1)
	r.settle([]*consumerMember{young}, 0)
	old.poll()
	r.settle([]*consumerMember{young}, 2)
}

func TestAnUpgradeInMidRebalanceSendsTheWaitingMembersRoundAgain(t *testing.T) {
	r := newRig(t)
	first, second, young := r.cooperative(), r.cooperative(), r.consumerMember("young")
	first.lead(0, 1, 2, 3)
	waiting := second.beginJoin()
	waiting.mustWait("the first member has not joined again")
	r.settle([]*consumerMember{young}, 0)
	r.code("the join that waited", waiting.get().ErrorCode, kerr.CoordinatorLoadInProgress)
	second.rejoin()
	for range 3 {
		first.poll()
		second.poll()
	}
	r.settle([]*consumerMember{young}, 1)
	r.equal("partitions of the classic members", len(first.owned)+len(second.owned), 3)
	r.groupsAre("g consumer Stable")
}

func TestAStaticMemberRestartsUnderTheOtherProtocolAndKeepsItsPartitions(t *testing.T) {
	r := newRig(t)
	old, young, back := r.cooperative(), r.consumerMember("young"), r.cooperative()
	old.instance, young.instance, back.instance = new("host"), new("host"), new("host")
	old.lead(0, 1, 2, 3)
	r.settle([]*consumerMember{young}, 4)
	r.code("the classic run's heartbeat", old.heartbeat(), kerr.FencedInstanceID)
	r.code("going away", young.beat(epoch(-2)), nil)
	back.endJoin(back.beginJoin())
	r.compactAndFailOver()
	r.groupsAre("g classic PreparingRebalance")
	back.lead(0, 1, 2, 3)
	r.equal("live records: group, member, assignment", len(r.live()), 3)
}

func TestAClassicMemberOfAConsumerGroupIsRemovedByItsOwnTimeouts(t *testing.T) {
	r := newRig(t)
	_, young := r.mixedPair()
	r.wait(sessionTimeout)
	r.settle([]*consumerMember{young}, 4)

	stubborn := r.cooperative()
	stubborn.rejoin()
	r.settle([]*consumerMember{young}, 2)
	for range 6 {
		r.code("a heartbeat that it does not act on", stubborn.heartbeat(), kerr.RebalanceInProgress)
		r.wait(rebalanceTimeout / 6)
	}
	r.code("its next heartbeat", stubborn.heartbeat(), kerr.UnknownMemberID)
	r.settle([]*consumerMember{young}, 4)
}

func TestWhatCannotChangeProtocolIsRefusedAndLeftAsItWas(t *testing.T) {
	for name, prepare := range map[string]func(*rig){
		"an assignor with user data": func(r *rig) {
			m := r.cooperative()
			m.protocols, m.userData = []string{"stream"}, []byte("tasks")
			m.lead(0)
		},
		"unreadable assignments":     func(r *rig) { r.classicGroup(1) },
		"an old node in the cluster": func(r *rig) { r.image.FeatureLevel = feature.Initial; r.cooperative().lead(0) },
		"the policy":                 func(r *rig) { r.settings.GroupMigrationPolicy = "downgrade"; r.cooperative().lead(0) },
	} {
		r := newRig(t)
		prepare(r)
		written, used := len(r.log.batches), r.memory.Used()
		r.code(name, r.consumerMember("a").beat(), kerr.GroupIDNotFound)
		r.equal("batches and memory", []any{len(r.log.batches), r.memory.Used()}, []any{written, used})
		r.groupsAre("g classic Stable")
	}

	r := newRig(t, "group.consumer.migration.policy", "upgrade")
	old, young := r.mixedPair()
	for name, edit := range map[string]func(*kmsg.JoinGroupRequest){
		"not a consumer":        func(q *kmsg.JoinGroupRequest) { q.ProtocolType = "connect" },
		"no assignor in common": func(q *kmsg.JoinGroupRequest) { q.Protocols[0].Name = "other" },
		"a cut subscription":    func(q *kmsg.JoinGroupRequest) { q.Protocols[0].Metadata = q.Protocols[0].Metadata[:5] },
	} {
		req := r.classicMember().joinRequest()
		edit(req)
		r.code(name, r.sendJoin(3, req).get().ErrorCode, kerr.InconsistentGroupProtocol)
	}
	r.code("leave", young.beat(epoch(-1)), nil)
	old.poll()
	r.equal("partitions without a downgrade", old.owned, []int32{0, 1, 2, 3})
	r.groupsAre("g consumer Stable")
}

func TestNoPartitionEverHasTwoOwnersInAMixedGroup(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		r := newRig(t, "group.consumer.migration.policy", "upgrade")
		r.setTopic("t", 1, 6)
		old, young := r.cooperative(), r.consumerMember("young")
		old.lead(0, 1, 2, 3, 4, 5)
		r.code("upgrade", young.beat(), nil)
		classics := []*cooperative{old, r.cooperative()}
		classics[1].rejoin()
		t.Repeat(map[string]func(*rapid.T){
			"poll":      func(t *rapid.T) { classics[rapid.IntRange(0, 1).Draw(t, "member")].poll() },
			"beat":      func(*rapid.T) { r.code("heartbeat", young.beat(), nil) },
			"fail over": func(*rapid.T) { r.compactAndFailOver() },
			"leave":     func(*rapid.T) { young.beat(epoch(-1)); young.epoch, young.owned = 0, nil },
			"restart": func(t *rapid.T) {
				i := rapid.IntRange(0, 1).Draw(t, "member")
				r.code("leave", classics[i].leave(), nil)
				classics[i] = r.cooperative()
				classics[i].rejoin()
			},
			"": func(t *rapid.T) {
				all := slices.Concat(classics[0].owned, classics[1].owned)
				for _, p := range young.partitions() {
					all = append(all, p.Index)
				}
				if slices.Sort(all); len(slices.Compact(slices.Clone(all))) < len(all) {
					t.Fatalf("the members own %v", all)
				}
			},
		})
		for range 4 {
			r.code("heartbeat", young.beat(), nil)
			classics[0].poll()
			classics[1].poll()
		}
		r.equal("shares", []int{len(young.partitions()), len(classics[0].owned), len(classics[1].owned)}, []int{2, 2, 2})
	})
}
