package sim_test

import (
	"os"
	"testing"

	"quipu/invariants/access"
	"quipu/sim"
	"quipu/sim/plan"
)

// securedPlans gives the first plans whose nodes authenticate.
func securedPlans(count int) (plans []*plan.Plan) {
	for seed := uint64(1); len(plans) < count; seed++ {
		if p := plan.Generate(seed); p.Settings["sasl.enabled.mechanisms"] != "" {
			plans = append(plans, p)
		}
	}
	return plans
}

func TestUsersAndACLsHoldThroughFaults(t *testing.T) {
	wanted, counts := 4, map[string]int{}
	if os.Getenv("SOAK") == "1" {
		wanted = 200
	}
	for _, p := range securedPlans(wanted) {
		result, err := sim.Run(p, sim.Options{})
		if err != nil || !result.OK {
			t.Errorf("seed %d: %v %v", p.Seed, err, result.Violation)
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
	p := securedPlans(1)[0]
	p.Settings["super.users"] = "User:guest-of-warden-1"
	if result, err := sim.Run(p, sim.Options{}); err != nil || result.OK || result.Violation.Promise != access.PromiseAccess {
		t.Errorf("got %v, %v", result.Violation, err)
	}
}

func TestSessionsEndWithTheirTokensThroughFaults(t *testing.T) {
	wanted, counts := 2, map[string]int{}
	if os.Getenv("SOAK") == "1" {
		wanted = 100
	}
	for _, p := range securedPlans(10 * wanted) {
		if wanted == 0 || p.Settings["sasl.oauthbearer.expected.issuer"] == "" {
			continue
		}
		wanted, p.Conformance = wanted-1, "sessions"
		result, err := sim.Run(p, sim.Options{})
		if err != nil || !result.OK {
			t.Errorf("seed %d: %v %v", p.Seed, err, result.Violation)
		}
		for name, count := range result.Counts {
			counts[name] += count
		}
	}
	for _, name := range []string{"requests_in_a_session", "requests_refused_after_a_session", "reauthentications", "tokens_refused"} {
		if t.Log(name, counts[name]); counts[name] == 0 {
			t.Errorf("the seeds have no %s", name)
		}
	}
}
