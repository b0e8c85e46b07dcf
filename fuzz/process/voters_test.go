package process

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/twmb/franz-go/pkg/kadm"

	"quipu/fuzz/harness"
	"quipu/fuzz/scenario"
)

// These tests follow "Changing the voters" in docs/operations.md.

func flagOf(node *harness.Node, name string) *string {
	return &node.Flags[slices.Index(node.Flags, name)+1]
}

// listVoters gives a node the --voters of these nodes.
func listVoters(node *harness.Node, voters ...*harness.Node) {
	var list []string
	for _, voter := range voters {
		list = append(list, fmt.Sprintf("%d@%s", voter.ID, *flagOf(voter, "--peer-listen")))
	}
	*flagOf(node, "--voters") = strings.Join(list, ",")
}

func awaitVoters(cluster *harness.Cluster, voters ...int32) {
	cluster.AwaitNodes(len(cluster.Nodes), fmt.Sprint("the voters to be ", voters), func(row harness.Listed) bool {
		return slices.Contains(voters, row.Node) == (row.Role == "voter" || row.Role == "controller")
	})
}

// committedOffset asks again if the client picks a node that is gone.
func committedOffset(t *testing.T, cluster *harness.Cluster, group, topic string) (offset int64) {
	admin := cluster.Admin()
	harness.Eventually(t, "the offsets of "+group, func() error {
		committed, err := admin.FetchOffsets(harness.Context(t), group)
		offset = committed[topic][0].At
		return err
	})
	return offset
}

func TestALoneNodeGrowsToThreeVotersUnderLoadAndIsThenLostForGood(t *testing.T) {
	t.Parallel()
	const partitions = 3
	cluster := harness.Start(t, 1, "offsets.topic.num.partitions=4")
	first := cluster.Node(1)
	cluster.CreateTopic("orders", partitions)
	offsets := kadm.Offsets{}
	offsets.Add(kadm.Offset{Topic: "orders", At: 7, LeaderEpoch: -1})
	must(t, cluster.Admin().CommitAllOffsets(harness.Context(t), "idle", offsets))
	first.Stop()
	peer := harness.Address(harness.Ports(t, 1))
	first.Flags = append(first.Flags, "--id", "1", "--peer-listen", peer, "--voters", "1@"+peer)
	first.Start()

	traffic := scenario.StartTrickle(t, cluster, "orders") // Its client, like the reader's, knows only node 1 to begin with.
	reader := cluster.Quipu("", "consume", "orders", "--group", "auditors")
	reader.AwaitOutput("0\n")
	cluster.Quipu("", "node", "demote", "1").Fails(1, "only voter")
	cluster.Quipu("", "node", "promote", "2").Fails(1, "no node 2")
	cluster.Quipu("", "topic", "alter", "orders", "--replication-factor", "3", "--set", "retention.ms=1").Fails(1, "needs as many nodes")
	cluster.Grow()
	cluster.Grow()
	cluster.Quipu("", "node", "promote", "2").OK()
	promotion := cluster.Quipu("", "node", "promote", "3")
	hasPhrases(t, promotion.OK()+promotion.Stderr(), "node 3 is now a voter", "can spare 1 of them", "topic alter orders --replication-factor 3")
	hasPhrases(t, cluster.Quipu("", "topic", "alter", "orders", "--replication-factor", "3").OK(), "replication factor 3")
	traffic.AwaitProgress(partitions)
	first.Kill()
	traffic.AwaitProgress(partitions)

	hasPhrases(t, cluster.Quipu("", "node", "promote", "3").OK(), "a voter already")
	cluster.Quipu("", "node", "demote", "2").Fails(1, "would lose the majority", "node 1")
	hasPhrases(t, cluster.Quipu("", "topic", "create", "later").OK(), "replication factor 3")
	outcomes := traffic.Finish()
	must(t, scenario.Audit(outcomes, cluster.Read("orders")))
	reader.Await("the group to read every record", func() error {
		if read := len(slices.Compact(slices.Sorted(slices.Values(reader.Lines())))); read != len(outcomes) {
			return fmt.Errorf("it has read %d of %d", read, len(outcomes))
		}
		return nil
	})
	reader.Signal(syscall.SIGTERM)
	reader.OK()
	same(t, "the offset from before the growth", int64(7), committedOffset(t, cluster, "idle", "orders"))
	t.Logf("%d records", len(outcomes))

	// Its replacement has the first flags, which list it alone. It must join, and found nothing.
	must(t, os.RemoveAll(first.Data))
	cluster.StartAll()
	cluster.AwaitWhole()
	awaitVoters(cluster, 1, 2, 3)
}

func TestAVoterIsExchangedForAnotherWhateverTheFlagsList(t *testing.T) {
	t.Parallel()
	cluster := harness.Start(t, 3)
	topic := newEvents(t, cluster)
	fourth := cluster.Grow()
	cluster.Quipu("", "node", "promote", "4").OK()
	fourth.Stop()
	listVoters(fourth, cluster.Nodes...)
	cluster.StartAll()
	cluster.Quipu("", "node", "drain", "1").OK()
	cluster.Quipu("", "node", "demote", "1").OK()
	awaitVoters(cluster, 2, 3, 4)
	cluster.Node(1).Stop()
	cluster.Quipu("", "node", "promote", "1").Fails(1, "node 1 is down")
	cluster.Quipu("", "node", "remove", "1").OK()

	for _, node := range cluster.Nodes[1:] {
		node.Kill()
	}
	cluster.Node(2).Launch() // It still lists nodes 1, 2 and 3, and needs the vote of node 4.
	fourth.Start()
	listVoters(cluster.Node(3), cluster.Nodes[1:]...)
	cluster.Node(3).Start()
	cluster.AwaitWhole()
	topic.expect(topic.written)
	cluster.Quipu("", "topic", "alter", "events", "--replication-factor", "1").OK()
	topic.expect(topic.written)
}
