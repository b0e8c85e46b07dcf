package sim_test

import (
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"

	"quipu/sim"
	"quipu/sim/plan"
)

// A node's id decides nothing but its place in the order. So code that takes 0 for "no node" shows as a
// difference between two runs, even where it breaks no promise, and also if it is a checker that then looks away.
func TestARunIsTheSameIfItsFirstNodeHasTheIDZero(t *testing.T) {
	t.Parallel()
	for _, seed := range []uint64{1, 2, 3, 4, 206, 223} { // the last two strike a leader before there is any
		var results [2]sim.Result
		for i := range results {
			p := plan.Generate(seed)
			p.NodeZero, p.Conformance = i == 0, ""
			results[i] = run(t, p, sim.Options{})
		}
		if diff := cmp.Diff(results[1], results[0], cmpopts.IgnoreFields(sim.Result{}, "TraceHash", "Losses")); diff != "" || !results[0].OK {
			t.Errorf("seed %d: %v (-node 1 +node 0)\n%s", seed, results[0].Violation, diff)
		}
	}
}
