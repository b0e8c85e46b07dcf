package replica_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"quipu/core/base/ids"
	"quipu/disk/simdisk"
)

var quickCompaction = []string{"cleanup.policy=compact", "segment.ms=100", "delete.retention.ms=100", "min.cleanable.dirty.ratio=0"}

// deleteWhileAway deletes a key while node 3, which has its value, is down.
func deleteWhileAway(t *testing.T) *testCluster {
	s := newTestCluster(t, quickCompaction...)
	s.commit(1, "gone=1", "kept=1")
	s.Machine(3).Crash()
	s.awaitISR(1, 1, 2)
	s.commit(1, "gone", "last=1")
	return s
}

func TestATombstoneWaitsForAReplicaThatIsAway(t *testing.T) {
	s := deleteWhileAway(t)
	s.World.RunFor(30 * time.Second)
	s.want("the leader, long after delete.retention.ms", s.stored(1), "1:kept=1 2:gone 3:last=1")
	s.want("the replica that is away", s.stored(3), "0:gone=1 1:kept=1")
	s.Restart(3)
	s.awaitStored("1:kept=1 3:last=1", 1, 2, 3)
}

func TestAReplicaThatStaysAwayGoesStaleAndCannotBringAKeyBack(t *testing.T) {
	s := deleteWhileAway(t)
	s.World.RunFor(time.Minute)
	s.Await("node 3 to become stale", func() bool { return slices.Contains(s.state(1).Stale, 3) })
	s.awaitStored("1:kept=1 3:last=1", 1, 2)
	s.Restart(3)
	s.awaitISR(1, 1, 2, 3)
	s.want("the returned replica, as it joins", s.stored(3), "1:kept=1 3:last=1")
}

func TestDeletedRecordsStayDeletedOnEveryReplicaThatCanLead(t *testing.T) {
	s := newTestCluster(t)
	s.commit(1, "a=1", "b=2", "c=3")
	s.Machine(3).Crash()
	s.awaitISR(1, 1, 2)
	s.want("past the end", s.deleteRecords(4), "OFFSET_OUT_OF_RANGE")
	s.want("the new start", s.deleteRecords(2), "offset 2")
	s.Machine(2).PowerOff()
	s.Restart(2, 3)
	s.awaitISR(1, 1, 2, 3)
	s.want("the followers' starts", []ids.Offset{s.view(2).LogStartOffset, s.view(3).LogStartOffset}, []ids.Offset{2, 2})
	s.Machine(1).Crash()
	s.awaitISR(2, 2, 3)
	s.want("the earliest offset after a failover", s.listOffset(2, -2), "offset 2")
}

func TestAFollowerBehindTheLeadersStartBeginsAgainThere(t *testing.T) {
	s := newTestCluster(t, "segment.bytes=1")
	s.commit(1, "a=1")
	s.Machine(3).Crash()
	s.awaitISR(1, 1, 2)
	s.commit(1, "b=2", "c=3", "d=4")
	s.deleteRecords(3)
	s.awaitStored("3:d=4", 1)
	s.Restart(3)
	s.awaitISR(1, 1, 2, 3)
	s.awaitStored("3:d=4", 3)
}

func TestDamageOnTheLeaderIsRepairedAndNeverCopied(t *testing.T) {
	for what, position := range map[string]int64{"the base offset": 7, "the leader epoch": 15, "a record": 66} {
		t.Run(what, func(t *testing.T) {
			s := newTestCluster(t, "segment.bytes=1")
			s.commit(1, "a=1")
			s.Machine(3).Crash()
			s.awaitISR(1, 1, 2)
			s.commit(1, "b=2", "c=3")
			s.World.RunFor(time.Second)
			if err := s.Machine(1).Disk().FlipBit(fmt.Sprintf("%s/%020d.log", s.logDir(), 1), position); err != nil {
				t.Fatal(err)
			}
			s.Restart(3)
			s.awaitISR(2, 1, 2, 3)
			s.want("the leader", s.state(2).Leader, ids.Node(2))
			s.awaitStored("0:a=1 1:b=2 2:c=3", 1, 2, 3)
		})
	}
}

func TestAFailedWriteTakesTheReplicaOutUntilItHasCaughtUp(t *testing.T) {
	s := newTestCluster(t)
	s.commit(1, "a=1")
	s.World.RunFor(10 * time.Second)
	s.Machine(1).Disk().Fail(simdisk.Write, 1)
	s.want("the write", s.produce(1, -1, "b=lost"), "NOT_LEADER_FOR_PARTITION")
	s.awaitISR(2, 2, 3)
	s.commit(2, "b=kept")
	s.awaitISR(2, 1, 2, 3)
	s.awaitStored("0:a=1 1:b=kept", 1, 2, 3)
}

func TestAFollowerWithAFullDiskStepsAsideAndReturnsWhenRecordsAreDeleted(t *testing.T) {
	s := newTestCluster(t, "segment.bytes=100000")
	s.Machine(3).Disk().SetCapacity(4 << 20)
	s.commit(1, "a=1")
	s.World.RunFor(time.Second) // a write has the disk measured anew
	for slices.Contains(s.state(1).ISR, 3) {
		s.commit(1, "big="+strings.Repeat("x", 30000))
	}
	s.deleteRecords(-1)
	s.awaitISR(1, 1, 2, 3)
}
