package sim_test

import (
	"testing"

	"quipu/sim"
	"quipu/sim/plan"
)

func TestEachSafeguardsSeedBreaksAPromiseOnlyWithoutIt(t *testing.T) {
	all := sim.Safeguards()
	if len(all) != 71 {
		t.Errorf("there are %d safeguards", len(all))
	}
	for _, s := range all {
		t.Run(s.Name, func(t *testing.T) {
			t.Parallel()
			if s.Rule == "" || s.Source == "" {
				t.Errorf("it is not described: %+v", s)
			}
			off := run(t, plan.Generate(s.Seed), sim.Options{Without: s.Without()})
			if off.OK || off.Violation.Promise == sim.PromiseNoPanic {
				t.Fatalf("seed %d gives %v. If a change has moved the seeds, run: make sim-seeds", s.Seed, off.Violation)
			}
			clean := [][]string{nil}
			if s.With != nil {
				clean = append(clean, []string{*s.With})
			}
			for _, without := range clean {
				if on := run(t, plan.Generate(s.Seed), sim.Options{Without: without}); !on.OK {
					t.Errorf("seed %d without only %v: %v", s.Seed, without, on.Violation)
				}
			}
		})
	}
}

func TestASearchGivesTheFirstSeedThatShowsASafeguard(t *testing.T) {
	s := sim.Safeguards()[0]
	first, err := s.Search(1, s.Seed)
	if err != nil || first == nil || first.OK {
		t.Fatalf("got %+v, %v", first, err)
	}
	if earlier, err := s.Search(1, first.Seed-1); earlier != nil || err != nil {
		t.Errorf("before seed %d there is %+v, %v", first.Seed, earlier, err)
	}
}
