package sim_test

import (
	"bytes"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"go.uber.org/goleak"

	"quipu/sim"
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

func run(t *testing.T, plan *sim.Plan, options sim.Options) sim.Result {
	t.Helper()
	result, err := sim.Run(plan, options)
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
		watched := run(t, sim.Generate(seed), sim.Options{Trace: func(world.TraceEntry) { lines++ }})
		if diff := cmp.Diff(watched, run(t, sim.Generate(seed), sim.Options{})); diff != "" || lines == 0 {
			t.Errorf("seed %d, with a story of %d lines:\n%s", seed, lines, diff)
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

func saved(t *testing.T, plan *sim.Plan) string {
	var file bytes.Buffer
	if err := (&sim.File{Plan: plan}).Write(&file); err != nil {
		t.Fatal(err)
	}
	return file.String()
}

// flattened is a plan as JSON. On the plan itself, cmp takes twice as long for each
// fault in a chain of them.
func flattened(t *testing.T, plan *sim.Plan) string {
	text, err := json.Marshal(plan)
	if err != nil {
		t.Fatal(err)
	}
	return strings.NewReplacer("[]", "null", "{}", "null").Replace(string(text))
}

func TestEveryGeneratedPlanIsSoundAndSurvivesItsFile(t *testing.T) {
	kinds := map[sim.Kind]bool{}
	for seed := range uint64(300) {
		plan := sim.Generate(seed)
		kept, err := sim.ReadFile(strings.NewReader("\ufeff" + strings.ReplaceAll(saved(t, plan), "\n", "\r\n")))
		if err != nil {
			t.Fatalf("seed %d: %v", seed, err)
		}
		if diff := cmp.Diff(flattened(t, plan), flattened(t, kept.Plan)); diff != "" {
			t.Fatalf("seed %d:\n%s", seed, diff)
		}
		for faults := plan.Faults; len(faults) > 0; faults = slices.Concat(faults[1:], faults[0].Then) {
			kinds[faults[0].Kind] = true
		}
	}
	if len(kinds) != len(sim.Kinds()) {
		t.Errorf("of %d kinds of fault, the plans have only %v", len(sim.Kinds()), kinds)
	}
}

func TestAWrongPlanIsRefusedWithItsCause(t *testing.T) {
	with := func(edit func(*sim.Plan)) string {
		plan := sim.Generate(1)
		edit(plan)
		return saved(t, plan)
	}
	fault := func(f sim.Fault) string {
		return with(func(p *sim.Plan) { p.Faults = []sim.Fault{{Kind: sim.Crash, Target: sim.Leader, Then: []sim.Fault{f}}} })
	}
	for cause, text := range map[string]string{
		"not 99":          with(func(p *sim.Plan) { p.Nodes = 99 }),
		"voters, not 2":   with(func(p *sim.Plan) { p.Voters = 2 }),
		"above zero":      with(func(p *sim.Plan) { p.Hardware.Turn = 0 }),
		"num.partitions":  with(func(p *sim.Plan) { p.Settings["num.partition"] = "1" }),
		`"flood"`:         fault(sim.Fault{Kind: "flood"}),
		`"n9"`:            fault(sim.Fault{Kind: sim.Crash, Target: "n9"}),
		"strike a client": fault(sim.Fault{Kind: sim.Crash, Target: sim.Client}),
		"other end":       fault(sim.Fault{Kind: sim.Cut, Target: sim.Leader}),
		"negative":        fault(sim.Fault{Kind: sim.Crash, Target: sim.Leader, Pick: -1}),
		"no mark":         fault(sim.Fault{Kind: sim.Crash, Target: sim.Leader, Mark: "high noon"}),
	} {
		if _, err := sim.ReadFile(strings.NewReader(text)); err == nil || !strings.Contains(err.Error(), cause) {
			t.Errorf("want an error about %s, got %v", cause, err)
		}
	}
}
