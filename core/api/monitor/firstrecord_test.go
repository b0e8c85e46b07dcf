package monitor

import (
	"bytes"
	"slices"
	"testing"

	"quipu/core/base/ids"
	"quipu/core/env"
	"quipu/core/storage/record"
)

type memoryFile struct {
	env.File
	data []byte
}

func (f memoryFile) ReadAt(p []byte, position int64) (int, error) {
	return bytes.NewReader(f.data).ReadAt(p, position)
}

// batchAt has records from an offset on, whose timestamps are 100 times their offsets.
func batchAt(base ids.Offset, count, valueBytes int, codec record.Codec) record.Batch {
	header, records := record.PlainHeader(), make([]record.Record, count)
	header.BaseOffset, header.Attributes = base, record.Attributes(codec)
	for i := range records {
		records[i] = record.Record{Timestamp: 100 * (int64(base) + int64(i)), Value: make([]byte, valueBytes)}
	}
	return record.Build(header, records)
}

func TestTheFirstRecordOfARunOfBatches(t *testing.T) {
	marker := record.BuildMarker(7, 0, record.Marker{Commit: true}, 1)
	marker.Assign(9, 0)
	thinned, err := batchAt(10, 5, 1, record.Gzip).Filter(func(r record.Record) bool { return r.Offset == 11 || r.Offset == 13 }, 5)
	if err != nil {
		t.Fatal(err)
	}
	imported, err := batchAt(10, 2, 1, record.Gzip).Filter(func(record.Record) bool { return true }, 5000)
	if err != nil {
		t.Fatal(err)
	}
	imported.MarkImported(0)
	long := batchAt(10, 3, lookaheadBytes, record.None)
	for name, c := range map[string]struct {
		data  []byte
		from  ids.Offset
		want  FirstRecord
		bytes int // 0 for all of them
	}{
		"inside a compressed batch":      {batchAt(10, 5, 1, record.Zstd).Bytes, 12, FirstRecord{Found, 12, 1200}, 0},
		"after a marker":                 {slices.Concat(marker.Bytes, batchAt(10, 2, 1, record.None).Bytes), 9, FirstRecord{Found, 10, 1000}, 0},
		"only a marker":                  {marker.Bytes, 9, FirstRecord{Outcome: NoRecord}, 0},
		"compacted away at the start":    {thinned.Bytes, 10, FirstRecord{Found, 11, 1100}, 0},
		"compacted away at the end":      {slices.Concat(thinned.Bytes, batchAt(15, 1, 1, record.None).Bytes), 14, FirstRecord{Found, 15, 1500}, 0},
		"imported with a delete horizon": {imported.Bytes, 10, FirstRecord{Found, 10, 1000}, 0},
		"a long batch's first":           {long.Bytes, 10, FirstRecord{Found, 10, 1000}, lookaheadBytes},
		"a long batch's last":            {long.Bytes, 12, FirstRecord{Found, 12, 1200}, lookaheadBytes + len(long.Bytes)},
		"too large once decompressed":    {batchAt(10, 2, maxBatchBytes/2, record.LZ4).Bytes, 11, FirstRecord{Outcome: TooLarge}, -1},
		"bytes that are no batch at all": {make([]byte, 100), 0, FirstRecord{}, 0},
	} {
		if c.bytes == 0 {
			c.bytes = len(c.data)
		}
		got, read := firstRecordIn(env.Section{File: memoryFile{data: c.data}, Length: len(c.data)}, c.from, record.GetDecompressor())
		if got != c.want || c.bytes > 0 && read != c.bytes {
			t.Errorf("%s: got %+v from %d bytes, want %+v from %d", name, got, read, c.want, c.bytes)
		}
	}
}
