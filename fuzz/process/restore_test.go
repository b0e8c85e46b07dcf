package process

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"quipu/fuzz/harness"
)

// These tests follow "Backup and restore" in docs/operations.md, a sentence at a time.

// stopAndCopy stops the nodes one after another, and then copies their folders.
func stopAndCopy(t *testing.T, cluster *harness.Cluster) (backup []string) {
	for _, node := range cluster.Nodes {
		node.Stop()
	}
	for _, node := range cluster.Nodes {
		backup = append(backup, copyFolder(t, node.Data))
	}
	return backup
}

// restore gives the first nodes their copies, and the others empty folders.
func restore(t *testing.T, cluster *harness.Cluster, backup []string) {
	for i, node := range cluster.Nodes {
		node.Kill()
		if must(t, os.RemoveAll(node.Data)); i < len(backup) {
			putBack(t, backup[i], node.Data)
			harness.Run(t, "", harness.Command(t, "log", "verify", node.Data)).OK()
		}
	}
}

func TestABackupBringsEverythingBackAlsoOnOtherMachines(t *testing.T) {
	t.Parallel()
	cluster := harness.Start(t, 3)
	topic := newEvents(t, cluster, "retention.ms=123456789")
	cluster.CreateTopic("payments", 1)
	cluster.Quipu("secret-enough\n", "user", "create", "ada").OK()
	commit := func(offset int64) {
		offsets := kadm.Offsets{}
		offsets.Add(kadm.Offset{Topic: "events", At: offset, LeaderEpoch: -1})
		must(t, cluster.Admin().CommitAllOffsets(harness.Context(t), "billing", offsets))
	}
	commit(7)
	payer := cluster.Client(kgo.TransactionalID("payer"), kgo.DefaultProduceTopic("payments"))
	for value, end := range map[string]kgo.TransactionEndTry{"committed": kgo.TryCommit, "aborted": kgo.TryAbort} {
		must(t, payer.BeginTransaction())
		must(t, payer.ProduceSync(harness.Context(t), kgo.StringRecord(value)).FirstErr())
		must(t, payer.EndTransaction(harness.Context(t), end))
	}
	backup, atBackup := stopAndCopy(t, cluster), topic.written
	cluster.StartAll()
	topic.grow()
	commit(8)
	cluster.Quipu("", "user", "delete", "ada").OK()
	cluster.Quipu("", "topic", "delete", "payments").OK()

	restore(t, cluster, backup)
	cluster.Relocate()
	cluster.StartAll()
	topic.expect(atBackup)
	payments := cluster.Read("payments", kgo.FetchIsolationLevel(kgo.ReadCommitted()))
	offsets, err := cluster.Admin().FetchOffsets(harness.Context(t), "billing")
	must(t, err)
	same(t, "payments, the offset, the user and the setting", []any{1, "committed", int64(7), true, true}, []any{
		len(payments), string(payments[0].Value), offsets["events"][0].At,
		strings.Contains(cluster.Quipu("", "user", "list").OK(), "ada"), strings.Contains(cluster.Quipu("", "topic", "describe", "events").OK(), "123456789"),
	})
}

func TestTheCopiesOfAMajorityAreEnough(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		size    int
		minimum string
	}{"five voters": {5, "2"}, "one in-sync replica": {3, "1"}} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			cluster := harness.New(t, c.size)
			sites := cluster.Sites()
			cluster.StartAll()
			topic := newEvents(t, cluster, "min.insync.replicas="+c.minimum)
			cluster.AwaitWhole()
			// The copies are of the nodes that stopped first, which the cluster trusts least.
			restore(t, cluster, stopAndCopy(t, cluster)[:c.size/2+1])
			cluster.StartAll()
			cluster.AwaitWhole()
			topic.expect(topic.written)
			if c.size == 3 {
				same(t, "elections that were counted as doubtful", eventPartitions, doubtfulElections(sites...))
			}
		})
	}
}

func TestAPartitionOfWhichNoCopyWasKeptWaitsForItsNodeAndComesBackEmpty(t *testing.T) {
	t.Parallel()
	cluster := harness.Start(t, 3, quickToFence...)
	cluster.Quipu("", "topic", "create", "events", "--partitions", "3", "--replication-factor", "1").OK()
	topic := &eventsTopic{Cluster: cluster, t: t}
	topic.grow()
	restore(t, cluster, stopAndCopy(t, cluster)[:2])
	cluster.Node(1).Launch()
	cluster.Node(2).Start()
	cluster.Node(2).Process().AwaitOutput("known to be complete, on node 3")
	cluster.StartAll()
	cluster.Node(3).Process().AwaitOutput("records may have been lost")
	same(t, "records", 2*topic.written, len(cluster.Read("events")))
}

