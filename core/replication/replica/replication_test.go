package replica_test

import (
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"quipu/core/base/ids"
	"quipu/core/storage/record"
	"quipu/sim/rig"
)

func TestAnAcknowledgedRecordIsOnEveryReplica(t *testing.T) {
	s := newTestCluster(t)
	s.commit(1, "a=1")
	s.want("the three logs", []string{s.stored(1), s.stored(2), s.stored(3)}, []string{"0:a=1", "0:a=1", "0:a=1"})
	s.Await("the followers to hear of the commit", func() bool { return s.view(2).HighWatermark == 1 && s.view(3).HighWatermark == 1 })
}

func TestADeposedLeaderGivesNoLatestOffsetAndLaterTruncates(t *testing.T) {
	s := newTestCluster(t)
	s.commit(1, "a=1")
	s.isolate(1)
	s.want("acks=1 at the cut-off leader", s.produce(1, 1, "b=lost"), "offset 1")
	s.want("acks=all there", s.produce(1, -1, "c=lost"), "REQUEST_TIMED_OUT")
	s.awaitISR(2, 2, 3)
	s.commit(2, "b=kept")
	s.want("the latest offset at the old leader", s.listOffset(1, -1), "NOT_LEADER_FOR_PARTITION")
	s.want("and at the new", s.listOffset(2, -1), "offset 2")

	s.World.Network().Heal()
	s.awaitISR(2, 1, 2, 3)
	s.awaitStored("0:a=1 1:b=kept", 1, 2, 3)
}

func TestSlowFollowersLeaveTheISRAndTheHighWatermarkWaitsForTheMinimum(t *testing.T) {
	s := newTestCluster(t)
	s.commit(1, "a=1")
	// Their disks are slow, so they stay in touch with the controller.
	usual := s.Machine(2).DiskTime
	s.Machine(3).DiskTime = 20 * time.Second
	s.want("with one slow follower", s.produce(1, -1, "b=2"), "REQUEST_TIMED_OUT")
	s.Machine(3).DiskTime = usual
	s.awaitISR(1, 1, 2)
	s.Await("the shrink to commit the record", func() bool { return s.view(1).HighWatermark == 2 })
	s.awaitISR(1, 1, 2, 3)
}

func TestNothingIsCommittedUnderTheMinimumISR(t *testing.T) {
	s := newTestCluster(t, "min.insync.replicas=3")
	s.Machine(3).Crash()
	s.awaitISR(1, 1, 2)
	s.want("acks=all", s.produce(1, -1, "a=1"), "NOT_ENOUGH_REPLICAS")
	s.want("acks=1", s.produce(1, 1, "a=2"), "offset 0")
	s.World.RunFor(time.Second)
	s.want("the latest offset", s.listOffset(1, -1), "offset 0")
	s.Restart(3)
	s.awaitISR(1, 1, 2, 3)
	s.World.RunFor(time.Second)
	s.want("the latest offset with all back", s.listOffset(1, -1), "offset 1")
}

func TestALeaderThatLosesPowerIsNotTrustedWithWhatItLost(t *testing.T) {
	s := newTestCluster(t)
	s.commit(1, "a=1", "b=2")
	s.Machine(1).PowerOff()
	s.Restart(1)
	s.awaitISR(1, 1, 2, 3)
	s.want("the leader", s.state(1).Leader, ids.Node(2))
	s.awaitStored("0:a=1 1:b=2", 1, 2, 3)
}

func TestIdlePartitionsSendNothing(t *testing.T) {
	idleEvents := func(partitions int32) int64 {
		s := newTestCluster(t)
		s.createIdle(partitions)
		s.World.RunFor(10 * time.Second)
		before := s.World.Events()
		s.World.RunFor(10 * time.Second)
		return s.World.Events() - before
	}
	if few, many := idleEvents(3), idleEvents(300); many > few*11/10 {
		t.Errorf("ten quiet seconds take %d events with 3 partitions, and %d with 300", few, many)
	}
}

func TestOnlyAProducerFromBeforeATopicWasMadeAgainMayBeginPastZero(t *testing.T) {
	s := newTestCluster(t)
	conn := s.Dial(1)
	newProducer := func() record.Header {
		header := record.PlainHeader()
		granted := rig.Ask[*kmsg.InitProducerIDResponse](conn, 4, &kmsg.InitProducerIDRequest{ProducerID: -1, ProducerEpoch: -1})
		header.Producer, header.ProducerEpoch, header.BaseSequence = ids.Producer(granted.ProducerID), 0, 7
		return header
	}
	old := newProducer()
	s.want("on the first topic", s.write(1, -1, old, "a=1"), "UNKNOWN_PRODUCER_ID")
	rig.Ask[*kmsg.DeleteTopicsResponse](conn, 5, &kmsg.DeleteTopicsRequest{TopicNames: []string{"knots"}})
	s.create()
	s.want("a new producer", s.write(1, -1, newProducer(), "a=1"), "UNKNOWN_PRODUCER_ID")
	s.want("the old one", s.write(1, -1, old, "a=1"), "offset 0")
}
