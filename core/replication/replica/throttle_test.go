package replica_test

import (
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"quipu/sim/rig"
)

func (s *testCluster) reassign(replicas ...int32) {
	s.t.Helper()
	s.want("the code for a reassignment", rig.Ask[*kmsg.AlterPartitionAssignmentsResponse](s.Dial(1), 0, &kmsg.AlterPartitionAssignmentsRequest{
		TimeoutMillis: 5000,
		Topics: []kmsg.AlterPartitionAssignmentsRequestTopic{{
			Topic: "knots", Partitions: []kmsg.AlterPartitionAssignmentsRequestTopicPartition{{Replicas: replicas}},
		}},
	}).Topics[0].Partitions[0].ErrorCode, int16(0))
}

func (s *testCluster) throttle(side, rate string) {
	s.t.Helper()
	s.want("the code for a throttle", rig.Ask[*kmsg.IncrementalAlterConfigsResponse](s.Dial(1), 1, &kmsg.IncrementalAlterConfigsRequest{
		Resources: []kmsg.IncrementalAlterConfigsRequestResource{{
			ResourceType: kmsg.ConfigResourceTypeBroker,
			Configs:      []kmsg.IncrementalAlterConfigsRequestResourceConfig{{Name: side + ".replication.throttled.rate", Value: &rate}},
		}},
	}).Resources[0].ErrorCode, int16(0))
}

func TestAThrottleSetsThePaceOfAReassignmentAndHoldsUpNoWrite(t *testing.T) {
	for _, side := range []string{"leader", "follower"} {
		s := newTestCluster(t)
		s.reassign(1, 2)
		s.commit(1, slices.Repeat([]string{"k=" + strings.Repeat("v", 9900)}, 200)...)
		s.throttle(side, "100000") // two megabytes, so twenty seconds
		start := s.World.Now()
		s.reassign(1, 3)
		s.World.RunFor(5 * time.Second)
		s.commit(1, "during=the move")
		s.Await("the reassignment to end", func() bool { return s.state(1).Reassignment == nil })
		// A follower cannot know that it is far behind before its first megabyte has come, but pays for that too.
		if took := s.World.Now() - start; took < 18*time.Second || took > 22*time.Second {
			t.Errorf("with a throttle on the %s the reassignment took %v of simulated time", side, took)
		}
		s.awaitStored("", 2)
	}
}

func TestAThrottleDoesNotSlowAReplicaThatIsMerelyCatchingUp(t *testing.T) {
	s := newTestCluster(t)
	s.throttle("leader", "1")
	s.throttle("follower", "1")
	s.Machine(3).Crash()
	s.awaitISR(1, 1, 2)
	s.commit(1, slices.Repeat([]string{"k=" + strings.Repeat("v", 9900)}, 200)...)
	s.Restart(3)
	s.awaitISR(1, 1, 2, 3)
}
