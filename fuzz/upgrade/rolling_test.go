package upgrade

import (
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"quipu/core/base/feature"
	"quipu/fuzz/harness"
	"quipu/fuzz/scenario"
)

// The steps are those of "Upgrading" in docs/operations.md, and the clients run through them all.
// The levels and the setting are those of the step from the latest release to this tree.
func TestThreeNodesAreUpgradedUnderLoad(t *testing.T) {
	t.Parallel()
	const upgraded = "" // this tree's binary
	released := harness.Release(t, releases[len(releases)-1])
	// With a snapshot after every few entries, each release gets to read the other's.
	cluster := harness.New(t, 3, "offsets.topic.num.partitions=3", "transaction.state.log.num.partitions=3",
		"metadata.log.max.entries.between.snapshots=3", "leader.imbalance.check.interval.seconds=1")
	for _, node := range cluster.Nodes {
		node.Binary = released
	}
	cluster.StartAll()
	load := scenario.StartLoad(t, cluster)
	one, two, three := cluster.Node(1), cluster.Node(2), cluster.Node(3)
	restart := func(node *harness.Node, binary string, settings ...string) {
		t.Helper()
		node.Stop()
		load.AwaitProgress()
		flags := node.Flags
		for _, setting := range settings {
			node.Flags = append(slices.Clip(node.Flags), "--set", setting)
		}
		node.Binary = binary
		node.Start()
		node.Flags = flags
		cluster.AwaitWhole()
		load.AwaitProgress()
	}

	restart(one, upgraded)
	awaitHeldBackBy(t, cluster, "nodes 2 and 3", one)
	restart(two, upgraded)
	awaitHeldBackBy(t, cluster, "node 3", one, two)

	t.Log("a node goes back, and the others are upgraded")
	restart(one, released)
	restart(three, upgraded)
	awaitHeldBackBy(t, cluster, "node 1", two, three)

	t.Log("max.feature.level keeps the way back open")
	restart(one, upgraded, "max.feature.level=1")
	awaitHeldBackBy(t, cluster, "node 1", one, two, three)
	restart(two, released)
	restart(two, upgraded)

	t.Log("the level rises")
	restart(one, upgraded)
	awaitLevel(t, feature.Highest, one, two, three)
	same(t, "the answer to write.caching", "", cachingError(t, two))
	if list := cluster.Quipu("", "node", "list", "--json"); strings.Contains(list.OK(), `"holds_feature_level_back":true`) || strings.Contains(list.Stderr(), "held back") {
		t.Errorf("the level has risen, and the list is:\n%s%s", list.Stdout(), list.Stderr())
	}
	load.AwaitProgress()

	t.Log("the release is kept out")
	three.Stop()
	checkRefusesFolder(t, three, released)
	checkCannotJoin(t, cluster, three, released, load)
	three.Start()
	cluster.AwaitWhole()
	load.AwaitProgress()
	load.Audit()
}

// levelOf is the cluster's feature level, as an upgraded node tells it.
func levelOf(node *harness.Node) (feature.Level, error) {
	request := kmsg.NewPtrApiVersionsRequest()
	request.ClientSoftwareName, request.ClientSoftwareVersion = "test", "1"
	response, err := node.Ask(request)
	if err != nil {
		return 0, err
	}
	for _, finalized := range response.(*kmsg.ApiVersionsResponse).FinalizedFeatures {
		if finalized.Name == feature.Name {
			return feature.Level(finalized.MaxVersionLevel), nil
		}
	}
	return 0, fmt.Errorf("node %d does not tell %s", node.ID, feature.Name)
}

// awaitLevel also shows that a level has not been passed, since it never falls.
func awaitLevel(t *testing.T, want feature.Level, nodes ...*harness.Node) {
	t.Helper()
	for _, node := range nodes {
		harness.Eventually(t, fmt.Sprintf("node %d to have feature level %d", node.ID, want), func() error {
			level, err := levelOf(node)
			if level > want {
				t.Fatalf("node %d has feature level %d, want %d", node.ID, level, want)
			} else if err == nil && level < want {
				err = fmt.Errorf("it has %d", level)
			}
			return err
		})
	}
}

