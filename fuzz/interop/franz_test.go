//go:build interop

package interop

import (
	"encoding/json"
	"os"
	"os/exec"
	"strings"
	"testing"

	"quipu/fuzz/harness"
)

// franzTests selects those of franz-go's own tests that use a real cluster, but
// for the two long pipelines. Those of share groups run apart.
const franzTests = `GroupSimple|848Regex|AddRemove|Client_|Consume[MRT]|Direct|HookPollStart$|Issue(1034|[0-9]{3}$|[FP])|P(ause|ing|ooling)|UnknownGroup`

// needsOldBroker is the one test that skips itself, on Apache Kafka too.
const needsOldBroker = "TestIssueProduceBrokerTooOldFailsRecords"

// This one runs alone: some of those tests race one fetch against another, and
// lose on a crowded machine.
func TestFranzGosOwnTestsPass(t *testing.T) {
	if tests, _ := runFranzTests(t, franzTests, "Share"); tests != 28 {
		t.Errorf("%d tests passed, want 28", tests)
	}
}

func TestFranzGosOwnPipelinesPass(t *testing.T) {
	t.Parallel()
	for _, name := range []string{"GroupETL", "TxnEtl"} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			// Counting matters: a variant that misses an API skips itself, and its test still passes.
			if tests, variants := runFranzTests(t, name, "Share"); tests != 1 || variants < 6 {
				t.Errorf("%d tests passed with %d variants, want 1 with 6", tests, variants)
			}
		})
	}
}

func TestFranzGosOwnShareTestsPass(t *testing.T) {
	t.Parallel()
	if tests, _ := runFranzTests(t, "ShareGroup(ETL|AckOnClose|OffsetsAdmin)$|ConsumeRegexShareSkipsInternal$", ""); tests != 4 {
		t.Errorf("%d tests passed, want 4", tests)
	}
}

// runFranzTests returns how many tests and subtests passed.
func runFranzTests(t *testing.T, pattern, skip string) (tests, variants int) {
	cluster := harness.Start(t, 3, quickHeartbeats)
	cmd := exec.Command("go", "test", "-C", source(t, "go"), "github.com/twmb/franz-go/pkg/kgo",
		"-count=1", "-json", "-vet=off", "-timeout", harness.Patience.String(), "-skip", skip, "-run", "^Test("+pattern+")")
	cmd.Env = append(os.Environ(), "KGO_SEEDS="+cluster.Brokers(), "KGO_TEST_RF=3", "KGO_LOG_LEVEL=none",
		"KGO_TEST_RECORDS="+harness.Size("2000", "20000"))
	var problems strings.Builder
	cmd.Stderr = &problems
	report, err := cmd.Output() // it has its own timeout, and ends its test binary
	if err != nil {
		t.Errorf("go test: %v\n%s", err, &problems)
	}
	said := make(map[string]string)
	for line := range strings.Lines(string(report)) {
		var event struct{ Action, Test, Output string }
		if err := json.Unmarshal([]byte(line), &event); err != nil {
			t.Fatalf("%q: %v", line, err)
		}
		said[event.Test] += event.Output
		switch {
		case event.Action == "fail", event.Action == "skip" && event.Test != needsOldBroker:
			t.Errorf("%s %s:\n%.3000s", event.Action, event.Test, said[event.Test])
		case event.Action == "pass" && strings.Contains(event.Test, "/"):
			variants++
		case event.Action == "pass" && event.Test != "":
			tests++
		}
	}
	return tests, variants
}
