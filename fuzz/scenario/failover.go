package scenario

import (
	"slices"
	"testing"

	"quipu/fuzz/harness"
)

const (
	trafficTopic = "traffic"
	// With three partitions on three nodes, a fault hits leaders and followers alike.
	trafficPartitions = 3
)

// underTraffic calls fault that many times while a producer writes to three
// nodes, and then checks the promise of acks=all.
func underTraffic(t *testing.T, start StartProducer, rounds int, fault func(cluster *harness.Cluster, traffic *Traffic, round int)) {
	t.Helper()
	cluster := harness.Start(t, 3)
	cluster.CreateTopic(trafficTopic, trafficPartitions, "segment.bytes=1048576")
	traffic := StartTraffic(t, cluster, trafficTopic, start)
	for round := range rounds {
		traffic.AwaitProgress(trafficPartitions)
		fault(cluster, traffic, round)
	}
	traffic.AwaitProgress(trafficPartitions)
	outcomes := traffic.Finish()
	cluster.AwaitInSync(trafficTopic)
	if err := Audit(outcomes, cluster.Read(trafficTopic)); err != nil {
		t.Fatal(err)
	}
	cluster.AwaitSameBatches(trafficTopic)
	t.Logf("%d records through %d rounds", len(outcomes), rounds)
}

// KillTheLeader kills a partition's leader with SIGKILL, again and again.
func KillTheLeader(t *testing.T, start StartProducer) {
	underTraffic(t, start, harness.Size(3, 10), func(cluster *harness.Cluster, traffic *Traffic, round int) {
		leader := cluster.Leader(trafficTopic, 0)
		leader.Kill()
		// Every other time it is back before anyone has had to do without it.
		if round%2 == 0 {
			traffic.AwaitProgress(trafficPartitions)
		}
		leader.Start()
		cluster.AwaitInSync(trafficTopic)
	})
}

// KillEveryNode kills all three nodes at the same moment, again and again.
func KillEveryNode(t *testing.T, start StartProducer) {
	underTraffic(t, start, harness.Size(2, 10), func(cluster *harness.Cluster, _ *Traffic, _ int) {
		cluster.KillAll()
		cluster.StartAll()
	})
}

// StopEachNode is a rolling restart. By the time that a node has exited, the
// others must already lead all its partitions.
func StopEachNode(t *testing.T, start StartProducer) {
	underTraffic(t, start, harness.Size(3, 9), func(cluster *harness.Cluster, traffic *Traffic, round int) {
		node := cluster.Nodes[round%3]
		node.Stop()
		// Only the controller is sure to have applied the hand-over by now.
		if !slices.ContainsFunc(cluster.Nodes, func(other *harness.Node) bool { return other != node && ledByOthers(t, other, node.ID) }) {
			t.Fatalf("node %d has exited, and still leads a partition", node.ID)
		}
		traffic.AwaitProgress(trafficPartitions)
		node.Start()
		cluster.AwaitInSync(trafficTopic)
	})
}

func ledByOthers(t *testing.T, witness *harness.Node, stopped int32) bool {
	t.Helper()
	metadata, err := witness.Metadata(trafficTopic)
	if err != nil {
		t.Fatal(err)
	}
	for _, partition := range metadata.Topics[0].Partitions {
		if partition.Leader == stopped || partition.Leader < 0 {
			return false
		}
	}
	return true
}

// RemakeTheTopic deletes a topic and makes it again under a live producer, whose
// next sequence number the new log has never seen. The producer must get going
// again by itself, and may lose only records that were sent around the change.
func RemakeTheTopic(t *testing.T, start StartProducer) {
	cluster := harness.Start(t, 3, "auto.create.topics.enable=false")
	cluster.CreateTopic(trafficTopic, 1)
	traffic := StartTraffic(t, cluster, trafficTopic, start)
	traffic.AwaitProgress(1)
	if _, err := cluster.Admin().DeleteTopic(harness.Context(t), trafficTopic); err != nil {
		t.Fatal(err)
	}
	cluster.CreateTopic(trafficTopic, 1)
	remade := traffic.Sent()
	traffic.AwaitProgress(1)
	recovered := traffic.Sent()
	traffic.AwaitProgress(1)

	outcomes := slices.DeleteFunc(traffic.Finish(), func(outcome Outcome) bool {
		return outcome.Number < remade || outcome.Number < recovered && outcome.Failure != ""
	})
	stored := cluster.Read(trafficTopic)
	if err := Audit(outcomes, stored); err != nil {
		t.Fatal(err)
	}
	if string(stored[0].Value) == "0" {
		t.Error("the new topic starts with the old one's first record")
	}
}
