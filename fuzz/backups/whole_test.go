package backups

import (
	"encoding/json"
	"flag"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/sasl/scram"

	"quipu/fuzz/harness"
	"quipu/fuzz/scenario"
)

var keep = flag.String("keep", "", "write a backup under this name in testdata")

var furnishedTopics = []string{"orders", "stamped", "emptied", "unused"}

// furnish gives a secured cluster some of everything, and backs it up halfway and at the end.
func furnish(t *testing.T, source *harness.Cluster, backups folder) (first, second scenario.Saved) {
	source.CreateTopic("orders", 3, "retention.ms=-1", "max.message.bytes=2000000")
	source.CreateTopic("stamped", 1, "retention.ms=-1", "message.timestamp.type=LogAppendTime")
	source.CreateTopic("emptied", 1)
	source.CreateTopic("unused", 2, "cleanup.policy=compact")
	for _, codec := range []kgo.CompressionCodec{kgo.NoCompression(), kgo.GzipCompression(), kgo.SnappyCompression(), kgo.Lz4Compression(), kgo.ZstdCompression()} {
		must(t, source.Client(kgo.DefaultProduceTopic("orders"), kgo.RecordPartitioner(kgo.ManualPartitioner()), kgo.ProducerBatchCompression(codec), kgo.ProducerLinger(10*time.Millisecond)).ProduceSync(harness.Context(t),
			&kgo.Record{Value: []byte(strings.Repeat("squeeze ", 50))}, &kgo.Record{Key: []byte{}, Value: []byte{}},
			&kgo.Record{Headers: []kgo.RecordHeader{{Key: "twice", Value: []byte("1")}, {Key: "twice"}}, Timestamp: time.UnixMilli(1_500_000_000_000)}).FirstErr())
	}
	source.Write("stamped", pairs("a=1", "b=2")...)
	source.Write("emptied", pairs("a=1", "b=2")...)
	commit(t, source, "early", "orders", 0, 4)
	first = backups.Save(t, source)

	writer := newTransactor(t, source, "writer", "orders")
	writer.begin(timed(1, time.Now(), 1, 2)...).end(kgo.TryCommit)
	writer.begin(append(timed(1, time.Now(), 3), timed(2, time.Now(), 4)...)...).end(kgo.TryAbort)
	deleteBelow(t, source, "orders", 0, 2)
	deleteBelow(t, source, "emptied", 0, 2)
	commit(t, source, "late", "orders", 1, 5)
	commit(t, source, "late", "emptied", 0, 2)
	quipu(source, "group alter jobs --set share.ordering=key")
	offsets := kadm.Offsets{}
	offsets.AddOffset("orders", 0, 7, -1)
	admin := source.Admin()
	harness.Eventually(t, "a share group's offsets", func() error {
		altered, err := admin.AlterShareGroupOffsets(harness.Context(t), "jobs", offsets)
		if err == nil {
			err = altered.Error()
		}
		return err
	})
	source.Quipu("secret of shop\n", "user", "create", "shop").OK()
	quipu(source, "acl allow shop read,write --topic orders --group shop.*")
	_, err := admin.AlterBrokerConfigs(harness.Context(t), []kadm.AlterConfig{{Name: "log.cleaner.backoff.ms", Value: new("7000")}})
	must(t, err)
	_, err = admin.AlterClientQuotas(harness.Context(t), []kadm.AlterClientQuotaEntry{{
		Entity: kadm.ClientQuotaEntity{{Type: "user", Name: new("shop")}}, Ops: []kadm.AlterClientQuotaOp{{Key: "producer_byte_rate", Value: 5e6}},
	}})
	must(t, err)
	return first, backups.Save(t, source)
}

// checkFurnished looks in a restored cluster for all that furnish has made, but the records.
func checkFurnished(t *testing.T, target *harness.Cluster) {
	t.Helper()
	says(t, quipu(target, "topic describe orders"), "max.message.bytes 2000000", "retention.ms -1")
	says(t, quipu(target, "topic describe unused"), "cleanup.policy compact")
	says(t, quipu(target, "group describe jobs"), "share.ordering", "orders 0 7")
	says(t, quipu(target, "acl list"), "User:shop", "shop.")
	admin := target.Admin()
	settings, err := admin.DescribeBrokerConfigs(harness.Context(t))
	must(t, err)
	same(t, "the cluster's settings", "log.cleaner.backoff.ms 7000", settings[0].Configs[0].Key+" "+settings[0].Configs[0].MaybeValue())
	quotas, err := admin.DescribeClientQuotas(harness.Context(t), false, nil)
	if must(t, err); len(quotas) != 1 || quotas[0].Entity.String() != "{user=shop}" || quotas[0].Values[0].Value != 5e6 {
		t.Errorf("the quotas are %v", quotas)
	}

	end := target.Ends("orders")[1]
	login := scram.Auth{User: "shop", Pass: "secret of shop"}
	for i, shop := range []*kgo.Client{target.ClientAs(login.AsSha256Mechanism(), kgo.RecordPartitioner(kgo.ManualPartitioner())), target.ClientAs(login.AsSha512Mechanism(), kgo.RecordPartitioner(kgo.ManualPartitioner()))} {
		written, err := shop.ProduceSync(harness.Context(t), &kgo.Record{Topic: "orders", Partition: 1}).First()
		must(t, err)
		same(t, "the offset of a new record", end+int64(i), written.Offset)
		if err := shop.ProduceSync(harness.Context(t), &kgo.Record{Topic: "stamped"}).FirstErr(); !strings.Contains(err.Error(), kerr.TopicAuthorizationFailed.Message) {
			t.Errorf("a write that no ACL allows: %v", err)
		}
	}
}

