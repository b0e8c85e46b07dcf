package meta_test

import (
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"quipu/core/base/ids"
	"quipu/core/cluster/meta"
	"quipu/disk/simdisk"
)

func lone(t *testing.T) (*cluster, *node) {
	c := newCluster(t, 1, 0, 1)
	c.startAll()
	return c, c.node(1)
}

func TestALoneNodeWaitsForNothingButItsDisk(t *testing.T) {
	c := newCluster(t, 1, 0, 1)
	n := c.node(1)
	n.machine.DiskTime, n.machine.TurnTime = time.Microsecond, time.Microsecond
	for range 2 {
		n.start()
		if took := c.took("registration", n.registered); took > time.Millisecond {
			t.Errorf("ready after %v of simulated time", took)
		}
		n.machine.PowerOff()
	}
}

func TestALoneNodeKeepsWhatItAnsweredWhereverThePowerFails(t *testing.T) {
	for operation, finished := 1, false; !finished; operation++ {
		c := newCluster(t, uint64(operation), 0, 1)
		c.settings["metadata.log.max.entries.between.snapshots"] = "3"
		n := c.node(1)
		n.machine.Disk().AtOperation(operation, func() {
			if !finished {
				n.machine.PowerOff()
			}
		})
		n.start()
		var made []string
		for _, name := range []string{"a", "b", "c", "d"} {
			answered := false
			n.CreateTopic(meta.TopicSpec{Name: name, Partitions: 1, ReplicationFactor: 1}, waitLimit, func(_ *meta.Topic, err error) {
				if answered = true; err == nil && n.machine.Up() {
					made = append(made, name)
				}
			})
			c.await("an answer or the power cut", func() bool { return answered || !n.machine.Up() })
		}
		finished = n.machine.Up()
		n.machine.PowerOff()
		n.start()
		c.await("registration", n.registered)
		for _, name := range made {
			if n.Image().Topic(name) == nil {
				t.Fatalf("a power cut at operation %d lost topic %s", operation, name)
			}
		}
	}
}

func TestVotersFoundOneClusterAndLearnersFollow(t *testing.T) {
	c := running(t, 3, 2)
	c.node(5).create(1)
	c.settle()
	for _, n := range c.nodes {
		if n.Image().ClusterID != c.node(1).Image().ClusterID || len(n.Image().Nodes()) != 5 || n.Image().Topic("orders") == nil {
			t.Errorf("node %d has the image %+v", n.id, n.Image().State)
		}
	}
}

func TestNoClusterIsFoundedWithoutEveryVoter(t *testing.T) {
	c := newCluster(t, 1, 3, 0)
	c.node(1).start()
	c.node(2).start()
	if c.world.RunUntil(c.node(1).registered, 10*time.Second) {
		t.Fatal("two of three voters founded a cluster, though the third might belong to one")
	}
	if !slices.ContainsFunc(c.trace, func(line string) bool { return strings.Contains(line, "unreachable=3@n3:9093") }) {
		t.Error("nobody said which voter is missing")
	}
	c.startAll()
}

func TestFoundingSurvivesAFaultAtAnyMoment(t *testing.T) {
	faults := []func(*node){(*node).wipe, func(n *node) { n.machine.PowerOff() }, func(n *node) { n.machine.Crash() }}
	forSeeds(t, 30, func(t *testing.T, seed uint64) {
		c := newCluster(t, seed, 3, 0)
		random := c.world.Rand("test")
		for _, n := range c.nodes {
			n.start()
		}
		victim := c.nodes[random.IntN(3)]
		c.world.RunFor(time.Duration(random.Int64N(int64(50 * time.Millisecond))))
		c.world.Network().Stall(victim.machine.Name(), c.nodes[random.IntN(3)].machine.Name(), time.Duration(random.IntN(300))*time.Millisecond)
		c.world.RunFor(time.Duration(random.Int64N(int64(20 * time.Millisecond))))
		faults[seed%3](victim)
		c.startAll()
		if len(c.up()) != 3 {
			t.Error("a node stopped")
		}
	})
}

func TestWipedVotersTakeTheirVotesBackOneAfterAnother(t *testing.T) {
	c := running(t, 3, 0)
	c.node(1).create(1)
	for _, n := range c.nodes {
		n.wipe()
		c.startAll()
	}
	c.controller().machine.Crash()
	c.settle()
	if c.follower().Image().Topic("orders") == nil {
		t.Error("the topic is lost")
	}
}

func TestAWipedVoterDoesNotVoteOnWhatItHasLost(t *testing.T) {
	c := running(t, 3, 0)
	leader, behind := c.controller(), c.follower()
	behind.machine.Crash()
	leader.create(1)
	wiped := c.follower()
	leader.machine.Crash()
	wiped.wipe()
	wiped.start()
	behind.start()
	if c.world.RunUntil(behind.registered, 20*time.Second) {
		t.Fatal("two nodes that both lack the topic formed a majority")
	}
	c.startAll()
	if behind.Image().Topic("orders") == nil {
		t.Error("the topic is lost")
	}
}

