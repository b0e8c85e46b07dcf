package sim_test

import (
	"fmt"
	"testing"

	"quipu/invariants/liveness"
	"quipu/sim"
)

func TestALeaderThatWaitsTooLongForALostFollowerIsCaught(t *testing.T) {
	const plan = `cluster seed=1 nodes=3 voters=3 duration=8s
  set broker.session.timeout.ms=%d
  set replica.lag.time.max.ms=120000
topic topic-1 partitions=1 replicas=3
  set min.insync.replicas=2
client producer-1 topics=topic-1 pace_ms=50 timeout_ms=3000
at 7s: neglect follower
  then: isolate same for 90s
`
	if brisk := run(t, readPlan(t, fmt.Sprintf(plan, 9000)).Plan, sim.Options{}); !brisk.OK || brisk.Probed != 1 {
		t.Errorf("with a session of 9 s, %d partitions took a write: %v", brisk.Probed, brisk.Violation)
	}
	if slow := run(t, readPlan(t, fmt.Sprintf(plan, 120000)).Plan, sim.Options{}); slow.OK || slow.Violation.Promise != liveness.PromiseLive {
		t.Errorf("with a session of 120 s: %v", slow.Violation)
	}
}