func TestAWholeClusterComesBackInAnotherOfAnotherSize(t *testing.T) {
	t.Parallel()
	source, target, backups := harness.StartSecured(t, 1), harness.StartSecured(t, 3), newFolder(t)
	first, second := furnish(t, source, backups)
	if third := backups.Save(t, source); third.Added != 0 || third.Records != second.Records || second.Added == 0 || second.Added > first.Added/2 {
		t.Errorf("the runs did not add only what was new: %+v, %+v, %+v", first, second, third)
	}
	must(t, filepath.Walk(backups.path, func(path string, info fs.FileInfo, err error) error {
		if err == nil && info.Mode().Perm()&0o077 != 0 {
			t.Errorf("%s has mode %v", path, info.Mode())
		}
		return err
	}))
	says(t, backups.Run(t, nil, "backup", "list").OK(), first.Backup, second.Backup)
	says(t, backups.Run(t, nil, "backup", "list", "--backup", "1").OK(), "orders", "3 15")
	says(t, backups.Run(t, nil, "backup", "verify").OK(), first.Backup+" sound")

	target.Quipu("secret of restorer\n", "user", "create", "restorer").OK()
	quipu(target, "acl allow restorer all --topic * --group *")
	quipu(target, "acl allow restorer describe,alter,alter-configs --cluster")
	restore := backups.Run(t, target, "restore", "--user", "restorer", "--password-file", harness.File(t, "secret of restorer"))
	says(t, restore.OK(), "orders 3")
	says(t, restore.Stderr(), "Restored 1 user", "keep their passwords: admin")
	for _, topic := range furnishedTopics {
		scenario.SameHeld(t, scenario.HeldBy(t, source, topic), target, topic)
	}
	metadata, err := target.Node(1).Metadata("orders")
	must(t, err)
	same(t, "the replicas of a topic that had one for want of nodes", 3, len(metadata.Topics[0].Partitions[0].Replicas))
	checkFurnished(t, target)

	want := scenario.HeldBy(t, target, "orders")
	backups.Run(t, target, "restore").Fails(0, "Nothing to do")
	backups.Run(t, target, "restore", "--backup", "1").Fails(1, "already holds other records", `"orders"`)
	backups.Run(t, source, "restore").Fails(1, "already holds other records", `"orders"`)
	backups.Run(t, target, "backup").Fails(1, "a URL of its own")
	scenario.SameHeld(t, want, target, "orders")

	// The rights that the manual lists are enough, and credentials need theirs.
	source.Quipu("secret of saver\n", "user", "create", "saver").OK()
	quipu(source, "acl allow saver read,describe-configs --topic *")
	quipu(source, "acl allow saver describe,describe-configs --group * --cluster")
	asSaver := []string{"backup", "--user", "saver", "--password-file", harness.File(t, "secret of saver")}
	backups.Run(t, source, asSaver...).Fails(1, "CLUSTER_ACTION", "--skip-users")
	says(t, backups.Run(t, source, append(asSaver, "--skip-users")...).OK(), "4 topics", "3 groups", "0 users")
	quipu(source, "acl allow saver cluster-action --cluster")
	allowed := backups.Run(t, source, asSaver...)
	says(t, allowed.OK(), "3 users")
	same(t, "the warnings", "", allowed.Stderr())
}

func TestTheKeptBackupsAreRestored(t *testing.T) {
	t.Parallel()
	if *keep != "" {
		path, err := filepath.Abs(filepath.Join("testdata", *keep))
		must(t, err)
		source, contents := harness.StartSecured(t, 1), map[string][]scenario.Held{}
		furnish(t, source, folderAt(path))
		for _, topic := range furnishedTopics {
			contents[topic] = scenario.HeldBy(t, source, topic)
		}
		text, err := json.MarshalIndent(contents, "", " ")
		must(t, err)
		must(t, os.WriteFile(path+".json", append(text, '\n'), 0o600))
	}
	kept, err := filepath.Glob("testdata/*.json")
	if must(t, err); len(kept) == 0 {
		t.Fatal("no backup is kept")
	}
	for _, listing := range kept {
		path, err := filepath.Abs(strings.TrimSuffix(listing, ".json"))
		must(t, err)
		text, err := os.ReadFile(listing)
		must(t, err)
		var contents map[string][]scenario.Held
		must(t, json.Unmarshal(text, &contents))

		target := harness.StartSecured(t, 1)
		folderAt(path).Run(t, nil, "backup", "verify").OK()
		folderAt(path).Run(t, target, "restore").OK()
		for _, topic := range furnishedTopics {
			scenario.SameHeld(t, contents[topic], target, topic)
		}
		checkFurnished(t, target)
	}
}

func TestBackupsAndRestoresSurviveKills(t *testing.T) {
	t.Parallel()
	scenario.BackupsSurviveKills(t, newFolder(t).Backups)
}
