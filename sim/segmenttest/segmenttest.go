package segmenttest

import (
	"errors"
	"fmt"
	"strings"
	"testing"

	"quipu/core/base/codec"
	"quipu/core/base/ids"
	"quipu/core/storage/datadir"
	"quipu/core/storage/record"
	"quipu/core/storage/segment"
	"quipu/sim/world"
)

// NewDir makes an empty partition's folder in a new data folder.
func NewDir(t testing.TB) segment.Dir {
	t.Helper()
	w := world.New(1)
	t.Cleanup(w.Close)
	d := segment.Dir{FS: w.AddMachine("n1").Disk().Mount(nil), Path: datadir.LogsFolder + "/" + segment.DirName(ids.Partition{}, "orders")}
	Must(t, errors.Join(d.Parent().Make(), d.Make()))
	return d
}

// Must ends the test at an error.
func Must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// Batches encodes a batch for each key=value, from an offset on. A pair with no value is a tombstone.
func Batches(base ids.Offset, epoch ids.LeaderEpoch, pairs ...string) (encoded []byte) {
	for i, pair := range pairs {
		key, value, _ := strings.Cut(pair, "=")
		r := record.Record{Key: []byte(key)}
		if value != "" {
			r.Value = []byte(value)
		}
		b := record.Build(record.PlainHeader(), []record.Record{r})
		b.Assign(base+ids.Offset(i), epoch)
		encoded = append(encoded, b.Bytes...)
	}
	return encoded
}

// WriteSegment makes a segment with any bytes in it.
func WriteSegment(t testing.TB, d segment.Dir, base ids.Offset, content []byte) {
	t.Helper()
	file, err := d.FS.Create(d.File(base, segment.LogSuffix))
	Must(t, err)
	defer file.Release()
	Must(t, file.WriteAt(0, content))
}

// Records gives a sound segment's records, as offset:key=value with spaces between.
func Records(t testing.TB, d segment.Dir, base ids.Offset) string {
	t.Helper()
	content, err := codec.ReadAll(d.FS, d.File(base, segment.LogSuffix))
	Must(t, err)
	var records []string
	for len(content) > 0 {
		b, err := record.Parse(content)
		Must(t, err)
		for r, err := range b.Records() {
			Must(t, err)
			records = append(records, fmt.Sprintf("%d:%s=%s", r.Offset, r.Key, r.Value))
		}
		content = content[b.Size:]
	}
	return strings.Join(records, " ")
}
