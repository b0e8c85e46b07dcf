package process

import (
	"fmt"
	"strings"
	"syscall"
	"testing"

	"quipu/fuzz/harness"
	"quipu/fuzz/scenario"
)

func TestRestartingGrowingAndDrainingGiveNoErrorAndLoseNothing(t *testing.T) {
	t.Parallel()
	scenario.RestartGrowAndDrain(t, scenario.FranzGo())
}

func TestAThrottledMoveCanBeInterruptedCancelledAndResumed(t *testing.T) {
	t.Parallel()
	cluster := harness.Start(t, 3, "default.replication.factor=1", "replica.fetch.max.bytes=1")
	cluster.CreateTopic("events", 1)
	for batch := range 5 {
		cluster.Quipu(scenario.Numbers(batch*1000, batch*1000+1000), "produce", "events").OK()
	}
	holder := cluster.Leader("events", 0).ID

	drain := cluster.Quipu("", "node", "drain", fmt.Sprint(holder), "--throttle", "1")
	drain.Await("its progress", func() error {
		if !strings.Contains(drain.Stderr(), "moved 0 of 1 partition") {
			return fmt.Errorf("it has said %q", drain.Stderr())
		}
		return nil
	})
	drain.Signal(syscall.SIGINT)
	if status := drain.Wait(); status != 130 || !strings.Contains(drain.Stderr(), "go on") {
		t.Fatalf("it exits with %d: %s", status, drain.Stderr())
	}
	cluster.Quipu("", "rebalance", "--cancel").OK()
	cluster.AwaitNodes(3, "the move to be undone", func(row harness.Listed) bool { return (row.Replicas == 1) == (row.Node == holder) })

	cluster.Quipu("", "node", "drain", fmt.Sprint(holder), "--throttle", "off").OK()
	cluster.Node(holder).Kill()
	same(t, "from the new replica", scenario.Numbers(0, 5000), cluster.Quipu("", "consume", "events", "--exit-at-end").OK())

	cluster.Quipu("", "node", "drain", "9").Fails(1, "no node 9")
	cluster.Quipu("", "node", "drain", "two").Fails(2, "by its id")
	cluster.Quipu("", "rebalance", "--throttle", "fast").Fails(2, "bytes a second")
}

func TestADeadVoterIsReplacedByAnEmptyMachineAtAnotherAddress(t *testing.T) {
	t.Parallel()
	cluster := harness.Start(t, 3, "leader.imbalance.check.interval.seconds=1")
	cluster.CreateTopic("events", 3)
	cluster.Quipu(scenario.Numbers(0, 1000), "produce", "events", "--partition", "0").OK()
	cluster.Node(3).Kill()
	cluster.Quipu("", "node", "list", "--wait", "--timeout", "1s").Fails(1, "not whole")
	cluster.Node(3).Replace()
	cluster.Node(3).Start()
	cluster.AwaitWhole()
	cluster.AwaitNodes(3, "node 3 to lead again", func(row harness.Listed) bool { return row.Leads == 1 })

	// Without the newcomer's vote and its copy, nothing more could be done.
	cluster.Node(1).Kill()
	cluster.Quipu(scenario.Numbers(1000, 2000), "produce", "events", "--partition", "0").OK()
	cluster.Quipu("", "topic", "create", "more").OK()
	same(t, "after both losses", scenario.Numbers(0, 2000), cluster.Quipu("", "consume", "events", "--exit-at-end").OK())

	// The list is most wanted when the majority has gone.
	cluster.Node(2).Kill()
	list := cluster.Quipu("", "node", "list")
	if list.OK(); !strings.Contains(list.Stderr(), "node 1 is down; node 2 is down") {
		t.Errorf("it says %q", list.Stderr())
	}
}

func TestAnOperatorNeedsTheACLsThatTheManualLists(t *testing.T) {
	t.Parallel()
	cluster := harness.StartSecured(t, 1)
	cluster.CreateTopic("salaries", 1)
	cluster.Quipu("secret\n", "user", "create", "ops").OK()
	ops := func(args ...string) *harness.Process { return cluster.Quipu("", as(t, "ops", "secret", args...)...) }
	ops("node", "list").Fails(1, "CLUSTER_AUTHORIZATION_FAILED")
	cluster.Quipu("", "acl", "allow", "ops", "describe", "--cluster").OK()
	// Otherwise the node would seem to hold nothing.
	ops("node", "drain", "1", "--dry-run").Fails(1, "lacks it on salaries")
	cluster.Quipu("", "acl", "allow", "ops", "describe", "--topic", "*").OK()
	ops("node", "list", "--wait").OK()
	ops("rebalance").Fails(1, "CLUSTER_AUTHORIZATION_FAILED")
	cluster.Quipu("", "acl", "allow", "ops", "alter", "--cluster").OK()
	ops("rebalance").OK()
	ops("rebalance", "--throttle", "1MB").Fails(1, "ALTER_CONFIGS")
}
