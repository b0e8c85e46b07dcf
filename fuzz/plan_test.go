package fuzz

import (
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"quipu/core/base/guard"
	"quipu/sim"
	"quipu/sim/plan"
)

const (
	// fuzzedDuration keeps a run short, since the fuzzer takes ten seconds for a hang.
	fuzzedDuration = plan.Duration(2 * time.Second)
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
		p := plan.Generate(seed)
		p.Duration, p.Faults = fuzzedDuration, nil
		for edit := range slices.Chunk(edits[:min(len(edits)/editBytes, maxEdits)*editBytes], editBytes) {
			editPlan(p, edit[0], int(edit[1]), int(edit[2]), int(edit[3]))
		}
		result, err := sim.Run(p, sim.Options{})
		if err != nil {
			t.Fatal(err)
		}
		if !result.OK {
			t.Fatalf("%v\nSave this, and run quipu sim --plan FILE --shrink:\n\n%s", result.Violation, planText(t, &plan.File{Plan: p}))
		}
	})
}

// editPlan adds a fault or changes one, unless the plan would then be unsound.
func editPlan(p *plan.Plan, how byte, which, a, b int) {
	all := plan.FlattenFaults(p.Faults)
	if how%8 == 0 || len(all) == 0 {
		if f, ok := borrowFault(p, a, b); ok {
			f.After = fuzzedDuration * plan.Duration(which) / 256
			p.Faults = append(p.Faults, f)
		}
		return
	}
	f := all[which%len(all)]
	before, wait := *f, plan.Duration(a*a*30+b)*plan.Duration(time.Microsecond)
	switch how % 8 {
	case 1:
		if next, ok := borrowFault(p, a, b); ok {
			f.Then = append(f.Then, next)
		}
	case 2:
		f.After = wait
	case 3:
		f.Mark = guard.Marks()[(a+b<<8)%len(guard.Marks())].Name
	case 4:
		roles := []plan.Role{plan.Leader, plan.Follower, plan.Outsider, plan.Controller, plan.Same, plan.AnyNode}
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
	if p.Check() != nil {
		*f = before
	}
}

// borrowFault takes one fault from a generated plan, so that its kind and amount go together.
func borrowFault(p *plan.Plan, donor, which int) (plan.Fault, bool) {
	all := plan.FlattenFaults(plan.Generate(uint64(donor)).Faults)
	if len(all) == 0 {
		return plan.Fault{}, false
	}
	f, alone := *all[which%len(all)], *p
	f.After, f.For, f.Then = f.After%(fuzzedDuration/4), min(f.For, fuzzedDuration), nil
	alone.Faults = []plan.Fault{f}
	return f, alone.Check() == nil
}

// FuzzPlanText holds that any file is refused or read, and that what was read
// means the same when it is written and read again.
func FuzzPlanText(f *testing.F) {
	for seed := range uint64(4) {
		f.Add(planText(f, &plan.File{About: "A plan.", Plan: plan.Generate(seed)}))
	}
	f.Fuzz(func(t *testing.T, text string) {
		kept, err := plan.ReadFile(strings.NewReader(text))
		if err != nil {
			return
		}
		written := planText(t, kept)
		again, err := plan.ReadFile(strings.NewReader(written))
		if err != nil {
			t.Fatalf("%v in:\n%s", err, written)
		}
		if diff := cmp.Diff(written, planText(t, again)); diff != "" {
			t.Error(diff)
		}
	})
}

func planText(t testing.TB, kept *plan.File) string {
	var text strings.Builder
	if err := kept.Write(&text); err != nil {
		t.Fatal(err)
	}
	return text.String()
}
