package liveness_test

import (
	"testing"
	"time"

	"quipu/core/base/ids"
	"quipu/invariants/liveness"
	"quipu/invariants/replicas"
)

func TestAStuckPartitionIsExcusedOnlyForAStatedReason(t *testing.T) {
	type nodes = []ids.Node
	type state = replicas.PartitionState
	majority := liveness.HealedNodes{Nodes: nodes{2, 3}, Voting: 2, Voters: 3}
	for name, c := range map[string]struct {
		healed liveness.HealedNodes
		state  state
		want   liveness.Excuse
	}{
		"a faulty leader":             {majority, state{Leader: 1, ISR: nodes{1}, Eligible: nodes{3}}, liveness.NoExcuse},
		"no leader, but logs to view": {majority, state{Leader: ids.NoNode, LastKnown: nodes{2, 3}, Stale: nodes{1}}, liveness.NoExcuse},
		"a log that left earlier":     {majority, state{Leader: ids.NoNode, LastKnown: nodes{2, 3}}, liveness.NoneElectable},
		"a log that cannot be viewed": {majority, state{Leader: ids.NoNode, LastKnown: nodes{1, 2}}, liveness.NoneElectable},
		"a better replica is away":    {majority, state{Leader: ids.NoNode, Eligible: nodes{1}, LastKnown: nodes{2}}, liveness.NoneElectable},
		"half of the voters":          {liveness.HealedNodes{Nodes: nodes{2, 3}, Voting: 1, Voters: 2}, state{Leader: 2}, liveness.NoMajority},
		"one replica":                 {liveness.HealedNodes{Nodes: nodes{2, 4}, Voting: 2, Voters: 3}, state{Leader: 2}, liveness.TooFewHealed},
	} {
		c.state.Replicas, c.state.MinISR = nodes{1, 2, 3}, 2
		if got := c.healed.Excuse(&c.state); got != c.want {
			t.Errorf("%s: got %q, want %q", name, got, c.want)
		}
	}
}

func TestOnlyAPartitionThatOutrunsItsFollowersIsOverloaded(t *testing.T) {
	// The leader writes a record every 100 ms.
	for name, c := range map[string]struct {
		behind     ids.Offset
		isr        []ids.Node
		overloaded bool
	}{
		"followers keep up":     {2, []ids.Node{1, 2}, false},
		"they are 2 s behind":   {20, []ids.Node{1, 2}, true},
		"they have dropped out": {2, []ids.Node{1}, true},
		"nothing is committed":  {50, []ids.Node{1}, false},
	} {
		var detector liveness.OverloadDetector
		state := replicas.PartitionState{ISR: c.isr, TopicConfig: replicas.TopicConfig{MinISR: 2}}
		for written := range ids.Offset(50) {
			detector.Observe(time.Duration(written)*100*time.Millisecond, &state, max(written-c.behind, 0), written)
		}
		if detector.Overloaded() != c.overloaded {
			t.Errorf("%s: overloaded is %t", name, !c.overloaded)
		}
	}
}