// awaitHeldBackBy checks that the list names the older nodes, and that each upgraded
// node refuses a setting of the next level and says which node to upgrade.
func awaitHeldBackBy(t *testing.T, cluster *harness.Cluster, older string, upgraded ...*harness.Node) {
	t.Helper()
	harness.Eventually(t, "the list to name "+older, func() error {
		list := cluster.Quipu("", "node", "list")
		if list.OK(); !strings.Contains(list.Stderr(), "held back at 1: upgrade, or lift max.feature.level on, "+older+"\n") {
			return fmt.Errorf("it says %q", list.Stderr())
		}
		return nil
	})
	for _, node := range upgraded {
		// A new controller names every node that it has yet to hear from. One of the release names only itself.
		harness.Eventually(t, "the refusal to name "+older, func() error {
			message := cachingError(t, node)
			if message == "" {
				t.Fatalf("node %d took write.caching", node.ID)
			}
			if _, named, found := strings.Cut(message, "upgrade, or start, node"); !found || !strings.Contains(older, strings.TrimLeft(named, "s ")) {
				return fmt.Errorf("node %d says %q", node.ID, message)
			}
			return nil
		})
	}
	awaitLevel(t, feature.Initial, upgraded...)
}

// cachingError asks a node to turn write.caching on for the producer's topic, and gives why it would not.
func cachingError(t *testing.T, node *harness.Node) (message string) {
	t.Helper()
	harness.Eventually(t, "an answer about write.caching", func() error {
		response, err := node.Ask(&kmsg.IncrementalAlterConfigsRequest{Resources: []kmsg.IncrementalAlterConfigsRequestResource{{
			ResourceType: kmsg.ConfigResourceTypeTopic, ResourceName: scenario.LoadTopic,
			Configs: []kmsg.IncrementalAlterConfigsRequestResourceConfig{{Name: "write.caching", Value: new("true")}},
		}}})
		if err != nil {
			return err
		}
		answer := response.(*kmsg.IncrementalAlterConfigsResponse).Resources[0]
		if err = kerr.ErrorForCode(answer.ErrorCode); err != nil && !kerr.IsRetriable(err) {
			message, err = fmt.Sprint(err, ": ", *answer.ErrorMessage), nil
		}
		return err
	})
	return message
}

func checkRefusesFolder(t *testing.T, node *harness.Node, binary string) {
	t.Helper()
	logs := func() map[string]string {
		sums := checksums(t, filepath.Join(node.Data, "logs"))
		maps.DeleteFunc(sums, func(path, _ string) bool { return filepath.Ext(path) != ".log" })
		return sums
	}
	before := logs()
	if len(before) == 0 {
		t.Fatal("the node has no logs")
	}
	serve := harness.Run(t, "", harness.CommandOf(t, binary, append([]string{"serve", "--data", node.Data}, node.Flags...)...))
	serve.Fails(1)
	same(t, "the logs after the release has tried the folder", before, logs())
}

func checkCannotJoin(t *testing.T, cluster *harness.Cluster, node *harness.Node, binary string, load *scenario.Load) {
	t.Helper()
	empty := filepath.Join(t.TempDir(), "empty")
	check(t, os.Mkdir(empty, 0o755))
	// It will take connections and never answer, so it must not have the address that clients know the node by.
	flags := slices.Clone(node.Flags)
	flags[slices.Index(flags, "--listen")+1] = harness.Address(harness.Ports(t, 1))
	serve := harness.Run(t, "", harness.CommandOf(t, binary, append([]string{"serve", "--data", empty}, flags...)...))
	defer serve.Kill()
	others := slices.DeleteFunc(slices.Clone(cluster.Nodes), func(other *harness.Node) bool { return other == node })
	for _, other := range others {
		other.Process().AwaitOutput("a node cannot join, since its release is older")
	}
	serve.AwaitOutput("waiting to join a cluster") // which it says after seconds, when it would long have been in
	load.AwaitProgress()
	for _, other := range others {
		harness.Eventually(t, "a list of the brokers", func() error {
			metadata, err := other.Metadata()
			if err == nil && slices.ContainsFunc(metadata.Brokers, func(broker kmsg.MetadataResponseBroker) bool { return broker.NodeID == node.ID }) {
				t.Errorf("node %d lists node %d", other.ID, node.ID)
			}
			return err
		})
	}
}
