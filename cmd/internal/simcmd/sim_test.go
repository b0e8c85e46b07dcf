package simcmd_test

import (
	"encoding/json"
	"maps"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"quipu/cmd/internal/exit"
	"quipu/cmd/internal/simcmd"
	"quipu/core/base/guard"
)

// sim runs the command, checks its status, and gives all that it printed.
func sim(t *testing.T, status int, args ...string) string {
	t.Helper()
	var out strings.Builder
	command := simcmd.New()
	command.SilenceErrors, command.SilenceUsage = true, true
	command.SetOut(&out)
	command.SetErr(&out)
	command.SetArgs(args)
	if got := exit.Report(&out, "quipu sim", command.Execute()); got != status {
		t.Fatalf("%v exits with %d, want %d:\n%s", args, got, status, &out)
	}
	return out.String()
}

func mentions(t *testing.T, text string, words ...string) {
	t.Helper()
	for _, word := range words {
		if !strings.Contains(text, word) {
			t.Errorf("%q is missing from:\n%s", word, text)
		}
	}
}

func TestOneSeedTellsWhatHappenedAndWhatWasChecked(t *testing.T) {
	mentions(t, sim(t, 0, "--seed", "1", "--trace"),
		"n1         starts", "everything is healed", "ISR", "watermark", "acknowledged", "linearizability", "trace hash", "All checks hold.")
}

func TestARangeCountsMarks(t *testing.T) {
	mentions(t, sim(t, 0, "--seeds", "1-3"), "3  replica: a replica starts to lead", "Never reached:", "3 seeds in")
}

func TestJSONHasOneLineForEachSeed(t *testing.T) {
	seeds := map[any]bool{}
	for line := range strings.Lines(sim(t, 0, "--seeds", "4-6", "--json")) {
		var fields map[string]any
		if err := json.Unmarshal([]byte(line), &fields); err != nil {
			t.Fatal(err)
		}
		seeds[fields["seed"]] = true
		mentions(t, line, `"ok":true`, `"violation":null`, `"trace_hash":"`, `"events":`, `"simulated_seconds":`, `"records_acked":`, `"faults":{`)
	}
	if diff := cmp.Diff(map[any]bool{4.0: true, 5.0: true, 6.0: true}, seeds); diff != "" {
		t.Error(diff)
	}
}

func TestAViolationComesWithACommandThatReplaysItAndCanBeSaved(t *testing.T) {
	report := sim(t, 1, "--seeds", "1-20", "--without", "maximal-isr")
	found := regexp.MustCompile(`(?m)^(VIOLATION .*)\n.*\nReplay it: quipu sim (.*)$`).FindStringSubmatch(report)
	if found == nil {
		t.Fatalf("no violation in:\n%s", report)
	}
	file := filepath.Join(t.TempDir(), "a bug.plan")
	mentions(t, sim(t, 1, append(strings.Fields(found[2]), "--save-plan", file)...), found[1])
	mentions(t, sim(t, 1, "--plan", file, "--without", "maximal-isr"), found[1], "--plan '"+file+"'")
	sim(t, 0, "--plan", file)
}

func TestACampaignEndsWithItsTimeAndRerunsSomeSeeds(t *testing.T) {
	mentions(t, sim(t, 0, "--seed", "50", "--duration", "1ns"), "1 seed in", "50-50, of which 1 ran twice", " a second)")
}

func TestSafeguardsAreListedWithSeedsThatShowThem(t *testing.T) {
	var all []map[string]any
	if err := json.Unmarshal([]byte(sim(t, 0, "safeguards", "--json")), &all); err != nil {
		t.Fatal(err)
	}
	for _, s := range all {
		if diff := cmp.Diff([]string{"name", "rule", "seed", "source", "with"}, slices.Sorted(maps.Keys(s))); diff != "" {
			t.Fatal(diff)
		}
	}
	replay := regexp.MustCompile(`quipu sim (--seed \d+ --without epoch-truncation)`).FindStringSubmatch(sim(t, 0, "safeguards"))
	if len(all) != len(guard.Rules()) || replay == nil {
		t.Fatalf("%d are listed, and the first with %q", len(all), replay)
	}
	mentions(t, sim(t, 1, strings.Fields(replay[1])...), "VIOLATION")
}

func TestAWrongCallExitsWithTwoAndItsCause(t *testing.T) {
	for args, cause := range map[string]string{
		"--seed -1": "whole number", "--seed=": "whole number", "--seeds 5": "range", "--seeds 9-2": "range",
		"--seed 1 --seeds 1-2": "do not go together", "--seeds 1-2 --trace": "do not go together",
		"--duration 0s": "above zero", "--duration 1s --trace": "do not go together",
		"safeguards --from 9": "needs --find", "safeguards --find --refresh": "do not go together",
		"--without luck": "epoch-truncation", "--plan none.plan": "none.plan", "--plan sim.go": "sim.go: line 1",
	} {
		mentions(t, sim(t, 2, strings.Fields(args)...), cause)
	}
}
