package group

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// memoryConsumers each take memory in a new group, and give the response's error code.
var memoryConsumers = map[string]func(r *rig, group string) int16{
	"classic subscriptions": func(r *rig, group string) int16 {
		m := r.classicMember()
		m.padding = 200_000
		req := m.joinRequest()
		req.Group = group
		return r.sendJoin(3, req).get().ErrorCode
	},
	"classic assignments": func(r *rig, group string) int16 {
		req := r.classicMember().joinRequest()
		req.Group = group
		joined := r.sendJoin(3, req).get()
		return send[*kmsg.SyncGroupResponse](r, r.SyncGroup, 4, &kmsg.SyncGroupRequest{
			Group: group, MemberID: joined.MemberID, Generation: joined.Generation,
			GroupAssignment: []kmsg.SyncGroupRequestGroupAssignment{{MemberID: joined.MemberID, MemberAssignment: make([]byte, 200_000)}},
		}).get().ErrorCode
	},
	"topic names": func(r *rig, group string) int16 {
		return r.consumerMember("a", inGroup(group), func(q *beat) {
			for i := range 5000 {
				q.SubscribedTopicNames = append(q.SubscribedTopicNames, fmt.Sprint(i))
			}
		}).beat()
	},
	"the partitions of a wide topic": func(r *rig, group string) int16 {
		return r.consumerMember("a", inGroup(group), func(q *beat) { q.SubscribedTopicNames = []string{"wide"} }).beat()
	},
	"offsets": func(r *rig, group string) int16 { return commitCode(r.commitWide(group, 1000, "")) },
	"offsets' metadata": func(r *rig, group string) int16 {
		return commitCode(r.commitWide(group, 50, strings.Repeat("m", 4000)))
	},
	"offsets with long keys": func(r *rig, group string) int16 {
		return commitCode(r.commitWide(group+strings.Repeat("g", 2000), 100, ""))
	},
}

func (r *rig) commitWide(group string, partitions int32, metadata string) *answer[*kmsg.OffsetCommitResponse] {
	req := r.outsider().commitRequest(0, 1)
	req.Group, req.Topics[0] = group, kmsg.OffsetCommitRequestTopic{Topic: "wide"}
	for p := range partitions {
		req.Topics[0].Partitions = append(req.Topics[0].Partitions, kmsg.OffsetCommitRequestTopicPartition{Partition: p, Metadata: &metadata})
	}
	return r.sendCommit(9, req)
}

func TestAGreedyClientIsRefusedWithinTheBudgetAndLeavesRoomForOrdinaryGroups(t *testing.T) {
	const limit = 8 << 20
	for name, consume := range memoryConsumers {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, "group.coordinator.max.bytes", fmt.Sprint(limit))
			r.setTopic("wide", 2, 1000)
			code := int16(0)
			for i := 0; code == 0 && i < 100; i++ {
				code = consume(r, fmt.Sprint("greedy-", i))
				r.wait(50 * time.Millisecond)
			}
			if code != kerr.PolicyViolation.Code && code != kerr.MessageTooLarge.Code {
				t.Fatalf("the last answer was %v", kerr.ErrorForCode(code))
			}
			a, _ := r.consumerPair()
			r.code("an ordinary commit", a.commit(a.partitions()[0].Index, 1), nil)
			used := r.memory.Used()
			r.failOver()
			if after := r.memory.Used(); after < used*9/10 || after > used*11/10 {
				t.Errorf("%d bytes are counted after a failover, and %d were before", after, used)
			}
			if held := r.heldBytes(); held > 1.2*float64(used) {
				t.Errorf("the groups held %.0f bytes, and %d were counted", held, used)
			}
			r.equal("memory without groups", r.memory.Used(), int64(0))
		})
	}
}

