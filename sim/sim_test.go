package sim_test

import (
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"go.uber.org/goleak"

	"quipu/sim"
	"quipu/sim/plan"
	"quipu/sim/world"
)

// hashesVariable makes the test binary print the hashes of some seeds and exit.
const hashesVariable = "SIM_TEST_PRINT_HASHES"

func TestMain(m *testing.M) {
	if os.Getenv(hashesVariable) != "" {
		fmt.Print(hashes())
		return
	}
	goleak.VerifyTestMain(m)
}

func hashes() string {
	var lines []string
	for result, err := range sim.Campaign(1, 6, nil) {
		lines = append(lines, fmt.Sprintln(result.Seed, result.TraceHash, result.Events, err))
	}
	slices.Sort(lines)
	return strings.Join(lines, "")
}

func run(t *testing.T, p *plan.Plan, options sim.Options) sim.Result {
	t.Helper()
	result, err := sim.Run(p, options)
	if err != nil {
		t.Fatal(err)
	}
	return result
}

func TestSeedsHoldUnderRealTrafficAndFaults(t *testing.T) {
	const seeds = 30
	var acked []int
	faulty := 0
	for result, err := range sim.Campaign(1, seeds, nil) {
		if err != nil || !result.OK {
			t.Fatalf("seed %d: %v %v", result.Seed, err, result.Violation)
		}
		acked = append(acked, result.RecordsAcked)
		faulty += min(len(result.Faults), 1)
	}
	if slices.Sort(acked); acked[seeds/2] < 200 || faulty*5 < seeds*4 {
		t.Errorf("%d of %d seeds had faults, and they acknowledged %v records", faulty, seeds, acked)
	}
}

func TestASeedGivesOneRunWhetherOrNotItIsWatched(t *testing.T) {
	for seed := uint64(101); seed <= 106; seed++ {
		lines := 0
		watched := run(t, plan.Generate(seed), sim.Options{Trace: func(world.TraceEntry) { lines++ }})
		if diff := cmp.Diff(watched, run(t, plan.Generate(seed), sim.Options{})); diff != "" || lines == 0 {
			t.Errorf("seed %d, with a trace of %d lines:\n%s", seed, lines, diff)
		}
	}
}

func TestASeedGivesOneHashInAnyProcessOnAnyNumberOfCores(t *testing.T) {
	want := hashes()
	for _, cores := range []string{"1", "8"} {
		child := exec.Command(os.Args[0])
		child.Env = append(os.Environ(), hashesVariable+"=1", "GOMAXPROCS="+cores)
		got, err := child.Output()
		if diff := cmp.Diff(want, string(got)); err != nil || diff != "" {
			t.Errorf("on %s cores: %v\n%s", cores, err, diff)
		}
	}
}

func TestRecordingDoesNotChangeARun(t *testing.T) {
	p := plan.Generate(7)
	recorded, timeline, err := sim.Record(p, sim.Options{})
	if err != nil {
		t.Fatal(err)
	}
	if diff := cmp.Diff(run(t, p, sim.Options{}), recorded); diff != "" || len(timeline.Nodes) != p.Nodes {
		t.Errorf("with %d lanes for %d nodes:\n%s", len(timeline.Nodes), p.Nodes, diff)
	}
}

func readPlan(t *testing.T, text string) *plan.File {
	t.Helper()
	file, err := plan.ReadFile(strings.NewReader(text))
	if err != nil {
		t.Fatal(err)
	}
	return file
}
