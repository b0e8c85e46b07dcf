package sim_test

import (
	"os"
	"testing"

	"quipu/invariants/access"
	"quipu/sim"
)

// securedPlans gives the first plans whose nodes authenticate.
func securedPlans(count int) (plans []*sim.Plan) {
	for seed := uint64(1); len(plans) < count; seed++ {
		if plan := sim.Generate(seed); plan.Settings["sasl.enabled.mechanisms"] != "" {
			plans = append(plans, plan)
		}
	}
	return plans
}

func TestUsersAndACLsHoldThroughFaults(t *testing.T) {
	wanted, counts := 4, map[string]int{}
	if os.Getenv("SOAK") == "1" {
		wanted = 200
	}
	for _, plan := range securedPlans(wanted) {
		result, err := sim.Run(plan, sim.Options{})
		if err != nil || !result.OK {
			t.Errorf("seed %d: %v %v", plan.Seed, err, result.Violation)
		}
		for name, count := range result.Counts {
			counts[name] += count
		}
	}
	for _, name := range []string{"rights_given", "rights_taken_away", "rights_that_worked", "rights_that_worked_by_certificate", "rights_refused"} {
		if t.Log(name, counts[name]); counts[name] == 0 {
			t.Errorf("the seeds have no %s", name)
		}
	}
}

func TestANodeThatIgnoresACLsIsCaught(t *testing.T) {
	plan := securedPlans(1)[0]
	plan.Settings["super.users"] = "User:guest-of-warden-1"
	if result, err := sim.Run(plan, sim.Options{}); err != nil || result.OK || result.Violation.Promise != access.PromiseAccess {
		t.Errorf("got %v, %v", result.Violation, err)
	}
}
