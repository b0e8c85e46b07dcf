package replicas_test

import (
	"slices"
	"testing"

	"quipu/invariants/replicas"
)

func TestAnAllowedLossIsCountedForItsPartition(t *testing.T) {
	config := plain
	config.Unclean = true
	c := newCluster(config)
	c.losePower(3)
	c.electAfterLoss(true)
	if want := []replicas.Loss{{Partition: "t-0", Records: 1, Reported: true}}; !slices.Equal(c.Losses(), want) || !c.MayHaveLost("t-0") || c.MayHaveLost("t-1") {
		t.Errorf("got %+v, want %+v", c.Losses(), want)
	}
}

func TestDamageThatWasRepairedExcusesNothing(t *testing.T) {
	config := plain
	config.Durable = true
	wipe := func(c *cluster) {
		c.NodeStopped(3)
		c.Damaged(3, replicas.Wipe)
		c.setISR(1, 2)
		c.NodeRegistered(3)
	}
	reportLoss := func(c *cluster) {
		c.state.Leader, c.state.LeaderEpoch, c.state.LossEpoch = 2, 1, 1
		c.apply()
	}
	runScenarios(t, config, []scenario{
		{"while it lasts", "", func(c *cluster) { wipe(c); reportLoss(c) }},
		{"afterwards", replicas.PromiseCrashCostsNothing, func(c *cluster) { wipe(c); c.setISR(1, 2, 3); reportLoss(c) }},
	})
}

func TestCompactionWaitsForItsLag(t *testing.T) {
	config := plain
	config.Compacted, config.MinCompactionLagMs = true, 500
	compactAt := func(wall int64) func(*cluster) {
		return func(c *cluster) {
			c.store(2, newer)
			c.observe(2, wall, replicas.ReplicaState{HighWatermark: 2})
		}
	}
	runScenarios(t, config, []scenario{{"in time", "", compactAt(1500)}, {"early", replicas.PromiseCompactionLag, compactAt(1499)}})
}
