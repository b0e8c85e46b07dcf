package meta_test

import (
	"errors"
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/twmb/franz-go/pkg/kerr"

	"quipu/core/base/ids"
	"quipu/core/cluster/meta"
)

// leadsNothing reports that, as another node sees it, every partition has a leader other than n.
func leadsNothing(n, observer *node) bool {
	for _, p := range observer.Image().Partitions {
		if p.Leader == n.id || p.Leader == ids.NoNode {
			return false
		}
	}
	return len(observer.Image().Topics()) > 0
}

func TestADeadNodeIsReplacedWithoutWaitingForATimeout(t *testing.T) {
	forSeeds(t, 12, func(t *testing.T, seed uint64) {
		c := newCluster(t, seed, 3+2*int(seed%2), 1)
		c.startAll()
		c.node(1).create(12)
		c.world.RunFor(time.Second)
		victim := []*node{c.controller(), c.follower(), c.nodes[len(c.nodes)-1]}[seed%3]
		victim.machine.Crash()
		if took := c.took("new leaders", func() bool { return leadsNothing(victim, c.up()[0]) }); took > 300*time.Millisecond {
			t.Errorf("failover took %v of simulated time", took)
		}
	})
}

func TestASilentNodeIsFencedAndComesBackUnderTheSameEpoch(t *testing.T) {
	c := running(t, 3, 0)
	c.node(1).create(3)
	silent, other := c.controller(), c.follower()
	epoch := silent.epoch
	c.isolate(silent)
	if took := c.took("fencing", func() bool { return leadsNothing(silent, other) }); took < 9*time.Second {
		t.Errorf("a new controller fenced after %v, less than a session", took)
	}
	c.world.Network().Heal()
	c.settle()
	if node := other.Image().Node(silent.id); node.Epoch != epoch {
		t.Errorf("came back as %+v", node)
	}
}

func TestABusyMachineCausesNoElection(t *testing.T) {
	c := running(t, 3, 0)
	controller, applied := c.controller(), c.controller().AppliedIndex()
	for _, n := range c.nodes {
		n.machine.DiskTime = 300 * time.Millisecond
	}
	controller.create(3) // each sync now takes several election timeouts
	for range 20 {
		for _, n := range c.nodes {
			n.machine.Pause(500 * time.Millisecond)
			c.world.RunFor(700 * time.Millisecond)
		}
	}
	for _, n := range c.nodes {
		n.machine.Pause(30 * time.Second)
	}
	c.world.RunFor(time.Minute)
	delete(c.marks, "meta: a node finds that it is cut off from the controller") // two such syncs leave its metadata 6 s old
	if c.controller() != controller || controller.AppliedIndex() == applied || len(c.marks) > 1 || controller.Image().Topic("orders").Partitions[0].PartitionEpoch != 0 {
		t.Errorf("controller %d became %d, with marks %v", controller.id, c.controller().id, c.marks)
	}
}

func TestAControllerIsElectedOnDisksThatSyncSlowerThanTheElectionTimeout(t *testing.T) {
	forSeeds(t, 10, func(t *testing.T, seed uint64) {
		c := newCluster(t, seed, 3, 0)
		c.startAll()
		for _, n := range c.nodes {
			n.machine.DiskTime = 300 * time.Millisecond
		}
		old, other := c.controller(), c.follower()
		old.machine.Pause(2 * waitLimit)
		c.await("an election", func() bool { return other.Controller() != old.id && other.Controller() != ids.NoNode })
	})
}

func TestAControllerWithAFullDiskGivesUpItsWorkUntilThereIsRoom(t *testing.T) {
	c := running(t, 3, 0)
	full, other := c.controller(), c.follower()
	full.machine.Disk().SetCapacity(full.machine.Disk().Used() + 1)
	other.create(3)
	c.await("a handover", func() bool { return leadsNothing(full, other) && other.Controller() != full.id })
	full.machine.Disk().SetCapacity(0)
	c.settle()
}

