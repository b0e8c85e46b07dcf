package process

import (
	"fmt"
	"testing"

	"quipu/fuzz/harness"
	"quipu/fuzz/scenario"
)

type electionRow struct {
	Topic, Result     string
	Partition, Leader int32
}

func TestElectReturnsPartitionsToTheirPreferredLeaders(t *testing.T) {
	t.Parallel()
	cluster := harness.Start(t, 3, "auto.leader.rebalance.enable=false")
	for _, topic := range []string{"events", "orders"} {
		createAssigned(t, cluster, topic, []int32{3, 1, 2}, []int32{3, 2, 1}, []int32{1, 2, 3})
	}
	elect := func(args ...string) *harness.Process {
		return cluster.Quipu("", append([]string{"topic", "elect", "--json"}, args...)...)
	}
	elected := func(args ...string) []electionRow { return decodeLines[electionRow](t, elect(args...).OK()) }

	cluster.Node(3).Stop()
	elect("events").Fails(1, "events-0 and 1 other partition", "down or out of sync")
	same(t, "--unclean, where all have leaders", nil, elected("--all", "--unclean"))
	cluster.Node(3).Start()
	cluster.AwaitWhole()

	elect("missing").Fails(1, `"missing" does not exist`) // and must not be taken for --all
	elect("events", "--partition", "3").Fails(1, "no partition 3")
	same(t, "one partition", []electionRow{{"events", "elected", 1, 3}}, elected("events", "--partition", "1"))
	mixed := elect("missing", "events")
	mixed.Fails(1, `"missing" does not exist`)
	same(t, "the rest of the topic", []electionRow{{"events", "elected", 0, 3}}, decodeLines[electionRow](t, mixed.Stdout()))
	same(t, "all topics", []electionRow{{"orders", "elected", 0, 3}, {"orders", "elected", 1, 3}}, elected("--all"))
	cluster.AwaitNodes(3, "node 3 to lead its four", func(row harness.Listed) bool { return (row.Leads == 4) == (row.Node == 3) })
	again := elect("orders")
	same(t, "once more", "", again.OK())
	hasPhrases(t, again.Stderr(), "no election is needed")

	elect().Fails(2, "name a topic, or give --all")
	elect("events", "--all").Fails(2, "not both")
	elect("--all", "--partition", "0").Fails(2, "needs a topic")
}

func TestAnUncleanElectionGivesUpOnTheNodeThatAPartitionWaitsFor(t *testing.T) {
	t.Parallel()
	cluster := harness.Start(t, 3, "min.insync.replicas=1")
	fourth := cluster.Grow()
	createAssigned(t, cluster, "events", []int32{4, 3})
	createAssigned(t, cluster, "single", []int32{4})
	cluster.Quipu(scenario.Numbers(0, 100), "produce", "events").OK()
	cluster.Node(3).Stop()
	cluster.Quipu(scenario.Numbers(100, 200), "produce", "events").OK() // only node 4 has these
	fourth.Stop()
	cluster.Node(3).Start()
	harness.Eventually(t, "the partition to be without a leader", func() error {
		metadata, err := cluster.Node(3).Metadata("events")
		if err == nil && metadata.Topics[0].Partitions[0].Leader >= 0 {
			err = fmt.Errorf("it is %+v", metadata.Topics[0].Partitions[0])
		}
		return err
	})

	cluster.Quipu("", "topic", "elect", "events").Fails(1, "events-0", "down or out of sync")
	cluster.Quipu("", "topic", "elect", "single", "--unclean").Fails(1, "single-0", "no running node has a replica")
	forced := cluster.Quipu("", "topic", "elect", "events", "--unclean", "--json")
	same(t, "the election", []electionRow{{"events", "elected-uncleanly", 0, 3}}, decodeLines[electionRow](t, forced.OK()))
	hasPhrases(t, forced.Stderr(), "records may be lost")
	cluster.Quipu("later\n", "produce", "events").OK()
	same(t, "what is left", scenario.Numbers(0, 100)+"later\n", cluster.Quipu("", "consume", "events", "--exit-at-end").OK())
}

func TestANodeThatReturnsAfterItsOnlyCopyWasMovedWithoutItSetsThatAside(t *testing.T) {
	t.Parallel()
	cluster := harness.Start(t, 3)
	fourth := cluster.Grow()
	createAssigned(t, cluster, "single", []int32{4})
	cluster.Quipu("irreplaceable\n", "produce", "single").OK()
	fourth.Kill()
	cluster.Quipu("", "topic", "alter", "single", "--set", "unclean.leader.election.enable=true").OK()
	cluster.Quipu("", "node", "drain", "4").OK()
	fourth.Start()
	fourth.Process().AwaitOutput("set-aside")
	hasPhrases(t, dumpSetAside(t, fourth), "irreplaceable")
}
