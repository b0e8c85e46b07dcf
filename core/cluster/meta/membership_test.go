package meta_test

import (
	"errors"
	"slices"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/twmb/franz-go/pkg/kerr"

	"quipu/core/base/ids"
	"quipu/core/cluster/meta"
)

// raftMembers lists the node id of each member of the Raft group.
func (n *node) raftMembers() (nodes []ids.Node) {
	n.cluster.t.Helper()
	var status *meta.QuorumStatus
	if err := n.cluster.call(func(done func(error)) {
		n.DescribeQuorum(func(r *meta.QuorumStatus, err error) { status = r; done(err) })
	}); err != nil {
		n.cluster.t.Fatal(err)
	}
	for _, member := range status.Replicas {
		nodes = append(nodes, member.Key.Node)
	}
	return nodes
}

func (n *node) unregister(id ids.Node) error {
	return n.cluster.call(func(done func(error)) { n.UnregisterBroker(id, waitLimit, done) })
}

func TestAReplacedVoterCountsEvenIfTheOthersRestartAndTheControllerIsLost(t *testing.T) {
	forSeeds(t, 5, func(t *testing.T, seed uint64) {
		c := newCluster(t, seed, 3, 0)
		c.startAll()
		c.follower().wipe()
		c.startAll()
		c.world.RunFor(time.Second)
		lost := c.controller()
		for _, n := range c.nodes {
			n.machine.Crash()
		}
		lost.wipe()
		c.startAll()
	})
}

func TestALearnerFollowsAControllerThatItKnowsByAnOldAddress(t *testing.T) {
	c := running(t, 3, 1)
	c.node(3).wipe()
	moved := c.add("elsewhere", 3)
	moved.voters = append(slices.Clone(c.voters[:2]), meta.Voter{Node: 3, Address: "elsewhere:9093"})
	c.nodes = []*node{c.node(1), c.node(2), moved, c.node(4)}
	c.startAll()
	for tries := 0; c.controller() != moved; tries++ {
		if tries == 20 {
			t.Fatal("the new machine is never elected")
		}
		// The other old voter misses a record, so it cannot win.
		old := c.controller()
		behind := c.node(3 - old.id)
		behind.machine.Crash()
		c.await("a fencing", func() bool { return moved.Image().Node(behind.id).Fenced })
		old.machine.Crash()
		behind.start()
		c.await("an election", behind.registered)
		c.startAll()
	}
	c.node(4).create(1)
}

func TestAnUnregisteredNodeLeavesTheRaftGroupAndCanJoinAgain(t *testing.T) {
	c := running(t, 3, 1)
	first, fourth := c.node(1), c.node(4)
	if err := first.unregister(4); !errors.Is(err, kerr.InvalidRequest) {
		t.Fatalf("removing a running node: %v", err)
	}
	fourth.stop()
	c.await("a fencing", func() bool { return first.Image().Node(4).Fenced })
	if err := first.unregister(4); err != nil {
		t.Fatal(err)
	}
	c.world.RunFor(5 * time.Second)
	if diff := cmp.Diff([]ids.Node{1, 2, 3}, c.follower().raftMembers()); diff != "" {
		t.Error(diff)
	}
	c.startAll()
	if diff := cmp.Diff([]ids.Node{1, 2, 3, 4}, fourth.raftMembers()); diff != "" {
		t.Error(diff)
	}
}

func TestANodeThatWasRemovedWhileCutOffStops(t *testing.T) {
	c := running(t, 3, 1)
	first, fourth := c.node(1), c.node(4)
	c.isolate(fourth)
	c.await("a fencing", func() bool { return first.Image().Node(4).Fenced })
	if err := first.unregister(4); err != nil {
		t.Fatal(err)
	}
	c.world.RunFor(5 * time.Second)
	c.world.Network().Heal()
	fourth.expectFatal("was removed from the cluster")
}