func TestAControllerWhoseDiskHangsGivesUpItsWork(t *testing.T) {
	c := running(t, 3, 0)
	hung, other := c.controller(), c.follower()
	hung.machine.DiskTime = time.Hour
	other.create(3)
	c.await("a handover", func() bool { return leadsNothing(hung, other) && other.Controller() != hung.id })
}

func TestNobodyIsElectedInATermThatIsNotOnItsDisk(t *testing.T) {
	c := running(t, 5, 0)
	c.world.RunFor(time.Second)
	c.controller().machine.Crash()
	first := c.up()[0] // whose turn it is to stand
	first.machine.DiskTime = time.Hour
	if c.world.RunUntil(func() bool { return first.Controller() == first.id }, 10*time.Second) {
		t.Error("it was elected before its own vote was synced")
	}
	c.up()[1].create(1)
}

func TestARefusedDialToALiveControllerCausesNoElection(t *testing.T) {
	c := running(t, 3, 0)
	controller, follower := c.controller(), c.follower()
	for _, n := range []*node{controller, follower} {
		c.world.Network().Refuse(n.machine.Name(), true)
	}
	c.world.Network().ResetConnections(controller.machine.Name(), follower.machine.Name())
	c.world.RunFor(2 * time.Second)
	c.world.Network().Heal()
	c.settle()
	if c.controller() != controller || c.marks["meta: the controller is known to be dead"] == 0 {
		t.Errorf("controller %d became %d, with marks %v", controller.id, c.controller().id, c.marks)
	}
}

func TestAStoppingControllerHandsOverBeforeItGoes(t *testing.T) {
	c := running(t, 3, 0)
	c.node(1).create(6)
	leaving, other := c.controller(), c.follower()
	if err := c.call(func(done func(error)) { leaving.ControlledShutdown(func() { done(nil) }) }); err != nil {
		t.Fatal(err)
	}
	if !leadsNothing(leaving, leaving) || leaving.Controller() == leaving.id {
		t.Error("it left while it still led")
	}
	c.await("a new controller", func() bool { return other.Controller() != leaving.id && other.Controller() != ids.NoNode })
}

func TestAWholeClusterStopsPromptlyAndStartsWithNoPossibleLoss(t *testing.T) {
	forSeeds(t, 9, func(t *testing.T, seed uint64) {
		c := newCluster(t, seed+237, 3, 1) // in the first, the controller's successor stops during the leadership transfer
		c.startAll()
		c.node(1).create(4)
		c.settle()
		for _, n := range c.nodes {
			n.beginStop()
			c.world.RunFor(time.Duration(seed%3) * 5 * time.Millisecond)
		}
		if took := c.took("all to stop", func() bool { return len(c.up()) == 0 }); took > time.Second {
			t.Errorf("stopping took %v of simulated time", took)
		}
		c.startAll()
		c.await("the replicas to compare their logs", func() bool {
			return !slices.ContainsFunc(c.node(1).Image().Topics()[0].Partitions, func(p *meta.Partition) bool { return p.Leader == ids.NoNode })
		})
		for _, p := range c.node(1).Image().Partitions {
			if p.Leader == ids.NoNode || p.PossibleLossEpoch != ids.NoEpoch {
				t.Errorf("%+v", p)
			}
		}
	})
}

func TestAfterAllLosePowerTheLongestLogLeadsWithNoPossibleLoss(t *testing.T) {
	c := running(t, 3, 0)
	id := c.node(1).create(1)
	for _, n := range c.nodes {
		n.machine.PowerOff()
		n.logEnd = -1
	}
	c.startAll()
	waiting := c.node(1).Image().Partition(id)
	for _, n := range c.nodes {
		c.world.RunFor(5 * time.Second)
		if p := n.Image().Partition(id); p.Leader != ids.NoNode || len(p.RestartedELR) != 2 {
			t.Fatalf("before the log of node %d was ready: %+v", n.id, p)
		}
		if n.logEnd = 11; slices.Contains(waiting.ELR, n.id) {
			n.logEnd = 10
		}
	}
	c.await("a leader", func() bool { return c.node(1).Image().Partition(id).Leader != ids.NoNode })
	if p := c.node(1).Image().Partition(id); slices.Contains(waiting.ELR, p.Leader) || p.PossibleLossEpoch != ids.NoEpoch {
		t.Errorf("%+v", p)
	}
}

