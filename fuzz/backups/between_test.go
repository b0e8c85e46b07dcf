package backups

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"quipu/fuzz/harness"
	"quipu/fuzz/scenario"
)

// restoredAs restores one topic under a new name, and gives its first partition.
func restoredAs(t *testing.T, cluster *harness.Cluster, backups folder, topic, name string, flags ...string) scenario.Held {
	t.Helper()
	backups.Run(t, cluster, append([]string{"restore", "--topics", topic, "--as", name}, flags...)...).OK()
	return scenario.HeldBy(t, cluster, name)[0]
}

func TestATopicThatIsMadeAgainOrLosesRecordsBetweenRunsIsNotMixedWithItsPast(t *testing.T) {
	t.Parallel()
	cluster, backups := harness.Start(t, 1), newFolder(t)
	cluster.CreateTopic("again", 1)
	cluster.CreateTopic("expiring", 1)
	cluster.Write("again", pairs("old=1", "old=2")...)
	cluster.Write("expiring", pairs("a=1")...)
	backups.Save(t, cluster)
	between := time.Now().Format(time.RFC3339Nano)

	quipu(cluster, "topic delete again")
	cluster.CreateTopic("again", 1)
	cluster.Write("again", pairs("new=1", "new=2", "new=3")...)
	cluster.Write("expiring", pairs("b=2", "c=3")...)
	deleteBelow(t, cluster, "expiring", 0, 2)
	quipu(cluster, "topic alter expiring --partitions 2")
	cluster.AwaitInSync("expiring")
	cluster.Write("expiring", timed(1, time.Now(), 0)...)
	says(t, backups.Save(t, cluster).Remarks, "deleted before any backup had them", "expiring-0")

	same(t, "the newest", []string{"0 new=1", "1 new=2", "2 new=3"}, values(restoredAs(t, cluster, backups, "again", "a")))
	same(t, "by number", []string{"0 old=1", "1 old=2"}, values(restoredAs(t, cluster, backups, "again", "b", "--backup", "1")))
	same(t, "by time", []string{"0 old=1", "1 old=2"}, values(restoredAs(t, cluster, backups, "again", "c", "--until", between)))
	restoredAs(t, cluster, backups, "expiring", "d")
	scenario.SameHeld(t, scenario.HeldBy(t, cluster, "expiring"), cluster, "d")
}

// Such a cluster has the same ids, and gives other records the same offsets and leader epochs.
func TestALogThatWasPutBackFromACopyOfItsFolderIsSavedAnew(t *testing.T) {
	t.Parallel()
	cluster, backups, aside := harness.Start(t, 1), newFolder(t), t.TempDir()
	node := cluster.Node(1)
	for _, topic := range []string{"longer", "shorter", "aborted"} {
		cluster.CreateTopic(topic, 1)
		cluster.Write(topic, pairs("kept=1")...)
	}
	node.Stop()
	must(t, os.CopyFS(aside, os.DirFS(node.Data)))
	node.Start()
	cluster.Write("longer", pairs("lost=2")...)
	cluster.Write("shorter", pairs("lost=2")...)
	newTransactor(t, cluster, "writer", "aborted").begin(pairs("never=2")...).end(kgo.TryAbort)
	backups.Save(t, cluster)

	node.Stop()
	must(t, os.RemoveAll(node.Data))
	must(t, os.CopyFS(node.Data, os.DirFS(aside)))
	node.Start()
	cluster.Write("longer", pairs("other=2")...)
	cluster.Write("longer", pairs("other=3")...)
	node.Restart() // only the leader epochs show what has become of offsets that had no record to save
	cluster.Write("aborted", pairs("a=2", "b=3", "c=4")...)
	says(t, backups.Save(t, cluster).Remarks, "no longer in the log", "aborted-0, longer-0, shorter-0")
	same(t, "the log that ended in an abort", []string{"0 kept=1", "1 a=2", "2 b=3", "3 c=4"}, values(restoredAs(t, cluster, backups, "aborted", "d")))
	same(t, "the longer log", []string{"0 kept=1", "1 other=2", "2 other=3"}, values(restoredAs(t, cluster, backups, "longer", "a")))
	same(t, "the shorter log", []string{"0 kept=1"}, values(restoredAs(t, cluster, backups, "shorter", "b")))
	same(t, "the earlier backup", []string{"0 kept=1", "1 lost=2"}, values(restoredAs(t, cluster, backups, "longer", "c", "--backup", "1")))
}

