package process

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"

	"quipu/fuzz/harness"
	"quipu/fuzz/scenario"
)

// quickToFence keeps the wait for a node that never returns short.
var quickToFence = []string{"broker.session.timeout.ms=3000", "broker.heartbeat.interval.ms=300"}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// eventsTopic is a topic whose partitions each hold the numbers from 0 on.
type eventsTopic struct {
	*harness.Cluster
	t       *testing.T
	written int
}

const eventPartitions = 3

func newEvents(t *testing.T, cluster *harness.Cluster, settings ...string) *eventsTopic {
	cluster.CreateTopic("events", eventPartitions, append(settings, "segment.bytes=400")...)
	n := &eventsTopic{Cluster: cluster, t: t}
	n.grow()
	return n
}

// grow adds several segments to each partition.
func (n *eventsTopic) grow() {
	for range 3 {
		var records []*kgo.Record
		for i := range 20 * eventPartitions {
			records = append(records, &kgo.Record{Partition: int32(i % eventPartitions), Value: fmt.Append(nil, n.written+i/eventPartitions)})
		}
		n.Write("events", records...)
		n.written += 20
	}
}

// expect reads the topic, and wants that many numbers in each partition.
func (n *eventsTopic) expect(count int) {
	n.t.Helper()
	got := make([]string, eventPartitions)
	for _, r := range n.Read("events") {
		got[r.Partition] += string(r.Value) + "\n"
	}
	same(n.t, "records", slices.Repeat([]string{scenario.Numbers(0, count)}, eventPartitions), got)
}

func copyFolder(t *testing.T, from string) string {
	to := filepath.Join(t.TempDir(), "copy")
	must(t, os.CopyFS(to, os.DirFS(from)))
	return to
}

func putBack(t *testing.T, saved, at string) {
	must(t, os.RemoveAll(at))
	must(t, os.CopyFS(at, os.DirFS(saved)))
}

func cutShort(t *testing.T, path string, bytes int64) {
	info, err := os.Stat(path)
	must(t, err)
	must(t, os.Truncate(path, info.Size()-bytes))
}

func doubtfulElections(sites ...harness.Site) (sum int) {
	for _, site := range sites {
		_, after, _ := strings.Cut(site.Await("/metrics", 200, "\nquipu_doubtful_elections_total "), "\nquipu_doubtful_elections_total ")
		var count int
		_, _ = fmt.Sscan(after, &count) // Await has seen the line
		sum += count
	}
	return sum
}

// folderHarms are what may happen to a stopped node's folder. older is a copy from before its last writes.
var folderHarms = map[string]func(t *testing.T, node *harness.Node, older string){
	"all of it gone":   func(t *testing.T, node *harness.Node, _ string) { must(t, os.RemoveAll(node.Data)) },
	"logs gone":        func(t *testing.T, node *harness.Node, _ string) { must(t, os.RemoveAll(node.Data+"/logs")) },
	"meta gone":        func(t *testing.T, node *harness.Node, _ string) { must(t, os.RemoveAll(node.Data+"/meta")) },
	"older logs":       func(t *testing.T, node *harness.Node, older string) { putBack(t, older+"/logs", node.Data+"/logs") },
	"older meta":       func(t *testing.T, node *harness.Node, older string) { putBack(t, older+"/meta", node.Data+"/meta") },
	"raft cut short":   func(t *testing.T, node *harness.Node, _ string) { cutShort(t, node.Data+"/meta/raft", 60) },
	"partitions gone":  eachPartition(func(t *testing.T, segments []string) { must(t, os.RemoveAll(filepath.Dir(segments[0]))) }),
	"segments gone":    eachPartition(func(t *testing.T, segments []string) { must(t, os.Remove(segments[len(segments)-1])) }),
	"ends cut short":   eachPartition(func(t *testing.T, segments []string) { cutShort(t, segments[len(segments)-1], 1) }),
	"starts cut short": eachPartition(func(t *testing.T, segments []string) { cutShort(t, segments[0], 100) }),
	"repaired": func(t *testing.T, node *harness.Node, older string) {
		eachPartition(func(t *testing.T, segments []string) { flipByte(t, segments[0]) })(t, node, older)
		harness.Run(t, "", harness.Command(t, "log", "repair", node.Data)).OK()
	},
}