func TestASoleReplicaThatFailsLeadsAgainOnceItsLogIsReady(t *testing.T) {
	c, n := lone(t)
	id := n.create(1)
	n.logEnd = -1
	_ = c.call(func(done func(error)) {
		n.ReportReplicaFailure(meta.ReplicaFailure{Partition: id, Damaged: true}, func() { done(nil) })
	})
	led := func() bool { return n.Image().Partition(id).Leader == n.id }
	if c.world.RunUntil(led, 5*time.Second) {
		t.Fatal("a failed replica was elected")
	}
	n.logEnd = 0
	c.await("the election", led)
}

func (n *node) propose(id ids.Partition, isr ...ids.Node) (outcome meta.ISROutcome) {
	p := n.Image().Partition(id)
	proposal := meta.ISRProposal{Partition: id, LeaderEpoch: p.LeaderEpoch, PartitionEpoch: p.PartitionEpoch}
	for _, member := range isr {
		proposal.ISR = append(proposal.ISR, meta.ISRMember{Node: member, BrokerEpoch: n.Image().BrokerEpoch(member)})
	}
	_ = n.cluster.call(func(done func(error)) { n.AlterPartition(proposal, func(o meta.ISROutcome) { outcome = o; done(nil) }) })
	return outcome
}

func TestAReplicaThatStaysAwayIsStaleUntilItIsBackInTheISR(t *testing.T) {
	c := newCluster(t, 1, 3, 0)
	c.settings["replica.stale.time.ms"] = "20000"
	c.startAll()
	leader, away := c.node(1), c.node(3)
	id := leader.create(1)
	away.machine.Crash()
	if took := c.took("staleness", func() bool { return slices.Contains(leader.Image().Partition(id).Stale, away.id) }); took < 20*time.Second {
		t.Errorf("stale after only %v", took)
	}
	outcomes := []meta.ISROutcome{leader.propose(id, 1, 2, 3)}
	c.startAll()
	outcomes = append(outcomes, leader.propose(id, 1, 2, 3))
	if p := leader.Image().Partition(id); len(p.ISR) != 3 || len(p.Stale) != 0 {
		t.Errorf("%+v", p)
	}
	c.isolate(leader)
	outcomes = append(outcomes, leader.propose(id, 1, 2))
	if diff := cmp.Diff([]meta.ISROutcome{meta.ISRRejected, meta.ISRAccepted, meta.ISROutcomeUnknown}, outcomes); diff != "" {
		t.Error(diff)
	}
}

func TestADeposedControllerPassesNoReadBarrier(t *testing.T) {
	c := running(t, 3, 0)
	deposed, other := c.controller(), c.follower()
	c.isolate(deposed)
	if err := c.call(deposed.ReadBarrier); !kerr.IsRetriable(err) {
		t.Errorf("got %v", err)
	}
	other.create(1)
	c.world.After(time.Second, c.world.Network().Heal)
	if err := c.call(deposed.ReadBarrier); err != nil || deposed.Image().Topic("orders") == nil {
		t.Errorf("confirmed an old image, or failed to: %v", err)
	}
}

func TestATopicMadeAtTheStartWaitsForTheOtherVoters(t *testing.T) {
	c := running(t, 3, 0)
	for _, n := range slices.Backward(c.nodes) {
		n.stop()
	}
	c.node(1).start()
	c.node(2).start()
	c.await("registration", c.node(1).registered)
	c.world.After(time.Second, c.node(3).start)
	c.node(1).create(3)
	if leadsNothing(c.node(3), c.node(1)) {
		t.Error("the last node to start leads nothing")
	}
}

