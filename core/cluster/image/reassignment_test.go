package image

import (
	"fmt"
	"slices"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"pgregory.net/rapid"

	"quipu/core/base/ids"
	"quipu/core/base/settings"
)

// sixNodeScenario is a bench of six nodes with one partition, on the given ones.
func sixNodeScenario(t *testing.T, replicas ...ids.Node) *fixture {
	b := newFixture(t, 6)
	b.partitionID.Topic = b.create(CreateTopic{Name: "orders", Assignment: []nodes{replicas}}).ID
	return b
}

// reassign sends the partition to these nodes, or with none cancels its move.
func (b *fixture) reassign(replicas ...ids.Node) error {
	return b.ask(1, Record{ReassignPartition: &ReassignPartition{Partition: b.partitionID, Replicas: replicas, Cancel: replicas == nil}}).Err()
}

func (b *fixture) alterISR(isr ...ids.Node) {
	b.t.Helper()
	b.expectError(b.propose(b.partition().Leader, b.proposal(isr...)), nil)
}

func (b *fixture) expectReplicas(moving bool, want ...ids.Node) {
	b.t.Helper()
	if p := b.partition(); !slices.Equal(p.Replicas, want) || (p.Reassignment != nil) != moving {
		b.t.Fatalf("the replicas are %v with the move %+v, want %v", p.Replicas, p.Reassignment, want)
	}
}

func TestOldReplicasStayUntilEveryNewOneIsInSync(t *testing.T) {
	b := sixNodeScenario(t, 1, 2, 3)
	b.expectError(b.reassign(4, 5, 3), nil)
	b.alterISR(1, 2, 3, 4)
	b.expectReplicas(true, 4, 5, 3, 1, 2)
	b.alterISR(1, 2, 3, 4, 5)
	b.expectReplicas(false, 4, 5, 3)
	b.expect(Partition{Leader: 4, ISR: nodes{4, 5, 3}, FormerReplicas: nodes{1, 2}})
}

func TestAReassignmentNeverLeavesFewerReplicasInSync(t *testing.T) {
	b := sixNodeScenario(t, 1, 2, 3)
	b.fence(3)
	b.expectError(b.reassign(1, 3), nil)
	b.expectReplicas(true, 1, 3, 2)
	b.unfence(3)
	b.alterISR(1, 2, 3)
	b.expectReplicas(false, 1, 3)
}

func TestAddingReplicasDoNotRaiseTheMinimumISR(t *testing.T) {
	b := sixNodeScenario(t, 1)
	b.expectError(b.reassign(1, 2, 3), nil)
	during := b.MinISR(b.partitionID)
	b.alterISR(1, 2, 3)
	if after := b.MinISR(b.partitionID); during != 1 || after != 2 {
		t.Errorf("the minimum is %d during the move and %d after it", during, after)
	}
}

func TestACancelledReassignmentKeepsAnAddingReplicaThatHasTheOnlyCopy(t *testing.T) {
	b := sixNodeScenario(t, 1)
	b.expectError(b.reassign(), kerr.NoReassignmentInProgress)
	b.expectError(b.reassign(2, 3), nil)
	b.alterISR(1, 2)
	b.fence(1)
	b.expectError(b.reassign(), nil)
	b.expectReplicas(true, 1, 2)
	b.unfence(1)
	b.alterISR(1, 2)
	b.expectReplicas(false, 1)
}

func TestANodeThatGetsAReplicaBackMustStartOver(t *testing.T) {
	b := sixNodeScenario(t, 1, 2)
	b.fence(2)
	b.expectError(b.reassign(1, 3), nil)
	b.alterISR(1, 3)
	b.expectError(b.reassign(1, 2), nil)
	b.expect(Partition{Leader: 1, ISR: nodes{1, 3}, Stale: nodes{2}, Reassignment: &Reassignment{From: nodes{1, 3}, To: nodes{1, 2}}})
}

func TestAPartitionThatIsLostForGoodCanBeBegunAnewElsewhere(t *testing.T) {
	b := sixNodeScenario(t, 2)
	b.fence(2)
	b.expectError(b.configure(orders, Edit{Name: uncleanSetting, Value: "true"}), nil)
	b.expectError(b.reassign(3), nil)
	b.expect(Partition{Leader: 3, ISR: nodes{3}, FormerReplicas: nodes{2}})
	if p := b.partition(); p.PossibleLossEpoch != p.LeaderEpoch {
		t.Errorf("the loss is not reported: %+v", p)
	}
}

func TestAnInvalidReassignmentIsRefused(t *testing.T) {
	b := sixNodeScenario(t, 1, 2)
	b.NodeSettings[6] = map[string]string{settings.Cordon: "*"}
	for _, replicas := range []nodes{{1, 7}, {3, 3}, {-1}, {1, 6}} {
		b.expectError(b.reassign(replicas...), kerr.InvalidReplicaAssignment)
	}
	b.expectError(b.ask(1, Record{ReassignPartition: &ReassignPartition{Partition: b.partitionID, Replicas: nodes{3}, KeepReplicationFactor: true}}).Err(), kerr.InvalidReplicationFactor)
	b.expectReplicas(false, 1, 2)
}

func TestOnlyAnEmptyLearnerThatHasStoppedIsRemoved(t *testing.T) {
	b := sixNodeScenario(t, 2)
	remove := func(node ids.Node) error {
		return b.ask(3, Record{UnregisterBroker: &UnregisterBroker{Node: node}}).Err()
	}
	b.fence(1, 2)
	for _, node := range (nodes{1, 2, 4}) { // a voter, a holder, one that runs
		b.expectError(remove(node), kerr.InvalidRequest)
	}
	b.ask(4, Record{ControlledShutdown: &ControlledShutdown{}})
	b.expectError(remove(4), kerr.BrokerNotAvailable)
	b.fence(4)
	b.expectError(remove(4), nil)
	b.apply(Record{RegisterBroker: &RegisterBroker{Node: Node{ID: 4}, PreviousEpoch: ids.NoBrokerEpoch}}) // a late copy of its first
	b.expectError(remove(4), kerr.BrokerIDNotRegistered)
}

func TestNewPartitionsUseAsManyRacksAsTheyCan(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		b, racks := newFixture(t, 0), rapid.SliceOfN(rapid.SampledFrom([]string{"a", "b", "c", "d"}), 1, 9).Draw(t, "racks")
		for i, rack := range racks {
			b.apply(Record{RegisterBroker: &RegisterBroker{Node: Node{ID: ids.Node(i + 1), Rack: rack}, PreviousEpoch: ids.NoBrokerEpoch}})
		}
		count := func(replicas nodes) int {
			used := map[string]bool{}
			for _, node := range replicas {
				used[racks[node-1]] = true
			}
			return len(used)
		}
		for i := range 3 {
			factor := rapid.IntRange(1, len(racks)).Draw(t, "factor")
			topic := b.create(CreateTopic{Name: fmt.Sprint(i), Partitions: rapid.Int32Range(1, 20).Draw(t, "partitions"), ReplicationFactor: int32(factor)})
			for _, p := range topic.Partitions {
				if count(p.Replicas) != min(factor, count(assignableNodes(b.Image))) {
					t.Fatalf("a partition is on %v, with the racks %v", p.Replicas, racks)
				}
			}
		}
	})
}