func TestAFullNodeServesTheGroupsThatItHasAndTakesNewOnesOnceThereIsRoom(t *testing.T) {
	r := newRig(t, "group.coordinator.max.bytes", "1048576")
	members := r.classicGroup(2)
	commitIn := func(group string) int16 {
		req := r.outsider().commitRequest(0, 1)
		req.Group = group
		return commitCode(r.sendCommit(9, req))
	}
	code := int16(0)
	for i := 0; code == 0 && i < 2000; i++ {
		code = commitIn(fmt.Sprint("small-", i))
	}
	r.code("one group too many", code, kerr.PolicyViolation)
	r.code("a new member", r.consumerMember("a", inGroup("new")).beat(), kerr.PolicyViolation)
	r.code("a commit that replaces one", commitIn("small-0"), nil)
	members[0].padding = 2000
	r.rebalance(members...)
	r.code("a member's first commit", members[0].commit(0, 1), nil)
	send[*kmsg.DeleteGroupsResponse](r, r.DeleteGroups, 3, &kmsg.DeleteGroupsRequest{Groups: strings.Fields("small-0 small-1 small-2 small-3 small-4 small-5")}).get()
	r.code("a new group", commitIn("new"), nil)
}

func TestAFloodOfFirstJoinsLocksNobodyOut(t *testing.T) {
	r := newRig(t)
	first := r.sendJoin(9, r.classicMember().joinRequest()).get().MemberID
	for range 50_000 {
		r.sendJoin(9, r.classicMember().joinRequest())
	}
	r.wait(moment)
	r.equal("the oldest id is remembered", r.pendingMembers.Contains(r.log.shard.host, "g", first), false)
	r.classicGroup(1)
}

func TestCostlyReadsOfALargeGroupAreSpreadOutAndSmallGroupsDoNotWait(t *testing.T) {
	r := newRig(t)
	r.setTopic("wide", 2, 20_000)
	r.code("commit", commitCode(r.commitWide("large", 20_000, "")), nil)
	fetchAll := func() int16 {
		return r.fetchOffsets(false, kmsg.OffsetFetchRequestGroup{Group: "large", MemberEpoch: -1}).ErrorCode
	}
	code := int16(0)
	for i := 0; code == 0 && i < 50; i++ {
		code = fetchAll()
	}
	r.code("the last of a burst", code, kerr.CoordinatorLoadInProgress)
	r.offsetIs("a small group's offset", -1)
	r.consumerPair()
	r.wait(time.Second)
	r.code("after a rest", fetchAll(), nil)
}

func TestABurstOfCommitsWithALongGroupIDIsSpreadOutAndNoneIsAcknowledgedUnwritten(t *testing.T) {
	r := newRig(t)
	r.setTopic("wide", 2, 1000)
	group := strings.Repeat("g", 2000)
	r.code("a commit", commitCode(r.commitWide(group, 1000, "")), nil)
	r.throttle.Charge(1 << 20)
	written := len(r.log.batches)
	r.code("a commit while busy", commitCode(r.commitWide(group, 1000, "")), kerr.CoordinatorLoadInProgress)
	inTransaction := &kmsg.TxnOffsetCommitRequest{Group: group, Generation: -1, Topics: []kmsg.TxnOffsetCommitRequestTopic{
		{Topic: "wide", Partitions: make([]kmsg.TxnOffsetCommitRequestTopicPartition, 1000)},
	}}
	response := send[*kmsg.TxnOffsetCommitResponse](r, r.TxnOffsetCommit, 4, inTransaction).get()
	r.code("one in a transaction", response.Topics[0].Partitions[0].ErrorCode, kerr.CoordinatorLoadInProgress)
	r.equal("batches", len(r.log.batches), written)
}

func TestARequestThatNamesTooManyGroupsClosesItsConnection(t *testing.T) {
	r := newRig(t)
	described := send[*kmsg.DescribeGroupsResponse](r, r.DescribeGroups, 5, &kmsg.DescribeGroupsRequest{Groups: make([]string, maxNamesPerRequest+1)})
	described.get()
	r.equal("hung up", described.hungUp, true)
}
