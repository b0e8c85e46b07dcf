package nodecmd

import (
	"testing"

	"github.com/google/go-cmp/cmp"

	"quipu/cmd/internal/mover"
	"quipu/core/base/feature"
)

// healthy is a whole cluster whose first nodes vote, with one partition on the given nodes.
func healthy(nodes, voters int32, replicas ...int32) view {
	partition := &mover.Partition{Name: mover.Name{Topic: "orders"}, Leader: replicas[0], Replicas: replicas, ISR: replicas}
	v := view{
		cluster: &mover.Cluster{Partitions: []*mover.Partition{partition}},
		quorum:  quorumStatus{roles: map[int32]string{}, behind: map[int32]string{}},
		minISRs: minISRs{set: map[string]int{}, adding: map[mover.Name]int{}},
	}
	for id := int32(1); id <= nodes; id++ {
		if v.cluster.Nodes = append(v.cluster.Nodes, &mover.Node{ID: id, Up: true}); id <= voters {
			v.quorum.voters = append(v.quorum.voters, id)
		}
	}
	return v
}

func (v view) withISR(isr ...int32) view {
	v.cluster.Partitions[0].ISR = isr
	if v.cluster.Partitions[0].Leader = -1; len(isr) > 0 {
		v.cluster.Partitions[0].Leader = isr[0]
	}
	return v
}

func (v view) withDown(id int32) view   { v.cluster.Nodes[id-1].Up = false; return v }
func (v view) withMinimum(n int) view   { v.minISRs.set["orders"] = n; return v }
func (v view) withAdding(n int) view    { v.minISRs.adding[mover.Name{Topic: "orders"}] = n; return v }
func (v view) withJoiner(id int32) view { v.quorum.behind[id] = "has no vote yet"; return v }
func (v view) withoutRoll() view {
	v.quorum = quorumStatus{problems: []string{"no controller"}}
	return v
}

func TestWhatEachNodeIsNeededFor(t *testing.T) {
	for name, test := range map[string]struct {
		view view
		// want has a letter for each node: it is spare (.), or without it there is an outage (o), or maybe a loss (L).
		want string
	}{
		"three copies":                          {healthy(3, 3, 1, 2, 3), "..."},
		"a lone node":                           {healthy(1, 1, 1), "L"},
		"one copy":                              {healthy(3, 3, 2), ".L."},
		"one copy, on a node that is down":      {healthy(4, 3, 4).withISR().withDown(4), "...L"},
		"one voter":                             {healthy(4, 1, 2, 3, 4), "L..."},
		"two copies":                            {healthy(3, 3, 1, 2), "oo."},
		"two copies, of which one will do":      {healthy(3, 3, 1, 2).withMinimum(1), "..."},
		"three copies, all needed":              {healthy(3, 3, 1, 2, 3).withMinimum(3), "ooo"},
		"a minimum above the factor":            {healthy(3, 3, 1, 2, 3).withMinimum(9), "ooo"},
		"one copy lags":                         {healthy(3, 3, 1, 2, 3).withISR(1, 2), "oo."},
		"two copies lag":                        {healthy(3, 3, 1, 2, 3).withISR(1), "Loo"},
		"two copies lag, and one will do":       {healthy(3, 3, 1, 2, 3).withISR(1).withMinimum(1), "L.."},
		"no copy is in sync":                    {healthy(4, 3, 2, 3, 4).withISR(), ".LLL"},
		"a dead node is still in the ISR":       {healthy(5, 3, 4, 5).withMinimum(1).withDown(5), "...L."},
		"one of three voters is down":           {healthy(6, 3, 4, 5, 6).withDown(3), "LL...."},
		"one of three voters has a new folder":  {healthy(3, 3, 1, 2, 3).withJoiner(3), "LL."},
		"one of five voters is down":            {healthy(5, 5, 1, 2, 3).withDown(5), "....."},
		"two of five voters are away":           {healthy(5, 5, 1, 2, 3).withDown(5).withJoiner(4), "LLL.."},
		"a move does not raise the minimum":     {healthy(4, 3, 1, 2, 3, 4).withISR(1, 2, 3).withAdding(1), "...."},
		"a move's empty newcomer is not a copy": {healthy(4, 3, 1, 4).withISR(1).withAdding(1), "L..."},
		"no controller answers":                 {healthy(4, 3, 1, 2, 3).withoutRoll(), "LLLL"},
	} {
		got := ""
		for _, r := range list(test.view).rows {
			switch {
			case r.Spare && !r.WipeMayLoseData && len(r.NeededFor) == 0:
				got += "."
			case r.Spare || len(r.NeededFor) == 0:
				got += "?"
			case r.WipeMayLoseData:
				got += "L"
			default:
				got += "o"
			}
		}
		if got != test.want {
			t.Errorf("%s: got %s, want %s", name, got, test.want)
		}
	}
}

