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

// sixNodeScenario is a fixture of six nodes with one partition, on the given ones.
func sixNodeScenario(t *testing.T, replicas ...ids.Node) *fixture {
	f := newFixture(t, 6)
	f.partitionID.Topic = f.create(CreateTopic{Name: "orders", Assignment: []nodes{replicas}}).ID
	return f
}

// reassign gives the partition these target replicas, or with none cancels its reassignment.
func (f *fixture) reassign(replicas ...ids.Node) error {
	return f.submit(1, Record{ReassignPartition: &ReassignPartition{Partition: f.partitionID, Replicas: replicas, Cancel: replicas == nil}}).Err()
}

func (f *fixture) alterISR(isr ...ids.Node) {
	f.t.Helper()
	f.expectError(f.propose(f.partition().Leader, f.proposal(isr...)), nil)
}

func (f *fixture) expectReplicas(reassigning bool, want ...ids.Node) {
	f.t.Helper()
	if p := f.partition(); !slices.Equal(p.Replicas, want) || (p.Reassignment != nil) != reassigning {
		f.t.Fatalf("the replicas are %v with the reassignment %+v, want %v", p.Replicas, p.Reassignment, want)
	}
}

func TestOldReplicasStayUntilEveryNewOneIsInSync(t *testing.T) {
	f := sixNodeScenario(t, 1, 2, 3)
	f.expectError(f.reassign(4, 5, 3), nil)
	f.alterISR(1, 2, 3, 4)
	f.expectReplicas(true, 4, 5, 3, 1, 2)
	f.alterISR(1, 2, 3, 4, 5)
	f.expectReplicas(false, 4, 5, 3)
	f.expect(Partition{Leader: 4, ISR: nodes{4, 5, 3}, FormerReplicas: nodes{1, 2}})
}

func TestAReassignmentNeverLeavesFewerReplicasInSync(t *testing.T) {
	f := sixNodeScenario(t, 1, 2, 3)
	f.fence(3)
	f.expectError(f.reassign(1, 3), nil)
	f.expectReplicas(true, 1, 3, 2)
	f.unfence(3)
	f.alterISR(1, 2, 3)
	f.expectReplicas(false, 1, 3)
}

func TestAddingReplicasDoNotRaiseTheMinimumISR(t *testing.T) {
	f := sixNodeScenario(t, 1)
	f.expectError(f.reassign(1, 2, 3), nil)
	during := f.MinISR(f.partitionID)
	f.alterISR(1, 2, 3)
	if after := f.MinISR(f.partitionID); during != 1 || after != 2 {
		t.Errorf("the minimum is %d during the reassignment and %d after it", during, after)
	}
}

func TestACancelledReassignmentKeepsAnAddingReplicaThatHasTheOnlyCopy(t *testing.T) {
	f := sixNodeScenario(t, 1)
	f.expectError(f.reassign(), kerr.NoReassignmentInProgress)
	f.expectError(f.reassign(2, 3), nil)
	f.alterISR(1, 2)
	f.fence(1)
	f.expectError(f.reassign(), nil)
	f.expectReplicas(true, 1, 2)
	f.unfence(1)
	f.alterISR(1, 2)
	f.expectReplicas(false, 1)
}

func TestANodeThatGetsAReplicaBackMustStartOver(t *testing.T) {
	f := sixNodeScenario(t, 1, 2)
	f.fence(2)
	f.expectError(f.reassign(1, 3), nil)
	f.alterISR(1, 3)
	f.expectError(f.reassign(1, 2), nil)
	f.expect(Partition{Leader: 1, ISR: nodes{1, 3}, Stale: nodes{2}, Reassignment: &Reassignment{From: nodes{1, 3}, To: nodes{1, 2}}})
}

func TestAPartitionThatIsLostForGoodCanBeBegunAnewElsewhere(t *testing.T) {
	f := sixNodeScenario(t, 2)
	f.fence(2)
	f.expectError(f.configure(orders, Edit{Name: uncleanSetting, Value: "true"}), nil)
	f.expectError(f.reassign(3), nil)
	f.expect(Partition{Leader: 3, ISR: nodes{3}, FormerReplicas: nodes{2}})
	if p := f.partition(); p.PossibleLossEpoch != p.LeaderEpoch {
		t.Errorf("the loss is not reported: %+v", p)
	}
}

func TestAnInvalidReassignmentIsRefused(t *testing.T) {
	f := sixNodeScenario(t, 1, 2)
	f.NodeSettings[6] = map[string]string{settings.Cordon: "*"}
	for _, replicas := range []nodes{{1, 7}, {3, 3}, {-1}, {1, 6}} {
		f.expectError(f.reassign(replicas...), kerr.InvalidReplicaAssignment)
	}
	f.expectError(f.submit(1, Record{ReassignPartition: &ReassignPartition{Partition: f.partitionID, Replicas: nodes{3}, KeepReplicationFactor: true}}).Err(), kerr.InvalidReplicationFactor)
	f.expectReplicas(false, 1, 2)
}

func TestOnlyAnEmptyLearnerThatHasStoppedIsRemoved(t *testing.T) {
	f := sixNodeScenario(t, 2)
	remove := func(node ids.Node) error {
		return f.submit(3, Record{UnregisterBroker: &UnregisterBroker{Node: node}}).Err()
	}
	f.fence(1, 2)
	for _, node := range (nodes{1, 2, 4}) { // a voter, a holder, one that runs
		f.expectError(remove(node), kerr.InvalidRequest)
	}
	f.submit(4, Record{ControlledShutdown: &ControlledShutdown{}})
	f.expectError(remove(4), kerr.BrokerNotAvailable)
	f.fence(4)
	f.expectError(remove(4), nil)
	f.apply(Record{RegisterBroker: &RegisterBroker{Node: Node{ID: 4}, PreviousEpoch: ids.NoBrokerEpoch}}) // a late copy of its first
	f.expectError(remove(4), kerr.BrokerIDNotRegistered)
}

func TestNewPartitionsUseAsManyRacksAsTheyCan(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		f, racks := newFixture(t, 0), rapid.SliceOfN(rapid.SampledFrom([]string{"a", "b", "c", "d"}), 1, 9).Draw(t, "racks")
		for i, rack := range racks {
			f.apply(Record{RegisterBroker: &RegisterBroker{Node: Node{ID: ids.Node(i + 1), Rack: rack}, PreviousEpoch: ids.NoBrokerEpoch}})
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
			topic := f.create(CreateTopic{Name: fmt.Sprint(i), Partitions: rapid.Int32Range(1, 20).Draw(t, "partitions"), ReplicationFactor: int32(factor)})
			for _, p := range topic.Partitions {
				if count(p.Replicas) != min(factor, count(assignableNodes(f.Image))) {
					t.Fatalf("a partition is on %v, with the racks %v", p.Replicas, racks)
				}
			}
		}
	})
}
