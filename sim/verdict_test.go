package sim_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"quipu/sim"
	"quipu/sim/plan"
	"quipu/sim/timing"
)

func TestARunListsOnlyTheChecksThatItMade(t *testing.T) {
	for seed := uint64(1); seed <= 100; seed++ {
		result := run(t, plan.Generate(seed), sim.Options{Without: []string{"maximal-isr"}})
		if result.OK && !slices.Contains(result.Checked, sim.CheckConvergence) {
			t.Fatalf("seed %d holds, but has checked only %v", seed, result.Checked)
		}
		if !result.OK && result.SimulatedSeconds < 4 { // No plan heals so early.
			if !slices.Equal(result.Checked, []sim.Check{sim.CheckReplicas, sim.CheckRaft}) || result.Histories > 0 {
				t.Errorf("seed %d ends before healing, but claims %v and %d histories", seed, result.Checked, result.Histories)
			}
			return
		}
	}
	t.Error("no seed ends before healing")
}

const timedPlan = "cluster seed=1 nodes=4 voters=3 duration=100ms timed=%s\n  set broker.session.timeout.ms=1000\n  set broker.heartbeat.interval.ms=250\n" +
	"topic topic-1 partitions=1 replicas=1\n"

func TestEachTimedFaultIsAnsweredOnTime(t *testing.T) {
	for _, timed := range []plan.Timed{
		plan.TimedNothing, plan.TimedPausedLeader, plan.TimedCrashedLeader, plan.TimedStoppedLeader, plan.TimedFrozenDisk, plan.TimedPausedController,
		plan.TimedCrashedController, plan.TimedStoppedController, plan.TimedLaggingFollower, plan.TimedUnansweredExpand, plan.TimedLostExpand,
		plan.TimedLeaderThrottle, plan.TimedFollowerThrottle, plan.TimedLateVoteRequest, plan.TimedIsolatedLeader, plan.TimedLoweredMinimum,
	} {
		result := run(t, readPlan(t, fmt.Sprintf(timedPlan, timed)).Plan, sim.Options{})
		if !result.OK || !slices.Contains(result.Checked, sim.CheckTiming) {
			t.Errorf("%s: checked %v: %v", timed, result.Checked, result.Violation)
		}
		if strings.HasSuffix(string(timed), "_expand") && result.Marks["replica: an ISR proposal times out"] == 0 {
			t.Errorf("%s: no proposal has timed out", timed)
		}
	}
}

func TestAStepThatNeverComesIsLate(t *testing.T) {
	p := readPlan(t, fmt.Sprintf(timedPlan, plan.TimedPausedLeader)).Plan
	p.Settings["auto.leader.rebalance.enable"] = "false"
	if v := run(t, p, sim.Options{}).Violation; v == nil || v.Promise != timing.PromiseOnTime || !strings.Contains(v.Detail, "preferred leader") {
		t.Errorf("with no preferred leader elections: %v", v)
	}
}
