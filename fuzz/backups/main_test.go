package backups

import (
	"fmt"
	"io/fs"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"quipu/fuzz/harness"
	"quipu/fuzz/scenario"
)

func TestMain(m *testing.M) { harness.Main(m) }

// folder is a place for backups.
type folder struct {
	scenario.Backups
	path string
}

func newFolder(t *testing.T) folder { return folderAt(filepath.Join(t.TempDir(), "my backups")) }

func folderAt(path string) folder { return folder{scenario.Backups{URL: "file://" + path}, path} }

func (f folder) files(t *testing.T) (paths []string) {
	t.Helper()
	must(t, filepath.WalkDir(f.path, func(path string, entry fs.DirEntry, err error) error {
		if err == nil && !entry.IsDir() {
			paths = append(paths, path)
		}
		return err
	}))
	return paths
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func same[T any](t *testing.T, what string, want, got T) {
	t.Helper()
	if diff := cmp.Diff(want, got); diff != "" {
		t.Errorf("%s (-want +got):\n%s", what, diff)
	}
}

func says(t *testing.T, text string, phrases ...string) {
	t.Helper()
	for _, phrase := range phrases {
		if !strings.Contains(strings.Join(strings.Fields(text), " "), phrase) {
			t.Errorf("no %q in:\n%s", phrase, text)
		}
	}
}

// quipu runs a command that must succeed, and whose arguments have no spaces.
func quipu(cluster *harness.Cluster, command string) string {
	return cluster.Quipu("", strings.Fields(command)...).OK()
}

// pairs makes records for partition 0 of "key=value", or of "key" for a tombstone.
func pairs(texts ...string) (records []*kgo.Record) {
	for _, text := range texts {
		key, value, hasValue := strings.Cut(text, "=")
		if records = append(records, &kgo.Record{Key: []byte(key)}); hasValue {
			records[len(records)-1].Value = []byte(value)
		}
	}
	return records
}

// timed makes records for a partition, each so many seconds after a time.
func timed(partition int32, from time.Time, seconds ...int) (records []*kgo.Record) {
	for _, second := range seconds {
		records = append(records, &kgo.Record{Partition: partition, Value: fmt.Append(nil, second), Timestamp: from.Add(time.Duration(second) * time.Second)})
	}
	return records
}

// values gives each record as "OFFSET KEY=VALUE".
func values(held scenario.Held) (short []string) {
	for _, line := range held.Records {
		start, _, _ := strings.Cut(line, " at ")
		short = append(short, strings.ReplaceAll(start, `"`, ""))
	}
	return short
}

func commit(t *testing.T, cluster *harness.Cluster, group, topic string, partition int32, offset int64) {
	t.Helper()
	offsets := kadm.Offsets{}
	offsets.Add(kadm.Offset{Topic: topic, Partition: partition, At: offset, LeaderEpoch: -1, Metadata: "note"})
	admin := cluster.Admin()
	harness.Eventually(t, "a commit", func() error { return admin.CommitAllOffsets(harness.Context(t), group, offsets) })
}

func deleteBelow(t *testing.T, cluster *harness.Cluster, topic string, partition int32, offset int64) {
	t.Helper()
	offsets := kadm.Offsets{}
	offsets.AddOffset(topic, partition, offset, -1)
	deleted, err := cluster.Admin().DeleteRecords(harness.Context(t), offsets)
	must(t, err)
	must(t, deleted.Error())
}

// transactor writes in transactions.
type transactor struct {
	*kgo.Client
	t *testing.T
}

func newTransactor(t *testing.T, cluster *harness.Cluster, id, topic string) transactor {
	return transactor{cluster.Client(kgo.TransactionalID(id), kgo.DefaultProduceTopic(topic), kgo.RecordPartitioner(kgo.ManualPartitioner())), t}
}

func (w transactor) begin(records ...*kgo.Record) transactor {
	w.t.Helper()
	must(w.t, w.BeginTransaction())
	must(w.t, w.ProduceSync(harness.Context(w.t), records...).FirstErr())
	return w
}

func (w transactor) end(how kgo.TransactionEndTry) {
	w.t.Helper()
	must(w.t, w.EndTransaction(harness.Context(w.t), how))
}
