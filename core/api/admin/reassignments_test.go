package admin_test

import (
	"fmt"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"quipu/sim/rig"
)

type target = kmsg.AlterPartitionAssignmentsRequestTopicPartition

func reassign(c *rig.Conn, topic string, wishes ...target) []kmsg.AlterPartitionAssignmentsResponseTopicPartition {
	return rig.Ask[*kmsg.AlterPartitionAssignmentsResponse](c, 1, &kmsg.AlterPartitionAssignmentsRequest{
		TimeoutMillis: 5000, AllowReplicationFactorChange: true, Topics: []kmsg.AlterPartitionAssignmentsRequestTopic{{Topic: topic, Partitions: wishes}},
	}).Topics[0].Partitions
}

func reassignments(c *rig.Conn) (texts []string) {
	for _, topic := range rig.Ask[*kmsg.ListPartitionReassignmentsResponse](c, 0, &kmsg.ListPartitionReassignmentsRequest{TimeoutMillis: 5000}).Topics {
		for _, p := range topic.Partitions {
			texts = append(texts, fmt.Sprintf("%s-%d: %v, adding %v, removing %v", topic.Topic, p.Partition, p.Replicas, p.AddingReplicas, p.RemovingReplicas))
		}
	}
	return texts
}

func createOn(c *rig.Conn, name string, replicas ...int32) {
	topic := rig.Topic(name, -1, -1)
	topic.ReplicaAssignment = []kmsg.CreateTopicsRequestTopicReplicaAssignment{{Replicas: replicas}}
	c.Create(topic)
}

func TestAReassignmentIsListedUntilItEndsOrIsCancelled(t *testing.T) {
	cluster := rig.Start(t, 3)
	c := cluster.Dial(1)
	createOn(c, "orders", 1, 2)
	cluster.Machine(3).Crash()
	refused(t, "a reassignment", reassign(c, "orders", target{Replicas: []int32{3, 2}})[0].ErrorCode, nil)
	equal(t, "the reassignments", reassignments(cluster.Dial(2)), []string{"orders-0: [3 2 1], adding [3], removing [1]"})
	refused(t, "cancelling", reassign(c, "orders", target{})[0].ErrorCode, nil)
	equal(t, "the reassignments afterwards", reassignments(c), nil)
	equal(t, "the replicas", metadata(c, rig.Metadata(false, "orders")).Topics[0].Partitions[0].Replicas, []int32{1, 2})
}

func TestEachWrongReassignmentIsRefusedByItself(t *testing.T) {
	c := rig.Start(t, 1).Dial(1)
	c.Create(rig.Topic("orders", 5, 1))
	answers := reassign(c, "orders", target{Partition: 0}, target{Partition: 1, Replicas: []int32{}}, target{Partition: 2, Replicas: []int32{9}},
		target{Partition: 3, Replicas: []int32{1}}, target{Partition: 4}, target{Partition: 4}, target{Partition: -1})
	for i, want := range []*kerr.Error{
		kerr.NoReassignmentInProgress, kerr.InvalidReplicaAssignment, kerr.InvalidReplicaAssignment, nil, kerr.InvalidRequest, kerr.UnknownTopicOrPartition,
	} {
		refused(t, fmt.Sprint("partition ", answers[i].Partition), answers[i].ErrorCode, want)
	}
	refused(t, "a missing topic", reassign(c, "nothing", target{})[0].ErrorCode, kerr.UnknownTopicOrPartition)
}

func TestThePreferredLeaderIsElectedOnlyWhenItIsInSync(t *testing.T) {
	cluster := rig.Start(t, 3, "auto.leader.rebalance.enable=false")
	c := cluster.Dial(2)
	createOn(c, "orders", 1, 2, 3)
	elect := func() int16 {
		request := &kmsg.ElectLeadersRequest{TimeoutMillis: 5000, Topics: []kmsg.ElectLeadersRequestTopic{{Topic: "orders", Partitions: []int32{0}}}}
		return rig.Ask[*kmsg.ElectLeadersResponse](c, 2, request).Topics[0].Partitions[0].ErrorCode
	}
	inSync := func(count int) func() bool {
		return func() bool { return len(cluster.Broker(2).View().Image.Topic("orders").Partitions[0].ISR) == count }
	}
	refused(t, "while it leads", elect(), kerr.ElectionNotNeeded)
	cluster.Machine(1).Crash()
	cluster.Await("the ISR to shrink", inSync(2))
	refused(t, "while it is down", elect(), kerr.PreferredLeaderNotAvailable)
	cluster.Restart(1)
	cluster.Await("the ISR to grow", inSync(3))
	cluster.World.RunFor(rig.Timeout) // with the setting off, it does not return by itself
	refused(t, "when it is back", elect(), nil)
	equal(t, "the leader", metadata(c, rig.Metadata(false, "orders")).Topics[0].Partitions[0].Leader, 1)
}

func TestPagesOfPartitionsNameEachOnce(t *testing.T) {
	c := rig.Start(t, 1).Dial(1)
	c.Create(rig.Topic("a", 2, 1))
	c.Create(rig.Topic("b", 3, 1))
	var pages []string
	for request := (kmsg.DescribeTopicPartitionsRequest{ResponsePartitionLimit: 2}); ; {
		page, text := rig.Ask[*kmsg.DescribeTopicPartitionsResponse](c, 0, &request), ""
		for _, topic := range page.Topics {
			for _, p := range topic.Partitions {
				text += fmt.Sprint(*topic.Topic, p.Partition)
			}
		}
		if pages = append(pages, text); page.NextCursor == nil {
			break
		}
		request.Cursor = &kmsg.DescribeTopicPartitionsRequestCursor{Topic: page.NextCursor.Topic, Partition: page.NextCursor.Partition}
	}
	equal(t, "the pages", pages, []string{"a0a1", "b0b1", "b2"})
}
