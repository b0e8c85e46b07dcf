package logcmd

import (
	"bytes"
	"encoding/json"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"quipu/cmd/internal/exit"
	"quipu/core/base/codec"
	"quipu/core/base/ids"
	"quipu/core/storage/record"
	"quipu/disk/osdisk"
)

const firstSegment = "00000000000000000000.log"

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// newData makes a data folder whose one partition has a closed segment of three
// batches. It spells out the stored format, and so pins it.
func newData(t *testing.T) (data, partition string) {
	data = t.TempDir()
	partition = filepath.Join(data, "logs", "my-orders-2-"+ids.Topic{1}.String())
	must(t, os.MkdirAll(partition, 0o755))
	var segment []byte
	for i, b := range []record.Batch{
		record.Build(record.PlainHeader(), []record.Record{{Key: []byte("k"), Value: []byte("\x1b[2J\xff"), Timestamp: 1000}}),
		record.Build(record.Header{Producer: 7, Attributes: record.Attributes(record.Gzip) | record.Transactional},
			[]record.Record{{Value: []byte("v"), Headers: []record.RecordHeader{{Key: "h"}}, Timestamp: 2000}}),
		record.BuildMarker(7, 0, record.Marker{Commit: true}, 3000),
	} {
		b.Assign(ids.Offset(i), 4)
		segment = append(segment, b.Bytes...)
	}
	must(t, os.WriteFile(filepath.Join(partition, firstSegment), segment, 0o600))
	must(t, os.WriteFile(filepath.Join(partition, "00000000000000000003.snapshot"), codec.EncodeWithCRC(map[int]any{1: 3}), 0o600))
	return data, partition
}

// run gives a command's output and status. Sizes and checksums are left out.
func run(args ...string) (string, int) {
	var out bytes.Buffer
	command := New()
	command.SilenceErrors, command.SilenceUsage = true, true
	command.SetArgs(args)
	command.SetOut(&out)
	command.SetErr(&out)
	status := exit.Report(&out, "quipu log", command.Execute())
	return regexp.MustCompile(` bytes=\d+ crc=[0-9a-f]{8}`).ReplaceAllString(out.String(), ""), status
}

func expect(t *testing.T, status int, text string, args ...string) {
	t.Helper()
	if out, got := run(args...); got != status || !strings.Contains(out, text) {
		t.Fatalf("%v gave status %d and\n%s\nwant status %d and %q", args, got, out, status, text)
	}
}

func TestDumpShowsBatchesAndRecordsAsPlainText(t *testing.T) {
	data, partition := newData(t)
	want := `my-orders-2 offsets=0-0 records=1 epoch=4 time=1970-01-01T00:00:01.000Z codec=none
  offset=0 time=1970-01-01T00:00:01.000Z key="k" value="\x1b[2J\xff"
my-orders-2 offsets=1-1 records=1 epoch=4 producer=7 producer-epoch=0 sequence=0 transactional time=1970-01-01T00:00:02.000Z codec=gzip
  offset=1 time=1970-01-01T00:00:02.000Z key=null value="v" header="h":null
my-orders-2 offsets=2-2 records=1 epoch=4 producer=7 producer-epoch=0 sequence=-1 marker=commit time=1970-01-01T00:00:03.000Z codec=none
`
	for _, dir := range []string{data, filepath.Dir(partition), partition + "/"} {
		got, status := run("dump", dir, "--records")
		if diff := cmp.Diff(want, got); diff != "" || status != 0 {
			t.Errorf("%s gave status %d (-want +got):\n%s", dir, status, diff)
		}
	}
}

func TestDumpAsJSONHasALineForEachBatch(t *testing.T) {
	data, _ := newData(t)
	out, _ := run("dump", data, "--json", "--records", "--topic", "my-orders")
	var got [][]any
	for line := range strings.Lines(out) {
		var b batch
		must(t, json.Unmarshal([]byte(line), &b))
		got = append(got, []any{b.Topic, int(b.Partition), int(b.BaseOffset), int(b.Producer), b.Marker, len(b.Records)})
	}
	want := [][]any{{"my-orders", 2, 0, -1, "", 1}, {"my-orders", 2, 1, 7, "", 1}, {"my-orders", 2, 2, 7, "commit", 0}}
	if diff := cmp.Diff(want, got); diff != "" {
		t.Errorf("(-want +got):\n%s", diff)
	}
}

func TestVerifyNamesDamageAndRepairSalvagesTheRest(t *testing.T) {
	data, partition := newData(t)
	expect(t, 0, "checked 3 records in 1 partition: no damage", "verify", data)
	file := filepath.Join(partition, firstSegment)
	damaged, err := os.ReadFile(file)
	must(t, err)
	damaged[65]++
	must(t, os.WriteFile(file, damaged, 0o600))

	expect(t, 1, firstSegment+" is damaged at offset 0 (byte 0)", "verify", data)
	expect(t, 1, `"offsets_lost":1`, "verify", partition, "--json")
	expect(t, 1, "offsets=2-2", "dump", data)
	expect(t, 0, "repaired 1 of 1 partition", "repair", partition)
	expect(t, 0, "checked 2 records", "verify", data)
	expect(t, 0, "repaired 0 of 1 partition", "repair", data)
	if kept, err := os.ReadFile(file + ".damaged.1"); !bytes.Equal(kept, damaged) {
		t.Errorf("the damaged bytes were not kept: %v", err)
	}
}

func TestUnsyncedTailIsNotDamage(t *testing.T) {
	data, partition := newData(t)
	must(t, os.WriteFile(filepath.Join(partition, "00000000000000000003.log"), []byte("torn"), 0o600))
	expect(t, 0, "unfinished end from offset 3", "verify", data)
}

func TestOnlyRepairNeedsTheNodeStopped(t *testing.T) {
	data, _ := newData(t)
	disk, err := osdisk.Open(data, nil)
	must(t, err)
	expect(t, 0, "offsets=2-2", "dump", data)
	expect(t, 1, "stop the node first", "repair", data)
	must(t, disk.Close())
}

func TestWrongFolderIsRefusedAndLeftAlone(t *testing.T) {
	data, partition := newData(t)
	empty := t.TempDir()
	for _, command := range []string{"dump", "verify", "repair"} {
		expect(t, 1, "there is no folder", command, filepath.Join(empty, "missing"))
		expect(t, 1, "a data folder", command, empty)
		expect(t, 1, "is a file", command, filepath.Join(partition, firstSegment))
	}
	expect(t, 1, `no records of topic "orders"`, "dump", data, "--topic", "orders")
	if entries, err := os.ReadDir(empty); len(entries) > 0 || err != nil {
		t.Errorf("the folder now holds %v, %v", entries, err)
	}
}
