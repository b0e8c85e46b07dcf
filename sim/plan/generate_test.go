package plan_test

import (
	"bytes"
	"encoding/json"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"quipu/sim/plan"
)

func saved(t *testing.T, p *plan.Plan) string {
	var text bytes.Buffer
	if err := (&plan.File{Plan: p}).Write(&text); err != nil {
		t.Fatal(err)
	}
	return text.String()
}

// flattened is a plan as JSON. On the plan itself, cmp takes twice as long for each
// fault in a chain of them.
func flattened(t *testing.T, p *plan.Plan) string {
	text, err := json.Marshal(p)
	if err != nil {
		t.Fatal(err)
	}
	return strings.NewReplacer("[]", "null", "{}", "null").Replace(string(text))
}

func TestEveryGeneratedPlanIsSoundAndSurvivesItsFile(t *testing.T) {
	kinds := map[plan.Kind]bool{}
	for seed := range uint64(300) {
		p := plan.Generate(seed)
		file, err := plan.ReadFile(strings.NewReader("\ufeff" + strings.ReplaceAll(saved(t, p), "\n", "\r\n")))
		if err != nil {
			t.Fatalf("seed %d: %v", seed, err)
		}
		if diff := cmp.Diff(flattened(t, p), flattened(t, file.Plan)); diff != "" {
			t.Fatalf("seed %d:\n%s", seed, diff)
		}
		for faults := p.Faults; len(faults) > 0; faults = slices.Concat(faults[1:], faults[0].Then) {
			kinds[faults[0].Kind] = true
		}
	}
	if len(kinds) != len(plan.Kinds()) {
		t.Errorf("of %d kinds of fault, the plans have only %v", len(plan.Kinds()), kinds)
	}
}

func TestAWrongPlanIsRefusedWithItsCause(t *testing.T) {
	with := func(edit func(*plan.Plan)) string {
		p := plan.Generate(1)
		edit(p)
		return saved(t, p)
	}
	fault := func(f plan.Fault) string {
		return with(func(p *plan.Plan) {
			p.Faults = []plan.Fault{{Kind: plan.Crash, Target: plan.Leader, Then: []plan.Fault{f}}}
		})
	}
	for cause, text := range map[string]string{
		"not 99":          with(func(p *plan.Plan) { p.Nodes = 99 }),
		"voters, not 2":   with(func(p *plan.Plan) { p.Voters = 2 }),
		"above zero":      with(func(p *plan.Plan) { p.Hardware.Turn = 0 }),
		"num.partitions":  with(func(p *plan.Plan) { p.Settings["num.partition"] = "1" }),
		`"flood"`:         fault(plan.Fault{Kind: "flood"}),
		`"n9"`:            fault(plan.Fault{Kind: plan.Crash, Target: "n9"}),
		"strike a client": fault(plan.Fault{Kind: plan.Crash, Target: plan.Client}),
		"other end":       fault(plan.Fault{Kind: plan.Cut, Target: plan.Leader}),
		"negative":        fault(plan.Fault{Kind: plan.Crash, Target: plan.Leader, Pick: -1}),
		"no mark":         fault(plan.Fault{Kind: plan.Crash, Target: plan.Leader, Mark: "high noon"}),
	} {
		if _, err := plan.ReadFile(strings.NewReader(text)); err == nil || !strings.Contains(err.Error(), cause) {
			t.Errorf("want an error about %s, got %v", cause, err)
		}
	}
}
