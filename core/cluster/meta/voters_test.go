package meta_test

import (
	"errors"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"quipu/core/base/ids"
	"quipu/core/cluster/meta"
	"quipu/core/cluster/quorum"
	"quipu/core/cluster/recovery"
	"quipu/core/storage/datadir"
	"quipu/disk/simdisk"
)

func (n *node) changeVoter(id ids.Node, promote bool) error {
	return n.cluster.call(func(done func(error)) { n.ChangeVoter(id, promote, 0, 10*time.Second, done) })
}

func (n *node) mustChangeVoters(promote bool, nodes ...ids.Node) {
	n.cluster.t.Helper()
	for _, id := range nodes {
		if err := n.changeVoter(id, promote); err != nil {
			n.cluster.t.Fatal(err)
		}
	}
}

// awaitServing starts the nodes, and waits until all that run have registered.
func (c *cluster) awaitServing(nodes ...*node) {
	c.t.Helper()
	for _, n := range nodes {
		n.start()
	}
	c.await("every node to register", func() bool { return !slices.ContainsFunc(c.up(), func(n *node) bool { return !n.registered() }) })
}

func TestTheFirstVoterCanDieTheMomentThatTheThirdIsPromoted(t *testing.T) {
	forSeeds(t, 10, func(t *testing.T, seed uint64) {
		c := newCluster(t, seed, 1, 2)
		c.startAll()
		c.node(1).mustChangeVoters(true, 2, 3)
		for _, n := range c.nodes {
			n.machine.PowerOff()
		}
		c.awaitServing(c.node(2), c.node(3))
		c.node(3).create(1)
	})
}

// The leader may have told any of the others that the change is committed, and not stored that itself.
func TestAMajorityElectsWheneverTheControllerDiesInAChange(t *testing.T) {
	forSeeds(t, 40, func(t *testing.T, seed uint64) {
		voters, promote := []int{2, 4, 3}[seed%3], seed%3 == 2
		c := newCluster(t, seed, voters, 1)
		c.startAll()
		leader, changed, random := c.controller(), c.follower(), c.world.Rand("test")
		if promote {
			changed = c.nodes[voters]
		}
		leader.ChangeVoter(changed.id, promote, 0, waitLimit, func(error) {})
		c.await("the leader to apply the change", func() bool {
			return c.marks["meta: a voter becomes a learner"]+c.marks["meta: a new folder takes over its node's vote"] > 0
		})
		for _, n := range c.nodes {
			if n != changed && random.IntN(4) > 0 {
				c.world.Network().Cut(leader.machine.Name(), n.machine.Name())
			}
		}
		leader.machine.DiskTime = time.Second
		c.world.RunFor(time.Duration(random.IntN(20_000)) * time.Microsecond)
		leader.machine.PowerOff()
		c.world.RunFor(time.Second)
		if leader.machine.DiskTime = time.Microsecond; voters == 2 { // It is needed.
			c.world.Network().Heal()
			c.awaitServing(leader)
		}
		c.nodes[voters].create(1)
	})
}

func TestANodeFindsItsClusterThoughEveryVoterThatItKnowsIsGone(t *testing.T) {
	c := running(t, 1, 3)
	c.node(4).machine.Crash()
	c.node(2).mustChangeVoters(true, 2, 3)
	c.node(2).mustChangeVoters(false, 1)
	c.node(1).machine.Crash()
	c.awaitServing(c.node(4))
	c.node(4).wipe()
	c.awaitServing(c.node(4))
}

func TestAChangeOfTheVotersIsRefusedWithItsCause(t *testing.T) {
	c := running(t, 3, 2)
	asked := c.controller()
	hung, other := c.follower(), c.node(6-asked.id-c.follower().id)
	hung.machine.Pause(time.Hour) // It is not fenced until its session expires.
	c.node(5).machine.Crash()
	c.world.RunFor(10 * time.Millisecond)
	for _, step := range []struct {
		node    ids.Node
		promote bool
		want    error
		words   string
	}{
		{other.id, false, kerr.InvalidRequest, "would lose the majority"},
		{5, true, kerr.InvalidRequest, "node 5 is down"},
		{9, true, kerr.InvalidRequest, "no node 9"},
		{other.id, true, kerr.DuplicateVoter, "already"},
		{4, false, kerr.VoterNotFound, "not a voter"},
	} {
		if err := asked.changeVoter(step.node, step.promote); !errors.Is(err, step.want) || !strings.Contains(err.Error(), step.words) {
			t.Errorf("%+v gets %v", step, err)
		}
	}
	asked.mustChangeVoters(false, hung.id)
	asked.mustChangeVoters(true, 4)
	other.machine.Crash()
	asked.create(1)
}

