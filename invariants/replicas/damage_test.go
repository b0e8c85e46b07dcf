package replicas_test

import (
	"testing"

	"quipu/core/base/ids"
	"quipu/invariants/disklog"
	"quipu/invariants/replicas"
)

func TestLossIsExcusedOnlyWhereItIsAllowedAndReported(t *testing.T) {
	runScenarios(t, plain, []scenario{
		{"the metadata cannot know before the registration", "", func(c *cluster) { c.losePower(3) }},
		{"it must know after", replicas.PromiseElectable, func(c *cluster) {
			c.losePower(3)
			c.NodeRegistered(3)
			c.apply()
		}},
		{"a report does not excuse a loss within the promise", replicas.PromiseElectable, func(c *cluster) {
			c.losePower(3)
			c.electAfterLoss(true)
		}},
		{"nor one that overlooks the only complete copy", replicas.PromiseElectable, func(c *cluster) {
			c.losePower(2)
			c.losePower(3)
			c.electAfterLoss(true)
		}},
		{"a loss beyond the promise is reported", "", func(c *cluster) {
			c.losePower(1)
			c.losePower(2)
			c.losePower(3)
			c.electAfterLoss(true)
		}},
		{"a loss beyond the promise is silent", replicas.PromiseElectable, func(c *cluster) {
			c.losePower(1)
			c.losePower(2)
			c.losePower(3)
			c.electAfterLoss(false)
		}},
	})
	durable := plain
	durable.Durable = true
	runScenarios(t, durable, []scenario{
		{"a durable topic has no excuse", replicas.PromiseElectable, func(c *cluster) { c.losePower(3) }},
		{"nor any reason for a doubtful election", replicas.PromiseCrashCostsNothing, func(c *cluster) {
			c.state.Leader, c.state.LeaderEpoch, c.state.LossEpoch = 3, 1, 1
			c.apply()
		}},
	})
}

func TestLostFilesAreExcusedOnlyUntilTheLogIsRecovered(t *testing.T) {
	cutShort := func(c *cluster) {
		c.NodeStopped(3)
		c.store(3, older)
		c.Damaged(3, replicas.LostFiles)
		c.NodeRegistered(3)
		c.apply()
	}
	runScenarios(t, plain, []scenario{
		{"while it recovers", "", cutShort},
		{"it serves as if nothing had happened", replicas.PromiseElectable, func(c *cluster) {
			cutShort(c)
			c.follows(3, 1)
		}},
	})
}

func TestWhatAnElectionGivesUpMustBeSetAside(t *testing.T) {
	config := plain
	config.Unclean = true
	giveUp := func(keptOn ...ids.Node) func(*cluster) {
		return func(c *cluster) {
			c.losePower(3)
			c.electAfterLoss(true)
			for _, node := range keptOn {
				c.disks[node].aside = []disklog.Segment{{Bytes: newer}}
			}
			c.keepFirst(c.CheckSetAside())
		}
	}
	runScenarios(t, config, []scenario{{"by all that had it", "", giveUp(1, 2)}, {"by one of them", replicas.PromiseSetAside, giveUp(1)}})
}

func TestAFailedSyncIsExcusedUntilTheReplicaIsOutInALaterEpoch(t *testing.T) {
	rejoinIn := func(epoch ids.LeaderEpoch) func(*cluster) {
		return func(c *cluster) {
			c.setISR(1, 2)
			c.Damaged(3, replicas.FailedSync)
			c.store(3, older)
			c.state.LeaderEpoch = epoch
			c.apply()
			c.setISR(1, 2, 3)
		}
	}
	runScenarios(t, plain, []scenario{
		{"a proposal overtakes the resignation", "", rejoinIn(0)},
		{"a proposal outlives the resignation", replicas.PromiseElectable, rejoinIn(1)},
		{"the replica reopens its log while it is electable", replicas.PromiseElectable, func(c *cluster) {
			rejoinIn(0)(c)
			c.keepFirst(c.ObserveReplicas(3, 0, []replicas.ReplicaState{{Failed: true}}))
			c.follows(3, 1)
		}},
	})
}

func TestAfterALossCopiesMayDifferOnlyInWhatTheOldLeaderCompacted(t *testing.T) {
	config := plain
	config.Compacted, config.Unclean = true, true
	// Node 3 is elected with offset 2 yet to be written, and never gets offset 1, which the others have.
	electWith := func(epochStart ids.Offset) func(*cluster) {
		return func(c *cluster) {
			last := entry(2, 0, "j=last")
			c.storeOnAll(older, newer, last)
			c.state.Leader, c.state.LeaderEpoch, c.state.LossEpoch = 3, 1, 1
			c.store(3, older)
			c.setISR(3)
			c.observe(3, 0, replicas.ReplicaState{Leading: true, HighWatermark: 1, EpochStartOffset: epochStart})
			c.store(3, older, last)
			c.setISR(1, 2, 3)
			c.leads(3, 3)
		}
	}
	runScenarios(t, config, []scenario{
		{"the gap came from the old leader", "", electWith(3)},
		{"the gap is the new leader's own", replicas.PromiseElectable, electWith(1)},
		{"the new leader writes where it said that copies would go", replicas.PromiseElectable, func(c *cluster) {
			c.state.Leader, c.state.LeaderEpoch, c.state.LossEpoch = 3, 1, 1
			c.store(3, older)
			c.setISR(3)
			c.observe(3, 0, replicas.ReplicaState{Leading: true, HighWatermark: 1, EpochStartOffset: 3})
			c.store(3, older, entry(1, 1, "k=own"))
			c.setISR(1, 2, 3)
			c.leads(3, 2)
		}},
	})
}

func TestDamageIsAllowedRightUpToThePromise(t *testing.T) {
	c := newCluster(plain)
	want := func(when string, survives bool) {
		t.Helper()
		if c.MustSurvive(2, replicas.PowerCut) != survives {
			t.Errorf("%s, a power cut on node 2 is survivable: %t", when, !survives)
		}
	}
	want("at first", true)
	c.losePower(3)
	want("while node 1 is complete", true)
	c.losePower(1)
	want("while it has the only complete copy", false)
	c.state.Leader, c.state.LeaderEpoch = 2, 1
	c.setISR(2)
	c.NodeRegistered(1)
	c.NodeRegistered(3)
	want("while the others are catching up", false)
	c.storeOnAll(older, newer)
	c.setISR(1, 2, 3)
	want("once they have rejoined", true)
	c.FlipBit(3, c.state.ID, 30, func(_ string, position int) { c.disks[3].segment.Bytes[position] ^= 1 })
	c.store(3, c.disks[3].segment.Bytes)
	c.apply()
	want("while node 3 has a flipped bit", false)
	if c.first != nil {
		t.Errorf("the checker did not see through its own damage: %v", c.first)
	}
	c.store(2, c.disks[3].segment.Bytes)
	if c.apply(); c.first == nil {
		t.Error("damage spread unseen")
	}
}