func TestADamagedRaftLogIsFetchedAnew(t *testing.T) {
	c := running(t, 3, 0)
	n := c.controller()
	n.create(1)
	n.machine.Crash()
	flipLastWrite(t, n)
	c.startAll()
	if n.Image().Topic("orders") == nil || c.marks["meta: a folder gives up a damaged Raft log"] != 1 {
		t.Errorf("topics %v, marks %v", n.Image().Topics(), c.marks)
	}
}

func TestALoneNodeRefusesToForgetADamagedRecord(t *testing.T) {
	_, n := lone(t)
	n.create(1)
	n.machine.Crash()
	flipLastWrite(t, n)
	n.start()
	n.expectFatal("meta/raft is damaged at byte")
}

func flipLastWrite(t *testing.T, n *node) {
	files := n.machine.Disk().Files("meta")
	raft := files[slices.IndexFunc(files, func(f simdisk.FileView) bool { return f.Name == "raft" })]
	if err := n.machine.Disk().FlipBit("meta/raft", int64(len(raft.Bytes)-30)); err != nil {
		t.Fatal(err)
	}
}

func TestAFailedSyncStopsTheNode(t *testing.T) {
	c, n := lone(t)
	n.machine.Disk().Fail(simdisk.Sync, 1)
	n.CreateTopic(meta.TopicSpec{Name: "orders", Partitions: 1, ReplicationFactor: 1}, waitLimit, func(*meta.Topic, error) {})
	n.expectFatal("writing meta/raft: ")
	c.startAll()
}

func TestAFullDiskOnlyDelaysTheMetadata(t *testing.T) {
	c, n := lone(t)
	n.machine.Disk().SetCapacity(n.machine.Disk().Used() + 5)
	c.world.After(5*time.Second, func() { n.machine.Disk().SetCapacity(0) })
	n.create(1)
	n.machine.PowerOff()
	c.startAll()
	if n.Image().Topic("orders") == nil {
		t.Error("the topic is lost")
	}
}

func TestAFolderServesOnlyItsOwnNodeAndVoters(t *testing.T) {
	c := running(t, 3, 0)
	n := c.node(2)
	n.stop()
	n.id = 3
	n.start()
	n.expectFatal("belongs to node 2, not to node 3")
	n.id, n.voters = 2, nil
	n.start()
	n.expectFatal("whose voters are [1 2 3] and not [2]")
	n.voters = c.voters
	c.startAll()
}

func TestANodeOfAnotherClusterStopsItselfAndNobodyElse(t *testing.T) {
	c := running(t, 3, 0)
	foreign, ours := c.node(1), c.node(2).Image().ClusterID
	// Node 1's folder is replaced by one that was founded with two other machines.
	foreign.wipe()
	foreign.voters = []meta.Voter{c.voters[0], {Node: 2, Address: "x2:9093"}, {Node: 3, Address: "x3:9093"}}
	others := []*node{c.add("x2", 2), c.add("x3", 3), foreign}
	for _, n := range others {
		n.voters = foreign.voters
		n.start()
	}
	c.await("the other cluster", foreign.registered)
	for _, n := range others {
		n.machine.Crash()
	}

	// A node that starts while it can see only the foreign one does not believe it.
	c.node(2).machine.Crash()
	c.node(3).machine.Crash()
	foreign.voters = c.voters
	foreign.start()
	c.node(2).start()
	c.world.RunFor(10 * time.Second)
	c.node(3).start()
	foreign.expectFatal("it belongs to cluster " + ours)
	c.settle()
	if diff := cmp.Diff([]ids.Node{2, 3}, []ids.Node{c.up()[0].id, c.up()[1].id}); diff != "" {
		t.Error(diff)
	}
}

func TestANewNodeWithAnotherVoterListIsToldSo(t *testing.T) {
	c := running(t, 3, 0)
	n := c.add("n4", 4)
	n.voters = append(slices.Clone(c.voters), meta.Voter{Node: 4, Address: "n4:9093"})
	n.start()
	n.expectFatal("its voters are [1 2 3], and this node's are [1 2 3 4]")
}

func TestASecondProcessWithARunningNodesIDIsTurnedAway(t *testing.T) {
	for id := range ids.Node(4) {
		c := running(t, 3, 1)
		original := c.node(id + 1)
		epoch, twin := original.epoch, c.add("twin", original.id)
		twin.start()
		twin.expectFatal("is already running at \"" + original.machine.Name())
		c.settle()
		if original.fatal != nil || original.Image().Node(original.id).Epoch != epoch {
			t.Errorf("node %d was disturbed: %v", original.id, original.fatal)
		}
	}
}
