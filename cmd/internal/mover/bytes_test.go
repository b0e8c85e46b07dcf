package mover

import (
	"maps"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"
)

// withSizes has every node report the same size for a partition.
func withSizes(c *Cluster, size func(*Partition) int64) *Cluster {
	sizes := map[Name]int64{}
	for _, p := range c.Partitions {
		sizes[p.Name] = size(p)
	}
	for _, node := range c.Nodes {
		node.Sizes = sizes
	}
	return c
}

func bytesHeld(c *Cluster) map[int32]int64 {
	held := map[int32]int64{}
	for _, p := range c.Partitions {
		for _, node := range p.Replicas {
			held[node] += c.size(p.Name)
		}
	}
	return held
}

func TestNodesWithEqualCountsTradeLargeReplicasForSmall(t *testing.T) {
	for name, topicOf := range map[string]func(int32) Name{
		"within a topic": func(i int32) Name { return Name{"t", i} },
		"across topics":  func(i int32) Name { return Name{string('a' + i), 0} },
	} {
		t.Run(name, func(t *testing.T) {
			rapid.Check(t, func(t *rapid.T) {
				c, large := &Cluster{Nodes: []*Node{{ID: 1, Up: true}, {ID: 2, Up: true}, {ID: 3, Up: true}}}, rapid.Int64Range(2<<20, 1<<40).Draw(t, "large")
				for i := range int32(9) {
					c.Partitions = append(c.Partitions, &Partition{Name: topicOf(i), Replicas: []int32{i%3 + 1}, Target: []int32{i%3 + 1}})
				}
				withSizes(c, func(p *Partition) int64 { return map[int32]int64{1: large}[p.Replicas[0]] })
				counts, moves := carryOut(t, c, Balance)
				if held := bytesHeld(c); held[1] != large || held[2] != large || counts[1] != 3 || counts[2] != 3 || len(moves) > 4 {
					t.Fatalf("after %v the nodes hold %v replicas and %v bytes", moves, counts, held)
				}
			})
		})
	}
}

func TestWeighingBytesKeepsTheCountsEvenAndComesToRest(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		racks := rapid.SampledFrom([][]string{{""}, {"a", "b", "c"}}).Draw(t, "racks")
		c := withSizes(drawCluster(t, racks...), func(*Partition) int64 { return rapid.Int64Range(0, 1<<34).Draw(t, "size") })
		held, _ := carryOut(t, c, Balance)
		if counts := slices.Collect(maps.Values(held)); slices.Max(counts)-slices.Min(counts) > 1 && len(racks) == 1 {
			t.Fatalf("the nodes hold %v", held)
		}
		if _, again := carryOut(t, c, Balance); len(again) > 0 {
			t.Fatalf("a second run moves %v", again)
		}
	})
}

func TestManyPartitionsOfAllSizesEndWithinATenth(t *testing.T) {
	c := &Cluster{Nodes: []*Node{{ID: 1, Up: true}, {ID: 2, Up: true}, {ID: 3, Up: true}, {ID: 4, Up: true}}}
	for i := range int32(4000) {
		c.Partitions = append(c.Partitions, &Partition{Name: Name{"t", i}, Replicas: []int32{i%4 + 1, (i+1)%4 + 1}, Target: []int32{i%4 + 1, (i+1)%4 + 1}})
	}
	withSizes(c, func(p *Partition) int64 { return int64(1+p.Index%97) << (20 + 3*(p.Index%4/3)) })
	moves, err := Balance(c)
	for _, m := range moves {
		c.Partitions[m.Partition].Replicas = m.To
	}
	if held := slices.Collect(maps.Values(bytesHeld(c))); err != nil || slices.Min(held) < slices.Max(held)*9/10 {
		t.Errorf("the nodes hold %v bytes: %v", held, err)
	}
}

func TestResizingAddsAcrossRacksAndDropsWhatIsOutOfSyncFirst(t *testing.T) {
	c := &Cluster{Nodes: []*Node{{ID: 0, Up: true, Rack: "a"}, {ID: 1, Up: true, Rack: "a"}, {ID: 2, Up: true, Rack: "b"}, {ID: 3}}}
	c.Partitions = []*Partition{
		{Name: Name{"few", 0}, Replicas: []int32{0}, Target: []int32{0}, ISR: []int32{0}},
		{Name: Name{"many", 0}, Replicas: []int32{1, 0, 2}, Target: []int32{1, 0, 2}, ISR: []int32{0, 2}},
	}
	for _, step := range []struct {
		topic  string
		factor int
		want   []int32
	}{{"few", 2, []int32{0, 2}}, {"few", 3, []int32{0, 2, 1}}, {"many", 2, []int32{0, 2}}, {"many", 1, []int32{0}}} {
		if moves, err := Resize(c, step.topic, step.factor); err != nil || len(moves) != 1 || !slices.Equal(moves[0].To, step.want) {
			t.Errorf("%+v gives %v, %v", step, moves, err)
		}
	}
	if _, err := Resize(c, "few", 4); err == nil || !strings.Contains(err.Error(), "can have only 3") {
		t.Errorf("with a node down, four replicas give %v", err)
	}
}
