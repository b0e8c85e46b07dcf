//go:build synctests

package shop

import (
	"os"
	"os/exec"
	"regexp"
	"strings"
	"testing"
)

func TestEachBugIsFoundAndFoundAgainByItsSeed(t *testing.T) {
	for name, symptom := range map[string]string{
		"TestEachOrderIsWrittenOnce": "the topic has", "TestEveryOrderIsShipped": "was never shipped", "TestEachOrderIsChargedOnce": "orders were charged",
	} {
		t.Run(name, func(t *testing.T) {
			run := func(seed, count string) string {
				child := exec.CommandContext(t.Context(), os.Args[0], "-test.run=^"+name+"$", "-test.count="+count)
				child.Env = append(os.Environ(), "BUG=1", "QUIPU_SEED="+seed)
				output, _ := child.CombinedOutput() // It should fail.
				return string(output)
			}
			output := run("", "1")
			seed := regexp.MustCompile(`QUIPU_SEED=(\d+)`).FindStringSubmatch(output)
			if seed == nil || !strings.Contains(output, symptom) {
				t.Fatalf("40 seeds did not find the bug:\n%s", output)
			}
			if again := run(seed[1], "3"); !strings.Contains(again, symptom) {
				t.Errorf("seed %s did not find it again in three runs:\n%s", seed[1], again)
			}
		})
	}
}

func TestTheManualShowsTheseTests(t *testing.T) {
	manual, err := os.ReadFile("../../../../docs/testing.md")
	if err != nil {
		t.Fatal(err)
	}
	for _, name := range []string{"producer_test.go", "consumer_test.go"} {
		source, err := os.ReadFile(name)
		if err != nil {
			t.Fatal(err)
		}
		for declaration := range strings.SplitSeq(strings.TrimPrefix(string(source), "//go:build synctests\n\n"), "\n}\n") {
			if !strings.Contains(string(manual), strings.TrimSpace(declaration)) {
				t.Errorf("the manual lacks this part of %s:\n%s", name, declaration)
			}
		}
	}
}
