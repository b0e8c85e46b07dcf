package sim_test

import (
	"os"
	"testing"

	"quipu/sim"
)

func TestUsersAndACLsHoldThroughFaults(t *testing.T) {
	wanted, counts := 4, map[string]int{}
	if os.Getenv("SOAK") == "1" {
		wanted = 200
	}
	for seed := uint64(1); wanted > 0; seed++ {
		plan := sim.Generate(seed)
		if plan.Settings["sasl.enabled.mechanisms"] == "" {
			continue
		}
		wanted--
		result, err := sim.Run(plan, sim.Options{})
		if err != nil || !result.OK {
			t.Errorf("seed %d: %v %v", seed, err, result.Violation)
		}
		for name, count := range result.Counts {
			counts[name] += count
		}
	}
	for _, name := range []string{"rights_given", "rights_taken_away", "rights_that_worked", "rights_refused"} {
		if t.Log(name, counts[name]); counts[name] == 0 {
			t.Errorf("the seeds have no %s", name)
		}
	}
}
