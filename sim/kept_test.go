package sim_test

import (
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"quipu/sim"
	"quipu/sim/plan"
)

var update = flag.Bool("update", false, "write into each kept plan the seed with which it now shows what it is kept for")

const (
	// reseedings is how many seeds a kept plan is tried with. Any change to a broker
	// shifts the timing of a run, so no one seed can be counted on for long.
	reseedings = 200
	// soakShowings is how many runs of each must show its situation under SOAK=1.
	soakShowings = 20
)

var clusterSeed = regexp.MustCompile(`(?m)^(cluster\b.*\bseed=)[0-9]+`)

func TestKeptPlansStillShowWhatTheyAreKeptFor(t *testing.T) {
	paths, _ := filepath.Glob("testdata/*.plan")
	if len(paths) == 0 {
		t.Fatal("there are no kept plans")
	}
	for _, path := range paths {
		t.Run(filepath.Base(path), func(t *testing.T) {
			t.Parallel()
			text, err := os.ReadFile(path)
			if err != nil {
				t.Fatal(err)
			}
			kept := readPlan(t, string(text))
			if kept.About == "" || len(kept.Reaches)+len(kept.Without) == 0 {
				t.Fatal(`a kept plan needs an "about" line, and a "reaches" or "without" line that can go stale`)
			}
			stored := kept.Plan.Seed
			if err := findShowing(t, kept, reseedings); err != nil {
				t.Fatal(err)
			}
			if kept.Plan.Seed != stored && *update {
				if err := os.WriteFile(path, clusterSeed.ReplaceAll(text, fmt.Append(nil, "${1}", kept.Plan.Seed)), 0o600); err != nil {
					t.Fatal(err)
				}
			} else if kept.Plan.Seed != stored {
				t.Logf("it took %d seeds; -update saves that search", kept.Plan.Seed-stored+1)
			}
			for i := 1; i < soakShowings && os.Getenv("SOAK") != "" && !*update; i++ {
				kept.Plan.Seed++
				if err := findShowing(t, kept, 5*reseedings); err != nil {
					t.Fatal(err)
				}
			}
		})
	}
}

// findShowing moves a plan's seed on until, without its safeguards, it breaks its
// promise, and with them it reaches its marks. No run with all safeguards may fail.
func findShowing(t *testing.T, kept *plan.File, seeds int) error {
	why := ""
	for range seeds {
		why = fmt.Sprintf("does not break %q without %v", kept.Breaks, kept.Without)
		if len(kept.Without) == 0 || breaks(t, kept) {
			on := run(t, kept.Plan, sim.Options{})
			if !on.OK {
				return fmt.Errorf("with seed=%d: %w", kept.Plan.Seed, on.Violation)
			}
			if len(kept.MissedMarks(on.Marks)) == 0 {
				return nil
			}
			why = fmt.Sprintf("does not reach %q", kept.MissedMarks(on.Marks))
		}
		kept.Plan.Seed++
	}
	return fmt.Errorf("none of %d runs shows what the plan is kept for; the last %s", seeds, why)
}

func breaks(t *testing.T, kept *plan.File) bool {
	off := run(t, kept.Plan, sim.Options{Without: kept.Without})
	return !off.OK && off.Violation.Promise == kept.Breaks
}

func TestAKeptPlanThatHasGoneStaleFails(t *testing.T) {
	const quiet = "cluster seed=1 nodes=1 voters=1 duration=100ms\ntopic topic-1 partitions=1 replicas=1\n"
	for line, cause := range map[string]string{
		"reaches replica: a leader proposes a larger ISR":         "does not reach",
		"without maximal-isr\nbreaks a partition is linearizable": "does not break",
	} {
		if err := findShowing(t, readPlan(t, quiet+line), 2); err == nil || !strings.Contains(err.Error(), cause) {
			t.Errorf("%s: got %v, want an error that it %s", line, err, cause)
		}
	}
}

func TestThePlanInTheManualShowsWhatItSays(t *testing.T) {
	manual, err := os.ReadFile("../docs/debugging.md")
	if err != nil {
		t.Fatal(err)
	}
	_, text, _ := strings.Cut(string(manual), "```plan\n")
	text, _, _ = strings.Cut(text, "```")
	if err := findShowing(t, readPlan(t, text), 10); err != nil {
		t.Error(err)
	}
}