func TestTheRemarksAndTheVerdictNameTheNodes(t *testing.T) {
	const whole = "the cluster is whole: every voter votes, and every replica is in sync; "
	for name, test := range map[string]struct {
		view view
		want []string
	}{
		"all are spare": {healthy(3, 3, 1, 2, 3), []string{whole + "any one node can be spared"}},
		"none is": {healthy(1, 1, 1), []string{
			"node 1 cannot be spared, and wiping it may lose data: it is the only voter; it has the only copy of orders-0",
			whole + "but no node can be spared",
		}},
		"one is": {healthy(3, 3, 1, 2), []string{
			"node 1 cannot be spared, though wiping it would lose no data: without it orders-0 would be under min.insync.replicas",
			"node 2 cannot be spared, though wiping it would lose no data: without it orders-0 would be under min.insync.replicas",
			whole + "but only node 3 can be spared",
		}},
		"only the one that is down is": {healthy(3, 3, 1, 3).withISR(1).withMinimum(1).withDown(3), []string{
			"node 1 cannot be spared, and wiping it may lose data: without it the voters have no majority; it has the only in-sync copy of orders-0",
			"node 2 cannot be spared, and wiping it may lose data: without it the voters have no majority",
			"the cluster is not whole, so stop or wipe no other node: node 3 is down",
		}},
		"five voters can spare a second": {healthy(5, 5, 1, 2, 3).withDown(5), []string{
			"the cluster is not whole: node 5 is down; of the others, only one of nodes 1, 2, 3 and 4 can be spared",
		}},
	} {
		l := list(test.view)
		if diff := cmp.Diff(test.want, append(l.remarks, l.verdict())); diff != "" {
			t.Errorf("%s:\n%s", name, diff)
		}
	}
}

func TestTheNodesThatHoldTheFeatureLevelBackAreNamed(t *testing.T) {
	type highest = map[int32]feature.Level
	const now, next = feature.Highest, feature.Highest + 1
	for name, test := range map[string]struct {
		levels levels
		want   string
	}{
		"no upgrade has begun":        {levels{0, highest{1: 1, 2: 1, 3: 1}}, ""},
		"the level is the highest":    {levels{now, highest{1: now, 2: now}}, ""},
		"the level is about to rise":  {levels{1, highest{1: 2, 2: 2, 3: 2}}, ""},
		"one is old, and one is down": {levels{1, highest{1: 2, 2: 1}}, "the feature level is held back at 1: upgrade, or lift max.feature.level on, node 2; start node 3"},
		"all are held by the setting": {levels{1, highest{1: 1, 2: 1, 3: 1}}, "the feature level is held back at 1: upgrade, or lift max.feature.level on, nodes 1, 2 and 3"},
	} {
		if got := test.levels.remark(healthy(3, 3, 1).cluster); got != test.want {
			t.Errorf("%s: got %q, want %q", name, got, test.want)
		}
	}
	if later := (levels{now, highest{1: next, 2: now}}); later.heldBackBy(1) || !later.heldBackBy(2) {
		t.Error("a level that only a node knows, and not the command, must count too")
	}
}
