package replica_test

import (
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"quipu/core/base/ids"
	"quipu/sim/rig"
)

// The kinds of peer message that carry metadata, and those that carry records.
const firstControl, lastControl, firstReplication, lastReplication = 10, 49, 50, 69

// keepWriting offers node 1 a record every second, for as long as it leads.
func (s *testCluster) keepWriting(seconds int) {
	for ; seconds > 0 && s.state(2).Leader == 1; seconds-- {
		s.produce(1, -1, "b=refused")
		s.World.RunFor(time.Second)
	}
}

func TestALeaderThatOnlyTheControllerHearsHandsOver(t *testing.T) {
	s := newTestCluster(t)
	s.commit(1, "a=1")
	s.holdReplication(1, 2, 3)
	s.keepWriting(60)
	s.awaitISR(2, 2, 3)
	s.want("the next write", s.produce(s.state(2).Leader, -1, "c=2"), "offset 1")
}

// holdReplication holds back the fetches and records that one node sends to others.
func (s *testCluster) holdReplication(from ids.Node, to ...ids.Node) {
	for _, node := range to {
		s.World.Network().Hold(s.Machine(from).Name(), s.Machine(node).Name(), firstReplication, lastReplication)
	}
}

func TestAWriteThatNeverCommitsIsEnoughToHandOver(t *testing.T) {
	s := newTestCluster(t)
	s.commit(1, "a=1")
	s.holdReplication(1, 2, 3)
	s.holdReplication(2, 1)
	s.holdReplication(3, 1)
	s.produce(1, -1, "b=stuck")
	s.Await("another leader", func() bool { return s.state(2).Leader != 1 })
}

func TestALeaderWhoseUnreachableFollowersTakeTurnsInTheISR(t *testing.T) {
	for acks, wantStays := range map[int16]bool{-1: false, 1: true} {
		s := &testCluster{t: t, Cluster: rig.Start(t, 3, "replica.lag.time.max.ms=30000")}
		s.create()
		s.commit(1, "a=1")
		s.Machine(3).Crash()
		s.awaitISR(1, 1, 2)
		s.holdReplication(1, 2, 3)
		s.produce(1, acks, "b=stuck")
		// Each follower rejoins soon after it is dropped, and half a lag time before the other is.
		s.World.RunFor(15 * time.Second)
		s.Restart(3)
		s.World.RunUntil(func() bool { return s.state(1).Leader != 1 || len(s.state(1).ISR) < 2 }, 3*time.Minute)
		stays := s.state(1).Leader == 1
		s.want("its ISR has fallen under the minimum", stays && len(s.state(1).ISR) < 2, false)
		s.want(fmt.Sprint("with acks ", acks, ", the leader stays"), stays, wantStays)
	}
}

func TestACoordinatorThatCannotLoadHandsOver(t *testing.T) {
	s := &testCluster{t: t, Cluster: rig.Start(t, 3, "replica.lag.time.max.ms=2000", "offsets.topic.num.partitions=1")}
	s.create()
	rig.Ask[*kmsg.FindCoordinatorResponse](s.Dial(1), 2, &kmsg.FindCoordinatorRequest{CoordinatorKey: "readers"})
	s.World.RunFor(time.Second)
	s.partition.Topic = s.Broker(1).View().Image.Topic("__consumer_offsets").ID
	first, next, last := s.state(1).Replicas[0], s.state(1).Replicas[1], s.state(1).Replicas[2]
	commit := func() error {
		return kerr.ErrorForCode(rig.Ask[*kmsg.OffsetCommitResponse](s.Dial(s.state(last).Leader), 7, &kmsg.OffsetCommitRequest{
			Group: "readers", Generation: -1,
			Topics: []kmsg.OffsetCommitRequestTopic{{Topic: "knots", Partitions: []kmsg.OffsetCommitRequestTopicPartition{{Offset: 1}}}},
		}).Topics[0].Partitions[0].ErrorCode)
	}
	s.want("the first commit succeeds", commit() == nil, true)

	// Its followers have the commit, but have yet to hear that all do.
	s.Machine(first).Crash()
	s.holdReplication(first, next)
	s.holdReplication(last, next)
	s.Await("an election", func() bool { return s.state(next).Leader == next && s.state(last).Leader == next })
	s.Restart(first)
	s.want("the next coordinator is loading", errors.Is(commit(), kerr.CoordinatorLoadInProgress), true)
	for tries := 0; commit() != nil; tries++ {
		if tries == 60 {
			t.Fatalf("a minute later, the partition is %+v", *s.state(last))
		}
		s.World.RunFor(time.Second)
	}
}

func TestALeaderKeepsItsPlaceWhereTheOthersCouldDoNoBetter(t *testing.T) {
	s := newTestCluster(t)
	s.commit(1, "a=1")
	s.Machine(3).Crash()
	s.awaitISR(1, 1, 2)
	s.holdReplication(1, 2)
	s.keepWriting(60)
	s.want("a write that asks for less", strings.HasPrefix(s.produce(1, 1, "c=2"), "offset"), true)
}

func TestANodeThatIsHeardButHearsNothingIsFenced(t *testing.T) {
	s := newTestCluster(t)
	s.commit(1, "a=1")
	controller := s.Broker(1).View().Controller
	deaf := controller%3 + 1
	for _, other := range []ids.Node{controller, deaf%3 + 1} {
		s.World.Network().Hold(s.Machine(other).Name(), s.Machine(deaf).Name(), firstControl, lastControl)
	}
	s.Dial(controller).Create(rig.Topic("news", 1, 1))
	s.Await("the deaf node to be fenced", func() bool { return s.Broker(controller).View().Image.Node(deaf).Fenced })
}
