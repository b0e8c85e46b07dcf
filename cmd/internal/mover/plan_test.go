package mover

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"
)

// drawCluster puts topics on the first few nodes, as if the others had just joined.
func drawCluster(t *rapid.T, racks ...string) *Cluster {
	c := new(Cluster)
	var old []int32
	for id := range rapid.Int32Range(2, 8).Draw(t, "nodes") {
		c.Nodes = append(c.Nodes, &Node{ID: id + 1, Up: true, Rack: rapid.SampledFrom(racks).Draw(t, "rack")})
		if id == 0 || rapid.Bool().Draw(t, "old") {
			old = append(old, id+1)
		}
	}
	for topic := range rapid.IntRange(1, 5).Draw(t, "topics") {
		factor := rapid.IntRange(1, min(len(old), len(c.Nodes)-1)).Draw(t, "factor")
		for index := range rapid.Int32Range(1, 20).Draw(t, "partitions") {
			replicas := rapid.Permutation(old).Draw(t, "replicas")[:factor]
			c.Partitions = append(c.Partitions, &Partition{Name: Name{fmt.Sprint(topic), index}, Replicas: replicas, Target: replicas})
		}
	}
	return c
}

// carryOut makes the moves, and counts each node's replicas afterwards.
func carryOut(t *rapid.T, c *Cluster, planner func(*Cluster) ([]Reassignment, error)) (held map[int32]int, reassignments []Reassignment) {
	reassignments, err := planner(c)
	if err != nil {
		t.Fatal(err)
	}
	held = map[int32]int{}
	for _, node := range c.Nodes {
		held[node.ID] = 0
	}
	for _, p := range c.Partitions {
		if i := slices.IndexFunc(reassignments, func(m Reassignment) bool { return p.Name == Name{m.Topic, m.Partition} }); i >= 0 {
			if to := reassignments[i].To; len(slices.Compact(slices.Sorted(slices.Values(to)))) != len(p.Target) || len(to) != len(p.Target) {
				t.Fatalf("%v is to go from %v to %v", p.Name, p.Target, to)
			}
			p.Replicas, p.Target = reassignments[i].To, reassignments[i].To
		}
		for _, node := range p.Replicas {
			held[node]++
		}
	}
	return held, reassignments
}

func TestBalancingLeavesNodesWithinOneReplicaAndNothingMoreToDo(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		c := drawCluster(t, "")
		held, _ := carryOut(t, c, Balance)
		if counts := slices.Collect(maps.Values(held)); slices.Max(counts)-slices.Min(counts) > 1 {
			t.Fatalf("the nodes hold %v", held)
		}
		if _, again := carryOut(t, c, Balance); len(again) > 0 {
			t.Fatalf("a second run moves %v", again)
		}
	})
}

func TestBalancingUsesAsManyRacksAsItCan(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		c := drawCluster(t, "a", "b", "c")
		carryOut(t, c, Balance)
		all := map[string]bool{}
		for _, node := range c.Nodes {
			all[node.Rack] = true
		}
		for _, p := range c.Partitions {
			used := map[string]bool{}
			for _, id := range p.Replicas {
				used[c.Nodes[id-1].Rack] = true
			}
			if len(used) != min(len(all), len(p.Replicas)) {
				t.Fatalf("%v is on %v, in only the racks %v of %v", p.Name, p.Replicas, used, all)
			}
		}
	})
}

func TestDrainingEmptiesOneNodeAndMovesNothingElse(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		c := drawCluster(t, "", "a", "b")
		c.Nodes[0].Up = rapid.Bool().Draw(t, "up")
		held, reassignments := carryOut(t, c, func(c *Cluster) ([]Reassignment, error) { return Drain(c, 1) })
		if held[1] > 0 || slices.ContainsFunc(reassignments, func(m Reassignment) bool { return !slices.Equal(without(m.From, m.To), []int32{1}) }) {
			t.Fatalf("after %v the nodes hold %v", reassignments, held)
		}
	})
}

func TestANewNodeGetsItsShareWithNoCopyToSpare(t *testing.T) {
	c := &Cluster{Nodes: []*Node{{ID: 1, Up: true}, {ID: 2, Up: true}, {ID: 3, Up: true}, {ID: 4, Up: true}, {ID: 5}}}
	for i := range int32(12) {
		replicas := []int32{i%3 + 1, (i+1)%3 + 1, (i+2)%3 + 1}
		c.Partitions = append(c.Partitions, &Partition{Name: Name{"t", i}, Replicas: replicas, Target: replicas})
	}
	reassignments, err := Balance(c)
	copies, leads := map[int32]int{}, 0
	for _, m := range reassignments {
		for _, node := range without(m.To, m.From) {
			copies[node]++
		}
		if m.To[0] == 4 {
			leads++
		}
	}
	if err != nil || !maps.Equal(copies, map[int32]int{4: 9}) || leads != 3 {
		t.Errorf("the plan copies %v, and node 4 leads %d: %v", copies, leads, err)
	}
	c.Nodes[3].Up = false
	if _, err := Drain(c, 1); err == nil || !strings.Contains(err.Error(), "add a node first") {
		t.Errorf("draining with nowhere to go: %v", err)
	}
}

func TestRatesAreReadAsPeopleWriteThem(t *testing.T) {
	for text, want := range map[string]int64{
		"1": 1, "50MB": 50e6, " 1.5 GiB/s": 3 << 29, "512k": 512e3, "OFF": 0,
		"": -1, "0": -1, "-5MB": -1, "fast": -1, "5 parsecs": -1, "NaN": -1, "1e30": -1,
	} {
		r := rate{bytes: -1}
		if err := r.Set(text); r.bytes != want || (err != nil) != (want < 0) {
			t.Errorf("%q gives %d, %v", text, r.bytes, err)
		}
	}
}