func TestADeletedKeyStaysDeletedThoughItsTombstoneWentBetweenRuns(t *testing.T) {
	t.Parallel()
	cluster, backups := harness.Start(t, 1, "log.cleaner.backoff.ms=20"), newFolder(t)
	topics := map[string]string{"hasty": "1", "patient": "3600000"}
	for topic, stay := range topics {
		cluster.CreateTopic(topic, 1, "cleanup.policy=compact", "segment.ms=1", "min.cleanable.dirty.ratio=0", "delete.retention.ms="+stay)
		cluster.Write(topic, pairs("gone=1", "stays=1")...)
	}
	backups.Save(t, cluster)
	for topic := range topics {
		cluster.Write(topic, pairs("gone=2", "gone")...)
		harness.Eventually(t, "compaction of "+topic, func() error {
			cluster.Write(topic, pairs("roll=")...)
			held := values(scenario.HeldBy(t, cluster, topic)[0])
			if slices.Contains(held, "2 gone=2") || topic == "hasty" && slices.Contains(held, "3 gone=null") {
				return fmt.Errorf("it has %v", held)
			}
			return nil
		})
	}
	remarks := backups.Save(t, cluster).Remarks
	if says(t, remarks, "tombstones", "hasty-0"); strings.Contains(remarks, "patient") {
		t.Errorf("a topic whose tombstone is still there was saved anew: %s", remarks)
	}
	for topic := range topics {
		latest := map[string]string{}
		for _, record := range values(restoredAs(t, cluster, backups, topic, topic+"-copy")) {
			key, value, _ := strings.Cut(strings.Fields(record)[1], "=")
			if latest[key] = value; value == "null" {
				delete(latest, key)
			}
		}
		same(t, "the keys of "+topic, map[string]string{"stays": "1", "roll": ""}, latest)
	}
}

func TestABackupWaitsForAnOpenTransactionAndHasNoOffsetAheadOfItsRecords(t *testing.T) {
	t.Parallel()
	cluster, backups := harness.Start(t, 1), newFolder(t)
	cluster.CreateTopic("events", 1)
	cluster.Write("events", pairs("before=1")...)
	slow := newTransactor(t, cluster, "slow", "events").begin(pairs("slow=2")...)
	cluster.Write("events", pairs("behind=3")...)
	commit(t, cluster, "eager", "events", 0, 3)
	says(t, backups.Save(t, cluster, "--transaction-wait", "0s").Remarks, "stayed open", "events-0")
	held := restoredAs(t, cluster, backups, "events", "a")
	same(t, "beside an open transaction", []string{"0 before=1"}, values(held))
	same(t, "its commits", map[string]string{"eager": "1 note"}, held.Commits)

	cluster.CreateTopic("passing", 1)
	cluster.Write("passing", pairs("old=1")...)
	files := len(backups.files(t))
	waiting := backups.Run(t, cluster, "backup", "--transaction-wait", "5m")
	waiting.Await("the run to begin", func() error {
		if len(backups.files(t)) == files {
			return os.ErrNotExist
		}
		return nil
	})
	time.Sleep(200 * time.Millisecond)
	quipu(cluster, "topic delete passing")
	cluster.CreateTopic("passing", 1)
	cluster.Write("passing", pairs("new=1")...)
	slow.end(kgo.TryCommit)
	waiting.OK()
	same(t, "a topic that was made again during the run", []string{"0 new=1"}, values(restoredAs(t, cluster, backups, "passing", "c")))
	same(t, "the warnings", "", waiting.Stderr())
	same(t, "after the wait", []string{"0 before=1", "1 slow=2", "2 behind=3"}, values(restoredAs(t, cluster, backups, "events", "b")))
}

func TestEveryKeyIsSavedThoughItsRecordsAreCompactedAwayWhileTheyAreRead(t *testing.T) {
	t.Parallel()
	const keys = 20
	cluster := harness.Start(t, 1, "log.cleaner.backoff.ms=1")
	cluster.CreateTopic("hot", 1, "cleanup.policy=compact", "segment.ms=10", "min.cleanable.dirty.ratio=0")
	writer := cluster.Client(kgo.DefaultProduceTopic("hot"))
	writeAll := func() {
		var records []*kgo.Record
		for key := range keys {
			records = append(records, pairs(fmt.Sprint(key, "=x"))...)
		}
		writer.ProduceSync(t.Context(), records...)
	}
	writeAll()
	for round := range harness.Size(2, 20) {
		backups, found := newFolder(t), map[string]bool{}
		run := backups.Run(t, cluster, "backup")
		for writes := 0; run.Running() && writes < 200; writes++ {
			writeAll()
			time.Sleep(2 * time.Millisecond)
		}
		run.OK()
		for _, record := range values(restoredAs(t, cluster, backups, "hot", fmt.Sprint("copy-", round), "--set", "cleanup.policy=delete")) {
			found[strings.Fields(record)[1]] = true
		}
		if len(found) != keys {
			t.Fatalf("a backup has %d of the %d keys, and said: %s", len(found), keys, run.Stderr())
		}
	}
}
