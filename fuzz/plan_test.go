package fuzz

import (
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"quipu/core/base/guard"
	"quipu/sim"
)

const (
	// fuzzedDuration keeps a run short, since the fuzzer takes ten seconds for a hang.
	fuzzedDuration = sim.Duration(2 * time.Second)
	// maxEdits is how many edits of an input count. Each has editBytes bytes.
	maxEdits  = 32
	editBytes = 4
)

// FuzzPlan lets coverage guide the simulator's faults. An input is a seed, which
// gives a cluster and its clients, and a list of edits that build its faults. A
// small change in the input is so a small change in the plan.
func FuzzPlan(f *testing.F) {
	f.Add(uint64(1), []byte{0, 0, 1, 0, 2, 0, 90, 0, 1, 0, 2, 1})
	f.Add(uint64(2), []byte{0, 0, 3, 2, 0, 0, 4, 0, 3, 1, 9, 0, 4, 0, 1, 1, 5, 1, 40, 0})
	f.Fuzz(func(t *testing.T, seed uint64, edits []byte) {
		plan := sim.Generate(seed)
		plan.Duration, plan.Faults = fuzzedDuration, nil
		for edit := range slices.Chunk(edits[:min(len(edits)/editBytes, maxEdits)*editBytes], editBytes) {
			editPlan(plan, edit[0], int(edit[1]), int(edit[2]), int(edit[3]))
		}
		result, err := sim.Run(plan, sim.Options{})
		if err != nil {
			t.Fatal(err)
		}
		if !result.OK {
			t.Fatalf("%v\nSave this, and run quipu sim --plan FILE --shrink:\n\n%s", result.Violation, planText(t, &sim.File{Plan: plan}))
		}
	})
}

// editPlan adds a fault or changes one, unless the plan would then be unsound.
func editPlan(plan *sim.Plan, how byte, which, a, b int) {
	all := faultsIn(plan.Faults)
	if how%8 == 0 || len(all) == 0 {
		if f, ok := borrowFault(plan, a, b); ok {
			f.After = fuzzedDuration * sim.Duration(which) / 256
			plan.Faults = append(plan.Faults, f)
		}
		return
	}
	f := all[which%len(all)]
	before, wait := *f, sim.Duration(a*a*30+b)*sim.Duration(time.Microsecond)
	switch how % 8 {
	case 1:
		if next, ok := borrowFault(plan, a, b); ok {
			f.Then = append(f.Then, next)
		}
	case 2:
		f.After = wait
	case 3:
		f.Mark = guard.Marks()[(a+b<<8)%len(guard.Marks())].Name
	case 4:
		roles := []sim.Role{sim.Leader, sim.Follower, sim.Outsider, sim.Controller, sim.Same, sim.AnyNode}
		if f.Target = roles[a%len(roles)]; f.Other != "" {
			f.Other = roles[b%len(roles)]
		}
	case 5:
		f.For = wait
	case 6:
		f.Delay = wait / 100
	case 7:
		f.Partition, f.Pick = a, b
	}
	if plan.Check() != nil {
		*f = before
	}
}

// borrowFault takes one fault from a generated plan, so that its kind and amount go together.
func borrowFault(plan *sim.Plan, donor, which int) (sim.Fault, bool) {
	all := faultsIn(sim.Generate(uint64(donor)).Faults)
	if len(all) == 0 {
		return sim.Fault{}, false
	}
	f, alone := *all[which%len(all)], *plan
	f.After, f.For, f.Then = f.After%(fuzzedDuration/4), min(f.For, fuzzedDuration), nil
	alone.Faults = []sim.Fault{f}
	return f, alone.Check() == nil
}

func faultsIn(faults []sim.Fault) (all []*sim.Fault) {
	for i := range faults {
		all = append(append(all, &faults[i]), faultsIn(faults[i].Then)...)
	}
	return all
}

// FuzzPlanText holds that any file is refused or read, and that what was read
// means the same when it is written and read again.
func FuzzPlanText(f *testing.F) {
	for seed := range uint64(4) {
		f.Add(planText(f, &sim.File{About: "A plan.", Plan: sim.Generate(seed)}))
	}
	f.Fuzz(func(t *testing.T, text string) {
		kept, err := sim.ReadFile(strings.NewReader(text))
		if err != nil {
			return
		}
		written := planText(t, kept)
		again, err := sim.ReadFile(strings.NewReader(written))
		if err != nil {
			t.Fatalf("%v in:\n%s", err, written)
		}
		if diff := cmp.Diff(written, planText(t, again)); diff != "" {
			t.Error(diff)
		}
	})
}

func planText(t testing.TB, kept *sim.File) string {
	var text strings.Builder
	if err := kept.Write(&text); err != nil {
		t.Fatal(err)
	}
	return text.String()
}
