package core_test

import (
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"quipu/sim/rig"
)

func TestANodeThatIsClosingItsLogsKnowsNewTopics(t *testing.T) {
	s := newTimedCluster(t, 3)
	stopping := s.follower()
	conn, other := s.Dial(stopping), s.Dial(s.controller())
	s.Machine(stopping).DiskTime = 50 * time.Millisecond
	s.Machine(stopping).Do(s.Broker(stopping).Shutdown)
	s.Await("the replicas to stop", func() bool { return s.Broker(stopping).View().Replicas[0].Closed })
	id := other.Create(rig.Topic("late", 1, 1))
	s.Await("the stopping node to hear of the topic", func() bool { return s.Broker(stopping).View().Image.Topic("late") != nil })
	for _, version := range []int16{9, 10} {
		answer := rig.Ask[*kmsg.OffsetCommitResponse](conn, version, &kmsg.OffsetCommitRequest{Group: "g", Generation: -1, Topics: []kmsg.OffsetCommitRequestTopic{{
			Topic: "late", TopicID: id, Partitions: []kmsg.OffsetCommitRequestTopicPartition{{Offset: 1}},
		}}})
		if code := answer.Topics[0].Partitions[0].ErrorCode; code != kerr.NotCoordinator.Code {
			t.Errorf("version %d: got %v, want NOT_COORDINATOR", version, kerr.ErrorForCode(code))
		}
	}
}