func TestATopicGetsThreeReplicasThoughAVoterNeverRegistered(t *testing.T) {
	c := newCluster(t, 1, 3, 0)
	for _, n := range c.nodes {
		n.start()
	}
	c.await("the founding", c.node(1).IsVoter)
	c.node(3).machine.Crash()
	c.await("registration", c.node(1).registered)
	id := c.node(1).create(1)
	if p := c.node(1).Image().Partition(id); c.node(1).Image().Node(3) != nil || len(p.Replicas) != 3 || len(p.ISR) != 2 {
		t.Errorf("%+v", p)
	}
}

func TestTheControllersMinimumISRCountsOnEveryNode(t *testing.T) {
	c := newCluster(t, 1, 3, 0)
	for _, n := range c.nodes {
		n.settings = map[string]string{"min.insync.replicas": fmt.Sprint(n.id)}
	}
	c.startAll()
	id := c.node(1).create(1)
	for range 2 {
		c.settle()
		for _, n := range c.up() {
			if got := n.Image().MinISR(id); got != int(c.controller().id) {
				t.Errorf("node %d has %d under controller %d", n.id, got, c.controller().id)
			}
		}
		c.controller().stop()
		c.startAll()
	}
}

func TestAListIsEditedFromWhatItInherits(t *testing.T) {
	c, n := lone(t)
	n.create(1)
	edit := func(validateOnly bool, edits ...meta.Edit) error {
		return c.call(func(done func(error)) {
			n.AlterConfigs(meta.ConfigChange{Resource: meta.Resource{Kind: meta.TopicResource, Name: "orders"}, Edits: edits, ValidateOnly: validateOnly}, waitLimit, done)
		})
	}
	if err := errors.Join(
		edit(false, meta.Edit{Op: meta.Append, Name: "cleanup.policy", Value: "compact"}),
		edit(true, meta.Edit{Op: meta.Set, Name: "retention.ms", Value: "1"}),
	); err != nil {
		t.Fatal(err)
	}
	if err := edit(false, meta.Edit{Op: meta.Append, Name: "retention.ms", Value: "1"}); !errors.Is(err, kerr.InvalidConfig) {
		t.Errorf("appending to a number: %v", err)
	}
	if diff := cmp.Diff(map[string]string{"cleanup.policy": "delete,compact"}, n.Image().Topic("orders").Settings); diff != "" {
		t.Error(diff)
	}
}

func TestFencingANodeIsOneEntryHoweverMuchItLeads(t *testing.T) {
	c := running(t, 3, 0)
	controller, victim := c.controller(), c.follower()
	controller.create(10_000)
	before := controller.AppliedIndex()
	victim.machine.Crash()
	c.await("fencing", func() bool { return controller.Image().Node(victim.id).Fenced })
	if !leadsNothing(victim, controller) || controller.AppliedIndex() != before+1 {
		t.Errorf("%d entries", controller.AppliedIndex()-before)
	}
}

func TestRestartsWithManyPartitionsDoNotPileUpInTheLog(t *testing.T) {
	c, n := lone(t)
	n.create(50_000)
	created := n.machine.Disk().Used()
	for range 2 {
		n.machine.Crash()
		c.startAll()
	}
	if n.machine.Disk().Used() < 100*created {
		t.Error("no snapshot was taken, so each start does the work of all before it")
	}
}

func TestAnIdleClusterIsQuiet(t *testing.T) {
	c := running(t, 3, 0)
	c.world.RunFor(5 * time.Second)
	events, operations := c.world.Events(), c.node(1).machine.Disk().Operations()
	c.world.RunFor(100 * time.Second)
	if perSecond := (c.world.Events() - events) / 100; perSecond > 150 || c.node(1).machine.Disk().Operations() != operations {
		t.Errorf("%d events a second, %d file operations", perSecond, c.node(1).machine.Disk().Operations()-operations)
	}
}
