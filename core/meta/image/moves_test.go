package image

import (
	"fmt"
	"slices"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"pgregory.net/rapid"

	"quipu/core/ids"
	"quipu/core/settings"
)

// roomy is a bench of six nodes with one partition, on the given ones.
func roomy(t *testing.T, replicas ...ids.Node) *bench {
	b := newBench(t, 6)
	b.only.Topic = b.create(CreateTopic{Name: "orders", Assignment: []nodes{replicas}}).ID
	return b
}

// move sends the partition to these nodes, or with none cancels its move.
func (b *bench) move(replicas ...ids.Node) error {
	return b.ask(1, Record{Reassign: &Reassign{Partition: b.only, Replicas: replicas, Cancel: replicas == nil}}).Err()
}

func (b *bench) inSync(isr ...ids.Node) {
	b.t.Helper()
	b.expectError(b.propose(b.partition().Leader, b.proposal(isr...)), nil)
}

func (b *bench) expectReplicas(moving bool, want ...ids.Node) {
	b.t.Helper()
	if p := b.partition(); !slices.Equal(p.Replicas, want) || (p.Move != nil) != moving {
		b.t.Fatalf("the replicas are %v with the move %+v, want %v", p.Replicas, p.Move, want)
	}
}

func TestOldReplicasStayUntilEveryNewOneIsInSync(t *testing.T) {
	b := roomy(t, 1, 2, 3)
	b.expectError(b.move(4, 5, 3), nil)
	b.inSync(1, 2, 3, 4)
	b.expectReplicas(true, 4, 5, 3, 1, 2)
	b.inSync(1, 2, 3, 4, 5)
	b.expectReplicas(false, 4, 5, 3)
	b.expect(Partition{Leader: 4, ISR: nodes{4, 5, 3}, Former: nodes{1, 2}})
}

func TestAMoveNeverLeavesFewerReplicasInSync(t *testing.T) {
	b := roomy(t, 1, 2, 3)
	b.fence(3)
	b.expectError(b.move(1, 3), nil)
	b.expectReplicas(true, 1, 3, 2)
	b.unfence(3)
	b.inSync(1, 2, 3)
	b.expectReplicas(false, 1, 3)
}

func TestEmptyNewcomersDoNotRaiseTheMinimum(t *testing.T) {
	b := roomy(t, 1)
	b.expectError(b.move(1, 2, 3), nil)
	during := b.MinISR(b.only)
	b.inSync(1, 2, 3)
	if after := b.MinISR(b.only); during != 1 || after != 2 {
		t.Errorf("the minimum is %d during the move and %d after it", during, after)
	}
}

func TestACancelledMoveKeepsANewcomerThatHasTheOnlyCopy(t *testing.T) {
	b := roomy(t, 1)
	b.expectError(b.move(), kerr.NoReassignmentInProgress)
	b.expectError(b.move(2, 3), nil)
	b.inSync(1, 2)
	b.fence(1)
	b.expectError(b.move(), nil)
	b.expectReplicas(true, 1, 2)
	b.unfence(1)
	b.inSync(1, 2)
	b.expectReplicas(false, 1)
}

func TestANodeThatGetsAReplicaBackMustStartOver(t *testing.T) {
	b := roomy(t, 1, 2)
	b.fence(2)
	b.expectError(b.move(1, 3), nil)
	b.inSync(1, 3)
	b.expectError(b.move(1, 2), nil)
	b.expect(Partition{Leader: 1, ISR: nodes{1, 3}, Stale: nodes{2}, Move: &Move{From: nodes{1, 3}, To: nodes{1, 2}}})
}

func TestAPartitionThatIsLostForGoodCanBeBegunAnewElsewhere(t *testing.T) {
	b := roomy(t, 2)
	b.fence(2)
	b.expectError(b.configure(orders, Edit{Name: uncleanSetting, Value: "true"}), nil)
	b.expectError(b.move(3), nil)
	b.expect(Partition{Leader: 3, ISR: nodes{3}, Former: nodes{2}})
	if p := b.partition(); p.LossEpoch != p.LeaderEpoch {
		t.Errorf("the loss is not reported: %+v", p)
	}
}

func TestAMoveToNowhereIsRefused(t *testing.T) {
	b := roomy(t, 1, 2)
	b.NodeSettings[6] = map[string]string{settings.Cordon: "*"}
	for _, replicas := range []nodes{{1, 7}, {3, 3}, {-1}, {1, 6}} {
		b.expectError(b.move(replicas...), kerr.InvalidReplicaAssignment)
	}
	b.expectError(b.ask(1, Record{Reassign: &Reassign{Partition: b.only, Replicas: nodes{3}, KeepFactor: true}}).Err(), kerr.InvalidReplicationFactor)
	b.expectReplicas(false, 1, 2)
}

func TestOnlyAnEmptyLearnerThatHasStoppedIsRemoved(t *testing.T) {
	b := roomy(t, 2)
	remove := func(node ids.Node) error { return b.ask(3, Record{Unregister: &Unregister{Node: node}}).Err() }
	b.fence(1, 2)
	for _, node := range (nodes{1, 2, 4}) { // a voter, a holder, one that runs
		b.expectError(remove(node), kerr.InvalidRequest)
	}
	b.ask(4, Record{Stop: &Stop{}})
	b.expectError(remove(4), kerr.BrokerNotAvailable)
	b.fence(4)
	b.expectError(remove(4), nil)
	b.apply(Record{Register: &Register{Node: Node{ID: 4}, Replaces: ids.NoBrokerEpoch}}) // a late copy of its first
	b.expectError(remove(4), kerr.BrokerIDNotRegistered)
}

func TestNewPartitionsUseAsManyRacksAsTheyCan(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		b, racks := newBench(t, 0), rapid.SliceOfN(rapid.SampledFrom([]string{"a", "b", "c", "d"}), 1, 9).Draw(t, "racks")
		for i, rack := range racks {
			b.apply(Record{Register: &Register{Node: Node{ID: ids.Node(i + 1), Rack: rack}, Replaces: ids.NoBrokerEpoch}})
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
				if count(p.Replicas) != min(factor, count(hosts(b.Image))) {
					t.Fatalf("a partition is on %v, with the racks %v", p.Replicas, racks)
				}
			}
		}
	})
}