func eachPartition(harm func(t *testing.T, segments []string)) func(*testing.T, *harness.Node, string) {
	return func(t *testing.T, node *harness.Node, _ string) {
		for partition := range int32(eventPartitions) {
			if segments, _ := filepath.Glob(fmt.Sprintf("%s/logs/events-%d-*/*.log", node.Data, partition)); len(segments) > 0 {
				harm(t, segments)
			}
		}
	}
}

func TestNoHarmToOneFolderLosesARecordInAnyOrderOfStopsAndStarts(t *testing.T) {
	t.Parallel()
	for i, name := range slices.Sorted(maps.Keys(folderHarms)) {
		for round := range harness.Size(1, 6) {
			t.Run(fmt.Sprint(name, " ", round), func(t *testing.T) {
				t.Parallel()
				random := rand.New(rand.NewPCG(uint64(i), uint64(round)))
				cluster := harness.Start(t, []int{3, 3, 5}[round%3], quickToFence...)
				topic := newEvents(t, cluster, fmt.Sprint("min.insync.replicas=", 1+random.IntN(2)))
				order := random.Perm(len(cluster.Nodes))
				// The node that stops last is the one that the cluster trusts most.
				victim := cluster.Nodes[order[len(order)-1]]
				victim.Stop()
				older := copyFolder(t, victim.Data)
				cluster.StartAll()
				cluster.AwaitWhole()
				topic.grow()

				for _, n := range order {
					[]func(){cluster.Nodes[n].Stop, cluster.Nodes[n].Kill}[random.IntN(2)]()
				}
				folderHarms[name](t, victim, older)
				for _, n := range random.Perm(len(cluster.Nodes)) {
					cluster.Nodes[n].Launch()
				}
				cluster.StartAll()
				cluster.AwaitWhole()
				topic.expect(topic.written)
				for _, node := range cluster.Nodes {
					harness.Run(t, "", harness.Command(t, "log", "verify", node.Data)).OK()
				}
			})
		}
	}
}

func TestAMajorityServesAfterAllHaveCrashedAndNoElectionIsDoubtful(t *testing.T) {
	t.Parallel()
	cluster := harness.New(t, 3, quickToFence...)
	sites := cluster.Sites()
	cluster.StartAll()
	topic := newEvents(t, cluster)
	cluster.KillAll()
	cluster.Node(1).Launch()
	cluster.Node(2).Start()
	topic.grow()
	topic.expect(topic.written)
	sites[0].Await("/readyz", 200)
	same(t, "doubtful elections", 0, doubtfulElections(sites[:2]...))
}

func TestAnElectionOfLastResortNamesTheNodeThatItWaitsForAndCanBeForced(t *testing.T) {
	t.Parallel()
	cluster := harness.New(t, 3, quickToFence...)
	sites := cluster.Sites()
	cluster.StartAll()
	topic := newEvents(t, cluster)
	cluster.Node(3).Stop()
	cluster.Quipu("", "topic", "alter", "events", "--set", "write.caching=true").OK()
	for range 3 { // until the setting is in force
		topic.grow()
	}
	cluster.Node(1).Kill()
	cluster.Node(2).Kill()
	cluster.Node(1).Launch()
	cluster.Node(2).Start()

	said := []string{"last resort", "node 3", "quipu topic elect events --unclean"}
	if open := sites[0].Await("/readyz", 503, said[:2]...); strings.Contains(open, "events") {
		t.Errorf("without a login, /readyz names the topic: %s", open)
	}
	sites[0].Await("/topics/events", 200, said...)
	cluster.Node(1).Process().AwaitOutput(said[2])
	if described := cluster.Quipu("", "topic", "describe", "events").OK(); !strings.Contains(described, "node 3. To go on") {
		t.Errorf("topic describe says\n%s", described)
	}
	cluster.Quipu("", "topic", "elect", "events", "--unclean").OK()
	topic.expect(topic.written)
	sites[0].Await("/readyz", 200)
	same(t, "doubtful elections", eventPartitions, doubtfulElections(sites[:2]...))
}