func TestAPromotionThatCannotCompleteLeavesTheMajorityAloneAndCanBeTakenBack(t *testing.T) {
	c := running(t, 1, 2)
	first := c.node(1)
	first.ChangeVoter(2, true, 0, time.Second, func(error) {})
	c.await("the change to begin", func() bool { return first.Image().VoterChange != nil })
	c.node(2).machine.PowerOff()
	if err := first.changeVoter(3, true); !errors.Is(err, kerr.RequestTimedOut) || !strings.Contains(err.Error(), "quipu node demote 2") {
		t.Errorf("a second change gets %v", err)
	}
	first.mustChangeVoters(false, 2)
	first.mustChangeVoters(true, 3)
}

func TestAFirstVoterThatHasFoundedAnotherClusterStopsWhenItsOwnFindsIt(t *testing.T) {
	c := running(t, 1, 2)
	first := c.node(1)
	first.mustChangeVoters(true, 2, 3)
	first.wipe()
	c.isolate(first)
	c.awaitServing(first)
	c.world.Network().Heal()
	first.expectFatal("has founded a cluster of its own")
	c.node(2).create(1)
}

func TestTheOnlyVoterRefusesAListWithNodesThatItHasNeverKnown(t *testing.T) {
	c := running(t, 1, 0)
	n := c.node(1)
	n.stop()
	n.voters = append(slices.Clone(c.voters), meta.Voter{Node: 2, Address: "n2:9093"}, meta.Voter{Node: 3, Address: "n3:9093"})
	n.start()
	n.expectFatal("whose voters are [1] and not [1 2 3]")
}

// recoverFrom runs a recovery on one disk.
func recoverFrom(t *testing.T, id ids.Node, disk *simdisk.Disk) {
	t.Helper()
	fs := disk.Mount(nil)
	var folder *recovery.Folder
	var plan *recovery.Plan
	err := datadir.Format{Node: id}.Write(fs, nil) // A broker would have.
	if err == nil {
		folder, err = recovery.Read(fs, "the folder")
	}
	if err == nil {
		plan, err = recovery.NewPlan([]*recovery.Folder{folder}, nil, 1)
	}
	if err == nil {
		_, err = plan.Apply(folder, fs)
	}
	if err != nil {
		t.Fatal(err)
	}
}

func TestARecoveryThatIsRehearsedOnACopyStopsNoNode(t *testing.T) {
	c := running(t, 3, 0)
	c.huge = true // The copy's images are its own.
	rehearsal := c.add("rehearsal", 1)
	rehearsal.machine.Disk().Restore(c.node(1).machine.Disk())
	recoverFrom(t, 1, rehearsal.machine.Disk())
	c.awaitServing(rehearsal)
	c.world.RunFor(10 * time.Second)
	if len(c.up()) != 4 || len(c.node(2).Image().Voters) != 3 {
		t.Errorf("%d nodes run, and the voters are %v", len(c.up()), c.node(2).Image().Voters)
	}
}

func TestAnOldMajorityThatStillRunsStopsWhenItMeetsTheRecoveredLearner(t *testing.T) {
	c := running(t, 3, 1)
	c.huge = true
	learner := c.node(4)
	learner.machine.Crash()
	recoverFrom(t, 4, learner.machine.Disk())
	learner.start()
	for _, n := range c.nodes[:3] {
		if n.expectFatal("recovered from node 4"); !errors.Is(n.fatal, quorum.ErrSuperseded) {
			t.Errorf("node %d stops with %v", n.id, n.fatal)
		}
	}
	c.awaitServing()
	learner.create(1)
}

func TestOfTwoSurvivorsThatWereEachRecoveredTheLaterToStartGivesWay(t *testing.T) {
	c := running(t, 5, 0)
	c.huge = true
	for _, n := range c.nodes {
		n.machine.Crash()
	}
	for _, n := range c.nodes[:2] {
		recoverFrom(t, n.id, n.machine.Disk())
	}
	c.awaitServing(c.node(2))
	c.world.RunFor(time.Second)
	c.node(1).start()
	c.node(1).expectFatal("only one can go on")
	c.world.RunFor(10 * time.Second)
	c.node(2).create(1)
}
