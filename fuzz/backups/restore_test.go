package backups

import (
	"bytes"
	"crypto/rand"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"quipu/fuzz/harness"
	"quipu/fuzz/scenario"
)

func TestADeletedTopicComesBackFromAnEarlierBackupOnceItsGroupIsStopped(t *testing.T) {
	t.Parallel()
	cluster, backups := harness.Start(t, 1), newFolder(t)
	for _, topic := range []string{"orders", "other"} {
		cluster.CreateTopic(topic, 1)
		cluster.Write(topic, pairs("a=1", "b=2", "c=3")...)
	}
	commit(t, cluster, "billing", "orders", 0, 2)
	want := scenario.HeldBy(t, cluster, "orders")
	first := backups.Save(t, cluster)
	quipu(cluster, "topic delete orders")
	backups.Save(t, cluster)

	backups.Run(t, cluster, "restore", "--topics", "nothing").Fails(1, `no topic matches "nothing"`)
	backups.Run(t, cluster, "restore", "--topics", "orders,other").Fails(1, `no topic that matches "orders"`)
	backups.Run(t, cluster, "restore", "--topics", "o.*", "--as", "x", "--backup", "1").Fails(2, "orders, other")
	member := cluster.Quipu("", "consume", "other", "--group", "billing")
	member.AwaitOutput("3")
	backups.Run(t, cluster, "restore", "--topics", "orders").Fails(1, "stop those of billing", "--skip-offsets")
	backups.Run(t, cluster, "restore", "--topics", "orders", "--as", "beside").Fails(0, "offsets of group billing: it has members")
	member.Signal(syscall.SIGTERM)
	member.OK()
	cluster.CreateTopic("orders", 1) // as a producer has it made again
	backups.Run(t, cluster, "restore", "--topics", "orders").Fails(0, "Taking orders from backup "+first.Backup)
	scenario.SameHeld(t, want, cluster, "orders")
}

func TestUntilEndsEachPartitionBeforeItsFirstRecordOfThatTime(t *testing.T) {
	t.Parallel()
	cluster, backups, start := harness.Start(t, 1), newFolder(t), time.Now().Add(-time.Hour).Truncate(time.Second)
	cluster.CreateTopic("events", 5)
	cluster.Write("events", slices.Concat(timed(0, start, 1, 2), timed(1, start, 1, 9), timed(2, start, 1), timed(3, start, 7, 1, 2, 8))...)
	backups.Save(t, cluster)
	cluster.Write("events", slices.Concat(timed(0, start, 3, 5, 4), timed(1, start, 2), timed(4, start, 6))...)
	deleteBelow(t, cluster, "events", 3, 1)
	commit(t, cluster, "ahead", "events", 0, 5)
	commit(t, cluster, "behind", "events", 0, 1)
	backups.Save(t, cluster)

	for name, flags := range map[string][]string{"newest": {"--backup", "2"}, "chosen": nil} {
		backups.Run(t, cluster, slices.Concat([]string{"restore", "--topics", "events", "--as", name, "--until", start.Add(5 * time.Second).Format(time.RFC3339)}, flags)...).OK()
	}
	var got []string
	for _, held := range scenario.HeldBy(t, cluster, "newest") {
		got = append(got, fmt.Sprint(held.Start, held.End, values(held), held.Commits))
	}
	same(t, "the partitions", []string{
		"0 3 [0 null=1 1 null=2 2 null=3] map[ahead:3 note behind:1 note]", "0 1 [0 null=1] map[]", "0 1 [0 null=1] map[]", "1 3 [1 null=1 2 null=2] map[]", "0 0 [] map[]",
	}, got)
	same(t, "the start of the partition that has since lost a record", 0, scenario.HeldBy(t, cluster, "chosen")[3].Start)
}

func TestRetentionDoesNotDeleteWhatIsRestoredUnlessItIsToldTo(t *testing.T) {
	t.Parallel()
	source, backups := harness.Start(t, 1, "log.initial.task.delay.ms=3600000", "log.retention.ms=60000"), newFolder(t)
	target := harness.Start(t, 1, "log.initial.task.delay.ms=0", "log.retention.check.interval.ms=20")
	source.CreateTopic("old", 1)
	source.Write("old", timed(0, time.Now().Add(-48*time.Hour), 1, 2)...)
	backups.Save(t, source)

	backups.Run(t, target, "restore").Fails(0, "past its retention.ms, which is raised", "quipu topic alter old --set retention.ms=60000")
	backups.Run(t, target, "restore", "--topics", "old", "--as", "endless", "--set", "retention.ms=-1").OK()
	backups.Run(t, target, "restore", "--topics", "old", "--as", "doomed", "--keep-retention").Fails(0, "retention will now delete them")
	harness.Eventually(t, "retention", func() error {
		if held := scenario.HeldBy(t, target, "doomed")[0]; len(held.Records) > 0 {
			return fmt.Errorf("the topic has %v", held)
		}
		return nil
	})
	for _, topic := range []string{"old", "endless"} {
		scenario.SameHeld(t, scenario.HeldBy(t, source, "old"), target, topic)
	}
}

