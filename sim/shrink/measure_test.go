package shrink_test

import (
	"flag"
	"slices"
	"testing"

	"quipu/sim"
	"quipu/sim/plan"
	"quipu/sim/shrink"
)

var (
	shrinkSeeds = flag.Uint64("shrink.seeds", 0, "measure shrinking, on each safeguard's first violation within this many seeds")
	shrinkRuns  = flag.Int("shrink.runs", shrink.DefaultRuns, "give each measured search this many runs")
)

func TestTheMedianShrunkPlanHasAtMostFiveFaults(t *testing.T) {
	if *shrinkSeeds == 0 {
		t.Skip("it takes minutes: see docs/debugging.md")
	}
	var before, after []int
	for _, s := range sim.Safeguards() {
		t.Run(s.Name, func(t *testing.T) {
			found, err := s.Search(1, *shrinkSeeds)
			if err != nil {
				t.Fatal(err)
			}
			if found == nil {
				t.Skipf("none of %d seeds shows it", *shrinkSeeds)
			}
			p := plan.Generate(found.Seed)
			shrunk := minimize(t.Context(), t, p, shrink.Options{Without: s.Without(), Runs: *shrinkRuns})
			before, after = append(before, p.Size().Faults), append(after, shrunk.Plan.Size().Faults)
			t.Logf("seed %d, %d runs: %+v -> %+v", found.Seed, shrunk.Runs, p.Size(), shrunk.Plan.Size())
		})
	}
	if len(after) == 0 {
		t.Fatal("no seed shows any safeguard")
	}
	slices.Sort(before)
	slices.Sort(after)
	t.Logf("faults before: %v\nand after: %v", before, after)
	if median := after[len(after)/2]; median > 5 {
		t.Errorf("the median shrunk plan has %d faults", median)
	}
}
