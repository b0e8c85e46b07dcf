package plan_test

import (
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"quipu/sim/plan"
)

const smallCluster = "cluster seed=1 nodes=3 voters=3 duration=2s\n"

func readPlan(t *testing.T, text string) *plan.File {
	t.Helper()
	file, err := plan.ReadFile(strings.NewReader(text))
	if err != nil {
		t.Fatal(err)
	}
	return file
}

func TestFaultsAreSentencesThatNestByIndentation(t *testing.T) {
	file := readPlan(t, smallCluster+`
		about A "quote, and a # are
		about plain text here.
		# A comment.
		at 2s, on "replica: a leader proposes a larger ISR", wait 1ms: stall same to controller for 900ms
			then after 5ms: power_loss outsider, pick=2   # Another.
				then: crash n2
			then: pause all for 1s
		at 0s stop leader`)
	ms := plan.Duration(time.Millisecond)
	want := []plan.Fault{{
		Kind: plan.Stall, After: 2000 * ms, Mark: "replica: a leader proposes a larger ISR", Delay: ms,
		Target: plan.Same, Other: plan.Controller, For: 900 * ms,
		Then: []plan.Fault{
			{Kind: plan.PowerLoss, After: 5 * ms, Target: plan.Outsider, Pick: 2, Then: []plan.Fault{{Kind: plan.Crash, Target: "n2"}}},
			{Kind: plan.Pause, Target: plan.AllNodes, For: 1000 * ms},
		},
	}, {Kind: plan.Stop, Target: plan.Leader}}
	if diff := cmp.Diff(want, file.Plan.Faults); diff != "" {
		t.Error(diff)
	}
	if want := `A "quote, and a # are plain text here.`; file.About != want {
		t.Errorf("it is about %q, not %q", file.About, want)
	}
}

func TestAWrongLineIsRefusedWithItsNumberAndCause(t *testing.T) {
	for line, cause := range map[string]string{
		"{":                               "a line starts with",
		"cluster nodes=1":                 `one "cluster" line`,
		"hardware knots=3":                `"knots" is not one of latency`,
		"hardware disk=-1s":               "not a time",
		"hardware window=wide":            "not a whole number",
		"topic partitions=1":              "name comes first",
		"topic t churned=yes":             "neither true nor false",
		"set a=1 a=2":                     "given twice",
		"set a":                           "name=value",
		`set a="1`:                        "not closed",
		"then: crash leader":              "first fault",
		"at 1s":                           "a kind and a target",
		"at noon: crash leader":           "not a time",
		"at 1s: flood leader":             `"flood"`,
		"at 1s: crash n4":                 `"n4"`,
		"at 1s: crash leader for":         "name=value",
		"set num.partition=1":             "num.partitions",
		"hardware turn=0s":                "above zero",
		"topic t partitions=1 replicas=4": "more replicas",
		"topic t partitions=2000000000 replicas=1": "at most",
		"client juggler-1 topics=t":                "no kind",
		"without luck":                             "luck",
		"reaches high noon":                        "no mark",
		"# " + strings.Repeat("x", 1<<15):          "at most",
	} {
		_, err := plan.ReadFile(strings.NewReader(smallCluster + line))
		if err == nil || !strings.HasPrefix(err.Error(), "line 2: ") || !strings.Contains(err.Error(), cause) {
			t.Errorf("%.40s: want an error in line 2 about %s, got %v", line, cause, err)
		}
	}
	if _, err := plan.ReadFile(strings.NewReader("")); err == nil || !strings.Contains(err.Error(), `no "cluster" line`) {
		t.Errorf("an empty file gives %v", err)
	}
}
