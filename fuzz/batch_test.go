package fuzz

import (
	"bytes"
	"encoding/binary"
	"hash/crc32"
	"slices"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"quipu/core/base/apierr"
	"quipu/core/storage/record"
)

// FuzzBatch holds that any bytes are either refused with one of Kafka's codes,
// or are a batch that a real client reads just as the broker does.
func FuzzBatch(f *testing.F) {
	for codec := record.None; codec <= record.Zstd; codec++ {
		f.Add(record.Build(record.Header{Attributes: record.Attributes(codec)}, []record.Record{
			{Timestamp: 7, Key: []byte("key"), Value: bytes.Repeat([]byte("value"), 20)},
			{Timestamp: 3, Headers: []record.RecordHeader{{Key: "name", Value: []byte{}}}},
		}).Bytes)
	}
	f.Add(record.BuildMarker(1, 2, record.Marker{Commit: true}, 3).Bytes)
	decompressor := kgo.DefaultDecompressor()
	f.Fuzz(func(t *testing.T, data []byte) {
		for _, b := range [][]byte{slices.Clone(data), withLengthAndCRC(data)} {
			stored, parseErr := record.Parse(b)
			if parseErr == nil {
				// A damaged disk may hold anything: an error is fine, a panic is not.
				_, _ = stored.Filter(func(r record.Record) bool { return r.Key != nil }, 1)
			}
			batch, err := record.Validate(b)
			switch {
			case err == nil && parseErr != nil:
				t.Fatalf("a batch is taken that recovery would cut: %v", parseErr)
			case err == nil:
				compareWithClient(t, batch, decompressor)
			case apierr.Code(err) == kerr.UnknownServerError.Code:
				t.Fatalf("an API error has no code: %v", err)
			}
		}
	})
}

// withLengthAndCRC gets mutated bytes past the first two checks.
func withLengthAndCRC(data []byte) []byte {
	b := slices.Clone(data)
	if len(b) >= record.HeaderSize {
		binary.BigEndian.PutUint32(b[8:], uint32(len(b)-12))
		binary.BigEndian.PutUint32(b[17:], crc32.Checksum(b[21:], crc32.MakeTable(crc32.Castagnoli)))
	}
	return b
}

func compareWithClient(t *testing.T, batch record.Batch, decompressor kgo.Decompressor) {
	fetched, _ := kgo.ProcessFetchPartition(kgo.ProcessFetchPartitionOpts{},
		&kmsg.FetchResponseTopicPartition{RecordBatches: batch.Bytes}, decompressor, nil)
	if fetched.Err != nil || len(fetched.Records) != int(batch.Count) {
		t.Fatalf("the client reads %d of %d records: %v", len(fetched.Records), batch.Count, fetched.Err)
	}
	for ours, err := range batch.Records() {
		if err != nil {
			t.Fatalf("a batch is taken that cannot be read: %v", err)
		}
		theirs := fetched.Records[ours.Offset]
		if theirs.Offset != int64(ours.Offset) || !bytes.Equal(theirs.Key, ours.Key) || !bytes.Equal(theirs.Value, ours.Value) || len(theirs.Headers) != len(ours.Headers) {
			t.Fatalf("the broker reads %+v, and the client %+v", ours, theirs)
		}
		if ours.Timestamp > batch.MaxTimestamp {
			t.Fatalf("a record's time %d is after the batch's latest, %d", ours.Timestamp, batch.MaxTimestamp)
		}
	}
}
