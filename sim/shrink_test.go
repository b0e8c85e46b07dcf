package sim_test

import (
	"context"
	"errors"
	"testing"

	"github.com/google/go-cmp/cmp"

	"quipu/sim"
)

// haystack doubles a write, without retry-dedupe, when an answer is lost. Any one
// of its stalls does that, and nothing else in it matters.
const haystack = `cluster seed=1 nodes=1 voters=1 duration=2s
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

func shrink(ctx context.Context, t *testing.T, plan *sim.Plan, options sim.ShrinkOptions) sim.Shrunk {
	t.Helper()
	shrunk, err := sim.Shrink(ctx, plan, options)
	if err != nil {
		t.Fatal(err)
	}
	if diff := cmp.Diff(shrunk.Result.TraceHash, run(t, shrunk.Plan, sim.Options{Without: options.Without}).TraceHash); diff != "" {
		t.Errorf("the plan does not give the run that came with it:\n%s", diff)
	}
	return shrunk
}

func TestShrinkingKeepsOnlyWhatMatters(t *testing.T) {
	plan := readPlan(t, haystack).Plan
	before, broken := saved(t, plan), run(t, plan, sim.Options{Without: noDedupe})
	shrunk := shrink(t.Context(), t, plan, sim.ShrinkOptions{Without: noDedupe})
	size := shrunk.Plan.Size()
	if diff := cmp.Diff(sim.Size{Faults: 1, Clients: 1, Topics: 1, Partitions: 1, Nodes: 1, Duration: size.Duration}, size); diff != "" || !shrunk.Complete {
		t.Errorf("complete: %t\n%s\n%s", shrunk.Complete, diff, saved(t, shrunk.Plan))
	}
	if got := shrunk.Result.Violation.Promise; got != broken.Violation.Promise {
		t.Errorf("it breaks %q, not %q", got, broken.Violation.Promise)
	}
	if on := run(t, shrunk.Plan, sim.Options{}); !on.OK {
		t.Errorf("it fails with the safeguard on too: %v", on.Violation)
	}
	if diff := cmp.Diff(before, saved(t, plan)); diff != "" {
		t.Errorf("the caller's plan has changed:\n%s", diff)
	}
}

func TestShrinkingALateRecoveryKeepsItsTimeouts(t *testing.T) {
	// With the default timeouts, the leader hands over in time.
	plan := readPlan(t, `cluster seed=1 nodes=3 voters=3 duration=1s
  set broker.session.timeout.ms=120000
  set log.retention.check.interval.ms=700
topic topic-1 partitions=1 replicas=3
client inspector-1 topics=topic-1 pace_ms=500 timeout_ms=1000
at 900ms: neglect leader
  then: hold_replication same to all for 90s
`).Plan
	shrunk := shrink(t.Context(), t, plan, sim.ShrinkOptions{})
	if diff := cmp.Diff(map[string]string{"broker.session.timeout.ms": "120000"}, shrunk.Plan.Settings); diff != "" {
		t.Errorf("%s\n%s", diff, saved(t, shrunk.Plan))
	}
}

func TestShrinkingThatIsCutShortGivesAPlanThatFails(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	for _, options := range []sim.ShrinkOptions{
		{Without: noDedupe, Runs: 4},
		{Without: noDedupe, Progress: func(sim.Shrunk) { cancel() }},
	} {
		if shrunk := shrink(ctx, t, readPlan(t, haystack).Plan, options); shrunk.Complete || shrunk.Result.OK || shrunk.Runs > 5 {
			t.Errorf("after %d runs, complete: %t, violation: %v", shrunk.Runs, shrunk.Complete, shrunk.Result.Violation)
		}
	}
}

func TestACleanPlanIsNotShrunk(t *testing.T) {
	if _, err := sim.Shrink(t.Context(), readPlan(t, haystack).Plan, sim.ShrinkOptions{}); !errors.Is(err, sim.ErrNothingBroken) {
		t.Errorf("got %v", err)
	}
}

func TestRecordingDoesNotChangeARun(t *testing.T) {
	plan := sim.Generate(7)
	recorded, timeline, err := sim.Record(plan, sim.Options{})
	if err != nil {
		t.Fatal(err)
	}
	if diff := cmp.Diff(run(t, plan, sim.Options{}), recorded); diff != "" || len(timeline.Nodes) != plan.Nodes {
		t.Errorf("with %d lanes for %d nodes:\n%s", len(timeline.Nodes), plan.Nodes, diff)
	}
}
