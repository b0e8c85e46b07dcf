package voters_test

import (
	"os"
	"testing"
	"time"

	"quipu/core/base/guard"
	"quipu/invariants"
	"quipu/sim/voters"
	"quipu/sim/world"
)

func play(runbook string, seed uint64, without ...string) (broken *invariants.Violation) {
	w := world.New(seed)
	defer w.Close()
	task := voters.Start(w, runbook, without, func(*guard.Mark) {}, func(v *invariants.Violation) {
		if broken == nil {
			broken = v
		}
	})
	w.RunUntil(func() bool { return broken != nil || task.Done() }, time.Hour)
	if broken == nil && !task.Done() {
		return invariants.Broken(voters.PromiseGoesOn, "the operator has not finished in an hour")
	}
	return broken
}

// Only one seed in twenty has a runbook, so this plays more of them than a short campaign does.
func TestTheRunbooksHold(t *testing.T) {
	seeds := uint64(10)
	if os.Getenv("SOAK") != "" {
		seeds = 400
	}
	for _, runbook := range []string{voters.Grow, voters.Recover} {
		for seed := range seeds {
			if v := play(runbook, seed); v != nil {
				t.Errorf("runbook=%s seed=%d: %v", runbook, seed, v)
			}
		}
	}
}