func TestWhatAForcedElectionGivesUpIsSetAsideAndCanBeRead(t *testing.T) {
	t.Parallel()
	cluster := harness.New(t, 3, quickToFence...)
	sites := cluster.Sites()
	cluster.StartAll()
	cluster.Quipu("", "topic", "create", "events", "--set", "min.insync.replicas=1").OK()
	cluster.Quipu("shared\n", "produce", "events").OK()
	cluster.AwaitSameBatches("events")
	cluster.AwaitWhole()
	// Node 1 misses the last record, node 2 loses it, and node 3 keeps it.
	survivor := cluster.Node(3)
	cluster.Node(1).Stop()
	cluster.Quipu("given up\n", "produce", "events").OK()
	cluster.Node(2).Stop()
	survivor.Stop()
	must(t, os.RemoveAll(cluster.Node(2).Data+"/logs"))
	cluster.Node(1).Launch()
	cluster.Node(2).Start()
	cluster.Node(1).Process().AwaitOutput("quipu topic elect events --unclean")
	cluster.Quipu("", "topic", "elect", "events", "--unclean").OK()
	survivor.Start()
	cluster.AwaitWhole()

	same(t, "the topic", "shared\n", cluster.Quipu("", "consume", "events", "--exit-at-end").OK())
	survivor.Process().AwaitOutput("logs/set-aside/")
	aside, _ := filepath.Glob(survivor.Data + "/logs/set-aside/*")
	if dumped := harness.Run(t, "", harness.Command(t, "log", "dump", "--records", aside[0])).OK(); !strings.Contains(dumped, "given up") {
		t.Errorf("what was set aside reads\n%s", dumped)
	}
	same(t, "cuts counted by the node that made one", 1, doubtfulElections(sites[2]))
}

func TestLogsWithoutTheirMetadataFoundNoCluster(t *testing.T) {
	t.Parallel()
	for _, size := range []int{1, 3} {
		t.Run(fmt.Sprint(size), func(t *testing.T) {
			t.Parallel()
			cluster := harness.Start(t, size)
			topic := newEvents(t, cluster)
			saved := stopAndCopy(t, cluster)
			for _, node := range cluster.Nodes {
				must(t, os.RemoveAll(node.Data+"/meta"))
				node.Launch()
			}
			for i, node := range cluster.Nodes {
				node.Refuses("has logs but not their metadata")
				putBack(t, saved[i]+"/meta", node.Data+"/meta")
			}
			cluster.StartAll()
			topic.expect(topic.written)
		})
	}
}

func TestALoneNodeWithoutItsLogsWaitsForThemOrForARepair(t *testing.T) {
	t.Parallel()
	cluster := harness.New(t, 1)
	site, node := cluster.Sites()[0], cluster.Node(1)
	cluster.StartAll()
	topic := newEvents(t, cluster)
	saved := stopAndCopy(t, cluster)[0]
	startWithoutLogs := func() {
		must(t, os.RemoveAll(node.Data+"/logs"))
		node.Start()
		site.Await("/readyz", 503, "damaged", "quipu log repair")
		node.Stop()
	}
	startWithoutLogs()
	putBack(t, saved+"/logs", node.Data+"/logs")
	node.Start()
	topic.expect(topic.written)

	node.Stop()
	startWithoutLogs()
	harness.Run(t, "", harness.Command(t, "log", "repair", node.Data)).OK()
	node.Start()
	site.Await("/readyz", 200)
	same(t, "ends, which do not go back", map[int32]int64{0: 60, 1: 60, 2: 60}, cluster.Ends("events"))
}

func TestALogOfAnotherClusterIsSetAsideAndOneOfADeletedTopicIsNot(t *testing.T) {
	t.Parallel()
	other := harness.Start(t, 1)
	newEvents(t, other)
	cluster := harness.Start(t, 3)
	newEvents(t, cluster)
	node := cluster.Node(3)
	node.Stop()
	cluster.Quipu("", "topic", "delete", "events").OK()
	stray := filepath.Dir(other.Node(1).Segments("events", 0)[0])
	putBack(t, stray, filepath.Join(node.Data, "logs", filepath.Base(stray)))
	node.Start()
	harness.Eventually(t, "only the stray log to be left, aside", func() error {
		left, _ := filepath.Glob(node.Data + "/logs/events-*")
		aside, _ := filepath.Glob(node.Data + "/logs/set-aside/*/*")
		if len(left) > 0 || len(aside) != 1 || filepath.Base(aside[0]) != filepath.Base(stray) {
			return fmt.Errorf("in place are %v, and aside %v", left, aside)
		}
		return nil
	})
}
