package sim_test

import (
	"slices"
	"testing"

	"github.com/twmb/franz-go/pkg/kmsg"

	"quipu/core"
	"quipu/sim"
	"quipu/sim/plan"
	"quipu/sim/workload"
)

// An API that is added to core/apis.go fails this test until a client of the simulator sends it, and a checker judges the answer.
func TestEveryServedAPIIsJudged(t *testing.T) {
	t.Parallel()
	const seeds = 300
	var unjudged []kmsg.Key
	for _, api := range core.APIs() {
		unjudged = append(unjudged, api.Key)
	}
	for seed := uint64(1); seed <= seeds && len(unjudged) > 0; seed++ {
		result, err := sim.Run(plan.Generate(seed), sim.Options{})
		if err != nil {
			t.Fatal(err)
		}
		unjudged = slices.DeleteFunc(unjudged, func(api kmsg.Key) bool { return result.Counts[workload.JudgedCount(api)] > 0 })
	}
	for _, api := range unjudged {
		t.Errorf("%s is served, but seeds 1-%d judge none of its answers: see sim/workload/judged.go", api.Name(), seeds)
	}
}
