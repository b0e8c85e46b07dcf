package shrink_test

import (
	"bytes"
	"context"
	"errors"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"quipu/sim"
	"quipu/sim/plan"
	"quipu/sim/shrink"
)

// noisyPlan doubles a write, without retry-dedupe, when an answer is lost. Any one
// of its stalls does that, and nothing else in it matters.
const noisyPlan = `cluster seed=1 nodes=1 voters=1 duration=2s
  set log.retention.check.interval.ms=700
topic topic-1 partitions=2 replicas=1
topic topic-2 partitions=1 replicas=1
  set segment.bytes=5000
client producer-1 topics=topic-1 pace_ms=40 timeout_ms=200
  set idempotent=1 delivery_ms=5000
client consumer-1 topics=topic-2 pace_ms=100 timeout_ms=1000
at 100ms: clock_jump n1, amount=5
  then after 100ms: slow_disk same for 10ms, amount=1
    then after 100ms: stall n1 to clients for 3s
      then: clock_jump n1, amount=5
at 900ms: stall n1 to clients for 3s
at 1300ms: stall n1 to clients for 3s
at 1700ms: stall n1 to clients for 3s
at 1800ms: slow_disk n1 for 10ms, amount=1
`

var noDedupe = []string{"retry-dedupe"}

func minimize(ctx context.Context, t *testing.T, p *plan.Plan, options shrink.Options) shrink.Shrunk {
	t.Helper()
	shrunk, err := shrink.Minimize(ctx, p, options)
	if err != nil {
		t.Fatal(err)
	}
	if diff := cmp.Diff(shrunk.Result.TraceHash, run(t, shrunk.Plan, sim.Options{Without: options.Without}).TraceHash); diff != "" {
		t.Errorf("the plan does not give the run that came with it:\n%s", diff)
	}
	return shrunk
}

func TestShrinkingKeepsOnlyWhatMatters(t *testing.T) {
	p := readPlan(t, noisyPlan).Plan
	before, broken := saved(t, p), run(t, p, sim.Options{Without: noDedupe})
	shrunk := minimize(t.Context(), t, p, shrink.Options{Without: noDedupe})
	size := shrunk.Plan.Size()
	if diff := cmp.Diff(plan.Size{Faults: 1, Clients: 1, Topics: 1, Partitions: 1, Nodes: 1, Duration: size.Duration}, size); diff != "" || !shrunk.Complete {
		t.Errorf("complete: %t\n%s\n%s", shrunk.Complete, diff, saved(t, shrunk.Plan))
	}
	if got := shrunk.Result.Violation.Promise; got != broken.Violation.Promise {
		t.Errorf("it breaks %q, not %q", got, broken.Violation.Promise)
	}
	if on := run(t, shrunk.Plan, sim.Options{}); !on.OK {
		t.Errorf("it fails with the safeguard on too: %v", on.Violation)
	}
	if diff := cmp.Diff(before, saved(t, p)); diff != "" {
		t.Errorf("the caller's plan has changed:\n%s", diff)
	}
}

func TestShrinkingALateRecoveryKeepsItsTimeouts(t *testing.T) {
	// With the default timeouts, the leader hands over in time.
	p := readPlan(t, `cluster seed=1 nodes=3 voters=3 duration=1s
  set broker.session.timeout.ms=120000
  set log.retention.check.interval.ms=700
topic topic-1 partitions=1 replicas=3
client inspector-1 topics=topic-1 pace_ms=500 timeout_ms=1000
at 900ms: neglect leader
  then: hold_replication same to all for 90s
`).Plan
	shrunk := minimize(t.Context(), t, p, shrink.Options{})
	if diff := cmp.Diff(map[string]string{"broker.session.timeout.ms": "120000"}, shrunk.Plan.Settings); diff != "" {
		t.Errorf("%s\n%s", diff, saved(t, shrunk.Plan))
	}
}

func TestShrinkingThatIsCutShortGivesAPlanThatFails(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	for _, options := range []shrink.Options{
		{Without: noDedupe, Runs: 4},
		{Without: noDedupe, Progress: func(shrink.Shrunk) { cancel() }},
	} {
		if shrunk := minimize(ctx, t, readPlan(t, noisyPlan).Plan, options); shrunk.Complete || shrunk.Result.OK || shrunk.Runs > 5 {
			t.Errorf("after %d runs, complete: %t, violation: %v", shrunk.Runs, shrunk.Complete, shrunk.Result.Violation)
		}
	}
}

func TestACleanPlanIsNotShrunk(t *testing.T) {
	if _, err := shrink.Minimize(t.Context(), readPlan(t, noisyPlan).Plan, shrink.Options{}); !errors.Is(err, shrink.ErrNothingBroken) {
		t.Errorf("got %v", err)
	}
}

func readPlan(t *testing.T, text string) *plan.File {
	t.Helper()
	file, err := plan.ReadFile(strings.NewReader(text))
	if err != nil {
		t.Fatal(err)
	}
	return file
}

func run(t *testing.T, p *plan.Plan, options sim.Options) sim.Result {
	t.Helper()
	result, err := sim.Run(p, options)
	if err != nil {
		t.Fatal(err)
	}
	return result
}

func saved(t *testing.T, p *plan.Plan) string {
	var text bytes.Buffer
	if err := (&plan.File{Plan: p}).Write(&text); err != nil {
		t.Fatal(err)
	}
	return text.String()
}
