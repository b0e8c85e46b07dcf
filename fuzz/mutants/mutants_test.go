package main

import (
	"fmt"
	"os"
	"os/exec"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"quipu/fuzz/mutants/mutant"
)

func TestEachMutantOfOneBuildMakesItsOwnChange(t *testing.T) {
	root, err := os.Getwd()
	if err != nil {
		t.Fatal(err)
	}
	mutations, err := findMutations(root, "./testdata/sample")
	if err != nil {
		t.Fatal(err)
	}
	binary, err := build(root, ".", "./testdata/sample", mutations, t.TempDir())
	if err != nil {
		t.Fatal(err)
	}
	got := map[string]string{}
	for number, m := range append([]*mutation{{change: "none"}}, mutations...) {
		command := exec.Command(binary)
		command.Env = []string{fmt.Sprint(mutant.Variable, "=", number)}
		out, err := command.Output()
		if err != nil {
			t.Fatal(err)
		}
		got[m.change] = string(out)
	}
	want := map[string]string{
		"none":                             "6",
		"main: < becomes <=: i < limit":    "6",
		"main: negated: i+1 >= limit":      "4",
		"main: >= becomes >: i+1 >= limit": "10",
		"main: + 1 is dropped: i+1":        "10",
		"main: dropped: continue":          "10",
		"main: dropped: sum += i + 1":      "0",
		"main: + 1 is dropped: i + 1":      "3",
		"main: dropped: fmt.Print(sum)":    "",
	}
	if diff := cmp.Diff(want, got); diff != "" {
		t.Error(diff)
	}
}

func TestAReasonExcusesOnlyAMutantThatNoSeedFound(t *testing.T) {
	var mutations []*mutation
	for i, change := range []string{"found", "unreached", "unnoticed", "harmless", "untried"} {
		mutations = append(mutations, &mutation{file: "core/a/a.go", line: i + 1, start: i, change: change})
	}
	verdicts := map[string]verdict{
		"core/a/a.go found": {Seed: 7}, "core/a/a.go unreached": {},
		"core/a/a.go unnoticed": {Reached: 9, Changed: 2}, "core/a/a.go harmless": {Reached: 9},
	}
	var out strings.Builder
	reasons := parseReasons("# A list\r\n\r\ncore/a/a.go found\r\n  wrongly listed\r\ncore/a/a.go harmless\r\n\tboth sides are equal\r\n")
	if err := report(&out, mutations, verdicts, reasons); err != nil {
		t.Fatal(err)
	}
	want := `core/a: 1 of 3 found (33.3%), and 1 that change no behaviour
  core/a/a.go:2 unreached
      SURVIVED: no seed reaches it
  core/a/a.go:3 unnoticed
      SURVIVED: 9 seeds reach it, and it changes the trace of 2
  core/a/a.go:4 harmless
      no behaviour: both sides are equal

In all: 1 of 3 found (33.3%), and 1 that change no behaviour.
1 of the 5 mutants are not yet tried. The same command goes on with them.
`
	if diff := cmp.Diff(want, out.String()); diff != "" {
		t.Error(diff)
	}
}
