package image

import (
	"fmt"
	"maps"
	"slices"
	"testing"

	"pgregory.net/rapid"

	"quipu/core/base/ids"
)

func spread(counts map[ids.Node]int, nodes int) int {
	values := slices.Collect(maps.Values(counts))
	if len(values) < nodes {
		return slices.Max(values)
	}
	return slices.Max(values) - slices.Min(values)
}

// unevenness makes topics of the given sizes, and describes the first that leaves too wide a spread.
func unevenness(f *fixture, nodes int, factor int32, sizes []int32) error {
	all := newLoad()
	for i, size := range sizes {
		own := newLoad()
		for _, p := range f.create(CreateTopic{Name: fmt.Sprint(i), Partitions: size, ReplicationFactor: factor}).Partitions {
			own.add(p.Replicas, 1)
			all.add(p.Replicas, 1)
		}
		if spread(own.leaders, nodes) > 1 || spread(own.replicas, nodes) > 1 || spread(all.leaders, nodes) > 1 || spread(all.replicas, nodes) > 2 {
			return fmt.Errorf("topic %d has %+v, and the cluster %+v", i, own, all)
		}
	}
	return nil
}

func TestReplicasAndLeadersAreSpreadEvenly(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		nodes := rapid.IntRange(1, 9).Draw(t, "nodes")
		factor := rapid.Int32Range(1, int32(min(nodes, 5))).Draw(t, "factor")
		most := rapid.SampledFrom([]int32{1, 4, 50}).Draw(t, "most partitions")
		sizes := make([]int32, rapid.IntRange(1, 60).Draw(t, "topics"))
		for i := range sizes {
			sizes[i] = rapid.Int32Range(1, most).Draw(t, "partitions")
		}
		if err := unevenness(newFixture(t, nodes), nodes, factor, sizes); err != nil {
			t.Fatal(err)
		}
	})
}

// Each series ends on a node that must lead, and could have been given spare followers just before.
func TestTheNodeThatIsNextToLeadIsKeptLight(t *testing.T) {
	for _, sizes := range [][]int32{
		{1, 1, 1, 2, 2, 2, 2, 2, 2, 3, 2, 3, 3, 3, 3, 4, 3, 4, 4, 1},
		{2, 4, 1, 4, 4, 1},
	} {
		if err := unevenness(newFixture(t, 8), 8, 2, sizes); err != nil {
			t.Errorf("%v: %v", sizes, err)
		}
	}
}

func TestAFailedNodesPartitionsFallOnAllTheOthers(t *testing.T) {
	for _, topics := range []int32{1, 120} {
		for count := 3; count <= 6; count++ {
			f, leaders := newFixture(t, count), map[ids.Node]int{}
			for i := range topics {
				f.create(CreateTopic{Name: fmt.Sprint(i), Partitions: 120 / topics, ReplicationFactor: 3})
			}
			f.fence(2)
			for _, p := range f.Partitions {
				leaders[p.Leader]++
			}
			if spread(leaders, count-1) > 4 {
				t.Errorf("%d topics on %d nodes: %v", topics, count, leaders)
			}
		}
	}
}

func TestAFencedNodeIsPlacedOnlyIfNeeded(t *testing.T) {
	f := newFixture(t, 3)
	f.fence(2)
	for factor := range int32(3) {
		for _, p := range f.create(CreateTopic{Name: fmt.Sprint(factor), Partitions: 6, ReplicationFactor: factor + 1}).Partitions {
			if slices.Contains(p.Replicas, 2) != (factor == 2) || p.Replicas[0] == 2 || slices.Contains(p.ISR, 2) {
				t.Errorf("%+v", p)
			}
		}
	}
}
