package meta_test

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"

	"quipu/core/base/feature"
	"quipu/core/cluster/meta"
)

// heldAtInitialLevel makes a node act as one of the first release.
var heldAtInitialLevel = map[string]string{"max.feature.level": "1"}

// notUpgraded is three voters and a learner, all held at the initial level.
func notUpgraded(t *testing.T, seed uint64) *cluster {
	c := newCluster(t, seed, 3, 1)
	for _, n := range c.nodes {
		n.settings = heldAtInitialLevel
	}
	c.startAll()
	return c
}

// upgrade restarts the node with every level.
func (n *node) upgrade() {
	n.cluster.t.Helper()
	n.stop()
	n.settings = nil
	n.start()
	n.cluster.settle()
}

// expectLevel fails unless the running nodes have the level when all that could change it has had its time.
func (c *cluster) expectLevel(want feature.Level) {
	c.t.Helper()
	c.world.RunUntil(func() bool { return false }, waitLimit/4)
	for _, n := range c.up() {
		if got := n.Image().Level(); got != want {
			c.t.Fatalf("node %d has level %d, want %d", n.id, got, want)
		}
	}
}

// expectCachingRefused fails unless a topic with write.caching is refused in those last words, in earnest and on trial.
func (n *node) expectCachingRefused(words string) {
	n.cluster.t.Helper()
	for _, trial := range []bool{false, true} {
		_, err := n.tryCreate(meta.TopicSpec{Name: "cached", Partitions: 1, ReplicationFactor: 1, Settings: map[string]string{"write.caching": "true"}, ValidateOnly: trial})
		if !errors.Is(err, kerr.UnsupportedVersion) || !strings.HasSuffix(err.Error(), words) {
			n.cluster.t.Errorf("got %v, want an error that ends in %q", err, words)
		}
	}
}

func TestAClusterIsFoundedAtTheHighestLevelThatAllVotersKnow(t *testing.T) {
	if level := running(t, 3, 0).node(1).Image().Level(); level != feature.Highest {
		t.Errorf("a new cluster has level %d", level)
	}
	c := newCluster(t, 1, 3, 0)
	c.node(3).settings = heldAtInitialLevel
	c.startAll()
	c.expectLevel(feature.Initial)
}

func TestTheLevelRisesWithTheLastNodeAndNoSooner(t *testing.T) {
	forSeeds(t, 4, func(t *testing.T, seed uint64) {
		c := notUpgraded(t, seed)
		last := c.nodes[seed%4]
		for _, n := range c.nodes {
			if n != last {
				n.upgrade()
				c.expectLevel(feature.Initial)
			}
		}
		c.nodes[(seed+1)%4].expectCachingRefused(fmt.Sprint("upgrade, or start, node ", last.id))
		last.upgrade()
		c.expectLevel(feature.Highest)
	})
}

func TestANodeThatIsDownHoldsTheLevelThoughItWasUpgraded(t *testing.T) {
	for name, down := range map[string]func(*node){"stopped": (*node).stop, "crashed": func(n *node) { n.machine.Crash() }} {
		t.Run(name, func(t *testing.T) {
			c := notUpgraded(t, 1)
			for _, n := range c.nodes[:3] {
				n.upgrade()
			}
			// The controller stays, and has heard this voter say that it knows the next level.
			away := c.follower()
			down(away)
			c.node(4).upgrade()
			c.expectLevel(feature.Initial)
			c.node(4).expectCachingRefused(fmt.Sprint("upgrade, or start, node ", away.id))

			away.settings = heldAtInitialLevel // it went down in order to go back
			c.startAll()
			c.expectLevel(feature.Initial)
			away.upgrade()
			c.expectLevel(feature.Highest)
		})
	}
}

func TestRemovingTheNodeThatHoldsTheLevelLetsItRise(t *testing.T) {
	c := notUpgraded(t, 1)
	c.node(4).stop()
	for _, n := range c.nodes[:3] {
		n.upgrade()
	}
	c.expectLevel(feature.Initial)
	if err := c.call(func(done func(error)) { c.node(1).UnregisterBroker(4, waitLimit, done) }); err != nil {
		t.Fatal(err)
	}
	c.expectLevel(feature.Highest)
}

func TestANodeBelowTheLevelStopsAndSaysWhy(t *testing.T) {
	for name, prepare := range map[string]func(*node){"with its folder": (*node).stop, "with an empty one": (*node).wipe} {
		for _, entries := range []string{"2", "10000"} { // the level is in a snapshot, or in the log
			t.Run(name+"/"+entries, func(t *testing.T) {
				c := newCluster(t, 1, 3, 0)
				c.settings["metadata.log.max.entries.between.snapshots"] = entries
				n := c.node(3)
				n.settings = heldAtInitialLevel
				c.startAll()
				n.upgrade()
				c.expectLevel(feature.Highest)

				prepare(n)
				epoch := c.node(1).Image().BrokerEpoch(n.id)
				n.settings = heldAtInitialLevel
				n.start()
				n.expectFatal("raise max.feature.level")
				c.expectLevel(feature.Highest)
				if c.node(1).Image().BrokerEpoch(n.id) != epoch {
					t.Error("it registered")
				}
				n.settings = nil
				c.startAll()
			})
		}
	}
}

func TestTheControllersWriteCachingCountsOnceTheLevelHasRisen(t *testing.T) {
	c := newCluster(t, 1, 3, 1)
	c.settings["log.write.caching"] = "true"
	c.node(4).settings = heldAtInitialLevel
	c.node(3).settings = heldAtInitialLevel
	c.startAll()
	c.node(1).create(1)
	caching := func(n *node) bool { return n.Image().Topic("orders").WriteCaching() }
	c.node(3).upgrade()
	if slices.ContainsFunc(c.nodes, caching) {
		t.Error("a topic has write caching at the initial level")
	}
	c.node(4).upgrade()
	c.expectLevel(feature.Highest)
	if slices.ContainsFunc(c.nodes, func(n *node) bool { return !caching(n) }) {
		t.Error("the level has risen, and a node's topic has no write caching")
	}
}