func TestABackupThatIsDamagedCutShortOrNewerIsRefusedAndALaterRunMendsIt(t *testing.T) {
	t.Parallel()
	source, target, backups := harness.Start(t, 1), harness.Start(t, 1), newFolder(t)
	source.CreateTopic("events", 1)
	source.Write("events", pairs("a=1", "b=2")...)
	backups.Save(t, source)
	files := backups.files(t) // the manifest, the batches and the index
	same(t, "the number of files", 3, len(files))
	for _, path := range files {
		whole, err := os.ReadFile(path)
		must(t, err)
		flipped := slices.Clone(whole)
		flipped[len(whole)-2] ^= 1
		for _, bad := range [][]byte{flipped, whole[:len(whole)-1], {}} {
			must(t, os.WriteFile(path, bad, 0o600))
			verify, restore := backups.Run(t, nil, "backup", "verify"), backups.Run(t, target, "restore")
			verify.Fails(1, "damaged")
			restore.Fails(1, "damaged")
		}
		must(t, os.WriteFile(path, bytes.Replace(whole, []byte("quipu-backup 1 "), []byte("quipu-backup 2 "), 1), 0o600))
		if strings.Contains(path, "/backups/") {
			backups.Run(t, nil, "backup", "verify").Fails(1, "newer format")
			backups.Run(t, target, "restore").Fails(1, "newer format")
			backups.Run(t, source, "backup").Fails(1, "newer format")
		}
		must(t, os.WriteFile(path, whole, 0o600))
	}
	same(t, "the target's topics", "", quipu(target, "topic list --json"))

	must(t, os.Remove(files[1]))
	backups.Run(t, nil, "backup", "verify").Fails(1, "events-0", "does not exist")
	says(t, backups.Save(t, source).Remarks, "missing or cut short: events-0")
	backups.Run(t, nil, "backup", "verify", "--backup", "2").OK()
	must(t, os.Truncate(backups.files(t)[1], 30))
	says(t, backups.Save(t, source).Remarks, "Everything is saved anew")
	backups.Run(t, target, "restore").OK()
	scenario.SameHeld(t, scenario.HeldBy(t, source, "events"), target, "events")
}

func TestARestoreThatMeetsDamageHalfwayGoesOnWithTheSameBackupOnceThatIsMended(t *testing.T) {
	t.Parallel()
	source, target, backups := harness.Start(t, 1), harness.Start(t, 1), newFolder(t)
	source.CreateTopic("large", 2)
	var records []*kgo.Record
	for i := range int32(80) { // more than is checked before the first write
		records = append(records, &kgo.Record{Partition: i % 2, Value: make([]byte, 512<<10)})
		_, _ = rand.Read(records[i].Value[:100]) // documented never to fail
	}
	source.Write("large", records...)
	want, first := scenario.HeldBy(t, source, "large"), backups.Save(t, source)
	objects := slices.DeleteFunc(backups.files(t), func(path string) bool { info, _ := os.Stat(path); return info.Size() < 1<<19 })
	flip := func() {
		data, err := os.ReadFile(objects[len(objects)-1])
		must(t, err)
		data[len(data)-1] ^= 1
		must(t, os.WriteFile(objects[len(objects)-1], data, 0o600))
	}
	flip()
	backups.Run(t, target, "restore").Fails(1, "do not match their checksum", "stay closed to producers")
	target.Quipu("x\n", "produce", "large").Fails(1)
	flip()
	source.Write("large", pairs("later=1")...)
	backups.Save(t, source)
	backups.Run(t, target, "restore", "--until", "1s").Fails(1, `"large" is partly restored`, "neither --backup nor --until")
	backups.Run(t, target, "restore").Fails(0, "Going on with the restore of backup "+first.Backup)
	scenario.SameHeld(t, want, target, "large")
}

func TestWrongCallsAreRefusedAndLeaveNothingBehind(t *testing.T) {
	t.Parallel()
	cluster, empty := harness.Start(t, 1), newFolder(t)
	for command, phrase := range map[string]string{
		"backup": "give --to URL", "restore": "give --from URL", "backup verify": "give --from URL",
		"backup --to /var/backups": "neither file:", "backup --to file://backups/x": "absolute path", "backup verfy": "verfy",
		"restore --from file:///x --as y": "--as needs --topics", "restore --from file:///x --topics y --as a/b": "--as:",
		"restore --from file:///x --until 1767225600000": "write it as 2026-01-01T00:00:00Z", "restore --from file:///x --topics *": "regular expression",
		"restore --from file:///x --set retention.ms=soon": "retention.ms", "restore --from file:///x --replication-factor 0": "at least 1",
	} {
		cluster.Quipu("", strings.Fields(command)...).Fails(2, phrase)
	}
	empty.Run(t, cluster, "restore").Fails(1, "there is no backup")
	empty.Run(t, nil, "backup", "verify").Fails(1, "there is no backup")
	if _, err := os.Stat(empty.path); err == nil {
		t.Error("a command that only reads has made the folder")
	}
	folderAt(filepath.Join(harness.File(t, "a file"), "x")).Run(t, cluster, "backup").Fails(1, "not a directory")
	empty.Save(t, cluster)
	empty.Run(t, cluster, "restore").OK()
	empty.Run(t, cluster, "restore", "--backup", "7").Fails(1, `no backup "7"`)
	empty.Run(t, nil, "backup", "prune").Fails(2, "--older-than")
}
