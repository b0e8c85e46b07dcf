package plan

import (
	"fmt"
	"slices"
)

// Timed is a fault that strikes alone, in a quiet cluster at the end of a run, so
// that the cluster's answer can be held to the documented times. See package timing.
type Timed string

// The timed faults.
const (
	TimedNothing           Timed = "nothing"
	TimedPausedLeader      Timed = "paused_leader"
	TimedCrashedLeader     Timed = "crashed_leader"
	TimedStoppedLeader     Timed = "stopped_leader"
	TimedFrozenDisk        Timed = "frozen_disk"
	TimedPausedController  Timed = "paused_controller"
	TimedCrashedController Timed = "crashed_controller"
	TimedStoppedController Timed = "stopped_controller"
	TimedLateVoteRequest   Timed = "late_vote_request"
	TimedIsolatedLeader    Timed = "isolated_leader"
	TimedLoweredMinimum    Timed = "lowered_minimum"
	TimedLaggingFollower   Timed = "lagging_follower"
	TimedUnansweredExpand  Timed = "unanswered_expand"
	TimedLostExpand        Timed = "lost_expand"
	TimedLeaderThrottle    Timed = "leader_throttle"
	TimedFollowerThrottle  Timed = "follower_throttle"
)

// timedFaults has each with its weight.
var timedFaults = []weighted[Timed]{
	{TimedNothing, 3}, {TimedPausedLeader, 3}, {TimedCrashedLeader, 3}, {TimedStoppedLeader, 2}, {TimedFrozenDisk, 2},
	{TimedPausedController, 2}, {TimedCrashedController, 2}, {TimedStoppedController, 2}, {TimedLateVoteRequest, 3},
	{TimedIsolatedLeader, 2}, {TimedLoweredMinimum, 2},
	{TimedLaggingFollower, 5}, {TimedUnansweredExpand, 3}, {TimedLostExpand, 2}, {TimedLeaderThrottle, 2}, {TimedFollowerThrottle, 2},
}

// timedShare is the share of the clusters with three voters or more, and neither old nor large, that have a timed fault.
const timedShare = 0.5

func drawTimed(d rng, plan *Plan) {
	if plan.Voters >= 3 && !plan.Old && !plan.Counters && plan.Large == 0 && d.chance(timedShare) {
		plan.Timed = byWeight(d, timedFaults)
		if plan.Nodes > plan.Voters && d.chance(0.2) { // The controller notices a learner's death in another way than a voter's.
			plan.Timed = TimedCrashedLeader
		}
	}
}

func (p *Plan) checkTimed() error {
	var names []Timed
	for _, known := range timedFaults {
		names = append(names, known.value)
	}
	switch {
	case p.Timed == "":
	case !slices.Contains(names, p.Timed):
		return fmt.Errorf("a timed fault is one of %v, not %q", names, p.Timed)
	case p.Voters < 3:
		return fmt.Errorf("a timed fault needs three voters, and the plan has %d", p.Voters)
	}
	return nil
}
