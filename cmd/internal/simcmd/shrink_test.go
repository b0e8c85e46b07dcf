package simcmd_test

import (
	"os"
	"path/filepath"
	"testing"
)

// doubledWrite loses an answer to a write in at least one of its stalls.
const doubledWrite = `cluster seed=1 nodes=1 voters=1 duration=2s
topic topic-1 partitions=1 replicas=1
client producer-1 topics=topic-1 pace_ms=40 timeout_ms=200
  set idempotent=1 delivery_ms=5000
at 100ms: clock_jump n1, amount=5
at 300ms: stall n1 to clients for 3s
at 700ms: stall n1 to clients for 3s
at 1100ms: stall n1 to clients for 3s
at 1500ms: stall n1 to clients for 3s
at 1900ms: stall n1 to clients for 3s
`

func TestAFailureIsShrunkSavedAndDrawnInOneCall(t *testing.T) {
	folder := t.TempDir()
	large, small, page := filepath.Join(folder, "large.plan"), filepath.Join(folder, "small.plan"), filepath.Join(folder, "small.html")
	if err := os.WriteFile(large, []byte(doubledWrite), 0o600); err != nil {
		t.Fatal(err)
	}
	mentions(t, sim(t, 1, "--plan", large, "--without", "retry-dedupe", "--shrink", "--save-plan", small, "--report", page),
		"faults     6 -> 1", "stall n1 to clients", "VIOLATION", "quipu sim --plan "+small)
	mentions(t, contents(t, small), "without retry-dedupe", "breaks ")
	mentions(t, contents(t, page), "This promise was broken", "stall n1 to clients")
	mentions(t, sim(t, 1, "--plan", small, "--without", "retry-dedupe"), "VIOLATION")
	mentions(t, sim(t, 0, "--plan", small, "--shrink", "--report", page), "nothing to shrink", "with --without retry-dedupe")
	mentions(t, contents(t, page), "No promise was broken")

	mentions(t, sim(t, 2, "--plan", small, "--report", small), "would overwrite")
	mentions(t, sim(t, 2, "--plan", small, "--save-plan", filepath.Join(folder, "none", "x")), "--save-plan", "no such file")
	mentions(t, contents(t, small), "cluster seed=")
}

func contents(t *testing.T, path string) string {
	t.Helper()
	text, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	return string(text)
}