func TestTheCopyOfAMinorityStartsNoClusterAndCanStillBeRead(t *testing.T) {
	t.Parallel()
	cluster := harness.Start(t, 3)
	newEvents(t, cluster)
	restore(t, cluster, stopAndCopy(t, cluster)[:1])
	for _, node := range cluster.Nodes {
		node.Launch()
	}
	cluster.Node(1).Process().AwaitOutput("waiting for a controller")
	cluster.Node(2).Process().AwaitOutput("this empty folder can join that only through a leader")
	if dumped := harness.Run(t, "", harness.Command(t, "log", "dump", "--records", cluster.Node(1).Data)).OK(); !strings.Contains(dumped, `"59"`) {
		t.Errorf("the dump lacks the last record:\n%s", dumped)
	}
}

func TestAnOlderCopyOfOneVoterIsRefusedUntilItGivesUpItsMetadata(t *testing.T) {
	t.Parallel()
	cluster := harness.Start(t, 3)
	topic := newEvents(t, cluster)
	older := stopAndCopy(t, cluster)
	cluster.StartAll()
	cluster.AwaitWhole()
	topic.grow()
	newer := stopAndCopy(t, cluster)

	restore(t, cluster, []string{older[0], newer[1], newer[2]})
	cluster.Node(2).Launch()
	cluster.Node(3).Start()
	node := cluster.Node(1)
	node.Launch()
	node.Refuses("older copy", `move the folder "meta" out`)
	must(t, os.RemoveAll(node.Data+"/meta"))
	cluster.StartAll()
	cluster.AwaitWhole()
	topic.expect(topic.written)
}

func TestANewerCopyDoesNotStopAMajorityOfOlderOnesAndIsSetAside(t *testing.T) {
	// With a minimum of 1 only node 3, which stops last, is eligible. So the election waits for the newer copy's report.
	for _, minISR := range []string{"min.insync.replicas=2", "min.insync.replicas=1"} {
		t.Run(minISR, func(t *testing.T) { restoreWithANewerCopy(t, minISR) })
	}
}

func restoreWithANewerCopy(t *testing.T, minISR string) {
	t.Parallel()
	cluster := harness.Start(t, 3)
	topic := newEvents(t, cluster, minISR)
	older, atBackup := stopAndCopy(t, cluster), topic.written
	cluster.StartAll()
	cluster.AwaitWhole()
	stopAndCopy(t, cluster) // This takes the leader epochs past any that the restored cluster reaches.
	cluster.StartAll()
	cluster.AwaitWhole()
	topic.grow()
	newer := stopAndCopy(t, cluster)

	restore(t, cluster, []string{older[0], older[1], newer[2]})
	cluster.Node(1).Launch()
	cluster.Node(2).Start()
	node := cluster.Node(3)
	node.Launch()
	node.Refuses("a majority of the voters have older copies", "set aside")
	cluster.Node(1).Restart()
	must(t, os.RemoveAll(node.Data+"/meta"))
	cluster.StartAll()
	cluster.AwaitWhole()
	topic.expect(atBackup)
	node.Process().AwaitOutput("acknowledged records may have been lost")
	hasPhrases(t, dumpSetAside(t, node), fmt.Sprintf(`"%d"`, topic.written-1))
}

func dumpSetAside(t *testing.T, node *harness.Node) (dumped string) {
	folders, err := filepath.Glob(node.Data + "/logs/set-aside/*")
	must(t, err)
	for _, folder := range folders {
		dumped += harness.Run(t, "", harness.Command(t, "log", "dump", "--records", folder)).OK()
	}
	return dumped
}

func TestCopiesTakenOneAtATimeAreRestoredFromTheNewest(t *testing.T) {
	for name, lost := range map[string]string{"the others are empty": "", "the others keep their logs": "meta"} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			cluster := harness.Start(t, 3)
			topic := newEvents(t, cluster)
			createAssigned(t, cluster, "single", []int32{1})
			cluster.Quipu("only on node 1\n", "produce", "single").OK()
			var backup []string
			for _, node := range cluster.Nodes {
				topic.grow()
				node.Stop()
				backup = append(backup, copyFolder(t, node.Data))
				cluster.StartAll()
				cluster.AwaitWhole()
			}
			restore(t, cluster, backup)
			for _, node := range cluster.Nodes[:2] {
				must(t, os.RemoveAll(filepath.Join(node.Data, lost)))
			}
			marker := cluster.Node(3).Data + "/meta/sole-voter"
			must(t, os.WriteFile(marker, nil, 0o600))
			cluster.StartAll()
			cluster.AwaitWhole()
			topic.expect(topic.written)
			same(t, "node 1's own record is back", lost != "", len(cluster.Read("single")) == 1)
			if _, err := os.Stat(marker); err == nil {
				t.Error("the file would act again at the next start")
			}
			cluster.Node(3).Kill() // the others vote again
			cluster.Quipu("", "topic", "create", "later", "--replication-factor", "2").OK()
		})
	}
}
