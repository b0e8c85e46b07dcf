package backups

import (
	"fmt"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"quipu/fuzz/harness"
	"quipu/fuzz/scenario"
)

// moment gives a time that is after all records so far, and before all later ones.
func moment() string {
	time.Sleep(3 * time.Millisecond)
	defer time.Sleep(3 * time.Millisecond)
	return time.Now().Format(time.RFC3339Nano)
}

func TestUntilUndoesADeletionOfRecordsThatALaterBackupHasFollowed(t *testing.T) {
	t.Parallel()
	cluster, backups := harness.Start(t, 1), newFolder(t)
	deletedBelow := map[string]int64{"some": 1, "saved": 3, "all": 5, "future": 3}
	for topic := range deletedBelow {
		cluster.CreateTopic(topic, 2)
		cluster.Write(topic, pairs("a=1", "b=2")...)
		third := &kgo.Record{Key: []byte("c"), Value: []byte("3")}
		if topic == "future" {
			third.Timestamp = time.Now().Add(30 * time.Minute)
		}
		cluster.Write(topic, third)
	}
	backups.Save(t, cluster)
	for topic := range deletedBelow {
		cluster.Write(topic, pairs("d=4")...)
	}
	until := moment()
	for topic, offset := range deletedBelow {
		cluster.Write(topic, pairs("e=5")...)
		deleteBelow(t, cluster, topic, 0, offset)
	}
	backups.Save(t, cluster)
	backups.Save(t, cluster)

	target := harness.Start(t, 1)
	backups.Run(t, target, "restore", "--until", until).Fails(0, "Taking the first records of all, future, saved, some", "may be from before --until, in: all-0")
	whole := []string{"0 a=1", "1 b=2", "2 c=3", "3 d=4"}
	for topic, want := range map[string][]string{"some": whole, "saved": whole, "all": whole[:3], "future": whole[:2]} {
		same(t, topic, want, values(scenario.HeldBy(t, target, topic)[0]))
	}
	backups.Run(t, target, "restore", "--until", until).Fails(0, "Nothing to do")
	deleteBelow(t, target, "some", 0, 2)
	backups.Run(t, target, "restore", "--until", until).Fails(1, "records have since been deleted", "from some:")
	backups.Run(t, target, "restore", "--topics", "some", "--as", "none", "--until", "2020-01-01").Fails(0, "so these are empty: none")
}

func TestUntilHasTheValuesThatAMistakeReplacedAndCompactionRemoved(t *testing.T) {
	t.Parallel()
	cluster, target, backups := harness.Start(t, 1, "log.cleaner.backoff.ms=50"), harness.Start(t, 1), newFolder(t)
	cluster.CreateTopic("table", 1, "cleanup.policy=compact", "segment.ms=50", "min.cleanable.dirty.ratio=0.01", "delete.retention.ms=1")
	cluster.Write("table", pairs("a=1", "b=2")...)
	backups.Save(t, cluster)
	cluster.Write("table", pairs("c=3")...)
	until := moment()
	cluster.Write("table", pairs("a=wrong", "a=worse", "b=wrong")...)
	harness.Eventually(t, "compaction", func() error {
		if held := values(scenario.HeldBy(t, cluster, "table")[0]); len(held) != 3 {
			return fmt.Errorf("the topic has %v", held)
		}
		return nil
	})
	says(t, backups.Save(t, cluster).Remarks, "Saved anew")
	backups.Run(t, target, "restore", "--until", until).Fails(0, "compaction ran between the backups")
	same(t, "the table", []string{"0 a=1", "1 b=2", "2 c=3"}, values(scenario.HeldBy(t, target, "table")[0]))
}
